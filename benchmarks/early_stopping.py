"""Seeded simulations of `stop_early=True`, by the product's own test. Prints the table of statistics.md.

    python benchmarks/early_stopping.py ../shared/data/gsm8k/answers.jsonl

A run that is decided at case n is charged every case that it may have started by then.
"""

import itertools
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orceval_nb.analysis.compare.stopping import may_start
from orceval_nb.analysis.stats.inference import ALPHA
from orceval_nb.analysis.stats.paired_test import Differences
from orceval_nb.analysis.stats.sequential import FINAL_SHARE, running_p

TRIALS = 2000


class Outcome(NamedTuple):
    """What became of many runs."""

    median_executed: float
    stopped_pct: float
    decided_pct: float
    """Early, or by the look at all the cases."""


def outcome(runs: np.ndarray, margin: float | None = None) -> Outcome:
    """Stop each row of differences once it is better or worse, or with a margin once it is no worse."""
    tests = [(1, 0.0, ALPHA / 2), (-1, 0.0, ALPHA / 2)] if margin is None else [(1, -margin, ALPHA)]
    shown = np.any([running_p(sign * runs, bound) <= level for sign, bound, level in tests], axis=0)
    cases, stopped = runs.shape[1], shown.any(axis=1)
    executed = np.where(stopped, [min(cases, may_start(tested)) for tested in shown.argmax(axis=1)], cases)
    at_the_end = sum(
        any(
            Differences.between(sign * run, 0).p_above(bound) <= level * FINAL_SHARE
            for sign, bound, level in tests
        )
        for run in runs[~stopped]
    )
    return Outcome(np.median(executed), 100 * stopped.mean(), 100 * (stopped.sum() + at_the_end) / len(runs))


def reordered(differences: np.ndarray, trials: int) -> np.ndarray:
    """One pair of systems on one dataset, in many orders."""
    return np.random.default_rng(1).permuted(np.tile(differences, (trials, 1)), axis=1)


def drawn(cases: int, regress: float, improve: float, trials: int) -> np.ndarray:
    """Many datasets, in which each case regresses or improves by chance."""
    chances = [regress, 1 - regress - improve, improve]
    return np.random.default_rng(2).choice([-1, 0, 1], (trials, cases), p=chances)


def passes_by_model(path: Path) -> dict[str, np.ndarray]:
    """Whether each model's answer to each problem is right."""
    passes = defaultdict(list)
    for answer in sorted(map(json.loads, path.read_text().splitlines()), key=lambda answer: answer["id"]):
        passes[answer["model"]].append(int(answer["is_correct"]))
    return {model: np.array(each) for model, each in passes.items()}


def main(path: Path) -> None:
    """Print the table."""
    passes = passes_by_model(path)
    print("| Systems | Median of cases executed | Stopped early | Decided |\n|---|---:|---:|---:|")

    def line(name: str, runs: np.ndarray, margin: float | None = None) -> None:
        executed, stopped, decided = outcome(runs, margin)
        print(
            f"| {name} | {executed:,.0f} ({executed / runs.shape[1]:.1%}) | {stopped:.1f}% | {decided:.1f}% |"
        )

    pairs = (passes[one] - passes[other] for one, other in itertools.combinations(passes, 2))
    for gaps in sorted(pairs, key=lambda gaps: -abs(gaps.mean())):
        line(f"GSM8K, {100 * abs(gaps.mean()):.1f} points apart", reordered(gaps, TRIALS))
    for share in (0.05, 0.3, 1):
        line(f"Equal, disagreeing on {share:.0%}", drawn(len(gaps), share / 2, share / 2, TRIALS))
    line("Equal, disagreeing on 2%, `margin_pct=3`", drawn(len(gaps), 0.01, 0.01, TRIALS), 0.03)
    line("Worse by 3 points, `margin_pct=3`", drawn(len(gaps), 0.08, 0.05, TRIALS), 0.03)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
