"""One row in detail, and what can be done about it."""

from typing import TYPE_CHECKING, Final

from orceval_nb.core.errors import Outdated
from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import ABSENT, shown
from orceval_nb.results import reruns
from orceval_nb.views.blocks import Banner

from ..kit.clickable import Tabs
from ..kit.controls import HStack, Html, set_visible
from ..kit.notice import Action, WayOn
from ..kit.panel import Panel
from ..kit.rendering import render
from .asking import start_rerun
from .model_calls import ModelCalls

if TYPE_CHECKING:
    from orceval_nb.library.datasets import Dataset
    from orceval_nb.results.run import Run
    from orceval_nb.workspace import Workspace

_REPEATS: Final = 10


class RowPanel(Panel):
    """A row's evidence and likely cause, its model calls, its label, and buttons that change its case."""

    def __init__(self, ws: "Workspace", on_close: Action, on_retry: Action, on_regrade: Action) -> None:
        super().__init__(ws)
        self.detail, self._accepted, self._repeated = Html(), Html(), Html(classes="oe-grow")
        self.calls = ModelCalls(self)
        self._on_regrade = on_regrade
        self._side_runs: dict[tuple[Run, str], Run] = {}
        labels = {"pass": "✓ Pass", "fail": "✕ Fail", "none": "None"}
        self.label = Tabs(labels, self.guarded(self._label), segmented=True)
        self._labelling = HStack(
            Html("Your label, given with the verdict in sight", classes="oe-label"), self.label
        )
        self._accept = self.button(
            "Accept output", self._ask_to_accept, tooltip="Expect this output from now on"
        )
        self._edits = [
            self.button("Open case", self._open_case),
            self._accept,
            self.button("Split", self._split, tooltip="Make a case for each thing that this one checks"),
            self.button("Disable", self._disable, tooltip="Leave this case out of later runs"),
        ]
        self._remedies = {
            "recorded calls": self.button("Edit its recorded calls", self._open_case),
            "retry": self.button("Retry the run's errors", on_retry),
            "evaluators": self.button("Open the evaluators", lambda: self.go("evaluators")),
            "regrade": self.button("Grade the run again", on_regrade),
            "settings": self.button("Run with other settings", lambda: self.go("launch", run=self._run)),
            "case": self.button("Edit the case", self._open_case),
            "execution": self.button("Open the execution", self._open_execution),
        }
        self._ways_on = HStack(Html("To get past the error", classes="oe-label"), *self._remedies.values())
        self._repeat = self.button(f"Repeat {_REPEATS}×", self._ask_to_repeat, tooltip="See if it is flaky")
        self._stop = self.stop_button("Stop repeating", lambda: self._side_run and self._side_run.cancel())
        opener = self.button("Open the repeats", lambda: self.go("runs", run=self._side_run))
        self._repeats = HStack(self._repeated, opener, self._stop, classes="oe-compact")
        close = self.button("Close", on_close, "quiet").add_class("oe-push")
        self.body.show(
            HStack(*self._edits, self._repeat, close, classes="oe-compact"),
            self._ways_on.add_class("oe-compact"),
            self._repeats,
            self._accepted,
            self.detail,
            self.calls,
            self._labelling,
        )
        self.add_class("oe-card")

    @property
    def _side_run(self) -> "Run | None":
        run = self._side_runs.get((self._run, self._row.case_id))
        return run if run and run.exists else None

    def show_row(self, run: "Run", case_id: str, repeat: int | None) -> None:
        """Show one repeat, by default the one that best shows what is wrong."""
        explanation = run.explain(case_id)
        row = run.row(case_id, repeat) if repeat and repeat != explanation.repeat else explanation.row
        case, grade = run.case(case_id), row.grade
        explains = grade.status != "pass" and row.repeat == explanation.repeat
        self.detail.show(run.page(history=False).evidence(row, case, explanation if explains else None))
        self.calls.load([*row.trace.model_calls, *grade.model_calls])
        self._run, self._row = run, row
        self.answer(False)
        self.select(run=run, case_id=case_id, repeat=row.repeat)
        self._show_label()
        has_dataset = run.dataset_name is not None and run.dataset_name in self.ws.datasets
        for button in self._edits:
            set_visible(button, has_dataset)
        remedies = run.remedies(row)
        set_visible(self._ways_on, remedies)
        for name, button in self._remedies.items():
            set_visible(button, name in remedies)
        # A new expectation would not mend a row that failed on its metrics or its tool calls alone.
        has_use = grade.status == "unchecked" or case.expected is not ABSENT
        self._accept.disabled = not has_use or grade.status == "pass" or grade.actual_output is ABSENT
        self._accepted.show()
        if has_dataset and not self._accept.disabled:
            self._show_expectation()
        set_visible(self._repeat, run.target_name)
        set_visible(self._labelling, grade.actual_output is not ABSENT and len(run.judge_names) < 2)
        self.refresh()

    def refresh(self) -> None:
        """Show how the case's repeats stand, and keep up with them."""
        if self.selection and self._show_repeats():
            self.follow(self._show_repeats)

    def _show_repeats(self) -> bool:
        set_visible(self._repeats, run := self._side_run)
        if run is None:
            return False
        status, totals = run.status, run.totals
        set_visible(self._stop, status == "running")
        if status == "running":
            counts = {"pass": totals.passed, "fail": totals.failed, "error": totals.errors}
            self._repeated.show(render("runs.html", "progress", counts, run.planned))
            return True
        title = f"Repeated: {totals.passed} of {totals.rows} passed"
        title += f", and {totals.errors} errored" * bool(totals.errors)
        tone = "warn" if run.reason else "good" if totals.passed == totals.rows else "bad"
        self._repeated.show(Banner(tone, title, plainly(run.reason or "")))
        return False

    def _show_expectation(self) -> None:
        state, now = self._run.expectation_now(self._row)
        if state == "accepted":
            self._accept.disabled = True
            self._accepted.show(
                Banner("good", "This output is already accepted", "Run or grade again to use it.")
            )
        elif state == "edited":
            self._accepted.show(Banner("info", "The case was edited since this run", _expects(now)))
        elif state == "gone":
            self._accept.disabled = True
            self._accepted.show(Banner("info", "The case is no longer in its dataset"))

    def _show_label(self) -> None:
        labels = self._run.labels_pl.filter(case_id=self._row.case_id, repeat=self._row.repeat)
        whole = labels.filter(labels["check"].is_null()).sort("labelled_at")["label"]
        self.label.select(whole[-1] if len(whole) else "none")

    def _label(self, label: str) -> None:
        case_id, repeat = self._row.case_id, self._row.repeat
        try:
            self._run.reveal(case_id, repeat)
            self._run.label(case_id, None if label == "none" else label, repeat)
        finally:
            self._show_label()

    def _open_case(self) -> None:
        self.go("datasets", dataset=self._run.dataset_name, case_id=self._row.case_id)

    def _open_execution(self) -> None:
        self.go("executions", workflow_id=self._row.trace.workflow_id)

    def _ask_to_accept(self) -> None:
        run, row = self._run, self._row
        seen = run.expectation_now(row)

        def accept() -> None:
            if run.expectation_now(row) != seen:
                raise Outdated("The case was edited again meanwhile, so nothing was accepted.")
            dataset = run.accept(row.case_id, row.repeat, overwrite=seen[0] == "edited")
            self._show_expectation()
            self._edited("This output is now expected", dataset, WayOn("Grade again…", self._on_regrade))

        if seen[0] == "edited":
            items = [_expects(seen[1]), f"This output is {shown(row.grade.actual_output, 300)}."]
            text = f"The case's expectation was edited since {run.title}."
            self.confirm("Replace that edit?", text, "Yes, replace it", accept, items)
        else:
            accept()

    def _split(self) -> None:
        self._edited("The case is split", self._run.split(self._row.case_id))

    def _disable(self) -> None:
        self._edited("The case is disabled", self._run.disable(self._row.case_id))

    def _edited(self, title: str, dataset: "Dataset", way_on: WayOn | None = None) -> None:
        self.tell("good", title, f"Saved as {dataset.name} v{dataset.version}. Run again to use it.", way_on)

    def _ask_to_repeat(self) -> None:
        run, case_id = self._run, self._row.case_id

        def show(side_run: "Run") -> None:
            self._side_runs[run, case_id] = side_run
            self.refresh()

        if self._side_run and self._side_run.status == "running":
            self.tell("info", "This case is being repeated already")
        else:
            start_rerun(self, lambda: reruns.repeat(run, case_id, _REPEATS), show)


def _expects(value: object) -> str:
    return f"It now expects {'nothing' if value is ABSENT else shown(value, 300)}."
