"""One run: its progress, figures, charts and cases."""

import dataclasses
import time
from typing import TYPE_CHECKING, Any, Final

import polars as pl

from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import clip
from orceval_nb.views import runs
from orceval_nb.views.blocks import Banner, Pill, Stats
from orceval_nb.views.scores import mean_table

from ..kit.chart import Chart
from ..kit.clickable import Column, SelectTable, Tabs
from ..kit.controls import Box, HStack, Html, Stack, empty_state, set_visible
from ..kit.export import Export
from ..kit.panel import Panel
from ..kit.rendering import render
from .actions import RunActions
from .case_table import CaseTable
from .housekeeping import Housekeeping
from .regrading import RegradeForm
from .review import ReviewPanel
from .row import RowPanel
from .versions import Versions

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.views.plotting import Figure
    from orceval_nb.workspace import Workspace

_Card = RegradeForm | Housekeeping | Versions

_CHART_HEIGHT: Final = 200
_MOST_SPREADS: Final = 4
_MOST_CAUSES: Final = 100
# Drawing shares the interpreter with the run, so the tables and charts wait this many times what they took.
_REST: Final = 6


class RunPanel(Panel):
    """A run, live while it goes on. `selection` has its `run`, and the open row's `case_id` and `repeat`."""

    def __init__(self, ws: "Workspace", run: "Run | None" = None) -> None:
        super().__init__(ws)
        self._drawn: object = None
        self._next_drawing = 0.0
        self._header, self._figures, self._scores, self._breakdown = Html(), Html(), Html(), Html()
        self.actions = RunActions(self, self.visit)
        self.regrading = RegradeForm(self, self.visit)
        self.housekeeping = Housekeeping(self, lambda: self.visit(self.run), self._leave_deleted)
        self.versions = Versions(self.guarded(self._open_version), self.guarded(self._compare))
        self.charts = [Chart(self.guarded(lambda point: self.open_row(*point))) for _ in range(2)]
        self.spreads = [Chart(lambda _: None) for _ in range(_MOST_SPREADS)]
        self.row = self.adopt(RowPanel(ws, self.close_row, self.guarded(self.actions.retry), self._regrade))
        self.cases = CaseTable(self, self.open_row, self.row)
        columns = [Column("Likely cause", "nowrap"), Column("Case", "data"), Column("Evidence", width="60%")]
        self.causes = SelectTable(
            columns, self.guarded(self.open_row), empty=empty_state("Every case passed")
        )
        titles = {"cases": "Cases", "causes": "Why they failed", "breakdown": "Breakdown"}
        self.section = Tabs(titles, self.guarded(self._show_section))
        self._buttons = {
            "regrade": self.button("Grade again", lambda: self._toggle(self.regrading)),
            "compare": self.button("Compare", lambda: self._compare(None)),
            "improve": self.button("Improve the prompt", lambda: self.go("studies", improve=self.run)),
            "review": self.button("Review", self._review, tooltip="Label a random sample of its rows"),
            "versions": self.button("Versions", lambda: self._toggle(self.versions)),
            "manage": self.button(
                "Manage", lambda: self._toggle(self.housekeeping), tooltip="Rename, set aside or delete"
            ),
            # Last, so that it never appears under a pointer that has just started the run.
            "cancel": self.stop_button("Cancel run", lambda: self.run.cancel()),
        }
        self.export = Export(self, lambda path: self.run.report(path), lambda: self.run.title)
        toolbar = HStack(
            *self.actions.buttons.values(), *self._buttons.values(), self.export.add_class("oe-push")
        )
        self._sections = {
            "cases": self.cases,
            "causes": Stack(self.causes),
            "breakdown": Stack(self._breakdown, Box(*self.spreads, classes="oe-columns")),
        }
        self.body.show(
            self._header,
            toolbar,
            self.actions.resuming,
            self.regrading,
            self.housekeeping,
            self.versions,
            self._figures,
            self._scores,
            Box(*self.charts, classes="oe-columns"),
            self.section,
            *self._sections.values(),
        )
        self._show_card(None)
        set_visible(self.body, False)
        self.guarded(self.visit)(run)

    def visit(
        self, run: "Run | None" = None, case_id: str | None = None, repeat: int | None = None, **_: Any
    ) -> None:
        """Show a run, and perhaps one of its rows."""
        if run is None:
            return
        if run != self.selection.get("run"):
            self.cases.reset()
        shown = self.selection.get("run")
        self.run = run
        if self._card is not self.versions or shown is None or shown.name != run.name:
            self._show_card(None)
        set_visible(self.body, True)
        set_visible(self._detour, False)
        self.close_row()
        self.section.select("cases")
        self._drawn = None
        try:
            self.refresh()
        except Exception:
            set_visible(self.body, False)  # Its figures and buttons would be those of the run before.
            raise
        if case_id is not None:
            self.open_row(case_id, repeat)

    def refresh(self) -> None:
        """Show the run as it stands, and keep up with it while it goes on."""
        self._next_drawing = 0
        if self.selection and self._card is self.regrading:
            self.regrading.refresh()
        if self.selection and self._update():
            self.follow(self._update)

    def open_row(self, case_id: str, repeat: int | None = None) -> None:
        """Show one row beside the list of cases."""
        self.row.show_row(self.run, case_id, repeat)
        self.cases.mark((case_id, repeat if self.run.settings["repeat"] > 1 else None))
        self.section.select("cases")
        self._show_section("cases")
        self.cases.filter.reveal(with_room=True)
        self.selection = self.row.selection

    def close_row(self) -> None:
        """Go back to the whole table."""
        if self.cases.table.selected:
            self.cases.mark(None)
        self.select(run=self.run)

    def _update(self) -> bool:
        if not self.selection:
            return False
        run, page = self.run, self.run.page(history=False)
        # The status is read first, so that a run which has ended is never shown without its last rows.
        status = run.status
        summary = page.summary
        figures = runs.stat_row(summary)
        if status == "running":
            state: object = render("runs.html", "progress", figures.counts, summary.planned)
            figures = Stats(figures.stats)
        elif run.stopped_early:
            state = Banner(
                "info",
                f"It stopped early, after {summary.total:,} of {summary.planned:,} rows",
                run.reason or "",
            )
        elif partial := page.unfinished():
            state = Banner(partial.status, partial.title, plainly(run.reason or ""))
        else:
            state = None
        header, aside = page.header(), run.reason_set_aside
        labels = [*header.labels, *[Pill("warn", "set aside")] * bool(aside)]
        self._header.show(dataclasses.replace(header, labels=labels))
        note = Banner("warn", "Set aside, so it counts at no gate", clip(aside, 600)) if aside else None
        self._figures.show(state, note, figures, page.checks())
        self._show_buttons(status, summary.failed)
        drawing = (summary.total, status)
        if drawing != self._drawn and (status != "running" or time.monotonic() >= self._next_drawing):
            began = time.monotonic()
            self._draw_rows()
            rest = _REST * (time.monotonic() - began) if summary.total else 0
            self._drawn, self._next_drawing = drawing, began + rest
        self.actions.load(run, status)  # Last, since filling a menu takes a message away.
        return status == "running"

    def _show_buttons(self, status: str, failed: int) -> None:
        run, baseline = self.run, self._baseline()
        wanted = {
            "cancel": status == "running",
            "improve": status == "done" and failed and run.target_name and run.purpose == "evaluation",
            "regrade": status == "done",
            "review": status == "done",
            "manage": status != "running",
            "compare": baseline and status != "running",
        }
        for name, is_wanted in wanted.items():
            set_visible(self._buttons[name], is_wanted)
        if baseline:
            other = f"v{baseline.version}" if baseline.name == run.name else clip(baseline.title, 30)
            other = "the window before" if run.window else other
            self._buttons["compare"].description = f"Compare with {other}"

    def _baseline(self) -> "Run | None":
        run = self.run
        return run.previous_window if run.window else run.stop_baseline or run.previous

    def _draw_rows(self) -> None:
        page = self.run.page(history=False)
        self.cases.load(self.run.browse(), self.run.settings["repeat"], scores=page.score_names)
        self._scores.show(mean_table(page.scores) if page.score_names else None)
        _draw_charts(self.charts, page.row_charts())
        if self._card is self.versions:
            self.versions.load(self.run)
        self._show_section(self.section.selected or "cases")

    def _show_section(self, chosen: str) -> None:
        for name, section in self._sections.items():
            set_visible(section, name == chosen)
        if chosen == "breakdown":
            page = self.run.page(history=False)
            tables = page.breakdown()
            _draw_charts(self.spreads, page.spread_charts())
            hint = "Give the cases tags, and each tag gets a pass rate of its own here."
            self._breakdown.show(*tables, None if tables else empty_state("Nothing to break down", hint))
        elif chosen == "causes" and self.run.status == "running":
            self.causes.show(empty_state("The causes are worked out when the run ends"))
        elif chosen == "causes":
            run = self.run
            self.causes.show(render("controls.html", "working", "Reading the failures"))
            self.start("", lambda: run.failures_pl, self._show_causes)

    def _show_causes(self, failures: pl.DataFrame) -> None:
        sizes = dict(failures["cause"].value_counts().rows())
        shown = failures.group_by("cause", maintain_order=True).head(_MOST_CAUSES // max(len(sizes), 1))
        rows = {}
        for cause, case_id, text in shown.select("cause", "case_id", "text").rows():
            name = (
                render("runs.html", "counted", cause.replace("_", " "), sizes.pop(cause))
                if cause in sizes
                else ""
            )
            rows[case_id] = [name, clip(case_id, 60), clip(plainly(text) if "error" in cause else text, 300)]
        self.causes.selected = None
        self.causes.fill(rows)

    def _review(self) -> None:
        self.review = self.adopt(ReviewPanel(self.ws, self.run))
        self.cover(self.review)

    def _toggle(self, card: _Card) -> None:
        self._show_card(None if card is self._card else card)

    def _show_card(self, card: _Card | None) -> None:
        """Open one of the cards under the toolbar, or none."""
        if card is not None:
            card.load(self.run)
        self._card = card
        for each in (self.regrading, self.housekeeping, self.versions):
            set_visible(each, each is card)

    def _regrade(self) -> None:
        self._show_card(self.regrading)
        self.regrading.output.focus()

    def _leave_deleted(self, title: str) -> None:
        self.selection = self.row.selection = {}
        set_visible(self.body, False)
        if self.parent is not None:
            self.parent.visit()
        (self.parent or self).tell("good", f"Deleted {title}")

    def _open_version(self, version: int) -> None:
        self.visit(self.ws.run(self.run.name, version))

    def _compare(self, version: int | None) -> None:
        baseline = self._baseline() if version is None else self.ws.run(self.run.name, version)
        self.go("runs", run=self.run, baseline=baseline)


def _draw_charts(charts: list[Chart], figures: "list[Figure]") -> None:
    for place, chart in enumerate(charts):
        chart.show(figures[place].update_layout(height=_CHART_HEIGHT) if place < len(figures) else None)
