"""A model call's request and response, whichever HTTP library carries them."""

import asyncio
import dataclasses
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol, Self, TypeVar
from urllib.parse import unquote, urlsplit

from orceval_nb.capture import protocols
from orceval_nb.capture.protocols.common import ChatRequest, WireProtocol
from orceval_nb.capture.protocols.framing import parse
from orceval_nb.core.trace import Usage
from orceval_nb.core.values import Json, encode

T = TypeVar("T")
_MODEL_FIELD = re.compile(rb'name="model"\r\n(?:.+\r\n)*?\r\n(.+)\r\n')


@dataclasses.dataclass(frozen=True)
class HttpRequest:
    """A POST to a model. Its address and headers can hold keys, so they are never recorded or shown."""

    url: str = dataclasses.field(repr=False)
    headers: Mapping[str, str] = dataclasses.field(repr=False)
    """With names in lower case, and without the body's length."""
    content: bytes = dataclasses.field(repr=False)
    body: dict[str, Json]
    protocol: WireProtocol
    chat: ChatRequest
    """The request in the common form."""
    blocking: bool
    """Whether a synchronous client made it, so that no event loop can be awaited."""
    on_end: Callable[[Usage | None], None] | None = None
    """Called when its exchange has ended, with what that used, or None if it cannot have been billed."""
    on_read: Callable[[Any, bytes, str], None] | None = None
    """Called then too, with its recorder's attempt, and the content and type of the response."""

    @classmethod
    def of(cls, url: str, headers: Mapping[str, Any], content: bytes, *, blocking: bool) -> Self | None:
        """The request, or None if it is not a model call."""
        path, body = unquote(urlsplit(url).path), _form_model(content) or parse(content)
        if not isinstance(body, dict) or (protocol := protocols.of(path, body)) is None:
            return None
        try:
            chat = protocol.read_request(path, body)
        except Exception:  # It is for the provider to refuse a malformed request.
            chat = ChatRequest(str(body.get("model")), [])
        named = {_text(name).lower(): _text(value) for name, value in headers.items()}
        named.pop("content-length", None)
        return cls(url, named, content, body, protocol, chat, blocking)

    def rewritten(self, body: dict[str, Json], url: str | None = None) -> Self:
        """The request with another body, or another path on the same server."""
        request = self.of(url or self.url, self.headers, encode(body), blocking=self.blocking)
        assert request is not None, "a rewritten request must still be a model call"
        return request

    def price_names(self, *models: str | None) -> list[str]:
        """The names that these models' prices may be listed under, the most exact first."""
        site = (urlsplit(self.url).hostname or "").split(".")[-2:][0]
        prefixes = (f"{site}/", f"{self.protocol.PROVIDER}/", "")
        return [prefix + model for model in dict.fromkeys(models) if model for prefix in prefixes]

    async def sleep(self, seconds: float) -> None:
        """Pause in the way that suits the request's client."""
        if self.blocking:
            time.sleep(seconds)  # noqa: ASYNC251
        else:
            await asyncio.sleep(seconds)

    async def wait(self, work: Future[T]) -> T:
        """The result of work on another thread, such as `background.start` gives."""
        return work.result() if self.blocking else await asyncio.wrap_future(work)


def may_be_billed(status: int) -> bool:
    """Whether a call that ended in this status may have reached the model. 503 and 529 turn it away."""
    return status < 300 or status == 408 or (status >= 500 and status not in (503, 529))


def _form_model(content: bytes) -> dict[str, Json] | None:
    """The model that a multipart form names, as one with a recording to transcribe does."""
    found = _MODEL_FIELD.search(content) if content.startswith(b"--") else None
    return {"model": _text(found[1])} if found else None


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


async def _nothing() -> None:
    return None


class Compressed(NamedTuple):
    """A response's own headers, and the bytes from which its latest chunks were decompressed."""

    headers: list[tuple[str, str]]
    unread: list[bytes]


@dataclasses.dataclass(frozen=True)
class HttpResponse:
    """A response whose body is still to be read. Its chunks are already decompressed."""

    status: int
    headers: list[tuple[str, str]] = dataclasses.field(repr=False)
    chunks: AsyncIterator[bytes]
    close: Callable[[], Awaitable[None]] = _nothing
    """Lets go of the connection. It may be called more than once."""
    native: Any = None
    """The library's own response, or None if this one was made up."""
    compressed: Compressed | None = dataclasses.field(default=None, repr=False)
    """The form in which it came, for as long as its content is unchanged."""

    @classmethod
    def received(
        cls,
        status: int,
        headers: list[tuple[str, str]],
        chunks: AsyncIterator[bytes],
        close: Callable[[], Awaitable[None]],
        native: Any,
        raw: list[bytes] | None = None,
    ) -> Self:
        """A server's response. As `chunks` is read, it adds the bytes that it decompresses to `raw`."""
        if not any(name.lower() == "content-encoding" for name, _ in headers):
            return cls(status, headers, chunks, close, native)
        plain = _without(headers, "content-encoding", "content-length")
        return cls(status, plain, chunks, close, native, None if raw is None else Compressed(headers, raw))

    @classmethod
    def made_up(cls, status: int, content: bytes, content_type: str = "application/json") -> Self:
        """A response that no server sent."""

        async def chunks() -> AsyncIterator[bytes]:
            yield content

        return cls(status, [("content-type", content_type)], chunks())

    @classmethod
    def refusal(cls, message: str) -> Self:
        """A 400 that every provider's SDK can read. They raise that at once, and would retry an exception."""
        error = {"message": message, "type": "invalid_request_error", "code": 400}
        return cls.made_up(400, encode({"type": "error", "error": error, "message": message}))

    def with_chunks(self, chunks: AsyncIterator[bytes]) -> Self:
        """The response with another body, which may be drawn from this one's."""
        headers = _without(self.headers, "content-length")
        return dataclasses.replace(self, headers=headers, chunks=chunks, compressed=None)

    def as_sent(self) -> Self:
        """The response in the server's own bytes, unless its content was changed."""
        if self.compressed is None:
            return self
        headers, unread = self.compressed

        async def chunks() -> AsyncIterator[bytes]:
            async for _ in self.chunks:
                while unread:
                    yield unread.pop(0)
            while unread:
                yield unread.pop(0)

        return dataclasses.replace(self, headers=headers, chunks=chunks(), compressed=None)

    def header(self, name: str) -> str:
        """A header's value by its name in lower case, or empty text."""
        return next((value for key, value in self.headers if key.lower() == name), "")

    async def read(self) -> bytes:
        """The rest of the body."""
        return b"".join([chunk async for chunk in self.chunks])


def _without(headers: list[tuple[str, str]], *names: str) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if name.lower() not in names]


Send = Callable[[HttpRequest], Awaitable[HttpResponse]]
Interceptor = Callable[[HttpRequest, Send], Awaitable[HttpResponse]]
"""Gives the response to a request, by calling `send` any number of times. See `hook`."""


class Guard(Protocol):
    """An interceptor that also has a say in the calls which cannot pass through it."""

    def __call__(self, request: HttpRequest, send: Send) -> Awaitable[HttpResponse]: ...

    def before_unread_tools(self, refusal: str, readonly_name: str | None) -> None:
        """Hear that a model is to be offered tools, and that its reply will not be read. It may refuse."""

    def for_stray(self, guards: Sequence["Guard"], advice: str) -> Interceptor:
        """The guard of a call that may be for any of these guards' rows."""


def run_blocking(work: Awaitable[T]) -> T:
    """Run a coroutine for a synchronous client. Its waits block, so it needs no event loop."""
    try:
        work.__await__().send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("A blocking request cannot await an event loop. Use its sleep() or wait().")
