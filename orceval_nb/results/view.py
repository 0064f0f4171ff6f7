"""A run's page, with the parts that the workbench and the command line show on their own."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from markupsafe import Markup
from msgspec import structs

from orceval_nb.analysis.explain.explanation import Explanation
from orceval_nb.analysis.summary import Summary
from orceval_nb.cases import Case
from orceval_nb.core.spelling import plainly
from orceval_nb.core.trace import StepTrace
from orceval_nb.core.verdict import Grade
from orceval_nb.results.tables import Results
from orceval_nb.store import Row, StoredRun
from orceval_nb.views import fields, runs, scores
from orceval_nb.views.blocks import Banner, Chips, Table
from orceval_nb.views.markup import stack
from orceval_nb.views.pages.run import RunPage, origin_of
from orceval_nb.views.rows import row_detail, row_evidence, row_header

if TYPE_CHECKING:
    from orceval_nb.views.plotting import Figure

Errored = TypeVar("Errored", StepTrace, Grade)


def _reworded(part: Errored) -> Errored:
    return structs.replace(part, error=part.error and plainly(part.error))


class RunView(RunPage):
    """The page of a `Run`. It reads no rows until a part is asked for."""

    def __init__(self, results: Results, earlier: Sequence[StoredRun]) -> None:
        self._results, self.run, self.earlier = results, results.stored, earlier

    @functools.cached_property
    def summary(self) -> Summary:  # type: ignore[override]
        """The totals, read once so that all parts agree while the run goes on."""
        return self._results.summary

    def origin(self) -> str:
        """Where the outputs came from, in a sentence or two."""
        return origin_of(self.run, self.summary)

    def unfinished(self) -> Banner | None:
        """A warning, if rows are missing."""
        return runs.unfinished(self.run, self.summary)

    def checks(self) -> Chips:
        """What was run, on which cases, and what the rows were checked for."""
        return Chips({**runs.subject(self.run).groups, **runs.checks(self.run).groups})

    @property
    def score_names(self) -> list[str]:
        """The scores that its evaluators gave."""
        return [score.name for score in self._scores if score.evaluator]

    def breakdown(self) -> list[Table]:
        """The tables of scores, by field, by tag and by label, where the run has any."""
        tables = (
            scores.mean_table(self.scores),
            fields.fields_table(self.fields),
            runs.slice_table(self.run),
            runs.confusion_table(self.run),
        )
        return [table for table in tables if table]

    def row_charts(self) -> list["Figure"]:
        """Each row's latency and cost, where they are known."""
        from orceval_nb.views.charts import row_charts

        return row_charts(self.run)

    def spread_charts(self) -> list["Figure"]:
        """How the cases spread over each score."""
        from orceval_nb.views.score_charts import spread_charts

        return spread_charts({self.run.label: self._scores})

    def row(self, case_id: str, repeat: int = 1, explanation: Explanation | None = None) -> Markup:
        """One row in detail."""
        return row_detail(self.run, case_id, repeat, explanation)

    def evidence(self, row: Row, case: Case, explanation: Explanation | None = None) -> Markup:
        """A row that has been read, in detail but for its model calls, which may be hundreds.

        Its advice is in a screen's words.
        """
        if row.grade.error:
            steps = tuple(map(_reworded, row.trace.steps))
            calls = row.trace.tool_calls and [
                call | {"error": plainly(call["error"])} if "error" in call else call
                for call in row.trace.tool_calls
            ]
            trace = structs.replace(row.trace, steps=steps, tool_calls=calls)
            row = structs.replace(row, trace=trace, grade=_reworded(row.grade))
        if explanation:
            text = plainly(explanation.text) if explanation.error else explanation.text
            explanation = dataclasses.replace(
                explanation, text=text, suggestion=plainly(explanation.suggestion)
            )
        detail = row_evidence(self.run, row, case, explanation, with_model_calls=False)
        return stack([row_header(self.run, row, case), detail])

    def trends(self, most: int) -> list["Figure"]:
        """Charts of the pass rate and the scores over the latest `most` versions, or windows of time."""
        from orceval_nb.analysis.trend import trend_table
        from orceval_nb.views.charts import trend_chart
        from orceval_nb.views.score_charts import score_trends
        from orceval_nb.views.trends import time_charts

        versions = self._results.context.store.runs(self._results.name)[-most:]
        if self.run.manifest.window:
            return time_charts(trend_table(versions))
        return list(filter(None, [trend_chart(versions), *score_trends(versions)]))
