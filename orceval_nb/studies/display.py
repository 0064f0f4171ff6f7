"""The parts of a study's display: its recommendation, table, answers and case-by-model grid."""

from collections.abc import Callable
from typing import Any, Final

import polars as pl

from orceval_nb.core import wording
from orceval_nb.studies.analysis import StudyAnalysis
from orceval_nb.views.blocks import Banner, Block, Chips, Facts, Named, Pill, Table, Tinted
from orceval_nb.views.charts import MOST_NAMED, estimate_of
from orceval_nb.views.markup import brief

_MEASURES: Final[dict[str, tuple[str, Callable[[float | None], str]]]] = {
    "errors": ("Errors", wording.count),
    "critical_failed": ("Critical failed", wording.count),
    "avg_score": ("Score", wording.score),
    "tool_calls_pct": ("Tool calls right", wording.percent),
    "avg_latency_ms": ("Latency", wording.duration),
}


def recommendation(study: StudyAnalysis) -> Banner:
    """The choice to move to, or why there is none yet."""
    found = study.recommendation
    if found.choice is None:
        text = str(found)
        for choice in study.choices:
            text = text.replace(f". {choice.label}: ", f".\n{choice.label}: ")
        wanted = "better" if study.goal == "best" else "cheaper"
        return Banner("inconclusive", f"No {wanted} choice is recommended yet", text)
    return Banner("recommended", f"Recommended: {found.choice.label}", str(found))


def study_notes(study: StudyAnalysis) -> Banner | None:
    """What to bear in mind when reading the table."""
    return Banner("warn", "Bear in mind", "\n".join(study.notes)) if study.notes else None


def study_table(study: StudyAnalysis) -> Table:
    """A line for each choice. A measure that no choice has is left out."""
    table, test = study.table, "better" if study.goal == "best" else "no_worse"
    measures = {name: how for name, how in _MEASURES.items() if table[name].count()}
    if not table["errors"].sum():
        del measures["errors"]
    # Totals over different numbers of cases must not stand side by side.
    is_even = table["cases"].n_unique() == 1
    cost, cost_title = ("cost_usd", "Cost") if is_even else ("cost_per_case_usd", "Cost per case")
    measures = measures if is_even else {"cases": ("Cases run", wording.count), **measures}
    rows = [
        (
            Named(name, _role(choice)),
            Named(wording.percent(choice["pass_pct"]), wording.interval(estimate_of(choice).interval)),
            wording.points(choice["delta_pct"]),
            Pill(choice[test]) if choice[test] else wording.DASH,
            *(written(choice[name]) for name, (_, written) in measures.items()),
            wording.or_unknown(wording.money, choice[cost]),
            *[wording.money(choice["cost_per_pass_usd"])] * is_even,
        )
        for name, choice in zip(_numbered(study), table.iter_rows(named=True), strict=True)
    ]
    columns: tuple[str, ...] = ("Choice", "Pass rate, 95% interval", "Change, points")
    columns += (
        test.replace("_", " ").capitalize(),
        *(title for title, _ in measures.values()),
        cost_title,
        *["Cost per pass"] * is_even,
    )
    return Table("", columns, rows, styles=("wrap", "number", "number", "nowrap", *["number"] * 8))


def _numbered(study: StudyAnalysis) -> list[str]:
    labels = [choice.label for choice in study.choices]
    return [f"{n}. {label}" for n, label in enumerate(labels, 1)] if len(labels) > MOST_NAMED else labels


def choice_notes(study: StudyAnalysis) -> Facts | None:
    """Why each other choice is not recommended, unless the recommendation says so."""
    said, notes = str(study.recommendation), zip(_numbered(study), study.table["note"], strict=True)
    pairs = [(name, note) for name, note in notes if note and note not in said]
    return Facts("Why not the others", pairs) if pairs else None


def _role(choice: dict[str, Any]) -> Pill | None:
    return next((Pill(role) for role in ("recommended", "baseline") if choice[role]), None)


def study_answers(study: StudyAnalysis) -> Facts:
    """The questions that people ask of a cheaper model, each with its answer."""
    return Facts("Questions", list(study.answers.items()))


def case_grid(study: StudyAnalysis, most: int) -> Table | None:
    """Cases down and choices across, for the cases that some choice did not pass.

    Critical cases come first, and then those on which the choices differ most.
    """
    spread = pl.col("pass_pct").max() - pl.col("pass_pct").min()
    cases = study.grid.group_by("case_id").agg(
        pl.col("critical").any(), lowest=pl.col("pass_pct").min(), spread=spread
    )
    unpassed = cases.filter(pl.col("lowest") < 100).sort(
        "critical", "spread", "case_id", descending=[True, True, False]
    )
    if unpassed.is_empty():
        return None
    chosen = unpassed.head(most)
    results = study.grid.join(chosen, on="case_id", how="semi")
    cells = {(each["case_id"], each["choice"]): each for each in results.iter_rows(named=True)}
    labels = [choice.label for choice in study.choices]
    is_narrow = len(labels) > MOST_NAMED
    titles = [str(n) for n in range(1, len(labels) + 1)] if is_narrow else labels
    rows = [
        (
            Named(brief(case_id, 40), Pill("warn", "critical") if critical else None),
            _input(study, case_id),
            *(_cell(cells.get((case_id, label)), is_narrow=is_narrow) for label in labels),
        )
        for case_id, critical in chosen.select("case_id", "critical").rows()
    ]
    note = wording.joined("cases that some choice did not pass", wording.part_of(len(rows), len(unpassed)))
    return Table(
        "Case by choice", ("Case", "Input", *titles), rows, note, ("wrap", "wrap", *["centre"] * len(labels))
    )


def grid_key(study: StudyAnalysis) -> Chips | None:
    """Which choice each numbered column of `case_grid` is."""
    return Chips({"Columns": _numbered(study)}) if len(study.choices) > MOST_NAMED else None


def _input(study: StudyAnalysis, case_id: str) -> str:
    rows = pl.concat(choice.run.scan().filter(case_id=case_id).select("input") for choice in study.choices)
    return brief(rows.head(1).collect().item(), 80)


def _cell(result: dict[str, Any] | None, *, is_narrow: bool) -> str | Block:
    if result is None:
        return wording.DASH if is_narrow else "not run"
    passed, repeats = result["passed"], result["repeats"]
    if passed:
        status, word = "pass" if passed == repeats else "inconsistent", "pass"
    else:
        status, word = ("error", "error") if result["errors"] else ("fail", "no pass")
    return Tinted(status, f"{passed}/{repeats}" if repeats > 1 else " " if is_narrow else word)
