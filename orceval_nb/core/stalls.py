"""Time limits that leave out the stalls in which one call held the interpreter, and no other could run."""

import asyncio
import contextlib
import contextvars
import functools
import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator

_TICK_SECONDS = 0.1
_LONGEST_USUAL_GAP = 0.25
# A call that keeps holding the interpreter itself must still end.
_MOST_EXTENSIONS = 5


class _Meter:
    """Adds up the time for which a thread that only ticks was kept from it."""

    def __init__(self) -> None:
        self._state = (time.monotonic(), 0.0)
        threading.Thread(target=self._tick, name="orceval-stalls", daemon=True).start()

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self._state = (time.monotonic(), self.total())

    def total(self) -> float:
        ticked, before = self._state
        return before + max(0, time.monotonic() - ticked - _LONGEST_USUAL_GAP)


@functools.cache
def _meter(process_id: int) -> _Meter:
    # By process, because a forked child inherits no threads.
    return _Meter()


def _stalled() -> float:
    return _meter(os.getpid()).total()


if sys.platform == "linux":
    import resource

    def _waited() -> float:
        # A thread that waits for the interpreter wakes at each switch interval. Its holder does not.
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw * sys.getswitchinterval() * 1.25
else:

    def _waited() -> float:
        return 0


class Stopwatch:
    """Times work from its making, on one thread."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._stalled, self._waited = _stalled(), _waited()
        self._others = time.process_time() - time.thread_time()

    @property
    def seconds(self) -> float:
        """All of the time so far."""
        return time.perf_counter() - self._began

    @property
    def stalled(self) -> float:
        """The part of it for which some thread held the interpreter."""
        return _stalled() - self._stalled

    @property
    def held_up(self) -> float:
        """The part of it for which another thread held the interpreter."""
        others = time.process_time() - time.thread_time() - self._others
        return min(self.stalled, max(others, _waited() - self._waited))


class Waits:
    """Adds up a row's time with a model call on its way, and with one only waiting, for money or its turn."""

    def __init__(self) -> None:
        self.most_calls = 0
        """The most that were on their way at once."""
        self.on_first_call: Callable[[], object] = lambda: None
        self._lock = threading.Lock()
        self._waiting = self._working = 0
        self._since = self._waited = self._worked = 0.0

    def change(self, *, waiting: int = 0, working: int = 0) -> None:
        """Note calls that begin or end. Any thread may."""
        with self._lock:
            self._add_up()
            self._waiting += waiting
            self._working += working
            if self._working and not self.most_calls:
                self.on_first_call()
            self.most_calls = max(self.most_calls, self._working)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Count a block as a call's wait."""
        self.change(waiting=1)
        try:
            yield
        finally:
            self.change(waiting=-1)

    @property
    def is_held(self) -> bool:
        """Whether a call waits now, and none is on its way."""
        return bool(self._waiting and not self._working)

    @property
    def seconds(self) -> float:
        """The time so far for which it was held."""
        with self._lock:
            self._add_up()
            return self._waited

    @property
    def calling_seconds(self) -> float:
        """The time so far with a call on its way."""
        with self._lock:
            self._add_up()
            return self._worked

    def _add_up(self) -> None:
        before, self._since = self._since, time.monotonic()
        if self._working:
            self._worked += self._since - before
        elif self._waiting:
            self._waited += self._since - before


excused: contextvars.ContextVar[Waits | None] = contextvars.ContextVar("excused", default=None)
"""The waits of the running row."""


class _Alarm:
    """Ends a time limit, after putting it off for as long as its work was stalled or waiting."""

    def __init__(self, limit: asyncio.Timeout, seconds: float) -> None:
        self._limit, self._loop, self._stalled = limit, asyncio.get_running_loop(), _stalled()
        self._waits = excused.get() or Waits()
        self._deadline = time.monotonic() + seconds
        self._waited = self._waits.seconds
        self.timer = self._loop.call_later(seconds, self._check, _MOST_EXTENSIONS)

    def _check(self, extensions: int) -> None:
        put_off = self._waits.seconds - self._waited
        self._deadline += put_off
        self._waited += put_off
        left = self._deadline + _stalled() - self._stalled - time.monotonic()
        if put_off:
            self.timer = self._loop.call_later(max(left, _TICK_SECONDS), self._check, extensions)
        elif left > 0 and extensions:
            self.timer = self._loop.call_later(left, self._check, extensions - 1)
        else:
            self._limit.reschedule(self._loop.time())


@contextlib.asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[asyncio.Timeout]:
    """Like `asyncio.timeout`, but it is put off by any stall, and by its row's waits for money or a turn."""
    async with asyncio.timeout(None) as limit:
        alarm = _Alarm(limit, seconds)
        try:
            yield limit
        finally:
            alarm.timer.cancel()
