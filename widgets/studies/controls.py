"""How far a study has got, and the buttons that stop it, finish it and try its errors again."""

from collections.abc import Callable

from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import Absent
from orceval_nb.core.wording import counted, joined
from orceval_nb.results.reruns import Rerun
from orceval_nb.studies import reruns
from orceval_nb.studies.stored_study import StoredStudy
from orceval_nb.views.blocks import Banner

from ..kit.controls import HStack, Html, Stack, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render
from ..runs.asking import NewBudget, start_rerun


class StudyControls(Stack):
    """The state of the study that `draw` was last given. `on_change` is called once it starts or stops."""

    study: StoredStudy

    def __init__(self, panel: Panel, on_change: Callable[[], object]) -> None:
        self._panel, self._on_change = panel, on_change
        self._finished_before: int | None = None
        self._state, self.budget = Html(), NewBudget(panel)
        self._cancel = panel.stop_button("Cancel", lambda: self.study.cancel(), on_change)
        self._resume = panel.button("Resume", lambda: self._ask(reruns.resume), "primary")
        self._retry = panel.button("Retry errors", lambda: self._ask(reruns.retry))
        self._release = panel.button(
            "Release held rows", lambda: self._ask(lambda study, cap: reruns.retry(study, cap, release=True))
        )
        super().__init__(
            self._state, HStack(self._cancel, self._resume, self._retry, self._release, self.budget)
        )

    def draw(self, study: StoredStudy) -> bool:
        """Show a study's state, and say whether it is running."""
        if study is not getattr(self, "study", None):
            self.study, self._finished_before = study, None
            self.budget.clear()
        status, runs = study.status, study.runs
        errors = sum(run.totals.errors for run in runs) if status == "done" else 0
        held, is_unfinished = len(study.held_back) if errors else 0, status in ("stopped", "interrupted")
        for part, shown in (
            (self, status != "done" or errors),
            (self._cancel, status == "running"),
            (self._resume, is_unfinished),
            (self._retry, errors > held),
            (self._release, held),
            (self.budget, (is_unfinished or errors) and study.budget_usd is not None),
        ):
            set_visible(part, shown)
        if status == "running":
            self._state.show(
                render("launch.html", "study_progress", study.runs_by_choice, study.spend_in_words())
            )
            return True
        if errors:
            kept = f" Held back, since a tool that writes ran or may have: {held:,}." if held else ""
            self._state.show(
                Banner("warn", f"Rows that errored: {errors:,}", f"They count against their choice.{kept}")
            )
        else:
            text = (
                f"{plainly(study.reason or '')}\n{joined(study.progress_in_words(), study.spend_in_words())}"
            )
            self._state.show(Banner(status, f"This study is {status}", text.strip()))
        self._report(errors)
        return False

    def _report(self, errors: int) -> None:
        """Say how the work that was started here has ended."""
        before, self._finished_before, study = self._finished_before, None, self.study
        if before is None:
            return
        if study.status != "done":
            made = counted(max(study.progress[0] - before, 0), "more row")
            self._panel.tell("warn", f"It stopped again, after {made}", plainly(study.reason or ""))
        elif errors:
            self._panel.tell("warn", f"It finished, and still has {counted(errors, 'error')}")
        else:
            self._panel.tell("good", "It finished, with no error")

    def _ask(self, plan: Callable[[StoredStudy, float | Absent | None], Rerun[StoredStudy]]) -> None:
        study, before, budget = self.study, self.study.progress[0], self.budget.read()

        def started(_: object) -> None:
            self.budget.clear()
            self._finished_before = before
            self._on_change()

        start_rerun(self._panel, lambda: plan(study, budget), started)
