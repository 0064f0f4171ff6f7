"""A row of a run, and its way to and from the record that stores it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from orceval_nb.cases.case import Case
from orceval_nb.core.chat import SIMULATED_USER
from orceval_nb.core.secrets import scrub
from orceval_nb.core.trace import ModelCall, StepTrace, ToolCall, Trace, Usage
from orceval_nb.core.values import ABSENT, Json, dumps, encode, fingerprint, loads
from orceval_nb.core.verdict import Grade, Verdict
from orceval_nb.store.model_calls import calls_of, records_of
from orceval_nb.store.records import CallRecord, RowRecord, ScoreRecord, StepRecord, VerdictRecord

# Every verdict would otherwise repeat a large output that the row already holds whole.
_LONGEST_IN_VERDICT = 10_000
_NO_USAGE = Usage()


class Row(Struct, gc=False):
    """One case at one repeat."""

    case_id: str
    repeat: int
    trace: Trace
    grade: Grade


def to_text(value: Json) -> tuple[str | None, bool]:
    """A value's column, and its `_is_json` column."""
    if isinstance(value, str):
        return value, False
    return (None, False) if value is ABSENT else (dumps(value), True)


def from_text(text: str | None, is_json: bool) -> Json:
    """The value that `to_text` stored."""
    if text is None:
        return ABSENT
    return loads(text) if is_json else text


def to_record(
    position: int, case: Case, row: Row, checks_hash: str, metadata_hash: str | None = None
) -> RowRecord:
    """The record that stores a row."""
    trace, grade = row.trace, row.grade
    output, output_is_json = to_text(grade.actual_output)
    expectations = ([] if case.expected is ABSENT else [case.expected], case.expected_calls)
    # By position and by assignment, since a call with over 15 keywords is several times as slow.
    record = RowRecord(
        row.case_id,
        row.repeat,
        position,
        grade.status,
        *to_text(case.input),
        *to_text(case.expected),
        output,
        output_is_json,
        tuple(case.tags),
        case.critical,
        trace.status,
        trace.usage is not None,
        grade.judge_usage is not None,
        trace.stand_ins,
        case.input_hash,
        fingerprint(expectations),
        checks_hash,
        list(map(_verdict_record, grade.verdicts)),
        list(map(_step_record, trace.steps)) if trace.steps else [],
    )
    record.reason, record.error, record.score = grade.reason, grade.error, grade.score
    record.reasoning, record.metadata_hash = grade.reasoning, metadata_hash
    record.workflow_id, record.url, record.started_at = trace.workflow_id, trace.url, trace.started_at
    record.execution_error, record.outage = trace.error, trace.outage
    record.latency_ms, record.wait_ms = trace.latency_ms, trace.wait_ms
    record.overhead_ms, record.queued_ms = trace.overhead_ms, trace.queued_ms
    record.may_have_written, record.known_cost_usd = trace.may_have_written, trace.known_cost_usd
    if output is not None:
        record.response_length = len(output)
    if trace.output is not grade.actual_output:
        record.execution_output = dumps(trace.output)
    if case.metadata:
        record.metadata = dumps(case.metadata)
    if case.events:
        record.events = dumps(case.events)
    if trace.tool_calls is not None:
        record.tool_calls = list(map(_call_record, trace.tool_calls))
    if (usage := trace.usage) is not None:
        record.prompt_tokens, record.completion_tokens = usage.prompt_tokens, usage.completion_tokens
        record.total_tokens, record.cost_usd = usage.total_tokens, usage.cost_usd
    if (usage := grade.judge_usage) is not None:
        record.judge_tokens, record.judge_cost_usd = usage.total_tokens, usage.cost_usd
    if calls := [*trace.model_calls, *grade.model_calls]:
        record.model_calls = records_of(calls)
        if any(call.replay for call in calls):
            record.call_keys = [call.key if call.replay else None for call in calls]
            record.call_replays = [call.replay for call in calls]
    return record


def _verdict_record(verdict: Verdict) -> VerdictRecord:
    usage = verdict.usage or _NO_USAGE
    return VerdictRecord(
        name=verdict.name,
        kind=verdict.kind,
        status=verdict.status,
        score=verdict.score,
        reason=verdict.reason,
        step=verdict.step,
        path=verdict.path,
        actual=None if verdict.actual is ABSENT else _truncated_json(verdict.actual),
        expected=None if verdict.expected is ABSENT else _truncated_json(verdict.expected),
        missing=verdict.missing,
        details=None if verdict.details is None else dumps(verdict.details),
        scores=[ScoreRecord(*each) for each in verdict.scores.items()] if verdict.scores else None,
        total_tokens=usage.total_tokens,
        cost_usd=usage.cost_usd,
    )


def _truncated_json(value: Json) -> str:
    text = encode(value).decode()
    if len(text) <= _LONGEST_IN_VERDICT:
        return text
    text = scrub(text)
    return dumps(f"{text[:1000]}… ({len(text):,} characters, {fingerprint(text)})")


def _step_record(step: StepTrace) -> StepRecord:
    usage = step.usage or _NO_USAGE
    return StepRecord(
        id=step.id,
        name=step.name,
        kind=step.kind,
        status=step.status,
        input=dumps(step.input),
        output=dumps(step.output),
        error=step.error,
        parent=step.parent,
        former_names=step.former_names,
        started_ms=step.started_ms,
        duration_ms=step.duration_ms,
        attempt=step.attempt,
        model=step.model,
        reasoning=step.reasoning,
        answered_by=step.answered_by,
        used_model=step.usage is not None,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        total_tokens=usage.total_tokens,
        cost_usd=usage.cost_usd,
    )


def _call_record(call: ToolCall) -> CallRecord:
    return CallRecord(
        name=call["name"],
        arguments=dumps(call["arguments"]) if "arguments" in call else None,
        result=dumps(call["result"]) if "result" in call else None,
        error=call.get("error"),
        step_id=call.get("step_id"),
        answered_by=call.get("answered_by"),
        duration_ms=call.get("duration_ms"),
    )


def trace_of(record: RowRecord, target: str | None) -> Trace:
    """The execution that a record holds."""
    if record.execution_output is None:
        output = from_text(record.actual_output, record.actual_output_is_json)
    else:
        output = loads(record.execution_output)
    trace = Trace(
        from_text(record.input, record.input_is_json),
        output,
        record.execution_status,
        record.execution_error,
        tuple(map(_step, record.steps)),
        tool_calls=None if record.tool_calls is None else [_call(call) for call in record.tool_calls],
        usage=_usage(record),
        latency_ms=record.latency_ms,
        wait_ms=record.wait_ms,
        overhead_ms=record.overhead_ms,
        workflow_id=record.workflow_id,
        target=target,
        url=record.url,
        queued_ms=record.queued_ms,
        started_at=record.started_at,
        may_have_written=record.may_have_written,
        outage=record.outage,
    )
    if not (record.model_calls or record.events) and record.known_cost_usd is None:
        return trace
    return structs.replace(
        trace,
        model_calls=_model_calls(record, of_checks=False),
        known_cost_usd=record.known_cost_usd,
        user_calls=_user_calls(record),
        events=loads(record.events) if record.events else (),
    )


def grade_of(record: RowRecord) -> Grade:
    """The grading that a record holds."""
    status: Any = record.status
    return Grade(
        status=status,
        actual_output=from_text(record.actual_output, record.actual_output_is_json),
        verdicts=[_verdict(verdict) for verdict in record.verdicts],
        reason=record.reason,
        error=record.error,
        score=record.score,
        reasoning=record.reasoning,
        model_calls=_model_calls(record, of_checks=True),
        judge_usage=Usage(total_tokens=record.judge_tokens, cost_usd=record.judge_cost_usd)
        if record.used_judge
        else None,
    )


def _model_calls(record: RowRecord, *, of_checks: bool) -> Sequence[ModelCall]:
    calls = calls_of(record.model_calls) if record.model_calls else ()
    return [call for call in calls if (call.evaluator is not None) == of_checks] or ()


def _user_calls(record: RowRecord) -> Sequence[ModelCall]:
    if not any(call.evaluator == SIMULATED_USER for call in record.model_calls or ()):
        return ()
    return [call for call in calls_of(record.model_calls or ()) if call.evaluator == SIMULATED_USER]


def _usage(record: RowRecord | StepRecord) -> Usage | None:
    if not record.used_model:
        return None
    return Usage(
        prompt_tokens=record.prompt_tokens,
        completion_tokens=record.completion_tokens,
        total_tokens=record.total_tokens,
        cost_usd=record.cost_usd,
    )


def _verdict(record: Any) -> Verdict:
    used = record.total_tokens is not None or record.cost_usd is not None
    return Verdict(
        status=record.status,
        score=record.score,
        reason=record.reason,
        name=record.name,
        kind=record.kind,
        step=record.step,
        path=record.path,
        actual=from_text(record.actual, True),
        expected=from_text(record.expected, True),
        missing=record.missing,
        details=None if record.details is None else loads(record.details),
        scores={each.name: each.value for each in record.scores} if record.scores else None,
        usage=Usage(total_tokens=record.total_tokens, cost_usd=record.cost_usd) if used else None,
    )


def _step(record: StepRecord) -> StepTrace:
    return StepTrace(
        id=record.id,
        name=record.name,
        kind=record.kind,
        status=record.status,
        input=loads(record.input),
        output=loads(record.output),
        error=record.error,
        parent=record.parent,
        former_names=record.former_names,
        started_ms=record.started_ms,
        duration_ms=record.duration_ms,
        attempt=record.attempt,
        answered_by=record.answered_by,
        reasoning=record.reasoning,
        model=record.model,
        usage=_usage(record),
    )


def _call(record: CallRecord) -> ToolCall:
    call: Any = {
        field: loads(value) if field in ("arguments", "result") else value
        for field in record.__struct_fields__
        if (value := getattr(record, field)) is not None
    }
    return call  # type: ignore[no-any-return]
