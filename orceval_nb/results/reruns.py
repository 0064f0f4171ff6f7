"""More work on a stored run, listed before it starts, so that a person can agree to exactly that."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Final, Generic, TypeVar

from orceval_nb.analysis.observed import paid_among
from orceval_nb.core.errors import Error, Outdated
from orceval_nb.core.values import ABSENT, clip
from orceval_nb.core.wording import counted, joined
from orceval_nb.results.confirmation import Confirmation
from orceval_nb.results.diff import Diff
from orceval_nb.results.prepared import PreparedRun, budget_in_words, writes_in_words
from orceval_nb.results.run import Run
from orceval_nb.running import replan
from orceval_nb.running.plan import RunSettings
from orceval_nb.running.pool import Budget
from orceval_nb.running.work import Work

Started = TypeVar("Started", bound=Work)

_MOST_NAMED: Final = 30


@dataclasses.dataclass(frozen=True)
class Rerun(Generic[Started]):
    """Work that has not started. `what` names it, and `lines` list all that it would do."""

    what: str
    lines: list[str]
    live: bool
    """Whether tools that write would run."""
    paid: bool
    """Whether a model that is no stand-in is known to be called."""
    _begin: Callable[[], Started]
    _is_current: Callable[[], bool] = lambda: True

    def start(self) -> Started:
        """Start it in the background, or raise `Outdated` if it would no longer do what is listed."""
        if not self._is_current():
            raise Outdated(f"Nothing was started, because {self.what} is no longer what was listed.")
        return self._begin()


class HeldBack(Error):
    """Every errored row may have written, so none is retried unless it is released."""


def again(run: Run) -> Rerun[Run]:
    """`run.again()`, on the dataset and code as they are now."""
    context, stored = run.context, run.stored
    plan = replan.plan_again(context, stored, as_draft=False)
    prepared = PreparedRun(context, plan, as_draft=replan.is_of_draft(context, stored))

    def begin() -> Run:
        prepared.require_current()
        return prepared.start(wait=False)

    models = paid_among([*plan.models(), *run.paid_models])
    return Rerun(f"{run.name} again", prepared.listing(models=models), run.live, bool(models), begin)


def regrade(
    run: Run, evaluators: object, output: str | None, *, edited: bool = False, budget_usd: float | None = None
) -> Rerun[Run]:
    """`run.regrade()`. With `edited`, against the cases as their dataset has them now."""
    dataset = run.dataset if edited else None
    plan = replan.plan_regrade(run.context, run.stored, evaluators, output, dataset, budget_usd, ABSENT)
    rows, key, models = run.totals.rows, plan.manifest.cases_key, paid_among(plan.models())
    lines = [
        f"{counted(rows, 'stored output')}, of which none is made again",
        *([f"The cases as {dataset.name} v{dataset.version} has them"] if dataset is not None else []),
        *_listed("Checks", plan.manifest.checks),
        *_listed("Models", models),
        budget_in_words(plan.manifest.budget_usd),
    ]
    return Rerun(
        f"the checks of {run.title} again",
        lines,
        False,
        bool(models),
        lambda: Run.of_plan(run.context, plan, wait=False),
        lambda: run.totals.rows == rows and (not edited or run.dataset.key == key),
    )


def resume(run: Run, budget_usd: Budget = ABSENT) -> Rerun[Run]:
    """`run.resume()`. A budget of None lifts it."""

    def state() -> tuple[str, int, float | None]:
        return run.status, run.totals.rows, run.settings["budget_usd"]

    _, finished, budget = listed = state()
    if budget_usd is not ABSENT:
        budget = RunSettings(budget_usd=budget_usd).budget_usd
    lines = [
        f"{run.planned - finished:,} of {counted(run.planned, 'row')}",
        *_as_it_ran(run, executes=run.kind == "executed"),
        budget_in_words(budget, run.spent_usd),
    ]
    return Rerun(
        f"the rest of {run.title}",
        lines,
        run.live and run.kind == "executed",
        bool(run.paid_models),
        lambda: run.resume(budget_usd=budget_usd, wait=False),
        lambda: state() == listed,
    )


def retry(run: Run, *, release: bool = False) -> Rerun[Run]:
    """`run.retry_errors()`. With `release`, the rows that may have written run too."""

    def retries() -> list[str]:
        return [each.title for each in run.versions if each.retry_of == run.version]

    rows, earlier = run.retriable, retries()
    released = rows.held_back if release else []
    if not (rows.executed or rows.regraded or released):
        if rows.held_back:
            raise HeldBack(f"A tool that writes ran, or may have, in {_names(run, rows.held_back)}.")
        raise Error(f"No row of {run.title} can be tried again: its errors came with the outputs.")

    def begin() -> Run:
        plan = replan.plan_retry(run.context, run.stored, outcome_unknown=release, warn=False)
        return Run.of_plan(run.context, plan, wait=False) if plan else run

    groups = {
        "Run again": rows.executed,
        "Only graded again": rows.regraded,
        "Released, so may write a second time" if release else "Held back, and not run": rows.held_back,
    }
    lines = [
        *(f"{title}: {_names(run, keys, every=release)}" for title, keys in groups.items() if keys),
        *_listed("These errors were already retried in", earlier),
        *_as_it_ran(run, executes=bool(rows.executed or released)),
        budget_in_words(run.settings["budget_usd"], run.spent_usd),
    ]
    return Rerun(
        f"the errors of {run.title} again",
        lines,
        run.live and bool(rows.executed or released),
        bool(run.paid_models),
        begin,
        lambda: (run.retriable, retries()) == (rows, earlier),
    )


def repeat(run: Run, case_id: str, times: int = 10) -> Rerun[Run]:
    """`run.repeat()`."""
    lines = [
        f"{counted(times, 'row')}: the case {clip(case_id, 60)}, as {run.title} had it",
        *_as_it_ran(run),
        budget_in_words(run.settings["budget_usd"]),
    ]
    return Rerun(
        f"this case {times} times",
        lines,
        run.live,
        bool(run.paid_models),
        lambda: run.repeat(case_id, times, live=run.live, wait=False),
    )


def confirm(diff: Diff[Run], times: int = 10) -> Rerun[Confirmation]:
    """`diff.confirm()`, on the cases that have changed by now."""
    cases = [*diff.regressed_pl["case_id"], *diff.improved_pl["case_id"]]
    live, models = any(run.live for run in diff.runs), {m for run in diff.runs for m in run.paid_models}
    lines = [
        *_listed(f"{counted(len(cases), 'changed case')}, {times} times a side", cases),
        *(
            joined(
                f"{run.title}, {'live' if run.live else 'dry'}",
                budget_in_words(run.settings["budget_usd"]),
                writes_in_words(run.target) if run.live and run.target else "",
            )
            for run in diff.runs
        ),
        *_listed("Models", sorted(models)),
    ]
    return Rerun(
        counted(2 * times * len(cases), "row"),
        lines,
        live,
        bool(models),
        lambda: diff.confirm(times, cases=cases, live=live, wait=False),
    )


def _as_it_ran(run: Run, *, executes: bool = True) -> list[str]:
    target = run.target if executes else None
    return [
        *([f"Target: {run.target_name}, as {run.title} ran it"] if target else []),
        *_listed("Models", run.paid_models),
        *([writes_in_words(target)] if target and run.live else []),
    ]


def _names(run: Run, keys: list[tuple[str, int]], *, every: bool = False) -> str:
    repeats = run.settings["repeat"] > 1
    names = [f"{case_id} #{number}" if repeats else case_id for case_id, number in keys]
    return f"{counted(len(keys), 'row')} ({_joined(names, len(names) if every else _MOST_NAMED)})"


def _listed(title: str, names: Iterable[str]) -> list[str]:
    return [f"{title}: {text}"] if (text := _joined(list(names), _MOST_NAMED)) else []


def _joined(names: list[str], most: int) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(clip(name, 60) for name in names[:most]) + rest
