"""Studies that a workspace runs and keeps, and starting one."""

import copy
import functools
import itertools
import math
from typing import Any, Self

import msgspec

from orceval_nb.analysis.observed import paid_among
from orceval_nb.analysis.stats.inference import margin_of
from orceval_nb.cases import Source
from orceval_nb.core.errors import Error
from orceval_nb.core.values import Json
from orceval_nb.core.wording import counted
from orceval_nb.results.prepared import PreparedRun
from orceval_nb.results.run import Run
from orceval_nb.running import launch
from orceval_nb.running.accounts import require_prices
from orceval_nb.running.context import Context, Job
from orceval_nb.running.plan import Plan, plan_evaluation
from orceval_nb.running.pool import Pool
from orceval_nb.running.work import begin
from orceval_nb.store import Entry
from orceval_nb.store.lease import Lease
from orceval_nb.store.manifest import RunStatus
from orceval_nb.studies.design import Design, Grid
from orceval_nb.studies.hypotheses import Searched
from orceval_nb.studies.job import StudyJob, with_choice
from orceval_nb.studies.progress import Progress, progress, shuffled
from orceval_nb.studies.register import Register
from orceval_nb.studies.search import FEWEST_CASES, Goal, check_goal, first_round
from orceval_nb.studies.study import Study


class StoredStudy(Study):
    """A study that a workspace runs and keeps."""

    def __init__(self, context: Context, entry: Entry) -> None:
        self._context, self._design = context, msgspec.convert(entry.body, Design)
        super().__init__([], self._design.margin_pct, entry.name, self._design.goal)
        self.version = entry.version
        self._lease = context.store.lease(self._design.evaluation)

    @property
    def key(self) -> str:
        return self._design.evaluation

    def _runs(self) -> list[Run]:
        return [Run(self._context, run) for run in self._design.runs(self._context.store).values()]

    def _searched(self, runs: int) -> Searched | None:
        # A search that is going on may have added a run since these were listed.
        return progress(
            self._design, dict(list(self._design.runs(self._context.store).items())[:runs])
        ).searched

    def _due(self) -> tuple[Progress, list[Run]]:
        runs = self._design.runs(self._context.store)
        due = progress(self._design, runs)
        return due, [Run(self._context, runs[picks]) for picks in due.pending if picks in runs]

    def _unfinished(self) -> list[Run]:
        return self._due()[1]

    def _jobs(self) -> list[Job]:
        rounds = self._context.jobs.get(self._design.evaluation)
        return [*([rounds] if rounds else []), *super()._jobs()]

    def _held_leases(self) -> list[Lease]:
        # The study's own is held between rounds too.
        return [*([self._lease] if self._lease.is_held else []), *super()._held_leases()]

    def _resume_hint(self) -> str:
        return resume_advice(self.name, self.version)

    @property
    def status(self) -> RunStatus:
        status = super().status
        # The next round's runs may not exist yet.
        return "stopped" if status == "done" and self._due()[0].pending else status

    @property
    def reason(self) -> str | None:
        if self.status in ("running", "done"):
            return None
        return str(self.fault) if self.fault else super().reason

    @property
    def paid_models(self) -> list[str]:
        """The models that finishing it may call, even in choices not yet run, but for the stand-ins."""
        design, called = self._design, (run.paid_models for run in self.runs)
        proposer = [design.proposer.model] if design.proposer else []
        return paid_among(itertools.chain(proposer, *design.grid.models, *called))

    def rename(self, name: str) -> Self:
        """Give every version of it another name. Its runs keep theirs."""
        self._require_ended()
        self.version, self.name = Register(self._context.store).rename(self.name, name)[self.version], name
        self._analysed = None
        return self

    def delete(self) -> None:
        """Remove this version and its runs for good. As for any run, a loss of evidence is logged."""
        self._require_ended()
        for run in reversed(self._context.store.runs(self._design.evaluation)):
            self._context.delete_run(run.manifest.name, run.manifest.version)
        Register(self._context.store).remove(self.name, self.version)

    def _require_ended(self) -> None:
        # Not by `done`, which needs a baseline that may have been deleted.
        store = self._context.store
        Register(store).get(self.name, self.version)
        if self._lease.is_held or any(run.status == "running" for run in store.runs(self._design.evaluation)):
            raise Error(f"{self.title} is still running. Wait for it, or cancel it.")

    def _restart(self, pool: Pool, target: object, evaluators: object) -> None:
        StudyJob(self._context, self._design, pool, (target, evaluators), self._resume_hint()).resume()


def resume_advice(name: str, version: int) -> str:
    """The call that finishes a study."""
    return f"The study keeps its rows. ws.open_study({name!r}, {version}).resume() finishes it."


def _checked_grid(
    context: Context, models: object, params: object, margin_pct: float, search: bool, goal: Goal
) -> Grid:
    margin_of(margin_pct)
    check_goal(goal)
    grid = Grid.of(models, params, search)
    if search and goal == "cheapest":
        require_prices(itertools.chain(*grid.models), context.prices.current(), "search=True")
    return grid


class PreparedStudy:
    """Exactly what a study will run: its `baseline`, and how many `choices` and `rows` it has at most."""

    def __init__(
        self,
        context: Context,
        name: str,
        target: object,
        dataset: Source,
        evaluators: object,
        *,
        models: object = (),
        margin_pct: float = 3,
        search: bool = False,
        params: object = None,
        goal: Goal = "cheapest",
        **settings: Any,
    ) -> None:
        grid = _checked_grid(context, models, params, margin_pct, search, goal)
        data = copy.copy(context.datasets.of(dataset))  # The caller's object follows its later edits.
        chosen = settings | grid.settings_of(grid.baseline)
        plan = plan_evaluation(
            context, name, target, data, evaluators, as_draft=False, purpose="study", **chosen
        )
        if search:
            _first_search_round(grid, plan)
        self.baseline, self.search = PreparedRun(context, plan), search
        self._models = list(itertools.chain(*grid.models))
        self.choices = math.prod(grid.sizes)
        self.rows = self.choices * self.baseline.rows
        given = plan.originals.target, data, plan.originals.evaluators, models, margin_pct, search
        self._start = functools.partial(
            start_study, context, name, *given, params=params, goal=goal, **settings
        )

    def __repr__(self) -> str:
        return f"<A study {self.baseline.name!r} of {self.choices:,} choices, not started>"

    def listing(self) -> list[str]:
        """What a question says of it: the baseline's lines, with the rows and models of every choice."""
        rows = f"{'at most ' * self.search}{counted(self.rows, 'row')}, for {self.choices:,} choices"
        return self.baseline.listing(rows, self._models)

    def start(self, *, wait: bool = True, if_current: bool = False) -> StoredStudy:
        """Start it, as the next version of its name. With `if_current`, refuse it if it is out of date."""
        if if_current:
            self.baseline.require_current()
        return self._start(wait=wait)


def start_study(
    context: Context,
    name: str,
    target: object,
    dataset: Source,
    evaluators: object,
    models: object,
    margin_pct: float = 3,
    search: bool = False,
    *,
    params: object = None,
    goal: Goal = "cheapest",
    wait: bool = True,
    **settings: Any,
) -> StoredStudy:
    """Start the next version of a study. `settings` are those of `Workspace.evaluate`."""
    grid = _checked_grid(context, models, params, margin_pct, search, goal)

    # Under the catalog's lock, so that a study that is refused leaves no version behind.
    def next_version(latest: Entry | None) -> dict[str, Json]:
        version = latest.version + 1 if latest else 1
        evaluation = f"{name} (study {version})"
        chosen = settings | grid.settings_of(grid.baseline)
        baseline = plan_evaluation(
            context, evaluation, target, dataset, evaluators, purpose="study", **chosen
        )
        due = _first_search_round(grid, baseline) if search else Progress(grid.choices())
        plans = [baseline, *(with_choice(baseline, grid.settings_of(picks)) for picks in due.pending[1:])]
        pool = Pool(baseline.manifest.concurrency, baseline.manifest.budget_usd)
        runs = launch.start(context, plans, pool, due.case_ids)
        design = Design(grid, float(margin_pct), bool(search), evaluation, runs[0].manifest.version, goal)
        StudyJob(context, design, pool, (None, None), resume_advice(name, version)).follow(runs, due)
        return dict(msgspec.to_builtins(design))

    catalog = context.store.catalog("study")
    return begin(lambda: StoredStudy(context, catalog.update(name, next_version)), wait)


def _first_search_round(grid: Grid, baseline: Plan) -> Progress:
    order = shuffled([str(case.id) for case in baseline.cases])
    if len(order) < FEWEST_CASES:
        raise Error(
            f"A search splits the cases, and needs {FEWEST_CASES} or more; there are {len(order)}. "
            "Add cases, or leave out search=True."
        )
    choices, cases = first_round(grid.sizes, len(order))
    return Progress(choices, order[:cases])
