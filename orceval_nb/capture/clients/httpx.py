"""httpx, and httpx2, which has the same interface. Clients that already exist are covered too."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from orceval_nb.capture import hook, scope
from orceval_nb.capture.wire import HttpRequest, HttpResponse, run_blocking


def patch(httpx: Any) -> None:
    """Wrap whichever transport a client chooses in a row."""

    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, response: HttpResponse) -> None:
            self._response = response

        def __iter__(self) -> Iterator[bytes]:
            while (chunk := run_blocking(anext(self._response.chunks, None))) is not None:
                yield chunk

        async def __aiter__(self) -> AsyncIterator[bytes]:
            async for chunk in self._response.chunks:
                yield chunk

        def close(self) -> None:
            run_blocking(self._response.close())

        async def aclose(self) -> None:
            await self._response.close()

    class Copied(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, stream: Any, raw: list[bytes]) -> None:
            self._stream, self._raw = stream, raw

        def __iter__(self) -> Iterator[bytes]:
            for chunk in self._stream:
                self._raw.append(chunk)
                yield chunk

        async def __aiter__(self) -> AsyncIterator[bytes]:
            async for chunk in self._stream:
                self._raw.append(chunk)
                yield chunk

        def close(self) -> None:
            self._stream.close()

        async def aclose(self) -> None:
            await self._stream.aclose()

    class Watched:
        def __init__(self, transport: Any) -> None:
            self._transport = transport

        def handle_request(self, native: Any) -> Any:
            if hook.watches(native.method, native.url) and (seen := _request(native, native.read(), True)):
                return run_blocking(self._handle(native, seen))
            return self._transport.handle_request(native)

        async def handle_async_request(self, native: Any) -> Any:
            watched = hook.watches(native.method, native.url)
            if watched and (seen := _request(native, await native.aread(), False)):
                return await self._handle(native, seen)
            return await self._transport.handle_async_request(native)

        async def _handle(self, native: Any, seen: HttpRequest) -> Any:
            async def send(request: HttpRequest) -> HttpResponse:
                sent = native
                if request is not seen:
                    same = {"headers": request.headers, "extensions": native.extensions}
                    sent = httpx.Request("POST", request.url, content=request.content, **same)
                if seen.blocking:
                    got = self._transport.handle_request(sent)
                else:
                    got = await self._transport.handle_async_request(sent)
                raw: list[bytes] | None = None
                if "content-encoding" in got.headers and not got.is_stream_consumed:
                    raw = []
                    got.stream = Copied(got.stream, raw)
                chunks, close = _blocking(got) if seen.blocking else (got.aiter_bytes(), got.aclose)
                headers = got.headers.multi_items()
                return HttpResponse.received(got.status_code, headers, chunks, close, got, raw)

            response = await hook.handle(seen, send)
            extensions = response.native.extensions if response.native else None
            headers = [(name.encode(), value.encode()) for name, value in response.headers]
            return httpx.Response(
                response.status, headers=headers, stream=Body(response), extensions=extensions
            )

    def watch(client: Any) -> None:
        choose = client._transport_for_url

        def transport_for_url(self: Any, url: Any) -> Any:
            return Watched(choose(self, url)) if scope.is_watched() else choose(self, url)

        client._transport_for_url = transport_for_url

    watch(httpx.Client)
    watch(httpx.AsyncClient)


def _request(native: Any, content: bytes, blocking: bool) -> HttpRequest | None:
    return HttpRequest.of(str(native.url), native.headers, content, blocking=blocking)


def _blocking(got: Any) -> tuple[AsyncIterator[bytes], Callable[[], Awaitable[None]]]:
    async def chunks() -> AsyncIterator[bytes]:
        for chunk in got.iter_bytes():
            yield chunk

    async def close() -> None:
        got.close()

    return chunks(), close
