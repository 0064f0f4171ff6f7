"""A scheduled job on production: the next window, graded as the last was and held to the one before."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import polars as pl

from orceval_nb.core.errors import Error
from orceval_nb.gates.gate import Finding, Gate
from orceval_nb.gates.rulings import Ruling, Unjudgeable, margin_finding
from orceval_nb.results.execution import Execution
from orceval_nb.results.production import NothingToScore, score
from orceval_nb.results.run import Run
from orceval_nb.running.context import Context


class Monitored(NamedTuple):
    """The windows that a job finished or made, and the ruling on them. It is true only if that passed."""

    runs: list[Run]
    ruling: Ruling

    def __bool__(self) -> bool:
        return self.ruling.outcome == "passed"

    def __repr__(self) -> str:
        return repr(self.ruling)


def monitor(
    context: Context,
    gate: Gate,
    executions: str | Iterable[Execution] | None,
    evaluators: object,
    *,
    sample: int | None,
    since: str | datetime | timedelta | None,
    budget_usd: float | None,
    allow_errors: bool,
) -> Monitored:
    """Score and judge the next window of the gate's evaluation. See `Workspace.monitor`."""
    name = gate.evaluation
    earlier = [Run(context, run) for run in context.store.runs(name) if run.manifest.window]
    unfinished = [run for run in earlier if run.status != "done"]
    last, window = (earlier[-1], earlier[-1].window) if earlier else (None, None)
    executions = window.query if executions is None and window else executions
    evaluators = evaluators or [each.refreshed() for each in (last.evaluators if last else ())]
    if executions is None or not evaluators:
        raise Error(f"{name!r} has no earlier window to take them from, so give a query and an evaluator.")
    if since is None and window and isinstance(executions, str):
        # Or it would grade all of the past again, among which a fall is lost.
        since = max(
            each.last_closed_at if each.since else each.first_closed_at
            for run in earlier
            if (each := run.window)
        )
    settings = {
        "sample": window.sample if sample is None and window else sample,
        "output": last.settings["output"] if last else None,
        "budget_usd": window.budget_usd if budget_usd is None and window else budget_usd,
    }
    found: list[Finding] = []
    try:
        made = score(
            context, name, executions, evaluators, since, window.seed if window else 0, None, True, **settings
        )
    except NothingToScore as nothing:
        # With no window so far, or another query, it is likelier a mistake than a quiet day.
        if not window or (isinstance(executions, str) and executions != window.query):
            raise
        # The last window's findings stand, or a job that is tried again would pass.
        made, found = _of_last_window(earlier)[0], [Finding(name, "nothing new", True, str(nothing))]
    runs = list(dict.fromkeys([*(run for run in unfinished if run.status == "done"), made]))
    for run in runs:
        found += run.findings(gate, allow_errors=allow_errors or not _has_ungraded_rows(run))
        found += _against_window_before(run, gate.no_worse_pct) if gate.no_regression else ()
    return Monitored(runs, Ruling(", ".join(run.title for run in runs), tuple(found)))


def _of_last_window(runs: Sequence[Run]) -> list[Run]:
    """The versions that graded the latest window, newest first. A late regrade may be of an old one."""
    windows = [run.window for run in reversed(runs) if run.window]
    latest = max(windows, key=lambda window: window.last_closed_at)
    return [run for run in reversed(runs) if run.window == latest]


def _has_ungraded_rows(run: Run) -> bool:
    # An execution that failed in production is a result. One that could not be read or graded is not.
    was_not_graded = pl.col("execution_status").is_in(["completed", "unreadable"])
    return bool(run.scan().filter(was_not_graded, status="error").select(pl.len()).collect().item())


def _against_window_before(run: Run, margin_pct: float | None) -> Iterator[Finding]:
    versions = [each for each in run.versions if each.window]
    began = min(each.version for each in versions if each.window == run.window)
    older = [each.window for each in versions if each.version < began]
    if not older or run.status != "done":
        return
    before = _of_last_window([each for each in versions if each.window in older])
    for diff in map(run.compare, before):
        if not diff.paired or diff.compared:
            if margin_pct is None:
                has_fallen = diff.verdict == "worse" or bool(diff.score_changes.fallen())
                yield Finding(run.name, "no fall shown", not has_fallen, diff.conclusion)
            else:
                yield margin_finding(run.name, diff, margin_pct)
            return
    detail = (
        f"{before[0].title} was graded another way, so a fall could not be seen. Regrade it with these "
        "evaluators, or wait for the next window."
    )
    yield Unjudgeable(run.name, "comparable", False, detail)
