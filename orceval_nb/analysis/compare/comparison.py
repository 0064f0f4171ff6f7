"""Whether the difference between two runs is more than noise, in figures and in words."""

from functools import cached_property
from typing import Final

import numpy as np
import polars as pl
from numpy.typing import NDArray

from orceval_nb.analysis.compare.headline import Headline
from orceval_nb.analysis.compare.matching import COMPARED, possible_rate, rate
from orceval_nb.analysis.compare.requests import in_words
from orceval_nb.analysis.compare.scores import (
    Direction,
    ScoreChanges,
    changes_in_words,
    overall,
    pass_rate_alpha,
)
from orceval_nb.analysis.compare.stopping import counted_cases
from orceval_nb.analysis.stats import inference
from orceval_nb.analysis.stats.inference import ALPHA
from orceval_nb.analysis.stats.paired_test import Differences
from orceval_nb.analysis.stats.sequential import FINAL_SHARE, FixedTest, Look, Tested, tested_at
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.wording import counted, figure, p_text
from orceval_nb.functions.surroundings import as_list
from orceval_nb.store.surroundings import surroundings_of

Rates = tuple[NDArray[np.float64], NDArray[np.float64]]

_PLANNED_ALIKE: Final = pl.col("change").is_in([*COMPARED, "unfinished"])
_SUGGESTED_MARGIN_PCT: Final = 3
_LOOK_ONCE: Final = (
    "Comparing after each addition makes a false verdict likelier, so add plenty at once, and let "
    "again(stop_early=True) run as many as it needs."
)
_LOOKS: Final = {
    "fixed": "",
    "early": " The test is sequential, on part of the cases: trust the interval over the estimate.",
    "final": " The test is sequential, since the run could have stopped early.",
}
_LEFT_OUT: Final = {
    "changed_test": "whose test changed",
    "added": "added",
    "removed": "removed",
    "unchecked": "unchecked",
}


class _FalsyText(str):
    """A string that is falsy, so that `assert diff.no_worse(3)` fails on "no" and "inconclusive"."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return False


class Comparison(Headline):
    """A candidate run against a baseline, matched by case id. Everything is worked out on first use.

    The statistics cover the cases that both runs tested in the same way. A target's own error is a failure.
    Any other errored or unfinished row could have passed, so a conclusion stands only if it holds either way.
    """

    paired = True
    """False where the runs have different cases, and so are compared as two samples."""
    scores = AsPandas("Each score's `delta`, from `low` to `high`, and its `verdict`.")

    def __str__(self) -> str:
        return self.conclusion

    @property
    def of_production(self) -> bool:
        """Whether both runs graded executions that had already happened."""
        return bool(self.candidate.manifest.window and self.baseline.manifest.window)

    @cached_property
    def _counted(self) -> tuple[pl.DataFrame, Look]:
        return counted_cases(self._matched, self.candidate, self.baseline)

    @property
    def look(self) -> Look:
        """fixed, or where a run had `stop_early=True` and the test is sequential, early or final."""
        return self._counted[1]

    def rates(self) -> Rates:
        """The candidate's and the baseline's pass fraction on each compared case."""
        return self._arrays(pl.col("change").is_in(COMPARED), rate(""), rate("baseline_"))

    def extreme_rates(self, *, lucky: bool) -> Rates:
        """Like `rates`, with unknown and unfinished rows decided for the candidate (`lucky`) or against."""
        sides = possible_rate("", lucky=lucky), possible_rate("baseline_", lucky=not lucky)
        return self._arrays(_PLANNED_ALIKE, *sides)

    def _arrays(self, chosen: pl.Expr, now: pl.Expr, before: pl.Expr) -> Rates:
        cases = self._counted[0].lazy().filter(chosen)
        candidate, baseline = cases.select(now=now, before=before).collect()
        return candidate.to_numpy(), baseline.to_numpy()

    @cached_property
    def unknown_rows(self) -> int:
        """Either run's rows that might have passed, among the cases that both set out to test alike."""
        unknown = pl.sum_horizontal("unknown", "baseline_unknown", "unfinished", "baseline_unfinished")
        return int(self._counted[0].select(unknown.filter(_PLANNED_ALIKE).sum()).item())

    @cached_property
    def _observed(self) -> FixedTest:
        return Differences.between(*self.rates())

    @cached_property
    def _extremes(self) -> tuple[FixedTest, FixedTest]:
        if not self.unknown_rows:
            return self._observed, self._observed
        worst, best = (Differences.between(*self.extreme_rates(lucky=lucky)) for lucky in (False, True))
        return worst, best

    @cached_property
    def _tests(self) -> tuple[Tested, Tested]:
        if self.look == "fixed":
            return self._extremes
        gaps = (np.subtract(*self.extreme_rates(lucky=lucky)) for lucky in (False, True))
        worst, best = (tested_at(self.look, *each) for each in zip(gaps, self._extremes, strict=True))
        return worst, best

    @property
    def delta_pct(self) -> float | None:
        """The candidate's pass rate minus the baseline's, in points. None if no case can be compared."""
        return 100 * self._observed.mean if self._observed.cases else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `delta_pct`. It leaves out 0 exactly when the pass rate has a verdict."""
        if self.delta_pct is None:
            return None
        low, high = inference.difference_interval(*self._tests, pass_rate_alpha(self.score_changes.deciding))
        return min(low, self.delta_pct), max(high, self.delta_pct)

    @property
    def p_value(self) -> float | None:
        """The two-sided p-value: the exact McNemar test, extended to pass fractions for repeats."""
        return inference.two_sided_p(*self._tests) if self._observed.cases else None

    @cached_property
    def score_changes(self) -> ScoreChanges:
        """How each score moved, and which of those that decide have fallen."""
        return ScoreChanges(self.candidate, self.baseline, *self._counted)

    @property
    def scores_pl(self) -> pl.DataFrame:
        """The polars form of `scores`."""
        return self.score_changes.table

    @property
    def verdict(self) -> Direction:
        """Whether the candidate is shown to be better or worse, in pass rate or a deciding score, at 5%."""
        found = overall(self.pass_rate_verdict, (self.delta_pct or 0) < 0, self.score_changes.deciding)
        return (
            "inconclusive" if found == "better" and self.score_changes.in_doubt(self._score_margin) else found
        )

    @property
    def _score_margin(self) -> float:
        stop = self.candidate.manifest.early_stop
        return _SUGGESTED_MARGIN_PCT if stop is None or stop.margin_pct is None else stop.margin_pct

    def decision(self, margin_pct: float | None = None) -> str | None:
        """better, worse, or with a margin "no worse": what lets a run stop early. None if it must go on."""
        if self.verdict == "worse":
            is_tolerated = self.pass_rate_verdict != "worse" and not self.score_changes.fallen(margin_pct)
            if not is_tolerated:
                return "worse"
        elif self.verdict == "better":
            return "better"
        return "no worse" if margin_pct is not None and self.no_worse(margin_pct) else None

    @property
    def pass_rate_verdict(self) -> Direction:
        """The verdict on the pass rate alone."""
        if self.p_value is None or self.p_value > pass_rate_alpha(self.score_changes.deciding):
            return "inconclusive"
        return "better" if self._extremes[0].mean > 0 else "worse"

    def inferiority_p(self, margin_pct: float) -> float:
        """The one-sided p-value of "worse by the margin or more". It is 1 if a score fell so."""
        p_value = self._tests[0].p_above(-inference.margin_of(margin_pct))
        scores = self.score_changes
        return 1.0 if scores.fallen(margin_pct) or scores.in_doubt(margin_pct) else p_value

    def superiority_p(self) -> float:
        """The one-sided p-value of "no better", in pass rate or a score, corrected as `verdict` is."""
        scores = self.score_changes
        if scores.fallen() or scores.in_doubt(self._score_margin):
            return 1.0
        shares = [self._tests[0].p_above(0) / pass_rate_alpha(scores.deciding)]
        if (self.delta_pct or 0) >= 0:
            shares += [each.test.p_above(0) / each.alpha for each in scores.deciding if each.delta]
        return min(1.0, ALPHA * min(shares))

    def no_worse(self, margin_pct: float) -> str:
        """Whether the candidate is shown to lose under `margin_pct` points: one-sided, at the 5% level.

        It is "yes", "no" or "inconclusive", and only "yes" is true. It is not yes if a deciding score is
        shown to have fallen, and by more than as many hundredths.
        """
        if self.inferiority_p(margin_pct) <= ALPHA:
            return "yes"
        is_worse = self._tests[1].swapped().p_above(margin_pct / 100) <= ALPHA
        is_worse |= any(each.is_worse_by(margin_pct / 100) for each in self.score_changes.fallen(margin_pct))
        return _FalsyText("no" if is_worse else "inconclusive")

    def cases_needed(self, margin_pct: float | None = None) -> int | None:
        """About how many more cases like these would settle the verdict, or with a margin `no_worse`.

        It is 0 only if that is settled, and None if no number would do. Unknown rows are taken to recur.
        """
        if self.score_changes.fallen(margin_pct):
            is_settled = self.verdict == "worse" if margin_pct is None else self.no_worse(margin_pct) == "no"
            return 0 if is_settled else None
        if margin_pct is None and self.verdict != "inconclusive":
            return 0
        if margin_pct is not None and self.no_worse(margin_pct) != "inconclusive":
            return 0
        return inference.cases_to_settle(*self._extremes, margin_pct, self._level(margin_pct)) or None

    def _level(self, margin_pct: float | None) -> float:
        """The level of the fixed test on the pass rate."""
        level = pass_rate_alpha(self.score_changes.deciding) if margin_pct is None else ALPHA
        return level if self.look == "fixed" else level * FINAL_SHARE

    @property
    def conclusion(self) -> str:
        """Regressed critical cases, what confirmations found, and then the verdict, in plain words."""
        return " ".join([*self.leading_sentences(), self.verdict_in_words])

    @cached_property
    def verdict_in_words(self) -> str:
        """The verdict with its figures, what would settle it and what was left out."""
        now, before, ending = self.candidate.label, self.baseline.label, self._ending()
        if self.interval is None or self.p_value is None:
            if measured := [each for each in self.score_changes.every if each.delta is not None]:
                said = changes_in_words(measured)
                return f"Inconclusive: {now} and {before} have no passes to compare, but {said}.{ending}"
            return f"Inconclusive: {now} and {before} have no finished case that both tested alike.{ending}"
        cases, moves = self._scope()
        figures = (
            f"{figure(self.delta_pct, '+')} points on {cases} (95% interval "
            f"{figure(self.interval[0], '+')} to {figure(self.interval[1], '+')}, "
            f"{p_text(self.p_value)}){moves}."
        )
        if leading := self.score_changes.leading(self.verdict, self.pass_rate_verdict):
            figures = f"{changes_in_words(leading)}. The pass rate moved by {figures}"
        if others := [each for each in self.score_changes.deciding if each not in leading]:
            figures += f" T{changes_in_words(others)[1:]}."
        if self.verdict != "inconclusive":
            return f"{now} is {self.verdict} than {before}: {figures}{ending}"
        stop = self.candidate.manifest.early_stop
        if stop and stop.margin_pct is not None and self.no_worse(stop.margin_pct):
            return f"{now} is no worse than {before}, within {stop.margin_pct:g} points: {figures}{ending}"
        return f"Inconclusive: {now} against {before} is {figures} {self._how_to_settle()}{ending}"

    def _scope(self) -> tuple[str, str]:
        """The cases that were compared, and what became of them, in words."""
        *first, last = self.moves_in_words()
        return counted(int(self._observed.cases), "case"), f"; {', '.join(first)} and {last}"

    def _ending(self) -> str:
        left_out = [f"{self.counts[key]:,} {words}" for key, words in _LEFT_OUT.items() if self.counts[key]]
        ending = f" Cases left out: {', '.join(left_out)}." if left_out else ""
        if changes := as_list(surroundings_of(self.baseline).changes(surroundings_of(self.candidate))):
            ending += f" Their surroundings differ: {changes}."
        return ending + in_words(self.outside_changes) + _LOOKS[self.look]

    def _how_to_settle(self) -> str:
        if self.score_changes.fallen() and self.look == "final" and not self.unknown_rows:
            return "A score fell by the test of a whole run, so a gate would not pass it."
        if self.score_changes.fallen() and self.look == "fixed" and not self.unknown_rows:
            return "A score may have fallen, so a gate would not pass it."
        if self.score_changes.fallen():
            return "A score fell where it is known, but errored or unfinished rows could change that."
        if self.look == "early":
            return self.advice()
        worst, best = self._tests
        could_settle = min(best.p_above(0), worst.swapped().p_above(0)) <= ALPHA / 2
        if self.unknown_rows and could_settle:
            return self._unknown_rows_matter()
        if inference.cases_to_settle(self._observed, self._observed) is not None:
            return self.advice()
        if self.no_worse(_SUGGESTED_MARGIN_PCT) == "yes":
            return (
                f"There are enough cases to show that it is less than {_SUGGESTED_MARGIN_PCT} points worse."
            )
        return self.advice(_SUGGESTED_MARGIN_PCT)

    def _unknown_rows_matter(self) -> str:
        rows = counted(self.unknown_rows, "errored or unfinished row")
        return f"{rows} could change the conclusion: use retry_errors() or resume(), and compare again."

    def advice(self, margin_pct: float | None = None) -> str:
        """What would settle the verdict, or with a margin `no_worse`, in words. Empty if it is settled."""
        if self.cases_needed(margin_pct) == 0:
            return ""
        if self.look == "early":
            return "resume() runs the rest of the cases."
        needed = inference.cases_to_settle(
            self._observed, self._observed, margin_pct, self._level(margin_pct)
        )
        if not needed:
            return (
                self._unknown_rows_matter() if self.unknown_rows else "More cases are unlikely to settle it."
            )
        wanted = f"About {counted(_rounded_up(needed), 'more case')} like these"
        if self.unknown_rows:
            wanted += f" and results for {counted(self.unknown_rows, 'errored or unfinished row')}"
        goal = "settle it"
        if margin_pct is not None and self._observed.mean > -margin_pct / 100:
            goal = f"show that it is less than {margin_pct:g} points worse"
        return f"{wanted} would {goal}. {_LOOK_ONCE}"


def _rounded_up(count: int) -> int:
    unit: int = 10 ** max(0, len(str(count)) - 2)
    return -(-count // unit) * unit
