"""A study as a display and as a report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

import polars as pl

from orceval_nb.analysis.critical import retried_failures
from orceval_nb.core.errors import listed
from orceval_nb.core.values import Json
from orceval_nb.core.wording import counted
from orceval_nb.studies import display
from orceval_nb.studies.analysis import StudyAnalysis
from orceval_nb.views import runs, scores
from orceval_nb.views.blocks import Banner, Facts, Header
from orceval_nb.views.junit import JUnitCase, Problem
from orceval_nb.views.pages.caveats import critical_doubts, run_caveats
from orceval_nb.views.pages.page import Blocks, Page
from orceval_nb.views.pages.run import PASS_RATE_METHOD, run_data, run_facts, unfinished_outcomes

if TYPE_CHECKING:
    from orceval_nb.views.plotting import Figure

_PROBLEMS: Final[dict[str, Problem]] = {"yes": None, "no": "failure", "inconclusive": "skipped"}
# Each choice has its own overrides, reused calls and finished cases.
_OF_THE_BASELINE: Final = {"Outputs": "Its outputs", "Cases": "Its cases"}
_RULE_FOR_BEST: Final = (
    "Of the choices that are shown to beat the baseline, the one with the highest pass rate: the test of a "
    "comparison, on the same cases at the 5% level, corrected for the number of candidates (Holm)."
)
_RULE: Final = (
    "The cheapest choice that is shown to be no worse than the baseline within the margin: a one-sided test "
    "on the same cases at the 5% level, corrected for the number of candidates (Holm). A choice whose cost "
    "is unknown is never the cheapest. Nor is one chosen whose deciding score is shown to have fallen, and "
    "by more than the margin."
)


class StudyPage(Page):
    """One evaluation under several choices of models and params."""

    def __init__(self, study: StudyAnalysis, spend: str = "") -> None:
        self.study, self._spend = study, spend

    def header(self) -> Header:
        study = self.study
        manifest, finished = study.baseline.run.manifest, study.baseline.summary.cases
        cases = counted(manifest.planned // manifest.repeat, "case") if study.baseline.summary.partial else ""
        labels = [counted(len(study.choices), "choice"), cases or counted(finished, "case")]
        kinds = dict.fromkeys(runs.kind_of(choice.run) for choice in study.choices)
        if any(choice.run.manifest.has_reuse for choice in study.choices):
            kinds[f"reuse: {counted(sum(c.summary.reused_calls for c in study.choices), 'call')} reused"] = (
                None
            )
        labels.append("goal: best" if study.goal == "best" else f"margin {study.margin_pct:g} points")
        return Header(
            study.name,
            "sweep" if study.params[study.baseline] else "model study",
            [*labels, *kinds],
            self._spend,
        )

    def conclusion(self) -> Banner:
        study, found = self.study, display.recommendation(self.study)
        kept = study.recommendation.choice or study.baseline
        critical = kept.cases.filter("critical")
        failed = critical.filter(pl.col("passed") < pl.col("repeats"))["case_id"]
        if len(failed):
            said = f"{counted(len(failed), 'critical case')} did not pass with {kept.label}"
            return Banner("warn", f"{found.title}. {said}", f"{said}: {listed(failed)}.\n{found.text}")
        if len(critical) and not retried_failures(kept.run)["critical"].any():
            said = f"Every critical case that ran passed with {kept.label}."
            return Banner(found.status, found.title, f"{found.text}\n{said}")
        return found

    def caveats(self) -> list[str]:
        study = self.study
        broken = [
            f"{counted(len(ids), 'critical case')} regressed with {choice.label}: {listed(ids)}."
            for choice in study.tests
            if (ids := choice.critical_ids("broken"))
        ]
        kept = study.recommendation.choice or study.baseline
        doubts = critical_doubts(kept.label, kept.run)
        return [
            *doubts,
            *broken,
            *run_caveats([(each.label, each.run, each.summary) for each in study.choices]),
        ]

    def figures(self) -> Blocks:
        return [
            display.study_notes(self.study),
            display.study_table(self.study),
            display.choice_notes(self.study),
            scores.choice_table(self.study.scores),
        ]

    def charts(self) -> list["Figure"]:
        from orceval_nb.studies.charts import param_charts
        from orceval_nb.views.charts import estimate_of, frontier_chart, rate_chart

        rates = rate_chart("Pass rate", list(map(estimate_of, self.study.table.iter_rows(named=True))))
        return [chart for chart in (rates, frontier_chart(self.study), *param_charts(self.study)) if chart]

    def details(self, most_cases: int) -> Blocks:
        grid = display.case_grid(self.study, most_cases)
        return [display.study_answers(self.study), grid, grid and display.grid_key(self.study)]

    def method(self) -> Facts:
        baseline = self.study.baseline
        margin = f"A loss of under {self.study.margin_pct:g} points of pass rate is accepted."
        facts = run_facts(baseline.run, baseline.summary)
        rule = [("Margin", margin), ("Recommendation", _RULE)]
        return Facts(
            "Method",
            [
                ("Baseline", baseline.label),
                *((_OF_THE_BASELINE.get(name, name), text) for name, text in facts),
                ("Runs", ", ".join(choice.run.label for choice in self.study.choices)),
                *([("Recommendation", _RULE_FOR_BEST)] if self.study.goal == "best" else rule),
                ("Pass rate", PASS_RATE_METHOD),
            ],
        )

    def sheets(self) -> Iterator[tuple[str, pl.DataFrame]]:
        yield "Choices", self.study.table
        if len(self.study.scores):
            yield "Scores", self.study.scores
        yield "Cases", self.study.grid
        yield (
            "Questions",
            pl.DataFrame(list(self.study.answers.items()), ["question", "answer"], orient="row"),
        )

    def data(self) -> dict[str, Json]:
        study = self.study
        found = study.recommendation
        return {
            "report": "study",
            "name": study.name,
            "goal": study.goal,
            "margin_pct": study.margin_pct,
            "recommended": found.choice.label if found.choice else None,
            "conclusion": str(found),
            "notes": study.notes,
            "answers": study.answers,
            "choices": study.table.rows(named=True),
            "scores": study.scores.rows(named=True),
            "runs": [run_data(choice.run, choice.summary) for choice in study.choices],
        }

    def outcomes(self) -> Iterator[JUnitCase]:
        study = self.study
        for choice in study.choices:
            yield from unfinished_outcomes(choice.run, choice.summary)
        test, claim = (
            "no_worse",
            f"is no worse than {study.baseline.label} within {study.margin_pct:g} points",
        )
        if study.goal == "best":
            test, claim = "better", f"is better than {study.baseline.label}"
        for label, answer, note in study.table.filter(~pl.col("baseline"))["choice", test, "note"].rows():
            yield JUnitCase(f"{label} {claim}", _PROBLEMS[answer], note or answer)
