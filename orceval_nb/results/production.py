"""Grading executions that have already happened, one window of time after another."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Final, NamedTuple

from msgspec import structs

from orceval_nb.cases import Case
from orceval_nb.core import background
from orceval_nb.core.errors import Error, NotFound
from orceval_nb.core.model_calls import without_messages
from orceval_nb.core.trace import Trace
from orceval_nb.core.values import ABSENT, fingerprint
from orceval_nb.core.wording import counted
from orceval_nb.evaluators import Evaluator, from_spec
from orceval_nb.results.execution import Execution
from orceval_nb.results.run import Run
from orceval_nb.running.context import Context, Originals
from orceval_nb.running.plan import (
    Plan,
    RunSettings,
    Unit,
    checked_grader,
    evaluators_of,
    identity,
    new_manifest,
)
from orceval_nb.running.pool import Pool
from orceval_nb.store import StoredRun
from orceval_nb.store.manifest import Window
from orceval_nb.targets import Workflow

_INDEX_LAG: Final = timedelta(hours=1)
"""How long after it closed an execution may first show in Temporal's lists, and still be found."""
_UNITS: Final = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class NothingToScore(NotFound):
    """No execution is left to grade."""


class _Found(NamedTuple):
    closed_at: datetime
    workflow_id: str
    key: str
    """What tells it from every other execution, even one with its workflow id."""
    source: Any


class PreparedScore:
    """The executions that will be graded, already read: `rows` of them, drawn from `matched`."""

    def __init__(self, context: Context, plan: Plan, keys: list[str]) -> None:
        self._context, self._plan, self._keys = context, plan, keys
        self.rows, self.matched = plan.manifest.planned, len(keys)
        parts = (part for check in plan.originals.evaluators for part in check.parts())
        self.models = sorted({model for part in parts for model in part.models()})
        """The judges' models, which are sent the executions and are paid for."""

    def __repr__(self) -> str:
        return f"<The grading of {self.rows:,} of {counted(self.matched, 'execution')}, not started>"

    def start(self, *, wait: bool = True) -> Run:
        """Grade exactly those, as the next version of its evaluation."""
        return self._begin(self._plan.manifest.budget_usd, wait)

    def _begin(self, budget_usd: float | None, wait: bool) -> Run:
        # Those that the sample passed over count too, or an overlap would get a second chance to be drawn.
        self._context.store.catalog("window").put(fingerprint(self._keys), {"executions": self._keys})
        plan = replace(self._plan, manifest=structs.replace(self._plan.manifest, **identity()))
        return Run.of_plan(self._context, plan, wait, Pool(plan.manifest.concurrency, budget_usd))


def prepare_score(
    context: Context,
    name: str,
    executions: str | Iterable[Execution],
    evaluators: object,
    seed: int = 0,
    workflow: Workflow | None = None,
    **settings: Any,
) -> PreparedScore:
    """Draw and read a sample of executions, and store nothing."""
    chosen, checks = RunSettings(**settings), _checks(context, evaluators)
    return _prepare(context, name, executions, checks, chosen, None, seed, workflow)


def _checks(context: Context, evaluators: object) -> list[Evaluator]:
    if not (checks := evaluators_of(context, evaluators)):
        raise Error("Executions have no expected output, so give an evaluator, such as oe.Judge(...).")
    return checks


def score(
    context: Context,
    name: str,
    executions: str | Iterable[Execution],
    evaluators: object,
    since: str | datetime | timedelta | None,
    seed: int,
    workflow: Workflow | None,
    wait: bool,
    **settings: Any,
) -> Run:
    """Grade a sample of executions as the next version of `name`. See `Workspace.score`."""
    chosen, checks = RunSettings(**settings), _checks(context, evaluators)
    start = None if since is None else _moment(since)

    def begin(budget_usd: float | None) -> Run:
        prepared = _prepare(context, name, executions, checks, chosen, start, seed, workflow)
        return prepared._begin(budget_usd, wait)

    if start is None:
        return begin(chosen.budget_usd)
    # Held until the run exists, or two jobs at once would both take the same executions.
    lock = context.store.lease(name).claim(f"The scoring of {name!r}")
    try:
        return _after_unfinished(context, name, checks, chosen.budget_usd, begin)
    finally:
        lock.release()


def _after_unfinished(
    context: Context,
    name: str,
    checks: Sequence[Evaluator],
    budget_usd: float | None,
    begin: Callable[[float | None], Run],
) -> Run:
    """Finish the windows that a kill or a budget stopped, and begin the next with the money that is left."""
    run = None
    for stored in context.store.runs(name):
        if stored.manifest.window is None or stored.manifest.parent is not None or stored.status == "done":
            continue
        run = Run(context, stored)
        spent, theirs = run.spent_usd, map(from_spec, stored.manifest.evaluators)
        are_same = [each.fingerprint for each in theirs] == [each.fingerprint for each in checks]
        try:
            cap = budget_usd and spent + run.reserved_usd + budget_usd
            run.resume(evaluators=checks if are_same else None, budget_usd=cap)
        except Error as fault:
            fault.add_note(
                f"{run.title} is unfinished, and no later window starts until it is done or deleted."
            )
            raise
        budget_usd = None if budget_usd is None else budget_usd - (run.spent_usd - spent)
        if run.status != "done" or (budget_usd is not None and budget_usd <= 0):
            return run
    try:
        return begin(budget_usd)
    except NothingToScore:
        if run is None:
            raise
        return run


def _moment(since: object) -> datetime:
    try:
        if isinstance(since, str):
            span = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", since.strip())
            since = timedelta(**{_UNITS[span[2]]: float(span[1])}) if span else datetime.fromisoformat(since)
        if isinstance(since, timedelta):
            return datetime.now(UTC) - since
        if isinstance(since, datetime):
            return since if since.tzinfo else since.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise Error(
        f"since is a span such as '90m', '24h' or '7d', or a time such as '2027-01-31', not {since!r}."
    )


def _continued(context: Context, earlier: Sequence[StoredRun], since: datetime) -> tuple[datetime, set[str]]:
    """Where a window starts so as to leave no gap, and the executions that earlier ones drew from."""
    windows = {window.key: window for run in earlier if (window := run.manifest.window)}.values()
    if scheduled := [(each.last_closed_at, each.since) for each in windows if each.since]:
        last_closed_at, began = max(scheduled)
        since = min(since, max(last_closed_at - _INDEX_LAG, began))
    catalog = context.store.catalog("window")
    near = (each for each in windows if each.last_closed_at >= since)
    return since, {key for each in near for key in catalog.get(each.key).body["executions"]}


def _given(executions: object) -> list[_Found]:
    found = {}
    for each in executions if isinstance(executions, Iterable) else [executions]:
        if not isinstance(each, Execution):
            raise Error(f"score takes a Temporal query, or a list of oe.Execution, not {each!r:.80}.")
        trace = each.trace
        key = fingerprint([trace.workflow_id, str(trace.started_at), trace.input])
        took = timedelta(milliseconds=sum(filter(None, (trace.latency_ms, trace.wait_ms, trace.overhead_ms))))
        closed_at = trace.started_at + took if trace.started_at else datetime.now(UTC)
        found[key] = _Found(closed_at, trace.workflow_id or key[:12], key, trace)
    return list(found.values())


def _by_id(found: Iterable[_Found]) -> dict[str, _Found]:
    """The executions in the order of their closing, by workflow id. One that is used again gets #2, #3."""
    uses, by_id = Counter[str](), dict[str, _Found]()
    for each in sorted(found, key=lambda each: each[:3]):
        case_id = each.workflow_id
        while case_id in by_id:
            uses[each.workflow_id] += 1
            case_id = f"{each.workflow_id}#{uses[each.workflow_id] + 1}"
        by_id[case_id] = each
    return by_id


def _prepare(
    context: Context,
    name: str,
    executions: str | Iterable[Execution],
    checks: Sequence[Evaluator],
    settings: RunSettings,
    since: datetime | None,
    seed: int,
    workflow: Workflow | None,
) -> PreparedScore:
    query, seen = executions if isinstance(executions, str) else None, set[str]()
    if since:
        since, seen = _continued(context, context.store.runs(name), since)
    if query is None:
        found = _given(executions)
    else:
        closed = background.wait(context.engine.closed(query, since))
        found = [_Found(each.closed_at, each.workflow_id, each.run_id, each) for each in closed]
    if since:
        seen |= {each.key for each in found if query is None and each.source.status == "running"}
        found = [each for each in found if each.closed_at >= since and each.key not in seen]
    # By hash, so that neither the server's order nor its pages have a say.
    drawn = [each for _, each in sorted(_by_id(found).items(), key=lambda item: fingerprint([seed, item[0]]))]
    if query is None:
        drawn = drawn[: settings.sample]
    else:
        sources, most = [each.source for each in drawn], settings.sample or len(drawn)
        read = background.wait(context.engine.traces(sources, most, context.prices.current(), workflow))
        drawn = [each._replace(source=read[each.source]) for each in drawn if each.source in read]
    traces = {case_id: each.source for case_id, each in _by_id(drawn).items()}
    if not traces:
        what = "No execution was given" if query is None else f"No closed execution matches {query!r}"
        after = f" that closed after {since:%Y-%m-%d %H:%M %Z} and is new to {name!r}" if since else ""
        raise NothingToScore(f"{what}{after}. Those of orceval's own runs are left out.")
    keys, times = sorted(each.key for each in found), [each.closed_at for each in found]
    window = Window(
        fingerprint(keys),
        query,
        settings.sample,
        seed,
        len(found),
        since,
        min(times),
        max(times),
        settings.budget_usd,
    )
    return PreparedScore(context, _plan_of(context, name, traces, checks, settings, window), keys)


def _plan_of(
    context: Context,
    name: str,
    traces: dict[str, Trace],
    checks: Sequence[Evaluator],
    settings: RunSettings,
    window: Window,
) -> Plan:
    units = []
    for position, (case_id, trace) in enumerate(traces.items()):
        if not context.keep_messages:
            trace = structs.replace(trace, model_calls=without_messages(trace.model_calls))
        try:
            case = Execution(trace).to_case(ABSENT, id=case_id, expected_calls=None)
        except Error as fault:  # Such as a NaN, which must not hold up the rest.
            known = {name: getattr(trace, name) for name in ("workflow_id", "url", "started_at", "usage")}
            case, trace = Case(None, id=case_id), Trace(status="unreadable", error=str(fault), **known)
        units.append(Unit(position, case, 1, trace))
    cases = [unit.case for unit in units]
    grader = checked_grader(context, checks, settings.output, cases, None)
    if not context.keep_messages:
        grader.refuse_without_messages(cases)
    fields = {"kind": "recorded", "planned": len(units), "checks": grader.described(cases), "window": window}
    manifest = new_manifest(name, context.datasets.of(cases), settings, checks, **fields)
    return Plan(manifest, Originals(None, checks), None, grader, cases, lambda: iter(units))
