"""The test of two means over different cases, by melded intervals (Fay, Proschan and Brittain, 2015).

Each mean is a Beta variable that allows for one more case at the limit which speaks against the claim.
On passes and failures, its test of "no difference" is Fisher's exact test.
"""

import math
from typing import Final, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from orceval_nb.analysis.stats.paired_test import lower_limit

_DEVIATIONS: Final = np.linspace(-8, 8, 321)
_WEIGHTS: Final = np.exp(-(_DEVIATIONS**2) / 2) / np.exp(-(_DEVIATIONS**2) / 2).sum()


class Moments(NamedTuple):
    """Values from 0 to 1."""

    cases: float
    mean: float
    variance: float

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        """The figures of each case's value."""
        seen = np.asarray(values, float)
        return cls(seen.size, float(seen.mean()), float(seen.var())) if seen.size else cls(0, 0, 0)

    def shapes(self) -> tuple[float, float]:
        """The Beta distribution of its mean, with one more case at 0."""
        share = self.cases / (self.cases + 1)
        mean = min(max(self.mean * share, 1e-12), 1 - 1e-12)
        variance = max(share * (self.variance + self.mean**2) - mean**2, mean**2 / (self.cases + 1))
        size = max(mean * (1 - mean) * (self.cases + 2) / variance - 1, self.cases + 1)
        return (mean * size, (1 - mean) * size) if self.mean > 1e-12 else (1e-12, self.cases + 1)


class TwoSamples(NamedTuple):
    """A candidate's values and a baseline's. It answers as `Differences` does."""

    now: Moments
    before: Moments

    @classmethod
    def between(cls, candidate: ArrayLike, baseline: ArrayLike) -> Self:
        """From each side's values."""
        return cls(Moments.of(candidate), Moments.of(baseline))

    @property
    def cases(self) -> float:
        """How many cases the smaller side has."""
        return min(self.now.cases, self.before.cases)

    @property
    def mean(self) -> float:
        """The candidate's mean minus the baseline's."""
        return round(self.now.mean - self.before.mean, 12) + 0.0

    @property
    def deviation(self) -> float:
        """The standard error of `mean`, times the root of `cases`."""
        return math.sqrt(sum(side.variance * self.cases / side.cases for side in self))

    def swapped(self) -> "TwoSamples":
        """Baseline minus candidate."""
        return TwoSamples(self.before, self.now)

    def scaled_to(self, cases: float) -> "TwoSamples":
        """The same values, with both sides grown alike."""
        return TwoSamples(*(side._replace(cases=side.cases * cases / self.cases) for side in self))

    def p_above(self, bound: float) -> float:
        """The p-value of "the difference is at most `bound`". A small one shows that it is above."""
        from scipy.special import betainc, betaincinv, ndtr

        if not self.cases:
            return 1.0
        shapes = self.now.shapes(), self.before._replace(mean=1 - self.before.mean).shapes()
        # Summing over the narrower of the two keeps the terms smooth.
        narrow, wide = sorted(shapes, key=lambda s: s[0] * s[1] / (sum(s) ** 2 * (sum(s) + 1)))
        rest = 1 + bound - betaincinv(*narrow, ndtr(_DEVIATIONS))
        return float(f"{betainc(*wide, rest.clip(0, 1)) @ _WEIGHTS:.6g}")

    def lower_limit(self, alpha: float) -> float:
        """The highest bound that the difference is shown to be above, at level `alpha`."""
        return lower_limit(self.p_above, alpha)
