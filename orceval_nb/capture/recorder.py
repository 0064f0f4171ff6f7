"""Collects the model calls of one step, tool, activity or check."""

import asyncio
import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from orceval_nb.capture import output_tools
from orceval_nb.capture.protocols.common import ChatRequest
from orceval_nb.capture.tool_calls import ChatCall, tool_calls_in
from orceval_nb.capture.wire import Guard, Interceptor
from orceval_nb.core.model_calls import compacted, expanded, missed_call
from orceval_nb.core.trace import ModelCall, ToolCall, Usage
from orceval_nb.core.values import Json, encode

Pricer = Callable[[Json, Sequence[str], str | None], Usage | None]
"""Gives the Usage of a reply's usage object, from the names that its model may have and its service tier."""

_THREAD_EXIT_SECONDS = 0.1
_UNKNOWN = Usage()

running: dict["Recorder", Guard | None] = {}
"""The recorders of the apps' code that is running now, in every run of this process, with their guards."""


@dataclasses.dataclass(slots=True)
class Attempt:
    """A model call while it is made. Until its reply shows otherwise, it may have cost anything."""

    model: str | None
    messages: list[Json]
    output_tools: frozenset[str]
    can_call_tools: bool
    thread: threading.Thread | None
    began: float
    ended: float | None = None
    reply: Json = None
    usage: Usage | None = _UNKNOWN
    error: str | None = None
    unread: bool = False
    """Whether the app got a reply that we could not read."""
    identity: int | None = None
    """Equal for a request and its retries."""
    retry_within: float | None = None
    """For a failure that SDKs retry, the seconds that they may pause first."""
    queued: float | None = None
    """For a call that we make ourselves, when it joined the line. It waited from then until `began`."""
    settle: Callable[[], None] | None = None
    """Reads what has arrived of a reply that is still open."""
    key: int | None = None
    """Set once its answer can be reused."""
    original: tuple[float, float] | None = None
    """If it is reused: the original call's latency in milliseconds, and the part that its step waited."""
    task: asyncio.Task[object] | None = None
    was_answered: bool = False

    def live_worker(self) -> threading.Thread | asyncio.Task[object] | None:
        """The bare thread or the task that made it, if that has not ended."""
        if self.thread:
            return self.thread if self.thread.is_alive() else None
        return self.task if self.task and not (self.task.done() or self.task.cancelling()) else None


class SeenCalls(NamedTuple):
    """What a recorder saw, with keys hidden."""

    model_calls: Sequence[ModelCall] = ()
    tool_calls: Sequence[ToolCall] | None = ()
    """Those that the replies asked for, or None if a reply was not seen or could not be read."""
    chatted: bool = False
    """Whether a reply was read that could have asked for a tool."""
    wait_ms: float = 0
    reused_ms: float = 0
    """The time that its reused calls would have added."""

    @property
    def usage(self) -> Usage | None:
        """The total over the calls."""
        return Usage.total(call.usage for call in self.model_calls)


_NOTHING = SeenCalls()


class Recorder:
    """Takes calls from any thread, until it is closed. `patching.Recording` directs calls to it."""

    def __init__(self, price: Pricer, interceptors: Sequence[Interceptor] = ()) -> None:
        self.price = price
        self.interceptors = interceptors
        self.closed = self.has_ended = False
        """A Workflow's activity may end long before its recorder is closed, or after."""
        self.was_cut_off = False
        """Whether its step timed out or was cancelled, which leaves its code running."""
        self.out_of_sight: ModelCall | None = None
        """The first call that could not be read, of those that can ask for tools."""
        self.trusts_processes = self.has_prompt_with_tools = False
        self._missed: dict[ModelCall, None] = {}
        self._left_by_others: list[Attempt] = []
        self._began = time.perf_counter()
        self._attempts: list[Attempt] = []
        self._queues: list[list[float]] = []
        self._messages: dict[bytes, Json] = {}

    def begin(self, chat: ChatRequest, thread: threading.Thread | None = None) -> Attempt:
        """Note a call that is about to be sent."""
        # An agent sends its whole chat on every turn, and one copy of each message is enough.
        messages = [self._messages.setdefault(encode(message), message) for message in chat.messages]
        devices = output_tools.among(chat.tools)
        attempt = Attempt(chat.model, messages, devices, chat.can_call_tools, thread, time.perf_counter())
        self._attempts.append(attempt)
        return attempt

    def miss(self, advice: str = "", usage: Usage = _UNKNOWN, *, can_call_tools: bool = True) -> None:
        """Note that a model is called, or may be, where that cannot be read."""
        self._missed[call := missed_call(advice, usage)] = None
        if can_call_tools:
            self.out_of_sight = self.out_of_sight or call

    def end(self) -> None:
        """Note that the step is over. A thread or task that outlives it may have worked for a running row."""
        self.has_ended = True
        # A plain function that was cut off is still waiting for its own tasks.
        left = [
            each for each in self._attempts if each.live_worker() and (each.thread or not self.was_cut_off)
        ]
        for other in running.copy() if left else ():
            other._left_by_others += [each for each in left if each.began > other._began]

    @contextlib.contextmanager
    def queueing(self) -> Iterator[None]:
        """Count a block as a wait for a rate limit."""
        self._queues.append(span := [time.perf_counter(), math.inf])
        try:
            yield
        finally:
            span[1] = time.perf_counter()

    def queued(self) -> float:
        """The seconds that calls have spent in line, added up."""
        return sum(ended - began for began, ended in self._in_line(time.perf_counter()))

    def _in_line(self, now: float) -> list[tuple[float, float]]:
        # One of our own calls has a time limit of its own, and says only at its end how long it waited.
        own = [(each.queued, each.began if each.ended else now) for each in self._attempts if each.queued]
        return [*own, *((began, min(ended, now)) for began, ended in self._queues)]

    def waited(self, *, so_far: bool = False) -> float:
        """The seconds spent in line, on failed attempts and before their retries, with no other call going.

        With `so_far`, a failure that may yet be retried counts too.
        """
        now = time.perf_counter()
        attempts = list(self._attempts)
        failed: dict[int | None, Attempt] = {}
        edges = [edge for began, ended in self._in_line(now) for edge in ((began, 1, 0), (ended, -1, 0))]
        for attempt in (each for each in attempts if each.ended or not each.queued):
            if earlier := failed.pop(attempt.identity, None):
                edges += [(earlier.began, 1, 0), (attempt.began, -1, 0)]
            if attempt.retry_within is None:
                edges += [(attempt.began, 0, 1), (attempt.ended or now, 0, -1)]
            else:
                failed[attempt.identity] = attempt
        for attempt in failed.values() if so_far else ():
            if now < (attempt.ended or now) + (attempt.retry_within or 0):
                edges += [(attempt.began, 1, 0), (now, -1, 0)]
        seconds, last, waiting, working = 0.0, 0.0, 0, 0
        for moment, more_waiting, more_working in sorted(edges):
            seconds += moment - last if waiting and not working else 0
            last, waiting, working = moment, waiting + more_waiting, working + more_working
        return seconds

    def close(self, real_tools: frozenset[str] = frozenset()) -> SeenCalls:
        """Stop recording, and give what was seen. A call that is still open has unknown usage.

        `real_tools` are never taken for a device for structured output.
        """
        self.closed = True
        for attempt in self._left_by_others:
            if attempt.was_answered and (worker := attempt.live_worker()):
                self.miss(worker_named(worker), can_call_tools=attempt.can_call_tools)
        if not (self._attempts or self._missed):
            return _NOTHING
        attempts, now = list(self._attempts), time.perf_counter()
        shared = _still_running({attempt.thread for attempt in attempts if attempt.thread})
        for attempt in attempts:
            if settle := attempt.settle:
                settle()
        own = [attempt for attempt in attempts if attempt.thread not in shared]
        calls = [self._call(attempt, now) for attempt in own]
        if shared:
            error = "a thread that outlived its step called a model, perhaps for another row"
            calls.append(ModelCall(usage=_UNKNOWN, error=error))
        calls += sorted(self._missed.copy(), key=lambda call: call != self.out_of_sight)
        turns = [ChatCall(each.messages, each.reply, each.output_tools - real_tools) for each in own]
        unknown = shared or self.out_of_sight or any(attempt.unread for attempt in own)
        return SeenCalls(
            expanded(compacted(calls)),
            None if unknown else tool_calls_in(turns),
            any(attempt.reply for attempt in own),
            self.waited() * 1000,
            sum(attempt.original[1] for attempt in own if attempt.original),
        )

    def _call(self, attempt: Attempt, now: float) -> ModelCall:
        latency_ms = ((attempt.ended or now) - attempt.began) * 1000
        return ModelCall(
            model=attempt.model,
            messages=attempt.messages,
            reply=attempt.reply,
            usage=attempt.usage,
            error=attempt.error,
            started_ms=round((attempt.began - self._began) * 1000, 3),
            latency_ms=attempt.original[0] if attempt.original else round(latency_ms, 3),
            reused=attempt.original is not None,
            key=attempt.key,
        )


def worker_named(worker: threading.Thread | asyncio.Task[object]) -> str:
    """Says that a thread or task which belongs to no running row made a call, and gives the way out."""
    if isinstance(worker, threading.Thread):
        name = f"thread {worker.name!r}"
    else:
        name = f"task {getattr(worker.get_coro(), '__name__', worker.get_name())}()"
    return (
        f"It was called by the {name}, which belongs to no running row, and may work for this one. Make the "
        "call in your function or in a ThreadPoolExecutor, or pause that worker during the run."
    )


def _still_running(threads: set[threading.Thread]) -> set[threading.Thread]:
    """The threads that outlive their step. Such a one may be a worker that serves every row from a queue."""
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    for thread in threads - {threading.current_thread()}:
        thread.join(max(0, deadline - time.monotonic()))
    return {thread for thread in threads if thread.is_alive()}
