"""A comparison on pooled evidence, in which a confirmation can clear a flaky case."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final, NamedTuple

import polars as pl

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.matching import matched
from orceval_nb.analysis.compare.scores import ScoreChanges
from orceval_nb.analysis.stats.inference import fisher_p

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun

CONFIRM_REPEATS: Final = 40
"""What `orceval gate` runs: enough to see a baseline fail a case that it passes 19 times in 20."""
_FEWEST_ROWS: Final = 10
# Every flaky case is tested, and one alarm blocks the gate, so this is well below the usual 5%.
_ALPHA: Final = 0.01


class Tally(NamedTuple):
    """How many of a case's rows passed."""

    passed: int
    rows: int


def is_as_flaky(confirmed: Tally, candidate: Tally, baseline: Tally, promoted: Tally) -> bool:
    """Whether a regressed case is shown to be as flaky on both sides.

    `confirmed` has the candidate's rows from confirmations. `candidate` and `baseline` have all the rows
    of each version, and `promoted` those of the run that the case regressed against.
    """
    if confirmed.rows < _FEWEST_ROWS or not confirmed.passed:
        return False
    baseline_is_flaky = baseline.rows >= _FEWEST_ROWS and baseline.passed < baseline.rows
    if confirmed.passed < confirmed.rows and not baseline_is_flaky:
        return False
    return all(fisher_p(*candidate, *other) > _ALPHA for other in (baseline, promoted) if other.rows)


class CountedRows(NamedTuple):
    """All of a version's rows that count."""

    counts: pl.DataFrame
    """From `pooled_counts`."""
    readings: Sequence[pl.LazyFrame]
    """From `pooled_readings`."""


class PooledComparison(Comparison):
    """A comparison in which the candidate has all its version's rows."""

    def __init__(self, candidate: "StoredRun", baseline: "StoredRun", pool: CountedRows) -> None:
        super().__init__(candidate, baseline)
        self._pool, self._readings = pool

    @cached_property
    def score_changes(self) -> ScoreChanges:
        return ScoreChanges(self.candidate, self.baseline, *self._counted, self._readings)

    @cached_property
    def _matched(self) -> pl.DataFrame:
        return matched(self.candidate, self.baseline, self._pool.lazy())

    def flaky(self, baseline_pool: pl.DataFrame) -> list[str]:
        """The regressed cases that confirmations have cleared. A critical case is never one."""
        before = {case: Tally(*rest) for case, *rest in baseline_pool["case_id", "passed", "repeats"].rows()}
        cases = self.table.filter(change="regressed").join(self._pool, on="case_id", maintain_order="left")
        return [
            case["case_id"]
            for case in cases.filter(~pl.col("critical")).rows(named=True)
            if is_as_flaky(
                Tally(case["confirm_passed"], case["confirm_repeats"]),
                Tally(case["passed"], case["repeats"]),
                before.get(case["case_id"], Tally(0, 0)),
                Tally(case["baseline_passed"], case["baseline_repeats"]),
            )
        ]
