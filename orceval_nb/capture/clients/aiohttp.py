"""aiohttp, through a middleware that is added to each request of a row."""

import asyncio
import functools
from http.client import responses
from typing import Any

import aiohttp
from aiohttp.helpers import TimerNoop
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from orceval_nb.capture import hook, scope
from orceval_nb.capture.wire import HttpRequest, HttpResponse


def patch(library: Any) -> None:
    """Wrap the method through which every session sends."""
    request = library.ClientSession._request

    @functools.wraps(request)
    def watched_request(session: Any, *args: Any, **options: Any) -> Any:
        if scope.is_watched():
            given = options.get("middlewares")
            options["middlewares"] = (*(session._middlewares or () if given is None else given), _middleware)
        return request(session, *args, **options)

    library.ClientSession._request = watched_request


async def _middleware(native: Any, handler: Any) -> Any:
    if not hook.watches(native.method, native.url) or not isinstance(native.body, aiohttp.BytesPayload):
        return await handler(native)
    seen = HttpRequest.of(str(native.url), native.headers, await native.body.as_bytes(), blocking=False)
    if seen is None:
        return await handler(native)
    last = seen

    async def send(request: HttpRequest) -> HttpResponse:
        nonlocal last
        if request is not last:
            native.url, last = URL(request.url, encoded=True), request
            native.headers.update(request.headers)
            await native.update_body(request.content)
        got = await handler(native)

        async def close() -> None:
            got.release()

        return HttpResponse.received(
            got.status, list(got.headers.items()), got.content.iter_any(), close, got
        )

    response = await hook.handle(seen, send)
    relayed = response.native or _made_up(native, response)
    relayed.content = _PullingReader(response)
    return relayed


def _made_up(native: Any, response: HttpResponse) -> Any:
    made = aiohttp.ClientResponse(
        native.method,
        native.url,
        writer=None,
        continue100=None,
        timer=TimerNoop(),
        request_info=native.request_info,
        traces=[],
        loop=asyncio.get_running_loop(),
        session=native.session,
        stream_writer=_NO_CONNECTION,
    )
    made.status, made.reason, made.version = (
        response.status,
        responses.get(response.status, ""),
        native.version,
    )
    made._headers = CIMultiDictProxy(CIMultiDict(response.headers))
    made._raw_headers = tuple((name.encode(), value.encode()) for name, value in response.headers)
    return made


class _NoConnection:
    """Takes the place of a connection. The reader below asks for each chunk, so it needs no flow control."""

    output_size = 0
    connected = True

    def pause_reading(self, *_: Any, **__: Any) -> None:
        return None

    resume_reading = pause_reading


_NO_CONNECTION: Any = _NoConnection()


class _PullingReader(aiohttp.StreamReader):
    """A response's content, fetched a chunk at a time when the app waits for more."""

    def __init__(self, response: HttpResponse) -> None:
        super().__init__(_NO_CONNECTION, 2**18, loop=asyncio.get_running_loop())
        self._chunks = response.chunks

    async def _wait(self, func_name: str) -> None:
        if (chunk := await anext(self._chunks, None)) is None:
            self.feed_eof()
        else:
            self.feed_data(chunk)
