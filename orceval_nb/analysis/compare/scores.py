"""How each score moved between two runs, and whether that is more than noise."""

from collections.abc import Sequence
from functools import cached_property
from typing import Final, Literal

import numpy as np
import polars as pl

from orceval_nb.analysis.compare.matching import COMPARED
from orceval_nb.analysis.scores.macro_f1 import MACRO_F1, macro_f1
from orceval_nb.analysis.scores.values import Score, extreme, has_deciding_scores, readings, scores_of
from orceval_nb.analysis.stats.inference import ALPHA, margin_of, mcnemar_size
from orceval_nb.analysis.stats.means import Limits, MeanTest, seen_limits
from orceval_nb.analysis.stats.sequential import Look
from orceval_nb.analysis.summary import has_labels
from orceval_nb.core import wording
from orceval_nb.store import StoredRun

Direction = Literal["better", "worse", "inconclusive"]

PASS_RATE_ALPHA: Final = 0.04
"""The pass rate's part of a comparison's 5%, beside deciding scores. They share what it cannot use."""

_MOST_IN_WORDS: Final = 3
_SCHEMA: Final = pl.Schema(
    {"name": pl.String()}
    | dict.fromkeys(("delta", "low", "high"), pl.Float64())
    | {"verdict": pl.String(), "baseline_mean": pl.Float64(), "mean": pl.Float64()}
    | {"cases": pl.Int64(), "decides": pl.Boolean()}
)


class ScoreChange:
    """One score's paired difference, tested at the level `alpha`.

    `planned` has the case_id, unfinished and baseline_unfinished of the cases that both runs test alike.
    """

    def __init__(self, now: Score, before: Score, planned: pl.DataFrame, alpha: float, look: Look) -> None:
        self.name, self.decides, self.alpha = now.name, now.decides, alpha
        self._sides, self._look = (now, before), look
        pairs = planned
        for side, score in (("", now), ("baseline_", before)):
            cases = score.cases.select("case_id", pl.col("mean", "known", "unknown").name.prefix(side))
            pairs = pairs.join(cases, on="case_id", how="left", maintain_order="left").with_columns(
                pl.col(f"{side}known").fill_null(0),
                pl.col(f"{side}unknown").fill_null(0) + pl.col(f"{side}unfinished"),
            )
            pairs = pairs.filter(pl.col(f"{side}known") + pl.col(f"{side}unknown") > 0)
        self._pairs = pairs
        self.cases = pairs.drop_nulls(["mean", "baseline_mean"]).select(
            "case_id", "baseline_mean", "mean", delta=(pl.col("mean") - pl.col("baseline_mean")).round(12)
        )
        """The cases on which both runs know it."""
        means = self.cases.select(pl.exclude("case_id").mean().round(12) + 0.0)
        self.baseline_mean, self.mean, self.delta = means.row(0)

    @cached_property
    def _limits(self) -> list[Limits]:
        known = pl.concat([score.cases["mean"] for score in self._sides]).drop_nulls()
        return [score.limits or seen_limits(known) for score in self._sides]

    def _test_of(self, worst: pl.Series, best: pl.Series, look: Look, *, by_signs: bool) -> MeanTest:
        if self._sides[0].limits:
            (low, high), (old_low, old_high) = self._limits
            reach = max(high - old_low, old_high - low)
        else:
            reach = max(map(abs, seen_limits(pl.concat([worst, best]))))
        return MeanTest(worst, best, (-reach, reach), look, self._unseen if by_signs else None)

    @cached_property
    def is_even(self) -> bool:
        """Whether both sides have as many rows on each case, without which signs prove no change.

        Between equal systems, a skewed score's mean of many rows is mostly on one side of its mean of few.
        """
        rows, old_rows = (pl.col(f"{side}known") + pl.col(f"{side}unknown") for side in ("", "baseline_"))
        return bool(self._pairs.select((rows == old_rows).all()).item())

    @cached_property
    def _unseen(self) -> float | None:
        """How far a case that was not met could differ, if known. One case moves every value of macro-F1."""
        score = self._sides[0]
        if not (score.evaluator and score.limits):
            return None
        values = self.cases["mean", "baseline_mean"].to_numpy()
        # Either side may go to a limit, or the two may part as far as any that were seen.
        return float(max(np.ptp(values), np.abs(values.mean(axis=0)[:, None] - score.limits).max()))

    @cached_property
    def test(self) -> MeanTest:
        """The test of the difference, however the unknown rows would have turned out. It needs a case."""
        (low, high), (old_low, old_high) = self._limits
        worst, best = self._pairs.select(
            worst=extreme(low) - extreme(old_high, "baseline_"),
            best=extreme(high) - extreme(old_low, "baseline_"),
        )
        return self._test_of(worst, best, self._look, by_signs=self.is_even)

    @cached_property
    def verdict(self) -> Direction:
        """Whether the mean is shown to have risen or fallen."""
        if self.delta is None or min(self.test.p_above(0), self.test.p_below(0)) > self.alpha / 2:
            return "inconclusive"
        return "worse" if self.test.p_below(0) <= self.alpha / 2 else "better"

    @cached_property
    def interval(self) -> Limits | None:
        """The interval of `delta` that goes with the verdict. It is 95% or more."""
        if self.delta is None or (len(self.cases) < 2 and not self._sides[0].limits):
            return None
        low, high = self.test.interval(self.alpha)
        # The search for an end stops just short of 0, where that is the end.
        slack = (high - low) * 1e-6
        low, high = 0.0 if -slack < low < 0 else low, 0.0 if 0 < high < slack else high
        low, high = min(low, self.delta), max(high, self.delta)
        return (max(low, -1), min(high, 1)) if self._sides[0].limits else (low, high)

    def fell(self, margin: float = 0) -> bool:
        """Whether the known rows show a fall, which is larger than the margin.

        Neither errors nor unequal repeats can hide one.
        """
        if self.delta is None or self.delta >= -margin:
            return False
        return self.verdict == "worse" or self._known_test().p_below(0) <= self.alpha / 2

    def _known_test(self) -> MeanTest:
        # The keener test goes by signs, so each side gives as many rows of a case: see `is_even`.
        now, before = (score.cases.select("case_id", "values") for score in self._sides)
        pairs = self.cases.join(now, on="case_id").join(before, on="case_id", suffix="_before")
        sides = pl.col("values"), pl.col("values_before")
        rows = pl.min_horizontal(side.list.len() for side in sides)
        mean, old_mean = (side.list.head(rows).list.mean() for side in sides)
        deltas = pairs.sort("case_id").select((mean - old_mean).round(12)).to_series()
        return self._test_of(deltas, deltas, "early" if self._look == "early" else "fixed", by_signs=True)

    def is_worse_by(self, margin: float) -> bool:
        """Whether even the least fall that fits the evidence is larger than the margin."""
        return self.delta is not None and self.test.p_below(-margin) <= self.alpha / 2

    def __str__(self) -> str:
        if self.delta is None:
            return f"{self.name!r} is known on no case of both runs"
        ends = f", interval {' to '.join(map(wording.score_change, self.interval))}" if self.interval else ""
        before, now = wording.score(self.baseline_mean), wording.score(self.mean)
        way = {"worse": "fell", "better": "rose"}.get(self.verdict, "went")
        moved = f"{way} from {before} to {now}" if self.delta else f"stayed at {now}"
        if self.decides and not self.is_even and self.verdict != "worse" and self.fell():
            ends += ", on unequal repeats: run both with the same repeat to settle it"
        return f"{self.name!r} {moved} ({wording.score_change(self.delta)}{ends})"


class ScoreChanges:
    """All the scores of a comparison. A gate gives the `pooled` readings of the candidate's version."""

    def __init__(
        self,
        candidate: StoredRun,
        baseline: StoredRun,
        cases: pl.DataFrame,
        look: Look,
        pooled: Sequence[pl.LazyFrame] = (),
    ) -> None:
        self._candidate, self._baseline, self._cases, self._pooled = candidate, baseline, cases, pooled
        self._look = look

    @cached_property
    def _planned(self) -> pl.DataFrame:
        alike = pl.col("change").is_in([*COMPARED, "unfinished", "unchecked"])
        return (
            self._cases.lazy().filter(alike).select("case_id", "unfinished", "baseline_unfinished").collect()
        )

    def _paired(self, candidate: Sequence[pl.LazyFrame]) -> list[tuple[Score, ...]]:
        return scores_of(candidate, [readings(self._baseline, self._candidate)], run=self._candidate)

    @cached_property
    def pairs(self) -> list[tuple[Score, ...]]:
        """Each score that an evaluator gave, in the candidate and in the baseline."""
        return self._paired([readings(self._candidate)])

    @cached_property
    def _alpha(self) -> float:
        """What the deciding scores share. It rests on how many cases' passes differ, not on which way."""
        unknown = pl.sum_horizontal("unknown", "baseline_unknown", "unfinished", "baseline_unfinished") > 0
        cases = self._cases.filter(pl.col("change").is_in([*COMPARED, "unfinished"]))
        moved = cases.filter((pl.col("change") != "unchanged") | unknown)
        is_plain = moved.select(
            (~unknown & (pl.col("repeats") + pl.col("baseline_repeats") == 2)).all()
        ).item()
        used = mcnemar_size(len(moved), PASS_RATE_ALPHA)
        is_known = (is_plain and self._look == "fixed") or (not used and self._look != "early")
        return scores_alpha(used if is_known else PASS_RATE_ALPHA)

    def _change(self, now: Score, before: Score, alpha: float) -> ScoreChange:
        return ScoreChange(now, before, self._planned, alpha, self._look)

    def _family(self, pairs: Sequence[tuple[Score, ...]], *, decides: bool) -> list[ScoreChange]:
        chosen = [pair for pair in pairs if pair[0].decides == decides]
        return [
            self._change(now, old, self._alpha / len(chosen) if decides else scores_alpha(0) / len(pairs))
            for now, old in chosen
        ]

    @cached_property
    def deciding(self) -> list[ScoreChange]:
        """The scores that count in the verdict, corrected for their number (Bonferroni)."""
        has_any = has_deciding_scores(self._candidate) or has_deciding_scores(self._baseline)
        return self._family(self.pairs, decides=True) if has_any else []

    @cached_property
    def every(self) -> list[ScoreChange]:
        """The deciding scores, and then those that are only measured, such as a classifier's macro-F1."""
        pairs = list(self.pairs)
        if all(now.name != MACRO_F1 for now, _ in pairs) and has_labels(self._candidate):
            ids = self._planned.select("case_id")
            now, before = (macro_f1(run, ids) for run in (self._candidate, self._baseline))
            pairs += [(now, before)] if now and before else []
        return [*self.deciding, *self._family(pairs, decides=False)]

    @cached_property
    def _deciding_in_pool(self) -> list[ScoreChange]:
        if len(self._pooled) < 2 or not self.deciding:
            return []
        changes = self._family(self._paired(self._pooled), decides=True)
        # A fall that one run has shown stands, unless it ran a few cases, which may have been picked for it.
        for run in self._pooled:
            alone = self._family(self._paired([run]), decides=True)
            changes += [change for change in alone if 2 * len(change.cases) > len(self._planned)]
        return changes

    def fallen(self, margin_pct: float | None = None) -> list[ScoreChange]:
        """The deciding scores that are shown to have fallen, and by more than a margin in hundredths."""
        margin = margin_of(margin_pct or 0)
        own = [change for change in self.deciding if change.fell(margin)]
        return own or list({each.name: each for each in self._deciding_in_pool if each.fell(margin)}.values())

    def in_doubt(self, margin_pct: float) -> list[ScoreChange]:
        """While cases are left to run, the deciding scores that are not yet shown to be within a margin.

        So few cases could well miss a fall that the whole run would show.
        """
        bound, early = -margin_of(margin_pct), self.deciding if self._look == "early" else []
        return [change for change in early if change.delta is None or change.test.p_above(bound) > ALPHA]

    def leading(self, verdict: Direction, pass_rate: Direction) -> list[ScoreChange]:
        """The scores that a headline names: those that fell, or that alone make the candidate better."""
        if verdict == "inconclusive" or verdict == pass_rate == "better":
            return []
        return [change for change in self.deciding if change.verdict == verdict]

    @cached_property
    def table(self) -> pl.DataFrame:
        """One record a score: name, delta, low, high, verdict, baseline_mean, mean, cases and decides."""
        records = [
            (
                each.name,
                each.delta,
                *(each.interval or (None, None)),
                each.verdict,
                each.baseline_mean,
                each.mean,
                len(each.cases),
                each.decides,
            )
            for each in self.every
        ]
        return pl.DataFrame(records, _SCHEMA, orient="row")


def scores_alpha(used: float) -> float:
    """What the pass rate leaves of the 5% level. The cap is slack, as the test of scores is exact at best."""
    return min(ALPHA - used, PASS_RATE_ALPHA)


def pass_rate_alpha(deciding: Sequence[ScoreChange]) -> float:
    """What is left of the 5% level for the pass rate."""
    return PASS_RATE_ALPHA if deciding else ALPHA


def overall(pass_rate: Direction, has_lost_passes: bool, deciding: Sequence[ScoreChange]) -> Direction:
    """A comparison's verdict. Anything that is worse makes it worse, and no gain makes up for that."""
    verdicts = {change.verdict for change in deciding}
    if "worse" in (pass_rate, *verdicts):
        return "worse"
    has_risen = pass_rate == "better" or ("better" in verdicts and not has_lost_passes)
    return "better" if has_risen and not any(change.fell() for change in deciding) else "inconclusive"


def changes_in_words(changes: Sequence[ScoreChange]) -> str:
    """For example: the score 'recall' fell from 0.95 to 0.55 (-0.40, interval -0.48 to -0.28)."""
    lowest_first = sorted(changes, key=lambda change: (not change.decides, change.delta or 0))
    said = [str(change) for change in lowest_first[:_MOST_IN_WORDS]]
    if len(changes) > len(said):
        said.append(f"{len(changes) - len(said):,} more are among the comparison's scores")
    return f"the score {'; '.join(said)}"
