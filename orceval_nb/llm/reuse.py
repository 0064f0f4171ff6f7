"""Names each model call of a row, and finds the stored or shared answer to a call of that name.

Our own calls and apps' alike take a `Ticket` before they are paced or paid for. Every run keeps what its
tickets were answered with, so that a later one with `reuse=True` can have it.
"""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import itertools
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Final

from msgspec import structs

from orceval_nb.capture.recorder import Attempt
from orceval_nb.core.trace import ModelCall
from orceval_nb.core.values import Json, dumps, encode, loads

Pending = Future[ModelCall | None]
"""The answer to a call, or None if there turns out to be none."""

# Any other header may route the call, so one that is not known here can only cost a second payment.
_NOT_ROUTING: Final = re.compile(
    r"(proxy-)?authorization|(x-(goog-)?)?api-key|cookie|(x-)?user-agent|accept-encoding|connection|date"
    r"|x-stainless-.*|x-amz-(date|security-token|content-sha256)|amz-sdk-.*|x-goog-api-client"
    r"|.*(request-id|idempotency-key|trace-id)|traceparent|tracestate|baggage|sentry-trace|x-datadog-.*"
)
# Two rows can each hold a stream open that the other waits for.
_LONGEST_WAIT_SECONDS: Final = 120
# A query's embedding fits. A corpus's would dwarf the rest of every run, and costs little to make again.
_MOST_UNASKED_BYTES: Final = 40_000


def routing(headers: Mapping[str, Json]) -> list[tuple[str, str]]:
    """The headers that may decide who answers: all but credentials and those that vary by the request."""
    named = ((name.lower(), str(value)) for name, value in headers.items())
    return sorted(header for header in named if not _NOT_ROUTING.fullmatch(header[0]))


class SharedCalls:
    """The answers that runs which started together can reuse: stored ones, and each other's."""

    def __init__(self, stored: Callable[[int], Pending | None]) -> None:
        self._stored = stored
        self._known: dict[int, Pending] = {}
        self._lock = threading.Lock()

    def claim(self, key: int) -> tuple[Pending, bool]:
        """The answer to a call, and whether it is for the caller to make the call and give that."""
        with self._lock:
            found = self._known.get(key) or self._stored(key)
            is_new = found is None or (found.done() and found.result() is None)
            self._known[key] = pending = Future() if found is None or is_new else found
            return pending, is_new


class RowCalls:
    """The calls of one row. With `shared`, they are answered from there where they can be."""

    def __init__(self, case_id: str, repeat: int, shared: SharedCalls | None) -> None:
        self.shared = shared
        self._row = (case_id, repeat)
        self._lock = threading.Lock()
        self._taken: dict[int, Ticket] = {}
        self._replays: dict[int | None, str | None] = {}
        self._in_flight, self._clock, self._ticked = 0, 0.0, 0.0

    async def ticket(self, endpoint: Json, body: bytes, *, blocking: bool = False) -> "Ticket":
        """A call's ticket: with its answer if there is one, after waiting for an equal call in flight."""
        digest = hashlib.blake2b(encode([self._row, endpoint]) + body, digest_size=8).digest()
        with self._lock:
            # Equal calls of one row are separate samples, so each has the first key that is free.
            keys = itertools.count(int.from_bytes(digest) >> 2)
            key = next(key for key in keys if key not in self._taken)
            ticket = self._taken[key] = Ticket(self, key)
        try:
            await ticket.look_up(blocking=blocking)
        except BaseException:
            ticket.end()
            raise
        return ticket

    def release(self, key: int) -> None:
        """Free the key of a call that failed, for its retry."""
        with self._lock:
            self._taken.pop(key, None)

    def tick(self, more_in_flight: int) -> tuple[float, float]:
        """The time, and that of a clock which goes as many times slower as there are calls in flight."""
        with self._lock:
            now = time.perf_counter()
            self._clock += (now - self._ticked) / self._in_flight if self._in_flight else 0
            self._in_flight, self._ticked = self._in_flight + more_in_flight, now
            return now, self._clock

    def with_replays(self, calls: Iterable[ModelCall]) -> list[ModelCall]:
        """The calls of a row that has ended, each with what it takes to answer it again."""
        kept = self._replays
        return [structs.replace(call, replay=kept[call.key]) if call.key in kept else call for call in calls]

    @contextlib.contextmanager
    def of(self, payer: object) -> Iterator[None]:
        """Take the calls that a payer is asked for. At the end, no other row waits for one left open."""
        row_calls[payer] = self
        try:
            yield
        finally:
            del row_calls[payer]
            with self._lock:  # Tickets refer to their row, and a cycle would keep its replies in memory.
                taken, self._taken = self._taken, {}
            for key, ticket in taken.items():
                ticket.end()
                if ticket.answer:
                    self._replays[key] = ticket.answer.replay


row_calls: dict[object, RowCalls] = {}
"""The calls of each row that this process has in flight, by its payer."""


class Ticket:
    """One call. If it comes with no `answer`, its holder makes the call, and then `keep`s or `end`s it."""

    def __init__(self, row: RowCalls, key: int) -> None:
        self.key = key
        self.answer: ModelCall | None = None
        self._row = row
        self._owed: Pending | None = None
        self._began: tuple[float, float] | None = None
        self._ending = threading.Lock()

    async def look_up(self, *, blocking: bool) -> None:
        """Find its answer, or else take on the call."""
        while self._row.shared and self.answer is None:
            pending, is_mine = self._row.shared.claim(self.key)
            if is_mine:
                self._owed = pending
                break
            if not await _arrives(pending, blocking=blocking):
                break
            self.answer = pending.result()
        if self.answer is None:
            self._began = self._row.tick(+1)
        if self._ending.locked():  # Its row ended as it waited.
            self._give(None)

    def has_room_for(self, size: int) -> bool:
        """Whether to keep an answer of this many bytes that is no chat reply, such as embeddings."""
        return self._row.shared is not None or size <= _MOST_UNASKED_BYTES

    def replayed(self, attempt: Attempt) -> dict[str, Json]:
        """Give an attempt the figures of the original call, and return the form that was kept of it."""
        assert self.answer is not None
        form: dict[str, Json] = loads(self.answer.replay or "{}")
        latency_ms = self.answer.latency_ms or 0
        attempt.key, attempt.reply, attempt.usage = self.key, self.answer.reply, self.answer.usage
        attempt.original = (latency_ms, latency_ms * form.pop("share", 1))
        return form

    def keep(self, attempt: Attempt, latency_ms: float, form: dict[str, Json]) -> None:
        """End a call that was answered. `form` is what a replay needs beside the attempt's reply."""
        if self._began is None or not self._ending.acquire(blocking=False):
            return
        (began, clock_then), (now, clock) = self._began, self._row.tick(-1)
        # Calls that were made together share their time, so that replaying them does not add it up.
        if (share := round((clock - clock_then) / max(now - began, 1e-9), 2)) < 1:
            form = form | {"share": share}
        attempt.key = self.key
        self.answer = ModelCall(
            reply=attempt.reply, usage=attempt.usage, latency_ms=round(latency_ms, 3), replay=dumps(form)
        )
        self._give(self.answer)

    def end(self) -> None:
        """End a call with nothing to keep, unless it has an answer or has ended."""
        if self.answer is None and self._ending.acquire(blocking=False):
            if self._began:
                self._row.tick(-1)
            self._row.release(self.key)
            self._give(None)

    def _give(self, answer: ModelCall | None) -> None:
        if self._owed:
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                self._owed.set_result(answer)


async def _arrives(pending: Pending, *, blocking: bool) -> bool:
    if blocking or pending.done():
        concurrent.futures.wait([pending], _LONGEST_WAIT_SECONDS)
    else:
        await asyncio.wait([asyncio.wrap_future(pending)], timeout=_LONGEST_WAIT_SECONDS)
    return pending.done()
