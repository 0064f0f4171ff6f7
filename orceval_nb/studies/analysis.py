"""Several runs of one evaluation under different settings: the table, the frontier and what to do."""

from collections.abc import Sequence
from functools import cached_property
from typing import Final

import polars as pl

from orceval_nb.analysis.critical import retried_failures
from orceval_nb.analysis.scores.summary import run_scores
from orceval_nb.core.errors import listed
from orceval_nb.core.wording import counted
from orceval_nb.studies.answers import answers
from orceval_nb.studies.choices import Choice
from orceval_nb.studies.hypotheses import StudyTests
from orceval_nb.studies.recommendation import RecommendedChoice, obstacle, recommend

_SCHEMA: Final = pl.Schema(
    dict.fromkeys(("choice", "run"), pl.String())
    | dict.fromkeys(("baseline", "recommended", "frontier"), pl.Boolean())
    | {"cases": pl.Int64()}
    | dict.fromkeys(("pass_pct", "low_pct", "high_pct"), pl.Float64())
    | {"errors": pl.Int64(), "delta_pct": pl.Float64(), "p_adjusted": pl.Float64(), "no_worse": pl.String()}
    | {"critical_failed": pl.Int64()}
    | dict.fromkeys(("avg_score", "tool_calls_pct", "avg_latency_ms"), pl.Float64())
    | dict.fromkeys(("cost_usd", "cost_per_case_usd", "cost_per_pass_usd"), pl.Float64())
    | {"note": pl.String(), "better": pl.String()}
)
_SCORES: Final = pl.Schema(
    dict.fromkeys(("choice", "name"), pl.String())
    | dict.fromkeys(("mean", "delta", "low", "high"), pl.Float64())
    | {"verdict": pl.String(), "decides": pl.Boolean()}
)


class StudyAnalysis(StudyTests):
    """All that a study shows: its table, frontier, recommendation and answers."""

    @cached_property
    def obstacles(self) -> dict[Choice, str | None]:
        """What keeps each candidate from being recommended, or None if nothing does."""
        return {choice: obstacle(self, choice) for choice in self.candidates}

    @cached_property
    def recommendation(self) -> RecommendedChoice:
        """The choice that is shown to meet the goal, or what is missing."""
        return recommend(self, self.obstacles)

    @cached_property
    def answers(self) -> dict[str, str]:
        """Five questions about the smaller model, each answered in a sentence."""
        return answers(self, self.recommendation.choice, self.obstacles)

    @cached_property
    def table(self) -> pl.DataFrame:
        """One record a choice, the baseline first. Null is unknown."""
        points = [
            (self.cost_per_case[c], c.summary.pass_pct or 0)
            if c in self.cost_per_case and c.shares_enough and not c.summary.partial
            else None
            for c in self.choices
        ]
        records = map(self._record, self.choices, on_frontier(points))
        table = pl.DataFrame(list(records), _SCHEMA)
        return table if self.goal == "best" else table.drop("better")

    def _record(self, choice: Choice, frontier: bool) -> dict[str, object]:
        summary, (right, checked) = choice.summary, choice.tool_calls
        low, high = summary.interval or (None, None)
        critical = choice.cases.filter("critical")
        cost = summary.cost_usd
        # One that was dropped early ran too few cases to compare, but what they cost is known.
        own_cost = choice.costs["cost_usd"].mean() if summary.partial and choice.is_priced else None
        return {
            "choice": choice.label,
            "run": choice.run.label,
            "baseline": choice is self.baseline,
            "recommended": choice is self.recommendation.choice,
            "frontier": frontier,
            "cases": summary.cases,
            "pass_pct": summary.pass_pct,
            "low_pct": low,
            "high_pct": high,
            "errors": summary.errors,
            "delta_pct": None if choice is self.baseline else choice.comparison.delta_pct,
            "p_adjusted": self.p_adjusted.get(choice),
            "no_worse": self.no_worse(choice),
            "critical_failed": (critical["passed"] < critical["repeats"]).sum() if len(critical) else None,
            "avg_score": summary.avg_score,
            "tool_calls_pct": 100 * right / checked if checked else None,
            "avg_latency_ms": summary.avg_latency_ms,
            "cost_usd": cost,
            "cost_per_case_usd": self.cost_per_case.get(choice, own_cost),
            "cost_per_pass_usd": cost / summary.passed if cost is not None and summary.passed else None,
            "note": self.obstacles.get(choice),
            "better": self.better(choice),
        }

    @cached_property
    def scores(self) -> pl.DataFrame:
        """A record a choice and score: its `mean`, and its `delta`, `low`, `high` and `verdict`."""
        own = [(score.name, score.mean, score.decides) for score in run_scores(self.baseline.run)]
        kinds = {"name": pl.String, "mean": pl.Float64, "decides": pl.Boolean}
        tables = [pl.DataFrame(own, kinds, orient="row"), *(c.comparison.scores_pl for c in self.candidates)]
        named = (t.with_columns(choice=pl.lit(c.label)) for c, t in zip(self.choices, tables, strict=True))
        return pl.concat([pl.DataFrame(schema=_SCORES), *named], how="diagonal").select(_SCORES.names())

    @property
    def frontier(self) -> pl.DataFrame:
        """The choices that no other beats on both cost and pass rate, cheapest first."""
        return self.table.filter("frontier").sort("cost_per_case_usd")

    @cached_property
    def grid(self) -> pl.DataFrame:
        """A record a case and choice: case_id, choice, passed, errors, repeats, pass_pct, critical, tags."""
        rate = (100 * pl.col("passed") / pl.col("repeats")).alias("pass_pct")
        cases = pl.concat(choice.cases.with_columns(choice=pl.lit(choice.label)) for choice in self.choices)
        return cases.select("case_id", "choice", "passed", "errors", "repeats", rate, "critical", "tags")

    @cached_property
    def cost_excluded(self) -> list[str]:
        """The cases that the comparison of costs leaves out, because a choice errored or lacks them."""
        return (
            self.baseline.cases.join(self._cost_cases, on="case_id", how="anti")["case_id"].sort().to_list()
        )

    @cached_property
    def notes(self) -> list[str]:
        """What to bear in mind when reading the table."""
        notes = []
        if self.searched:
            notes.append(
                f"The search tests its finalists on the {counted(len(self.searched.held_out), 'case')} that "
                "did not pick them. The other choices ran on fewer cases, so their figures are rough."
            )
        elif partial := [choice.label for choice in self.choices if choice.summary.partial]:
            notes.append(f"Not every row has finished for {listed(partial)}.")
        if retried := [c.label for c in self.candidates if len(retried_failures(c.run, as_evidence=True))]:
            notes.append(
                f"Some rows of {listed(retried)} failed before passing on a retry. They count as failures "
                "against the baseline, unless the run that failed is set aside with a reason."
            )
        if unpriced := [c.label for c in self.choices if not c.costs.is_empty() and not c.is_priced]:
            notes.append(f"The cost is unknown for {listed(unpriced)}, so it is off the frontier.")
        if self.cost_per_case and self.cost_excluded:
            notes.append(
                f"Costs are compared on {counted(len(self._cost_cases), 'shared case')}. "
                f"Left out, because a choice errored on them or lacks them: {listed(self.cost_excluded)}."
            )
        return notes


def on_frontier(points: Sequence[tuple[float, float] | None]) -> list[bool]:
    """Whether each (cost, quality) is on the Pareto frontier. One with a None never is."""
    known = [point for point in points if point is not None]
    return [
        point is not None
        and not any(other != point and other[0] <= point[0] and other[1] >= point[1] for other in known)
        for point in points
    ]
