"""A workspace's way to Temporal. The SDK is imported only when something is executed or fetched."""

import asyncio
import builtins
import importlib
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from orceval_nb.core.errors import Error
from orceval_nb.core.references import refuse_lost
from orceval_nb.core.trace import Trace
from orceval_nb.targets import Flow
from orceval_nb.targets.workflow import Workflow
from orceval_nb.temporal.executor import Executor, Options
from orceval_nb.temporal.protocol import GUARDED

if TYPE_CHECKING:
    from orceval_nb.llm import Prices
    from orceval_nb.targets import Target
    from orceval_nb.temporal.production import Closed
    from orceval_nb.temporal.server.connection import Connection
    from orceval_nb.temporal.server.embedded import EmbeddedServer, Running


class Listed(Struct, frozen=True):
    """An execution in a listing."""

    workflow_id: str
    workflow_type: str
    status: str
    started_at: datetime
    closed_at: datetime | None
    task_queue: str
    url: str | None
    run_id: str


class Engine:
    """Uses the server at `address`, else the one in Temporal's environment settings, else an embedded one.

    The embedded server keeps its files in `folder`. `needs_history` says whether an unfinished run still
    needs them, and is called off the loop.
    """

    def __init__(
        self, folder: Path, address: str | None, needs_history: Callable[[], bool] = lambda: False
    ) -> None:
        self._folder = folder.absolute()
        self._address = address
        self._needs_history = needs_history
        self._connecting = asyncio.Lock()
        self._connection: Connection | None = None
        self._server: EmbeddedServer | None = None
        self._running: Running | None = None

    async def connect(self) -> "Connection":
        """The connection, made on first need. An embedded server that has died is started again."""
        # Shielded, so that an interrupt cannot leave a server that is half started and has no owner.
        return await asyncio.shield(self._connect())

    async def _connect(self) -> "Connection":
        async with self._connecting:
            if self._connection and self._running and not self._running.process():
                self._connection.abandon()
            if self._connection is None or self._connection.lost:
                self._connection = await self._open()
            return self._connection

    async def _open(self) -> "Connection":
        await asyncio.to_thread(importlib.import_module, "orceval_nb.temporal.server.connection")
        from orceval_nb.temporal.server.connection import Connection, cluster_settings
        from orceval_nb.temporal.server.embedded import HOST, EmbeddedServer

        if self._server is None and cluster_settings(self._address):
            return await Connection.to_cluster(self._address)
        self._server = self._server or EmbeddedServer(self._folder, self._needs_history)
        running = self._running = await asyncio.to_thread(self._server.join)
        connection = await Connection.to_embedded(
            running.address, f"http://{HOST}:{running.ui_port}", self._server.payloads
        )
        connection.server_started_at = self._server.started_at()
        return connection

    async def prepare(self, target: "Target", options: Options) -> Executor:
        """What executes `target`. Whatever can be refused before the first row is refused here."""
        refuse_lost(target.spec(), f"The stored {target.name!r}")
        connection = await self.connect()
        match target:
            case Flow():
                from orceval_nb.temporal.flows.executor import FlowExecutor

                return await FlowExecutor.start(connection, target, options)
            case Workflow():
                from orceval_nb.temporal.workflows.executor import WorkflowExecutor

                return await WorkflowExecutor.start(connection, target, options)
        raise Error(f"Nothing executes a target of the kind {target.kind!r}.")

    async def trace(
        self, workflow_id: str, prices: "Prices", target: Workflow | None = None, run_id: str = ""
    ) -> Trace:
        """What a past or running execution did. `target` lends its data converter and plugins."""
        connection = await self.connect()
        from orceval_nb.temporal.executions import trace_of
        from orceval_nb.temporal.workflows.integrations import client_for

        client = client_for(connection, target, target.given_plugins()) if target else connection.client
        return await trace_of(connection, workflow_id, prices, client, run_id)

    async def closed(self, query: str, since: datetime | None) -> "builtins.list[Closed]":
        """Production's executions that match a query and have closed."""
        connection = await self.connect()
        from orceval_nb.temporal.production import closed

        return await closed(connection, query, since)

    async def traces(
        self, executions: "Sequence[Closed]", most: int, prices: "Prices", target: Workflow | None
    ) -> "dict[Closed, Trace]":
        """What the first `most` of them did. `target` lends its data converter and plugins."""
        connection = await self.connect()
        from orceval_nb.temporal.production import traces_of
        from orceval_nb.temporal.workflows.integrations import client_for

        client = client_for(connection, target, target.given_plugins()) if target else connection.client
        return await traces_of(connection, executions, most, prices, client)

    async def list(self, query: str | None = None, limit: int = 50) -> builtins.list[Listed]:
        """The newest executions on the server, or those that match a query in Temporal's own syntax."""
        if not isinstance(limit, int) or limit < 1:
            raise Error(f"limit must be a whole number, 1 or more, not {limit!r}.")
        connection = await self.connect()
        from orceval_nb.temporal.executions import described, matching

        if self._server and not query:
            found = await described(connection, await asyncio.to_thread(self._server.latest_runs, limit))
        else:
            found = await matching(connection, query, limit)
        return [
            Listed(
                execution.id,
                execution.workflow_type.removeprefix(GUARDED),
                execution.status.name.lower() if execution.status else "running",
                execution.start_time,
                execution.close_time,
                execution.task_queue,
                connection.url(execution.id),
                execution.run_id,
            )
            for execution in found
        ]

    async def close(self) -> None:
        """Let go of the server. An embedded one stops when its last user has."""
        async with self._connecting:
            if self._connection:
                self._connection.abandon()
            if self._folder.exists() or self._server:
                from orceval_nb.temporal.server.embedded import EmbeddedServer

                # Even an engine that never connected ends a server which a killed process left behind.
                await asyncio.to_thread(
                    (self._server or EmbeddedServer(self._folder, self._needs_history)).leave
                )
            self._connection = self._server = self._running = None
