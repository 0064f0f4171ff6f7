"""The form that sets a gate."""

from collections.abc import Callable

import ipywidgets

from orceval_nb.analysis.gates import Gate
from orceval_nb.values import ABSENT

from .controls import Box, Row, Stack, field
from .form import in_order, input_for, settings_of
from .form_inputs import Input
from .panel import Panel
from .rendering import render


class GateForm(Stack):
    """A gate of one flow: a new one, or with `gate` one to change. `on_done` is given its environment."""

    def __init__(
        self,
        panel: Panel,
        flow: str,
        environment: str,
        gate: Gate | None,
        on_done: Callable[[str | None], object],
    ) -> None:
        self._panel, self._flow, self._on_done = panel, flow, on_done
        runs = panel.ws.runs_pl.filter(purpose="evaluation", target=flow).reverse()
        known = runs["evaluation"].unique(maintain_order=True).to_list()
        name = gate.evaluation if gate else next(iter(known), "")
        places = dict.fromkeys([*panel.ws.gates.environments(flow), "staging", "prod"])
        self.environment = ipywidgets.Combobox(environment, options=list(places), disabled=bool(gate))
        evaluation = ipywidgets.Combobox(name, options=known, disabled=bool(gate))
        self.inputs = {
            setting: input_for(setting, about, getattr(gate, setting) if gate else ABSENT, lambda: None)
            for setting, about in Gate.model_fields.items()
        }
        unused = self.inputs["evaluation"]
        hint = "Its latest complete run of a version is the evidence."
        self.inputs["evaluation"] = Input("Evaluation", evaluation, name, lambda: None, str.strip, hint)
        unused.close()
        self.repin = ipywidgets.Checkbox(indent=False)
        repin = field("Pin again", self.repin, "Accept the dataset and checks of the latest run from now on.")
        place = field("Environment", self.environment, "Such as staging or prod.")
        remove = panel.button("Remove gate", self._ask_to_remove).add_class("oe-push") if gate else None
        super().__init__(
            render(
                "editors.html",
                "section",
                "Change the gate" if gate else "Set a gate",
                "critical cases must always pass",
            ),
            Box(place, *in_order(self.inputs.values()), repin, classes="oe-settings"),
            Row(
                panel.button("Save gate", self._save, "primary"),
                panel.button("Cancel", lambda: on_done(None)),
                remove,
            ),
            classes="oe-card",
        )

    def _save(self) -> None:
        environment, gate = self.environment.value.strip(), Gate(**settings_of(self.inputs))
        self._panel.ws.gates.set(self._flow, environment, gate, repin=self.repin.value)
        self._on_done(environment)

    def _ask_to_remove(self) -> None:
        environment, evaluation = self.environment.value, self.inputs["evaluation"].read()

        def remove() -> None:
            self._panel.ws.gates.remove(self._flow, environment, evaluation)
            self._on_done(environment)

        text = f"Versions will enter {environment} without passing {evaluation}."
        self._panel.confirm("Remove this gate?", text, "Remove", remove)
