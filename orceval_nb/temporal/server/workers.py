"""Stopping a worker of ours."""

import asyncio

from temporalio.worker import Worker

from orceval_nb.temporal.server.connection import Connection

_CLOSE_SECONDS = 5


async def shut_down(connection: Connection, worker: Worker, working: asyncio.Task[None]) -> None:
    """Stop a worker. With a dead server this can take long, so it is then left to finish alone."""
    stopping = asyncio.gather(worker.shutdown(), working, return_exceptions=True)
    if not connection.lost:
        await asyncio.wait([stopping], timeout=_CLOSE_SECONDS)
