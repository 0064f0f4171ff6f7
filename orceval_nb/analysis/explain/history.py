"""The results of some cases in earlier versions of an evaluation."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, NamedTuple

import polars as pl

from orceval_nb.analysis.counts import status_counts
from orceval_nb.analysis.repeats import repeat_rank
from orceval_nb.core.values import Json
from orceval_nb.store.rows import from_text

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun

MOST_VERSIONS: Final = 20


class Record(NamedTuple):
    """One case in one run."""

    run: "StoredRun"
    passed: int
    failed: int
    repeats: int
    input_hash: str
    expected_hash: str
    checks_hash: str
    metadata_hash: str | None
    """None unless a check reads the metadata."""
    outputs: list[Json]
    """The distinct outputs, those that passed first."""
    repeat: int
    """The repeat that represents the case."""

    def is_same_test(self, other: "Record") -> bool:
        """Whether the expectations, the checks and the metadata that they read are the same."""
        same_metadata = len({self.metadata_hash, other.metadata_hash} - {None}) < 2
        return same_metadata and (self.expected_hash, self.checks_hash) == (
            other.expected_hash,
            other.checks_hash,
        )


def records(run: "StoredRun", case_ids: Sequence[str]) -> dict[str, Record]:
    """The results of these cases in a run, by id. A case with no row is left out."""
    output = pl.struct("actual_output", "actual_output_is_json")
    cases = (
        run.scan()
        .filter(pl.col("case_id").is_in(case_ids))
        .sort(repeat_rank())
        .group_by("case_id")
        .agg(
            *status_counts()[:2],
            pl.len(),
            pl.col("input_hash", "expected_hash", "checks_hash", "metadata_hash").first(),
            output.reverse().unique(maintain_order=True),
            pl.col("repeat").first(),
        )
    )
    return {
        case_id: Record._make([run, *figures, [from_text(*output.values()) for output in outputs], repeat])
        for case_id, *figures, outputs, repeat in cases.collect().iter_rows()
    }


def histories(now: dict[str, Record], earlier: Sequence["StoredRun"]) -> dict[str, list[Record]]:
    """Each case's records in the latest earlier runs that gave it the same input, newest first."""
    found: dict[str, list[Record]] = defaultdict(list)
    for run in earlier[:MOST_VERSIONS]:
        for case_id, record in records(run, list(now)).items():
            if record.input_hash == now[case_id].input_hash:
                found[case_id].append(record)
    return found
