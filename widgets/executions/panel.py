"""Past executions, and saving one as a test case."""

from collections import Counter
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import ipywidgets
import polars as pl

from orceval_nb.core import wording
from orceval_nb.core.values import as_text, clip
from orceval_nb.results.execution import Execution
from orceval_nb.views.blocks import Pill
from orceval_nb.views.markup import brief
from orceval_nb.views.traces import trace_detail

from ..kit.clickable import Column, Pager, SelectTable
from ..kit.controls import HStack, Html, Stack, empty_state, heading, offer, search_box, set_visible
from ..kit.file_drop import FileDrop
from ..kit.panel import Panel
from ..kit.rendering import render
from .capture import Capture
from .scoring import Gradable, Scoring

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

_PAGE: Final = 12
_MOST_LISTED: Final = 200
_SERVER, _FILE = "server", "file"
_SOURCES: Final = {"On the server": _SERVER, "In a trace file…": _FILE}
_UNFINISHED: Final = ("running", "continued_as_new")
_NOT_OURS: Final = 'WorkflowId NOT STARTS_WITH "orceval-"'
_ON_SERVER: Final = [
    Column("Status", "nowrap", "110px"),
    Column("Run or type", "line", "18%"),
    Column("Input or workflow id", "line"),
    Column("Started", "nowrap", "150px"),
    Column("Took", "number", "80px"),
]
_IN_RUN: Final = [
    Column("Status", "nowrap", "110px"),
    Column("Case", "line", "128px"),
    Column("Input", "line"),
    Column("Output", "line", "28%"),
    Column("Took", "number", "80px"),
]


class ExecutionsPanel(Panel):
    """Browse the executions on the server, in a run or in a trace file, grade them, and save one as a case.

    `execution` is the one that is open.
    """

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self.execution: Execution | None = None
        self.capture: Capture | None = None
        self._listed = pl.DataFrame()
        self._found = pl.DataFrame()
        self._page_of_lines: list[dict[str, Any]] = []
        self._source: object = None
        self._traces: list[Execution] = []
        self._captures: dict[object, Capture] = {}
        """The open form, and those that were left with something typed, by execution."""
        self._key: object = None
        self.scoring: Scoring | None = None
        self.file = FileDrop(self, self._read_traces)
        self.source = ipywidgets.Dropdown(description="Source", options=_SOURCES)
        self.search = self.watch(search_box("Search, or paste a workflow id"), lambda: self._turn(1))
        self.query = ipywidgets.Text(
            description="Temporal query",
            placeholder='Temporal query, such as ExecutionStatus="Failed". Press Enter to send it.',
            continuous_update=False,
        ).add_class("oe-grow")
        others = ipywidgets.Checkbox(
            description="Hide test runs", indent=False, tooltip="Those started from here"
        )
        self.only_others = self.watch(others, self._load)
        self.table = SelectTable(_ON_SERVER, self.guarded(self._picked))
        self.pager = Pager(self.guarded(self._turn), "oe-push")
        self._by_id = self.button("Open this workflow id", lambda: self.visit(self.search.value.strip()))
        self._note = Html(classes="oe-label")
        self._trace, self._holder, self._grading = Html(), Stack(), Stack()
        self._grade = self.button("Grade…", self._begin_scoring)
        self._querying = HStack(self.query, self.only_others)
        self._save = self.button("Save as test case", self._capture, "primary").add_class("oe-push")
        back = self.button("← Executions", self.visit, "quiet")
        self._page = Stack(HStack(back, self._save, classes="oe-trail"), self._holder, self._trace)
        set_visible(self._page, False)
        self._overview = Stack(
            heading(
                "Executions", "What flows and workflows really did. Grade them, or make one a test case."
            ),
            HStack(
                self.source,
                self.search,
                self.button("Refresh", self.refresh),
                self._grade,
                classes="oe-filters",
            ),
            self._querying,
            self.file,
            self._grading,
            self.table,
            self._by_id,
            HStack(self._note, self.pager),
        )
        set_visible(self._by_id, False)
        self._end_scoring()
        self.body.show(self._overview, self._page)
        self.watch(self.source, self._load)
        self.watch(self.query, self._load)
        self.guarded(self.refresh)()

    def refresh(self) -> None:
        """List the executions again. That starts the embedded server, if the workspace uses one."""
        executed = self.ws.runs_pl.filter(kind="executed").reverse().head(_MOST_LISTED)
        runs = {
            f"In {name} v{number}": (name, number)
            for name, number in executed["evaluation", "version"].rows()
        }
        offer(self.source, _SOURCES | runs)
        for capture in self._captures.values():
            capture.refresh()
        self._load()

    def visit(self, workflow_id: str | None = None, run_id: str | None = None, **_: Any) -> None:
        """Open an execution, or with None go back to the list. What was typed about one is kept."""
        execution = None if workflow_id is None else self.ws.execution(workflow_id, run_id=run_id or "")
        self._open(execution)
        self.select(workflow_id=workflow_id, run_id=run_id)

    def _picked(self, key: object) -> None:
        line = next(line for each, line in _keyed(self._page_of_lines) if each == key)
        if "place" in line:
            self._open(self._traces[line["place"]])
            self.select()
        else:
            self.visit(line["workflow_id"], line.get("run_id"))

    def _open(self, execution: Execution | None) -> None:
        self.execution = execution
        self._key = execution and (execution.workflow_id, execution.started_at)
        self._captures = {key: each for key, each in self._captures.items() if each.edited}
        self._show_capture()
        self._trace.show(execution and trace_detail(execution.trace))
        set_visible(self._page, execution)
        set_visible(self._overview, execution is None)

    def _capture(self) -> None:
        assert self.execution is not None
        self._captures[self._key] = Capture(
            self, self.execution, self._end_capture, is_on_temporal=self.execution not in self._traces
        )
        self._show_capture()

    def _end_capture(self, *outcome: object) -> None:
        del self._captures[self._key]
        self._show_capture(*outcome)

    def _show_capture(self, *outcome: object) -> None:
        self.capture = self._captures.get(self._key)
        self._save.disabled = self.capture is not None
        for each in self._captures.values():
            set_visible(each, each is self.capture)
        self._holder.show(*self._captures.values(), *outcome)

    def _read_traces(self, path: Path) -> None:
        def show(traces: list[Execution]) -> None:
            self._traces = traces
            self._load()

        show([])
        self.start("Reading the traces", lambda: Execution.from_traces(path), show)

    def _begin_scoring(self) -> None:
        self.scoring = self.scoring or Scoring(self, self._end_scoring)
        self._grading.show(self.scoring)
        self._offer_scoring()

    def _end_scoring(self) -> None:
        self.scoring = None
        self._grading.show()
        self._offer_scoring()

    def _offer_scoring(self) -> None:
        # A run's own rows are graded again from its page.
        is_gradable = self.source.value in _SOURCES.values() and "case_id" not in self._found.columns
        set_visible(self._grade, is_gradable and not self.scoring)
        set_visible(self._grading, is_gradable and self.scoring)
        if self.scoring and is_gradable:
            ended = [line for line in self._found.iter_rows(named=True) if line["status"] not in _UNFINISHED]
            query = self.query.value.strip() if self.source.value == _SERVER else None
            self.scoring.offer(Gradable(len(ended), partial(self._fetch, ended, self._traces), query))

    def _fetch(self, lines: list[dict[str, Any]], traces: list[Execution]) -> list[Execution]:
        return [
            traces[line["place"]]
            if "place" in line
            else self.ws.execution(line["workflow_id"], run_id=line["run_id"])
            for line in lines
        ]

    def _load(self) -> None:
        source, query, traces = self.source.value, self.query.value.strip() or None, self._traces
        if self.only_others.value:
            query = f"({query}) AND {_NOT_OURS}" if query else _NOT_OURS
        set_visible(self._querying, source == _SERVER)
        set_visible(self.file, source == _FILE)

        def listing() -> pl.DataFrame:
            if source == _FILE:
                return pl.DataFrame(list(map(_traced, traces)), infer_schema_length=None).with_row_index(
                    "place"
                )
            if source == _SERVER:
                return self.ws.executions_pl(query, _MOST_LISTED)
            columns = "workflow_id", "execution_status", "case_id", "input", "actual_output", "latency_ms"
            rows = self.ws.run(*source).scan().drop_nulls("workflow_id")
            return rows.select(columns).with_columns(pl.col("input", "actual_output").str.head(300)).collect()

        def listing_or_none() -> pl.DataFrame:
            # A query that is refused must leave neither a spinner nor the lines of the one before.
            with self.showing_errors():
                return listing()
            return pl.DataFrame()

        def show(listed: pl.DataFrame) -> None:
            if (source, traces) != (self.source.value, self._traces):  # A newer listing is on its way.
                return
            if not listed.equals(self._listed) or listed.is_empty():
                self._listed = listed
                self._turn(1)

        if source != self._source or (source == _FILE and not traces):
            # Lines from one source must never be taken for another's.
            self._source, self._listed = source, pl.DataFrame()
            self._turn(1)
            self.table.show(render("controls.html", "working", "Listing executions"))
        self._offer_scoring()
        self.start("", listing_or_none, show)

    def _turn(self, number: int) -> None:
        found, text = self._listed, self.search.value.strip()
        on_server = "case_id" not in found.columns
        if not found.is_empty():
            about = pl.concat_str(pl.col(pl.String).exclude("url"), separator=" ", ignore_nulls=True)
            words = [
                about.str.to_lowercase().str.contains(word, literal=True) for word in text.lower().split()
            ]
            found = found.filter(words or True)
        self.table.columns = _ON_SERVER if on_server else _IN_RUN
        if self.source.value == _FILE and not self._traces:
            how = "Choose a file of OpenTelemetry's JSON. Each trace in it is an execution."
            self.table.empty = empty_state("No traces yet", how)
        elif text or self.query.value.strip() or self.only_others.value:
            self.table.empty = empty_state("No execution matches")
        else:
            how = "Run something, or choose a run above: its executions outlast the server's history."
            self.table.empty = empty_state(
                "No executions here", how, 'ws.execute(flow, "Where is my order?")'
            )
        self._found, self._page_of_lines = found, found.slice((number - 1) * _PAGE, _PAGE).rows(named=True)
        self.table.fill(
            {key: (_listed if on_server else _row)(line) for key, line in _keyed(self._page_of_lines)}
        )
        self._offer_scoring()
        self.pager.fill(number, _PAGE, len(found))
        set_visible(self._by_id, text and found.is_empty() and self.source.value != _FILE)
        is_cut = self.source.value == _SERVER and len(self._listed) == _MOST_LISTED
        self._note.show(
            f"The newest {_MOST_LISTED} are listed. A query finds older ones." if is_cut else None
        )


def _keyed(lines: list[dict[str, Any]]) -> list[tuple[object, dict[str, Any]]]:
    """Each line under its workflow id, and with its run or place too where the id was used again."""
    uses = Counter(line["workflow_id"] for line in lines)
    return [
        (name if uses[name] == 1 else (name, line.get("run_id", line.get("place"))), line)
        for line in lines
        for name in [line["workflow_id"]]
    ]


def _traced(execution: Execution) -> dict[str, Any]:
    """An execution from a file, as a line of the server's list."""
    started, took = execution.started_at, execution.latency_ms
    return {
        "workflow_id": execution.workflow_id,
        "workflow_type": execution.target,
        "status": execution.status,
        "started_at": started,
        "closed_at": started + timedelta(milliseconds=took) if started and took is not None else None,
        "run": None,
        "input": None if execution.input is None else clip(as_text(execution.input), 300),
    }


def _listed(execution: dict[str, Any]) -> list[object]:
    started, closed = execution["started_at"], execution["closed_at"]
    return [
        Pill(execution["status"]),
        brief(execution["run"] or execution["workflow_type"]),
        brief(execution["input"] or execution["workflow_id"]),
        wording.moment(started) if started else wording.DASH,
        wording.duration(1000 * (closed - started).total_seconds() if closed else None),
    ]


def _row(row: dict[str, Any]) -> list[object]:
    texts = (
        wording.DASH if row[name] is None else brief(row[name])
        for name in ("case_id", "input", "actual_output")
    )
    return [Pill(row["execution_status"]), *texts, wording.duration(row["latency_ms"])]
