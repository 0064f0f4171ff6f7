"""Starting plans as jobs, and stopping those that are left when the process exits."""

import concurrent.futures.thread  # noqa: F401 # Its exit hook must be registered before ours, to run after it.
import contextlib
import os
import sys
import threading
from collections.abc import Collection, Iterator, Sequence

from msgspec import structs

from orceval_nb.core import background
from orceval_nb.core.attachments import FileRef
from orceval_nb.core.wording import counted
from orceval_nb.functions.surroundings import Surroundings
from orceval_nb.running.accounts import Account
from orceval_nb.running.context import Context, Job
from orceval_nb.running.executing import RowExecutor
from orceval_nb.running.files import check_files
from orceval_nb.running.job import RunJob
from orceval_nb.running.metering import MeteredExecutor
from orceval_nb.running.plan import Plan, RunSettings
from orceval_nb.running.pool import Pool
from orceval_nb.running.reusing import shared_calls
from orceval_nb.running.writes import WriteRecord, first_id
from orceval_nb.store import Manifest, StoredRun
from orceval_nb.targets import Target
from orceval_nb.temporal.executor import Executor, Options

_watchers: list[list[tuple[Context, StoredRun]]] = []
_at_work: dict[Context, int] = {}
"""The workspaces that may have a run going, each with its process, since a fork inherits none."""


@contextlib.contextmanager
def watching() -> Iterator[list[tuple[Context, StoredRun]]]:
    """Collect in a list each run that this process starts or resumes, in whichever workspace."""
    _watchers.append([])
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def start(
    context: Context, plans: Sequence[Plan], pool: Pool | None = None, only: Collection[str] | None = None
) -> list[StoredRun]:
    """Start all of the plans or none. They share `pool`, by default that of the first one's settings.

    With `only`, just the missing rows of those cases are made. The run is then stopped, and can be resumed.
    """
    first = plans[0].manifest
    if pool is None and first.retried:
        pool = Pool.continuing([(context.store, context.store.run(first.name, first.parent))])
    pool = pool or Pool(first.concurrency, first.budget_usd)
    return start_across([(context, plan) for plan in plans], pool, only)


def start_across(
    plans: Sequence[tuple[Context, Plan]], pool: Pool, only: Collection[str] | None = None
) -> list[StoredRun]:
    """Start all of the plans or none, each in its own workspace."""
    for _, plan in plans:
        plan.check_code()
    files = [check_files(context.store, plan.cases, plan.target, plan.grader) for context, plan in plans]
    manifests = [_on_ledger(plan, pool) for _, plan in plans]
    accounts = [Account.of(context.store, each) for (context, _), each in zip(plans, manifests, strict=True)]
    for (context, plan), account in zip(plans, accounts, strict=True):
        if pool.ledger.is_capped(account):
            plan.check_prices(context.prices.current())
        if plan.target:
            pool.slots.expect(live=plan.manifest.live, timeout=plan.manifest.timeout)
    reusable = shared_calls(plans)
    with contextlib.ExitStack() as undo:
        executors = [
            prepare(context, plan.target, plan.manifest, pool.slots.most, undo, own) if plan.target else None
            for (context, plan), own in zip(plans, files, strict=True)
        ]
        for (context, _), account in zip(plans, accounts, strict=True):
            pool.ledger.join(account, context.prices.current())
        runs = []
        for (context, plan), manifest, executor, account in zip(
            plans, manifests, executors, accounts, strict=True
        ):
            record = WriteRecord(context.store, plan.manifest) if executor and plan.manifest.live else None
            if record:
                record.create()
            if plan.stored:
                run, writer = plan.stored, context.store.reopen_run(plan.stored, manifest.budget_usd)
            else:
                begun = _with_surroundings(manifest, plan, executor, context)
                run, writer = context.store.create_run(begun, plan.outputs())
            undo.callback(writer.close, "stopped", "It did not start.")
            executing = None
            if plan.target and executor:
                metered = MeteredExecutor(executor, plan.target, pool.ledger, account, live=manifest.live)
                executing = RowExecutor(run.manifest, plan.target, metered, writer.journal, record)
            runs.append((run, writer, executing))
        undo.pop_all()
    for (context, plan), (run, writer, executing), shared in zip(plans, runs, reusable, strict=True):
        context.originals[run.manifest.id] = plan.originals
        context.jobs[run.manifest.id] = RunJob(
            plan, run, writer, executing, pool, None if only is None else set(only), context, shared
        )
        for started in _watchers:
            started.append((context, run))
        _at_work[context] = os.getpid()
    for idle in [each for each in list(_at_work) if not each.is_busy]:
        _at_work.pop(idle, None)
    return [run for run, _, _ in runs]


def _on_ledger(plan: Plan, pool: Pool) -> Manifest:
    """A plan's manifest with its budget, and its ledger: the pool's if it is new, its parent's if a retry."""
    manifest = plan.manifest
    ledger = manifest.ledger if plan.stored or manifest.retried else pool.ledger.name
    return structs.replace(manifest, ledger=ledger, budget_usd=pool.ledger.budget_of(first_id(manifest)))


def _with_surroundings(
    manifest: Manifest, plan: Plan, executor: Executor | None, context: Context
) -> Manifest:
    """A new run's manifest with what its rows will find here. One that keeps earlier rows keeps theirs."""
    if executor is None or manifest.parent is not None:
        return manifest
    code = [plan.grading_code, None if executor.is_elsewhere else plan.target]
    found = Surroundings.of(code, context.store.path, omits_target=executor.is_elsewhere)
    return structs.replace(manifest, surroundings=found)


def _stop_at_exit() -> None:
    for context, process_id in list(_at_work.items()):
        if process_id == os.getpid():
            say_stopped(context.stop_jobs("Its process ended, as when a kernel restarts."))


# By the time of `atexit`, the threads that save rows refuse work.
threading._register_atexit(_stop_at_exit)  # type: ignore[attr-defined]


def prepare(
    context: Context,
    target: Target,
    settings: RunSettings | Manifest,
    concurrency: int,
    cleanup: contextlib.ExitStack,
    files: Sequence[FileRef] = (),
) -> Executor:
    """Prepare the executor of a target. It is closed with `cleanup`."""
    # By name, so that a new setting reaches the executor once `Options` declares it.
    shared = (RunSettings.model_fields.keys() & Options.__struct_fields__) - {"concurrency", "models"}
    options = Options(
        **{name: getattr(settings, name) for name in shared},
        concurrency=concurrency,
        prices=context.prices.current(),
        keep_messages=context.keep_messages,
        files=files,
        models=target.models_swapped_at_run_time(settings.overrides),
    )
    executor = background.wait(context.engine.prepare(target, options))
    cleanup.callback(lambda: background.wait(executor.close()))
    return executor


def say_stopped(jobs: Sequence[Job]) -> None:
    """Tell the user how to finish the runs of jobs that were stopped for them."""
    advice = dict(job.advice for job in jobs if job.advice)
    for text in advice.values():
        print(f"Stopped. {text}", file=sys.stderr)
    for run in (job.run for job in jobs if job.run):
        if run.status != "done" and run.manifest.name not in advice:
            rows = counted(run.totals.rows, "row")
            print(f"{run.label} stopped after {rows}. {resume_hint(run)}", file=sys.stderr)


def resume_hint(run: StoredRun) -> str:
    """The call that finishes a run."""
    return f"ws.run({run.manifest.name!r}, {run.manifest.version}).resume() finishes it."
