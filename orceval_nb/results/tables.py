"""What can be read from a run: its totals and its tables."""

from typing import TYPE_CHECKING

import polars as pl
from msgspec import structs

from orceval_nb.analysis import summary
from orceval_nb.analysis.fields import field_table
from orceval_nb.analysis.observed import Observed, models_in, observed_in, paid_among
from orceval_nb.analysis.scores.summary import run_scores, score_table, with_scores
from orceval_nb.cases import Case
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.values import loads
from orceval_nb.results.info import RunInfo
from orceval_nb.running.context import Context
from orceval_nb.running.retrying import Retriable, held_back
from orceval_nb.running.writes import WriteRecord
from orceval_nb.store import StoredRun
from orceval_nb.store.manifest import Totals
from orceval_nb.store.model_calls import table_of_calls

if TYPE_CHECKING:
    import pandas as pd

    from orceval_nb.analysis.browsing import Browser

_VALUES = ("input", "expected", "actual_output")
_ROW_COLUMNS = (
    *("case_id", "repeat", "status", *_VALUES, "reason", "error", "score", "tags", "critical"),
    *("response_length", "started_at", "latency_ms", "wait_ms", "overhead_ms", "queued_ms"),
    *("prompt_tokens", "completion_tokens", "total_tokens", "cost_usd", "judge_cost_usd"),
    *("stand_ins", "workflow_id", "url"),
)


class Results(RunInfo):
    """The rows of a run so far. Each table `x` is pandas, and `x_pl` is its polars form."""

    cases = AsPandas("A line a case: how many of its `repeats` `passed`, and its `consistency`.")
    verdicts = AsPandas("A line for each check of each row. `actual` and `expected` are JSON text.")
    scores = AsPandas("A line a score: its `mean` over cases, from `low` to `high`, and the rows `scored`.")
    fields = AsPandas("For `oe.Fields`: how often each field was right, wrong, missing or invented.")
    steps = AsPandas("A line for each pass through each step. `input` and `output` are JSON text.")
    tool_calls = AsPandas("A line for each tool call. `arguments` and `result` are JSON text.")
    model_calls = AsPandas("A line for each model call, judges' too. `messages` and `reply` are JSON text.")
    confusion = AsPandas("For outputs that are labels: how many rows had each expected and predicted label.")
    classes = AsPandas("For outputs that are labels: each label's precision and recall.")

    def __init__(self, context: Context, stored: StoredRun) -> None:
        super().__init__(context, stored)
        self._final_summary: summary.Summary | None = None

    @property
    def totals(self) -> Totals:
        """How many `rows` have finished, `passed`, `failed` and so on. It is quicker than `summary`."""
        return self.stored.totals

    @property
    def summary(self) -> summary.Summary:
        """The totals over the finished rows. None stands for unknown."""
        if self._final_summary:
            return self._final_summary
        is_final = self.status == "done"
        totals = summary.summarize(self.stored)
        self._final_summary = totals if is_final else None
        return totals

    @property
    def observed(self) -> Observed:
        """The `models` that its target's own code asked for, and the `tools` called, in its first rows."""
        return observed_in(self.stored, self.target) if self.target else Observed([], [])

    @property
    def retriable(self) -> Retriable:
        """The errored rows that `retry_errors` would have `executed` or `regraded`, and those `held_back`."""
        record = WriteRecord(self.context.store, structs.replace(self.stored.manifest, repeats_writes=False))
        return Retriable.of(self.stored, held_back(self.stored, record, released=False))

    @property
    def paid_models(self) -> list[str]:
        """The models that it names or was seen to call, its judges' too, but for the stand-ins."""
        metrics = {metric for case in self.stored.cases() for metric in case.metrics}
        return paid_among(models_in(self.stored).union(*(each.models() for each in metrics)))

    def case(self, case_id: str) -> Case:
        """One case as the run saw it."""
        return self.stored.case(case_id)

    def scan(self) -> pl.LazyFrame:
        """Every stored column of the rows, in order, as a lazy polars frame."""
        return self.stored.scan().sort("position", "repeat")

    @property
    def rows_pl(self) -> pl.DataFrame:
        """The polars form of `rows`. A value that is not text is JSON, and its `_is_json` column is set."""
        columns = [*_ROW_COLUMNS, *(f"{name}_is_json" for name in _VALUES), "metadata"]
        return self.scan().select(columns).collect()

    @property
    def rows(self) -> "pd.DataFrame":
        """A line for each case at each repeat, in order, with the dataset's other columns last."""
        import pandas as pd

        table = self.rows_pl
        frame = table.select(_ROW_COLUMNS).with_columns(tags=None).to_pandas()
        frame["tags"] = pd.Series(table["tags"].to_list(), dtype=object)
        for name in _VALUES:
            if table[f"{name}_is_json"].any():
                pairs = table.select(name, f"{name}_is_json").iter_rows()
                frame[name] = pd.Series(
                    [loads(text) if is_json else text for text, is_json in pairs], dtype=object
                )
        if table["metadata"].count():
            others = pd.DataFrame([loads(text or "{}") for text in table["metadata"]], dtype=object)
            frame = frame.join(others.rename(columns={name: f"{name}_dataset" for name in _ROW_COLUMNS}))
        return frame

    def _nested(self, column: str) -> pl.DataFrame:
        rows = self.scan().filter(pl.col(column).list.len() > 0)
        return rows.select("case_id", "repeat", column).explode(column).unnest(column).collect()

    @property
    def verdicts_pl(self) -> pl.DataFrame:
        """The polars form of `verdicts`."""
        return self._nested("verdicts")

    @property
    def scores_pl(self) -> pl.DataFrame:
        """The polars form of `scores`."""
        return score_table(run_scores(self.stored))

    @property
    def fields_pl(self) -> pl.DataFrame:
        """The polars form of `fields`."""
        return field_table(self.stored)

    @property
    def steps_pl(self) -> pl.DataFrame:
        """The polars form of `steps`."""
        return self._nested("steps").drop("former_names", "used_model")

    @property
    def tool_calls_pl(self) -> pl.DataFrame:
        """The polars form of `tool_calls`."""
        return self._nested("tool_calls")

    @property
    def model_calls_pl(self) -> pl.DataFrame:
        """The polars form of `model_calls`."""
        return table_of_calls(self.scan())

    @property
    def cases_pl(self) -> pl.DataFrame:
        """The polars form of `cases`."""
        return summary.case_table(self.stored)

    @property
    def confusion_pl(self) -> pl.DataFrame:
        """The polars form of `confusion`."""
        return summary.confusion(self.stored)

    @property
    def classes_pl(self) -> pl.DataFrame:
        """The polars form of `classes`."""
        return summary.class_table(self.stored)

    def slices_pl(self, by: str = "tags") -> pl.DataFrame:
        """The polars form of `slices`."""
        return with_scores(summary.slices(self.stored, by), self.stored, by)

    def slices(self, by: str = "tags") -> "pd.DataFrame":
        """The pass rate, its interval and each mean score, for each tag or each value of another column."""
        return self.slices_pl(by).to_pandas()

    def browse(self) -> "Browser":
        """The cases a page at a time, filtered, sorted and searched, for a run too large to load whole."""
        from orceval_nb.analysis.browsing import Browser

        return Browser(self.stored)

    def pass_at(self, k: int) -> float:
        """pass@k: the chance that at least one of k tries of a case passes, from 0 to 1."""
        return summary.pass_at(self.stored, k)

    def pass_hat(self, k: int) -> float:
        """pass^k: the chance that all of k tries of a case pass, from 0 to 1."""
        return summary.pass_hat(self.stored, k)
