"""Executes the rows of a Flow, on a worker in this process or on those that serve a shared queue."""

import asyncio
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Final

from msgspec import structs
from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.service import RPCError, RPCStatusCode

from orceval_nb.core.attachments import share
from orceval_nb.core.errors import Halt
from orceval_nb.core.events import Event
from orceval_nb.core.trace import ToolCall, Trace, Usage
from orceval_nb.core.values import Json
from orceval_nb.llm.paying import payers
from orceval_nb.targets import Code, Flow
from orceval_nb.temporal.executor import Options
from orceval_nb.temporal.failures import TASK_ATTEMPTS, root_cause
from orceval_nb.temporal.flows.history import fetch_flow_history
from orceval_nb.temporal.flows.limits import LONGEST_WAIT, WORKER_SILENCE
from orceval_nb.temporal.flows.messages import FLOW_TYPE, FlowRef, Report, Start, packed, unpacked
from orceval_nb.temporal.flows.prepared import FlowSettings, PreparedFlow
from orceval_nb.temporal.flows.worker import flow_worker, recently_polled, shared_queue, workers_accept
from orceval_nb.temporal.reserving import LedgerService
from orceval_nb.temporal.server.connection import Connection
from orceval_nb.temporal.server.payloads import too_large
from orceval_nb.temporal.server.workers import shut_down

# The most that Temporal allows. No other worker could take over, so a short one could only do harm.
_OWN_TASK_TIMEOUT: Final = timedelta(seconds=120)
_LONGEST_TIMEOUT: Final = timedelta(days=365).total_seconds()
_SPARE_SLOTS: Final = 16
_CLOSE_SECONDS: Final = 5
_CHECK_SECONDS: Final = 10
_MOST_ATTEMPTS: Final = 4
_TASK_ENDINGS: Final = (
    EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT,
)
_WORKER_FAULTS: Final = (
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_EXTERNAL_STORAGE_FAILURE,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_PAYLOADS_TOO_LARGE,
)


class FlowExecutor:
    """Executes one flow under one set of options, on the workers of a task queue."""

    reserves_calls = True

    def __init__(self, connection: Connection, prepared: PreparedFlow, ref: FlowRef, task_queue: str) -> None:
        self._connection = connection
        self._prepared = prepared
        self._ref = ref
        self._task_queue = task_queue
        self._ledger: LedgerService | None = None

    @staticmethod
    async def start(connection: Connection, flow: Flow, options: Options) -> "FlowExecutor":
        """Check the flow, then choose its workers: a cluster's own if it has any, else one of ours."""
        flow.check()
        timeout = min(options.timeout, _LONGEST_TIMEOUT)
        prepared = PreparedFlow(
            flow,
            FlowSettings(
                options.live,
                timeout,
                dict(options.prices),
                connection.payload_limit,
                options.keep_messages,
                options.models,
            ),
        )
        if not connection.embedded:
            queue = shared_queue()
            async with connection.watched():
                if await recently_polled(connection, queue):
                    ref = prepared.for_any_worker()
                    if await workers_accept(connection, queue, ref):
                        await asyncio.to_thread(share, options.files, "an `orceval worker`")
                        return FlowExecutor(connection, prepared, ref, queue)
        await prepared.get_ready()
        return _OwnExecutor(connection, prepared, options.concurrency)

    @property
    def is_elsewhere(self) -> bool:
        """Whether its rows go to an `orceval worker`."""
        return bool(self._ref.content)

    @property
    def writes_unannounced(self) -> bool:
        """Whether its rows can write on a worker in another process."""
        prepared = self._prepared
        has_code = any(place.active and isinstance(place.step, Code) for place in prepared.places.values())
        return bool(self._ref.content) and (prepared.writes or (prepared.settings.live and has_code))

    async def execute(
        self, workflow_id: str, input: Json, recorded_calls: Sequence[ToolCall], events: Sequence[Event] = ()
    ) -> Trace:
        """Execute one row. Cancelling the task stops the execution on the server."""
        flow, settings = self._prepared.flow, self._prepared.settings
        start = Start(
            flow.name,
            self._ref_for(workflow_id),
            input,
            () if settings.live else [dict(call) for call in recorded_calls],
        )
        argument, began = packed(start), time.perf_counter()
        if settings.payload_limit and (size := argument.payload.ByteSize()) > settings.payload_limit:
            return Trace(input=input, status="failed", error=too_large("The input", size), target=flow.name)
        async with self._connection.watched():
            try:
                report = unpacked(await self._run(workflow_id, argument), Report)
            except WorkflowFailureError:
                history = await fetch_flow_history(self._connection, workflow_id)
                if history.ending == "halt":
                    raise Halt(history.trace.error) from None
                trace = history.trace
            else:
                url, elapsed_ms = self._connection.url(workflow_id), (time.perf_counter() - began) * 1000
                trace = report.completed_with(start, workflow_id, url, elapsed_ms)
            if self._ledger:
                await self._ledger.settled(workflow_id)
        return trace

    def _ref_for(self, workflow_id: str) -> FlowRef:
        if not (self._ref.content and workflow_id in payers and payers[workflow_id].is_capped):
            return self._ref
        self._ledger = self._ledger or LedgerService(self._connection.client)
        return structs.replace(self._ref, ledger_queue=self._ledger.task_queue)

    async def _run(self, workflow_id: str, argument: RawValue) -> RawValue:
        own = not self._ref.content
        starting = asyncio.create_task(
            self._connection.flow_client.start_workflow(
                FLOW_TYPE,
                argument,
                id=workflow_id,
                task_queue=self._task_queue,
                result_type=RawValue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                # This only clears away what a killed process leaves. The workflow keeps the row's timeout.
                execution_timeout=LONGEST_WAIT + timedelta(seconds=self._prepared.settings.timeout),
                task_timeout=_OWN_TASK_TIMEOUT if own else WORKER_SILENCE,
                request_eager_start=own,
            )
        )
        try:
            return await self._result(await asyncio.shield(starting))
        except (asyncio.CancelledError, Halt):
            # An execution cannot be stopped before it exists.
            if not self._connection.lost:
                await asyncio.wait([starting], timeout=_CLOSE_SECONDS)
            starting.cancel()
            await self._connection.stop(workflow_id, "Its run was stopped.")
            raise

    async def _result(self, handle: WorkflowHandle[Any, RawValue]) -> RawValue:
        result = asyncio.create_task(handle.result())
        try:
            while not (await asyncio.wait([result], timeout=_CHECK_SECONDS))[0]:
                await self._check_workers()
                if reason := await _stuck_reason(handle):
                    await self._connection.stop(handle.id, reason)
            return result.result()
        finally:
            result.cancel()

    async def _check_workers(self) -> None:
        if not await recently_polled(self._connection, self._task_queue):
            raise Halt(
                f"No worker polls task queue {self._task_queue!r} any more. Resume the run, on a new "
                "`orceval worker` or else in this process."
            )

    async def recover(self, workflow_id: str, events: Sequence[Event] = ()) -> Trace | None:
        """Stop an execution that an interrupted run had started. None means that it is safe to run again."""
        async with self._connection.watched():
            try:
                await self._connection.client.get_workflow_handle(workflow_id).terminate(
                    reason="Interrupted."
                )
            except RPCError as fault:
                _raise_unless_missing(fault)
            try:
                trace, ending, wrote = await fetch_flow_history(self._connection, workflow_id)
            except RPCError as fault:
                _raise_unless_missing(fault)
                trace = Trace(workflow_id=workflow_id, target=self._prepared.flow.name)
                unknown = self._prepared.writes or self.writes_unannounced
                return _outcome_unknown(trace, "its history is gone") if unknown else None
        if ending == "result" or (ending == "halt" and wrote):
            return trace
        return _outcome_unknown(trace, "a tool that writes had started") if wrote else None

    async def close(self) -> None:
        """Stop answering for the ledger. Shared workers are not ours to stop."""
        if self._ledger:
            await shut_down(self._connection, self._ledger.worker, self._ledger.working)


class _OwnExecutor(FlowExecutor):
    """Executes a flow on a worker in this process, on a queue of its own."""

    def __init__(self, connection: Connection, prepared: PreparedFlow, concurrency: int) -> None:
        ref = prepared.for_this_process()
        super().__init__(connection, prepared, ref, f"orceval-{ref.key}")
        # Pollers hold slots too, and an eager start needs a free one.
        self._worker = flow_worker(connection.flow_client, self._task_queue, concurrency + _SPARE_SLOTS)
        self._working = asyncio.create_task(self._worker.run())

    async def _run(self, workflow_id: str, argument: RawValue) -> RawValue:
        begun = self._prepared.in_flight[workflow_id] = {}
        try:
            return await super()._run(workflow_id, argument)
        finally:
            del self._prepared.in_flight[workflow_id]
            for work in begun.values():
                work.cancel()

    async def _check_workers(self) -> None:
        if self._working.done():
            raise Halt(f"The flow's worker has stopped: {self._working.exception() or 'it was closed'}.")

    async def close(self) -> None:
        """Stop the worker."""
        await shut_down(self._connection, self._worker, self._working)


async def _stuck_reason(handle: WorkflowHandle[Any, RawValue]) -> str | None:
    """Why a row is stuck, or None. Temporal would try its workflow task again for ever."""
    attempt = (await handle.describe()).raw_description.pending_workflow_task.attempt
    if attempt < 2:
        return None
    last = [
        event.workflow_task_failed_event_attributes
        for event in (await handle.fetch_history()).events
        if event.event_type in _TASK_ENDINGS
    ][-1]
    may_pass = (
        last.cause == WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE
    )
    if last.cause in _WORKER_FAULTS and not (may_pass and attempt <= TASK_ATTEMPTS):
        return f"Its worker cannot go on with it: {root_cause(last.failure)}"
    return f"It was lost with its worker {attempt - 1} times." if attempt > _MOST_ATTEMPTS else None


def _raise_unless_missing(fault: RPCError) -> None:
    if fault.status != RPCStatusCode.NOT_FOUND:
        raise fault


def _outcome_unknown(trace: Trace, why: str) -> Trace:
    error = (
        f"outcome unknown: the run was interrupted during this row, and {why}. "
        "See what it did before you run it again with retry_errors(outcome_unknown=True)."
    )
    return structs.replace(
        trace, status="failed", error=error, may_have_written=True, usage=Usage(), outage="temporal"
    )
