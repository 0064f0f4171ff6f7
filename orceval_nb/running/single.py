"""Single executions, outside any run."""

import contextlib
import secrets

import polars as pl
from msgspec import structs

from orceval_nb.cases import Case
from orceval_nb.core import background
from orceval_nb.core.trace import Trace
from orceval_nb.running import launch
from orceval_nb.running.context import Context
from orceval_nb.running.executing import id_prefix
from orceval_nb.running.files import check_files
from orceval_nb.running.plan import RunSettings
from orceval_nb.running.scripts import check_scripts
from orceval_nb.running.swaps import checked_alone
from orceval_nb.targets import Target, Workflow


def execute(context: Context, target: Target, case: Case, settings: RunSettings) -> Trace:
    """Execute a target once."""
    target = context.flows.as_it_runs(target, track=True).with_overrides(settings.overrides)
    check_scripts(target, [case])
    files = check_files(context.store, [case], target, None)
    with contextlib.ExitStack() as cleanup:
        executor = launch.prepare(context, target, settings, 1, cleanup, files)
        trace = background.wait(
            executor.execute(f"orceval-{secrets.token_hex(8)}", case.input, case.recorded_calls, case.events)
        )
    return checked_alone(trace, target, settings.overrides)


def trace_of(context: Context, workflow_id: str, workflow: Workflow | None, run_id: str = "") -> Trace:
    """The trace of an execution. Stored rows are tried first, because they outlast the server's history."""
    for run in context.store.runs():
        if workflow_id.startswith(id_prefix(run.manifest)):
            for row in run.rows(pl.col("workflow_id") == workflow_id, with_keys=True):
                return structs.replace(row.trace, task_queue=(run.manifest.target or {}).get("task_queue"))
    return background.wait(context.engine.trace(workflow_id, context.prices.current(), workflow, run_id))
