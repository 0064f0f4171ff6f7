"""Executes an existing workflow, one execution per row, on its own worker or on a private one."""

import asyncio
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import structs
from temporalio.service import RPCError, RPCStatusCode

from orceval_nb.core.attachments import share
from orceval_nb.core.errors import Error, Halt
from orceval_nb.core.events import Event
from orceval_nb.core.trace import ToolCall, Trace
from orceval_nb.core.values import Json
from orceval_nb.functions.lending import Loan
from orceval_nb.llm.paying import payers
from orceval_nb.targets.conversation import ChatWorkflow
from orceval_nb.targets.recordings import Recordings
from orceval_nb.targets.workflow import Workflow
from orceval_nb.temporal.executions import FetchedExecution, described
from orceval_nb.temporal.executor import Options
from orceval_nb.temporal.history.decoding import Unreadable
from orceval_nb.temporal.history.events import HistoryCall
from orceval_nb.temporal.history.tracing import every_call, traced
from orceval_nb.temporal.history.watchdog import needs_plugin
from orceval_nb.temporal.protocol import GUARDED, PROBE_TYPE, REVISION, GuardSettings, Inventory
from orceval_nb.temporal.reserving import LedgerService, Spending
from orceval_nb.temporal.server.connection import Connection
from orceval_nb.temporal.server.workers import shut_down
from orceval_nb.temporal.workflows.arguments import arguments_of, check_size, parameters_for
from orceval_nb.temporal.workflows.budget import AddressedStarts, LedgerAddress
from orceval_nb.temporal.workflows.chatting import ChatPlay
from orceval_nb.temporal.workflows.checks import check_settings, override_fault, plugin_is_likely
from orceval_nb.temporal.workflows.following import Follower
from orceval_nb.temporal.workflows.guard import settings_argument
from orceval_nb.temporal.workflows.integrations import client_for, plugins_for
from orceval_nb.temporal.workflows.private_worker import PrivateWorker
from orceval_nb.temporal.workflows.sending import Play
from orceval_nb.temporal.workflows.spending import timed_out, with_spending

_PROBE_SECONDS = 20


class WorkflowExecutor:
    """Executes one existing workflow under one set of options."""

    def __init__(self, connection: Connection, target: Workflow, options: Options) -> None:
        self._connection = connection
        self._target = target
        self._options = options
        self._plugins = plugins_for(target)
        interceptors = [AddressedStarts(self._ledger_address)] if target.task_queue else []
        self._client = client_for(connection, target, self._plugins, interceptors)
        self._ledger: LedgerService | None = None
        self._worker: PrivateWorker | None = None
        self._queue = target.task_queue or ""
        self._follower = Follower(connection, self._client, target, live=options.live)
        self._inventory = Inventory({}, {})
        self._shared_folder: Path | None = None
        self._guarded = target.task_queue is None or not options.live or bool(options.models)

    @classmethod
    async def start(cls, connection: Connection, target: Workflow, options: Options) -> Self:
        """Make an executor, after checking that the worker exists and supports the options."""
        executor = cls(connection, target, options)
        if target.task_queue and not connection.embedded:
            worker = f"the worker of task queue {target.task_queue!r}"
            executor._shared_folder = await asyncio.to_thread(share, options.files, worker)
        try:
            async with connection.watched():
                await executor._check_worker()
        except BaseException as fault:
            await executor.close()
            if isinstance(fault, RPCError):
                raise Error(f"Temporal refused to run workflow {target.name!r}: {fault}") from fault
            raise
        return executor

    async def _check_worker(self) -> None:
        if self._target.task_queue is None:
            self._worker = PrivateWorker(self._client, self._target, self._plugins, self._options)
            self._queue, self._inventory = self._worker.task_queue, self._worker.inventory
        elif await plugin_is_likely(self._client, self._queue) and (inventory := await self._probe()):
            self._inventory = inventory
        elif self._guarded:
            raise Error(needs_plugin(self._target.name, self._queue))
        else:
            return
        check_settings(self._target, self._options, self._inventory)

    async def _probe(self) -> Inventory | None:
        workflow_id = f"orceval-probe-{uuid.uuid4().hex}"
        stuck = await self._follower.run(workflow_id, self._queue, PROBE_TYPE, [], _PROBE_SECONDS)
        if stuck and PROBE_TYPE not in stuck[1].cause:
            raise Error(stuck[1].cause)
        fetched = None if stuck else await FetchedExecution.of(self._client, workflow_id)
        answer = fetched.workflow.result if fetched else None
        return msgspec.json.decode(answer, type=Inventory) if isinstance(answer, str) else None

    @property
    def _sees_drops(self) -> bool:
        """Whether the worker has a plugin that sees the signals which its SDK drops."""
        return self._target.name in self._inventory.workflows and self._inventory.revision == REVISION

    @property
    def is_elsewhere(self) -> bool:
        """Whether the workflow has a worker of its own."""
        return self._target.task_queue is not None

    @property
    def writes_unannounced(self) -> bool:
        """Whether it is live: an activity, a signal or a child needs nothing of us."""
        return self._options.live

    @property
    def reserves_calls(self) -> bool:
        """Whether its worker is ours, or has the plugin of this release."""
        return self._inventory.revision == REVISION

    def _reserves(self, workflow_id: str) -> bool:
        return self.reserves_calls and workflow_id in payers and payers[workflow_id].is_capped

    def _ledger_address(self, workflow_id: str) -> LedgerAddress | None:
        if not self._reserves(workflow_id):
            return None
        self._ledger = self._ledger or LedgerService(self._client)
        return LedgerAddress(self._ledger.task_queue, workflow_id, dict(self._options.prices))

    async def execute(
        self, workflow_id: str, input: Json, recorded_calls: Sequence[ToolCall], events: Sequence[Event] = ()
    ) -> Trace:
        """Execute one row. Cancelling the task stops the execution on the server."""
        if not self._options.files:
            return await self._execute(workflow_id, input, recorded_calls, events)
        with Loan(self._shared_folder) as loan:
            try:
                lent = await asyncio.to_thread(loan.as_paths, [input, list(recorded_calls), list(events)])
            except Error as fault:
                return Trace(input=input, status="failed", error=str(fault), target=self._target.name)
            trace: Trace = loan.returned(await self._execute(workflow_id, *lent))
        return structs.replace(trace, input=input)

    async def _execute(
        self, workflow_id: str, input: Json, recorded_calls: Sequence[ToolCall], events: Sequence[Event]
    ) -> Trace:
        target, options = self._target, self._options
        try:
            play = self._play(input, events)
            names = self._inventory.workflows.get(target.name)
            arguments: list[Any] = arguments_of(play.input, names, unpack=target.unpack)
            guarded = self._guarded or (self._sees_drops and any("signal" in event for event in events))
            settings = self._guard_settings(recorded_calls, events) if guarded else None
            if not self._client.data_converter.external_storage:
                check_size(arguments, settings, events, ours=self._worker is not None)
        except Error as fault:
            return Trace(input=input, status="failed", error=str(fault), target=target.name)
        try:
            async with self._connection.watched():
                name = target.name
                if settings:
                    name, arguments = GUARDED + name, [*arguments, settings_argument(settings)]
                reserves = self._reserves(workflow_id)
                stopped = await self._follower.run(
                    workflow_id, self._queue, name, arguments, options.timeout, play, reserves=reserves
                )
                fetched = await FetchedExecution.of(self._client, workflow_id)
                spending = await self._ledger.settled(workflow_id) if self._ledger else Spending()
        except (RPCError, Unreadable) as fault:
            await self._follower.stop(workflow_id, "It could not be evaluated.")
            if isinstance(fault, RPCError) and fault.status != RPCStatusCode.INVALID_ARGUMENT:
                raise Halt(f"Temporal refused to run workflow {target.name!r}: {fault}") from fault
            return self._failed(workflow_id, input, str(fault))
        if stopped and stopped[1].for_all:
            raise Halt(stopped[1].cause)
        if fetched is None:
            lost = self._failed(workflow_id, input, "The server no longer holds this execution's history.")
            return structs.replace(lost, outage="temporal")
        trace = self._trace(workflow_id, fetched, recorded_calls, events, play.as_played(fetched.workflow))
        trace = play.added_to(structs.replace(trace, input=input))
        trace = with_spending(trace, spending)
        # It may have closed by itself before it was stopped. That counts only if it had got every event.
        if stopped and (trace.status == "terminated" or (trace.status == "completed" and not play.is_over)):
            refused = any(call.refusal for call in every_call(fetched.workflow))
            return structs.replace(
                trace, status=stopped[0], error=trace.error if refused else stopped[1].cause
            )
        # It was not ended by us, nor by itself.
        return structs.replace(trace, outage="temporal") if trace.status == "terminated" else trace

    def _play(self, input: Json, events: Sequence[Event]) -> Play:
        if isinstance(self._target, ChatWorkflow):
            return ChatPlay(input, events, self._target, self._options)
        return Play(input, events)

    async def recover(self, workflow_id: str, events: Sequence[Event] = ()) -> Trace | None:
        """Stop an execution that an interrupted run had started. None means that it is safe to run again."""
        async with self._connection.watched():
            await self._follower.stop(workflow_id, "Its run was interrupted.")
            try:
                fetched = await FetchedExecution.of(self._client, workflow_id)
            except Unreadable as fault:
                return self._outcome_unknown(self._failed(workflow_id, None, None), str(fault))
        if fetched is None:
            if not self._options.live:
                return None
            why = "the server does not hold this execution, so an activity may have run."
            return self._outcome_unknown(self._failed(workflow_id, None, None), why)
        workflow = fetched.workflow
        trace = self._trace(workflow_id, fetched, (), events, workflow)
        # With nobody to send it the rest of its events, it may have given up and completed.
        is_whole = workflow.status == "completed" and self._play(None, events).shows_in(workflow)
        # Or an activity may have run out of time while it asked the ledger of a process that had died.
        was_left_waiting = self.is_elsewhere and self.reserves_calls and timed_out(trace)
        if (is_whole or workflow.status == "failed") and not was_left_waiting:
            return trace
        if writer := self._writer(fetched):
            return self._outcome_unknown(trace, f"the run was interrupted, and {writer} may have started.")
        if self._options.live and await self._was_open_at_a_restart(workflow_id):
            return self._outcome_unknown(trace, "its server died, and may have lost the end of its history.")
        return None

    async def _was_open_at_a_restart(self, workflow_id: str) -> bool:
        if (restart := self._connection.server_started_at) is None:
            return False
        return any(
            each.start_time < restart and not (each.close_time and each.close_time < restart)
            for each in await described(self._connection, [workflow_id])
        )

    def _writer(self, fetched: FetchedExecution) -> str | None:
        """Something in a live execution that may have written, or None if its history rules that out."""
        if not self._options.live:
            return None
        if writers := fetched.writers(self._target.readonly):
            return repr(writers[-1])
        if fetched.workflow.status == "running" or not fetched.whole:
            return "a call that its history does not show"
        # A local activity leaves no event until its workflow task ends, so a task that began may hide one.
        was_cut_off = fetched.workflow.status not in ("completed", "failed")
        return "a local activity" if was_cut_off and fetched.spans.unfinished_tasks else None

    async def close(self) -> None:
        """Stop the private worker, or stop answering for the ledger."""
        if self._ledger:
            await shut_down(self._connection, self._ledger.worker, self._ledger.working)
        if self._worker:
            await self._worker.close()

    def _guard_settings(self, recorded_calls: Sequence[ToolCall], events: Sequence[Event]) -> GuardSettings:
        target, options = self._target, self._options
        signals = tuple({event["signal"] for event in events if "signal" in event})
        if options.live:
            return GuardSettings(True, target.readonly, models=options.models, signals=signals)
        recorded = [
            call for call in Recordings(recorded_calls).remaining if call["name"] not in target.readonly
        ]
        return GuardSettings(False, target.readonly, target.samples, recorded, options.models, signals)

    def _trace(
        self,
        workflow_id: str,
        fetched: FetchedExecution,
        recorded_calls: Sequence[ToolCall],
        events: Sequence[Event],
        workflow: HistoryCall,
    ) -> Trace:
        parameters = parameters_for(self._inventory.activities, recorded_calls)
        trace = traced(workflow, fetched.spans, self._options.prices, parameters)
        if self._worker:
            trace = self._worker.recorders.added_to(trace, workflow, workflow_id)
        url, wrote = self._connection.url(workflow_id), bool(self._writer(fetched)) or None
        trace = structs.replace(
            trace, workflow_id=workflow_id, url=url, may_have_written=wrote, events=events
        )
        if trace.status == "completed" and (signal := self._signal_in_doubt(fetched.workflow, events)):
            error = (
                f"Nothing shows that the signal {signal!r} reached its handler: the workflow did nothing "
                "upon it, and a worker drops one whose args have the wrong type. Add oe.Plugin() to the "
                'worker, which sees that. If the signal only sets state, give its event "quiet": True.'
            )
            return structs.replace(trace, status="failed", error=error)
        models = self._options.models if trace.status == "completed" else None
        if models and (fault := override_fault(fetched.workflow, models, self._inventory)):
            error = f"The model override did not take effect: {fault}"
            return structs.replace(trace, status="failed", error=error, outage="override")
        return trace

    def _signal_in_doubt(self, workflow: HistoryCall, events: Sequence[Event]) -> str | None:
        """A signal from outside that a worker without the plugin may have dropped."""
        received = () if self._sees_drops else workflow.received
        risky = (each for each in received if each.kind == "signal" and each.arguments and not each.sender)
        quiet = [(event["signal"], event.get("args")) for event in events if event.get("quiet")]
        unshown = (each for each in risky if not each.had_effect and (each.name, each.arguments) not in quiet)
        return next((each.name for each in unshown), None)

    def _failed(self, workflow_id: str, input: Json, error: str | None) -> Trace:
        url = self._connection.url(workflow_id)
        return Trace(
            input=input,
            status="failed",
            error=error,
            workflow_id=workflow_id,
            target=self._target.name,
            url=url,
            may_have_written=self._options.live or None,
        )

    def _outcome_unknown(self, trace: Trace, why: str) -> Trace:
        error = f"outcome unknown: {why} To run it again anyway, use retry_errors(outcome_unknown=True)."
        wrote = self._options.live or None
        return structs.replace(trace, status="failed", error=error, outage="temporal", may_have_written=wrote)
