"""The one handle on background work: its status, waiting, cancelling, resuming and its fault."""

import concurrent.futures
import contextlib
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Self, TypeVar

from orceval_nb.core import interrupts, wording
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT
from orceval_nb.running import accounts, launch
from orceval_nb.running.context import INTERRUPTED, POLL_SECONDS, Context, Job, going, stop
from orceval_nb.running.plan import Plan, RunSettings
from orceval_nb.running.pool import Budget, Pool
from orceval_nb.running.replan import plan_resume
from orceval_nb.running.writes import first_id
from orceval_nb.store import StoredRun
from orceval_nb.store.lease import Lease
from orceval_nb.store.ledger_file import Balance
from orceval_nb.store.manifest import RunStatus

Begun = TypeVar("Begun", bound="Work")

_QUIET_SECONDS = 1
_MOST_LISTED = 100
_STATUSES_BY_RANK: tuple[RunStatus, ...] = ("running", "interrupted", "stopped")


class Work(ABC):
    """A run, study, batch, confirmation or pairwise judging, which may still be going on.

    A subclass says which runs, jobs and leases it consists of. The rest is the same for all.
    """

    @property
    @abstractmethod
    def title(self) -> str:
        """What it is called in a progress bar or a message, such as "triage v2"."""

    @abstractmethod
    def _runs(self) -> Sequence["RunWork"]:
        """Its runs as they stand now."""

    @property
    def key(self) -> str:
        """What tells it from other work in `ws.work`."""
        return f"work-{id(self)}"

    def _contexts(self) -> Sequence[Context]:
        """The workspaces that list it."""
        return list(dict.fromkeys(run.context for run in self._runs()))

    def _unfinished(self) -> Sequence["RunWork"]:
        """Those of its runs that it still needs."""
        return [run for run in self._runs() if run.stored.status != "done"]

    def _jobs(self) -> list[Job]:
        """The latest jobs that this process has had for it."""
        return [job for run in self._runs() if (job := run.context.jobs.get(run.stored.manifest.id))]

    def _held_leases(self) -> list[Lease]:
        """The leases of it that some process holds."""
        return [run.stored.lease for run in self._runs() if run.stored.status == "running"]

    def _status_note(self) -> str:
        """What to add to its text while it is unfinished."""
        return "" if (status := self.status) == "done" else f" It is {status}. {self.reason or ''}".rstrip()

    def _resume_hint(self) -> str:
        return f"{self.title} keeps what it has finished, and resume() does the rest."

    @property
    def done(self) -> bool:
        """Whether nothing of it is running any more. `status` says how it ended."""
        return not going(self._jobs()) and not self._held_leases()

    @property
    def status(self) -> RunStatus:
        """running, done, stopped (a cancel, a budget, a wrong key) or interrupted (a crash, no server)."""
        if not self.done:
            return "running"
        statuses = {run.stored.status for run in self._unfinished()}
        return next((status for status in _STATUSES_BY_RANK if status in statuses), "done")

    @property
    def reason(self) -> str | None:
        """Why it stopped before its end."""
        return next((run.stored.reason for run in self._unfinished() if run.stored.reason), None)

    @property
    def fault(self) -> Error | None:
        """What broke its last attempt in this process, such as a wrong key. A cancel or a budget is none."""
        return next((job.fault for job in self._jobs() if job.fault), None)

    @property
    def progress(self) -> tuple[int, int]:
        """How many of its rows have finished, and how many it set out to make."""
        runs = {run.stored.manifest.id: run.stored for run in self._runs()}
        finished = {job.run.manifest.id: job.finished for job in going(self._jobs()) if job.run}
        finished |= {key: run.totals.rows for key, run in runs.items() if key not in finished}
        return sum(finished.values()), sum(run.manifest.planned for run in runs.values())

    @property
    def pace(self) -> str | None:
        """While it runs in this process, what limits it, such as "64 at once: rate limit"."""
        return next(filter(None, (job.pace for job in going(self._jobs()))), None)

    @property
    def spent_usd(self) -> float:
        """Its known cost so far, by its ledger: judges, retries and rows that were cut off included."""
        return sum(balance.spent_usd for balance in self._balances())

    @property
    def reserved_usd(self) -> float:
        """What else counts against its budget: the reservations of calls whose cost is not known."""
        return sum(balance.reserved_usd for balance in self._balances())

    def spend_in_words(self) -> str:
        """What it has spent and reserved. A cost that is not known is never $0."""
        return accounts.in_words(self._balances())

    def progress_in_words(self) -> str:
        """How far it has got."""
        finished, planned = self.progress
        return f"{finished:,} of {self._counted(planned)} finished"

    def result_in_words(self) -> tuple[str, str]:
        """Once it is done: a tone, such as good or warn, and a few words."""
        errors = sum(run.stored.totals.errors for run in self._runs())
        note = wording.counted(errors, "error") if errors else ""
        return "warn" if errors else "info", wording.joined(self._counted(self.progress[0]), note)

    def _counted(self, number: int) -> str:
        return wording.counted(number, "row" if self._runs() else "case")

    def _balances(self) -> list[Balance]:
        runs = {first_id(run.stored.manifest): run for run in self._runs()}
        return [accounts.balance_of(run.context.store, run.stored) for run in runs.values()]

    def wait(self, *, progress_bar: bool | None = None) -> Self:
        """Wait until it has ended, however it ends: see `status` and `reason`. An interrupt cancels it.

        By default a progress bar shows after a second, where there is a screen. True shows one at once,
        even in a log, and False never.
        """
        try:
            ticks, quiet_until = self._ticks(), time.monotonic() + _QUIET_SECONDS
            if progress_bar:
                self._show_progress(ticks, always=True)
            for _ in ticks:
                # Quick work needs no bar, and should not pay for its import.
                if progress_bar is None and time.monotonic() > quiet_until:
                    self._show_progress(ticks, always=False)
        except KeyboardInterrupt:
            self._interrupt()
            raise
        return self

    def _interrupt(self) -> None:
        # What another process is doing is left alone.
        if (stopped := stop(self._jobs, INTERRUPTED)) and self.status != "done":
            self._say_stopped(stopped)

    def _say_stopped(self, jobs: list[Job]) -> None:
        print(f"Stopped. {self._resume_hint()}", file=sys.stderr)

    def when_done(self, callback: Callable[[Self], object]) -> None:
        """Call `callback(work)`, on another thread, once it has ended."""
        threading.Thread(target=lambda: callback(self.wait(progress_bar=False)), daemon=True).start()

    def cancel(self) -> Self:
        """Stop it, even in another process. What has finished is kept, and `resume` does the rest."""
        stop(self._jobs)
        for _ in self._ticks():
            for lease in self._held_leases():
                lease.ask_to_stop()
        return self

    def resume(
        self,
        target: object = None,
        evaluators: object = None,
        *,
        budget_usd: Budget = ABSENT,
        wait: bool = True,
    ) -> Self:
        """Finish what was stopped or interrupted. Nothing that has finished runs again.

        `budget_usd` is the new cap on all that it spends, what it has spent included. After a restart, give
        `target` or `evaluators` if their functions can be neither imported nor found in the notebook.
        """
        if self.status == "done":
            return self
        return self._begin(lambda: self._restart(self._pool(budget_usd), target, evaluators), wait)

    def _begin(self, start: Callable[[], object], wait: bool) -> Self:
        """Start more of it. An interrupt at any moment stops it."""
        try:
            with interrupts.held():
                start()
                self._enlist()
            return self._hand_over(wait)
        except KeyboardInterrupt:
            self._interrupt()
            raise

    def _enlist(self) -> None:
        """Put it in `ws.work`."""
        for context in self._contexts():
            context.work[self.key] = self
            for key, old in list(context.work.copy().items())[:-_MOST_LISTED]:
                with contextlib.suppress(Error):
                    if not old.done:
                        continue
                context.work.pop(key, None)
            for notify in context.on_work.copy():
                notify()

    def _hand_over(self, wait: bool) -> Self:
        """Finish the call that started it. Whoever has waited has seen its end."""
        self._finish(wait)
        for context in self._contexts() if wait else ():
            context.work.pop(self.key, None)
        return self

    def _restart(self, pool: Pool, target: object, evaluators: object) -> None:
        unfinished = self._unfinished()
        start(
            [(run.context, plan_resume(run.context, run.stored, target, evaluators)) for run in unfinished],
            pool,
        )

    def _pool(self, budget_usd: Budget) -> Pool:
        """The slots and what is left of the budget, for more work on it."""
        if not self.done:
            raise Error(f"{self.title} is already running. Wait for it, or cancel it.")
        if budget_usd is not ABSENT:
            budget_usd = RunSettings(budget_usd=budget_usd).budget_usd
        return self._next_pool(budget_usd)

    def _next_pool(self, budget_usd: Budget) -> Pool:
        runs = [(run.context.store, run.stored) for run in (*self._runs(), *self._unfinished()[-1:])]
        return Pool.continuing(runs, budget_usd, alone=isinstance(self, RunWork))

    def _finish(self, wait: bool) -> Self:
        """If `wait`, wait for the work and raise its fault. Each call that starts work ends with this."""
        if wait and (fault := self.wait().fault):
            fault.__notes__ = [self._resume_hint()]
            raise fault
        return self

    def _ticks(self) -> Iterator[None]:
        """Yield now and then, until it has ended."""
        while True:
            with interrupts.held():
                if ours := [job.ended for job in going(self._jobs())]:
                    for ended in concurrent.futures.wait(ours, POLL_SECONDS).done:
                        ended.result()
                elif self._held_leases():
                    time.sleep(POLL_SECONDS)
                else:
                    return
            yield

    def _show_progress(self, ticks: Iterator[None], *, always: bool) -> None:
        from tqdm.auto import tqdm

        finished, planned = self.progress
        shown = ""
        hidden = False if always else None  # None hides it where there is no terminal.
        with tqdm(
            desc=self.title, initial=finished, total=planned, unit="row", leave=always, disable=hidden
        ) as bar:
            for _ in ticks:
                finished, bar.total = self.progress
                # What holds it up matters most while no row ends, and then `update` draws nothing.
                pace = self.pace or ""
                bar.set_postfix_str(pace, refresh=finished == bar.n and pace != shown)
                bar.update(finished - bar.n)
                shown = pace


class RunWork(Work):
    """The work on one stored run."""

    def __init__(self, context: Context, stored: StoredRun) -> None:
        self.context, self.stored = context, stored

    @classmethod
    def of_plan(cls, context: Context, plan: Plan, wait: bool, pool: Pool | None = None) -> Self:
        """Start a plan. When it waits, whatever breaks the run is raised."""
        return begin(lambda: cls(context, launch.start(context, [plan], pool)[0]), wait)

    @property
    def title(self) -> str:
        """Its name and version, such as "triage v2"."""
        return self.stored.label

    @property
    def key(self) -> str:
        """Its id."""
        return self.stored.manifest.id

    def result_in_words(self) -> tuple[str, str]:
        """A tone, and how its rows fared."""
        totals = self.stored.totals
        passed = f"{totals.passed:,} of {wording.counted(totals.rows, 'row')} passed"
        if totals.errors:
            return "warn", wording.joined(passed, wording.counted(totals.errors, "error"))
        return "good" if totals.passed == totals.rows else "info", passed

    def _runs(self) -> Sequence["RunWork"]:
        return [self]

    def _resume_hint(self) -> str:
        return f"{self.title} keeps its finished rows. {launch.resume_hint(self.stored)}"

    def _say_stopped(self, jobs: list[Job]) -> None:
        launch.say_stopped(jobs)


class RunGroup(Work):
    """Some runs that are waited for, cancelled and resumed together."""

    def __init__(self, title: str, runs: Sequence[RunWork]) -> None:
        self._title, self._members = title, runs

    @property
    def title(self) -> str:
        """What the runs are for."""
        return self._title

    def _runs(self) -> Sequence[RunWork]:
        return self._members


def begin(start: Callable[[], Begun], wait: bool) -> Begun:
    """Start new work, and with `wait`, wait for it. An interrupt at any moment stops it."""
    work = None
    try:
        with interrupts.held():
            work = start()
            work._enlist()
        return work._hand_over(wait)
    except KeyboardInterrupt:
        if work is not None:
            work._interrupt()
        raise


def start(plans: Sequence[tuple[Context, Plan]], pool: Pool) -> list[RunWork]:
    """Start all of the plans or none, on one pool, and give their runs in order."""
    runs = launch.start_across(plans, pool)
    return [RunWork(context, run) for (context, _), run in zip(plans, runs, strict=True)]
