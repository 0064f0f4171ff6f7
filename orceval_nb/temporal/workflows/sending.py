"""Sends signals and updates to one execution, each once it has nothing pending but timers."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from temporalio.client import (
    Client,
    WorkflowUpdateFailedError,
    WorkflowUpdateHandle,
    WorkflowUpdateRPCTimeoutOrCancelledError,
    WorkflowUpdateStage,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from orceval_nb.core.errors import Error
from orceval_nb.core.events import Event, input_fingerprint, kind_and_name
from orceval_nb.core.stalls import Waits
from orceval_nb.core.trace import Trace
from orceval_nb.core.values import Json
from orceval_nb.temporal.history.decoding import value_of
from orceval_nb.temporal.history.events import HistoryCall
from orceval_nb.temporal.history.tracing import events_of
from orceval_nb.temporal.history.waiting import Handlers, Idle, handlers_of, named
from orceval_nb.temporal.history.watchdog import Watchdog

GRACE_SECONDS = 5
"""How long a timer is given to end a child, or to let a workflow set a missing handler."""
_LONGEST_PAUSE = 0.5
_NO_ANSWER = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.FAILED_PRECONDITION)


class EventFault(Error):
    """An event did not arrive, or an update did not end as the case says. Its row cannot count."""

    def __init__(self, cause: object, *, for_all: bool = False) -> None:
        super().__init__(cause)
        self.for_all = for_all
        """Whether every other row would meet the same."""


class _Update(NamedTuple):
    label: str
    should_fail: bool
    handle: WorkflowUpdateHandle[Any]


def update_id(number: int) -> str:
    """The id of a row's nth event. The server takes an update once for each id, however often it is sent."""
    return f"orceval-event-{number}"


class Sender:
    """Talks to the runs that follow from `first_run_id`, and to no other execution that takes their id."""

    def __init__(self, client: Client, watchdog: Watchdog, first_run_id: str) -> None:
        self._client, self._watchdog, self._first_run_id = client, watchdog, first_run_id
        self._updates: dict[str, _Update] = {}
        self.sent = 0
        self.unsent: str | None = None
        """The event that is waiting to go."""
        self.saw_it_close = False

    async def finish(self) -> None:
        """Wait for the work that the last event began, and for every update's result."""
        await self.settled()
        for each in list(self._updates):
            await self.result(each)

    async def send(self, event: Event, place: str) -> str:
        """Send one event, and give its id. An update is only accepted, since it may need a later event."""
        (kind, name), args, id = kind_and_name(event), event.get("args", []), update_id(self.sent + 1)
        label = self.unsent = f"the {kind} {name!r} ({place})"
        while run := await self._run_that_handles(kind, name, label):
            handle = self._client.get_workflow_handle(run.workflow_id, run_id=run.run_id)
            try:
                if kind == "signal":
                    await handle.signal(name, args=args)
                else:
                    accepted = WorkflowUpdateStage.ACCEPTED
                    update = await handle.start_update(
                        name, args=args, id=id, wait_for_stage=accepted, result_type=RawValue
                    )
                    self._updates[id] = _Update(label, event.get("fails", False), update)
            except WorkflowUpdateRPCTimeoutOrCancelledError:
                _raise_if_cancelled()
                continue
            except RPCError as fault:
                if fault.status == RPCStatusCode.NOT_FOUND:  # That run closed, perhaps to continue as new.
                    continue
                if fault.status != RPCStatusCode.INVALID_ARGUMENT:
                    raise
                raise EventFault(f"Temporal refused {label}: {fault}") from fault
            self.sent, self.unsent = self.sent + 1, None
            return id
        raise EventFault(f"The workflow ended before it got {label}.")

    async def result(self, id: str) -> Json:
        """Wait for an update's result. One that ends otherwise than its case says is a fault."""
        label, should_fail, handle = self._updates.pop(id)
        self._watchdog.awaited_update = id
        while True:
            try:
                raw = await handle.result()
            except WorkflowUpdateRPCTimeoutOrCancelledError:
                _raise_if_cancelled()
                continue
            except WorkflowUpdateFailedError as failure:
                fault = f"rejected or failed {label}: {_root_of(failure)}"
            except RPCError as failure:
                if failure.status != RPCStatusCode.NOT_FOUND:
                    raise
                fault = f"ended before it finished {label}."
            else:
                if should_fail:
                    raise EventFault(f"The case says that {label} fails, but it succeeded.")
                return raw and value_of(raw.payload, self._client.data_converter.payload_converter)
            if should_fail:
                return None
            raise EventFault(f"The workflow {fault}")

    async def settled(self, *, for_good: bool = False) -> Idle | None:
        """Wait until nothing is pending but timers, and check the updates so far. None if it has closed.

        `for_good` also waits for its own short timers, which would never fire once it has been ended.
        """
        pause, patient_until = 0.02, None
        while True:
            family = await self._watchdog.open_executions()
            if not family or family[0].workflow_execution_info.first_run_id not in ("", self._first_run_id):
                run, self.saw_it_close = None, True
                break
            if idle := await self._watchdog.idle(family):
                run, patient_until = idle[0], patient_until or time.monotonic() + GRACE_SECONDS
                if time.monotonic() >= patient_until or not _wakes_soon(idle if for_good else idle[1:]):
                    break
            await asyncio.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE))
        for id in [id for id in self._updates if not (run and id in run.open_updates)]:
            await self.result(id)
        return run

    async def handlers(self) -> tuple[Idle | None, Handlers | None]:
        """The settled run and its handlers, which are None if its SDK cannot list them."""
        while run := await self.settled():
            try:
                return run, await handlers_of(self._client, run)
            except RPCError as fault:
                if fault.status not in _NO_ANSWER:
                    raise
            await asyncio.sleep(_LONGEST_PAUSE)
        return None, None

    async def _run_that_handles(self, kind: str, name: str, label: str) -> Idle | None:
        """The settled run, once it has this handler. Temporal would keep any other signal without a word."""
        patient_until = None
        while True:
            run, handlers = await self.handlers()
            if run is None or (handlers and {name, ""} & {*handlers[kind]}):
                return run
            if handlers is None:
                if kind == "update":  # Without a handler, it is rejected.
                    return run
                raise EventFault(
                    f"The workflow cannot list its handlers, so nothing would show that it got {label}. "
                    "Give its worker a Temporal SDK that answers the query __temporal_workflow_metadata."
                )
            patient_until = patient_until or time.monotonic() + GRACE_SECONDS
            if time.monotonic() >= patient_until or not _wakes_soon([run]):
                known = " or ".join(named(handlers)) or "no signal or update"
                raise EventFault(f"The workflow has no handler for {label}. It takes {known}.")
            await asyncio.sleep(_LONGEST_PAUSE)


class Play:
    """What one row says to its workflow: the input that starts it, and then the case's events."""

    ends_the_workflow = False
    may_pause = False
    """Whether it can spend time of its own, which `pauses` adds up and the row's timeout leaves out."""

    def __init__(self, input: Json, events: Sequence[Event]) -> None:
        self.input, self._events = input, events
        self.pauses = Waits()
        self.is_over = not events
        """Whether every event arrived, and every update ended as it should."""

    async def run(self, sender: Sender) -> None:
        """Send the events in order, or raise EventFault."""
        if self._events:
            for number, event in enumerate(self._events, 1):
                await sender.send(event, f"event {number}")
            await sender.finish()
        self.is_over = True

    def shows_in(self, workflow: HistoryCall) -> bool:
        """Whether the history of an execution that nobody watched to its end shows the whole play."""
        # No history says that a signal was marked as quiet.
        unmarked = [event | {"quiet": False} for event in self._events]
        got, sent = (input_fingerprint(None, each) for each in (events_of(workflow), unmarked))
        return not self._events or got == sent

    def as_played(self, workflow: HistoryCall) -> HistoryCall:
        """The execution as its row shows it."""
        return workflow

    def added_to(self, trace: Trace) -> Trace:
        """The trace with what no history holds."""
        return trace


def _wakes_soon(runs: Sequence[Idle]) -> bool:
    return any(seconds <= GRACE_SECONDS for run in runs for seconds in run.timers)


def _raise_if_cancelled() -> None:
    # The SDK raises one error for a long poll that ran out, and for a task that was cancelled.
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def _root_of(error: BaseException) -> BaseException:
    return _root_of(error.__cause__) if error.__cause__ else error
