"""Running every dataset at once."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.analysis.counts import COUNTED
from orceval_nb.core import wording
from orceval_nb.core.errors import Error, Outdated
from orceval_nb.core.values import ABSENT, Absent, clip
from orceval_nb.core.wording import counted
from orceval_nb.results.batch import Batch, PreparedBatch
from orceval_nb.results.lineup import ListedDataset
from orceval_nb.results.prepared import writes_in_words
from orceval_nb.results.work_list import WorkLine
from orceval_nb.views.blocks import Banner, Pill

from ..kit.clickable import Column, SelectTable, action
from ..kit.controls import HStack, Html, Stack, dollars, empty_state, heading, set_visible
from ..kit.notice import message_of, offering
from ..kit.panel import Panel
from ..kit.rendering import render
from ..status import on_screen

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.workspace import Workspace

_COLUMNS: Final = (
    Column("Dataset", "line", "36%"),
    Column("", "line"),
    *(Column(title, "number", "1%") for title in ("Finished", "Passed", "Failed", "Errors")),
)
_PROBLEM: Final = "\n"
"""Ends the key of the row that says what went wrong with a dataset."""
_LISTED: Final = (Column("Dataset", "line", "24%"), Column("What will run"))


class BatchPanel(Panel):
    """Lists what Run all would run, starts exactly that, and follows it. `selection` has its `batch`."""

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self.batch: Batch | None = None
        self._latest: Batch | None = None
        self.listed: PreparedBatch | None = None
        self.budget = ipywidgets.Text(placeholder="Budget, $", description="Budget").add_class("oe-short")
        self._state = Html()
        self.table = SelectTable(_COLUMNS, self.guarded(self._open_run), on_action=self.guarded(self._retry))
        self.listing = SelectTable(_LISTED, self.guarded(self._open_dataset))
        self.listing.empty = empty_state("No dataset has cases", "Add one under Datasets.")
        self._starters = [
            self.button("Run all live", lambda: self._run_all(live=True)),
            self.button("Run all dry", lambda: self._run_all(live=False), "primary"),
        ]
        self._resume = self.button("Resume", lambda: self._go_on(self._new_budget()))
        self._lift = self.button("Resume with no budget", lambda: self._go_on(None))
        self._cancel = self.stop_button("Cancel all", lambda: self.batch and self.batch.cancel())
        self._hide = self.button("Hide", lambda: self.go("runs"), "quiet", "It goes on, in the list of work")
        title = heading("Run all", "Every dataset, as its latest evaluation ran or against its flow's draft.")
        top = HStack(
            Html(title, classes="oe-grow oe-titled"), self._hide, self._cancel, self.budget, *self._starters
        )
        self._resuming = HStack(self._resume, self._lift)
        self._last = Stack(self._state, self._resuming, self.table)
        self._next_title = Html(render("runs.html", "part", "Next time", "What Run all would run now."))
        self._next = Stack(self._next_title, self.listing)
        self.body.show(top, self._last, self._next)
        self.guarded(self.refresh)()

    def refresh(self) -> None:
        """Show the latest batch as it stands, and what the next would run."""
        if self._update():
            self.follow(self._update)

    def visit(self, batch: Batch | None = None, **_: Any) -> None:
        """Show a batch."""
        self.batch, self._latest = batch or self.batch, self.ws.last_batch
        self.refresh()

    def _update(self) -> bool:
        if self.ws.last_batch is not self._latest:
            self.batch = self._latest = self.ws.last_batch
        batch = self.batch
        line = on_screen(WorkLine.of(batch)) if batch else None
        running = self.busy or (line is not None and line.status == "running")
        if not running:
            self.listed = self.ws.prepare_all()
            self.listing.fill({name: [name, _plan(each)] for name, each in self.listed.datasets.items()})
        for control in (self.budget, *self._starters):
            set_visible(control, not running)
            control.disabled = not self.listing.rows
        set_visible(self._next, not running)
        set_visible(self._next_title, batch)
        set_visible(self._last, batch)
        set_visible(self._cancel, line and line.status == "running")
        set_visible(self._hide, running and self.parent)
        if batch and line:
            budget = f"budget {wording.money(batch.budget_usd)}" if batch.budget_usd else ""
            text = wording.joined(line.spend, budget, line.text)
            self._state.show(None if running and self.parent else Banner(line.tone, line.title, text))
            lines = batch.table_pl.rows(named=True)
            self.table.fill(dict(row for each in lines for row in _rows(each)))
            set_visible(self._resuming, not running and line.status != "done")
            set_visible(self._lift, budget)
            self.select(batch=batch)
        return running

    def _begin(self, start: Callable[[], Batch]) -> None:
        def work() -> Batch:
            with offering("Look again", self.refresh, Outdated):
                return start()

        self.start("Starting", work, lambda _: self.refresh())
        self.follow(self._update)

    def _ask(self, what: str, lineup: PreparedBatch, start: Callable[[], Batch], *others: str) -> None:
        """Start something live, once the user has seen its code's tools and agreed."""

        def ask(loaded: PreparedBatch) -> None:
            self.refresh()
            items = [*others, *(_live_plan(name, loaded) for name in loaded.datasets)]
            self.confirm_if_live(True, what, lambda: self._begin(start), items)

        def load() -> PreparedBatch:
            with offering("Look again", self.refresh, Outdated):
                return lineup.load()

        self.start("Checking", load, ask)

    def _run_all(self, live: bool) -> None:
        budget, lineup = dollars(self.budget), self.listed
        if lineup is None or not (self.batch is None or self.batch.done):
            raise Error("Run all is going on already. Wait for it, or cancel it.")

        def start() -> Batch:
            return lineup.start(live, budget_usd=budget, wait=False)

        if live:
            runnable = sum(each.target is not None for each in lineup.datasets.values())
            self._ask(counted(runnable, "dataset"), lineup, start, _limit(budget))
        else:
            self._begin(start)

    def _new_budget(self) -> float | Absent:
        return ABSENT if (typed := dollars(self.budget)) is None else typed

    def _go_on(self, budget: float | Absent | None) -> None:
        if batch := self.batch:
            lineup = self.ws.prepare_all(batch.unstarted)
            rest = [_rest(name, run) for name, run in batch.runs.items() if run.status != "done"]
            rest.insert(0, _limit(batch.budget_usd if isinstance(budget, Absent) else budget))
            self._again("the rest", lineup, lambda: batch.resume(budget, listed=lineup, wait=False), *rest)

    def _retry(self, dataset: str) -> None:
        if batch := self.batch:
            anew = batch.starts_anew(dataset)
            lineup = self.ws.prepare_all([dataset] if anew else [])
            errors = [] if anew else [_errors(dataset, batch.runs[dataset])]
            self._again(dataset, lineup, lambda: batch.retry(dataset, listed=lineup, wait=False), *errors)

    def _again(self, what: str, lineup: PreparedBatch, start: Callable[[], Batch], *others: str) -> None:
        if self.batch and self.batch.live:
            self._ask(what, lineup, start, *others)
        else:
            self._begin(start)

    def _open_run(self, key: str) -> None:
        dataset = key.removesuffix(_PROBLEM)
        self.table.select(None)
        if self.batch is not None and dataset in self.batch.runs:
            self.go("runs", run=self.batch.runs[dataset])
        else:
            self._open_dataset(dataset)

    def _open_dataset(self, dataset: str) -> None:
        self.listing.select(None)
        self.go("datasets", dataset=dataset)


def _plan(dataset: ListedDataset) -> str:
    """What running a dataset will do."""
    cases = f"{counted(dataset.cases, 'case')} of v{dataset.version}"
    if dataset.target is None:
        return f"{cases}, with nothing to run them on. Launch it once, or give it a flow."
    repeats = f", {dataset.repeat:,} times each" if dataset.repeat > 1 else ""
    budget = f", within {wording.money(dataset.budget_usd)}" if dataset.budget_usd else ""
    return f"{cases}{repeats}, on {dataset.target}{budget}"


def _live_plan(name: str, loaded: PreparedBatch) -> str:
    if (run := loaded.runs.get(name)) is None:
        return f"{name} will not run. {clip(message_of(Error(loaded.errors[name])), 200)}"
    return f"{name}: {_plan(loaded.datasets[name])}. {writes_in_words(run.target)}"


def _limit(budget: float | None) -> str:
    return f"Budget: {wording.money(budget) if budget else 'none'}"


def _rest(name: str, run: "Run") -> str:
    return f"{name}: the {counted(run.planned - run.totals.rows, 'row')} left of {run.title}"


def _errors(name: str, run: "Run") -> str:
    return f"{name}: {counted(run.totals.errors, 'error')} of {run.title}, but no row that may have written"


def _rows(line: dict[str, Any]) -> Iterator[tuple[str, list[object]]]:
    """A dataset's row, and under it one as wide as the table for what went wrong."""
    name, status, has_run = line["dataset"], line["status"], line["evaluation"] is not None
    can_retry = status == "error" or (status == "done" and line["errors"])
    if not has_run:
        pill = Pill(status, "did not start" if can_retry else "")
        yield name, [render("shell.html", "dataset", name, pill, "")]
    else:
        pill = Pill("error", "errors") if can_retry and status == "done" else Pill(status)
        counts = {status: line[column] for column, status in COUNTED.items()}
        cells: list[object] = [
            render("shell.html", "dataset", name, pill, f"{line['evaluation']} v{line['version']}"),
            render("runs.html", "bar", counts, line["planned"]),
            f"{line['finished']:,} of {line['planned']:,}",
        ]
        yield name, [*cells, *(wording.count(line[each]) for each in ("passed", "failed", "errors"))]
    if line["error"]:
        retry = action("Retry", name, f"Retry {name}") if can_retry else ""
        yield (
            name + _PROBLEM,
            [render("shell.html", "problem", clip(message_of(Error(line["error"])), 400), retry)],
        )
