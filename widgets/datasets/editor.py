"""The editor of one case."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, Final

import ipywidgets

from orceval_nb.cases import Case
from orceval_nb.cases.case import tool_calls
from orceval_nb.cases.records import changed_fields, to_record
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import ABSENT, clip, shown
from orceval_nb.library.dataset import Dataset
from orceval_nb.library.observation import observe, unanswered_calls
from orceval_nb.views.attachments import previews
from orceval_nb.views.blocks import Header, Pill

from ..kit.controls import Box, HStack, Html, Stack
from ..kit.inputs import Input, OnChange, ValueInput, tags_input
from ..kit.panel import Panel
from ..kit.rendering import render
from .events import event_cards
from .input import CaseInput
from .metrics import Metrics
from .recordings import RecordedCalls

_FLAGS: Final = {
    "enabled": ("Enabled", "A disabled case is left out of runs."),
    "critical": ("Critical", "It must pass for a gate to open."),
    "metrics_only": ("Metrics only", "The metrics alone decide. Expectations are kept for reference."),
}


def expectation_inputs(case: Case, on_change: OnChange) -> dict[str, Input]:
    """Inputs for a case's expected output, expected tool calls and tags, by field."""
    return {
        "expected": ValueInput(
            "Expected output", case.expected, on_change, rows=4, placeholder="No output is expected."
        ),
        "expected_calls": ValueInput(
            "Expected tool calls",
            ABSENT if case.expected_calls is None else case.expected_calls,
            on_change,
            modes=("none", "json"),
            rows=4,
            placeholder='Not checked. For example:\n[{"name": "look_up", "arguments": {"id": 7}}]',
            check=lambda calls: tool_calls(calls, "Expected tool calls"),
        ),
        "tags": tags_input(case.tags, on_change),
    }


def id_input(on_change: OnChange) -> Input:
    """An input for the id of a new case."""
    control = ipywidgets.Text(placeholder="Made from the input")
    return Input("Case id", control, None, on_change, lambda text: text.strip() or None)


def changes_in(inputs: dict[str, Any]) -> dict[str, Any]:
    """The fields of a case that were edited, with their new values."""
    changes = {name: each.read() for name, each in inputs.items() if each.edited}
    if changes.get("expected_calls") is ABSENT:
        changes["expected_calls"] = None
    return changes


def corrected_calls(inputs: dict[str, Any]) -> Sequence[ToolCall]:
    """The expected tool calls, if they were edited and can be read."""
    with contextlib.suppress(Error):
        return changes_in({"expected_calls": inputs["expected_calls"]}).get("expected_calls") or ()
    return ()


def launch_for(case: Case) -> dict[str, Any]:
    """What tells the launcher the workflow that a case was captured from, if it has a worker of its own."""
    origin = case.origin or {}
    return {"workflow": (origin.get("target"), origin["task_queue"])} if origin.get("task_queue") else {}


class CaseEditor(Stack):
    """A form for a case, or with no `case_id` for a new one. `inputs` has an input for each field.

    `show_case(case_id)` is called once the dataset has changed, with None to go back to its list.
    """

    def __init__(
        self, panel: Panel, dataset: Dataset, case_id: str | None, show_case: Callable[[str | None], object]
    ) -> None:
        # A copy that the panel does not refresh, so that a save can tell what others changed meanwhile.
        self._panel, self.dataset, self._show_case = panel, copy.copy(dataset), show_case
        self.case = case = Case("") if case_id is None else dataset[case_id]
        self._title = Html(classes="oe-grow")
        seen = None if case_id is None else observe(dataset, case_id)
        self._refused = [] if case_id is None else unanswered_calls(dataset, case_id)
        self.metrics = Metrics(panel, case.metrics, seen, self._retitle, self._run_dataset)
        self.input = CaseInput(panel, case, self._retitle)
        self.recorded = RecordedCalls(panel, case.recorded_calls, self._retitle)
        self.inputs: dict[str, Any] = {
            "input": self.input.value,
            **expectation_inputs(case, self._retitle),
            **{name: self._flag(name) for name in _FLAGS},
            "metrics": self.metrics,
            "recorded_calls": self.recorded.calls,
            "events": event_cards(panel, case.events, self._retitle),
        }
        inputs = self.inputs
        if case_id is None:
            inputs["id"] = id_input(self._retitle)
        settings = Stack(
            inputs.get("id"), inputs["tags"], HStack(*map(inputs.get, _FLAGS), classes="oe-flags")
        )
        expected = Stack(inputs["expected"], Html(previews(case.expected)), classes="oe-tight")
        events = Stack(
            render("editors.html", "section", "Signals and updates"),
            Html("A workflow is sent these in order, once it has started.", classes="oe-label"),
            inputs["events"],
            classes="oe-tight",
        )
        super().__init__(
            HStack(self._title, *self._actions(), panel.button("Save case", self.save, "primary")),
            self.recorded.missing,
            Box(self.input, expected, inputs["expected_calls"], settings, classes="oe-pair oe-roomy"),
            self.metrics,
            Box(self.recorded, events, classes="oe-pair oe-roomy oe-ruled"),
        )
        self._retitle()

    @property
    def edited(self) -> bool:
        """Whether there are changes that are not saved."""
        return self.input.has_unread_turn or any(each.edited for each in self.inputs.values())

    def catch_up(self) -> None:
        """Show what the case's runs have found since it was opened. What was typed is kept."""
        case_id = str(self.case.id)
        self._refused = unanswered_calls(self.dataset, case_id)
        if self.metrics.seen is None:
            self.metrics.offer(observe(self.dataset, case_id))
        self._retitle()

    def leave(self, then: Callable[[], object]) -> None:
        """Do something that closes the editor, asking first if that would lose changes."""
        if self.edited:
            self._panel.confirm("Discard your changes?", "This case has unsaved changes.", "Discard", then)
        else:
            then()

    def save(self) -> bool:
        """Store the fields that were edited, and no others. False means that it has asked a question."""
        self.input.read()
        changes = changes_in(self.inputs)
        if self.case.id is None:
            self._add(self.case.changed(**changes))
        elif changes:
            try:
                self._edit(self.dataset, changes)
            except Error:
                if not self._offered_to_replace(changes):
                    raise
                return False
        else:
            self._panel.tell("info", "Nothing has changed")
        return True

    def _run_dataset(self) -> None:
        def launch() -> None:
            self._panel.go("launch", dataset=self.dataset.name, **launch_for(self.case))

        def save_and_launch() -> None:
            if self.save():
                launch()

        if self.inputs["input"].edited or self.inputs["events"].edited:
            text = "A run takes the input that is saved, and not the one that is typed here."
            self._panel.confirm("Save the case first?", text, "Save and go on", save_and_launch)
        else:
            launch()

    def _add(self, case: Case) -> None:
        if not self.inputs["input"].edited:
            raise Error("Give the case an input.")
        before = self.dataset.refresh().version
        if self.dataset.add(case, again=True).version == before:
            raise Error(f"The dataset {self.dataset.name!r} already has this very case.")
        self._saved(self.dataset, self.dataset.cases[-1].id, "Added the case")

    def _edit(self, dataset: Dataset, changes: dict[str, Any]) -> None:
        self._saved(dataset.edit(str(self.case.id), **changes), self.case.id, "Saved")

    def _offered_to_replace(self, changes: dict[str, Any]) -> bool:
        latest = copy.copy(self.dataset).refresh()
        if self.case not in latest:
            return False
        theirs = latest[str(self.case.id)]
        clashes = [name for name in changed_fields(self.case, theirs) if name in changes]
        if clashes:
            record = to_record(theirs)
            lines = [f"Their {name}: {shown(record.get(name, None), 300)}" for name in clashes]
            title = f"Not saved: someone else changed {listed(clashes)} of this case"
            self._panel.confirm(
                title, "\n".join(lines), "Replace theirs", lambda: self._edit(latest, changes)
            )
        return bool(clashes)

    def _saved(self, dataset: Dataset, case_id: str | None, title: str) -> None:
        self._show_case(case_id)
        self._panel.tell("good", title, f"{dataset.name} is now at version {dataset.version}.")

    def _actions(self) -> list[object]:
        if (case_id := self.case.id) is None:
            return []
        panel, dataset = self._panel, self.dataset

        def duplicate() -> None:
            self._saved(dataset, dataset.duplicate(case_id).id, "This is the copy")

        def split() -> None:
            self._saved(dataset, None, f"Split into {listed(part.id for part in dataset.split(case_id))}")

        def delete() -> None:
            self._saved(dataset.delete(case_id), None, f"Deleted {clip(case_id, 80)}")

        question = (
            "Delete this case?",
            "Earlier versions of the dataset, and their runs, keep it.",
            "Delete",
        )
        return [
            panel.button("Duplicate", lambda: self.leave(duplicate)),
            panel.button("Split", lambda: self.leave(split), tooltip="Make a case of each of its checks"),
            panel.button("Delete", lambda: panel.confirm(*question, delete)),
        ]

    def _flag(self, name: str) -> Input:
        label, about = _FLAGS[name]
        box = ipywidgets.Checkbox(getattr(self.case, name), indent=False, tooltip=about)
        return Input(label, box, box.value, self._retitle)

    def _retitle(self) -> None:
        self.recorded.want(self._refused, corrected_calls(self.inputs))
        with contextlib.suppress(Error):
            sent = changes_in({name: self.inputs[name] for name in ("input", "events")})
            self.metrics.compare_with(self.case.changed(**sent))
        labels = [Pill("changed", "unsaved")] if self.edited else []
        url = (self.case.origin or {}).get("url")
        self._title.show(Header(clip(self.case.id or "New case", 60), labels=labels, url=url))
