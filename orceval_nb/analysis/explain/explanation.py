"""Why a case did not pass: its likely cause and the evidence, with no model call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

import polars as pl

from orceval_nb.analysis.compare.requests import outside_changes
from orceval_nb.analysis.explain.causes import Diagnosis, Evidence, diagnose, last_same_pass
from orceval_nb.analysis.explain.history import histories, records
from orceval_nb.analysis.tool_calls import paired_calls
from orceval_nb.core.errors import NotFound
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import ABSENT, shown
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators import Fields, Retrieval, differences, same

if TYPE_CHECKING:
    from orceval_nb.cases.case import Case
    from orceval_nb.evaluators import Difference
    from orceval_nb.store import Row, StoredRun

_MOST_SHOWN: Final = 10


@dataclass(frozen=True, repr=False)
class Explanation:
    """The likely cause of one case's result, and the evidence from one of its rows."""

    case_id: str
    cause: str
    """regression, stale_expectation, dead_path, step_skipped, flaky, execution_error, evaluator_error,
    changed_check, outside_change, retrieval_miss, wrong_answer, tool_call_mismatch, never_passed,
    unchecked or passed."""
    detail: str
    """What it shares with other failures of this cause, such as the step or the path."""
    text: str
    suggestion: str
    repeat: int
    """The row that the evidence comes from."""
    error: str | None
    failing: list[Verdict]
    differences: list["Difference"]
    """The output against the case's expectation."""
    missing_calls: list[ToolCall]
    extra_calls: list[ToolCall]
    row: "Row"

    def __repr__(self) -> str:
        lines = [
            f"{verdict.name}: {verdict.reason}" for verdict in self.failing if verdict.reason not in self.text
        ]
        said, said_paths = "\n".join([self.text, *lines]), {"$", *(verdict.path for verdict in self.failing)}
        lines += [str(gap) for gap in self.differences if gap.path not in said_paths and str(gap) not in said]
        for kind, calls in (("Missing", self.missing_calls), ("Extra", self.extra_calls)):
            lines += [f"{kind} call: {call['name']} {shown(call.get('arguments', {}))}" for call in calls]
        if len(lines) > _MOST_SHOWN:
            lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN} more"]
        head = f"Case {self.case_id!r}: {self.cause}. {self.text}"
        return "\n".join([head, *(f"- {line}" for line in lines), self.suggestion]).rstrip()


def explain(run: "StoredRun", case_id: str, earlier: Sequence["StoredRun"] = ()) -> Explanation:
    """Explain one case. `earlier` holds the evaluation's earlier versions, newest first."""
    case_id = str(case_id)
    if not (found := explanations(run, [run.case(case_id)], earlier)):
        raise NotFound(f"{run.label} has no row of the case {case_id!r}.")
    return found[case_id]


def explanations(
    run: "StoredRun", cases: list["Case"], earlier: Sequence["StoredRun"]
) -> dict[str, Explanation]:
    """Explain several cases, by id, for about the cost of one."""
    return {evidence.row.case_id: _explanation_of(evidence) for evidence in _evidence_of(run, cases, earlier)}


def _explanation_of(evidence: Evidence) -> Explanation:
    case, grade = evidence.case, evidence.row.grade
    # These have their own rules, by which a difference of order or of shape may be no fault.
    own = [each for each in grade.verdicts if each.kind in (Retrieval.kind, Fields.kind)]
    is_taken = any(same(each.expected, case.expected) for each in own)
    has_answer = case.expected is not ABSENT and not case.metrics_only and not is_taken
    is_compared = grade.status == "fail" and has_answer
    return Explanation(
        evidence.row.case_id,
        *diagnose(evidence),
        evidence.row.repeat,
        grade.error,
        evidence.failing,
        differences(grade.actual_output, case.expected) if is_compared else [],
        *_mismatched_calls(evidence),
        evidence.row,
    )


def failures(run: "StoredRun", earlier: Sequence["StoredRun"] = ()) -> pl.DataFrame:
    """One record for each case that did not always pass, grouped by cause, the largest group first.

    The columns are cause, detail, alike (the cases with this cause and detail), case_id, critical, text
    and suggestion.
    """
    ids = set(run.scan().filter(pl.col("status") != "pass").select("case_id").collect()["case_id"])
    cases = [case for case in run.cases() if case.id in ids]
    places = {case.id: place for place, case in enumerate(cases)}
    found = [
        (places[evidence.case.id], evidence.case.id, evidence.case.critical, *diagnose(evidence))
        for evidence in _evidence_of(run, cases, earlier)
    ]
    schema = {"place": pl.Int64, "case_id": pl.String, "critical": pl.Boolean}
    table = pl.DataFrame(found, schema | dict.fromkeys(Diagnosis._fields, pl.String), orient="row")
    table = table.with_columns(alike=pl.len().over("cause", "detail").cast(pl.Int64))
    size = pl.len().over("cause").cast(pl.Int64)
    table = table.sort(-size, "cause", -pl.col("alike"), "detail", "place")
    return table.select("cause", "detail", "alike", "case_id", "critical", "text", "suggestion")


def _evidence_of(run: "StoredRun", cases: list["Case"], earlier: Sequence["StoredRun"]) -> Iterator[Evidence]:
    by_id = {str(case.id): case for case in cases}
    now = records(run, list(by_id))
    past = histories(now, earlier)
    lasts = {case_id: last.run for case_id in now if (last := last_same_pass(now[case_id], past[case_id]))}
    outside = {
        change.case_id: change
        for old in earlier
        for change in outside_changes(old, run, [case_id for case_id in lasts if lasts[case_id] is old])
    }
    for row in run.rows_among(list(now)):
        if row.repeat == now[case_id := row.case_id].repeat:
            yield Evidence(by_id[case_id], row, now[case_id], past[case_id], outside.get(case_id))


def _mismatched_calls(evidence: Evidence) -> tuple[list[ToolCall], list[ToolCall]]:
    paired = paired_calls(evidence.now.run, evidence.row, evidence.case)
    if paired is None or paired.verdict.status == "pass":
        return [], []
    return paired.pairing.missing, paired.pairing.extra
