"""The stored evaluators: make or edit one of any kind, and try it on a sample."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.core import wording
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, clip
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators import Evaluator
from orceval_nb.evaluators.sample import Sample
from orceval_nb.views.blocks import Banner, Header, Pill

from ..kit.clickable import Column, SelectTable
from ..kit.controls import Box, HStack, Html, Stack, empty_state, field, search_box, set_visible
from ..kit.form import input_for, settings_of
from ..kit.inputs import Input, ValueInput
from ..kit.naming import RenameDelete
from ..kit.panel import Panel
from ..kit.rendering import render
from .form import EvaluatorForm

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

_SAMPLED: Final = {
    "calls": ("calls", "expected_calls"),
    "judge": ("output", "expected", "input", "context", "calls"),
    "max_cost": ("cost_usd",),
    "max_latency": ("latency_ms",),
    "max_tokens": ("tokens",),
    **dict.fromkeys(("regex", "schema"), ("output",)),
    **dict.fromkeys(("python", "custom"), tuple(Sample.model_fields.keys() - {"context"})),
}
"""The parts of a sample that a kind can look at, where those are not the output and the expected value."""


class EvaluatorsPanel(Panel):
    """Create, edit and try evaluators. `evaluator` is the one in the form, and `verdict` its last try."""

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self.verdict: Verdict | None = None
        self._stored: str | None = None
        self._awaited: Sample | None = None
        self.search = self.watch(search_box("Search evaluators"), self._list)
        self.list = SelectTable([Column("", "line")], self.guarded(self.visit), height=470)
        self.name = ipywidgets.Text(placeholder="polite-reply")
        self.sample: dict[str, Input] = {
            "output": ValueInput(
                "Sample output",
                "",
                self._forget,
                modes=("text", "json"),
                rows=3,
                placeholder="What the flow might give",
            ),
            "expected": ValueInput("Expected output", ABSENT, self._forget, rows=3),
        }
        for name, about in Sample.model_fields.items():
            if name not in self.sample:
                self.sample[name] = input_for(name, about, ABSENT, self._forget)
        self._title, self._result, self._holder = Html(classes="oe-grow"), Html(classes="oe-grow"), Stack()
        self._naming = field("Name", self.name, "Launch and Grade list it by this name.")
        trial = Stack(
            render("editors.html", "section", "Try it", "nothing is stored"),
            Box(*self.sample.values(), classes="oe-pair oe-roomy"),
            HStack(self.button("Try", self._try), self._result, classes="oe-trial"),
            classes="oe-card",
        )
        save = self.button("Save evaluator", self._save, "primary")
        new = self.button("New evaluator", lambda: self._leave(lambda: self._edit(None)))
        self.naming = RenameDelete(
            self,
            "evaluator",
            lambda: str(self._stored),
            rename=self._rename,
            delete=self._delete,
            consequence="Earlier runs and gates keep their own copies of it.",
        )
        side = Stack(self.search, self.list, new, classes="oe-side")
        self.body.show(
            Box(
                side,
                Stack(HStack(self._title, self.naming, save), self._naming, self._holder, trial),
                classes="oe-split oe-library",
            )
        )
        self._edit(None)
        with self.showing_errors():
            self._list()
            if self.list.rows:
                self._edit(next(iter(self.list.rows)))

    @property
    def evaluator(self) -> Evaluator:
        """The evaluator as the form has it now, saved or not."""
        return self.form.read()

    def refresh(self) -> None:
        """Read the evaluators again. A form with unsaved changes stays as it is."""
        self._list()
        if self._stored and not self.form.edited and self.ws.evaluators[self._stored] != self.form.original:
            self._edit(self._stored)

    def back_to_list(self) -> None:
        """Let go of an evaluator that has been removed. Unsaved changes stay, as a new one."""
        self._list()
        if self.form.edited:
            self._name(None)
        else:
            self._edit(next(iter(self.list.rows), None))

    def _rename(self, old: str, new: str) -> None:
        self.ws.evaluators.rename(old, new)
        self._list()
        self._name(new)

    def _delete(self, name: str) -> None:
        self.ws.evaluators.remove(name)
        self._list()
        self._edit(next(iter(self.list.rows), None))

    def visit(self, evaluator: str | None = None, **_: Any) -> None:
        """Open a stored evaluator."""
        self.list.select(self._stored)
        if evaluator != self._stored:
            self._leave(lambda: self._edit(evaluator))

    def _leave(self, then: Callable[[], object]) -> None:
        if self.form.edited:
            self.confirm("Discard your changes?", "This evaluator has unsaved changes.", "Discard", then)
        else:
            then()

    def _list(self) -> None:
        words = self.search.value.casefold().split()
        described = {name: self.ws.evaluators[name].describe() for name in self.ws.evaluators}
        how = "Fill in the form to make one, and use it on any flow."
        self.list.empty = empty_state("No evaluator matches") if described else empty_state("None yet", how)
        self.list.fill(
            {
                name: [render("editors.html", "entry", name, clip(about, 200))]
                for name, about in described.items()
                if all(word in f"{name} {about}".casefold() for word in words)
            }
        )

    def _edit(self, name: str | None) -> None:
        self.form = EvaluatorForm(self, self.ws.evaluators[name] if name else None, self._changed)
        self._holder.show(self.form)
        self._name(name)

    def _name(self, name: str | None) -> None:
        self._stored, self.name.value = name, name or ""
        set_visible(self.naming, name)
        set_visible(self._naming, name is None)
        self.list.select(name)
        self.select(evaluator=name)
        self._changed()

    def _changed(self) -> None:
        labels = [Pill("changed", "unsaved")] if self.form.edited else []
        self._title.show(Header(self._stored or "New evaluator", labels=labels))
        for name, each in self.sample.items():
            set_visible(each, name in self._sampled())
        self._forget()

    def _sampled(self) -> set[str]:
        return {name for kind in self.form.kinds for name in _SAMPLED.get(kind, ("output", "expected"))}

    def _forget(self) -> None:
        # A verdict must not stand beside settings other than those that gave it.
        self.verdict = self._awaited = None
        self._result.show()

    def _try(self) -> None:
        evaluator = self.evaluator
        sample = Sample(**settings_of({name: self.sample[name] for name in self._sampled()}))

        def show(verdict: Verdict) -> None:
            if self._awaited is sample:
                self.verdict, self._awaited = verdict, None
                score = "" if verdict.score is None else f"score {wording.score(verdict.score)}"
                title = wording.joined(verdict.status.capitalize(), score)
                self._result.show(Banner(verdict.status, title, clip(verdict.reason, 2000)))

        if self.busy and self._awaited is not None:
            self.tell("info", "This sample is being checked already")
        else:
            self._awaited = sample
            self._result.show(render("controls.html", "working", "Checking"))
            self.start("", lambda: sample.verdict_of(evaluator), show)

    def _save(self) -> None:
        name, evaluator, stored = self._stored or self.name.value.strip(), self.evaluator, self.ws.evaluators
        if not name:
            raise Error("Give the evaluator a name.")

        def save() -> None:
            stored.add(name, evaluator)
            self._list()
            self._edit(name)
            self.tell("good", f"Saved {name}", clip(evaluator.describe(), 300))

        seen = self.form.original if self._stored else None
        if name in stored and stored[name] not in (seen, evaluator):
            now = f"It is now {clip(stored[name].describe(), 300)}. Earlier runs keep the one that they used."
            self.confirm(f"Replace the stored {name!r}?", now, "Replace", save)
        else:
            save()
