"""Executions on a server: listing them, and reading one with its earlier runs and its children."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Self
from urllib.parse import quote

from msgspec import structs
from temporalio.api.enums.v1 import ContinueAsNewInitiator
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecution
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from orceval_nb.core.errors import Error, NotFound
from orceval_nb.core.trace import Trace
from orceval_nb.llm import Prices
from orceval_nb.temporal.flows.history import fetch_flow_history
from orceval_nb.temporal.flows.messages import FLOW_TYPE
from orceval_nb.temporal.history.agent_activities import possible_writes
from orceval_nb.temporal.history.events import HistoryCall, read_run
from orceval_nb.temporal.history.spans import Spans
from orceval_nb.temporal.history.tracing import every_call, traced
from orceval_nb.temporal.protocol import LEDGER_TYPE, PROBE_TYPE, READINESS_TYPE
from orceval_nb.temporal.server.connection import Connection

_PROBES = (PROBE_TYPE, LEDGER_TYPE, READINESS_TYPE)
_PAGE = 1000
_AT_ONCE = 16


class FetchedExecution:
    """An execution read from the server: every run that led to its last, and its children's in turn."""

    workflow: HistoryCall

    def __init__(self, client: Client) -> None:
        self.spans = Spans()
        self.whole = True
        """False if the server no longer holds some earlier run or child."""
        self._client = client
        self._slots = asyncio.Semaphore(_AT_ONCE)

    @classmethod
    async def of(cls, client: Client, workflow_id: str, run_id: str = "") -> Self | None:
        """The execution, or None if the server does not hold it."""
        fetched = cls(client)
        workflow = await fetched._chain(workflow_id, run_id)
        if workflow is None:
            return None
        fetched.workflow = workflow
        return fetched

    def writers(self, readonly: Collection[str]) -> list[str]:
        """The names of the calls in its history that may have written."""
        return [
            name
            for call in every_call(self.workflow)
            # A child that has closed shows what it did in its own calls.
            if not (call.kind == "child_workflow" and call.closed) and call.kind != "update"
            for name in possible_writes(call.name, call.arguments, readonly)
        ]

    async def _chain(self, workflow_id: str, run_id: str) -> HistoryCall | None:
        context = WorkflowSerializationContext(namespace=self._client.namespace, workflow_id=workflow_id)
        converter = self._client.data_converter.with_context(context)
        runs: list[HistoryCall] = []
        while events := await self._events(workflow_id, run_id):
            runs.append(await read_run(events, converter, self.spans))
            start = events[0].workflow_execution_started_event_attributes
            run_id = start.continued_execution_run_id
            if (
                not run_id
                or start.initiator == ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
            ):
                break
        if not runs:
            return None
        workflow, first = runs[0], runs[-1]
        workflow.name, workflow.arguments, workflow.scheduled = first.name, first.arguments, first.scheduled
        workflow.calls = [call for run in reversed(runs) for call in run.calls]
        workflow.received = [each for run in reversed(runs) for each in run.received]
        await asyncio.gather(*(self._fill(call) for call in workflow.calls if call.workflow_id))
        return workflow

    async def _fill(self, child: HistoryCall) -> None:
        # The event that closes a child names its last run. Until then, the last is the current one.
        found = await self._chain(child.workflow_id or "", child.run_id if child.closed else "")
        child.calls = found.calls if found else []

    async def _events(self, workflow_id: str, run_id: str) -> Sequence[HistoryEvent]:
        try:
            async with self._slots:
                handle = self._client.get_workflow_handle(workflow_id, run_id=run_id or None)
                return (await handle.fetch_history()).events
        except RPCError as fault:
            if fault.status != RPCStatusCode.NOT_FOUND:
                raise
            self.whole = False
            return []


async def trace_of(
    connection: Connection, workflow_id: str, prices: Prices, client: Client, run_id: str = ""
) -> Trace:
    """Fetch the trace of an execution of a flow, or of any other workflow. `client` reads the latter's."""
    async with connection.watched():
        found = await described(connection, [workflow_id]) if workflow_id else []
        if found and found[0].workflow_type == FLOW_TYPE:
            return (await fetch_flow_history(connection, workflow_id)).trace
        fetched = await FetchedExecution.of(client, workflow_id, run_id) if found else None
    if fetched is None:
        raise NotFound(
            f"The Temporal server at {connection.address} has no execution {workflow_id!r} in namespace "
            f"{connection.namespace!r}. Histories expire: on the embedded server, after a day."
        )
    trace = traced(fetched.workflow, fetched.spans, prices, {})
    calls = trace.tool_calls if fetched.whole else None
    url, latest = connection.url(workflow_id), found[0]
    if url and run_id not in ("", latest.run_id):
        url += f"/{quote(run_id, safe='')}"
        [latest] = await described(connection, [(workflow_id, run_id)]) or found
    # A private worker's queue ends with its run.
    queue = None if latest.task_queue.startswith("orceval-") else latest.task_queue
    return structs.replace(trace, tool_calls=calls, workflow_id=workflow_id, url=url, task_queue=queue)


async def described(connection: Connection, runs: Sequence[str | tuple[str, str]]) -> list[WorkflowExecution]:
    """Describe those that the server holds, each given as a workflow id, or as that and a run id."""
    found: list[WorkflowExecution] = []
    async with connection.watched():
        for run in runs:
            workflow_id, run_id = (run, None) if isinstance(run, str) else run
            try:
                found.append(
                    await connection.client.get_workflow_handle(workflow_id, run_id=run_id).describe()
                )
            except RPCError as fault:
                if fault.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
                    raise
    return [execution for execution in found if execution.workflow_type not in _PROBES]


async def matching(connection: Connection, query: str | None, limit: int | None) -> list[WorkflowExecution]:
    """The executions that match a query in Temporal's own syntax, fetched a page at a time."""
    found: list[WorkflowExecution] = []
    try:
        async with connection.watched():
            async for execution in connection.client.list_workflows(
                query, page_size=min(limit or _PAGE, _PAGE)
            ):
                if execution.workflow_type not in _PROBES:
                    found.append(execution)
                if len(found) == limit:
                    break
    except RPCError as fault:
        raise Error(f"Temporal refused the query {query!r}: {fault}") from fault
    return found
