"""Starting a study: the launcher, with models and values to try."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import ipywidgets
import polars as pl

from orceval_nb.cases.readers.text_files import parse_json
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Cell, Json, dumps
from orceval_nb.core.wording import counted

from ..kit.controls import Box, Html, Stack, Widget, field, set_visible
from ..kit.inputs import Input, OnChange
from ..kit.named import NamedValues
from ..launch.panel import LaunchPanel

if TYPE_CHECKING:
    from orceval_nb.studies.stored_study import PreparedStudy, StoredStudy
    from orceval_nb.workspace import Workspace

_GOALS: Final = {"The cheapest that is no worse": "cheapest", "The best": "best"}
_SEPARATOR: Final = re.compile(r"^---[ \t]*$", re.MULTILINE)


class StudyForm(LaunchPanel):
    """A form for `ws.study`.

    `others` has the models to try for each step or replaced model, or under None for every call. `sweep`
    has the values to try for each parameter.
    """

    title = "New study"
    about = "Would another model or setting do better, or cost less? Each choice runs the same cases."
    name_title = "Study name"
    changes_title = ("Choices", "What is filled in is the baseline. Add what to try.")

    def __init__(self, ws: "Workspace", on_started: Callable[["StoredStudy"], object]) -> None:
        self._on_started = on_started
        self.others: dict[str | None, Widget] = {}
        self._swept_for: str | None = None
        super().__init__(ws)

    def extra_inputs(self) -> list[Widget]:
        """The models and values to try, the goal, and the search."""
        self.sweep = NamedValues(self, "Parameters to try", "Vary…", _values_input, self._count)
        self.goal = self.watch(ipywidgets.Dropdown(options=_GOALS), self._count)
        self.margin = ipywidgets.FloatText(3)
        self.search = ipywidgets.Checkbox(description="Drop hopeless choices early", indent=False)
        self._others, self._size = Box(classes="oe-form"), Html(classes="oe-label")
        self._margin = field("Margin (points)", self.margin, "The most pass rate that it may lose.")
        set_visible(self.target.overrides.params.adding, False)
        aim = Box(field("Recommend", self.goal), self._margin, classes="oe-pair")
        return [self._others, self.sweep, aim, Stack(self.search, self._size, classes="oe-tight")]

    def baselines(self) -> pl.DataFrame:
        """None: a study stops its own choices."""
        return pl.DataFrame()

    def show_changes(self) -> None:
        """As for a run, with a box of other models wherever one can be chosen."""
        super().show_changes()
        overrides = self.target.overrides
        keys: list[str | None] = [*overrides.steps, *overrides.swaps.inputs]
        keys += [None] * (overrides.takes_one_model and not overrides.swaps.inputs)
        if self._swept_for != self.target.name:
            self._swept_for, self.others = self.target.name, {}
            self.sweep.fill({})
        if keys != list(self.others):
            typed, example = self.others, "One a line, such as\nopenai/gpt-6-luna"
            boxes = (
                ipywidgets.Textarea(typed[k].value if k in typed else "", rows=2, placeholder=example)
                for k in keys
            )
            self.others = {key: self.watch(box, self._count) for key, box in zip(keys, boxes, strict=True)}
            self._others.show(
                *(field(f"Also try for {key or 'every call'}", box) for key, box in self.others.items())
            )
        self.sweep.suggest(overrides.parameters)
        set_visible(self.sweep, self.target.flow)
        self._count()

    def _tried(self, key: str | None) -> list[str]:
        return list(self.others[key].value.replace(",", " ").split())

    def _count(self) -> None:
        set_visible(self._margin, self.goal.value == "cheapest")
        try:
            sizes = [
                *(1 + len(self._tried(key)) for key in self.others),
                *map(len, self.sweep.read().values()),
            ]
        except Error as fault:
            self._size.show(str(fault))
        else:
            choices = counted(math.prod(sizes), "choice")
            self._size.show(f"{choices}, with the baseline. The forecast is for the baseline alone.")

    def _models(self, baseline: str | dict[str, str] | None) -> list[str] | dict[str, list[str]]:
        if isinstance(baseline, str):
            if any(self._tried(key) for key in self.others if key):
                raise Error("Either try models for every call, or clear that box and try them step by step.")
            return [baseline, *self._tried(None)]
        if None in self.others and self._tried(None):
            raise Error("Give the baseline's model too, under One model for every call.")
        own = {step: model.placeholder for step, (model, _) in self.target.steps.items()}
        chosen = {key: model for key, model in own.items() if self._tried(key)} | (baseline or {})
        return {key: [model, *self._tried(key)] for key, model in chosen.items()}

    def request(self, live: bool) -> dict[str, Any]:
        """The arguments of `ws.study`."""
        run = super().request(live)
        params = {key: [value] for key, value in (run["params"] or {}).items()} | self.sweep.read()
        study = {
            "models": self._models(run["models"]) or (),
            "params": params or None,
            "goal": self.goal.value,
        }
        if not (study["models"] or params):
            raise Error("A study needs two models or more for some step, or two values of a parameter.")
        return run | study | {"search": self.search.value, "margin_pct": self.margin.value}

    def prepare(self, request: dict[str, Any]) -> "PreparedStudy":
        """The study, checked but not started."""
        return self.ws.prepare_study(**request)

    def started(self, study: "StoredStudy") -> None:
        """Hand the study over. Its name does not stay for the next."""
        self.name.value = ""
        self._on_started(study)


def _values_input(name: str, now: Json, on_change: OnChange) -> Input:
    """A parameter's values: one a line, or with lines of --- between them. The first is the baseline's."""
    is_text, now = isinstance(now, str), None if now is ABSENT else now

    def value_of(text: str) -> Json:
        if is_text:
            return now if text == now.strip() else text
        if now is None:  # Nothing shows what kind it takes.
            return text if Cell(text).parsed() is ABSENT else parse_json(text, name)
        return parse_json(text, f"The value {text!r:.40} of {name}")

    def parse(text: str) -> list[Json]:
        parts = _SEPARATOR.split(text) if _SEPARATOR.search(text) else text.splitlines()
        return [value_of(part.strip()) for part in parts if part.strip()]

    first = now if is_text else dumps(now)
    is_long = is_text and ("\n" in first or name.endswith((".prompt", ".system")))
    control = ipywidgets.Textarea(first + ("\n---\n" if is_long else "\n"), rows=8 if is_long else 4)
    hint = f"{'With a line of --- between them' if is_long else 'One a line'}. The first is the baseline's."
    hint += " null leaves it unset." * (now is None)
    return Input(f"Values of {name}", control, [now], on_change, parse, hint)
