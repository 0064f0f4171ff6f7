"""Which recorder the running code belongs to. Tasks inherit it, and threads are made to."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, Protocol

from orceval_nb.capture.recorder import Recorder
from orceval_nb.capture.wire import HttpRequest, HttpResponse, Send
from orceval_nb.core.threads import before_each_start

POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
"""The ways to give work to a pool of `multiprocessing`."""


class Guard(Protocol):
    """An interceptor that also has a say in the calls which cannot pass through it."""

    def __call__(self, request: HttpRequest, send: Send) -> Awaitable[HttpResponse]: ...

    def before_unread_tools(self) -> None:
        """Hear that a model is to be offered tools, and that its reply will not be read. It may refuse."""


class RowScope(NamedTuple):
    """A recorder, and the bare thread through which it was inherited, if any."""

    recorder: Recorder
    thread: threading.Thread | None = None
    guard: Guard | None = None
    """The outermost interceptor. It alone goes on once the step has ended, as the step's code may."""

    def miss_a_call(self, *, may_offer_tools: bool) -> None:
        """Note a model call that is about to be sent and cannot be read."""
        self.recorder.missed_a_call = True
        if may_offer_tools and self.guard:
            self.guard.before_unread_tools()


active: contextvars.ContextVar[RowScope | None] = contextvars.ContextVar("row_scope", default=None)


def current() -> RowScope | None:
    """The scope of the running code, or None outside a row and once a step with no guard has ended."""
    scope = active.get()
    return None if scope is None or (scope.recorder.closed and scope.guard is None) else scope


@contextlib.contextmanager
def within(scope: RowScope | None) -> Iterator[None]:
    """Run a block in a scope. With None, its calls are not seen."""
    token = active.set(scope)
    try:
        yield
    finally:
        active.reset(token)


def _run_in(scope: RowScope, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with within(scope):
        return fn(*args, **kwargs)


def _submitting_in_scope(submit: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(submit)
    def submit_in_scope(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := current()) is None or not (args or "func" in kwargs):
            return submit(pool, *args, **kwargs)
        fn, *rest = args or [kwargs.pop("func")]
        with within(None):  # A thread that the pool starts now will serve other rows too.
            return submit(pool, functools.partial(_run_in, scope, fn), *rest, **kwargs)

    return submit_in_scope


def _pass_on_scope(thread: Any) -> None:
    if scope := current():
        thread.run = functools.partial(_run_in, scope._replace(thread=thread), thread.run)


def patch_threads() -> None:
    """Pass the scope on to a thread that a row starts, and to work that it gives to a pool."""
    before_each_start(_pass_on_scope)
    ThreadPoolExecutor.submit = _submitting_in_scope(ThreadPoolExecutor.submit)  # type: ignore[method-assign]
    for name in POOL_METHODS:
        setattr(ThreadPool, name, _submitting_in_scope(getattr(ThreadPool, name)))
