"""The tables of a run's scores, and of how they moved in a comparison."""

from collections.abc import Iterator
from typing import Any, Final

import polars as pl

from orceval_nb.core import wording
from orceval_nb.views.blocks import Line, Named, Pill, Table
from orceval_nb.views.junit import VERDICT_PROBLEMS, JUnitCase
from orceval_nb.views.markup import brief

_MOST: Final = 20
_MOST_ACROSS: Final = 6
SCORE_METHOD: Final = (
    "The mean over cases. A row whose target failed scores 0 on a deciding score, and the interval holds "
    "however any other errored row would have scored. It is Gaffke's, which needs no large sample for scores "
    "from 0 to 1, and is approximate for other numbers and for macro-F1."
)
CHANGE_METHOD: Final = (
    "Each score is compared by its mean, over any cases that the runs share. The deciding scores share "
    "the 5% level with the pass rate, so an interval is 95% or more, and leaves out 0 only with a verdict."
)


def _name(score: dict[str, Any]) -> Named:
    return Named(brief(score["name"], 60), None if score["decides"] else "only measured")


def _span(score: dict[str, Any], *, signed: bool = False) -> str:
    written = wording.score_change if signed else wording.score
    return wording.DASH if score["low"] is None else f"{written(score['low'])} to {written(score['high'])}"


def mean_table(scores: pl.DataFrame) -> Table | None:
    """Each score's mean and interval, from `run.scores`."""
    counts = ["scored", *["unknown"] * bool(scores["unknown"].sum())]
    rows: list[Line] = [
        (_name(each), wording.score(each["mean"]), _span(each), *(wording.count(each[n]) for n in counts))
        for each in scores.head(_MOST).rows(named=True)
    ]
    columns = ("Score", "Mean", "95% interval", *(f"Rows {name}" for name in counts))
    note = wording.part_of(len(rows), len(scores))
    return Table("Scores", columns, rows, note, ("wrap", *["number"] * 4)) if rows else None


def means_in_words(scores: pl.DataFrame, most: int = 8) -> str:
    """The scores of a run in a sentence, or nothing if it has none."""
    said = [
        f"{brief(each['name'], 60)} {wording.score(each['mean'])} ({_span(each)})"
        for each in scores.head(most).rows(named=True)
    ]
    said += [f"{len(scores) - most:,} more"] * (len(scores) > most)
    return f"Mean scores, with 95% intervals: {', '.join(said)}." if said else ""


def _move(change: dict[str, Any]) -> str:
    return f"{wording.score(change['baseline_mean'])} → {wording.score(change['mean'])}"


def moves_table(changes: pl.DataFrame) -> Table | None:
    """How each score moved, from `diff.scores`. Those that got worse come first."""
    ordered = changes.sort(pl.col("verdict") != "worse", maintain_order=True)
    rows = [
        (
            _name(each),
            Pill(each["verdict"]),
            _move(each),
            wording.score_change(each["delta"]),
            _span(each, signed=True),
            wording.count(each["cases"]),
        )
        for each in ordered.head(_MOST).rows(named=True)
    ]
    columns = ("Score", "Verdict", "Mean", "Change", "Interval", "Cases")
    note = wording.part_of(len(rows), len(changes))
    return Table("Scores", columns, rows, note, ("wrap", "nowrap", *["number"] * 4)) if rows else None


def choice_table(scores: pl.DataFrame) -> Table | None:
    """A study's choices down and its first scores across, from `study.scores`."""
    names = scores.sort(~pl.col("decides"), maintain_order=True)["name"].unique(maintain_order=True)
    shown = names.head(_MOST_ACROSS).to_list()
    cells = {(each["choice"], each["name"]): _against_baseline(each) for each in scores.rows(named=True)}
    rows = [
        (Named(choice, None), *(cells.get((choice, name), wording.DASH) for name in shown))
        for choice in scores["choice"].unique(maintain_order=True)
    ]
    columns = ("Choice", *(brief(name, 30) for name in shown))
    note = wording.joined("mean, and change from the baseline", wording.part_of(len(shown), len(names)))
    return Table("Scores", columns, rows, note, ("wrap", *["number"] * len(shown))) if rows else None


def _against_baseline(score: dict[str, Any]) -> Named:
    change = None if score["delta"] is None else wording.score_change(score["delta"])
    is_shown = score["verdict"] in ("better", "worse")
    return Named(wording.score(score["mean"]), Pill(score["verdict"], change) if is_shown else change)


def moves_in_words(changes: pl.DataFrame, most: int = 8) -> str:
    """The scores of a comparison in a sentence, or nothing if it has none."""
    ordered = changes.sort(pl.col("verdict") != "worse", maintain_order=True)
    said = [
        f"{brief(each['name'], 60)} {_move(each)} "
        f"({each['verdict']}{'' if each['decides'] else ', only measured'})"
        for each in ordered.head(most).rows(named=True)
    ]
    said += [f"{len(changes) - most:,} more"] * (len(changes) > most)
    return f"Scores: {'; '.join(said)}." if said else ""


def move_outcomes(changes: pl.DataFrame) -> Iterator[JUnitCase]:
    """A JUnit case for each deciding score, which fails if it fell."""
    for each in changes.filter("decides").rows(named=True):
        text = f"{each['verdict']}: {_move(each)} ({_span(each, signed=True)})"
        yield JUnitCase(f"(score {each['name']})", VERDICT_PROBLEMS[each["verdict"]], text)
