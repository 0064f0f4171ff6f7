"""Reads one request and its response into a recorder's attempt."""

import contextlib
import re
import threading
import time

from orceval_nb.capture.protocols.framing import read_reply
from orceval_nb.capture.recorder import Attempt, Pricer
from orceval_nb.capture.wire import HttpRequest, HttpResponse, may_be_billed
from orceval_nb.core.secrets import HIDDEN
from orceval_nb.core.trace import Usage
from orceval_nb.core.values import encode

_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_SHORTEST_KEY = 16
# The errors of httpx, aiohttp and urllib3 that show that the request never left.
_NOT_SENT = re.compile(r"Connect(Error|Timeout|or)|NewConnectionError|PoolTimeout|ConnectionTimeoutError")
_RETRIED = (408, 409, 429)
_USUAL_PAUSE_SECONDS = 8


class HttpExchange:
    """One request to a server, and as much of the response as the app has read."""

    def __init__(self, request: HttpRequest, attempt: Attempt, price: Pricer) -> None:
        self._request, self._attempt, self._price = request, attempt, price
        self._chunks: list[bytes] = []
        self._content_type = ""
        self._status: int | None = None
        self._finishing = threading.Lock()
        self._last_heard: float | None = None
        attempt.settle, attempt.identity = self.finish, hash(request.content)
        given = (request.headers.get(name, "").removeprefix("Bearer ") for name in _KEY_HEADERS)
        self._keys = [key.encode() for key in given if len(key) >= _SHORTEST_KEY]
        if (content := self._without_keys(request.content)) != request.content and (
            clean := HttpRequest.of(request.url, {}, content, blocking=request.blocking)
        ):
            attempt.messages = clean.chat.messages

    def answered(self, response: HttpResponse) -> None:
        """Note the response's status. The body of a refusal is left out, since it may quote a key."""
        self._content_type, self._last_heard = response.header("content-type"), time.perf_counter()
        self._status, self._attempt.was_answered = response.status, True
        if response.status >= 300:
            attempt = self._attempt
            attempt.error, attempt.usage = f"HTTP {response.status}", None
            if response.status in _RETRIED or response.status >= 500:
                attempt.retry_within = _USUAL_PAUSE_SECONDS
                with contextlib.suppress(ValueError):
                    attempt.retry_within += float(response.header("retry-after"))
            self.finish()

    def add(self, chunk: bytes) -> None:
        """Note a part of the body."""
        self._chunks.append(chunk)
        self._last_heard = time.perf_counter()

    def fail(self, fault: BaseException) -> None:
        """Note a broken exchange by the error's type alone, since its text may quote the address."""
        attempt = self._attempt
        if attempt.ended is None:
            cause = getattr(fault, "reason", None)
            kinds = type(cause if isinstance(cause, Exception) else fault).__mro__
            attempt.error, self._last_heard = kinds[0].__name__, None
            if isinstance(fault, Exception):
                attempt.retry_within = _USUAL_PAUSE_SECONDS
            if any(_NOT_SENT.search(kind.__name__) for kind in kinds):
                attempt.usage = None
            self.finish()

    def finish(self) -> None:
        """Read what has arrived, once."""
        attempt = self._attempt
        with self._finishing:
            if attempt.ended is not None:
                return
            ended = self._last_heard or time.perf_counter()
            if content := b"".join(self._chunks):
                self._read(self._without_keys(content))
            elif attempt.error is None:
                attempt.error = "no reply was read"
            attempt.ended, attempt.settle, self._chunks = ended, None, []
        if on_read := self._request.on_read:
            # A reply from which a key was taken is not the one that the app got.
            said = content + encode(attempt.reply)
            on_read(attempt, content if self._without_keys(said) == said else b"", self._content_type)
        if on_end := self._request.on_end:
            on_end(attempt.usage or (Usage() if self._status and may_be_billed(self._status) else None))

    def _read(self, content: bytes) -> None:
        attempt, protocol = self._attempt, self._request.protocol
        try:
            reply = read_reply(protocol, content, self._content_type)
            attempt.reply, attempt.model = reply.message, attempt.model or reply.model
            names = self._request.price_names(reply.model, attempt.model)
            attempt.usage = self._price(reply.usage, names, reply.tier) or Usage()
            attempt.unread = reply.message is None and attempt.can_call_tools
        except Exception:  # A reply that we cannot read is unknown to us, and still the app's to have.
            attempt.error, attempt.unread = attempt.error or "the reply could not be read", True

    def _without_keys(self, content: bytes) -> bytes:
        for key in self._keys:
            content = content.replace(key, HIDDEN.encode())
        return content
