"""Telling real changes from noise, on fresh repeats of the cases that changed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final, NamedTuple

import polars as pl

from orceval_nb.analysis.compare.matching import COMPARED
from orceval_nb.analysis.compare.requests import OutsideChange, outside_changes
from orceval_nb.analysis.compare.side_by_side import SideBySide
from orceval_nb.analysis.counts import planned_ids
from orceval_nb.analysis.stats.inference import benjamini_hochberg, fisher_p, widest_gap

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun
    from orceval_nb.store.manifest import Confirms

OUTCOMES: Final = ("regressed", "improved", "noise", "unsettled")
_LARGE_GAP_PCT: Final = 100 / 3
_SEVERAL: Final = 3


class Reruns(NamedTuple):
    """The side runs of one confirmation. Without the baseline's, `baseline_gone` says why."""

    candidate: "StoredRun"
    baseline: "StoredRun | None"
    baseline_gone: str | None

    @property
    def runs(self) -> list["StoredRun"]:
        """The candidate's rerun, and the baseline's if there is one."""
        return [run for run in (self.candidate, self.baseline) if run]


def stored_reruns(candidate: "StoredRun", baseline: "StoredRun") -> list[Reruns]:
    """Every confirmation of these two runs that reran the candidate, oldest first."""
    others = {link.id: rerun for link, rerun in _reruns_of(baseline, candidate)}
    return [
        Reruns(rerun, others[link.id], None)
        if link.id in others
        else Reruns(rerun, None, link.baseline_gone or "The baseline's rerun was deleted")
        for link, rerun in _reruns_of(candidate, baseline)
    ]


def _reruns_of(run: "StoredRun", other: "StoredRun") -> Iterator[tuple["Confirms", "StoredRun"]]:
    for rerun in run.side_runs("confirm"):
        # A retry or a regrade of a rerun copies its manifest, and is no further confirmation.
        link = rerun.manifest.confirms if rerun.manifest.parent is None else None
        if link and (link.run_id, link.other_id) == (run.manifest.id, other.manifest.id):
            yield link, rerun


def changed_since(run: "StoredRun", rerun: "StoredRun | None") -> list[OutsideChange]:
    """The cases on which a rerun did not ask the model what the run had asked."""
    return outside_changes(run, rerun, planned_ids(rerun)) if rerun else []


def settle(
    comparison: SideBySide,
    candidate_rerun: "StoredRun | None" = None,
    baseline_rerun: "StoredRun | None" = None,
) -> pl.DataFrame:
    """Each changed case's outcome, from the reruns alone: the rows that picked it would bias the test.

    The reruns may be None where no case changed. With the candidate's alone, the baseline's stored rows
    stand in, and a change holds if every rerun shows it. Likewise if the baseline's requests changed.
    """
    changed = comparison.table.filter(pl.col("change").is_in(["regressed", "improved"]))
    fresh = changed.clear()
    if candidate_rerun:
        fresh = SideBySide(candidate_rerun, baseline_rerun or comparison.baseline).table.filter(
            pl.col("change").is_in(COMPARED)
        )
    counts = [f"{side}{name}" for side in ("baseline_", "") for name in ("passed", "unknown", "repeats")]
    errors = ("baseline_errors", "errors")
    table = changed.select("case_id", "change").join(
        fresh.select("case_id", *counts, *errors), on="case_id", how="left", maintain_order="left"
    )
    tests = [_tested(change, figures) for _, change, *figures in table.drop(errors).rows()]
    p_values = pl.Series("p_value", [p_value for p_value, _ in tests], pl.Float64)
    is_regression, is_whole = pl.col("change") == "regressed", pl.col("unknown") == 0
    always = (
        pl.when(is_regression).then(pl.col("passed") == 0).otherwise(pl.col("passed") == pl.col("repeats"))
    )
    baseline_moved, candidate_moved = (
        table["case_id"].is_in([change.case_id for change in changed_since(*side)])
        for side in ((comparison.baseline, baseline_rerun), (comparison.candidate, candidate_rerun))
    )
    holds_alone = always & is_whole & (pl.col("repeats") >= _SEVERAL)
    holds_alone &= baseline_moved | (baseline_rerun is None)
    # One stored failure and then only passes is how a rare flake looks, so that direction needs several.
    never_again = (
        pl.when(is_regression)
        .then(pl.col("baseline_passed") == 0)
        .otherwise(
            (pl.col("baseline_passed") == pl.col("baseline_repeats"))
            & (changed["baseline_repeats"] >= _SEVERAL)
        )
    )
    drifted = (never_again & (pl.col("baseline_unknown") == 0) & (baseline_rerun is not None)).fill_null(
        False
    )
    outcome = (
        pl.when(candidate_moved)
        .then(pl.lit("unsettled"))
        .when(holds_alone | pl.Series(benjamini_hochberg(p_values), dtype=pl.Boolean))
        .then("change")
        .when(drifted | baseline_moved | pl.Series([is_open for _, is_open in tests], dtype=pl.Boolean))
        .then(pl.lit("unsettled"))
        .otherwise(pl.lit("noise"))
    )
    return table.select(
        "case_id", "change", outcome.alias("outcome"), p_values, *counts, *errors, baseline_drifted=drifted
    )


def _tested(change: str, figures: list[int]) -> tuple[float, bool]:
    """The p-value in the direction first seen, and whether a large gap that way is still possible."""
    if None in figures:
        return 1.0, True
    baseline, candidate = figures[:3], figures[3:]
    weaker, stronger = (candidate, baseline) if change == "regressed" else (baseline, candidate)
    (few, unknown, repeats), (many, other_unknown, other_repeats) = weaker, stronger
    gap_pct = widest_gap(few, repeats, many + other_unknown, other_repeats)
    return fisher_p(few + unknown, repeats, many, other_repeats), gap_pct >= _LARGE_GAP_PCT
