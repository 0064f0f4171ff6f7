"""A run as it stands on disk, read while another process may be adding to it."""

import functools
import os
import warnings
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import polars as pl

from orceval_nb.cases.case import Case
from orceval_nb.core.errors import Damaged, NotFound, not_found
from orceval_nb.core.trace import Trace
from orceval_nb.evaluators import Evaluator, from_spec
from orceval_nb.evaluators.naming import unique_names
from orceval_nb.store import columns, parts
from orceval_nb.store.case_tables import CaseTables
from orceval_nb.store.catalog import Catalog
from orceval_nb.store.dataset_names import DatasetNames
from orceval_nb.store.files import MAX_NAME, numbers_in, read_json, slug, write_json
from orceval_nb.store.hiding import restored_row
from orceval_nb.store.lease import Lease
from orceval_nb.store.manifest import Purpose, RunStatus, State, Totals, read_manifest
from orceval_nb.store.records import RowRecord
from orceval_nb.store.renaming import as_named_now, names_of
from orceval_nb.store.rows import Row, grade_of, trace_of
from orceval_nb.store.tables import records_of

MANIFEST, STATE, STARTED = "manifest.json", "state.json", "started"
WITHDRAWALS = "withdrawals"
"""The catalog of the runs that were set aside or deleted, by flow."""
_MIXED, _DECIDED = "mixed.json", "decided"
_TRIES = 5


def versions_in(folder: Path) -> list[int]:
    """The versions of an evaluation. A deleted one leaves its folder, so that its number is never reused."""
    return [version for version in numbers_in(folder) if (folder / str(version) / MANIFEST).exists()]


def runs_in(folder: Path, case_tables: CaseTables) -> Iterator["StoredRun"]:
    """The runs of an evaluation, oldest first. A damaged one is named in a warning."""
    names = None
    for version in numbers_in(folder):
        try:
            names = names_of(folder) if names is None else names
            yield StoredRun(folder / str(version), case_tables, names)
        except Damaged as damage:
            if (folder / str(version) / MANIFEST).exists():  # Or else it was deleted, or is being made.
                warnings.warn(str(damage), stacklevel=3)


def _stamp_of(file: str) -> tuple[int, int] | None:
    try:
        found = os.stat(file)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_ino, found.st_mtime_ns


class StoredRun:
    """One version of an evaluation."""

    def __init__(self, folder: Path, case_tables: CaseTables, names: list[str] | None = None) -> None:
        names = names_of(folder.parent) if names is None else names
        self.folder = folder
        self._stamp = _stamp_of(self._file(MANIFEST))
        self.manifest = as_named_now(read_manifest(self._file(MANIFEST)), folder, names)
        parts.refuse_mixed(folder, self.manifest.id)
        self._case_tables = case_tables
        self.is_renamed = bool(names)
        self._done: State | None = None
        self._last_case: Case | None = None

    def _file(self, name: str) -> str:
        """A file's path as text. Making a Path of each shows in the time of a long list of runs."""
        return f"{self.folder}{os.sep}{name}"

    @property
    def lease(self) -> Lease:
        """The lock that its writer holds."""
        return Lease(self.folder)

    @property
    def label(self) -> str:
        """For example "triage v2"."""
        return f"{self.manifest.name} v{self.manifest.version}"

    @property
    def dataset_name(self) -> str | None:
        """What its dataset is called now. The manifest has the name that the dataset was first given."""
        id = self.manifest.dataset
        return id and DatasetNames(self.folder.parents[2]).name_of(id)

    @property
    def versions(self) -> list[int]:
        """Every version of this evaluation, oldest first."""
        return versions_in(self.folder.parent)

    @property
    def parent(self) -> "StoredRun | None":
        """The version whose rows it regrades or retries, unless that was deleted."""
        folder = self.folder.with_name(str(self.manifest.parent))
        return StoredRun(folder, self._case_tables) if (folder / MANIFEST).exists() else None

    @property
    def reason_set_aside(self) -> str | None:
        """Why it was set aside, if it was."""
        log, flow = Catalog(self.folder.parents[2], WITHDRAWALS), self.manifest.target_name
        events = [entry.body for entry in log.history(flow)] if flow else []
        return next((each["reason"] for each in reversed(events) if each["run_id"] == self.manifest.id), None)

    def side_runs(self, purpose: Purpose) -> list["StoredRun"]:
        """The side runs of one purpose that were made for any version of this evaluation, oldest first."""
        if len(name := self.manifest.side_name(purpose)) > MAX_NAME:
            return []
        return list(runs_in(self.folder.parent.parent / slug(name), self._case_tables))

    @property
    def exists(self) -> bool:
        """Whether it is still here, neither deleted nor renamed."""
        stamp = _stamp_of(self._file(MANIFEST))
        # A rename frees the name, so another run may have this folder now.
        if stamp not in (None, self._stamp) and read_manifest(self.folder / MANIFEST).id == self.manifest.id:
            self._stamp = stamp
        return stamp is not None and stamp == self._stamp

    def require_exists(self) -> None:
        """Raise NotFound if it was deleted or renamed."""
        if not self.exists:
            is_emptied = self.folder.exists() and not (self.folder / MANIFEST).exists()
            raise NotFound(f"{self.label} was {'deleted' if is_emptied else 'renamed'}.")

    @property
    def state(self) -> State:
        """The current state. A run that says it is running, but that no process holds, was interrupted."""
        self.require_exists()
        if self._done:
            return self._done
        state = self._read_state()
        if state.status == "running":
            with self.lease.if_free() as is_free:
                if not is_free:
                    return state
                state = self._read_state()
        if reason := self.mixed:
            return State("interrupted", reason, state.totals, state.budget_usd)
        if state.status == "running":
            totals = count(parts.scan(parts.parts_in(self.folder))) if state.reason else None
            if not totals or totals.rows != self.manifest.planned:
                reason = state.reason or "Its process ended before it did."
                return State("interrupted", reason, totals, state.budget_usd)
            state = State("done", None, totals, state.budget_usd)
        if state.status == "done":
            self._done = state
        return state

    @property
    def mixed(self) -> str | None:
        """Which code changed while it ran, if any did. Such a run is never done."""
        return read_json(self.folder / _MIXED, str) if _stamp_of(self._file(_MIXED)) else None

    def note_mixed(self, reason: str) -> None:
        """Record for good that its code changed while it ran."""
        write_json(self.folder / _MIXED, reason)

    @property
    def was_decided(self) -> bool:
        """Whether it has stopped early on a verdict, even if it was resumed since."""
        return (self.folder / _DECIDED).exists()

    @property
    def stopped_early(self) -> bool:
        """Whether it lacks rows only because its verdict needed no more."""
        return self.was_decided and self.status == "stopped"

    def note_decided(self) -> None:
        """Record that it stops on a verdict."""
        (self.folder / _DECIDED).touch()

    def _read_state(self) -> State:
        try:
            return read_json(self._file(STATE), State, with_keys=False)
        except Damaged:
            # Its lock and its rows tell the rest.
            return State("running", f"Its {STATE} was lost.", None, self.manifest.budget_usd)

    @property
    def status(self) -> RunStatus:
        """running, done, stopped or interrupted."""
        return self.state.status

    @property
    def reason(self) -> str | None:
        """Why the run stopped before its end."""
        return self.state.reason

    @property
    def totals(self) -> Totals:
        """The counts so far."""
        return self.state.totals or count(self.scan())

    @property
    def has_executions_in_doubt(self) -> bool:
        """Whether a resume would need Temporal's history, to learn what became of rows that had started."""
        return (self.folder / STARTED).exists()

    def parts(self) -> list[parts.Part]:
        """The files that hold the rows."""
        done = self.status == "done"
        found = parts.parts_in(self.folder)
        if done and not found:
            raise Damaged(self.folder, "its table of rows is missing")
        return found

    def scan(self) -> pl.LazyFrame:
        """The rows saved so far, in no promised order."""
        return (
            self._scan().with_columns(evaluation=pl.lit(self.manifest.name))
            if self.is_renamed
            else self._scan()
        )

    def _scan(self) -> pl.LazyFrame:
        for _ in range(_TRIES - 1):
            try:
                return parts.scan(self.parts())
            except (FileNotFoundError, Damaged):
                continue  # A merge may have come between the listing and the opening.
        return parts.scan(self.parts())

    @functools.cached_property
    def _cases(self) -> list[Case]:
        return self._case_tables.load(self.manifest.cases_key)

    def cases(self) -> list[Case]:
        """The dataset as the run saw it, with any cases that it left out."""
        return self._cases

    def scan_cases(self) -> pl.LazyFrame:
        """The stored columns of `cases`."""
        return self._case_tables.scan(self.manifest.cases_key)

    def case(self, case_id: str) -> Case:
        """One case as the run saw it."""
        case_id, case = str(case_id), self._last_case
        if case is None or case.id != case_id:
            self._last_case = case = self.cases_of([case_id])[case_id]
        return case

    def cases_of(self, case_ids: Sequence[str]) -> dict[str, Case]:
        """Some cases as the run saw them, by id, in one reading of their table."""
        cases = {str(case.id): case for case in self._case_tables.load(self.manifest.cases_key, case_ids)}
        self._require(case_ids, cases)
        return cases

    @functools.cached_property
    def evaluators(self) -> list[Evaluator]:
        """The evaluators of the whole evaluation. Reading them imports no user's code."""
        return list(map(from_spec, self.manifest.evaluators))

    def evaluators_of(self, case: Case) -> dict[str, Evaluator]:
        """The evaluators that were given for a case, by their verdicts' names. Defaults are left out."""
        given = [*(() if case.metrics_only else self.evaluators), *case.metrics]
        return dict(zip(unique_names(given), given, strict=True))

    def rows(self, where: pl.Expr | bool = True, *, with_keys: bool = False) -> Iterator[Row]:
        """The rows, whole, a batch in memory at a time. Ask for keys to use a row, never to show it."""
        return self._decoded(self.scan().filter(where), with_keys=with_keys)

    def rows_among(self, case_ids: Sequence[str]) -> Iterator[Row]:
        """The rows of some cases. A filter alone would decode every row of their groups."""
        is_final, rows = self.status == "done", self.scan()
        if is_final and len(places := self._final_case_ids.is_in(case_ids).arg_true()):
            rows = rows.slice(places[0], places[-1] - places[0] + 1)
        return self._decoded(rows.filter(pl.col("case_id").is_in(case_ids)))

    @functools.cached_property
    def _final_case_ids(self) -> pl.Series:
        return self.scan().select("case_id").collect()["case_id"]

    def _decoded(self, rows: pl.LazyFrame, *, with_keys: bool = False) -> Iterator[Row]:
        for record in records_of(rows, RowRecord, restored_row if with_keys else None):
            yield Row(
                case_id=record.case_id,
                repeat=record.repeat,
                trace=trace_of(record, self.manifest.target_name),
                grade=grade_of(record),
            )

    def traces(self) -> Iterator[tuple[str, int, Trace]]:
        """The case id, repeat and execution of every row, with its keys, and without reading its grading."""
        for record in records_of(self.scan().with_columns(verdicts=pl.lit([])), RowRecord, restored_row):
            yield record.case_id, record.repeat, trace_of(record, self.manifest.target_name)

    def rows_of(self, case_id: str) -> list[Row]:
        """The rows of one case, by repeat."""
        return self.rows_by_case([str(case_id)])[str(case_id)]

    def rows_by_case(self, case_ids: Sequence[str]) -> dict[str, list[Row]]:
        """The rows of some cases, by repeat, in one reading of their table."""
        rows: dict[str, list[Row]] = {}
        for row in sorted(self.rows_among(case_ids), key=lambda row: row.repeat):
            rows.setdefault(row.case_id, []).append(row)
        self._require(case_ids, rows)
        return rows

    def _require(self, case_ids: Sequence[str], found: Container[str]) -> None:
        for case_id in case_ids:
            if case_id not in found:
                known = self.scan().select("case_id").unique().collect()["case_id"]
                raise not_found(self.label, "case", case_id, known)


def count(rows: pl.LazyFrame) -> Totals:
    """The totals of a table of rows."""
    statuses = {"passed": "pass", "failed": "fail", "errors": "error", "unchecked": "unchecked"}
    counts = rows.select(
        *((pl.col("status") == status).sum().alias(name) for name, status in statuses.items()),
        rows=pl.len(),
        cost_usd=columns.total("cost_usd"),
        spent_usd=pl.coalesce("cost_usd", "known_cost_usd").sum() + pl.col("judge_cost_usd").sum(),
    )
    return Totals(**counts.collect().row(0, named=True))
