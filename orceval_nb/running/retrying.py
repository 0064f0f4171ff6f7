"""Which errored rows a retry executes, which it only grades again, and which it holds back."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import polars as pl
from msgspec import structs

from orceval_nb.running.plan import Unit
from orceval_nb.running.writes import WriteRecord, stored_row_may_have_written
from orceval_nb.store import Row, StoredRun
from orceval_nb.targets import target_from_spec


class Retriable(NamedTuple):
    """What a retry would do with a run's errored rows, each given as its case id and repeat."""

    executed: list[tuple[str, int]]
    regraded: list[tuple[str, int]]
    held_back: list[tuple[str, int]]
    """Live rows that may have written."""

    @classmethod
    def of(cls, run: StoredRun, is_held: Callable[[Row], bool]) -> Self:
        """Sort a run's errored rows."""
        found = cls([], [], [])
        for row in run.rows(pl.col("status") == "error"):
            if row.trace.status == "completed":
                found.regraded.append((row.case_id, row.repeat))
            elif run.manifest.kind == "executed":
                (found.held_back if is_held(row) else found.executed).append((row.case_id, row.repeat))
        return cls(*map(sorted, found))


def retry_units(parent: StoredRun, is_held: Callable[[Row], bool]) -> Iterator[Unit]:
    """The rows of a retry, each with as much of its result as is kept."""
    cases = parent.cases()
    positions = {case.id: position for position, case in enumerate(cases)}
    for row in parent.rows(with_keys=True):
        unit = Unit(positions[row.case_id], cases[positions[row.case_id]], row.repeat)
        if row.grade.status != "error":
            unit.trace, unit.grade = row.trace, row.grade
        elif row.trace.status == "completed":
            unit.trace = row.trace  # Only its grading failed.
        elif parent.manifest.kind != "executed" or is_held(row):
            unit.trace, unit.grade = row.trace, row.grade
            if parent.manifest.kind == "executed":
                unit.trace = structs.replace(row.trace, may_have_written=True)
        yield unit


def held_back(run: StoredRun, record: WriteRecord | None, *, released: bool) -> Callable[[Row], bool]:
    """A predicate for the failed rows that must not run again, because they may have written."""
    if released or not run.manifest.live:
        return lambda row: False
    target = target_from_spec(run.manifest.target or {})
    positions = {case.id: position for position, case in enumerate(run.cases())}

    @functools.cache  # A mark may be cleared between the planning and the row.
    def is_marked(case_id: str, repeat: int) -> bool:
        return record is not None and record.is_marked((positions[case_id], repeat))

    return lambda row: stored_row_may_have_written(row.trace, target) or is_marked(row.case_id, row.repeat)
