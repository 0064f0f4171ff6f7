"""Work that asks a model a few times, writes nothing, and so can be abandoned at any moment."""

import concurrent.futures
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Generic, Self, TypeVar

from orceval_nb import llm
from orceval_nb.core import background
from orceval_nb.core.errors import Error
from orceval_nb.results.work_list import WorkList
from orceval_nb.running.context import Context, Job, as_error
from orceval_nb.running.pool import Budget, Pool
from orceval_nb.running.work import Work
from orceval_nb.store.ledger_file import Balance, Charge
from orceval_nb.store.manifest import RunStatus

T = TypeVar("T")
Send = Callable[[Coroutine[Any, Any, llm.Reply]], llm.Reply]
"""Makes a model call and waits for it."""


class _Answering(Job, Generic[T]):
    """Answers on a thread. A cancel ends it at once, since what the thread may still do only reads."""

    def __init__(self, answer: Callable[[Send], T], keep: Callable[[T], object]) -> None:
        self.ended, self.balance = concurrent.futures.Future(), Balance()
        self.answer: T | None = None
        self.calls: list[concurrent.futures.Future[llm.Reply]] = []
        self._keep, self._lock = keep, threading.Lock()
        threading.Thread(target=self._work, args=[answer], name="orceval-question", daemon=True).start()

    def _work(self, answer: Callable[[Send], T]) -> None:
        try:
            self._end(answer(self._send))
        except KeyboardInterrupt:  # On Ctrl-C, polars raises in every thread that is in a query.
            self.cancel()
        except Exception as fault:
            self._end(fault=as_error(fault))

    def _send(self, call: Coroutine[Any, Any, llm.Reply]) -> llm.Reply:
        with self._lock:
            if self.ended.done():
                call.close()
                raise concurrent.futures.CancelledError
            self.calls.append(background.start(call))
            name = str(len(self.calls))
            self.balance.add(Charge("", name, 0))
        reply = self.calls[-1].result()
        if reply.usage.cost_usd is not None:
            self.balance.add(Charge("", name, reply.usage.cost_usd, known=True))
        return reply

    def _end(self, answer: T | None = None, fault: Error | None = None) -> None:
        with self._lock:
            if not self.ended.done():
                self.answer, self.fault = answer, fault
                if answer is not None:
                    self._keep(answer)
                self.ended.set_result(None)

    def cancel(self) -> None:
        self._end()
        for call in self.calls:
            call.cancel()


class Asking(Work, Generic[T]):
    """Calls `answer` in the background, and gives `keep` its result unless it is cancelled first."""

    def __init__(
        self, listed: WorkList, answer: Callable[[Send], T], keep: Callable[[T], object], *, wait: bool
    ) -> None:
        self._context = context = listed.context
        self._job: _Answering[T] | None = None

        def start() -> None:
            self._job = context.jobs[self.key] = _Answering(answer, keep)
            self._job.ended.add_done_callback(lambda _: context.jobs.pop(self.key))

        self._begin(start, wait)

    def __repr__(self) -> str:
        return f"{self.title} is {self.status}."

    @property
    def _result(self) -> T | None:
        return self._job.answer if self._job else None

    @property
    def status(self) -> RunStatus:
        """running, done, or stopped by a cancel or a fault."""
        return "running" if not self.done else "stopped" if self._result is None else "done"

    @property
    def reason(self) -> str | None:
        """Why it has no answer."""
        return str(self.fault or "It was stopped before its answer.") if self.status == "stopped" else None

    def progress_in_words(self) -> str:
        """Which call of the model it has come to."""
        return f"model call {len(self._job.calls)}" if self._job and self._job.calls else ""

    def _runs(self) -> tuple[()]:
        return ()

    def _contexts(self) -> list[Context]:
        return [self._context]

    def _jobs(self) -> list[Job]:
        return [self._job] if self._job else []

    def _balances(self) -> list[Balance]:
        return [self._job.balance] if self._job else []

    def _next_pool(self, budget_usd: Budget) -> Pool:
        raise Error("A question cannot be resumed. Ask it again.")

    def _say_stopped(self, jobs: list[Job]) -> None:
        pass

    def _finish(self, wait: bool) -> Self:
        if wait and (fault := self.wait(progress_bar=False).fault):
            raise fault
        return self
