"""The part of the launcher that changes models, prompts and parameters, for one run."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.core.overrides import Overrides
from orceval_nb.core.values import ABSENT, Json
from orceval_nb.targets import Code, Flow, Target
from orceval_nb.targets.prompted import Prompted

from ..kit.controls import Box, HStack, Stack, Widget, field, set_visible
from ..kit.inputs import Input, OnChange, ValueInput
from ..kit.named import NamedValues

if TYPE_CHECKING:
    from ..kit.panel import Panel


class OverridesForm(Stack):
    """`steps` has each model step's model and prompt, `swaps` the models that code asks for, and `params`.

    `model` replaces every model of an app or a workflow.
    """

    def __init__(self, panel: "Panel", on_change: OnChange, publish: Callable[[], object]) -> None:
        self._panel, self._on_change = panel, on_change
        self._flow: Flow | None = None
        self._name: str | None = None
        self.known_models: Sequence[str] = ()
        self.parameters: dict[str, Json] = {}
        self.steps: dict[str, tuple[Widget, Widget]] = {}
        self.model = panel.watch(ipywidgets.Combobox(placeholder="As its code chooses"), self._edited)
        self.swaps = NamedValues(panel, "Its code's models", "Replace…", self._swap_input, self._edited)
        self.params = NamedValues(panel, "Parameters", "Change…", _param_input, self._edited)
        self._steps = Stack()
        self._model = Box(field("One model for every call", self.model), classes="oe-pair")
        self._publish = panel.button(
            "Publish as a version", publish, tooltip="It becomes the flow's draft too"
        )
        self._edits = HStack(panel.button("Undo changes", self.undo), self._publish)
        super().__init__(self._steps, self._model, self.swaps, self.params, self._edits)

    def fill(self, target: Target | None, asked: Sequence[str]) -> None:
        """Offer what a target can change. What was typed stays. Its code has `asked` for some models."""
        before, flow = self._flow, target if isinstance(target, Flow) else None
        is_another = (name := target.name if target else None) != self._name
        self._flow, self._name = flow, name
        if is_another or _model_steps(before) != _model_steps(flow):
            self._show_steps()
        self.parameters = flow.parameters() if flow else {}
        self.params.suggest({key: now for key, now in self.parameters.items() if not key.endswith(".prompt")})
        self.swaps.suggest(dict.fromkeys(asked, ABSENT))
        self.model.options = list(self.known_models)
        if is_another:
            self.undo()
        self._draw()

    def copy(self, given: Target, overrides: Overrides) -> None:
        """Take the overrides that a run had for its target."""
        self.undo()
        swapped = given.models_swapped_at_run_time(overrides)
        models = None if isinstance(swapped, str) else overrides.models
        before = _model_steps(given)
        used = _model_steps(given.with_overrides(Overrides(models=models, prompts=overrides.prompts)))
        for name in self.steps.keys() & used.keys():
            for control, setting in zip(self.steps[name], ("model", "prompt"), strict=True):
                if getattr(used[name], setting) != getattr(before[name], setting):
                    control.value = getattr(used[name], setting)
        self.swaps.fill(swapped if isinstance(swapped, dict) else {})
        self.params.fill(overrides.params or {})
        self.model.value = swapped if isinstance(swapped, str) else ""
        self._edited()

    def undo(self) -> None:
        """Put the target's own back."""
        self.swaps.fill({})
        self.params.fill({})
        self.model.value = ""
        for name, step in _model_steps(self._flow).items():
            self.steps[name][0].value, self.steps[name][1].value = step.model, step.prompt
        self._edited()

    def settings(self) -> dict[str, Any]:
        """The models, prompts and params that differ from the target's own."""
        models, prompts = self._step_changes()
        models |= self.swaps.read()
        if (every := self.model.value.strip()) and models:
            raise Error("Either give one model for every call, or replace models one by one.")
        return {
            "models": every or models or None,
            "prompts": prompts or None,
            "params": self.params.read() or None,
        }

    def _step_changes(self) -> tuple[dict[str, str], dict[str, str]]:
        written, models, prompts = _model_steps(self._flow), {}, {}
        for name, (model, prompt) in self.steps.items():
            if model.value.strip() not in ("", written[name].model):
                models[name] = model.value.strip()
            if prompt.value != written[name].prompt:
                prompts[name] = prompt.value
        return models, prompts

    def _edited(self) -> None:
        self._draw()
        self._on_change()

    @property
    def takes_one_model(self) -> bool:
        """Whether `model` is shown."""
        return bool(self.model.value) or (self._has_code and not self.steps)

    @property
    def _has_code(self) -> bool:
        return self._flow is None or any(isinstance(place.step, Code) for place in self._flow.places())

    def _draw(self) -> None:
        flow, is_swapped = self._flow, bool(self.model.value.strip() or self.swaps.inputs)
        set_visible(self._steps, self.steps)
        set_visible(self._model, self.takes_one_model)
        set_visible(self.swaps, self._has_code or self.swaps.inputs)
        set_visible(self.params, flow)
        set_visible(self._edits, is_swapped or self.params.inputs or any(self._step_changes()))
        set_visible(self._publish, flow and not is_swapped)  # Only a run shows which steps a swap belongs to.

    def _show_steps(self) -> None:
        self.steps, boxes = {}, []
        for name, step in _model_steps(self._flow).items():
            model = ipywidgets.Combobox(step.model, options=self.known_models, placeholder=step.model)
            prompt = ipywidgets.Textarea(step.prompt, rows=5)
            self.steps[name] = self._panel.watch(model, self._edited), self._panel.watch(prompt, self._edited)
            fields = field(f"Model for {name}", model), field(f"Prompt for {name}", prompt)
            boxes.append(Box(*fields, classes="oe-step"))
        self._steps.show(*boxes)

    def _swap_input(self, name: str, value: Json, on_change: OnChange) -> Input:
        typed = ipywidgets.Combobox("" if value is ABSENT else value, options=self.known_models)
        return Input(f"In place of {name}", typed, value, on_change, lambda text: text.strip() or ABSENT)


def _param_input(name: str, value: Json, on_change: OnChange) -> Input:
    modes = (
        ("text", "json")
        if isinstance(value, str) or name.endswith((".system", "_effort"))
        else ("json", "text")
    )
    return ValueInput(name, value, on_change, modes=modes, rows=1)


def _model_steps(target: Target | None) -> dict[str, Prompted]:
    places = target.places() if target else ()
    return {place.name: place.step for place in places if place.active and isinstance(place.step, Prompted)}
