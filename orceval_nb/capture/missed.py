"""Model calls that are noticed and cannot be read. Each leaves unknown the rows that it may be for."""

import asyncio
import contextlib
import threading
from typing import NamedTuple

from orceval_nb.capture import scope
from orceval_nb.capture.recorder import running, worker_named
from orceval_nb.core.errors import Error
from orceval_nb.core.trace import Usage


class Unread(NamedTuple):
    """A way to call a model that cannot be read."""

    advice: str = ""
    """Says which way it is, and how to bring the call into sight."""
    refusal: str = (
        "it may offer a model tools over gRPC, a WebSocket or a raw socket, where a dry run cannot "
        "hold them back. Call the model with an HTTP client, or run with live=True."
    )
    readonly_name: str | None = None
    """The name by which a user can declare that such a call changes nothing."""
    usage: Usage = Usage()


def rows() -> list[scope.RowScope]:
    """The rows for which the running code may be at work."""
    own = [row] if (row := scope.current()) else []
    if not scope.is_stray():
        return own
    return own + [scope.RowScope(recorder, guard=guard) for recorder, guard in running.copy().items()]


def stray_advice() -> str:
    """Names the running thread or task, which belongs to no running row, and gives the way out."""
    row = scope.active.get()
    worker: threading.Thread | asyncio.Task[object] = threading.current_thread()
    if row and row.thread is None:
        with contextlib.suppress(RuntimeError):
            worker = asyncio.current_task() or worker
    return worker_named(worker)


def note(way: Unread, *, can_call_tools: bool = True, may_offer_tools: bool = False) -> None:
    """Note a call that is about to be made. If it may offer tools, a dry run refuses it."""
    advice = f"{stray_advice()} {way.advice}".strip() if scope.is_stray() else way.advice
    refusal = None
    for row in rows():
        row.recorder.miss(advice, way.usage, can_call_tools=can_call_tools)
        if may_offer_tools and row.guard:
            try:
                row.guard.before_unread_tools(way.refusal, way.readonly_name)
            except Error as refused:
                refusal = refused
    if refusal:
        raise refusal
