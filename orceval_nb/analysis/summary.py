"""One run in figures: its totals, and its results by case, by slice and by label."""

import math
from dataclasses import dataclass
from typing import Final

import polars as pl

from orceval_nb.analysis import spending
from orceval_nb.analysis.counts import COUNTED, case_counts, status_counts
from orceval_nb.analysis.stats.inference import pass_interval, standard_error
from orceval_nb.core.errors import Error, not_found
from orceval_nb.core.values import as_text
from orceval_nb.core.wording import counted, figure, money
from orceval_nb.store import StoredRun, columns

NO_VALUE: Final = "(none)"
"""The slice of cases with no tag or value, and the label of rows with no output."""
_LONGEST_LABEL: Final = 60


@dataclass(frozen=True)
class Summary:
    """A run's totals. None is unknown or not measured, never 0. `str()` gives a sentence or two."""

    total: int
    """Finished rows."""
    passed: int
    failed: int
    errors: int
    unchecked: int
    pass_pct: float | None
    """Passed rows over all finished rows, from 0 to 100."""
    interval: tuple[float, float] | None
    """The 95% interval of `pass_pct`: Wilson's, clustered by case."""
    standard_error: float | None
    """Of the pass rate as a fraction, clustered by case."""
    planned: int
    """The rows that the run set out to do."""
    cases: int
    avg_score: float | None
    scored: int
    """Rows that have a score."""
    avg_latency_ms: float | None
    p50_latency_ms: float | None
    p90_latency_ms: float | None
    p95_latency_ms: float | None
    p99_latency_ms: float | None
    avg_wait_ms: float | None
    cost_usd: float | None
    """The target's cost, without judges. None if any part is unknown, or no usage was reported."""
    known_cost_usd: float | None
    """The cost of the rows whose cost is known."""
    unknown_cost_rows: int
    total_tokens: int | None
    prompt_tokens: int | None
    completion_tokens: int | None
    known_tokens: int | None
    judge_cost_usd: float | None
    judge_tokens: int | None
    judged: int
    """Rows on which a judge or an embedding model was called."""
    stand_ins: int
    """Tool answers that came from a recording or a sample."""
    reused_calls: int
    """Model and judge calls that were answered from stored ones."""
    spent_usd: float | None
    """What this run paid, judges included: not for reused calls, nor for executions that it only graded."""

    @property
    def partial(self) -> bool:
        """Whether some planned rows have not finished."""
        return self.total < self.planned

    def __str__(self) -> str:
        if self.interval is None:
            return f"No row has finished, of {self.planned:,} planned."
        low, high = self.interval
        text = f"{self.passed:,} of {counted(self.total, 'row')} passed: {figure(self.pass_pct)}% "
        text += f"(95% interval {figure(low)} to {figure(high)})"
        others = {"failed": self.failed, "errored": self.errors, "unchecked": self.unchecked}
        if parts := [f"{count:,} {word}" for word, count in others.items() if count]:
            text += f"; {', '.join(parts)}"
        if self.partial:
            text += f". The run is partial: {self.total:,} of {self.planned:,} rows have finished"
        if self.reused_calls:
            paid = "" if self.spent_usd is None else f", and paid {money(self.spent_usd)}"
            text += f". It reused {counted(self.reused_calls, 'model call')}{paid}"
        if self.unknown_cost_rows:
            text += f". The cost of {counted(self.unknown_cost_rows, 'row')} is unknown"
        return f"{text}."


def summarize(run: StoredRun) -> Summary:
    """The run's totals, over the rows that have finished."""
    rows, score, latency = run.scan(), pl.col("score").fill_nan(None), pl.col("latency_ms")
    known_cost = pl.coalesce("cost_usd", "known_cost_usd")
    totals = rows.select(
        *status_counts(),
        *map(columns.total, ("cost_usd", "total_tokens", "prompt_tokens", "completion_tokens")),
        *map(columns.total, ("judge_cost_usd", "judge_tokens")),
        *(latency.quantile(rank / 100, "linear").alias(f"p{rank}_latency_ms") for rank in (50, 90, 95, 99)),
        total=pl.len(),
        avg_score=score.mean(),
        scored=score.count(),
        avg_latency_ms=latency.mean(),
        avg_wait_ms=pl.col("wait_ms").mean(),
        known_cost_usd=pl.when(known_cost.count() > 0).then(known_cost.sum()),
        unknown_cost_rows=columns.is_unknown("cost_usd").sum(),
        known_tokens=columns.known_sum("total_tokens"),
        judged=pl.col("used_judge").sum(),
        stand_ins=pl.col("stand_ins").sum(),
        reused_calls=spending.reused_calls(run),
        spent_usd=spending.spent_usd(run),
    )
    figures = totals.collect().row(0, named=True)
    passed, repeats = case_counts(run, rows=rows).select("passed", "repeats").collect()
    return Summary(
        **figures,
        pass_pct=100 * figures["passed"] / figures["total"] if figures["total"] else None,
        interval=pass_interval(passed, repeats),
        standard_error=standard_error(passed, repeats),
        planned=run.manifest.planned,
        cases=len(passed),
    )


def case_table(run: StoredRun) -> pl.DataFrame:
    """One record a case: case_id, passed, repeats, consistency, failed, errors, unchecked, tags, critical.

    `consistency` is consistent_pass, consistent_fail (no repeat passed), inconsistent, or unchecked
    if every repeat is.
    """
    consistency = (
        pl.when(pl.col("passed") == pl.col("repeats"))
        .then(pl.lit("consistent_pass"))
        .when(pl.col("passed") > 0)
        .then(pl.lit("inconsistent"))
        .when(pl.col("unchecked") == pl.col("repeats"))
        .then(pl.lit("unchecked"))
        .otherwise(pl.lit("consistent_fail"))
        .alias("consistency")
    )
    cases = case_counts(run, "case_id", "tags", "critical").sort("position")
    others = ("failed", "errors", "unchecked", "tags", "critical")
    return cases.select("case_id", "passed", "repeats", consistency, *others).collect()


def slices(run: StoredRun, by: str = "tags") -> pl.DataFrame:
    """The results for each tag, or each value of `expected`, `critical` or another column of the dataset.

    The columns are `by`, cases, rows, passed, failed, errors, unchecked, pass_pct, low_pct and high_pct.
    The weakest slice comes first. A case with two tags counts under both.
    """
    groups = (
        slice_of_cases(run, str(by))
        .group_by("slice")
        .agg(
            pl.len().alias("cases"),
            pl.col("repeats").sum().alias("rows"),
            pl.col(*COUNTED).sum(),
            pass_pct=100 * pl.col("passed").sum() / pl.col("repeats").sum(),
            passes="passed",
            repeats="repeats",
        )
        .sort("pass_pct", "slice")
        .collect()
    )
    intervals = list(map(pass_interval, groups["passes"], groups["repeats"]))
    limits = pl.DataFrame(intervals, {"low_pct": pl.Float64, "high_pct": pl.Float64}, orient="row")
    table = groups.drop("passes", "repeats").hstack(limits)
    return table if by in table.columns else table.rename({"slice": by})


def slice_of_cases(run: StoredRun, by: str) -> pl.LazyFrame:
    """A record for each case in each of its slices: its counts, and the `slice` as text."""
    return _sliced_cases(run, by).with_columns(pl.col("slice").cast(pl.String).fill_null(NO_VALUE))


def _sliced_cases(run: StoredRun, by: str) -> pl.LazyFrame:
    if by == "tags":
        tags = pl.when(pl.col(by).list.len() > 0).then(pl.col(by).list.unique()).otherwise([NO_VALUE])
        return case_counts(run, "case_id", by).with_columns(slice=tags).explode("slice")
    if by in ("expected", "critical"):
        return case_counts(run, "case_id", by).rename({by: "slice"})
    cases = run.cases()
    if not any(by in case.metadata for case in cases):
        names = dict.fromkeys(name for case in cases for name in case.metadata)
        raise not_found(run.label, "column", by, ["tags", "expected", "critical", *names])
    values = [(case.id, as_text(case.metadata[by])) for case in cases if case.metadata.get(by) is not None]
    sliced = pl.LazyFrame(values, {"case_id": pl.String, "slice": pl.String}, orient="row")
    return case_counts(run, "case_id").join(sliced, on="case_id", how="left")


def has_labels(run: StoredRun) -> bool:
    """Whether the expectations are short words, each shared by several cases, as a classifier's are."""
    labels = pl.col("expected")
    first_tries = run.scan().filter(labels.is_not_null(), pl.col("repeat") == 1)
    fitting = (labels.n_unique() > 1) & (3 * labels.n_unique() <= pl.len())
    wordlike = (labels.str.len_chars() <= _LONGEST_LABEL) & labels.str.contains(r"^[^\[{]*\pL[^\[{]*$")
    return bool(first_tries.select(fitting & wordlike.all()).collect().item())


def predicted_label() -> pl.Expr:
    """The label that a row gave: its output, or its expected label if the checks against that label passed.

    So a check may ignore case or pick a field, and one of something else, such as tone, has no say.
    """
    verdict, label = pl.element().struct, pl.col("expected")
    expected = verdict["expected"].str.json_path_match("$")
    passed, failed = (
        pl.col("verdicts").list.eval(expected.filter(verdict["status"] == status)).list.contains(label)
        for status in ("pass", "fail")
    )
    # Where the expectation is an object or a list, the checks may each look at a part of it.
    is_structure = pl.col("expected_is_json") & label.str.contains(r"^[\[{]")
    is_right = pl.when(is_structure).then(pl.col("status") == "pass").otherwise(passed & ~failed)
    return pl.when(is_right).then(label).otherwise(pl.col("actual_output").fill_null(NO_VALUE))


def confusion(run: StoredRun) -> pl.DataFrame:
    """For outputs that are labels: expected, predicted and rows, the commonest pair first."""
    pairs = (
        run.scan().filter(pl.col("expected").is_not_null()).group_by("expected", predicted=predicted_label())
    )
    return pairs.len("rows").sort("rows", "expected", "predicted", descending=[True, False, False]).collect()


def class_table(run: StoredRun) -> pl.DataFrame:
    """For each expected label: label, support, predicted, correct, and precision, recall and f1 from 0 to 1.

    The precision of a label that was never predicted is null.
    """
    pairs = confusion(run)
    correct = pl.col("rows").filter(pl.col("expected") == pl.col("predicted")).sum()
    wanted = pairs.group_by(label="expected").agg(support=pl.col("rows").sum(), correct=correct)
    given = pairs.group_by(label="predicted").agg(predicted=pl.col("rows").sum())
    table = wanted.join(given, on="label", how="left").sort("label")
    predicted = pl.col("predicted").fill_null(0)
    return table.select(
        "label",
        "support",
        predicted,
        "correct",
        precision=pl.col("correct") / pl.col("predicted"),
        recall=pl.col("correct") / pl.col("support"),
        f1=2 * pl.col("correct") / (pl.col("support") + predicted),
    )


def pass_at(run: StoredRun, k: int) -> float:
    """pass@k: the chance that at least one of k tries of a case passes, from 0 to 1."""
    return 1 - _chance_of_all(run, k, pl.col("repeats") - pl.col("passed"))


def pass_hat(run: StoredRun, k: int) -> float:
    """pass^k: the chance that all of k tries of a case pass, from 0 to 1."""
    return _chance_of_all(run, k, pl.col("passed"))


def _chance_of_all(run: StoredRun, k: int, wanted: pl.Expr) -> float:
    if not hasattr(k, "__index__") or k < 1:
        raise Error(f"k is a number of tries, 1 or more, not {k!r}.")
    kinds = case_counts(run).group_by(wanted.alias("wanted"), "repeats").len().collect().rows()
    fewest = min((repeats for _, repeats, _ in kinds), default=0)
    if fewest < k:
        raise Error(
            f"k={k} needs {counted(k, 'finished repeat')} of every case, and {run.label} has a case "
            f"with {fewest}. Use a smaller k, or run with repeat={k}."
        )
    chances = (cases * math.comb(hits, k) / math.comb(repeats, k) for hits, repeats, cases in kinds)
    return math.fsum(chances) / int(sum(cases for _, _, cases in kinds))
