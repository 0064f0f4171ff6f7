"""A run of every dataset at once."""

import concurrent.futures
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self

import polars as pl

from orceval_nb.core import wording
from orceval_nb.core.errors import Error, not_found
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.values import ABSENT
from orceval_nb.core.wording import counted
from orceval_nb.results.lineup import Lineup, plan_dataset
from orceval_nb.results.run import Run
from orceval_nb.running import launch
from orceval_nb.running.accounts import balance_of
from orceval_nb.running.context import Context, Job
from orceval_nb.running.plan import Plan, RunSettings
from orceval_nb.running.pool import Budget, Pool
from orceval_nb.running.replan import last_executed, plan_resume, plan_retry
from orceval_nb.running.work import Work
from orceval_nb.store.ledger_file import Balance
from orceval_nb.store.manifest import RunStatus

_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(["dataset", "status"], pl.String),
        **dict.fromkeys(["planned", "finished", "passed", "failed", "errors", "unchecked"], pl.Int64),
        "evaluation": pl.String,
        "version": pl.Int64,
        "error": pl.String,
    }
)


Plans = Mapping[str, Plan | Error]


class _Starting(Job):
    """The time in which a batch starts its datasets, one after another. A cancel holds back the rest."""

    def __init__(self) -> None:
        self.ended, self.is_cancelled = concurrent.futures.Future(), False

    def cancel(self) -> None:
        self.is_cancelled = True


class Batch(Work):
    """A run for each dataset that has cases, under one concurrency limit and one budget.

    `runs` has those that started and `errors` those that could not, by the dataset's name.
    """

    table = AsPandas("A line for each dataset, as it stands now.")

    def __init__(self, context: Context, settings: RunSettings) -> None:
        self.live = settings.live
        self.runs: dict[str, Run] = {}
        self.errors: dict[str, str] = {}
        self._context = context
        self._untried: list[str] = []
        self._replaced: list[Run] = []
        self._starting: list[Job] = []
        self._shared = Pool(settings.concurrency, settings.budget_usd)

    def start(self, plans: Plans | None = None, *, wait: bool) -> Self:
        """Start exactly these plans, or by default every dataset that has an enabled case."""
        datasets = (str(each.name) for each in self._context.datasets if each.enabled_count)
        self._untried = list(datasets if plans is None else plans)
        return self._begin(lambda: self._start(self.unstarted, plans or {}), wait)

    @property
    def title(self) -> str:
        """What it is called in a progress bar or a list."""
        return f"Run all ({'live' if self.live else 'dry'})"

    @property
    def budget_usd(self) -> float | None:
        """The cap on all that it spends."""
        return self._shared.ledger.budget_usd

    def _runs(self) -> list[Run]:
        return list(self.runs.values())

    def _contexts(self) -> list[Context]:
        return [self._context]

    def _jobs(self) -> list[Job]:
        return [*self._starting, *super()._jobs()]

    def _balances(self) -> list[Balance]:
        return [
            *super()._balances(),
            *(balance_of(self._context.store, run.stored) for run in self._replaced),
        ]

    @property
    def status(self) -> RunStatus:
        """As for a run. It is also stopped if no dataset could start, or a stop came before one did."""
        status = super().status
        return "stopped" if status == "done" and self.unstarted else status

    @property
    def reason(self) -> str | None:
        """Why it stopped before its end, and which datasets could not start."""
        unstarted = [f"{name!r} could not start: {error}" for name, error in dict(self.errors).items()]
        return " ".join(filter(None, [super().reason, *unstarted])) or None

    def result_in_words(self) -> tuple[str, str]:
        """A tone, and how its rows fared. It is good only if every planned row of every dataset passed."""
        table = self.table_pl
        planned, passed, errors = table.select("planned", "passed", "errors").sum().row(0)
        text = wording.joined(
            f"{passed:,} of {counted(planned, 'row')} passed, in {counted(len(self.runs), 'dataset')}",
            counted(errors, "error") if errors else "",
            f"{counted(len(self.errors), 'dataset')} did not start" if self.errors else "",
        )
        return "error" if errors or self.errors else "good" if passed == planned else "info", text

    def _resume_hint(self) -> str:
        return "The batch keeps its rows. ws.last_batch.resume() finishes it."

    def _finish(self, wait: bool) -> Self:
        return self.wait() if wait else self  # One run's fault shows in the table, and is not raised.

    @property
    def unstarted(self) -> list[str]:
        """The datasets that a resume is to start."""
        return [*self._untried, *(() if self.runs else self.errors)]

    def _next_pool(self, budget_usd: Budget) -> Pool:
        if self.runs:
            return super()._next_pool(budget_usd)
        return Pool(self._shared.concurrency, self.budget_usd if budget_usd is ABSENT else budget_usd)

    def _start(self, datasets: Iterable[str], plans: Plans) -> None:
        """Start each dataset by its plan, or with none as it stands now."""
        starting = _Starting()
        self._starting.append(starting)
        try:
            self._enlist()
            last = last_executed(self._context.store.runs())
            for dataset in datasets:
                if starting.is_cancelled:
                    return
                plan = plans.get(dataset) or plan_dataset(
                    self._context, dataset, last.get(dataset), live=self.live
                )
                self._launch(dataset, plan)
                self._untried = [each for each in self._untried if each != dataset]
        finally:
            starting.ended.set_result(None)

    def _launch(self, dataset: str, plan: Plan | Error) -> None:
        before = self.runs.get(dataset)
        try:
            if isinstance(plan, Error):
                raise plan
            manifest = plan.manifest
            is_new = not (plan.stored or manifest.retried)
            if is_new and not manifest.shares_budget:
                self._shared.ledger.own_budgets[manifest.id] = manifest.budget_usd
            self.runs[dataset] = Run(self._context, launch.start(self._context, [plan], self._shared)[0])
        except Error as fault:
            if before:  # Its line shows the run that it has.
                raise
            self.errors[dataset] = str(fault)
        else:
            self.errors.pop(dataset, None)
            self._replaced += [before] if before and is_new else []

    def starts_anew(self, dataset: str) -> bool:
        """Whether a retry runs the dataset as it now stands: it has no run, or a dry one of errors alone."""
        run = self.runs.get(dataset)
        return run is None or (not self.live and run.totals.errors == run.planned)

    def retry(self, dataset: str | None = None, *, listed: Lineup | None = None, wait: bool = True) -> Self:
        """Try a dataset again: start it anew, as `listed`, or else try its errored rows again.

        By default, all that could not start. A live row that may have written is never repeated.
        """
        erring = [name for name, run in self.runs.copy().items() if run.done and run.totals.errors]
        if dataset is not None and dataset not in (known := [*self.errors, *self._untried, *erring]):
            raise not_found("The batch", "dataset to retry", dataset, known)
        datasets = list(self.errors) if dataset is None else [dataset]
        plans = self._as_listed(filter(self.starts_anew, datasets), listed)
        for name in (each for each in datasets if not self.starts_anew(each)):
            run = self.runs[name]
            if (plan := plan_retry(self._context, run.stored, outcome_unknown=False, warn=False)) is None:
                raise Error(
                    f"No row of {run.title} is tried again, because each that errored may have written. "
                    "Open the run to see them, and release them there."
                )
            plans[name] = plan
        return self._begin(lambda: self._start(datasets, plans), wait)

    def resume(  # type: ignore[override]
        self, budget_usd: Budget = ABSENT, *, listed: Lineup | None = None, wait: bool = True
    ) -> Self:
        """Finish the runs that stopped. `budget_usd` is a new cap on all that it spends. None lifts it."""
        pool, plans = self.wait()._pool(budget_usd), self._as_listed(self.unstarted, listed)
        unfinished = {name: run for name, run in self.runs.items() if run.stored.status != "done"}
        plans |= {name: plan_resume(self._context, run.stored) for name, run in unfinished.items()}
        self._shared = pool
        return self._begin(lambda: self._start([*unfinished, *self.unstarted], plans), wait)

    def _as_listed(self, datasets: Iterable[str], listed: Lineup | None) -> dict[str, Plan | Error]:
        if listed is None:
            return {}
        plans = listed.plans(live=self.live)
        return {
            name: plans.get(name, Error(f"{name!r} was not listed, or has no cases.")) for name in datasets
        }

    @property
    def table_pl(self) -> pl.DataFrame:
        """The polars form of `table`."""
        lines = {name: {"status": "waiting"} for name in self._untried}
        lines |= {name: {"status": "error", "error": error} for name, error in dict(self.errors).items()}
        lines |= {name: _line(run) for name, run in dict(self.runs).items()}
        return pl.DataFrame([{"dataset": name} | line for name, line in lines.items()], _COLUMNS).sort(
            "dataset"
        )

    def __repr__(self) -> str:
        return f"A {'live' if self.live else 'dry'} run of all datasets:\n{self.table.to_string(index=False)}"

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, na_rep="")


class PreparedBatch(Lineup):
    """The `datasets` that would run now. `start` runs exactly those, or refuses if they have changed."""

    def __init__(
        self, context: Context, only: Collection[str] | None, keep: Callable[[Batch], object]
    ) -> None:
        super().__init__(context, only)
        self._keep = keep

    def __repr__(self) -> str:
        return f"<A batch of {counted(len(self.datasets), 'dataset')}, not started>"

    def start(
        self,
        live: bool = False,
        *,
        concurrency: int | None = None,
        budget_usd: float | None = None,
        wait: bool = True,
    ) -> Batch:
        """Start it, with the settings of `Workspace.run_all`."""
        batch = Batch(self._context, RunSettings(live=live, concurrency=concurrency, budget_usd=budget_usd))
        plans = self.plans(live=live)
        self._keep(batch)
        return batch.start(plans, wait=wait)


def _line(run: Run) -> dict[str, Any]:
    state = run.stored.state
    totals = state.totals or run.stored.totals
    has_errors = state.status == "done" and totals.errors
    return {
        "status": "error" if has_errors and totals.errors == totals.rows else state.status,
        "planned": run.planned,
        "finished": totals.rows,
        "passed": totals.passed,
        "failed": totals.failed,
        "errors": totals.errors,
        "unchecked": totals.unchecked,
        "evaluation": run.name,
        "version": run.version,
        "error": _commonest_error(run) if has_errors else state.reason,
    }


def _commonest_error(run: Run) -> str:
    errors = run.scan().filter(status="error").select(pl.coalesce("error", "reason").str.head(1000))
    return str(errors.select(pl.col("error").mode().min()).collect().item())
