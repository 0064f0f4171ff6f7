"""A run's cases a page at a time: filtered, searched and sorted, without loading the run's text."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final, NamedTuple

import polars as pl

from orceval_nb.analysis.counts import COUNTED, status_counts
from orceval_nb.analysis.fields import field_table
from orceval_nb.analysis.repeats import repeat_rank
from orceval_nb.analysis.scores.summary import given_scores
from orceval_nb.core.errors import Error, not_found
from orceval_nb.store import StoredRun, columns

if TYPE_CHECKING:
    from orceval_nb.analysis.compare.comparison import Comparison

PAGE_SIZE: Final = 15
LONGEST_TEXT: Final = 300

_MEASURES: Final = ("score", "latency_ms", "cost_usd")
_TEXTS: Final = ("input", "expected", "actual_output", "reason", "error")
_FILTERS: Final = {
    "all": pl.lit(True),
    "pass": pl.col("passed") == pl.col("repeats"),
    "fail": pl.col("failed") > 0,
    "error": pl.col("errors") > 0,
    "unchecked": pl.col("unchecked") > 0,
    "inconsistent": pl.col("passed").is_between(0, "repeats", closed="none"),
}
_MOVES: Final = ("regressed", "improved", "unknown")
_CHANGE_FILTERS: Final = {
    "all": pl.lit(True),
    "changed": pl.col("change").is_in(_MOVES),
    **{change: pl.col("change") == change for change in (*_MOVES, "changed_test", "added")},
}
_ORDERS: Final = {
    "status": pl.col("passed") / pl.col("repeats"),
    **{name: pl.col(name) for name in ("position", "case_id", *_MEASURES)},
}


class CasePage(NamedTuple):
    """One page of what matched. `number` counts from 1."""

    cases: pl.DataFrame
    matched: int
    number: int
    pages: int


class Browser:
    """The cases of a run as it stands now. With a comparison, each also has its `change`.

    A case is shown by its representative repeat, with its counts and its mean score, latency and cost.
    """

    def __init__(self, run: StoredRun, comparison: "Comparison | None" = None) -> None:
        self.run, self.comparison = run, comparison
        self._rows = run.scan()
        self._filters = _FILTERS if comparison is None else _CHANGE_FILTERS
        self._last_search: tuple[tuple[str, str | None], pl.DataFrame] | None = None

    @cached_property
    def _index(self) -> pl.DataFrame:
        if self.run.manifest.repeat == 1:  # Each row is a case already, and grouping is slow.
            flags = {name: (pl.col("status") == status).cast(pl.Int32) for name, status in COUNTED.items()}
            cases = self._rows.select("position", "case_id", *_MEASURES, **flags, repeats=pl.lit(1))
        else:
            cases = self._rows.group_by("position").agg(
                pl.col("case_id").first(),
                pl.col("score", "latency_ms").mean(),
                columns.mean("cost_usd"),
                *status_counts(),
                repeats=pl.len(),
            )
        if self.comparison is not None:
            changes = self.comparison.counted_table.lazy()
            cases = cases.join(
                changes.select("case_id", "change", "baseline_passed", "baseline_repeats"), on="case_id"
            )
        return cases.sort("position").collect()

    @cached_property
    def counts(self) -> dict[str, int]:
        """How many cases each value of `show` keeps."""
        sums = (pl.len() if name == "all" else keep.sum() for name, keep in self._filters.items())
        counts = self._index.select(each.alias(name) for name, each in zip(self._filters, sums, strict=True))
        return counts.row(0, named=True)

    @cached_property
    def tags(self) -> list[str]:
        """Every tag, in order."""
        return (
            self._rows.select(pl.col("tags").explode().drop_nulls().unique().sort())
            .collect()["tags"]
            .to_list()
        )

    @cached_property
    def scores(self) -> dict[str, pl.DataFrame]:
        """For each named score: case_id and its `mean`."""
        return {score.name: score.cases.select("case_id", "mean") for score in given_scores(self.run)}

    @cached_property
    def faults(self) -> dict[str, list[str]]:
        """For each field that `Fields` found fault with, worst first: the ids of those cases."""
        fields = field_table(self.run).group_by("field", maintain_order=True)
        ids = pl.col("case_ids").explode(empty_as_null=False).unique()
        return {field: case_ids for field, case_ids in fields.agg(ids).rows() if case_ids}

    def page(
        self,
        number: int = 1,
        *,
        show: str = "all",
        search: str = "",
        tag: str | None = None,
        field: str | None = None,
        score: str | None = None,
        below: float | None = None,
        sort: str = "position",
        descending: bool = False,
        size: int = PAGE_SIZE,
        holding: str | None = None,
    ) -> CasePage:
        """A page of cases, with long text cut short. A number past either end gives the page at that end.

        Args:
            show: all, pass (every repeat), fail, error, unchecked (any repeat) or inconsistent. With a
                comparison: all, changed, regressed, improved, unknown, changed_test or added.
            search: Text to find, in any case, in the id, input, expectation, output, reason or error.
            field: Keep the cases in which this field was wrong, missing or invented.
            score: The named score to give, sort and filter as `score`, in place of the rows' own.
            below: Keep the cases whose score is known to be under this.
            sort: position, case_id, status, score, latency_ms or cost_usd. What is unknown comes last.
            holding: A case id. If it matches, its page is given in place of `number`.
        """
        if show not in self._filters:
            raise not_found("A run's table", "filter", show, self._filters)
        if sort not in _ORDERS:
            raise not_found("A run's table", "order", sort, _ORDERS)
        if size < 1:
            raise Error(f"A page holds 1 case or more, not {size!r}.")
        cases = self._matching(search.strip(), tag).filter(self._filters[show])
        if field is not None:
            if field not in self.faults:
                raise not_found(self.run.label, "faulty field", field, self.faults)
            cases = cases.filter(pl.col("case_id").is_in(self.faults[field]))
        if score is not None:
            cases = self._with_score(cases, score)
        if below is not None:
            cases = cases.filter(pl.col("score") < below)
        if descending or sort != "position":
            cases = cases.sort(_ORDERS[sort], descending=descending, nulls_last=True, maintain_order=True)
        if holding is not None and (place := cases["case_id"].index_of(holding)) is not None:
            number = place // size + 1
        pages = max(1, math.ceil(len(cases) / size))
        number = min(max(number, 1), pages)
        return CasePage(self._with_texts(cases.slice((number - 1) * size, size)), len(cases), number, pages)

    def repeats(self, case_id: str) -> pl.DataFrame:
        """Each row of one case, with long text cut short."""
        rows = self._rows.filter(case_id=case_id).select("repeat", "status", *_MEASURES, _truncated(*_TEXTS))
        return rows.sort("repeat").collect()

    def _with_score(self, cases: pl.DataFrame, name: str) -> pl.DataFrame:
        if name not in self.scores:
            raise not_found(self.run.label, "score", name, self.scores)
        joined = cases.join(self.scores[name], on="case_id", how="left", maintain_order="left")
        return joined.with_columns(score="mean").drop("mean")

    def _matching(self, search: str, tag: str | None) -> pl.DataFrame:
        if not search and tag is None:
            return self._index
        if self._last_search is None or self._last_search[0] != (search, tag):
            rows = self._rows if tag is None else self._rows.filter(pl.col("tags").list.contains(tag))
            if search:
                holds = pl.col("case_id", *_TEXTS).str.contains(f"(?i){pl.escape_regex(search)}")
                rows = rows.filter(pl.any_horizontal(holds))
            found = rows.select("position").collect()["position"]
            self._last_search = (search, tag), self._index.filter(pl.col("position").is_in(found.implode()))
        return self._last_search[1]

    def _with_texts(self, cases: pl.DataFrame) -> pl.DataFrame:
        shown = _rows_at(self._rows, cases["position"].to_list())
        rows = shown.select("position", "repeat", "status", "critical", _truncated(*_TEXTS)).collect()
        described = cases.join(
            _one_per_case(rows, cases, "position", "improved"), on="position", maintain_order="left"
        )
        if self.comparison is None:
            return described
        before = self.comparison.baseline.scan().filter(pl.col("case_id").is_in(cases["case_id"].to_list()))
        rows = before.select("case_id", "repeat", "status", _truncated("actual_output")).collect()
        outputs = _one_per_case(rows, cases, "case_id", "regressed").select(
            "case_id", baseline_output="actual_output"
        )
        return described.join(outputs, on="case_id", how="left", maintain_order="left")


def _one_per_case(rows: pl.DataFrame, cases: pl.DataFrame, key: str, pass_if: str) -> pl.DataFrame:
    """The repeat that represents each case, which is a pass where the case's change is `pass_if`."""
    prefer_pass = "change" in cases and pl.col(key).is_in(cases.filter(change=pass_if)[key].implode())
    return rows.sort(repeat_rank(prefer_pass)).unique(key, keep="first")


def _truncated(*names: str) -> pl.Expr:
    return pl.col(*names).str.slice(0, LONGEST_TEXT)


def _rows_at(rows: pl.LazyFrame, positions: Sequence[int]) -> pl.LazyFrame:
    # The range lets Parquet skip whole groups of rows.
    position = pl.col("position")
    within = position.is_between(min(positions, default=0), max(positions, default=0))
    return rows.filter(within & position.is_in(positions))
