"""The one place that every model call of a row passes, whichever client makes it.

A step's guard, and then its recorder's interceptors, see a request in order.
Each is `async (request, send) -> response`, and can

- delay it, with `request.sleep` or `request.wait`, which are all that it may await beside `send` and a body;
- rewrite it, with `send(request.rewritten(body))`, or ask again, with another `send`;
- answer it, with `HttpResponse.made_up`;
- hold or replace the reply, with `response.with_chunks`. `framing.Events` splits a stream as it arrives.

Below them, each request that reaches a server is recorded, with the reply as the server gave it.

A stray call, which belongs to no row and may be for any, is only noted in each, and guarded.
"""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator
from urllib.parse import unquote, urlsplit

from orceval_nb.capture import agents, missed, protocols, scope
from orceval_nb.capture.exchange import HttpExchange
from orceval_nb.capture.recorder import running
from orceval_nb.capture.wire import HttpRequest, HttpResponse, Interceptor, Send


def watches(method: str, url: object) -> bool:
    """Whether a request concerns a row and may be a model call, so that its body is worth reading.

    One that sets a remote agent to work is noted here, and a dry run refuses it.
    """
    if method.upper() != "POST" or not scope.is_watched():
        return False
    agents.before_post(path := unquote(urlsplit(str(url)).path))
    return protocols.may_be_call(path)


async def handle(request: HttpRequest, transport: Send) -> HttpResponse:
    """The response that the app gets."""
    row = scope.current()
    guard: Interceptor | None = row.guard if row else None
    send: Send = functools.partial(_unseen, transport)
    if row and not row.recorder.closed:
        send = functools.partial(_recorded, row, transport)
        for interceptor in reversed(row.recorder.interceptors):
            send = functools.partial(_intercepted, interceptor, send)
    if scope.is_stray():
        missed.note(missed.Unread(), can_call_tools=request.chat.can_call_tools)
        guards = [each for each in running.copy().values() if each]
        if guards and not guard and (request.chat.tools or request.body.keys() & {"tools", "mcp_servers"}):
            guard = guards[0].for_stray(guards, missed.stray_advice())
    return (await (guard(request, send) if guard else send(request))).as_sent()


async def _unseen(transport: Send, request: HttpRequest) -> HttpResponse:
    with scope.within(None):  # One library may send through another, as litellm's httpx does.
        return await transport(request)


async def _intercepted(interceptor: Interceptor, send: Send, request: HttpRequest) -> HttpResponse:
    return await interceptor(request, send)


async def _recorded(row: scope.RowScope, transport: Send, request: HttpRequest) -> HttpResponse:
    attempt = row.recorder.begin(request.chat, row.thread)
    with contextlib.suppress(RuntimeError):  # No event loop is running.
        attempt.task = asyncio.current_task()
    exchange = HttpExchange(request, attempt, row.recorder.price)
    try:
        response = await _unseen(transport, request)
    except BaseException as fault:
        exchange.fail(fault)
        raise
    exchange.answered(response)

    async def chunks() -> AsyncIterator[bytes]:
        try:
            async for chunk in response.chunks:
                exchange.add(chunk)
                yield chunk
        except Exception as fault:
            exchange.fail(fault)
            raise
        exchange.finish()

    async def close() -> None:
        exchange.finish()
        await response.close()

    return dataclasses.replace(response, chunks=chunks(), close=close)
