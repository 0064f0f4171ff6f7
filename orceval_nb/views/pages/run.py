"""A run as a display and as a report."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final

import polars as pl

from orceval_nb.analysis import summary as analysis
from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.unpaired import Unpaired, is_unpaired
from orceval_nb.analysis.critical import retried_failures
from orceval_nb.analysis.fields import field_table
from orceval_nb.analysis.scores.summary import run_scores, score_table
from orceval_nb.analysis.scores.values import Score
from orceval_nb.analysis.summary import Summary, summarize
from orceval_nb.analysis.trend import trend_table
from orceval_nb.core import wording
from orceval_nb.core.errors import listed
from orceval_nb.core.values import ABSENT, Json
from orceval_nb.core.wording import counted
from orceval_nb.store import StoredRun
from orceval_nb.store.rows import from_text
from orceval_nb.targets import target_from_spec
from orceval_nb.views import fields, runs, scores
from orceval_nb.views.blocks import Banner, Facts, Header
from orceval_nb.views.comparisons import compare_banner
from orceval_nb.views.junit import JUnitCase, Problem
from orceval_nb.views.markup import brief
from orceval_nb.views.pages.caveats import critical_doubts, run_caveats
from orceval_nb.views.pages.opening import check_in_words
from orceval_nb.views.pages.page import REPORT_CASES, Blocks, Page

if TYPE_CHECKING:
    from orceval_nb.views.plotting import Figure

_VALUES: Final = ("input", "expected", "actual_output")
_COLUMNS: Final = (
    *("case_id", "repeat", "status", *_VALUES, "reason", "error", "score", "tags", "critical"),
    *("response_length", "latency_ms", "wait_ms", "prompt_tokens", "completion_tokens", "total_tokens"),
    *("cost_usd", "judge_cost_usd", "stand_ins", "metadata", "workflow_id"),
    *(f"{name}_is_json" for name in _VALUES),
)
_PROBLEMS: Final[dict[str, Problem]] = {
    "pass": None,
    "fail": "failure",
    "error": "error",
    "unchecked": "skipped",
}
PASS_RATE_METHOD: Final = (
    "Passed rows over all finished rows: a row that errored or was unchecked is not a pass. The true rate "
    "lies within the 95% interval (Wilson's) about 19 times in 20. Repeats do not count as new cases."
)


class RunPage(Page):
    """One run. `earlier` versions, newest first, give a report its trend and causes of failures."""

    def __init__(self, run: StoredRun, earlier: Sequence[StoredRun] = ()) -> None:
        self.run, self.earlier = run, earlier
        self.summary = summarize(run)

    @cached_property
    def _scores(self) -> list[Score]:
        return run_scores(self.run)

    @cached_property
    def scores(self) -> pl.DataFrame:
        """Each score's mean and interval."""
        return score_table(self._scores)

    @cached_property
    def fields(self) -> pl.DataFrame:
        """Each field's outcomes, where `Fields` graded the rows."""
        return field_table(self.run)

    def header(self) -> Header:
        return runs.run_header(self.run, self.summary)

    @cached_property
    def _comparison(self) -> Comparison | None:
        """Against the version before, passing over those whose errors it retries: it has their rows."""
        line = self.run.manifest.retry_of if self.run.manifest.retried else None
        others = (
            run for run in self.earlier if not line or line not in (run.manifest.id, run.manifest.retry_of)
        )
        if (baseline := next(others, None)) is None:
            return None
        comparison = Comparison(self.run, baseline)
        return Unpaired(self.run, baseline) if is_unpaired(comparison) else comparison

    def conclusion(self) -> Banner:
        found, critical = self._result(), analysis.case_table(self.run).filter("critical")
        if retried := len(retried_failures(self.run)):
            title = f"{found.title}, after a retry of {counted(retried, 'failure')}"
            found = Banner("warn", title, found.text)
        if failed := critical.filter(pl.col("passed") < pl.col("repeats"))["case_id"].to_list():
            said = f"{counted(len(failed), 'critical case')} did not pass"
            return Banner("fail", f"{said}. {found.title}", f"{said}: {listed(failed)}.\n{found.text}")
        if len(critical) and not (self.summary.partial or retried):
            return dataclasses.replace(found, text=f"Every critical case that ran passed.\n{found.text}")
        return found

    def _result(self) -> Banner:
        summary, label = self.summary, self.run.label
        if self.run.stopped_early:
            return Banner("info", f"{label} stopped early, on a verdict", f"{self.run.reason}\n{summary}")
        if runs.unfinished(self.run, summary):
            return Banner("warn", f"{label} has not finished, so there is no result yet", str(summary))
        if summary.unchecked == summary.total or summary.interval is None:
            return Banner("warn", f"Nothing in {label} was checked", str(summary))
        low, high = map(wording.percent, summary.interval)
        cases = counted(summary.cases, "case")
        lines = [str(summary), f"Going by {cases}, its true pass rate is likely between {low} and {high}."]
        if (comparison := self._comparison) is not None:
            lines.append(f"Against {comparison.baseline.label}: {compare_banner(comparison).title}.")
            if comparison.verdict != "inconclusive" or comparison.score_changes.fallen():
                lines.append(comparison.verdict_in_words)
        if summary.passed == summary.total:
            if comparison is not None and comparison.score_changes.fallen():
                return Banner("warn", f"{label} passed every test, but a score fell", "\n".join(lines))
            return Banner("pass", f"{label} passed every test", "\n".join(lines))
        title = f"{label} passed {wording.percent(summary.pass_pct)} of its tests"
        if comparison is not None and comparison.verdict != "inconclusive":
            title += f", and is {comparison.verdict} than {comparison.baseline.label}"
            title += " was on other cases" * (not comparison.paired)
        return Banner(
            "warn" if comparison and comparison.verdict == "worse" else "info", title, "\n".join(lines)
        )

    def caveats(self) -> list[str]:
        sides = [(self.run.label, self.run, self.summary)]
        if (comparison := self._comparison) and comparison.verdict != "inconclusive":
            sides.append((comparison.baseline.label, comparison.baseline, summarize(comparison.baseline)))
        return [*critical_doubts(self.run.label, self.run), *run_caveats(sides)]

    def figures(self) -> Blocks:
        top = runs.unfinished(self.run, self.summary), runs.stat_row(self.summary), runs.checks(self.run)
        return [*top, scores.mean_table(self.scores)]

    def notebook_top(self) -> Blocks:
        return [self.header(), *self.figures()]

    def notebook_charts(self) -> list["Figure"]:
        from orceval_nb.views.charts import row_charts
        from orceval_nb.views.score_charts import spread_charts

        return [*spread_charts({self.run.label: self._scores}), *row_charts(self.run)]

    def charts(self) -> list["Figure"]:
        from orceval_nb.views.charts import Estimate, rate_chart, trend_chart
        from orceval_nb.views.score_charts import score_trends
        from orceval_nb.views.trends import time_charts

        estimates = [Estimate("All cases", self.summary.pass_pct, self.summary.interval)]
        for tag, pct, *bounds in (
            runs.tag_slices(self.run)["tags", "pass_pct", "low_pct", "high_pct"].head(5).rows()
        ):
            estimates.append(Estimate(tag, pct, (bounds[0], bounds[1]), "neutral"))
        rates = rate_chart(
            "Pass rate, overall and on the weakest tags" if estimates[1:] else "Pass rate", estimates
        )
        versions = [*self.earlier, self.run]
        if self.earlier and self.run.manifest.window:
            trends = time_charts(trend_table([*reversed(self.earlier), self.run]))
        else:
            trends = [trend_chart(versions), *score_trends(versions)] if self.earlier else []
        return [chart for chart in (rates, *trends, *self.notebook_charts()) if chart]

    def details(self, most_cases: int) -> Blocks:
        earlier = self.earlier if most_cases == REPORT_CASES else None
        failed = runs.failed_cases(self.run, most_cases, earlier)
        return [
            fields.fields_table(self.fields),
            failed,
            runs.slice_table(self.run),
            runs.confusion_table(self.run),
        ]

    def method(self) -> Facts:
        facts = [*run_facts(self.run, self.summary), ("Pass rate", PASS_RATE_METHOD)]
        return Facts("Method", facts + [("Scores", scores.SCORE_METHOD)] * bool(self._scores))

    def _rows(self) -> pl.LazyFrame:
        return self.run.scan().sort("position", "repeat")

    def sheets(self) -> Iterator[tuple[str, pl.DataFrame]]:
        yield "Rows", self._rows().select(_COLUMNS).collect()
        yield "Cases", analysis.case_table(self.run)
        verdicts = (
            self._rows().select("case_id", "repeat", "verdicts").filter(pl.col("verdicts").list.len() > 0)
        )
        each = pl.element().struct
        named = pl.col("scores").list.eval(pl.format("{}={}", each.field("name"), each.field("value")))
        yield "Verdicts", verdicts.explode("verdicts").unnest("verdicts").with_columns(named).collect()
        if self._scores:
            yield "Scores", self.scores
        if len(self.fields):
            yield "Fields", self.fields
        if len(slices := runs.tag_slices(self.run)):
            yield "Tags", slices
        if analysis.has_labels(self.run):
            yield "Labels", analysis.class_table(self.run)

    def data(self) -> dict[str, Json]:
        rows = self._rows().select(_COLUMNS).collect().rows(named=True)
        for row in rows:
            for name in _VALUES:
                row[name] = from_text(row[name], row.pop(f"{name}_is_json"))
                if row[name] is ABSENT:
                    del row[name]
            row["metadata"] = from_text(row["metadata"] or "{}", True)
        return {
            "report": "run",
            **run_data(self.run, self.summary),
            "conclusion": str(self.summary),
            "scores": self.scores.rows(named=True),
            "fields": self.fields.rows(named=True),
            "rows": rows,
        }

    def properties(self) -> dict[str, float]:
        return {f"score.{each.name}": each.mean for each in self._scores if each.mean is not None}

    def outcomes(self) -> Iterator[JUnitCase]:
        yield from unfinished_outcomes(self.run, self.summary)
        if self.summary.unchecked == self.summary.total > 0:
            yield JUnitCase("(something was checked)", "error", "Every row is unchecked.")
        for row in self._rows().select(_COLUMNS).collect().iter_rows(named=True):
            name = row["case_id"] + (f" [repeat {row['repeat']}]" if self.run.manifest.repeat > 1 else "")
            shown = (f"{part}: {brief(row[part], 1000)}" for part in _VALUES if row[part] is not None)
            detail = "" if row["status"] == "pass" else "\n".join(shown)
            message = row["error"] or row["reason"] or row["status"]
            yield JUnitCase(name, _PROBLEMS[row["status"]], message, detail, row["latency_ms"])


def unfinished_outcomes(run: StoredRun, summary: Summary) -> Iterator[JUnitCase]:
    """An errored JUnit case if the run has not finished, since its finished rows could all be passes."""
    if warning := runs.unfinished(run, summary):
        problem: Problem = "skipped" if run.stopped_early else "error"
        yield JUnitCase(f"({run.label} finished)", problem, f"{warning.title}. {warning.text}")


def run_facts(run: StoredRun, summary: Summary) -> list[tuple[str, str]]:
    """What was run, on what, and what was checked."""
    manifest = run.manifest
    dataset = f"{run.dataset_name} v{manifest.dataset_version}" if manifest.dataset else "Given directly"
    repeats = f", each {manifest.repeat} times" if manifest.repeat > 1 else ""
    return [
        ("Outputs", origin_of(run, summary)),
        ("Cases", f"{dataset}: {counted(summary.cases, 'case')}{repeats}."),
        ("Checks", "; ".join(check_in_words(brief(check, 300)) for check in manifest.checks[:50]) or "None."),
    ]


def origin_of(run: StoredRun, summary: Summary) -> str:
    """Where a run's outputs came from, in a sentence or two."""
    manifest = run.manifest
    regraded = f"Those of v{manifest.parent}, graded again. " if manifest.kind == "regraded" else ""
    if window := manifest.window:
        times = " to ".join(f"{at:%Y-%m-%d %H:%M}" for at in (window.first_closed_at, window.last_closed_at))
        drawn = f"{manifest.planned:,} of {counted(window.matched, 'execution')} that closed from {times} UTC"
        return f"{regraded}From production: {drawn}. Nothing was executed."
    if manifest.target is None:
        return f"{regraded}Made elsewhere and recorded. Nothing was executed."
    version = "" if manifest.target_version is None else f" version {manifest.target_version}"
    sentences = [
        f"{regraded}From {manifest.target_name}{version}, on Temporal.",
        "Live: every tool really ran." if manifest.live else _held_back(run),
    ]
    if summary.stand_ins:
        sentences.append(f"{counted(summary.stand_ins, 'tool answer')} came from recordings or samples.")
    if models := target_from_spec(manifest.target).models():
        sentences.append(f"Models: {', '.join(f'{model} for {step}' for step, model in models.items())}.")
    if overridden := manifest.overrides.in_use:
        sentences.append(f"Its {' and '.join(overridden)} were overridden for this run.")
    if manifest.has_reuse:
        sentences.append(f"With reuse, {counted(summary.reused_calls, 'model call')} had a stored answer.")
    if manifest.overrides.params:
        sentences.append(f"{'; '.join(runs.override_labels(run))}.")
    return " ".join(sentences)


def _held_back(run: StoredRun) -> str:
    """What a dry run enforced. Code can do anything, and only its model's requests for tools are checked."""
    if (seen := runs.code_seen(run)) is None:
        return "Dry: no tool that writes was run."
    rows, total = seen.rows, seen.total
    said = "Dry: no declared tool that writes was run."
    if not rows:
        return f"{said} No model call of its code was seen, so nothing that the code did was held back."
    return (
        f"{said} Its code was seen to call a model in {rows:,} of {counted(total, 'row')}, and in those "
        "calls requests for tools that are not readonly were held back. Nothing else that the code did was."
    )


def run_data(run: StoredRun, summary: Summary) -> dict[str, Json]:
    """A run's identity, state and totals."""
    named = ("name", "version", "created_at", "kind", "live", "target_name", "target_version", "dataset")
    settings = ("dataset_version", "case_ids", "checks", "output", "repeat")
    return {name: getattr(run.manifest, name) for name in (*named, *settings)} | {
        **run.manifest.overrides.model_dump(),
        "dataset": run.dataset_name,
        "reuse": run.manifest.has_reuse,
        "status": run.status,
        "reason": run.reason,
        "complete": runs.unfinished(run, summary) is None,
        "summary": dataclasses.asdict(summary),
    }
