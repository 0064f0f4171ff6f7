"""A run that has been planned and checked, but not started."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from msgspec import structs

from orceval_nb.analysis.observed import paid_among
from orceval_nb.cases import Source
from orceval_nb.core.errors import Error, Outdated
from orceval_nb.core.wording import counted, joined, money
from orceval_nb.functions import versions
from orceval_nb.results.run import Run
from orceval_nb.running.context import Context
from orceval_nb.running.forecast import Forecast, forecast
from orceval_nb.running.plan import Plan, identity, plan_evaluation
from orceval_nb.running.replan import last_executed, plan_as_last_time
from orceval_nb.running.stopping import StopSettings
from orceval_nb.store.dataset_names import DatasetNames
from orceval_nb.targets import Code, Flow, Target, Workflow


class PreparedRun:
    """Exactly what will run. Later changes to the dataset, the flow or its functions cannot reach it."""

    def __init__(self, context: Context, plan: Plan, *, as_draft: bool = False) -> None:
        assert plan.target is not None
        self._context, self._plan, self._as_draft = context, plan, as_draft
        manifest = plan.manifest
        self.name = manifest.name
        self.target = plan.target
        """With any overrides written into it."""
        assert plan.originals.target is not None
        self.given_target = plan.originals.target
        self.target_label = context.flows.as_it_runs(self.given_target, track=False).describe()
        """Which version it is, before overrides."""
        self.overrides = manifest.overrides
        self.dataset_name = manifest.dataset and DatasetNames(context.store.path).name_of(manifest.dataset)
        self.dataset_version = manifest.dataset_version
        self.cases = list(plan.cases)
        self.checks = list(manifest.checks)
        self.repeat, self.live, self.budget_usd = manifest.repeat, manifest.live, manifest.budget_usd
        self.rows = manifest.planned
        self._draft = self._draft_now()

    def __repr__(self) -> str:
        return f"<A {'live' if self.live else 'dry'} run of {self.name!r}, not started: {self.forecast!r}>"

    @functools.cached_property
    def forecast(self) -> Forecast:
        """What it is likely to cost."""
        return forecast(self._context, self._plan)

    @property
    def writing_tools(self) -> list[str]:
        """The tools and activities that it declares and that write, which only a live run executes."""
        return _writing_tools(self.target)

    @property
    def may_write_more(self) -> bool:
        """Whether its own code, or a worker elsewhere, may have tools that `writing_tools` cannot list."""
        return _may_write_more(self.target)

    def listing(self, rows: str = "", models: Iterable[str] = ()) -> list[str]:
        """What a question says of it, a line a fact. Work that does more gives its `rows` and `models`."""
        changes = self.overrides.labels(self.overrides.params or {})
        dataset = f"{self.dataset_name} v{self.dataset_version}" if self.dataset_name else "Its own cases"
        stop, paid = self._plan.manifest.early_stop, paid_among([*self._plan.models(), *models])
        return [
            joined(f"{self.target.name}, {self.target_label}", *changes),
            joined(dataset, counted(len(self.cases), "case"), rows or counted(self.rows, "row")),
            *([f"It may stop early, against {stop.baseline} v{stop.baseline_version}"] if stop else []),
            *([f"Models: {', '.join(paid)}"] if paid else []),
            budget_in_words(self.budget_usd),
            *([writes_in_words(self.target)] if self.live else []),
        ]

    def _draft_now(self) -> str | None:
        given, flows = self.given_target, self._context.flows
        is_draft = isinstance(given, Flow) and not given.pinned and given.name in flows
        return flows.get(given.name).fingerprint if is_draft else None

    def require_current(self) -> None:
        """Refuse it if its dataset, its flow's draft or its code has changed since it was prepared."""
        name, datasets, changed = self.dataset_name, self._context.datasets, []
        if name and (name not in datasets or datasets[name].key != self._plan.manifest.cases_key):
            changed.append(f"the dataset {name!r}")
        if self._draft_now() != self._draft:
            changed.append(f"the draft of {self.given_target.name!r}")
        try:
            versions.refuse_redefined(self.given_target)
            self._plan.check_code()
        except Error:
            changed.append("its code")
        if changed:
            raise Outdated(
                f"Nothing was started, because {' and '.join(changed)} changed after the run was listed."
            )

    def start(self, *, wait: bool = True, if_current: bool = False) -> Run:
        """Start it, as the next version of its evaluation. `if_current` first calls `require_current`."""
        if if_current:
            self.require_current()
        if self._as_draft:
            self._context.flows.as_it_runs(self.given_target, track=True)
        manifest = structs.replace(self._plan.manifest, **identity())  # The run dates from its start.
        return Run.of_plan(self._context, dataclasses.replace(self._plan, manifest=manifest), wait)


def _writing_tools(target: Target) -> list[str]:
    if isinstance(target, Workflow):
        return target.writing_activities()
    steps = (place.step for place in target.places() if place.active)
    return sorted({tool.name for step in steps for tool in step.used_tools() if not tool.readonly})


def _may_write_more(target: Target) -> bool:
    if isinstance(target, Workflow):
        return target.task_queue is not None
    return any(place.active and isinstance(place.step, Code) for place in target.places())


def writes_in_words(target: Target) -> str:
    """What a live run of a target may write."""
    others = ["whatever its own code does"] * _may_write_more(target)
    return f"Writes: {', '.join([*_writing_tools(target), *others]) or 'it has no tool that writes'}"


def budget_in_words(usd: float | None, spent_usd: float | None = None) -> str:
    """A budget, and what is spent of it."""
    return joined(
        f"Budget: {money(usd) if usd else 'none'}", f"{money(spent_usd)} spent" if spent_usd else ""
    )


def prepare_evaluation(
    context: Context,
    name: str,
    target: object,
    dataset: Source,
    evaluators: object,
    stop_against: Run | None = None,
    margin_pct: float | None = None,
    **settings: Any,
) -> PreparedRun:
    """Plan an evaluation, and store nothing: a flow becomes the draft only when the run starts."""
    stopping = StopSettings.taken_from({"stop_early": stop_against is not None, "margin_pct": margin_pct})
    plan = plan_evaluation(context, name, target, dataset, evaluators, as_draft=False, **settings)
    return PreparedRun(
        context,
        stopping.applied(plan, context.store, stop_against.stored) if stop_against else plan,
        as_draft=True,
    )


def prepare_again(
    context: Context, dataset: "Source | None", like: Run | None, **changes: Any
) -> PreparedRun:
    """Plan a whole dataset as `like` ran it, or else as it last ran."""
    last = like.stored if like else None
    if last is None and dataset is not None and (name := context.datasets.of(dataset).name):
        last = last_executed(context.store.runs()).get(name)
    return PreparedRun(context, plan_as_last_time(context, dataset, last, **changes))


def forecast_evaluation(
    context: Context,
    name: str,
    target: object,
    dataset: Source,
    evaluators: object,
    trial: int,
    **settings: Any,
) -> Forecast:
    """What an evaluation would cost: by earlier runs, or by a dry side run of `trial` cases."""
    settings["purpose"] = "forecast"
    settings.pop("wait", None)
    plan = plan_evaluation(context, name, target, dataset, evaluators, **settings)
    if not trial:
        return forecast(context, plan)
    small: dict[str, Any] = settings | {"sample": trial, "repeat": 1, "live": False}
    tried = plan_evaluation(context, f"{name} (forecast)", target, dataset, evaluators, **small)
    return forecast(context, plan, Run.of_plan(context, tried, wait=True).stored)
