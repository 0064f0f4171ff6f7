"""One open workspace: its parts, and the jobs that this process has going in it."""

import concurrent.futures
import contextlib
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from orceval_nb.core import background, interrupts
from orceval_nb.core.errors import Damaged, Error, describe
from orceval_nb.evaluators import Evaluator
from orceval_nb.gates.environments import Gates
from orceval_nb.gates.flows import GatedFlows
from orceval_nb.library.datasets import Datasets
from orceval_nb.library.evaluators import Evaluators
from orceval_nb.library.prices import Prices
from orceval_nb.running.accounts import ledger_id
from orceval_nb.store import Store, StoredRun
from orceval_nb.targets import Target
from orceval_nb.temporal.engine import Engine

POLL_SECONDS = 0.2
CANCELLED = "It was cancelled."
INTERRUPTED = "Its cell or command was interrupted, by hand or by a kernel's restart."


@dataclasses.dataclass(frozen=True)
class Originals:
    """The objects that a run was given. Their stored forms leave out keys, classes and closures."""

    target: Target | None
    evaluators: Sequence[Evaluator]


class Job(ABC):
    """One stretch of background work in this process, from a start or a resume until it is done or stops."""

    ended: concurrent.futures.Future[None]
    fault: Error | None = None
    """What broke it, unless it was a cancel or its budget."""
    run: StoredRun | None = None
    """The run whose rows it makes, if any."""
    finished = 0
    """The rows of that run so far, saved or not."""
    advice: tuple[str, str] | None = None
    """If it starts runs of its own: their name, and how to finish them all."""
    cancel_reason = CANCELLED
    """What it is to say of itself, should it be cancelled."""

    @property
    def pace(self) -> str | None:
        """How many rows it has in flight, and what limits that."""
        return None

    @abstractmethod
    def cancel(self) -> None:
        """Ask it to stop, without waiting. Any thread may call this, any number of times."""


def as_error(fault: Exception) -> Error:
    """What to raise for a fault that broke a run."""
    if isinstance(fault, Error):
        return fault
    error = Error(f"Internal error: {describe(fault)}")
    error.__cause__ = fault
    return error


def going(jobs: Iterable[Job]) -> list[Job]:
    """The jobs that have not ended."""
    return [job for job in jobs if not job.ended.done()]


def stop(jobs: Callable[[], Iterable[Job]], reason: str = CANCELLED) -> list[Job]:
    """Cancel jobs, with any that they start meanwhile, wait for them to end, and return them."""
    stopped: dict[Job, None] = {}
    with interrupts.held():
        while left := going(jobs()):
            for job in left:  # First, since one job may cancel another.
                job.cancel_reason = reason
            for job in left:
                job.cancel()
            stopped |= dict.fromkeys(left)
            concurrent.futures.wait([job.ended for job in left], POLL_SECONDS)
    return list(stopped)


class Context:
    """One open workspace, and what this process is doing in it."""

    def __init__(self, path: str | Path, temporal: str | None, keep_messages: bool = True) -> None:
        self.keep_messages = keep_messages
        self.store = Store(path)
        self.engine = Engine(self.store.server_folder, temporal, self._has_unfinished_runs)
        self.datasets = Datasets(self.store)
        self.evaluators = Evaluators(self.store)
        self.flows = GatedFlows(self.store)
        self.prices = Prices(self.store)
        self.gates = Gates(self.store)
        self.jobs: dict[str, Job] = {}
        """The latest job of each run, study or pairwise judging, by its id."""
        self.work: dict[str, Any] = {}
        """Each `Work` that is running or has ended unseen, by its key."""
        self.on_work: set[Callable[[], object]] = set()
        self.originals: dict[str, Originals] = {}

    def _has_unfinished_runs(self) -> bool:
        return any(run.has_executions_in_doubt for run in self.store.runs())

    @property
    def is_busy(self) -> bool:
        """Whether this process has any job going in it."""
        return bool(going(list(self.jobs.values())))

    def stop_jobs(self, reason: str = "Its workspace was closed.") -> list[Job]:
        """Stop all that this process has going in it."""
        return stop(lambda: list(self.jobs.values()), reason)

    def close(self) -> None:
        """Stop this process's runs, and let go of the server."""
        self.stop_jobs()
        background.wait(self.engine.close())

    def delete_run(self, name: str, version: int, reason: str | None = None) -> None:
        """Remove a run for good, and its ledger once no other run draws on that."""
        if version is None:
            raise Error(f"Say which version of {name!r} to delete.")
        ledger = None
        with contextlib.suppress(Damaged):
            ledger = ledger_id(self.store.run(name, version).manifest)
        self.gates.delete_run(name, version, reason)
        self._forget_gone_runs()
        if ledger and all(ledger_id(run.manifest) != ledger for run in self.store.runs()):
            self.store.delete_ledger(ledger)

    def rename_runs(self, name: str, new_name: str) -> None:
        """Give an evaluation another name."""
        self.gates.rename_runs(name, new_name)
        self._forget_gone_runs()

    def _forget_gone_runs(self) -> None:
        for key, job in self.jobs.copy().items():
            if job.run and not job.run.exists:
                self.jobs.pop(key, None)
