"""The form that sets a gate."""

import contextlib
from collections.abc import Callable
from typing import Any

import ipywidgets

from orceval_nb.core import wording
from orceval_nb.core.errors import NotFound
from orceval_nb.core.values import ABSENT
from orceval_nb.gates.gate import Gate

from ..kit.controls import Box, HStack, Stack, field, number_in, set_visible
from ..kit.form import in_order, input_for, settings_of
from ..kit.inputs import Input, OnChange, choice
from ..kit.named import NamedValues
from ..kit.notice import Obstacle, WayOn
from ..kit.panel import Panel
from ..kit.rendering import render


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
        if not (gate or known):
            launch = WayOn("Launch one", lambda: panel.go("launch", flow=flow))
            raise Obstacle(f"A gate judges the runs of an evaluation, and {flow!r} has none.", launch)
        name = gate.evaluation if gate else known[0]
        places = panel.ws.gates.suggested(flow)
        self.environment = ipywidgets.Combobox(environment, options=places, disabled=bool(gate))
        self._gate = gate
        hint = "Its latest complete run of a version is the evidence."
        options = {each: each for each in known}
        self.inputs = {
            "evaluation": choice("Evaluation", options, name, panel.guarded(self._suggest_scores), hint)
        } | {
            setting: input_for(setting, about, getattr(gate, setting) if gate else ABSENT, lambda: None)
            for setting, about in Gate.model_fields.items()
            if setting not in ("evaluation", "min_scores")
        }
        self.scores = NamedValues(panel, "Lowest mean scores", "Require a score…", _score_input)
        self.scores.fill((gate and gate.min_scores) or {})
        self._suggest_scores()
        self.inputs["evaluation"].control.disabled = bool(gate)
        self.repin = ipywidgets.Checkbox(indent=False)
        repin = field("Pin again", self.repin, "Accept the dataset and checks of the latest run from now on.")
        set_visible(repin, gate)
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
            self.scores,
            HStack(
                panel.button("Save gate", self._save, "primary"),
                panel.button("Cancel", lambda: on_done(None)),
                remove,
            ),
            classes="oe-card",
        )

    def _suggest_scores(self) -> None:
        with contextlib.suppress(NotFound):  # A gate can be set before its evaluation has run.
            scores = self._panel.ws.run(self.inputs["evaluation"].read()).scores_pl
            self.scores.suggest(dict.fromkeys(scores["name"], ABSENT))

    def _save(self) -> None:
        environment = self.environment.value.strip()
        gate = Gate(**settings_of(self.inputs), min_scores=self.scores.read() or None)
        gates = self._panel.ws.gates

        def save() -> None:
            gates.set(self._flow, environment, gate, repin=self.repin.value)
            self._on_done(environment)

        there = next(
            (old for old in gates.get(self._flow, environment) if old.evaluation == gate.evaluation), None
        )
        if there is None or there in (self._gate, gate):
            save()
        else:
            title = f"Replace the gate that {environment} has for {gate.evaluation}?"
            self._panel.confirm(title, f"It now asks for {' · '.join(demands(there))}.", "Replace", save)

    def _ask_to_remove(self) -> None:
        environment, evaluation = self.environment.value, self.inputs["evaluation"].read()

        def remove() -> None:
            self._panel.ws.gates.remove(self._flow, environment, evaluation)
            self._on_done(environment)

        text = f"Versions will enter {environment} without passing {evaluation}."
        self._panel.confirm("Remove this gate?", text, "Remove", remove)


def _score_input(name: str, least: Any, on_change: OnChange) -> Input:
    label = f"Lowest mean {name}"
    control = ipywidgets.Text("" if least is ABSENT else f"{least:g}", placeholder="0.8")
    return Input(
        label, control, least, on_change, lambda text: ABSENT if not text.strip() else number_in(text, label)
    )


def demands(gate: Gate) -> list[str]:
    """What a gate asks for, in a few words each."""
    margin = "no regression" if gate.no_worse_pct is None else f"no worse within {gate.no_worse_pct:g} points"
    ceilings = (
        ("mean cost", wording.money, gate.max_avg_cost_usd),
        ("mean latency", wording.duration, gate.max_avg_latency_ms),
        ("p95 latency", wording.duration, gate.max_p95_latency_ms),
    )
    return [
        f"pass ≥ {gate.min_pass_pct:g}%",
        *(f"{name} ≥ {least:g}" for name, least in (gate.min_scores or {}).items()),
        *[margin] * gate.no_regression,
        *(f"{name} ≤ {written(most)}" for name, written, most in ceilings if most is not None),
        *["dry runs count"] * gate.allow_dry,
    ]
