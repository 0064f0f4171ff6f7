"""The list of runs, and the way into each."""

from typing import TYPE_CHECKING, Any, Final

import ipywidgets
import polars as pl

from orceval_nb.analysis.browsing import PAGE_SIZE
from orceval_nb.core import wording
from orceval_nb.core.errors import NotFound
from orceval_nb.core.values import clip
from orceval_nb.views.blocks import Rate

from ..kit.clickable import Column, Pager, SelectTable
from ..kit.controls import HStack, Html, Stack, empty_state, heading, search_box, set_visible
from ..kit.panel import Panel, PanelT
from ..kit.removed import removed
from ..kit.rendering import render
from .damaged import DamagedRuns

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.workspace import Workspace

    from .compare import ComparePanel
    from .run import RunPanel

_COLUMNS: Final = (
    Column("Run", "line"),
    Column("Pass rate", width="19%"),
    *(Column(title, "number", "1%") for title in ("Rows", "Failed", "Errors", "Cost")),
    Column("Started", "number", "1%"),
)
_NO_RUNS: Final = empty_state(
    "No runs yet",
    "Add a dataset and launch a flow on it. Or try the samples, which need no key:",
    'tickets = ws.datasets.add("tickets", oe.samples.tickets(), input="text", expected="category")\n'
    'ws.evaluate("triage", oe.samples.triage(), tickets, output="{{steps.classify.text}}")',
)


class RunsPanel(Panel):
    """Every run, newest first. `run_panel` and `compare_panel` show the one that was picked."""

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self.run_panel: RunPanel | None = None
        self.compare_panel: ComparePanel | None = None
        self._shown: Panel | None = None
        self._trail: list[dict[str, Any]] = []
        self._runs = pl.DataFrame()
        self.search = self.watch(search_box("Search by name, flow or dataset"), self._turn_to)
        side_runs = ipywidgets.Checkbox(description="Side runs", indent=False, tooltip="Studies and reruns")
        self.side_runs = self.watch(side_runs, self._turn_to)
        self.table = SelectTable(_COLUMNS, self.guarded(self._open))
        self.pager = Pager(self.guarded(self._turn_to))
        self._filters = HStack(self.search, self.side_runs)
        top = HStack(
            Html(heading("Runs", "Each is one version of an evaluation."), classes="oe-grow"),
            self.button("Refresh", self.refresh, "quiet"),
            self.button("New run", lambda: self.go("launch"), "primary"),
        )
        self._has_damage = False
        self.damaged = DamagedRuns(self, self.refresh)
        self._list = Stack(
            top,
            self.damaged,
            self._filters,
            Stack(self.table, self.pager, classes="oe-tight oe-fitted oe-runs"),
        )
        self._back = self.button("← All runs", self.go_back, "quiet").add_class("oe-back")
        self.body.show(self._list, self._back)
        self.guarded(self._show)(None)

    def refresh(self) -> None:
        """Read again whatever is shown."""
        if self._shown is not None:
            self._shown.guarded(self._shown.refresh)()
            return
        self._has_damage = self.damaged.load(read_rows=self._has_damage)
        if self._list_runs():
            self.follow(self._list_runs)

    def visit(
        self, run: "Run | None" = None, baseline: "Run | int | None" = None, damaged: bool = False, **row: Any
    ) -> None:
        """Show a run, or with a baseline its comparison, or with neither the list.

        With `damaged`, every run's rows are checked first, which reads them all.
        """
        self._trail = []
        self._has_damage |= damaged
        self._arrive(run, baseline, **row)

    def back_to_list(self) -> None:
        """List the runs, and forget the one that was open."""
        for panel in filter(None, (self.run_panel, self.compare_panel)):
            panel.selection = {}
        self.visit()

    def _open(self, key: tuple[str, int]) -> None:
        try:
            run = self.ws.run(*key)
        except NotFound:
            self.refresh()
            self.tell("info", f"The run {key[0]} v{key[1]} is no longer here", "It was deleted or renamed.")
        else:
            self.visit(run)

    def _arrive(self, run: "Run | None" = None, baseline: "Run | int | None" = None, **row: Any) -> None:
        from .compare import ComparePanel
        from .run import RunPanel

        if run is None:
            self._show(None)
        elif baseline is None:
            self.run_panel = panel = self.run_panel or self._add(RunPanel(self.ws))
            panel.guarded(panel.visit)(run, **row)
            self._show(panel)
        else:
            self.compare_panel = self.compare_panel or self._add(ComparePanel(self.ws))
            self.compare_panel.visit(run, baseline, **row)
            self._show(self.compare_panel)

    def go(self, place: str, **what: Any) -> None:
        """Open a run here, and anything else where it belongs."""
        if what.get("damaged"):
            self.guarded(self.visit)(**what)
        elif place == "runs":
            self._trail += [self.selection] if self.selection else []
            self.guarded(self._arrive)(**what)
        else:
            super().go(place, **what)

    def go_back(self) -> None:
        """Back to where the user was. With no such place, from a comparison to its run, or to the list."""
        before = self._before()
        del self._trail[-1:]
        self._arrive(**before)

    def _before(self) -> dict[str, Any]:
        self._trail = [place for place in self._trail if removed(self.ws, place) is None]
        if self._trail:
            return self._trail[-1]
        return {"run": self.selection["run"]} if "baseline" in self.selection else {}

    def _add(self, panel: PanelT) -> PanelT:
        self.body.show(*self.body.children, self.adopt(panel))
        panel.observe(lambda _: self._mirror(), "selection")
        return panel

    def _mirror(self) -> None:
        self.selection = {} if self._shown is None else self._shown.selection

    def _show(self, panel: Panel | None) -> None:
        self._shown = panel
        for each in filter(None, (self.run_panel, self.compare_panel)):
            set_visible(each, each is panel)
        set_visible(self._list, panel is None)
        set_visible(self._back, panel is not None)
        self._mirror()
        before = self._before()
        self._back.description = (
            "← The comparison" if "baseline" in before else "← The run" if before else "← All runs"
        )
        if panel is None:
            self.table.selected = None
            self.refresh()

    def _list_runs(self) -> bool:
        if self._shown is not None:
            return False
        self._runs = self.ws.runs_pl.reverse()
        set_visible(self._filters, len(self._runs))
        self._turn_to(self.pager.number)
        return "running" in self._runs["status"]

    def _turn_to(self, number: int = 1) -> None:
        text = self.search.value.strip().lower()
        names = pl.col("evaluation", "target", "dataset").str.to_lowercase()
        found = self._runs.filter(pl.any_horizontal(names.str.contains(text, literal=True)))
        if not self.side_runs.value:
            found = found.filter(purpose="evaluation")
        number = number if 0 <= (number - 1) * PAGE_SIZE < len(found) else 1
        lines = found.slice((number - 1) * PAGE_SIZE, PAGE_SIZE).iter_rows(named=True)
        hint = "Clear the search, or tick Side runs."
        self.table.empty = empty_state("No run matches", hint) if len(self._runs) else _NO_RUNS
        self.table.fill({(line["evaluation"], line["version"]): _cells(line) for line in lines})
        self.pager.fill(number, PAGE_SIZE, len(found))


def _cells(run: dict[str, Any]) -> list[object]:
    name = render(
        "runs.html", "run_name", clip(run["evaluation"], 60), run["version"], run["status"], run["live"]
    )
    version = "" if run["target_version"] is None else f" v{run['target_version']}"
    target = f"{run['target']}{version}" if run["target"] else "recorded outputs"
    dataset = f"{run['dataset']} v{run['dataset_version']}" if run["dataset"] else ""
    planned = f" of {run['planned']:,}" if run["total"] < run["planned"] else ""
    return [
        render("runs.html", "two_lines", name, wording.joined(target, dataset)),
        Rate(run["pass_pct"]),
        f"{run['total']:,}{planned}",
        *(wording.count(run[name]) for name in ("failed", "errors")),
        wording.money(run["cost_usd"]),
        wording.moment(run["created_at"]).rpartition(" ")[0],
    ]
