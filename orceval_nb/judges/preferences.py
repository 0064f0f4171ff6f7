"""What a judge preferred between two runs, having seen each pair of outputs in both orders."""

from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

import polars as pl

from orceval_nb.analysis.stats.inference import ALPHA, difference_interval, two_sided_p
from orceval_nb.analysis.stats.paired_test import Differences
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.trace import Usage
from orceval_nb.core.wording import counted, figure, p_text, percent

_GAINS: Final = {"candidate": 1, "tie": 0, "baseline": -1}


class Pair(NamedTuple):
    """One case. Each order's answer is candidate, baseline, tie or error; None if the judge was not asked."""

    case_id: str
    candidate_first: str | None = None
    baseline_first: str | None = None
    reason: str | None = None
    error: str | None = None
    crashed: str | None = None
    """The side whose target failed, which loses to any output."""

    @property
    def winner(self) -> str:
        """The side that won the case. A side wins only if it wins in both orders."""
        if self.error:
            return "error"
        if self.crashed:
            return "baseline" if self.crashed == "candidate" else "candidate"
        return (
            self.candidate_first
            if self.candidate_first and self.candidate_first == self.baseline_first
            else "tie"
        )


def _count_of(winner: str) -> property:
    return property(lambda self: sum(pair.winner == winner for pair in self._pairs), doc="A count of cases.")


class Preferences:
    """A judge's preferences between a candidate and a baseline. `str()` says it in plain words.

    A case that errored could have gone either way, so the verdict stands only if it holds both ways.
    """

    table = AsPandas("One row a case: winner, the answer in each order, reason, error and crashed.")
    wins, ties, losses, errors = map(_count_of, ("candidate", "tie", "baseline", "error"))

    def __init__(self, candidate: str, baseline: str, pairs: Sequence[Pair], usages: Sequence[Usage]) -> None:
        """Keep the two lists, which may still be changing: every figure is of their present state."""
        self._names, self._pairs, self._usages = (candidate, baseline), pairs, usages

    @property
    def table_pl(self) -> pl.DataFrame:
        """The polars form of `table`."""
        pairs = list(self._pairs)
        table = pl.DataFrame(pairs, dict.fromkeys(Pair._fields, pl.String), orient="row")
        return table.insert_column(1, pl.Series("winner", [pair.winner for pair in pairs], pl.String))

    def _gains(self, of_an_error: int) -> Differences:
        return Differences.between([_GAINS.get(pair.winner, of_an_error) for pair in self._pairs], 0)

    @property
    def p_value(self) -> float:
        """The p-value of the exact sign test on wins and losses."""
        return two_sided_p(self._gains(-1), self._gains(1))

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of wins minus losses, in percent of the cases."""
        return difference_interval(self._gains(-1), self._gains(1))

    @property
    def verdict(self) -> Literal["better", "worse", "inconclusive"]:
        """Whether the candidate is better or worse than the baseline, or that is inconclusive."""
        return "inconclusive" if self.p_value > ALPHA else "better" if self._gains(-1).mean > 0 else "worse"

    def _orders(self) -> list[tuple[str | None, str | None]]:
        return [
            (p.candidate_first, p.baseline_first) for p in self._pairs if p.candidate_first and not p.error
        ]

    @property
    def consistent_pct(self) -> float | None:
        """The percentage of judged cases with the same answer in both orders."""
        orders = self._orders()
        return 100 * sum(one == other for one, other in orders) / len(orders) if orders else None

    def _position_biases(self) -> Differences | None:
        if not (orders := self._orders()):
            return None
        gaps = Differences.between([_GAINS[str(a)] for a, _ in orders], [_GAINS[str(b)] for _, b in orders])
        return Differences(tuple(value / 2 for value in gaps.values), gaps.counts)

    @property
    def position_bias_pct(self) -> float | None:
        """The judge's position bias, from 100 (always the first output) to -100 (always the second)."""
        return None if (biases := self._position_biases()) is None else 100 * biases.mean

    @property
    def position_bias_p(self) -> float | None:
        """The p-value of that bias."""
        return None if (biases := self._position_biases()) is None else two_sided_p(biases, biases)

    @property
    def cost_usd(self) -> float | None:
        """What the judge cost. None if it is unknown, or no call succeeded."""
        return (Usage.total(self._usages) or Usage()).cost_usd

    @property
    def total_tokens(self) -> int | None:
        """The tokens that the judge used."""
        return (Usage.total(self._usages) or Usage()).total_tokens

    def __repr__(self) -> str:
        candidate, baseline = self._names
        opening = f"{candidate} is judged {self.verdict} than {baseline}"
        if self.verdict == "inconclusive":
            opening = f"Inconclusive, {candidate} against {baseline}"
        counts = f"{self.wins:,} won, {self.losses:,} lost and {self.ties:,} tied"
        text = f"{opening}: {counts} ({p_text(self.p_value)})."
        if self.errors:
            text += f" {counted(self.errors, 'case')} errored, and could have gone either way."
        if self.position_bias_pct is None or self.position_bias_p is None:
            return text
        text += (
            f" The judge gave the same answer in both orders for {percent(self.consistent_pct)} of the cases"
        )
        if self.position_bias_p > ALPHA:
            return f"{text}, with no position bias beyond chance."
        place = "first" if self.position_bias_pct > 0 else "second"
        return f"{text}, and favours the {place} output by {figure(abs(self.position_bias_pct))} points."
