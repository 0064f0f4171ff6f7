"""A comparison as a display and as a report."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

import polars as pl

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.headline import standing_outcomes
from orceval_nb.analysis.fields import field_changes
from orceval_nb.analysis.summary import summarize
from orceval_nb.core.values import Json
from orceval_nb.views import comparisons, fields, runs, scores
from orceval_nb.views.blocks import Banner, Chips, Facts, Header, Pill
from orceval_nb.views.flows import flow_changes
from orceval_nb.views.junit import VERDICT_PROBLEMS, JUnitCase
from orceval_nb.views.pages.caveats import critical_doubts, run_caveats
from orceval_nb.views.pages.page import Blocks, Page
from orceval_nb.views.pages.run import PASS_RATE_METHOD, run_data, run_facts, unfinished_outcomes

if TYPE_CHECKING:
    from orceval_nb.views.plotting import Figure

_VERDICT_METHOD: Final = (
    "{} The test is {}, two-sided at the 5% level. A target's own error is a failure. A verdict stands "
    "only if it would hold however the other errored and unfinished rows had turned out."
)
_PAIRED: Final = "Cases are matched by id, and only those that both runs tested in the same way count."
_UNPAIRED: Final = (
    "The runs have different cases, so they are two samples.",
    "Fisher's exact test, unpaired",
)
_FIXED_TEST: Final = "McNemar's exact test, extended to pass fractions where there are repeats"
_SEQUENTIAL_TEST: Final = "a sequential test of the cases in a random order, valid wherever the run stops"


class ComparisonPage(Page):
    """A candidate run against a baseline."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        both = {"baseline": comparison.baseline, "candidate": comparison.candidate}
        self.sides = {role: (run, summarize(run)) for role, run in both.items()}

    @cached_property
    def _fields(self) -> pl.DataFrame:
        return field_changes(self.comparison)

    def header(self) -> Header:
        moved: list[str | Pill] = [*comparisons.moved_params(self.comparison)]
        return Header(self.comparison.candidate.label, f"against {self.comparison.baseline.label}", moved)

    def conclusion(self) -> Banner:
        return comparisons.compare_banner(self.comparison)

    def caveats(self) -> list[str]:
        found = run_caveats([(run.label, run, summary) for run, summary in self.sides.values()])
        comparison, candidate = self.comparison, self.comparison.candidate
        doubts = critical_doubts(candidate.label, candidate, comparison.critical_ids)
        return [*comparisons.critical_caveats(comparison), *doubts, *found]

    def figures(self) -> Blocks:
        sides = self.sides.values()
        return [
            *(runs.unfinished(*side) for side in sides),
            comparisons.confirmation_table(self.comparison),
            comparisons.compare_stats(self.comparison),
            Chips({run.label: runs.run_labels(run, summary) for run, summary in sides}),
            scores.moves_table(self.comparison.scores_pl),
        ]

    def charts(self) -> list["Figure"]:
        from orceval_nb.views.charts import Estimate, difference_chart, rate_chart
        from orceval_nb.views.score_charts import spread_charts

        estimates = [
            Estimate(run.label, summary.pass_pct, summary.interval, tone)
            for (run, summary), tone in zip(self.sides.values(), ("neutral", "info"), strict=True)
        ]
        charts = rate_chart("Each run, on all its cases", estimates), difference_chart(self.comparison)
        pairs = self.comparison.score_changes.pairs
        spreads = {
            self.comparison.baseline.label: [before for _, before in pairs],
            self.comparison.candidate.label: [now for now, _ in pairs],
        }
        return [chart for chart in charts if chart] + spread_charts(spreads)

    def details(self, most_cases: int) -> Blocks:
        return [
            flow_changes(self.comparison.flow_changes),
            fields.changed_fields_table(self._fields),
            comparisons.changed_cases(self.comparison, "regressed", most_cases),
            comparisons.changed_cases(self.comparison, "improved", most_cases),
            comparisons.changed_cases(self.comparison, "unknown", most_cases),
            comparisons.metric_table(self.comparison),
            comparisons.left_out(self.comparison, most_cases),
        ]

    def method(self) -> Facts:
        facts = [
            (
                f"{role.title()}: {run.label}",
                " ".join(f"{name}: {text}" for name, text in run_facts(run, summary)),
            )
            for role, (run, summary) in self.sides.items()
        ]
        test = _FIXED_TEST if self.comparison.look == "fixed" else _SEQUENTIAL_TEST
        how = (_PAIRED, test) if self.comparison.paired else _UNPAIRED
        facts += [("Verdict", _VERDICT_METHOD.format(*how)), ("Pass rate", PASS_RATE_METHOD)]
        return Facts(
            "Method", facts + [("Scores", scores.CHANGE_METHOD)] * bool(len(self.comparison.scores_pl))
        )

    def sheets(self) -> Iterator[tuple[str, pl.DataFrame]]:
        comparison = self.comparison
        case_id, outcomes = pl.col("case_id"), standing_outcomes(comparison.confirmed())
        confirmed = case_id.replace_strict(outcomes, default=None, return_dtype=pl.String)
        cases = comparison.table.with_columns(critical=case_id.is_in(comparison.critical_ids))
        yield "Cases", cases.with_columns(confirmed=confirmed) if outcomes else cases
        if (reruns := comparisons.confirmed_cases(comparison)) is not None:
            yield "Reruns", reruns
        moved = comparison.moved_cases()
        yield "Regressed", moved["regressed"].sort(~pl.col("critical"), maintain_order=True)
        yield "Improved", moved["improved"]
        if len(moved["unknown"]):
            yield "Unknown", moved["unknown"]
        if len(comparison.scores_pl):
            yield "Scores", comparison.scores_pl
        if len(self._fields):
            yield "Fields", self._fields
        yield "Checks", comparison.metrics_pl
        yield "Latency and cost", comparison.usage_pl

    def data(self) -> dict[str, Json]:
        comparison = self.comparison
        findings = ("verdict", "conclusion", "delta_pct", "interval", "p_value", "counts", "paired")
        tables = ("regressed", "improved", "scores", "metrics", "usage", "cases")
        return {
            "report": "comparison",
            **{name: getattr(comparison, name) for name in findings},
            "critical_regressed": comparison.critical_regressed,
            "confirmations": [
                {"complete": each.is_finished, "cases": each.cases.rows(named=True)}
                for each in comparison.confirmed()
            ],
            **{role: run_data(*side) for role, side in self.sides.items()},
            "fields": self._fields.rows(named=True),
            "flow_changes": [change._asdict() for change in comparison.flow_changes],
            "outside_changes": [change._asdict() for change in comparison.outside_changes],
            **{name: getattr(comparison, f"{name}_pl").rows(named=True) for name in tables},
        }

    def outcomes(self) -> Iterator[JUnitCase]:
        comparison = self.comparison
        for side in self.sides.values():
            yield from unfinished_outcomes(*side)
        problem = (
            VERDICT_PROBLEMS[comparison.verdict] if comparison.compared or not comparison.paired else "error"
        )
        if comparison.critical_regressed:
            yield JUnitCase("(critical cases)", "failure", comparison.critical_in_words())
        yield JUnitCase("(verdict)", problem, comparison.conclusion)
        yield from scores.move_outcomes(comparison.scores_pl)
        if not comparison.paired:
            return
        reasons = dict(comparison.regressed_pl.select("case_id", "reason").rows())
        for case in comparison.counted_table.iter_rows(named=True):
            yield _outcome(case, reasons.get(case["case_id"]) or "")


def _outcome(case: dict[str, Any], reason: str) -> JUnitCase:
    name, change = case["case_id"], case["change"].replace("_", " ")
    passes = f"{case['passed']} of {case['repeats']} passed"
    if case["errors"]:
        return JUnitCase(name, "error", f"{change}: {case['errors']} of {case['repeats']} errored", reason)
    if change == "regressed":
        before = f"{case['baseline_passed']} of {case['baseline_repeats']}"
        return JUnitCase(name, "failure", f"regressed: {passes}, against {before} before", reason)
    if case["repeats"] and case["passed"] == case["repeats"]:
        return JUnitCase(name, None)
    return JUnitCase(name, "skipped", f"{change}: {passes}" if case["repeats"] else change)
