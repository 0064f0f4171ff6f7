"""Times a call on the wire, so that its latency leaves out litellm's work and the wait for our own loop."""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import time
from collections.abc import Iterable
from typing import Self

import aiohttp

_CLOSING_SECONDS = 1


class WireTimer:
    """Times the HTTP exchanges made within it. If they did not use our session, it times the whole block."""

    def __init__(self) -> None:
        self.sent: float | None = None
        self.received: float | None = None
        self.headers: Iterable[tuple[str, str]] = ()
        """Those of the last reply."""

    def __enter__(self) -> Self:
        self._token = running.set(self)
        self._entered = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        running.reset(self._token)
        self.milliseconds = ((self.received or time.perf_counter()) - (self.sent or self._entered)) * 1000

    def start(self) -> None:
        """Note that a request has left, unless an earlier one of this call has."""
        self.sent = self.sent or time.perf_counter()

    def stop(self) -> None:
        """Note that a reply has arrived whole."""
        self.received = time.perf_counter()


running: contextvars.ContextVar[WireTimer] = contextvars.ContextVar("stopwatch", default=WireTimer())  # noqa: B039
"""The stopwatch of the call under way. The default takes the times of calls that users make themselves."""


async def _on_sent(*_: object) -> None:
    running.get().start()


async def _on_headers(_session: object, _context: object, reply: aiohttp.TraceRequestEndParams) -> None:
    stopwatch = running.get()
    stopwatch.headers = reply.response.headers.items()
    reply.response.content.on_eof(stopwatch.stop)
    # Replies come in bursts. Let the others be timed before this one is parsed.
    await asyncio.sleep(0)


@functools.cache
def session_of(loop: asyncio.AbstractEventLoop, keepalive_seconds: float) -> aiohttp.ClientSession:
    """The HTTP session of an event loop, which times its requests and is closed at exit."""
    # No limit of its own: time in the pool's queue would count against a row's timeout.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=keepalive_seconds)
    tracing = aiohttp.TraceConfig()
    tracing.on_request_chunk_sent.append(_on_sent)
    tracing.on_request_end.append(_on_headers)
    session = aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), trace_configs=[tracing]
    )
    atexit.register(_close, session, loop)
    return session


def _close(session: aiohttp.ClientSession, loop: asyncio.AbstractEventLoop) -> None:
    if loop.is_running():
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(session.close(), loop).result(_CLOSING_SECONDS)
