"""The buttons that start more work on a run, and what the user is told of how that went."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from orceval_nb.core.spelling import plainly
from orceval_nb.core.wording import counted, money
from orceval_nb.results import reruns

from ..kit.controls import HStack, Html, set_visible
from ..kit.notice import WayOn
from ..kit.panel import Panel
from .asking import NewBudget, start_rerun

if TYPE_CHECKING:
    from orceval_nb.results.run import Run


class RunActions:
    """`buttons` go in a toolbar, and `resuming` under it. `show` is given each run that they start."""

    def __init__(self, panel: Panel, show: Callable[["Run"], object]) -> None:
        self._panel, self._show = panel, show
        self._shown_id: str | None = None
        self._at_end: dict[Run, Callable[[Run], object]] = {}
        self.budget = NewBudget(panel)
        self._spent = Html(classes="oe-label")
        self.resuming = HStack(self._spent, self.budget)
        self.buttons = {
            "resume": panel.button("Resume", self._resume, "primary", "Finish the rows that are missing"),
            "again": panel.button("Run again", self._again, "primary", "On the latest dataset and code"),
            "retry": panel.button("Retry errors", self.retry),
            "change": panel.button("Change and run", lambda: panel.go("launch", run=self._run)),
        }

    def load(self, run: "Run", status: str) -> None:
        """Offer what applies to a run in that state, and if it has just ended, say how."""
        if run.id != self._shown_id:
            self.budget.clear()
        self._run, self._shown_id = run, run.id
        executes, resumes = run.target_name and status != "running", status != "running" and run.can_resume
        wanted = {
            "resume": resumes,
            "again": executes,
            "retry": status == "done" and run.totals.errors,
            "change": executes and run.dataset_name,
        }
        for name, is_wanted in wanted.items():
            set_visible(self.buttons[name], is_wanted)
        again = self.buttons["again"]
        (again.remove_class if resumes else again.add_class)("oe-primary")
        self.buttons["resume"].description = "Run the rest" if run.stopped_early else "Resume"
        set_visible(self.resuming, budget := resumes and run.settings["budget_usd"])
        if budget:
            self._spent.show(f"Its budget is {money(budget)}: {run.spend_in_words()}.")
        if status != "running" and run in self._at_end:
            self._at_end.pop(run)(run)

    def _start(
        self, prepare: Callable[[], "reruns.Rerun[Run]"], at_end: Callable[["Run"], object], note: str = ""
    ) -> None:
        def show(started: "Run") -> None:
            self._at_end[started] = at_end
            self._show(started)
            if note:
                self._panel.tell("info", f"{started.title} runs {note}")

        if self._run.status == "running":
            self._panel.tell("info", f"{self._run.title} is running already")
        else:
            start_rerun(self._panel, prepare, show)

    def _again(self) -> None:
        run = self._run
        self._start(lambda: reruns.again(run), lambda _: None, str(run.next_target))

    def _resume(self) -> None:
        run, before, budget = self._run, self._run.totals.rows, self.budget.read()

        def report(run: "Run") -> None:
            if run.status != "done" and run.totals.rows == before:
                self._panel.tell("warn", "It stopped again, and no row was added", plainly(run.reason or ""))

        self._start(lambda: reruns.resume(run, budget), report)

    def retry(self, *, release: bool = False) -> None:
        """Try the run's errors again. If all are held back, say so and offer to release them."""
        run = self._run
        if run.status != "done":
            way_on = WayOn("Resume", self._resume) if run.can_resume else None
            self._panel.tell("info", "Errors are retried once the run has finished", way_on=way_on)
            return

        def report(retried: "Run") -> None:
            if retried.status == "done":
                left, held = retried.totals.errors, len(retried.retriable.held_back)
                title = (
                    f"Retried: {left:,} of the {counted(run.totals.errors, 'error')} of v{run.version} left"
                )
                text = f"A retry holds back {held:,} that may have written." * bool(held)
                self._panel.tell("warn" if left else "good", title, text, self._release if held else None)

        try:
            self._start(lambda: reruns.retry(run, release=release), report)
        except reruns.HeldBack as held:
            text = f"{held} See what each did before you release it."
            self._panel.tell("warn", "Nothing was retried: every error is held back", text, self._release)

    @property
    def _release(self) -> WayOn:
        return WayOn("Release them…", lambda: self.retry(release=True))
