"""Lists of cases as Parquet tables, named for their content so that runs and versions share them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from msgspec import Struct

from orceval_nb.cases.case import Case
from orceval_nb.core.errors import Damaged
from orceval_nb.core.values import ABSENT, cell_marks, dumps, encode, loads, with_cells
from orceval_nb.evaluators import Evaluator, from_spec
from orceval_nb.store.hiding import restored
from orceval_nb.store.rows import from_text, to_text
from orceval_nb.store.tables import frame_of, records_of, scan_tables, schema_of, verify, write_table


class CaseRecord(Struct, kw_only=True, gc=False, omit_defaults=True):
    """One case as the columns of its table. Those after `critical` hold JSON.

    A new field defaults to None, so that cases without it keep the key that they had.
    """

    case_id: str
    input: str | None
    input_is_json: bool
    expected: str | None
    expected_is_json: bool
    metrics_only: bool
    enabled: bool
    tags: tuple[str, ...]
    critical: bool
    expected_cells: str | None
    expected_calls: str | None
    metrics: str | None
    recorded_calls: str | None
    metadata: str | None
    origin: str | None
    hidden_keys: str | None = None
    events: str | None = None


def _record(case: Case) -> CaseRecord:
    input, input_is_json = to_text(case.input)
    expected, expected_is_json = to_text(case.expected)
    marks = cell_marks(case.expected)
    return CaseRecord(
        case_id=str(case.id),
        input=input,
        input_is_json=input_is_json,
        expected=expected,
        expected_is_json=expected_is_json,
        metrics_only=case.metrics_only,
        enabled=case.enabled,
        tags=tuple(case.tags),
        critical=case.critical,
        expected_cells=dumps(marks) if marks else None,
        expected_calls=None if case.expected_calls is None else dumps(case.expected_calls),
        metrics=dumps([metric.spec() for metric in case.metrics]) if case.metrics else None,
        recorded_calls=dumps(case.recorded_calls) if case.recorded_calls else None,
        metadata=dumps(case.metadata) if case.metadata else None,
        origin=dumps(case.origin) if case.origin else None,
        events=dumps(case.events) if case.events else None,
    )


class CaseTables:
    """The folder of case tables."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, cases: Sequence[Case]) -> str:
        """Store the cases, unless they are already here, and give their key."""
        lines = [encode(_record(case)) for case in cases]
        key = hashlib.blake2b(b"".join(lines), digest_size=12).hexdigest()
        try:
            self.path(key)
        except Damaged:
            write_table(
                frame_of(lines, CaseRecord).lazy(),
                self._folder,
                key,
                sum(map(len, lines)) // (len(lines) or 1),
            )
        return key

    def path(self, key: str) -> Path:
        """The verified file of a table."""
        for path in self._folder.glob(f"{key}-*.parquet"):
            verify(path)
            return path
        raise Damaged(self._folder / f"{key}.parquet", "it is missing")

    def scan(self, key: str) -> pl.LazyFrame:
        """A table's columns."""
        return scan_tables([self.path(key)], schema_of(CaseRecord))

    def load(self, key: str, case_ids: Sequence[str] | None = None) -> list[Case]:
        """A table's cases in order, or just those with these ids."""
        table = self.scan(key).filter(True if case_ids is None else pl.col("case_id").is_in(case_ids))
        # Cases often share their metrics, and making an evaluator costs far more than making a case.
        metrics: dict[str | None, tuple[Evaluator, ...]] = {None: ()}
        cases = []
        for record in records_of(table, CaseRecord, restored):
            if record.metrics is not None and record.metrics not in metrics:
                metrics[record.metrics] = tuple(map(from_spec, loads(record.metrics)))
            expected = from_text(record.expected, record.expected_is_json)
            if expected is not ABSENT and record.expected_cells:
                expected = with_cells(expected, loads(record.expected_cells))
            cases.append(
                Case(
                    input=from_text(record.input, record.input_is_json),
                    expected=expected,
                    id=record.case_id,
                    expected_calls=loads(record.expected_calls) if record.expected_calls else None,
                    metrics=metrics[record.metrics],
                    metrics_only=record.metrics_only,
                    enabled=record.enabled,
                    tags=record.tags,
                    critical=record.critical,
                    recorded_calls=loads(record.recorded_calls) if record.recorded_calls else (),
                    metadata=loads(record.metadata) if record.metadata else {},
                    origin=loads(record.origin) if record.origin else None,
                    events=loads(record.events) if record.events else (),
                )
            )
        return cases
