"""One run's history events, read into the calls that it made and how it ended."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.history.v1 import HistoryEvent, MarkerRecordedEventAttributes
from temporalio.api.update.v1 import Request
from temporalio.converter import DataConverter

from orceval_nb.core.errors import Error
from orceval_nb.core.values import Json
from orceval_nb.temporal.failures import root_cause
from orceval_nb.temporal.history.decoding import Unreadable, cause_of, one_or_many, values_of
from orceval_nb.temporal.history.spans import Span, Spans
from orceval_nb.temporal.protocol import GUARDED, HELD, RECORD_ACTIVITY, SETTINGS_KEY, GuardRecord

_ENDINGS = ("completed", "failed", "canceled", "timed_out", "terminated", "continued_as_new")
_LOCAL_MARKERS = ("LocalActivity", "core_local_activity")
MESSAGES_SENT = (
    "signal_external_workflow_execution_initiated",
    "request_cancel_external_workflow_execution_initiated",
)
MESSAGE_ENDINGS = {
    "external_workflow_execution_signaled": "completed",
    "external_workflow_execution_cancel_requested": "completed",
    "signal_external_workflow_execution_failed": "failed",
    "request_cancel_external_workflow_execution_failed": "failed",
}


@dataclass(eq=False)
class HistoryCall:
    """An activity, a child, a message to the outside, or the run itself. Times are seconds since 1970."""

    kind: str
    name: str
    arguments: list[Json] | None
    """None where the history does not hold them."""
    scheduled: float | None
    started: float | None = None
    closed: float | None = None
    status: str = "unfinished"
    result: Json = None
    error: str | None = None
    attempt: int | None = None
    was_rate_limited: bool = False
    """Whether a model's client refused the attempt before its last for that reason."""
    guard_record: GuardRecord | None = None
    workflow_id: str | None = None
    """A child's, once it has started."""
    run_id: str = ""
    calls: list["HistoryCall"] = field(default_factory=list)
    """The calls that a workflow made, and the updates that it accepted."""
    received: list["HistoryCall"] = field(default_factory=list)
    """The signals and updates that a workflow got."""
    sender: str = ""
    """The id of the workflow that sent a received signal, or the id of an update."""
    had_effect: bool = False
    """For a received signal, whether the workflow acted upon it, with no timer to account for that."""

    @property
    def is_activity(self) -> bool:
        """Whether it is an activity, local or not."""
        return self.kind in ("activity", "local_activity")

    @property
    def refusal(self) -> str | None:
        """Why the guard did not let it go on, if it did not."""
        if self.guard_record:
            return self.guard_record.refusal
        return self.error if self.kind == "child_workflow" and HELD in (self.error or "") else None


def attributes_of(event: HistoryEvent) -> tuple[str, Any]:
    """An event's kind, such as activity_task_scheduled, and its attributes."""
    which = event.WhichOneof("attributes")
    return (which.removesuffix("_event_attributes"), getattr(event, which)) if which else ("", None)


async def read_run(events: Sequence[HistoryEvent], converter: DataConverter, spans: Spans) -> HistoryCall:
    """Read one run's events into its calls. How it spent its time is added to `spans`."""
    if not events or attributes_of(events[0])[0] != "workflow_execution_started":
        raise Error("The history does not begin with a WorkflowExecutionStarted event.")
    start = events[0].workflow_execution_started_event_attributes
    arguments = _without_settings(await values_of(start.input.payloads, converter))
    name = start.workflow_type.name.removeprefix(GUARDED)
    run = HistoryCall("workflow", name, arguments, _time_of(events[0]), status="running")
    family = {
        start.workflow_id,
        start.parent_workflow_execution.workflow_id,
        start.root_workflow_execution.workflow_id,
    }
    reader = _EventReader(run, converter, spans, family)
    for event in events[1:]:
        await reader.read(event)
    signals = (call for call in run.received if call.kind == "signal")
    for signal, had_effect in zip(signals, _effects_of_signals(events), strict=True):
        signal.had_effect = had_effect
    guarded = sorted(
        ((call.guard_record.position, call) for call in run.calls if call.guard_record),
        key=lambda pair: pair[0],
    )
    updates = [(run.calls.index(call), call) for call in run.received if call.kind == "update"]
    run.calls = [call for call in run.calls if not call.guard_record and call.kind != "update"]
    for position, call in (*guarded, *updates):
        run.calls.insert(position, call)
    return run


def _effects_of_signals(events: Sequence[HistoryEvent]) -> list[bool]:
    """For each signal, whether the workflow task that it woke gave a command, and no timer woke it too."""
    effects: list[bool] = []
    woken_by: list[str] = []
    for event, following in zip(events, [*events[1:], HistoryEvent()], strict=True):
        if (kind := attributes_of(event)[0]) == "workflow_task_completed":
            acted = (
                getattr(attributes_of(following)[1], "workflow_task_completed_event_id", 0) == event.event_id
            )
            effects += [acted and "timer_fired" not in woken_by] * woken_by.count(
                "workflow_execution_signaled"
            )
            woken_by = []
        else:
            woken_by.append(kind)
    return effects + [False] * woken_by.count("workflow_execution_signaled")


def _without_settings(arguments: list[Json]) -> list[Json]:
    last = arguments[-1] if arguments else None
    return arguments[:-1] if isinstance(last, dict) and last.keys() == {SETTINGS_KEY} else arguments


def _time_of(event: HistoryEvent) -> float:
    return event.event_time.seconds + event.event_time.nanos / 1e9


class _EventReader:
    def __init__(self, run: HistoryCall, converter: DataConverter, spans: Spans, family: set[str]) -> None:
        self._run = run
        self._family = family
        """The ids of this execution and those above and below it. What they tell each other is no call."""
        self._converter = converter
        self._spans = spans
        self._opened: dict[int, HistoryCall] = {}
        self._times: dict[int, float] = {}
        self._records: dict[str, GuardRecord] = {}
        self._backing_off: dict[str, list[HistoryCall]] = {}
        self._admitted: dict[str, Request] = {}
        self._idle: Span = (math.inf, math.inf)
        """From the end of the task before the latest, to the scheduling of the latest."""
        self._task_ended = math.inf

    async def read(self, event: HistoryEvent) -> None:
        kind, attributes = attributes_of(event)
        time = self._times[event.event_id] = _time_of(event)
        ending = next((ending for ending in _ENDINGS if kind.endswith(ending)), None)
        if kind == "activity_task_scheduled":
            call = await self._open(event, "activity", attributes.activity_type.name, attributes.input)
            call.guard_record = self._records.pop(attributes.activity_id, None)
        elif kind == "start_child_workflow_execution_initiated":
            name = attributes.workflow_type.name.removeprefix(GUARDED)
            await self._open(event, "child_workflow", name, attributes.input)
            self._family.add(attributes.workflow_id)
        elif kind in MESSAGES_SENT and attributes.workflow_execution.workflow_id not in self._family:
            if kind.startswith("signal"):
                await self._open(event, "signal", attributes.signal_name, attributes.input)
            else:
                await self._open(event, "request", "cancel", Payloads())
        elif kind in MESSAGE_ENDINGS and attributes.initiated_event_id in self._opened:
            call = self._opened[attributes.initiated_event_id]
            call.status, call.closed = MESSAGE_ENDINGS[kind], time
            call.error = "It could not be delivered." if call.status == "failed" else None
        elif kind.startswith("nexus_operation_") and "cancel_request" not in kind:
            await self._nexus_operation(event, kind, ending, attributes)
        elif kind == "marker_recorded" and attributes.marker_name in _LOCAL_MARKERS:
            await self._local_activity(attributes)
        elif kind.startswith("activity_task_") and attributes.scheduled_event_id in self._opened:
            await self._activity(self._opened[attributes.scheduled_event_id], kind, ending, attributes, time)
        elif "child_workflow_execution_" in kind and attributes.initiated_event_id in self._opened:
            await self._child(self._opened[attributes.initiated_event_id], ending, attributes, time)
        elif kind == "workflow_execution_signaled" or kind.startswith("workflow_execution_update_"):
            await self._received(event, kind.removeprefix("workflow_execution_"), attributes)
        elif kind == "workflow_task_scheduled":
            self._idle = (self._task_ended, time)
        elif kind == "workflow_task_started":
            self._spans.queued.append((self._times.get(attributes.scheduled_event_id, time), time))
            self._spans.unfinished_tasks += 1
        elif kind in ("workflow_task_completed", "timer_fired"):
            self._spans.working.append((self._times.get(attributes.started_event_id, time), time))
            if kind == "workflow_task_completed":
                self._spans.unfinished_tasks -= 1
                self._run.error, self._task_ended = None, time
        elif kind == "workflow_task_failed" and attributes.HasField("failure"):
            self._run.error = await cause_of(attributes.failure, self._converter)
        elif ending and kind == f"workflow_execution_{ending}":
            await self._close(self._run, ending, attributes, time)

    async def _open(self, event: HistoryEvent, kind: str, name: str, input: Payloads) -> HistoryCall:
        arguments = _without_settings(await values_of(input.payloads, self._converter))
        call = self._opened[event.event_id] = HistoryCall(kind, name, arguments, _time_of(event))
        self._run.calls.append(call)
        return call

    async def _received(self, event: HistoryEvent, kind: str, attributes: Any) -> None:
        """Read a signal or an update. The time spent waiting for it is no latency."""
        if kind == "signaled":
            arguments = await values_of(attributes.input.payloads, self._converter)
            signal = HistoryCall("signal", attributes.signal_name, arguments, _time_of(event))
            signal.sender = attributes.external_workflow_execution.workflow_id
            self._run.received.append(signal)
            if not signal.sender or signal.sender not in self._family:
                self._spans.retrying.append((self._task_ended, _time_of(event)))
        elif kind == "update_admitted":  # After a reset, only this event holds the request.
            self._admitted[attributes.request.meta.update_id] = attributes.request
        elif kind == "update_accepted":
            request = self._admitted.get(attributes.protocol_instance_id, attributes.accepted_request)
            update = await self._open(event, "update", request.input.name, request.input.args)
            update.sender, update.started = (
                attributes.protocol_instance_id,
                min(self._idle[1], _time_of(event)),
            )
            self._run.received.append(update)
            self._spans.retrying.append(self._idle)
        elif kind == "update_completed" and (call := self._opened.get(attributes.accepted_event_id)):
            outcome, call.closed = attributes.outcome, _time_of(event)
            if outcome.HasField("failure"):
                call.status, call.error = "failed", await cause_of(outcome.failure, self._converter)
            else:
                call.status = "completed"
                call.result = one_or_many(await values_of(outcome.success.payloads, self._converter))

    async def _activity(
        self, call: HistoryCall, kind: str, ending: str | None, attributes: Any, time: float
    ) -> None:
        if kind == "activity_task_started":
            # Only the last attempt leaves an event.
            call.started, call.attempt = time, attributes.attempt or 1
            call.was_rate_limited = "RateLimitError:" in root_cause(attributes.last_failure)
            before = self._spans.retrying if attributes.attempt > 1 else self._spans.queued
            before.append((call.scheduled or time, time))
        elif ending:
            await self._close(call, ending, attributes, time)
            self._spans.working.append((call.started or time, time))

    async def _child(self, call: HistoryCall, ending: str | None, attributes: Any, time: float) -> None:
        if execution := getattr(attributes, "workflow_execution", None):
            call.workflow_id, call.run_id = execution.workflow_id, execution.run_id
        if ending:
            await self._close(call, ending, attributes, time)
            if call.workflow_id is None:
                call.error = (
                    f"It could not be started, perhaps because the id {attributes.workflow_id!r} is in use."
                )
        else:
            call.started = time

    async def _nexus_operation(
        self, event: HistoryEvent, kind: str, ending: str | None, attributes: Any
    ) -> None:
        if kind == "nexus_operation_scheduled":
            opened = await self._open(event, "nexus_operation", attributes.operation, Payloads())
            opened.arguments = await self._foreign(attributes.input)
        elif ending and (call := self._opened.get(attributes.scheduled_event_id)):
            if ending == "completed":
                call.status, call.closed = ending, _time_of(event)
                call.result = one_or_many(await self._foreign(attributes.result) or [])
            else:
                await self._close(call, ending, attributes, _time_of(event))

    async def _foreign(self, payload: Payload) -> list[Json] | None:
        # Another team's service may encode its payloads with a key of its own.
        try:
            return await values_of([payload] if payload.metadata else [], self._converter)
        except Unreadable:
            return None

    async def _close(self, call: HistoryCall, ending: str, attributes: Any, time: float) -> None:
        call.status, call.closed = ending, time
        if ending == "completed":
            call.result = one_or_many(await values_of(attributes.result.payloads, self._converter))
            call.error = None
        elif hasattr(attributes, "failure") and attributes.HasField("failure"):
            call.error = await cause_of(attributes.failure, self._converter)
        else:
            # A workflow that was stuck on a failing task keeps that failure as its cause.
            reason = getattr(attributes, "reason", "")
            call.error = reason or call.error or f"It ended as {ending.replace('_', ' ')}."

    async def _local_activity(self, marker: MarkerRecordedEventAttributes) -> None:
        details = {name: await self._detail(name, marker.details[name]) for name in marker.details}
        name, activity_id, attempt, will_retry = _described(details)
        result = one_or_many(details.get("result", []))
        if name == RECORD_ACTIVITY:
            if isinstance(result, str):
                self._add_record(result)
            return
        record = self._records.pop(activity_id, None)
        if attempt > 1 and self._backing_off.get(name):
            call = self._backing_off[name].pop(0)
        else:
            call = HistoryCall(
                "local_activity",
                name,
                record.arguments if record else details.get("input"),
                None,
                guard_record=record,
            )
            self._run.calls.append(call)
        call.attempt, call.result = attempt, result
        failed = marker.HasField("failure")
        call.error = await cause_of(marker.failure, self._converter) if failed else None
        call.status = "unfinished" if failed and will_retry else "failed" if failed else "completed"
        if call.status == "unfinished":
            self._backing_off.setdefault(name, []).append(call)

    async def _detail(self, name: str, payloads: Payloads) -> list[Json]:
        # What the SDKs' shared core writes about the call has not been through the user's converter.
        plain = name == "data" and all(
            each.metadata.get("encoding") == b"json/plain" for each in payloads.payloads
        )
        return await values_of(payloads.payloads, DataConverter.default if plain else self._converter)

    def _add_record(self, text: str) -> None:
        try:
            record = msgspec.json.decode(text, type=GuardRecord)
        except msgspec.DecodeError as fault:
            raise Error(f"The history holds a record from another version of oe.Plugin: {fault}") from None
        if record.activity_id is None:
            error = record.refusal or record.error
            status = "failed" if error else "completed"
            call = HistoryCall(
                record.kind,
                record.name,
                record.arguments,
                None,
                status=status,
                result=record.result,
                error=error,
            )
            call.guard_record = record
            self._run.calls.append(call)
        elif record.refusal:
            for call in self._run.calls:
                if call.guard_record and call.guard_record.activity_id == record.activity_id:
                    call.guard_record = record
        else:
            self._records[record.activity_id] = record


def _described(details: dict[str, list[Json]]) -> tuple[str, str, int, bool]:
    """A local activity's name, id and attempt, and whether it will be retried, from any SDK's marker."""
    first = {name: values[0] for name, values in details.items() if values}
    data = first.get("data", first.get("metadata"))
    data = data if isinstance(data, dict) else {}
    # Core, Go and Java, in that order.
    name = data.get("activity_type") or data.get("ActivityType") or first.get("type") or "local activity"
    attempt = data.get("attempt") or data.get("Attempt") or data.get("atpt")
    backoff = data.get("backoff") or data.get("Backoff")
    will_retry = backoff > 0 if isinstance(backoff, int | float) else bool(backoff)
    return str(name), str(data.get("activity_id")), attempt if isinstance(attempt, int) else 1, will_retry
