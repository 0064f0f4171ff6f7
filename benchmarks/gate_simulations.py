"""A seeded simulation of the rule against regression. Prints the table of statistics.md.

    python benchmarks/gate_simulations.py

Of 100 cases, 95 always pass and never regress, so only the five flaky ones and any broken one are drawn.
"""

import functools

import numpy as np

from orceval_nb.gates.regression import CONFIRM_REPEATS, Tally, is_as_flaky

FLAKY_CASES = 5
TRIALS = 4000

_is_as_flaky = functools.cache(is_as_flaky)


def blocked_pct(
    cases: list[tuple[float, float]], repeat: int = 1, confirm: int = CONFIRM_REPEATS, trials: int = TRIALS
) -> float:
    """How often the rule blocks. Each case is its chance to pass under the baseline and the candidate."""
    rng = np.random.default_rng(1)

    def blocks(before: float, now: float) -> bool:
        old, new = rng.binomial(repeat, [before, now]).tolist()
        old_again, new_again = rng.binomial(confirm, [before, now]).tolist()
        candidate, baseline = (
            Tally(passed, repeat + confirm) for passed in (new + new_again, old + old_again)
        )
        if new >= old:
            return False
        return not _is_as_flaky(Tally(new_again, confirm), candidate, baseline, Tally(old, repeat))

    return 100 * float(np.mean([any(blocks(*case) for case in cases) for _ in range(trials)]))


def unchanged(chance: float) -> list[tuple[float, float]]:
    """The flaky cases of a system that has not changed."""
    return [(chance, chance)] * FLAKY_CASES


def main() -> None:
    """Print the table."""
    lines = {f"Unchanged, 5 cases pass {p:.0%} of the time": unchanged(p) for p in (0.5, 0.7, 0.8, 0.9, 0.95)}
    for before, now in ((1, 0), (1, 0.5), (0.9, 0), (0.9, 0.3)):
        lines[f"A case falls from {before:.0%} to {now:.0%}"] = [(before, now)]
    print(
        "| Blocked | Unconfirmed | `confirm()`, 10 repeats | `orceval gate`, 40 | The same, with `repeat=5` |"
    )
    print("|---|---:|---:|---:|---:|")
    for name, cases in lines.items():
        figures = (
            blocked_pct(cases, *settings)
            for settings in ((1, 0), (1, 10), (1, CONFIRM_REPEATS), (5, CONFIRM_REPEATS))
        )
        print(f"| {name} | {' | '.join(f'{figure:.1f}%' for figure in figures)} |")


if __name__ == "__main__":
    main()
