"""What changed between two runs, case by case."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final

import polars as pl

from orceval_nb.analysis.compare import deltas
from orceval_nb.analysis.compare.matching import (
    CHANGES,
    COMPARED,
    listing,
    matched,
    presented,
)
from orceval_nb.analysis.compare.requests import OutsideChange, outside_changes
from orceval_nb.analysis.repeats import representative_row
from orceval_nb.core.frames import AsPandas

if TYPE_CHECKING:
    from orceval_nb.store import Row, StoredRun
    from orceval_nb.targets.changes import Change

_IS_UNKNOWN: Final = pl.col("certainty") == "error"


class SideBySide:
    """The tables of a comparison. Each table `x` is pandas, and `x_pl` is its polars form."""

    cases = AsPandas("Every case of either run, with its `change`.")
    regressed = AsPandas("Cases whose pass fraction fell, each with its `certainty`.")
    improved = AsPandas("Cases whose pass fraction rose, each with its `certainty`.")
    added = AsPandas("Cases that only the candidate has.")
    removed = AsPandas("Cases that only the baseline has.")
    changed_tests = AsPandas("Cases whose input, expectation or checks changed; `edited` says which.")
    metrics = AsPandas("How each metric's pass rate and score moved.")
    metric_changes = AsPandas("Each case and metric whose result, score or value moved.")
    usage = AsPandas("Mean latency, cost and tokens a row, on the cases for which both runs know them.")
    usage_excluded = AsPandas("The cases that `usage` leaves out, because a row errored or it is unknown.")

    def __init__(self, candidate: "StoredRun", baseline: "StoredRun") -> None:
        self.candidate = candidate
        self.baseline = baseline

    @cached_property
    def _matched(self) -> pl.DataFrame:
        return matched(self.candidate, self.baseline)

    @cached_property
    def _compared_ids(self) -> pl.DataFrame:
        return self._matched.select(pl.col("case_id").filter(pl.col("change").is_in(COMPARED)))

    @cached_property
    def counts(self) -> dict[str, int]:
        """Cases by change: regressed, improved, unchanged, changed_test, added, removed and so on.

        One that moved only by rows that might have passed is counted as `unknown`. The tables `regressed` and
        `improved` still list it, and a gate holds a fall against the candidate.
        """
        counts = dict.fromkeys(CHANGES, 0) | dict(self._matched["change"].value_counts().rows())
        for change, count in self._unknown_moves["change"].value_counts().rows():
            counts[change] -= count
        return counts | {"unknown": len(self._unknown_moves)}

    @cached_property
    def _unknown_moves(self) -> pl.DataFrame:
        has_unknown = pl.col("unknown") + pl.col("baseline_unknown") > 0
        return presented(self._matched.filter(has_unknown)).filter(_IS_UNKNOWN)

    def moves_in_words(self) -> list[str]:
        """How many cases regressed and improved, and how many are unknown if any are."""
        moves = [f"{self.counts[change]:,} {change}" for change in ("regressed", "improved")]
        return moves + [f"{self.counts['unknown']:,} unknown through errors"] * bool(self.counts["unknown"])

    @property
    def compared(self) -> int:
        """The number of cases that both runs tested in the same way."""
        return sum(self.counts[change] for change in (*COMPARED, "unknown"))

    @cached_property
    def critical_ids(self) -> list[str]:
        """The cases with a row that either run marks critical, so that unmarking one hides nothing."""
        rows = (run.scan().filter("critical").select("case_id") for run in (self.candidate, self.baseline))
        return pl.concat(rows).unique().collect()["case_id"].to_list()

    @cached_property
    def critical_regressed(self) -> list[str]:
        """The ids of the critical cases that regressed, or may have, in the dataset's order."""
        cases = self._matched.filter(pl.col("case_id").is_in(self.critical_ids), change="regressed")
        return cases.sort("position")["case_id"].to_list()

    @cached_property
    def table(self) -> pl.DataFrame:
        """One record a case: case_id, change, certainty, edited; (baseline_)passed, repeats and errors."""
        return self._with_outside(presented(self._matched))

    @property
    def counted_table(self) -> pl.DataFrame:
        """`table`, with each case's `change` as `counts` has it."""
        return self.table.with_columns(
            change=pl.when(_IS_UNKNOWN).then(pl.lit("unknown")).otherwise("change")
        )

    def moved_cases(self) -> dict[str, pl.DataFrame]:
        """The cases that `counts` has as regressed, improved and unknown."""
        tables = {"regressed": self.regressed_pl, "improved": self.improved_pl}
        known = {change: cases.filter(~_IS_UNKNOWN) for change, cases in tables.items()}
        return known | {"unknown": pl.concat(tables.values()).filter(_IS_UNKNOWN)}

    @property
    def cases_pl(self) -> pl.DataFrame:
        """The polars form of `cases`."""
        return self.table

    @cached_property
    def regressed_pl(self) -> pl.DataFrame:
        """The polars form of `regressed`."""
        return self._listed("regressed", "certainty")

    @cached_property
    def improved_pl(self) -> pl.DataFrame:
        """The polars form of `improved`."""
        return self._listed("improved", "certainty")

    @cached_property
    def added_pl(self) -> pl.DataFrame:
        """The polars form of `added`."""
        return self._listed("added")

    @cached_property
    def removed_pl(self) -> pl.DataFrame:
        """The polars form of `removed`."""
        return self._listed("removed")

    @cached_property
    def changed_tests_pl(self) -> pl.DataFrame:
        """The polars form of `changed_tests`."""
        return self._listed("changed_test", "edited")

    def _listed(self, change: str, *extra: str) -> pl.DataFrame:
        cases = listing(self._matched.filter(change=change), self.candidate, self.baseline, change, *extra)
        return self._with_outside(cases) if "certainty" in extra else cases

    @cached_property
    def outside_changes(self) -> list[OutsideChange]:
        """For two runs of one version: each case whose first model request differs, with both requests."""
        return outside_changes(self.baseline, self.candidate, self._compared_ids["case_id"].sort().to_list())

    def _with_outside(self, cases: pl.DataFrame) -> pl.DataFrame:
        ids = pl.Series([change.case_id for change in self.outside_changes], dtype=pl.String)
        is_outside = pl.col("case_id").is_in(ids.implode()) & ~_IS_UNKNOWN
        return cases.with_columns(
            certainty=pl.when(is_outside).then(pl.lit("outside")).otherwise("certainty")
        )

    @cached_property
    def metrics_pl(self) -> pl.DataFrame:
        """metric, cases, (baseline_)pass_pct, delta_pct, (baseline_)score, regressed and improved."""
        return deltas.metric_totals(self._metric_pairs())

    @cached_property
    def metric_changes_pl(self) -> pl.DataFrame:
        """case_id, metric, and each side's pass_pct, score and value."""
        moved = (
            pl.col(name).ne_missing(pl.col(f"baseline_{name}")) for name in ("pass_pct", "score", "value")
        )
        pairs = self._metric_pairs().drop("best_pct", "baseline_best_pct")
        return pairs.filter(pl.any_horizontal(moved)).sort("case_id", "metric").collect()

    def _metric_pairs(self) -> pl.LazyFrame:
        return deltas.metric_pairs(self.candidate, self.baseline, self._compared_ids)

    @cached_property
    def usage_by_case(self) -> pl.DataFrame:
        """case_id and mean (baseline_)latency_ms, cost_usd and total_tokens; null if errored or unknown."""
        same_input = ~pl.col("edited_input") & (pl.col("repeats") > 0) & (pl.col("baseline_repeats") > 0)
        ids = self._matched.select(pl.col("case_id").filter(same_input))
        return deltas.usage_pairs(self.candidate, self.baseline, ids)

    @cached_property
    def usage_pl(self) -> pl.DataFrame:
        """measure (latency_ms, cost_usd, total_tokens), baseline, candidate, change_pct, cases, excluded."""
        totals = deltas.usage_totals(self.usage_by_case)
        is_comparable = (pl.col("measure") != "latency_ms") | (not self.latency_caveat)
        return totals.with_columns(pl.when(is_comparable).then("change_pct"))

    @property
    def latency_caveat(self) -> str:
        """Why a change in latency cannot be put down to the target, or nothing. `usage` then gives none."""
        return deltas.unlike_load(self.candidate, self.baseline)

    @cached_property
    def usage_excluded_pl(self) -> pl.DataFrame:
        """case_id, and the `measures` that leave it out. A measure that no case has is not listed."""
        pairs = self.usage_by_case
        lacking = [
            pl.when(pl.col(name).is_null() | pl.col(f"baseline_{name}").is_null()).then(pl.lit(name))
            for name in deltas.MEASURES
            if pairs[name].count() or pairs[f"baseline_{name}"].count()
        ]
        measures = pl.concat_str(pl.lit(None, pl.String), *lacking, separator=", ", ignore_nulls=True)
        return pairs.select("case_id", measures=measures).filter(pl.col("measures") != "").sort("case_id")

    @cached_property
    def flow_changes(self) -> list["Change"]:
        """What differs between the targets: prompts, models, steps, tools. Empty for recorded outputs."""
        from orceval_nb.targets import target_from_spec
        from orceval_nb.targets.changes import changes

        before, after = self.baseline.manifest.target, self.candidate.manifest.target
        if before is None or after is None:
            return []
        return changes(target_from_spec(before), target_from_spec(after))

    def first_difference(self, case_id: str) -> deltas.FirstDifference | None:
        """The first step at which the case's two executions differ, or None if they are alike."""
        old, new = self.representative_rows(case_id)
        return deltas.first_difference(old.trace, new.trace)

    def representative_rows(self, case_id: str) -> tuple["Row", "Row"]:
        """A case's row in the baseline and in the candidate.

        With repeats it takes a failing one from the side that passed less, and a passing one from the other.
        """
        return self.representative_rows_of([str(case_id)])[0]

    def representative_rows_of(self, case_ids: Sequence[str]) -> list[tuple["Row", "Row"]]:
        """The `representative_rows` of several cases, for about the cost of one."""
        before, after = (run.rows_by_case(case_ids) for run in (self.baseline, self.candidate))
        return [_representative_pair(before[case_id], after[case_id]) for case_id in case_ids]


def _representative_pair(old: list["Row"], new: list["Row"]) -> tuple["Row", "Row"]:
    before, after = (sum(row.grade.status == "pass" for row in rows) / len(rows) for rows in (old, new))
    return representative_row(old, prefer_pass=before > after), representative_row(
        new, prefer_pass=after > before
    )
