"""What moved between two runs besides passes: metrics, latency, cost and steps."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Final, Literal

import polars as pl
from msgspec import structs

from orceval_nb.core.chat import Turn, turns_of
from orceval_nb.core.trace import StepTrace, Trace
from orceval_nb.core.values import ABSENT, Json, shown
from orceval_nb.evaluators import same
from orceval_nb.store import StoredRun, columns

MEASURES: Final = ("latency_ms", "cost_usd", "total_tokens")
_LIKE_LOAD: Final = 1.15


def metric_pairs(candidate: StoredRun, baseline: StoredRun, ids: pl.DataFrame) -> pl.LazyFrame:
    """One record a case and metric: each side's pass_pct, mean score and first value.

    `best_pct` is the pass_pct had every check that errored passed.
    """

    def side(run: StoredRun, prefix: str) -> pl.LazyFrame:
        rows = run.scan().select("case_id", "repeat", "verdicts").join(ids.lazy(), on="case_id", how="semi")
        verdicts = rows.explode("verdicts").unnest("verdicts")
        verdicts = verdicts.filter(~pl.col("status").is_in(["skipped", "measured"]))
        return verdicts.group_by("case_id", metric="name").agg(
            (100 * (pl.col("status") == "pass").mean()).alias(f"{prefix}pass_pct"),
            (100 * (pl.col("status") != "fail").mean()).alias(f"{prefix}best_pct"),
            pl.col("score").fill_nan(None).mean().alias(f"{prefix}score"),
            pl.col("actual").get(pl.col("repeat").arg_min()).alias(f"{prefix}value"),
        )

    return side(baseline, "baseline_").join(side(candidate, ""), on=["case_id", "metric"])


def metric_totals(pairs: pl.LazyFrame) -> pl.DataFrame:
    """One record a metric, over the cases that it graded in both runs."""
    both_scored = pl.col("score").is_not_null() & pl.col("baseline_score").is_not_null()
    gain = pl.col("pass_pct") - pl.col("baseline_pass_pct")
    totals = pairs.group_by("metric").agg(
        pl.len().alias("cases"),
        pl.col("baseline_pass_pct", "pass_pct").mean(),
        gain.mean().alias("delta_pct"),
        pl.col("baseline_score", "score").filter(both_scored).mean(),
        regressed=(pl.col("best_pct") < pl.col("baseline_pass_pct")).sum(),
        improved=(pl.col("pass_pct") > pl.col("baseline_best_pct")).sum(),
    )
    return totals.sort("delta_pct", "metric").collect()


def row_usage(run: StoredRun) -> pl.LazyFrame:
    """One record a row: case_id and MEASURES, which are null where it errored or they are unknown."""
    figures = pl.col("latency_ms"), columns.per_row("cost_usd"), columns.per_row("total_tokens")
    return run.scan().select("case_id", *(pl.when(pl.col("status") != "error").then(f) for f in figures))


def usage_pairs(candidate: StoredRun, baseline: StoredRun, ids: pl.DataFrame) -> pl.DataFrame:
    """One record a case: each side's mean of MEASURES a row; null where a row errored or it is unknown."""

    def side(run: StoredRun, prefix: str) -> pl.LazyFrame:
        return (
            row_usage(run)
            .group_by("case_id")
            .agg(
                pl.when(~pl.col(measure).has_nulls()).then(pl.col(measure).mean()).alias(prefix + measure)
                for measure in MEASURES
            )
        )

    pairs = ids.lazy().join(side(baseline, "baseline_"), on="case_id").join(side(candidate, ""), on="case_id")
    return pairs.collect()


def usage_totals(pairs: pl.DataFrame) -> pl.DataFrame:
    """One record a measure: its mean a row on each side, over the cases for which both know it."""
    records = []
    for measure in MEASURES:
        known = pairs.select(f"baseline_{measure}", measure).drop_nulls()
        before, now = known.mean().row(0)
        change = 100 * (now - before) / before if before else None
        records.append((measure, before, now, change, known.height, pairs.height - known.height))
    figures = dict.fromkeys(("baseline", "candidate", "change_pct"), pl.Float64)
    schema = {"measure": pl.String, **figures, "cases": pl.Int64, "excluded": pl.Int64}
    return pl.DataFrame(records, schema, orient="row")


def unlike_load(candidate: StoredRun, baseline: StoredRun) -> str:
    """How two executed runs differed in their rows in flight, on which a server's latency depends."""
    runs, old, new = (baseline.manifest, candidate.manifest), baseline.state.load, candidate.state.load
    if old and new and (old.queued or new.queued) and not 1 / _LIKE_LOAD <= new.rows / old.rows <= _LIKE_LOAD:
        found = f"the rows at once went from {old.rows:.0f} to {new.rows:.0f}"
        return f"Latency is not comparable: the server queues, and {found}. Give both one concurrency=."
    loads = {min(run.concurrency or run.planned, run.planned) for run in runs}
    if len(loads) == 1 or runs[0].concurrency == runs[1].concurrency or not all(run.target for run in runs):
        return ""
    before, now = (run.concurrency or "automatic" for run in runs)
    return f"Latency is not comparable: concurrency went from {before} to {now}."


@dataclass(frozen=True)
class FirstDifference:
    """The first point at which two executions of a case differ. `step` is None outside any step."""

    step: str | None
    what: Literal["route", "message", "status", "output", "tool_calls"]
    before: Json
    after: Json
    inside: str | None = field(default=None, kw_only=True)
    """Where `step` is a turn of a conversation, the step in it."""

    def __str__(self) -> str:
        before, after = ("nothing" if side is ABSENT else shown(side) for side in (self.before, self.after))
        turn = f" in {self.step}" if self.inside else ""
        if self.what == "route":
            ran = f"the baseline ran {before}, the candidate {after}"
            return f"The executions take different routes{turn}: {ran}."
        place = f"{turn} at step {self.inside or self.step!r}" if self.step else ""
        return f"The executions part{place}: the {self.what.replace('_', ' ')} went from {before} to {after}."


def first_difference(before: Trace, after: Trace) -> FirstDifference | None:
    """Where two executions first differ, or None. A step that holds others is looked at after them."""
    if before.tool_calls is None or after.tool_calls is None:  # Calls that were not seen may be alike.
        before, after = (structs.replace(each, tool_calls=None) for each in (before, after))
    if chats := list(zip_longest(turns_of(before), turns_of(after))):
        found = next(filter(None, (_in_turn(*turns) for turns in chats)), None)
        return found or first_difference(*(structs.replace(each, steps=()) for each in (before, after)))
    for old, new in zip_longest(_children_first(before), _children_first(after)):
        if old is None or new is None or not (new.answers_to(old.name) or new.id == old.id):
            return FirstDifference(
                (new or old).name, "route", *(step.name if step else ABSENT for step in (old, new))
            )
        if old.status != new.status:
            return FirstDifference(new.name, "status", old.error or old.status, new.error or new.status)
        if not same(new.output, old.output):
            return FirstDifference(new.name, "output", old.output, new.output)
    if before.status != after.status:
        return FirstDifference(None, "status", before.error or before.status, after.error or after.status)
    old_calls, new_calls = (
        [{"name": call["name"], "arguments": call.get("arguments")} for call in trace.tool_calls or ()]
        for trace in (before, after)
    )
    if not same(new_calls, old_calls):
        return FirstDifference(None, "tool_calls", old_calls, new_calls)
    return (
        None
        if same(after.output, before.output)
        else FirstDifference(None, "output", before.output, after.output)
    )


def _in_turn(old: Turn | None, new: Turn | None) -> FirstDifference | None:
    if old is None or new is None:
        names = [turn.name if turn else ABSENT for turn in (old, new)]
        return FirstDifference(str(names[old is None]), "route", *names)
    if not same(new.said, old.said):
        return FirstDifference(new.name, "message", old.said, new.said)
    sides = (
        Trace(steps=tuple(turn.steps[1:]), tool_calls=turn.calls, output=turn.steps[0].output)
        for turn in (old, new)
    )
    found = first_difference(*sides)
    return found and replace(found, step=new.name, inside=found.step)


def _children_first(trace: Trace) -> list[StepTrace]:
    ordered: list[StepTrace] = []
    parents: list[StepTrace] = []
    for step in trace.steps:
        while parents and parents[-1].id != step.parent:
            ordered.append(parents.pop())
        parents.append(step)
    return [step for step in (*ordered, *reversed(parents)) if step.status != "disabled"]
