"""The trace of a flow's execution, from its Temporal history."""

from collections.abc import Sequence
from datetime import UTC
from typing import Final, NamedTuple

from msgspec import structs
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.common import RawValue
from temporalio.converter import DataConverter

from orceval_nb.core.errors import Error
from orceval_nb.core.trace import StepTrace, Trace, Usage
from orceval_nb.temporal.failures import root_cause
from orceval_nb.temporal.flows.messages import (
    WRITE_ONCE,
    WRITE_SIGNAL,
    ActivityResult,
    Report,
    Start,
    Task,
    unpacked,
)
from orceval_nb.temporal.server.connection import Connection
from orceval_nb.temporal.server.direct import FILED

_CUT_OFF: Final = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED: "terminated",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED: "canceled",
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT: "timed_out",
}
_TASK_FAULTS: Final = (
    EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT,
)


class FlowHistory(NamedTuple):
    """A row's trace as read from its history, and how the row ended."""

    trace: Trace
    ending: str
    """`result` if the row closed by itself, `halt` if it met what every row would, else `stopped`."""
    wrote: bool
    """Whether a tool that must not run twice may have started."""


async def fetch_flow_history(connection: Connection, workflow_id: str) -> FlowHistory:
    """Fetch and read the history of a flow's execution."""
    events = (await connection.client.get_workflow_handle(workflow_id).fetch_history()).events
    return await read_flow_history(events, connection.flow_reader, workflow_id, connection.url(workflow_id))


async def read_flow_history(
    events: Sequence[HistoryEvent], converter: DataConverter, workflow_id: str, url: str | None
) -> FlowHistory:
    """Read the history of a flow's execution. One that was cut off shows only its writing tools."""

    async def first(payloads: Payloads) -> RawValue:
        value: RawValue = (await converter.decode(payloads.payloads, [RawValue]))[0]
        if FILED in value.payload.metadata:
            raise Error(
                "A large value of this history is kept in its workspace, so open the execution there."
            )
        return value

    async def writes() -> tuple[StepTrace, ...]:
        begun: dict[int, StepTrace] = {}
        for event in events:
            scheduled = event.activity_task_scheduled_event_attributes
            completed = event.activity_task_completed_event_attributes
            if len(scheduled.input.payloads) == 1:  # A Code step has more.
                task = unpacked(await first(scheduled.input), Task)
                begun[event.event_id] = StepTrace(
                    id=task.step_id, name=str(task.tool), kind="call", status="unfinished", input=task.value
                )
            elif step := begun.get(completed.scheduled_event_id):
                outcome = unpacked(await first(completed.result), ActivityResult)
                status = "failed" if outcome.fault else "completed"
                begun[completed.scheduled_event_id] = structs.replace(
                    step, status=status, output=outcome.value, error=outcome.error or None
                )
        return tuple(begun.values())

    start = unpacked(await first(events[0].workflow_execution_started_event_attributes.input), Start)
    last, ending = events[-1], "result"
    failure = last.workflow_execution_failed_event_attributes.failure
    if last.event_type == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
        report = unpacked(await first(last.workflow_execution_completed_event_attributes.result), Report)
    elif failure.application_failure_info.details.payloads:
        report = unpacked(await first(failure.application_failure_info.details), Report)
        if failure.application_failure_info.type in ("halt", "stopped"):
            ending = failure.application_failure_info.type
    elif last.event_type == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED:
        report = Report(Trace(status="failed", error=root_cause(failure), usage=Usage()))
    else:
        status, ending = _CUT_OFF.get(last.event_type, "running"), "stopped"
        reason = last.workflow_execution_terminated_event_attributes.reason
        error = f"The execution's status is {status}. {reason}".strip()
        # A row whose tasks kept failing may have brought its worker down itself.
        is_own = status == "running" or any(event.event_type in _TASK_FAULTS for event in events)
        # Its model calls went with it, so what they cost is unknown.
        trace = Trace(status=status, error=error, steps=await writes(), usage=Usage())
        report = Report(structs.replace(trace, outage=None if is_own else "temporal"))
    elapsed_ms = (last.event_time.ToMicroseconds() - events[0].event_time.ToMicroseconds()) / 1000
    wrote = any(
        event.activity_task_scheduled_event_attributes.activity_type.name == WRITE_ONCE for event in events
    )
    trace = report.completed_with(start, workflow_id, url, elapsed_ms)
    # A row that was cut off has no tool calls to show that it wrote.
    signals = (event.workflow_execution_signaled_event_attributes.signal_name for event in events)
    in_code = bool(trace.may_have_written) or any(name.startswith(WRITE_SIGNAL) for name in signals)
    unknown = in_code or _lost_a_write(events) or (wrote and trace.tool_calls is None)
    started_at = events[0].event_time.ToDatetime(UTC)
    return FlowHistory(
        structs.replace(trace, started_at=started_at, may_have_written=unknown or None),
        ending,
        wrote or in_code,
    )


def _lost_a_write(events: Sequence[HistoryEvent]) -> bool:
    """Whether a writing tool's activity ended with no result. A tool's own exception is a result."""
    # Of a flow's regular activities, only those of writing tools have just one argument.
    writes = {
        event.event_id
        for event in events
        if len(event.activity_task_scheduled_event_attributes.input.payloads) == 1
    }
    return any(
        ended.scheduled_event_id in writes
        for event in events
        for ended in (
            event.activity_task_timed_out_event_attributes,
            event.activity_task_failed_event_attributes,
            event.activity_task_canceled_event_attributes,
        )
    )
