"""An earlier execution of a stored case, from whose fields its metrics are picked."""

import contextlib
from collections.abc import Iterator
from functools import cached_property

import polars as pl
from msgspec import structs

from orceval_nb.cases import Case
from orceval_nb.core.errors import Error
from orceval_nb.core.secrets import HIDDEN
from orceval_nb.core.trace import StepTrace, ToolCall, Trace
from orceval_nb.core.values import ABSENT, Json, dumps
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators import Evaluator, same
from orceval_nb.grading.fields import Field, fields_of
from orceval_nb.library.dataset import Dataset
from orceval_nb.paths.expressions import select_output
from orceval_nb.store import StoredRun
from orceval_nb.targets.recordings import refused_calls


class Observation:
    """One execution of a case. `source` names it, and its trace's output is the one that is graded.

    `input_hash` is that of the case as it was then.
    """

    def __init__(self, case: Case, trace: Trace, source: str, input_hash: str | None = None) -> None:
        self.case, self.trace, self.source = case, trace, source
        self._input_hash = input_hash or case.input_hash

    @property
    def is_outdated(self) -> bool:
        """Whether the case's input or events have changed since, so that this says nothing of it now."""
        return self._input_hash != self.case.input_hash

    def of(self, case: Case) -> "Observation":
        """The same execution, beside the case as it has been edited."""
        return Observation(case, self.trace, self.source, self._input_hash)

    @cached_property
    def fields(self) -> list[Field]:
        """Every value in the output and in the steps' outputs. `field.to_metric()` makes one a check."""
        return fields_of(self.trace)

    @cached_property
    def steps(self) -> list[str]:
        """The names of the steps that ran."""
        return list(dict.fromkeys(step.name for step in self.trace.steps))

    @cached_property
    def _has_hidden_key(self) -> bool:
        trace = self.trace
        return HIDDEN in dumps([trace.output, [step.output for step in trace.steps], trace.tool_calls])

    def value_at(self, step: str | None, path: str | None) -> Json:
        """The value of a field, or ABSENT."""
        return next((each.value for each in self.fields if each[:2] == (step, path or "$")), ABSENT)

    def path_after_move(self, step: str | None, path: str | None, to: str | None) -> str | None:
        """The path for a metric that moves to another step.

        It keeps its path, unless exactly one other path in that step holds its value.
        """
        value = self.value_at(step, path)
        if value is ABSENT or self.value_at(to, path) is not ABSENT:
            return path
        same_value = [each.path for each in self.fields if each.step == to and same(each.value, value)]
        return path if len(same_value) != 1 else None if same_value == ["$"] else same_value[0]

    def verdict_of(self, metric: Evaluator) -> Verdict | None:
        """A metric's verdict on it, or None if it is outdated, or needs a model, code or a hidden key."""
        if self._has_hidden_key or self.is_outdated:
            return None
        if any(part.models() or part.spec()["kind"] in ("python", "custom") for part in metric.parts()):
            return None
        case, trace = self.case, self.trace
        return metric.check(trace.output, case.expected, None, case.expected_calls, case.input, trace)


def observe(dataset: Dataset, case_id: str) -> Observation | None:
    """The execution that a case came from, else its latest row with any output. None if it never ran.

    One of an earlier input is given only if there is no other.
    """
    outdated = None
    for seen in _observations(dataset, dataset[case_id]):
        if seen.fields and not seen.is_outdated:
            return seen
        outdated = outdated or (seen if seen.fields else None)
    return outdated


def unanswered_calls(dataset: Dataset, case_id: str) -> list[ToolCall]:
    """The calls at which the case's latest dry run ended for want of a recorded answer, if any."""
    for run in _runs_of(dataset):
        if rows := list(run.rows(pl.col("case_id") == case_id)):
            return [call for row in rows for call in refused_calls(row.trace)]
    return []


def fields_of_case(dataset: Dataset, case_id: str) -> list[Field]:
    """The fields that a stored case offers to pick from."""
    if (seen := observe(dataset, case_id)) is None:
        raise Error(f"The case {case_id!r} has no output to pick from yet. Run the dataset once.")
    if seen.is_outdated:
        raise Error(f"The input of {case_id!r} has changed since it last ran. Run the dataset again.")
    return seen.fields


def _observations(dataset: Dataset, case: Case) -> Iterator[Observation]:
    runs = _runs_of(dataset)
    if case.origin:
        trace = _as_trace(case.input, case.origin)
        if runs and (expression := runs[0].manifest.output):
            with contextlib.suppress(Error):  # The case may have come from another flow.
                trace = structs.replace(trace, output=select_output(expression, trace))
        yield Observation(
            case, trace, "the execution that this case came from", case.origin.get("input_hash")
        )
    for run in runs:
        is_its = pl.col("case_id") == case.id
        for row in sorted(run.rows(is_its), key=lambda row: row.repeat):
            then = run.scan().filter(is_its).select(pl.col("input_hash").first()).collect().item()
            output = row.grade.actual_output
            graded = {"status": "failed"} if output is ABSENT else {"output": output}
            yield Observation(case, structs.replace(row.trace, **graded), run.label, then)


def _runs_of(dataset: Dataset) -> list[StoredRun]:
    return [run for run in reversed(dataset.store.runs()) if _is_of(run, dataset)]


def _is_of(run: StoredRun, dataset: Dataset) -> bool:
    manifest = run.manifest
    used = manifest.dataset == dataset.id if dataset.id else manifest.cases_key == dataset.key
    return used and manifest.purpose == "evaluation"


def _as_trace(input: Json, origin: dict[str, Json]) -> Trace:
    # An origin keeps no statuses, and what failed or was disabled has no output.
    steps = tuple(
        StepTrace(step.get("id") or step["name"], step["name"], step.get("kind", ""), output=step["output"])
        for step in origin.get("steps") or ()
        if isinstance(step, dict) and "name" in step and step.get("output") is not None
    )
    output = origin.get("output")
    return Trace(input, output, "failed" if output is None else "completed", steps=steps)
