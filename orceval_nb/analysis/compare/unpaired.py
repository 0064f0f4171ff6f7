"""Comparing runs that have different cases, such as two days of production."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.deltas import MEASURES, row_usage, usage_totals
from orceval_nb.analysis.compare.matching import possible_rate, rate
from orceval_nb.analysis.compare.scores import PASS_RATE_ALPHA, ScoreChange, ScoreChanges
from orceval_nb.analysis.scores.values import Score, extreme
from orceval_nb.analysis.stats.inference import ALPHA
from orceval_nb.analysis.stats.means import MeanTest
from orceval_nb.analysis.stats.unpaired_test import TwoSamples
from orceval_nb.core.wording import counted

_SIDES = ("", "baseline_")


def is_unpaired(comparison: Comparison) -> bool:
    """Whether two runs were graded alike, but share no case or are different samples of production."""
    runs = comparison.candidate, comparison.baseline
    now, before = (run.manifest for run in runs)
    checks = [(sorted(each.fingerprint for each in run.evaluators), run.manifest.output) for run in runs]
    if checks[0] != checks[1] or now.early_stop:
        return False
    if comparison.of_production:  # An execution that both have is no second try of its input.
        return now.window != before.window and now.cases_key != before.cases_key
    counts = comparison.counts
    return counts["added"] + counts["removed"] == sum(counts.values())


class Unpaired(Comparison):
    """A comparison of all of one run's cases with all of the other's. Cases with no check are left out."""

    paired = False

    @cached_property
    def _sides(self) -> list[pl.DataFrame]:
        names = ("passed", "unchecked", "unknown", "repeats", "unfinished")
        return [
            self._matched.select("case_id", *(pl.col(side + name).alias(name) for name in names)).drop_nulls()
            for side in _SIDES
        ]

    @cached_property
    def _checked(self) -> list[pl.DataFrame]:
        return [side.filter((pl.col("unchecked") == 0) | (pl.col("passed") > 0)) for side in self._sides]

    @cached_property
    def unknown_rows(self) -> int:
        """Either run's rows that might have passed."""
        return sum(int((side["unknown"] + side["unfinished"]).sum()) for side in self._checked)

    @cached_property
    def _observed(self) -> TwoSamples:
        finished = (side.filter(pl.col("repeats") > 0) for side in self._checked)
        return TwoSamples.between(*(side.select(rate("")).to_series() for side in finished))

    @cached_property
    def _extremes(self) -> tuple[TwoSamples, TwoSamples]:
        (low, high), (old_low, old_high) = (
            side.select(low=possible_rate("", lucky=False), high=possible_rate("", lucky=True))
            for side in self._checked
        )
        return TwoSamples.between(low, old_high), TwoSamples.between(high, old_low)

    @cached_property
    def score_changes(self) -> ScoreChanges:
        """How each score's mean moved, and which of those that decide have fallen."""
        return _MeanChanges(self, self._sides)

    @cached_property
    def usage_pl(self) -> pl.DataFrame:
        """measure, baseline, candidate, change_pct, cases, excluded: each over that run's own rows."""
        now, before = (row_usage(run).select(MEASURES).collect() for run in (self.candidate, self.baseline))
        means = pl.concat(
            [now.mean(), before.mean().select(pl.all().name.prefix("baseline_"))], how="horizontal"
        )
        known = pl.Series([now[name].count() + before[name].count() for name in MEASURES], dtype=pl.Int64)
        return usage_totals(means).with_columns(cases=known, excluded=len(now) + len(before) - known)

    def inferiority_p(self, margin_pct: float) -> float:
        p_value = super().inferiority_p(margin_pct)
        return p_value if self.of_production else 1.0  # Of two test sets, one may simply be easier.

    def cases_needed(self, margin_pct: float | None = None) -> int | None:
        needed = super().cases_needed(margin_pct)
        return needed if margin_pct is None or self.of_production or needed == 0 else None

    def advice(self, margin_pct: float | None = None) -> str:
        if self.of_production or margin_pct is None or self.cases_needed(margin_pct) == 0:
            return super().advice(margin_pct)
        return "To show that it is no worse, run both on the same cases."

    def _scope(self) -> tuple[str, str]:
        now, before = (int(side.cases) for side in self._observed)
        return f"{counted(now, 'case')} against {before:,} others, unpaired", ""

    def _ending(self) -> str:
        unchecked = sum(map(len, self._sides)) - sum(map(len, self._checked))
        left_out = f" Cases left out of the pass rate: {unchecked:,} unchecked." if unchecked else ""
        return f" The test is unpaired, so a change in the inputs shows as a change in quality.{left_out}"


class _TwoMeansTest(MeanTest):
    def __init__(self, worst: TwoSamples, best: TwoSamples, reach: float) -> None:
        super().__init__((), (), (-reach, reach))
        self._from_below, self._from_above = worst, best.swapped()


class _MeanChange(ScoreChange):
    """The difference between one score's means."""

    is_even = True  # No test of it goes by signs, so unequal repeats do not matter.

    def __init__(self, now: Score, before: Score, planned: Sequence[pl.DataFrame], alpha: float) -> None:
        self.name, self.decides, self.alpha, self._sides = now.name, now.decides, alpha, (now, before)
        self._tables = [
            cases.select("case_id", "unfinished")
            .join(score.cases, on="case_id", how="left")
            .select(
                "mean", pl.col("known").fill_null(0), pl.col("unknown").fill_null(0) + pl.col("unfinished")
            )
            .filter(pl.col("known") + pl.col("unknown") > 0)
            for score, cases in zip(self._sides, planned, strict=True)
        ]
        self.cases = min((score.cases.drop_nulls("mean") for score in self._sides), key=len)
        self.mean, self.baseline_mean = now.mean, before.mean
        self.delta = None if now.mean is None or before.mean is None else round(now.mean - before.mean, 12)

    def _test_between(self, tables: Sequence[pl.DataFrame]) -> MeanTest:
        least, most = self._limits[0]
        reach = most - least or 1e-12
        (low, high), (old_low, old_high) = (
            table.select(low=(extreme(least) - least) / reach, high=(extreme(most) - least) / reach)
            for table in tables
        )
        return _TwoMeansTest(TwoSamples.between(low, old_high), TwoSamples.between(high, old_low), reach)

    @cached_property
    def test(self) -> MeanTest:
        return self._test_between(self._tables)

    def _known_test(self) -> MeanTest:
        return self._test_between([each.drop_nulls("mean").with_columns(unknown=0) for each in self._tables])


class _MeanChanges(ScoreChanges):
    def __init__(self, comparison: Comparison, sides: Sequence[pl.DataFrame]) -> None:
        super().__init__(comparison.candidate, comparison.baseline, pl.DataFrame(), "fixed")
        self._sides = sides

    @cached_property
    def _alpha(self) -> float:
        return ALPHA - PASS_RATE_ALPHA

    def _change(self, now: Score, before: Score, alpha: float) -> ScoreChange:
        return _MeanChange(now, before, self._sides, alpha)

    @cached_property
    def every(self) -> list[ScoreChange]:
        return [*self.deciding, *self._family(self.pairs, decides=False)]
