"""What a run of every dataset would execute, listed before it starts."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, Self

from msgspec import structs

from orceval_nb.core.errors import Error, Outdated, listed
from orceval_nb.core.overrides import Overrides
from orceval_nb.results.prepared import PreparedRun
from orceval_nb.results.run import Run
from orceval_nb.running.context import Context
from orceval_nb.running.plan import Plan, identity
from orceval_nb.running.replan import last_executed, own_budget, plan_as_last_time
from orceval_nb.store import Manifest, StoredRun


class ListedDataset(NamedTuple):
    """A dataset of a batch, and what it is to be run on. `target` is None if there is nothing."""

    version: int | None
    cases: int
    target: str | None
    fingerprint: str | None
    repeat: int = 1
    budget_usd: float | None = None


def plan_dataset(context: Context, dataset: str, last: StoredRun | None, **changes: bool) -> Plan | Error:
    """A dataset's part of a batch, or why it can have none. It keeps its own budget, and no overrides."""
    budget = own_budget(last) if last else None
    settings = Overrides().model_dump() | changes | {"budget_usd": budget}
    try:
        plan = plan_as_last_time(context, dataset, last, **settings)
    except Error as fault:
        return fault
    return replace(plan, manifest=structs.replace(plan.manifest, shares_budget=budget is None))


class Lineup:
    """The `datasets` that would run now. Listing them imports no code and stores nothing."""

    def __init__(self, context: Context, only: Collection[str] | None = None) -> None:
        self._context, self._only = context, None
        if only is not None:
            names = {only} if isinstance(only, str) else set(only)
            self._only = {context.datasets[name].name for name in names - set(context.datasets.removed())}
        self.datasets = self._list()[0]
        self.runs: dict[str, PreparedRun] = {}
        """After `load`, each dataset's run, with its `writing_tools` and `forecast`."""
        self.errors: dict[str, str] = {}
        """After `load`, why a dataset cannot run."""
        self._loaded: dict[str, Manifest | None] | None = None
        self._identity = identity()

    def _list(self) -> tuple[dict[str, ListedDataset], dict[str | None, StoredRun]]:
        context, found = self._context, {}
        last = last_executed(context.store.runs())
        for dataset in context.datasets:
            name, flow, size = str(dataset.name), dataset.flow, (dataset.version, dataset.enabled_count)
            if not dataset.enabled_count or (self._only is not None and name not in self._only):
                continue
            if name in last:
                run, manifest = Run(context, last[name]), last[name].manifest
                settings = manifest.repeat, run.own_budget_usd
                found[name] = ListedDataset(*size, run.next_target, manifest.target_hash, *settings)
            elif flow and flow in context.flows:
                found[name] = ListedDataset(
                    *size, f"the draft of {flow}", context.flows.get(flow).fingerprint
                )
            else:
                found[name] = ListedDataset(*size, None, None)
        return found, last

    def load(self) -> Self:
        """Plan each run, which may import its code. That code is then part of what is listed."""
        plans = self.plans(live=False, as_draft=False)
        self._loaded = {name: self._essence(plan) for name, plan in plans.items()}
        self.errors = {name: str(plan) for name, plan in plans.items() if isinstance(plan, Error)}
        self.runs = {
            name: PreparedRun(self._context, plan) for name, plan in plans.items() if isinstance(plan, Plan)
        }
        return self

    def plans(self, **changes: bool) -> dict[str, Plan | Error]:
        """The plans of exactly what is listed. It is refused if any of that has changed."""
        now, last = self._list()
        _refuse({name for name in now | self.datasets if now.get(name) != self.datasets.get(name)})
        plans = {name: plan_dataset(self._context, name, last.get(name), **changes) for name in now}
        if self._loaded is not None:
            _refuse({name for name, plan in plans.items() if self._essence(plan) != self._loaded[name]})
        return plans

    def _essence(self, plan: Plan | Error) -> Manifest | None:
        return (
            None if isinstance(plan, Error) else structs.replace(plan.manifest, **self._identity, live=False)
        )


def _refuse(changed: set[str]) -> None:
    if changed:
        raise Outdated(
            f"Nothing was started, because what would run for {listed(sorted(changed))} has changed since "
            "it was listed. Look at the list again, and then start it."
        )
