"""Seeded simulations of the statistics. Prints the tables of statistics.md.

    python benchmarks/simulations.py

With one repeat the outcomes are few enough to weigh each by its chance, so those figures are exact.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import stats

from orceval_nb.analysis.stats.inference import ALPHA, pass_interval, two_sided_p, wilson
from orceval_nb.analysis.stats.paired_test import Differences

SIZES = (20, 100, 1000)
TRIALS = 2000
RATES = (0.5, 0.7, 0.8, 0.9, 0.95)
Event = Callable[[Differences], bool]


def wilson_coverage(cases: int, rate: float) -> float:
    """How often the interval of one repeat holds the true rate."""
    chances = stats.binom.pmf(range(cases + 1), cases, rate)
    intervals = (wilson(passed / cases, cases) for passed in range(cases + 1))
    return 100 * float(chances @ [low <= 100 * rate <= high for low, high in intervals])


def difficulties(rng: np.random.Generator, rate: float, shape: tuple[int, int]) -> np.ndarray:
    """Each case's own chance to pass. Two repeats of a case then have a correlation of 0.5."""
    return rng.beta(rate, 1 - rate, shape)


def clustered_coverage(cases: int, rate: float, repeats: int = 4, trials: int = TRIALS) -> float:
    """How often the interval of correlated repeats holds the true rate."""
    rng = np.random.default_rng(1)
    runs = rng.binomial(repeats, difficulties(rng, rate, (trials, cases)))
    intervals = (pass_interval(passed, repeats) for passed in runs)
    return 100 * float(np.mean([low <= 100 * rate <= high for low, high in intervals]))


def exact_chance(event: Event, cases: int, regress: float, improve: float) -> float:
    """The chance of an event that more improved cases make likelier, with one repeat."""
    chance = 0.0
    for regressed, weight in enumerate(stats.binom.pmf(range(cases + 1), cases, regress)):
        if weight < 1e-9:
            continue
        low, high = 0, cases - regressed + 1
        while low < high:
            improved = (low + high) // 2
            seen = Differences((-1.0, 0.0, 1.0), (regressed, cases - regressed - improved, improved))
            kinds = [kind for kind in zip(*seen, strict=True) if kind[1]]
            happens = event(Differences(*zip(*kinds, strict=True)))
            low, high = (low, improved) if happens else (improved + 1, high)
        chance += weight * stats.binom.sf(low - 1, cases - regressed, improve / (1 - regress))
    return 100 * float(chance)


def simulated(cases: int, repeats: tuple[int, int], loss: float, trials: int) -> Iterator[Differences]:
    """Two systems on the same cases at 80%, the candidate `loss` worse on the whole."""
    rng = np.random.default_rng(2)
    chances = difficulties(rng, 0.8, (trials, cases))
    broken = rng.random(chances.shape) < loss / 0.8
    candidate = rng.binomial(repeats[0], chances * ~broken) / repeats[0]
    baseline = rng.binomial(repeats[1], chances) / repeats[1]
    return map(Differences.between, candidate, baseline)


def simulated_chance(
    event: Event, cases: int, repeats: tuple[int, int], loss: float, trials: int = TRIALS
) -> float:
    """How often an event happens with repeats."""
    return 100 * float(np.mean([event(seen) for seen in simulated(cases, repeats, loss, trials)]))


def shown_above(bound: float, level: float) -> Event:
    """The event that the mean difference is shown to be above a bound."""
    return lambda seen: seen.p_above(bound) <= level


def called_different(seen: Differences) -> bool:
    """Whether the verdict is better or worse."""
    return two_sided_p(seen, seen) <= ALPHA


def covers(truth: float) -> Event:
    """The event that the paired interval holds the truth: neither of its one-sided tests rejects it."""
    return lambda seen: min(seen.p_above(truth), seen.swapped().p_above(-truth)) > ALPHA / 2


def false_alarms(cases: int, disagreement: float) -> float:
    """How often two equal systems are called different, with one repeat."""
    return 2 * exact_chance(shown_above(0, ALPHA / 2), cases, disagreement / 2, disagreement / 2)


def false_no_worse(cases: int, margin: float, improve: float) -> float:
    """How often a system that is worse by exactly the margin is called no worse, with one repeat."""
    return exact_chance(shown_above(-margin, ALPHA), cases, improve + margin, improve)


def table(title: str, sizes: Sequence[int], lines: dict[str, Callable[[int], float]]) -> None:
    """Print one Markdown table, a column for each number of cases."""
    print(f"\n| {title} | {' | '.join(f'{cases:,} cases' for cases in sizes)} |")
    print(f"|---|{'---:|' * len(sizes)}")
    for name, figure in lines.items():
        print(f"| {name} | {' | '.join(f'{figure(cases):.1f}%' for cases in sizes)} |")


def main() -> None:
    """Print every table."""
    one = {f"Pass rate {rate:.0%}": lambda n, rate=rate: wilson_coverage(n, rate) for rate in RATES}
    four = {f"Pass rate {r:.0%}, 4 repeats": lambda n, r=r: clustered_coverage(n, r) for r in RATES}
    paired = {
        "Difference of 5 points": lambda n: simulated_chance(covers(-0.05), n, (1, 1), 0.05),
        "Difference of 5 points, 4 repeats": lambda n: simulated_chance(covers(-0.05), n, (4, 4), 0.05),
    }
    table("The interval holds the truth", SIZES, one | four | paired)
    alarms = {
        "They disagree on 5% of cases": lambda n: false_alarms(n, 0.05),
        "They disagree on 40% of cases": lambda n: false_alarms(n, 0.4),
        "4 repeats": lambda n: simulated_chance(called_different, n, (4, 4), 0),
        "1 repeat against 10": lambda n: simulated_chance(called_different, n, (1, 10), 0),
    }
    table("Equal systems are called different", SIZES, alarms)
    within = shown_above(-0.03, ALPHA)
    margins = {
        "Worse by 3 points, no case improves": lambda n: false_no_worse(n, 0.03, 0),
        "Worse by 3 points, 10% of cases improve": lambda n: false_no_worse(n, 0.03, 0.1),
        "Worse by 3 points, 4 repeats": lambda n: simulated_chance(within, n, (4, 4), 0.03),
        "Equal, disagreeing on 2% of cases": lambda n: exact_chance(within, n, 0.01, 0.01),
        "Equal, 4 repeats": lambda n: simulated_chance(within, n, (4, 4), 0),
    }
    table("`no_worse(3)` says yes", (5, 20, 100, 300, 1000), margins)


if __name__ == "__main__":
    main()
