"""A run against a baseline."""

import dataclasses
from typing import TYPE_CHECKING, Any, Final

import ipywidgets
import polars as pl

from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import clip
from orceval_nb.results import reruns
from orceval_nb.views import comparisons
from orceval_nb.views.blocks import Banner, Header, Pill
from orceval_nb.views.fields import changed_fields_table
from orceval_nb.views.flows import flow_changes

from ..kit.controls import HStack, Html, Stack, offer, set_visible
from ..kit.export import Export
from ..kit.panel import Panel
from ..kit.rendering import render
from .asking import start_rerun
from .case_table import CaseTable

if TYPE_CHECKING:
    from orceval_nb.results.confirmation import Confirmation
    from orceval_nb.results.run import Run
    from orceval_nb.workspace import Workspace

_REPEATS: Final = 10
_MOST_LISTED: Final = 20
_MOST_BASELINES: Final = 200


class ComparePanel(Panel):
    """What changed since a baseline, by default the version before. `diff` is the comparison itself."""

    def __init__(
        self, ws: "Workspace", run: "Run | None" = None, baseline: "Run | int | None" = None
    ) -> None:
        super().__init__(ws)
        self._loading = False
        self._going: list[Confirmation] = []
        self._header, self._figures, self._confirmation, self._rest, self._outputs = (
            Html() for _ in range(5)
        )
        self._case_header = Html(classes="oe-grow")
        self.baseline = self.watch(ipywidgets.Dropdown(description="Against"), self._change_baseline)
        buttons = self.button("Open row", self._open_row), self.button("Close", self.close_case, "quiet")
        detail = Stack(
            HStack(self._case_header, *buttons, classes="oe-compact"), self._outputs, classes="oe-card"
        )
        self.cases = CaseTable(self, lambda case_id, _: self.open_case(case_id), detail)
        hint = f"Run the changed cases {_REPEATS} more times on both sides, to tell real changes from noise"
        self._rerun = self.button("Confirm changes", self._ask_to_rerun, tooltip=hint)
        self._stop = self.stop_button("Stop confirming", self._stop_rerun)
        self.export = Export(self, lambda path: self.diff.report(path), lambda: self.diff.title)
        toolbar = HStack(
            Html("Against", classes="oe-label"),
            self.baseline.add_class("oe-choice"),
            self.button("Swap", lambda: self.visit(self.diff.runs[1], self.diff.runs[0])),
            self._rerun,
            self._stop,
            self.export.add_class("oe-push"),
        )
        self.body.show(self._header, toolbar, self._confirmation, self._figures, self.cases, self._rest)
        set_visible(self.body, False)
        self.guarded(self.visit)(run, baseline)

    def visit(
        self,
        run: "Run | None" = None,
        baseline: "Run | int | None" = None,
        case_id: str | None = None,
        **_: Any,
    ) -> None:
        """Compare two runs, and perhaps open one case."""
        if run is None:
            return
        diff = run.compare(baseline)
        if diff.runs != (self.selection.get("run"), self.selection.get("baseline")):
            self.cases.reset()
        self.diff = diff
        set_visible(self.body, True)
        self._header.show(diff.page().header())
        self._rest.show(comparisons.metric_table(diff), comparisons.left_out(diff, _MOST_LISTED))
        self.close_case()
        self.cases.load(diff.browse(), run.settings["repeat"], "changed")
        self.refresh()
        self._offer_baselines()
        if case_id is not None:
            self.open_case(case_id)

    def refresh(self) -> None:
        """Show the findings, led by what confirmations have found, and keep up with one that goes on."""
        if not self.selection:
            return
        confirmations = self.diff.confirmations
        self._going = [each for each in confirmations if each.status == "running"]
        last = confirmations[-1] if confirmations and not self._going else None
        stopped = last and last.reason and Banner("warn", "The confirmation stopped", plainly(last.reason))
        self._confirmation.show(stopped or None)
        page, diff = self.diff.page(), self.diff
        banner, fields = page.conclusion(), changed_fields_table(diff.fields_pl)
        banner = dataclasses.replace(banner, text=plainly(banner.text))
        self._figures.show(banner, *page.figures(), fields, flow_changes(diff.flow_changes))
        executes = all(side.target_name for side in diff.runs)
        set_visible(self._rerun, executes and self._changed() and not self._going)
        set_visible(self._stop, self._going)
        if self._going:
            self._show_progress()
            self.follow(self._follow_reruns)

    def _follow_reruns(self) -> bool:
        if any(each.status == "running" for each in self._going):
            self._show_progress()
        elif self._going:
            self.refresh()
        return bool(self._going)

    def _show_progress(self) -> None:
        finished, planned = map(sum, zip(*(each.progress for each in self._going), strict=True))
        self._confirmation.show(render("runs.html", "progress", {"running": finished}, planned))

    def open_case(self, case_id: str) -> None:
        """Show a case's two outputs side by side."""
        diff = self.diff
        case = diff.table.filter(case_id=case_id)
        if case["baseline_repeats"].sum():
            self._case_header.show(Header(clip(case_id, 80), labels=[Pill(case["change"][0])]))
            self._outputs.show(comparisons.both_outputs(diff, case_id))
        else:
            self._case_header.show(f"{diff.runs[1].title} has no row of this case.")
            self._outputs.show(diff.runs[0].page(history=False).row(case_id))
        self.cases.mark((case_id, None))
        self.cases.filter.reveal(with_room=True)
        self.select(run=diff.runs[0], baseline=diff.runs[1], case_id=case_id)

    def close_case(self) -> None:
        """Go back to the whole table."""
        if self.cases.table.selected:
            self.cases.mark(None)
        self.select(run=self.diff.runs[0], baseline=self.diff.runs[1])

    def _changed(self) -> int:
        return self.diff.compared - self.diff.counts["unchanged"]

    def _offer_baselines(self) -> None:
        run, baseline = self.diff.runs
        others = self.ws.runs_pl.filter(purpose="evaluation").reverse()
        others = others.sort(pl.col("evaluation") != run.name, maintain_order=True).head(_MOST_BASELINES)
        current = (baseline.name, baseline.version)
        keys = (key for key in others["evaluation", "version"].rows() if key != (run.name, run.version))
        choices = dict.fromkeys([*keys, current])
        self._loading = True
        offer(self.baseline, {f"{name} v{version}": (name, version) for name, version in choices}, current)
        self._loading = False

    def _change_baseline(self) -> None:
        if not self._loading:
            self.visit(self.diff.runs[0], self.ws.run(*self.baseline.value))

    def _open_row(self) -> None:
        self.go("runs", run=self.diff.runs[0], case_id=self.selection["case_id"])

    def _ask_to_rerun(self) -> None:
        diff = self.diff
        start_rerun(self, lambda: reruns.confirm(diff, _REPEATS), lambda _: self.refresh(), always_ask=True)

    def _stop_rerun(self) -> None:
        for confirmation in self._going:
            confirmation.cancel()
