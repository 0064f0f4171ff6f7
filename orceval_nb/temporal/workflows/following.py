"""Starts an execution and follows it to its end, or stops it when it is stuck or past its timeout."""

import asyncio
import contextlib
import time
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.client import Client, WorkflowHandle
from temporalio.common import (
    PinnedVersioningOverride,
    RawValue,
    WorkerDeploymentVersion,
    WorkflowIDReusePolicy,
)
from temporalio.service import RPCError, RPCStatusCode

from orceval_nb.core import stalls
from orceval_nb.targets.workflow import Workflow
from orceval_nb.temporal.executions import FetchedExecution
from orceval_nb.temporal.flows.limits import LONGEST_WAIT
from orceval_nb.temporal.history.watchdog import Stuck, Watchdog
from orceval_nb.temporal.server.connection import Connection
from orceval_nb.temporal.workflows.sending import EventFault, Play, Sender

# We stop an execution at its timeout, after asking what it waits for. The server does so if we have died.
_SERVER_MARGIN = timedelta(seconds=10)
_STOP_SECONDS = 5
_NEW_VERSION_SECONDS = 5
_LEFT_WAITING_SECONDS = 5
# In a live run, a service that an activity called may yet signal back.
_LIVE_SHARE_OF_TIMEOUT = 1 / 20

Stopped = tuple[str, Stuck]
"""The status of an execution that we had to stop, and why."""


class Follower:
    """Runs executions on one workflow's worker."""

    def __init__(self, connection: Connection, client: Client, target: Workflow, *, live: bool) -> None:
        self._connection, self._client, self._target, self._live = connection, client, target, live

    async def run(
        self,
        workflow_id: str,
        queue: str,
        name: str,
        arguments: list[Any],
        timeout: float,
        play: Play | None = None,
        *,
        reserves: bool = False,
    ) -> Stopped | None:
        """Start an execution, send it its events, and wait for it to close.

        One that `reserves` its calls under a budget may have to wait for money.
        """
        play = play or Play(None, ())
        margin = LONGEST_WAIT if play.may_pause or reserves else _SERVER_MARGIN
        patience = max(_LEFT_WAITING_SECONDS, timeout * _LIVE_SHARE_OF_TIMEOUT if self._live else 0)
        # A case with events says what its workflow is waiting for.
        called_back = partial(self._has_reached_out, workflow_id) if self._live and play.is_over else None
        watchdog = Watchdog(self._client, workflow_id, timeout, patience, called_back)
        waits: list[asyncio.Task[Any]] = []
        lifetime = timedelta(seconds=timeout) + margin
        starting = asyncio.create_task(self._start(workflow_id, queue, name, arguments, lifetime))
        try:
            handle = await asyncio.shield(starting)
            sender = Sender(self._client, watchdog, handle.first_execution_run_id or "")
            ended, stuck = waits = [
                asyncio.create_task(_played(handle, play, sender, watchdog)),
                asyncio.create_task(watchdog.stuck()),
            ]
            await _first_of(waits, timeout, play.pauses)
            if ended.done():
                stopped: Stopped | None = ended.result()
                if stopped and not sender.saw_it_close:
                    await self.stop(workflow_id, "The evaluation had no more to send it.")
                return stopped
            ended.cancel()
            if stuck.done():
                status, found = "failed", stuck.result()
            else:
                doing = await watchdog.waiting_on(await watchdog.open_executions())
                status, found = "timed_out", Stuck(f"Timed out after {timeout:g} s. {doing}")
            await self.stop(workflow_id, "The evaluation found it stuck, or past its timeout.")
            if sender.unsent and not found.for_all:
                found = Stuck(f"{found.cause} It had not accepted {sender.unsent}.")
            return status, found
        except asyncio.CancelledError:
            for wait in waits:
                wait.cancel()
            # A start that is on its way would otherwise arrive after the stop.
            await asyncio.wait([starting], timeout=0 if self._connection.lost else _STOP_SECONDS)
            await asyncio.shield(self.stop(workflow_id, "Its run was stopped."))
            raise
        finally:
            for wait in [starting, *waits]:
                if not wait.cancel() and not wait.cancelled():
                    wait.exception()

    async def _has_reached_out(self, workflow_id: str) -> bool:
        """Whether it made a call that is not readonly, and so may have asked for a signal."""
        fetched = await FetchedExecution.of(self._client, workflow_id)
        return bool(fetched and fetched.writers(self._target.readonly))

    async def _start(
        self, workflow_id: str, queue: str, name: str, arguments: list[Any], lifetime: timedelta
    ) -> WorkflowHandle[Any, Any]:
        deployment, _, build_id = (self._target.version or "").partition(".")
        pin = PinnedVersioningOverride(WorkerDeploymentVersion(deployment, build_id)) if build_id else None
        # The server learns of a worker's version a moment after the worker starts.
        deadline = time.monotonic() + (_NEW_VERSION_SECONDS if pin else 0)
        while True:
            try:
                return await self._client.start_workflow(
                    name,
                    args=arguments,
                    id=workflow_id,
                    task_queue=queue,
                    result_type=RawValue,
                    execution_timeout=lifetime,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    versioning_override=pin,
                    request_eager_start=self._target.task_queue is None,
                )
            except RPCError as fault:
                if fault.status != RPCStatusCode.FAILED_PRECONDITION or time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(0.25)

    async def stop(self, workflow_id: str, reason: str) -> None:
        """Terminate an execution, and its children, even those that were started to outlive it."""
        ids = [workflow_id]
        if not self._connection.lost:
            try:
                async with asyncio.timeout(_STOP_SECONDS):
                    family = await Watchdog(self._client, workflow_id).open_executions()
                ids = [each.workflow_execution_info.execution.workflow_id for each in family]
            except (RPCError, TimeoutError):
                pass
        for each in ids:
            await self._connection.stop(each, reason)


async def _played(
    handle: WorkflowHandle[Any, Any], play: Play, sender: Sender, watchdog: Watchdog
) -> Stopped | None:
    try:
        await play.run(sender)
    except EventFault as fault:
        return "failed", Stuck(str(fault), fault.for_all)
    if play.ends_the_workflow:
        return "completed", Stuck("")
    watchdog.awaits_the_end = True
    try:
        await handle.result()
    except RPCError:
        raise
    except Exception:  # The history tells how it ended, and whether its result can be read.
        return None
    return None


async def _first_of(waits: list[asyncio.Task[Any]], timeout: float, pauses: stalls.Waits) -> None:
    """Wait until a task is done, or for `timeout` seconds that are no pause."""
    while timeout > 0 and not any(wait.done() for wait in waits):
        paused = pauses.seconds
        with contextlib.suppress(TimeoutError):
            async with stalls.timeout(timeout):
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        timeout = pauses.seconds - paused
