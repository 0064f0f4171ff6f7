"""Labelling a random sample of a run's rows, without sight of the judge's verdict."""

from typing import TYPE_CHECKING, Final

import ipywidgets

from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import ABSENT, clip
from orceval_nb.views.blocks import Banner
from orceval_nb.views.conversations import conversation
from orceval_nb.views.diffs import pane
from orceval_nb.views.traces import call_table

from ..kit.clickable import Clickable
from ..kit.controls import HStack, Html, field, heading, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.workspace import Workspace

_WIDTH: Final = 20_000


class ReviewPanel(Panel):
    """Goes through `run.review(n)`. P and F label a row, and only then is its verdict shown."""

    def __init__(
        self, ws: "Workspace", run: "Run", n: int = 50, check: str | None = None, reviewer: str = ""
    ) -> None:
        super().__init__(ws)
        self._run, self._most = run, n
        checks = [check] if check else run.judge_names
        self.check = self.watch(ipywidgets.Dropdown(description="Check", options=checks), self.refresh)
        name = ipywidgets.Text(
            reviewer, description="Reviewer", placeholder="Your login", continuous_update=False
        )
        self.reviewer = self.watch(name, self.refresh)
        self.controls = Clickable(self.guarded(self._press))
        self._last, self._row = Html(), Html()
        title = Html(heading("Review", f"A random sample of {run.title}"), classes="oe-grow oe-titled")
        set_visible(chosen := field("Check", self.check), checks)
        self.body.show(HStack(title, chosen, field("Reviewer", name)), self.controls, self._last, self._row)
        self.guarded(self.refresh)()

    @property
    def _who(self) -> dict[str, str | None]:
        return {"check": self.check.value, "reviewer": self.reviewer.value.strip() or None}

    def refresh(self) -> None:
        """Draw the rows that are still to label."""
        self._rows = self._run.review_pl(self._most, **self._who).select("case_id", "repeat").rows()
        self._last.show()
        self._show(0)

    def _show(self, place: int) -> None:
        self._place, run = place, self._run
        if place < len(self._rows):
            case_id, repeat = self._rows[place]
            case, row = run.case(case_id), run.row(case_id, repeat)
            chat, rubric = conversation(row.trace), run.rubric(case_id, self.check.value)
            context = run.judge_context(row, self.check.value)
            self._row.show(
                pane("Rubric", rubric, _WIDTH) if rubric else None,
                pane("The simulated user", case.input, _WIDTH) if chat and row.trace.user_calls else None,
                chat or pane("Input", case.input, _WIDTH),
                pane("What the judge had to go on", context, _WIDTH) if context else None,
                None if chat else pane("Output", row.grade.actual_output, _WIDTH),
                None if case.expected is ABSENT else pane("Expected", case.expected, _WIDTH),
                None if chat else call_table(row.trace.tool_calls or ()),
            )
        else:
            report = str(run.judge_report(self.check.value)) if self.check.value else ""
            self._row.show(Banner("info", "Nothing is left of this sample", plainly(report)))
        self.controls.show(render("review.html", "keys", place, len(self._rows)))

    def _press(self, key: str) -> None:
        action, place = key.split()
        if int(place) != self._place or action == "stay":
            return
        if action == "back":
            text = "If you change its label now, that is marked, and the judge's report says so."
            self._last.show(Banner("warn", "You have seen the verdict on this row", text))
            self._show(self._place - 1)
            return
        case_id, repeat = self._rows[self._place]
        self._run.label(case_id, action, repeat, check=self._who["check"], reviewer=self._who["reviewer"])
        said = self._run.reveal(case_id, repeat, **self._who)
        title = f"The row before: you said {action}, and {self.check.value or 'the run'} said {said.status}"
        self._last.show(
            Banner("good" if said.status == action else "warn", title, clip(said.reason or "", 600))
        )
        self._show(self._place + 1)
