"""The form of an evaluator of any kind, made from its model."""

import contextlib
import inspect
import re
from collections.abc import Sequence
from typing import Any

import ipywidgets
from pydantic.fields import FieldInfo

from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, as_text
from orceval_nb.evaluators import KINDS, Equals, Evaluator, Judge
from orceval_nb.evaluators.kinds import Unloaded
from orceval_nb.evaluators.rubrics import RUBRICS
from orceval_nb.functions import Function
from orceval_nb.functions.lookup import named
from orceval_nb.views.blocks import Banner

from ..kit.cards import CardKind, Cards
from ..kit.controls import Box, HStack, Html, Stack, Widget, set_visible
from ..kit.form import in_order, input_for, settings_of
from ..kit.inputs import Input, OnChange, choice
from ..kit.panel import Panel
from .settings import main_settings, worded

_PLACE = ("step", "path")


class EvaluatorForm(Stack):
    """A kind and its settings. `inputs` has an input for each field of that kind.

    With `steps` it takes the compact form of a metric: a step to choose, and settings that unfold.
    One that is not `is_placed` is given its value by another, and has no step or path.
    """

    def __init__(
        self,
        panel: Panel,
        evaluator: Evaluator | None,
        on_change: OnChange = lambda: None,
        steps: Sequence[str] | None = None,
        *,
        is_placed: bool = True,
    ) -> None:
        self._is_placed = is_placed
        self._panel, self.original, self._on_change, self._steps = panel, evaluator, on_change, steps
        self._model = model = type(evaluator) if evaluator else Equals
        kinds = {each.__name__: each for each in (*KINDS.values(), model)}
        compact = steps is not None
        self.kind = choice("Comparison" if compact else "Kind", kinds, model, panel.guarded(self._lay_out))
        self.inputs: dict[str, Any] = {}
        self._carried: Any = ABSENT
        """The expected value under the last kind that had one."""
        self._has_carried_edit = False
        self._about = Html(classes="oe-about")
        self._top, self._main, self._rest = Box(classes="oe-trio"), Stack(), Box(classes="oe-settings")
        self._more: Widget = panel.button("More settings", self._unfold, "quiet") if compact else None
        super().__init__(self._top, self._about, self._main, self._more, self._rest, classes="oe-evaluator")
        if isinstance(evaluator, Unloaded):
            why = (
                f"{evaluator.describe()} is a class of yours. Run the code that defines it, to edit it here."
            )
            self._top.show(self.kind)
            set_visible(self._top, False)
            self._main.show(Banner("info", "Not loaded", why))
        else:
            self._build(evaluator)
        set_visible(self._rest, not compact)
        if not is_placed:
            self._unfold()

    @property
    def kinds(self) -> set[str]:
        """The kind that is chosen or, if that is made of others, theirs."""
        parts = self.inputs.get("evaluators")
        if isinstance(parts, _Parts):
            return {kind for form in parts.forms for kind in form.kinds}
        return {self._model.kind}

    @property
    def edited(self) -> bool:
        """Whether it differs from the evaluator that it began with."""
        return self.kind.edited or self._has_carried_edit or any(each.edited for each in self.inputs.values())

    def read(self) -> Evaluator:
        """The evaluator, or an Error that says which setting is wrong."""
        if self.original and not self.edited:
            return self.original
        settings = settings_of(self.inputs)
        if self._model is Judge and not settings.get("model"):
            raise Error("A judge needs a model, such as openai/gpt-6-luna.")
        return self._model(**settings)

    def _lay_out(self) -> None:
        before, self._model = self._model, self.kind.read()
        if expected := self.inputs.get("expected"):
            with contextlib.suppress(Error):
                self._carried = expected.read()
                self._has_carried_edit |= expected.edited
        self.inputs = {
            name: self.inputs[name]
            for name in self._model.model_fields
            if name in self.inputs and name != "expected" and _alike(before, self._model, name)
        }
        original = self.original if type(self.original) is self._model else None
        carried = {"expected": self._carried}
        if original is None and isinstance(self._carried, str | int | float):
            carried["pattern"] = re.escape(as_text(self._carried))
        self._build(original, **carried)
        self._on_change()

    def _build(self, evaluator: Evaluator | None, **carried: Any) -> None:
        fields = self._model.model_fields
        for name in fields.keys() - self.inputs.keys():
            value = carried.get(name, getattr(evaluator, name) if evaluator else ABSENT)
            self.inputs[name] = self._input(name, value)
        main = main_settings(self._model)
        own = [name for name in fields if name not in (*main, *Evaluator.model_fields)]
        self._top.show(*self._first_row())
        if self._steps is None:
            self._about.show(inspect.cleandoc(self._model.__doc__ or "").replace("`", ""))
        rubrics = self._rubrics() if self._model is Judge else None
        self._main.show(rubrics, *(self.inputs[name] for name in main))
        self._rest.show(*in_order(self.inputs[name] for name in (*own, "name", "negate", "decides")))

    def _first_row(self) -> list[Input]:
        place = [self.inputs[name] for name in _PLACE]
        for each in place:
            set_visible(each, self._is_placed)
        return [self.kind, *place] if self._steps is None else [*place, self.kind]

    def _rubrics(self) -> Widget:
        """A menu that fills the rubric in, over the words of the built-in rubric that it names."""
        rubric, words = self.inputs["rubric"].control, Html(classes="oe-label")
        menu = ipywidgets.Dropdown(
            description="Built-in rubric",
            options={"None: write your own": ""} | {name: name for name in RUBRICS},
        )

        def follow() -> None:
            menu.value = name = rubric.value if rubric.value in RUBRICS else ""
            words.show(RUBRICS.get(name))

        def fill() -> None:
            if menu.value or rubric.value in RUBRICS:
                rubric.value = menu.value

        follow()
        rubric.observe(lambda _: follow(), "value")
        menu.observe(lambda _: fill(), "value")
        return Stack(menu, words, classes="oe-field")

    def _input(self, name: str, value: Any) -> Any:
        field = worded(self._model, name)
        if name == "step" and self._steps:
            places = {"Final output": None} | {step: step for step in self._steps}
            return choice("Step", places, None if value is ABSENT else value, self._on_change)
        if field.annotation == list[Evaluator]:
            return _Parts(self._panel, [] if value is ABSENT else value, self._on_change, self._steps or ())
        if field.annotation == dict[str, Evaluator]:
            return _FieldChecks(self._panel, {} if value is ABSENT else value, self._on_change, field)
        if field.annotation is Function:
            return _function_input(value, self._on_change)
        if field.annotation is not Any and value == field.get_default(call_default_factory=True):
            value = ABSENT
        return input_for(name, field, value, self._on_change, hint=self._steps is None and name not in _PLACE)

    def _unfold(self) -> None:
        unfolding = self._more.description == "More settings"
        self._more.description = "Fewer settings" if unfolding else "More settings"
        set_visible(self._rest, unfolding)


class _Parts(Input):
    """The evaluators inside AllOf or AnyOf, each in a form of its own."""

    def __init__(
        self, panel: Panel, parts: list[Evaluator], on_change: OnChange, steps: Sequence[str]
    ) -> None:
        self._panel, self._steps = panel, steps
        self.forms: list[EvaluatorForm] = []
        self._cards = Stack(classes="oe-tight")
        super().__init__("Add a check", panel.button("", self._add), parts, on_change)
        self.show(self._cards, self.control)
        self.remove_class("oe-field").add_class("oe-tight")
        for part in parts:
            self._append(part)
        self._start = self._state()

    def _state(self) -> object:
        return [(form, form.edited) for form in self.forms]

    def read(self) -> list[Evaluator]:
        if not self.forms:
            raise Error("Add a check: this kind is made of others.")
        return [form.read() for form in self.forms]

    def _add(self) -> None:
        self._append(None)
        self._on_change()

    def _append(self, part: Evaluator | None) -> None:
        form = EvaluatorForm(self._panel, part, self._on_change, self._steps)

        def remove() -> None:
            self.forms.remove(form)
            self._cards.show(*(each for each in self._cards.children if each is not card))
            self._on_change()

        button = self._panel.button("Remove check", remove, "quiet")
        card = Stack(form, HStack(button, classes="oe-corner"), classes="oe-card oe-nested")
        self.forms.append(form)
        self._cards.show(*self._cards.children, card)


class _FieldChecks(Cards):
    """The checks of some fields, by the fields' names."""

    def __init__(
        self, panel: Panel, checks: dict[str, Evaluator], on_change: OnChange, about: FieldInfo
    ) -> None:
        def inputs(pair: tuple[str, Evaluator | None], on_change: OnChange) -> dict[str, Any]:
            name = ipywidgets.Text(pair[0], placeholder="total, or lines[*].price")
            return {
                "field": Input("Field", name, pair[0], on_change, str.strip),
                "check": EvaluatorForm(panel, pair[1], on_change, (), is_placed=False),
            }

        def pair(_: object, held: dict[str, Any]) -> tuple[str, Evaluator]:
            if not held["field"]:
                raise Error("Name the field that this check is for.")
            return held["field"], held["check"]

        kind = CardKind(
            inputs, pair, lambda pairs: pairs[-1][0] or "New", lambda each: each[1].describe(), False
        )
        super().__init__(panel, kind, checks.items(), on_change, "Add a field's check", ("", None))
        self.show(Html(f"{about.title}. {about.description}", classes="oe-label"), *self.children)

    def read(self) -> dict[str, Evaluator]:
        pairs = super().read()
        if len(dict(pairs)) < len(pairs):
            raise Error("A field has two checks. Keep one, or join them with AllOf.")
        return dict(pairs)


def _function_input(function: Any, on_change: OnChange) -> Input:
    def parse(text: str) -> Any:
        if not (name := text.strip()):
            return ABSENT
        found = named(name)
        return getattr(found, "function", found) if isinstance(found, Evaluator) else found

    name = "" if function is ABSENT else f"{function.module}:{function.qualname}".removeprefix("__main__:")
    # Read on Enter and not as it is typed, because reading it may import a module.
    control = ipywidgets.Text(name, continuous_update=False, placeholder="polite, or checks.tone:polite")
    hint = "A function of this notebook, or module:function. It returns True or False, or a score."
    return Input("Function", control, function, on_change, parse, hint)


def _alike(before: type[Evaluator], after: type[Evaluator], name: str) -> bool:
    one, other = worded(before, name), worded(after, name)
    return bool((one.annotation, one.description) == (other.annotation, other.description))
