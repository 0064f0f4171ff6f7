"""Seeded simulations of the statistics of scores. Prints the figures of statistics.md.

python -m benchmarks.score_simulations
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from benchmarks.simulations import table
from orceval_nb.analysis.compare.scores import (
    PASS_RATE_ALPHA,
    ScoreChange,
    overall,
    pass_rate_alpha,
    scores_alpha,
)
from orceval_nb.analysis.scores.macro_f1 import macro_f1_of
from orceval_nb.analysis.scores.summary import mean_test
from orceval_nb.analysis.scores.values import UNIT, Score
from orceval_nb.analysis.stats.inference import ALPHA, mcnemar_size, two_sided_p
from orceval_nb.analysis.stats.means import MeanTest
from orceval_nb.analysis.stats.paired_test import Differences

TRIALS = 1000
FEWER = 400
Draw = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

SHAPES: dict[str, tuple[Draw, float]] = {
    "Even": (lambda rng, size: rng.random(size), 0.5),
    "Skewed": (lambda rng, size: rng.beta(4.5, 0.5, size), 0.9),
    "Nearly constant, with 2% at 0": (lambda rng, size: 0.95 * (rng.random(size) > 0.02), 0.95 * 0.98),
    "Only 0 or 1": (lambda rng, size: (rng.random(size) < 0.7).astype(float), 0.7),
}
"""How scores are drawn, and their true mean."""


def _score(values: np.ndarray, *, is_unit: bool = True) -> Score:
    cases = pl.DataFrame({"case_id": np.arange(len(values)), "mean": values})
    return Score("s", is_unit, UNIT if is_unit else None, cases.with_columns(known=1, unknown=0), "e")


def _change(now: Score, before: Score, alpha: float = ALPHA) -> ScoreChange:
    planned = now.cases.select("case_id", unfinished=0, baseline_unfinished=0)
    return ScoreChange(now, before, planned, alpha, "fixed")


def _holds(test: MeanTest | None, truth: float, alpha: float = ALPHA) -> bool:
    """Whether the interval has the truth, which it does where neither test rejects it."""
    return test is not None and min(test.p_above(truth), test.p_below(truth)) > alpha / 2


def coverage(shape: str, cases: int, trials: int = TRIALS) -> float:
    """How often a run's interval holds the true mean."""
    draw, truth = SHAPES[shape]
    runs = draw(np.random.default_rng(1), (trials, cases))
    return 100 * float(np.mean([_holds(mean_test(_score(values)), truth) for values in runs]))


def change_coverage(shape: str, cases: int, trials: int = FEWER) -> float:
    """How often the interval of a change from a constant 0.9 holds the true one."""
    draw, truth = SHAPES[shape]
    runs, before = draw(np.random.default_rng(2), (trials, cases)), _score(np.full(cases, 0.9))
    held = [_holds(_change(_score(values), before).test, truth - 0.9) for values in runs]
    return 100 * float(np.mean(held))


def unbounded_coverage(cases: int, trials: int = FEWER) -> float:
    """How often the interval of a measure with a long tail (log-normal) holds the true mean."""
    runs = np.random.default_rng(3).lognormal(size=(trials, cases))
    return 100 * float(
        np.mean([_holds(mean_test(_score(each, is_unit=False)), np.exp(0.5)) for each in runs])
    )


def macro_f1_coverage(cases: int, trials: int = FEWER) -> float:
    """How often the interval of macro-F1 holds the truth, with five labels of which the rarest has 3%."""
    shares, right = np.array([0.5, 0.25, 0.15, 0.07, 0.03]), np.array([0.95, 0.9, 0.85, 0.7, 0.6])
    joint = shares[:, None] * np.where(np.eye(5), right, (1 - right[:, None]) / 4)
    truth = float(np.mean(2 * joint.diagonal() / (joint.sum(0) + joint.sum(1))))
    held = []
    for cells in np.random.default_rng(4).choice(25, (trials, cases), p=joint.ravel()):
        rows = pl.DataFrame({"case_id": np.arange(cases), "expected": cells // 5, "got": cells % 5})
        score = macro_f1_of(rows.with_columns(known=True), repeat=1)
        held.append(score is not None and _holds(mean_test(score), truth))
    return 100 * float(np.mean(held))


def called_different(
    cases: int, scores: int, loss: float = 0, trials: int = TRIALS, passing: float = 0.7
) -> float:
    """How often a comparison gives a verdict, on pass rate and noisy scores that fall by `loss`.

    Passes and each score are drawn apart, which gives the most chances of a false verdict.
    """
    rng, called = np.random.default_rng(5), 0
    for _ in range(trials):
        passed = rng.random((2, cases)) < passing
        passes = Differences.between(*passed)
        alpha = scores_alpha(mcnemar_size(int((passed[0] != passed[1]).sum()), PASS_RATE_ALPHA))
        own = rng.uniform(0.5, 0.9, (scores, 1, cases))
        drawn = np.clip(own + rng.normal(0, 0.15, (scores, 2, cases)) - [[loss], [0]], 0, 1)
        changes = [_change(_score(now), _score(before), alpha / scores) for now, before in drawn]
        is_shown = two_sided_p(passes, passes) <= pass_rate_alpha(changes)
        way = "inconclusive" if not is_shown else "better" if passes.mean > 0 else "worse"
        called += overall(way, passes.mean < 0, changes) != "inconclusive"
    return 100 * called / trials


def main() -> None:
    """Print every table."""
    sizes = (5, 20, 100, 1000)
    lines = {shape: lambda n, shape=shape: coverage(shape, n) for shape in SHAPES}
    lines["A change, nearly constant"] = lambda n: change_coverage("Nearly constant, with 2% at 0", n)
    lines["A change, even"] = lambda n: change_coverage("Even", n)
    lines |= {"Any number, log-normal": unbounded_coverage, "Macro-F1": macro_f1_coverage}
    table("A score's interval holds the truth", sizes, lines)
    verdicts = {
        "Equal, with 2 scores": lambda n: called_different(n, 2),
        "Equal, and all pass": lambda n: called_different(n, 1, passing=1),
        "A score falls by 0.05": lambda n: called_different(n, 1, 0.05, FEWER),
        "The same, and all pass": lambda n: called_different(n, 1, 0.05, FEWER, passing=1),
        "A score falls by 0.2": lambda n: called_different(n, 1, 0.2, FEWER),
    }
    table("They are called different", sizes[1:], verdicts)


if __name__ == "__main__":
    main()
