"""The tools that read runs: a summary, one case's result, and what changed."""

from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

import polars as pl

from orceval_nb.assistant.answers import MOST_ITEMS, Answer, Draft, quoted
from orceval_nb.assistant.focus import Focus
from orceval_nb.assistant.tools.base import AssistantTool, Offset
from orceval_nb.core import wording
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Json, clip
from orceval_nb.core.verdict import Verdict
from orceval_nb.core.wording import counted
from orceval_nb.results.diff import Diff
from orceval_nb.results.run import Run
from orceval_nb.studies.study import Study
from orceval_nb.targets.changes import Change
from orceval_nb.views.diffs import from_difference
from orceval_nb.views.fields import falls_in_words, faults_in_words
from orceval_nb.views.flows import sides_of
from orceval_nb.views.scores import means_in_words, moves_in_words

# Causes are worked out case by case, which takes about a second for this many.
_MOST_DIAGNOSED = 10_000
_MOST_EDITS = 5
_MEASURES = {"latency_ms": ("latency", wording.duration), "cost_usd": ("cost", wording.money)}


class _OfRun(AssistantTool):
    evaluation: str | None = None
    version: int | None = None

    def run_in(self, focus: Focus) -> Run:
        return focus.run_for(self.evaluation, self.version)


class SummarizeRun(_OfRun):
    """A run's totals and the cases that did not pass."""

    name: ClassVar[str] = "summarize_run"
    offset: Offset = 0

    def answer(self, focus: Focus) -> Answer:
        if focus.study and not focus.run and self.evaluation in (None, focus.study.name) and not self.version:
            return _study_summary(focus.study, self.offset)
        run, draft = self.run_in(focus), Draft()
        failed = _failed_cases(run)
        draft.say(headline(draft, run), run.reason)
        if not self.offset:
            draft.say(_usage(run))
            draft.say(means_in_words(run.scores_pl))
            draft.say(faults_in_words(run.fields_pl))
            draft.say(f"Checked: {clip('; '.join(run.checks), 200)}." if run.checks else None)
            draft.say(_causes(run, failed))
        lines = (
            f"{draft.run(run, case_id)} {'(critical) ' * critical}{status}: {clip(reason or '', 110)}"
            for case_id, critical, status, reason in failed.slice(self.offset, MOST_ITEMS).iter_rows()
        )
        draft.listing(lines, self.offset, failed.height)
        return draft.done()


def _study_summary(study: Study, offset: int) -> Answer:
    draft, runs = Draft(), study.runs
    draft.say(f"{study.title} has {counted(len(runs), 'choice')}, and is {study.status}.", study.reason)
    draft.say(f"{study.page().conclusion().title}.")
    draft.say(study.recommendation.text)
    labels = dict(study.table_pl.select("run", "choice").iter_rows())
    lines = (f"{clip(labels.get(run.title, ''), 100)}: {headline(draft, run)}" for run in runs[offset:])
    draft.listing(lines, offset, len(runs))
    return draft.done()


def headline(draft: Draft, run: Run) -> str:
    """A run in one line: what it was, and how it went."""
    how = run.kind if run.kind != "executed" else "live" if run.live else "dry"
    return f"{draft.run(run)} ({how}, {run.status}): {run.summary}"


def _failed_cases(run: Run) -> pl.DataFrame:
    """A row of each case that did not always pass, critical cases first."""
    rows = run.scan().filter(pl.col("status") != "pass").sort(~pl.col("critical"), maintain_order=True)
    rows = rows.select("case_id", "critical", "status", pl.coalesce("error", "reason").str.head(1000))
    return rows.unique("case_id", keep="first", maintain_order=True).collect()


def _usage(run: Run) -> str:
    summary = run.summary
    figures = {
        "mean latency": (wording.duration, summary.avg_latency_ms),
        "cost": (wording.money, summary.cost_usd),
        "judges' cost": (wording.money, summary.judge_cost_usd),
        "tokens": (wording.count, summary.total_tokens),
        "tool answers from recordings or samples": (wording.count, summary.stand_ins or None),
    }
    known = [f"{label} {written(value)}" for label, (written, value) in figures.items() if value is not None]
    if summary.unknown_cost_rows:
        known.append(f"cost unknown in {counted(summary.unknown_cost_rows, 'row')}")
    return f"{', '.join(known).capitalize()}." if known else ""


def _causes(run: Run, failed: pl.DataFrame) -> str:
    if failed.is_empty():
        return ""
    lead = f"{counted(failed.height, 'case')} did not always pass."
    if failed.height > _MOST_DIAGNOSED:
        return f"{lead} That is too many to diagnose here: ask about one, or see run.failures."
    causes = Counter(run.failures_pl["cause"]).most_common()
    return f"{lead} Likely causes: {', '.join(f'{_words(cause)} ({count:,})' for cause, count in causes)}."


def _words(name: str) -> str:
    return name.replace("_", " ")


class ExplainCase(_OfRun):
    """Why a case failed: its cause, expected and actual values, tool calls and execution."""

    name: ClassVar[str] = "explain_case"
    case_id: str | None = None

    def answer(self, focus: Focus) -> Answer:
        run, draft = self.run_in(focus), Draft()
        case_id = self.case_id or focus.case_id or next(iter(_failed_cases(run)["case_id"]), None)
        if case_id is None:
            draft.say(f"No case of {draft.run(run)} has failed.")
            return draft.done()
        why = run.explain(case_id)
        row, case = run.row(case_id, why.repeat), run.case(case_id)
        cause = "" if why.cause == "passed" else f"Likely cause: {_words(why.cause)}."
        draft.say(f"{draft.run(run, row.case_id)} {row.grade.status}.", cause, why.text)
        draft.say(why.suggestion)
        if row.trace.workflow_id:
            draft.say(f"Execution {row.trace.workflow_id}: {row.trace.status}.")
        draft.say(f"Input: {quoted(case.input, 200)}")
        draft.say(f"Output: {quoted(row.grade.actual_output, 200)}")
        draft.say(f"Error: {why.error}" if why.error else None)
        draft.some([_check(verdict) for verdict in why.failing], 3)
        draft.some([clip(str(gap), 150) for gap in why.differences if gap.path != "$"], 3)
        for kind, calls in (("Missing", why.missing_calls), ("Extra", why.extra_calls)):
            draft.some(
                [f"{kind} call: {call['name']} {quoted(call.get('arguments', {}))}" for call in calls], 3
            )
        return draft.done()


def _check(verdict: Verdict) -> str:
    sides = {"expected": verdict.expected, "actual": verdict.actual}
    values = ", ".join(f"{side} {quoted(value)}" for side, value in sides.items() if value is not ABSENT)
    reason = clip(verdict.reason, 160)
    # Most reasons quote both values already.
    repeated = all(quoted(value) in reason for value in sides.values() if value is not ABSENT)
    return f"{verdict.name}: {reason}" + ("" if repeated else f" ({values})")


class CompareRuns(_OfRun):
    """The cases that flipped and the metrics that moved since a baseline, by default the version before."""

    name: ClassVar[str] = "compare_runs"
    baseline_evaluation: str | None = None
    baseline_version: int | None = None
    offset: Offset = 0

    def answer(self, focus: Focus) -> Answer:
        run, draft = self.run_in(focus), Draft()
        baseline = focus.baseline if run == focus.run else None
        if focus.study and run in focus.study.runs[1:]:
            baseline = focus.study.runs[0]
        if self.baseline_evaluation or self.baseline_version is not None:
            baseline = focus.ws.run(self.baseline_evaluation or run.name, self.baseline_version)
        if baseline == run:
            raise Error(f"{run.title} is its own baseline. Name another version.")
        if baseline := baseline or run.previous:
            describe_changes(draft, run.compare(baseline), self.offset)
        else:
            draft.say(f"{draft.run(run)} has no earlier version to compare with.")
        return draft.done()


def describe_changes(draft: Draft, diff: Diff[Run], offset: int = 0) -> None:
    """End a draft with a comparison's verdict, what moved, and a page of the cases that flipped."""
    draft.say(f"{draft.run(diff.runs[0])} against {draft.run(diff.runs[1])}:")
    for sentence in (*diff.leading_sentences(), diff.verdict_in_words):  # A long line would be cut.
        draft.say(sentence)
    if not offset:
        draft.say("Changed in the flow:" if diff.flow_changes else None)
        draft.some([_edit(change) for change in diff.flow_changes], _MOST_EDITS)
        draft.say(*_usage_moves(diff))
        draft.say(_metric_moves(diff))
        draft.say(moves_in_words(diff.scores_pl))
        draft.say(falls_in_words(diff.fields_pl))
    flipped = pl.concat(
        cases.select(
            "case_id", "certainty", "baseline_passed", "baseline_repeats", "passed", "repeats"
        ).with_columns(change=pl.lit(change))
        for change, cases in (("regressed", diff.regressed_pl), ("improved", diff.improved_pl))
    )
    draft.listing(_flips(draft, diff, flipped.slice(offset, MOST_ITEMS)), offset, flipped.height)


def _edit(change: Change) -> str:
    name, *sides = sides_of(change)
    before, after = map(quoted, from_difference(*sides))
    return f"{change.step} ({change.what}): {name}{before} → {after}"


def _usage_moves(diff: Diff[Run]) -> Iterator[str]:
    for usage in diff.usage_pl.filter(pl.col("cases") > 0).iter_rows(named=True):
        if usage["measure"] in _MEASURES:
            label, written = _MEASURES[usage["measure"]]
            yield f"Mean {label} a row: {written(usage['baseline'])} → {written(usage['candidate'])}."
    if diff.latency_caveat:
        yield diff.latency_caveat


def _metric_moves(diff: Diff[Run]) -> str:
    moves = [
        f"{metric['metric']} {wording.percent(metric['baseline_pass_pct'])} → "
        f"{wording.percent(metric['pass_pct'])}"
        for metric in diff.metrics_pl.iter_rows(named=True)
    ]
    return f"Pass rate by metric: {'; '.join(moves)}." if moves else ""


def _score_move(metric: dict[str, Json]) -> str:
    before, now = metric["baseline_score"], metric["score"]
    return "" if before == now else f" (score {wording.score(before)} → {wording.score(now)})"


def _flips(draft: Draft, diff: Diff[Run], page: pl.DataFrame) -> Iterator[str]:
    moved = diff.metric_changes_pl.filter(pl.col("case_id").is_in(page["case_id"].to_list()))
    for case in page.iter_rows(named=True):
        line = f"{draft.run(diff.runs[0], case['case_id'])} {case['change']} ({case['certainty']})"
        if max(case["repeats"], case["baseline_repeats"]) > 1:
            line += ", passed {baseline_passed}/{baseline_repeats} → {passed}/{repeats}".format_map(case)
        metrics = moved.filter(case_id=case["case_id"]).sort(
            pl.col("pass_pct") == pl.col("baseline_pass_pct")
        )
        values = [
            f"{metric['metric']} {clip(metric['baseline_value'] or 'nothing', 50)} → "
            f"{clip(metric['value'] or 'nothing', 50)}{_score_move(metric)}"
            for metric in metrics.head(2).iter_rows(named=True)
        ]
        yield ": ".join(filter(None, [line, "; ".join(values)]))
