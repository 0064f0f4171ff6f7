"""Which recorder the running code belongs to. Tasks inherit it, and threads are made to."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from orceval_nb.capture.recorder import Recorder, running
from orceval_nb.capture.wire import Guard
from orceval_nb.core.threads import before_each_start

POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
"""The ways to give work to a pool of `multiprocessing`."""


class RowScope(NamedTuple):
    """A recorder, and the bare thread through which it was inherited, if any."""

    recorder: Recorder
    thread: threading.Thread | None = None
    guard: Guard | None = None
    """The outermost interceptor. It alone goes on once the step has ended, as the step's code may."""


active: contextvars.ContextVar[RowScope | None] = contextvars.ContextVar("row_scope", default=None)
_UNSET = object()
# Ours, and those that run a user's own cells and scripts: a kernel's subshells, and Streamlit's.
_KNOWN_THREADS = ("orceval", "subshell-", "ScriptRunner.")
_pooled = threading.local()


def current() -> RowScope | None:
    """The scope of the running code, or None outside a row and once a step with no guard has ended."""
    scope = active.get()
    return None if scope is None or (scope.recorder.closed and scope.guard is None) else scope


def is_stray() -> bool:
    """Whether rows are running, and this code is in none of them, but may have been given work by one."""
    if not running or (scope := active.get(_UNSET)) is None:
        return False
    thread = threading.current_thread()
    if isinstance(scope, RowScope):  # A thread or task that outlives its step may be a worker for every row.
        recorder = scope.recorder
        if scope.thread:
            return recorder.has_ended or recorder.closed
        is_refused = recorder.was_cut_off and scope.guard is not None
        return recorder.has_ended and not (is_refused or thread.name == "orceval-function")
    is_known = thread is threading.main_thread() or thread.name.startswith(_KNOWN_THREADS)
    return not (is_known or getattr(_pooled, "is_for_no_row", False))


def is_watched() -> bool:
    """Whether a model call of the running code concerns any row."""
    return current() is not None or is_stray()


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


def _run_for_no_row(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _pooled.is_for_no_row = True  # By thread, since asyncio and LangChain bring a context of their own.
    try:
        return fn(*args, **kwargs)
    finally:
        _pooled.is_for_no_row = False


def _submitting_in_scope(submit: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(submit)
    def submit_in_scope(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Work that a pool gets before a run may be a loop that serves its rows.
        if not ((scope := current()) or (running and not is_stray())) or not (args or "func" in kwargs):
            return submit(pool, *args, **kwargs)
        fn, *rest = args or [kwargs.pop("func")]
        work = functools.partial(_run_in, scope, fn) if scope else functools.partial(_run_for_no_row, fn)
        with within(None):  # A thread that the pool starts now will serve other rows too.
            return submit(pool, work, *rest, **kwargs)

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
