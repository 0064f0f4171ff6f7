"""Finds a cheap or a good choice without running every combination. It knows nothing of runs or models.

A third of the cases explore. First each axis's other values race the baseline, one change at a time.
Then the most promising combinations of the survivors race. The other cases, which did not pick the finalists,
confirm them.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from orceval_nb.core.errors import not_found
from orceval_nb.core.wording import figure, score

Picks: TypeAlias = tuple[int, ...]
"""For each axis of the grid, the position of its model or value in that list. All zeros is the baseline."""
Goal: TypeAlias = Literal["cheapest", "best"]

FEWEST_CASES: Final = 12
_FIRST_ROUND: Final = 20
# Shares of the margin that a finalist may be seen to lose: a safe one, a middling one and a bold one.
_ALLOWANCES: Final = (0.0, 0.3, 0.6)
_COMBINATIONS_PER_ALLOWANCE: Final = 2
_FEWEST_KEPT: Final = 8


def check_goal(goal: object) -> None:
    """Refuse a goal that no study has."""
    if goal not in get_args(Goal):
        raise not_found("A study", "goal", goal, get_args(Goal))


class SearchRound(NamedTuple):
    """One round of a search: these choices on the first `cases` cases. Finished rows do not run again."""

    choices: list[Picks]
    cases: int


class Seen(NamedTuple):
    """How one choice did on the first cases."""

    rates: NDArray[np.float64]
    """Each case's pass fraction."""
    cost: float
    """The mean cost of a case: infinite when it is unknown."""
    broke_critical: bool = False
    scores: Mapping[str, NDArray[np.float64]] = {}
    """Each case's value of every deciding score, or NaN."""


class _Standing(NamedTuple):
    loss: float
    saving: float


class _Loss(NamedTuple):
    mean: float
    least: float
    """A standard error below the mean."""


def _loss(losses: NDArray[np.float64]) -> _Loss:
    mean = float(losses.mean())
    # The added case keeps one or two early failures from looking certain.
    return _Loss(mean, mean - math.sqrt(float(np.square(losses - mean).sum()) + 1) / len(losses))


def exploring_cases(cases: int) -> int:
    """How many of the cases pick the finalists. The rest are held out to confirm them."""
    return cases // 3


def first_round(sizes: Sequence[int], cases: int) -> SearchRound:
    """The baseline, and every choice that differs from it on one axis."""
    steps = len(sizes)
    swaps = [_swap(steps, step, model) for step in range(steps) for model in range(1, sizes[step])]
    return SearchRound([(0,) * steps, *swaps], _round_sizes(cases)[0])


def _swap(steps: int, step: int, model: int) -> Picks:
    return tuple(model if place == step else 0 for place in range(steps))


def _round_sizes(cases: int) -> list[int]:
    """The number of cases in each round, which doubles up to all of the exploring cases."""
    last = exploring_cases(cases)
    doubling = (_FIRST_ROUND * 2**number for number in itertools.count())
    return [*itertools.takewhile(lambda size: size <= last * 2 / 3, doubling), last]


class Search:
    """One search. Its driver runs each of `rounds()`, and `seen(picks, cases)` then reports on it.

    It keeps no results of its own, so that a stopped search is resumed by going through its rounds again.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        cases: int,
        margin: float,
        seen: Callable[[Picks, int], Seen],
        goal: Goal = "cheapest",
    ) -> None:
        self._sizes, self._cases, self._seen, self._for_best = sizes, cases, seen, goal == "best"
        self._margin = 0 if self._for_best else margin
        self._standings: dict[Picks, _Standing] = {}
        self.baseline: Picks = (0,) * len(sizes)
        self.dropped: dict[Picks, str] = {}
        """Why each choice that ran is not a finalist."""
        self.finalists: list[Picks] = []
        """Set before the last round, which runs them on every case."""

    def rounds(self) -> Iterator[SearchRound]:
        """The rounds, each decided from the results of those before."""
        yield from self._race(first_round(self._sizes, self._cases).choices[1:])
        yield from self._race(self._combinations())
        self.finalists = self._leaders(self._standings, per_allowance=1)
        if self._standings and not self.finalists:
            self.finalists = [min(self._standings, key=lambda picks: self._standings[picks].loss)]
        for picks in self._standings.keys() - self.finalists:
            self.dropped[picks] = f"another choice was {'better' if self._for_best else 'cheaper or safer'}"
        if self.finalists:
            yield SearchRound([self.baseline, *self.finalists], self._cases)

    def _race(self, racing: list[Picks]) -> Iterator[SearchRound]:
        """Run the choices on doubling numbers of cases, drop the losers, and record how the rest stand."""
        lasting: dict[Picks, _Standing] = {}
        for cases in _round_sizes(self._cases):
            if not racing:
                return
            yield SearchRound([self.baseline, *racing], cases)
            baseline = self._seen(self.baseline, cases)
            lasting = {picks: found for picks in racing if (found := self._standing(picks, baseline))}
            if self._for_best:  # Nothing is dropped for its cost, so a wide field is halved.
                by_loss = sorted(lasting, key=lambda picks: lasting[picks].loss)
                for picks in by_loss[max(_FEWEST_KEPT, len(racing) // 2) :]:
                    self.dropped[picks] = "it was in the weaker half"
                    del lasting[picks]
            racing = list(lasting)
        self._standings |= lasting

    def _standing(self, picks: Picks, baseline: Seen) -> _Standing | None:
        seen = self._seen(picks, len(baseline.rates))
        passes, scores = _loss(baseline.rates - seen.rates), {}
        for name in sorted(baseline.scores.keys() & seen.scores.keys()):
            if (losses := (gaps := baseline.scores[name] - seen.scores[name])[~np.isnan(gaps)]).size:
                scores[name] = _loss(losses)
        fallen = [name for name, loss in scores.items() if loss.least > self._margin]
        # Every measure must stay within the margin, while the best choice may gain in any.
        means = [loss.mean for loss in (passes, *scores.values())]
        standing = _Standing(sum(means) if self._for_best else max(means), baseline.cost - seen.cost)
        if seen.broke_critical:
            self.dropped[picks] = "it broke a critical case"
        elif passes.least > self._margin:
            self.dropped[picks] = f"it was {figure(100 * passes.mean)} points behind"
        elif fallen:
            self.dropped[picks] = f"its score {fallen[0]!r} was {score(scores[fallen[0]].mean)} behind"
        elif self._for_best:
            return standing
        elif not math.isfinite(standing.saving):
            self.dropped[picks] = "its saving is unknown"
        elif standing.saving <= 0:
            self.dropped[picks] = "it was no cheaper"
        return None if picks in self.dropped else standing

    def _combinations(self) -> list[Picks]:
        """The combinations that would be best if the steps' losses and savings added up."""
        steps = len(self._sizes)
        options = [
            [0, *(model for model in range(1, size) if _swap(steps, step, model) in self._standings)]
            for step, size in enumerate(self._sizes)
        ]
        guesses = {}
        for picks in itertools.product(*options):
            parts = [self._standings[_swap(steps, step, model)] for step, model in enumerate(picks) if model]
            if len(parts) > 1:
                guesses[picks] = _Standing(sum(p.loss for p in parts), sum(p.saving for p in parts))
        return self._leaders(guesses, _COMBINATIONS_PER_ALLOWANCE)

    def _leaders(self, standings: dict[Picks, _Standing], per_allowance: int) -> list[Picks]:
        if self._for_best:
            ahead = (picks for picks in standings if standings[picks].loss < 0)
            return sorted(ahead, key=lambda picks: standings[picks].loss)[: per_allowance * len(_ALLOWANCES)]
        by_saving = sorted(standings, key=lambda picks: -standings[picks].saving)

        def within(allowance: float) -> Iterable[Picks]:
            fitting = (picks for picks in by_saving if standings[picks].loss <= allowance * self._margin)
            return itertools.islice(fitting, per_allowance)

        return list(dict.fromkeys(picks for allowance in _ALLOWANCES for picks in within(allowance)))
