"""A prompt search as a study: starting one, and reading what it found."""

from functools import cached_property
from typing import Any

import msgspec
import polars as pl
from pydantic import Field

from orceval_nb.core import secrets
from orceval_nb.core.config import Model
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.overrides import Overrides
from orceval_nb.core.values import Json, to_json
from orceval_nb.paths.expressions import references
from orceval_nb.results.run import Run
from orceval_nb.running import launch, replan
from orceval_nb.running.accounts import Account, ledger_id
from orceval_nb.running.context import Context
from orceval_nb.running.plan import enabled_cases
from orceval_nb.running.pool import Pool
from orceval_nb.running.work import begin
from orceval_nb.store import Entry, StoredRun
from orceval_nb.store.ledger_file import Balance
from orceval_nb.store.manifest import RunStatus
from orceval_nb.studies.design import Design, Grid, Proposer
from orceval_nb.studies.hypotheses import Searched
from orceval_nb.studies.progress import Progress
from orceval_nb.studies.prompts.job import PROPOSER, PromptJob, check_proposer
from orceval_nb.studies.prompts.page import PromptAnalysis, PromptDiff, PromptPage
from orceval_nb.studies.prompts.record import SearchRecord
from orceval_nb.studies.prompts.search import split
from orceval_nb.studies.stored_study import StoredStudy, resume_advice
from orceval_nb.targets import Flow, Target
from orceval_nb.targets.params import located, value_in
from orceval_nb.targets.prompted import Prompted


class PromptStudy(StoredStudy):
    """A search for a better prompt. Its runs are the original's, and then one for each proposal tried."""

    proposals = AsPandas("Each reply of the proposer: its `prompt`, and its `refusal` if it was not tried.")

    @property
    def _record(self) -> SearchRecord:
        return SearchRecord.of(self._context.store, self._design)

    def _runs(self) -> list[Run]:
        runs = self._record.applied(self._design).runs(self._context.store)
        return [Run(self._context, run) for run in runs.values()]

    def _prompt_of(self, run: StoredRun) -> str:
        return str((run.manifest.overrides.params or {})[self._design.grid.params[-1][0]])

    def _due(self) -> tuple[Progress, list[Run]]:
        record, runs = self._record, self._runs()
        tested = [runs[0], *(run for run in runs if self._prompt_of(run.stored) == record.finalist)]
        needed = (tested if record.finalist is not None else []) if record.is_decided else runs
        pending = [] if record.is_decided else [self._design.grid.baseline]
        return Progress(pending), [run for run in needed if run.stored.status != "done"]

    @property
    def status(self) -> RunStatus:
        status = super().status
        # A search that ends of itself leaves its reason.
        return "interrupted" if status == "stopped" and not self._record.reason else status

    @property
    def reason(self) -> str | None:
        return None if self.status in ("running", "done") else self._record.reason or "Its process ended."

    def _balances(self) -> list[Balance]:
        ledger = self._context.store.ledger(ledger_id(self._runs()[0].stored.manifest))
        return [*super()._balances(), Account(ledger, PROPOSER).balance or Balance()]

    def _restart(self, pool: Pool, target: object, evaluators: object) -> None:
        PromptJob(self._context, self._design, pool, (target, evaluators), self._resume_hint()).resume()

    @cached_property
    def held_out(self) -> list[str]:
        """The ids of the cases that test the finalist. The proposer sees none, nor any with such an input."""
        run = self._runs()[0].stored
        return split([case for _, case in enabled_cases(run.cases(), run.manifest.case_ids)]).held_out

    def _stamp(self) -> object:
        return self._record

    def _analyse(self, runs: list[StoredRun]) -> PromptAnalysis:
        record = self._record
        places = [place for place, run in enumerate(runs) if self._prompt_of(run) == record.finalist]
        why = "another prompt did better, or it broke a critical case"
        dropped = dict.fromkeys(range(1, len(runs)), why) if record.is_decided else {}
        searched = Searched(places if record.is_decided else None, self.held_out, dropped)
        return PromptAnalysis(runs, self.name, searched, record)

    @property
    def _found(self) -> PromptAnalysis:
        analysis = self.analysis
        assert isinstance(analysis, PromptAnalysis)
        return analysis

    @property
    def prompt(self) -> str | None:
        """The recommended prompt, if there is one."""
        run = self.recommendation.run
        return self._prompt_of(run.stored) if run else None

    @property
    def _diff(self) -> PromptDiff | None:
        finalist = self._record.finalist
        return None if finalist is None else PromptDiff(self._design.grid.params[-1][1][0], finalist)

    @property
    def diff(self) -> str | None:
        """A unified diff from the original to the prompt that was tested, recommended or not."""
        return str(diff) if (diff := self._diff) else None

    @property
    def gain_pct(self) -> float | None:
        """That prompt's gain in points of pass rate, on the held-out cases alone."""
        return test.delta_pct if (test := self._found.test) else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `gain_pct`."""
        return test.interval if (test := self._found.test) else None

    @property
    def proposals_pl(self) -> pl.DataFrame:
        """The polars form of `proposals`."""
        lines = [(secrets.scrub(each.prompt), each.refusal) for each in self._record.proposals]
        return pl.DataFrame(lines, {"prompt": pl.String, "refusal": pl.String}, orient="row")

    def page(self) -> PromptPage:
        """Its content, from which its display and every report is made."""
        return PromptPage(self._found, self._diff, self.spent_usd)


class ImproveSettings(Model):
    """The arguments of `Workspace.improve` that say what to rewrite, and with which model."""

    step: str | None
    param: str | None
    model: str = Field(min_length=1)
    api_base: str | None
    proposals: int = Field(ge=1, le=99)


def start_search(
    context: Context, run: Run, asked: ImproveSettings, budget_usd: float | None, wait: bool, settings: Any
) -> PromptStudy:
    """Start the next version of the study that looks for a better prompt than a run's."""
    if not isinstance(run, Run):
        raise Error(f"improve takes a run, such as ws.run(name), not a {type(run).__name__}.")
    name, catalog = f"{run.name} prompt", context.store.catalog("study")
    settings = to_json(secrets.without_secrets(asked.model, asked.api_base, settings), "A setting")
    proposer = Proposer(asked.model, asked.api_base, settings, asked.proposals)

    def next_version(latest: Entry | None) -> dict[str, Json]:
        version = latest.version + 1 if latest else 1
        evaluation = f"{name} (study {version})"
        side: dict[str, Any] = {
            "name": evaluation,
            "purpose": "study",
            "live": False,
            "budget_usd": budget_usd,
        }
        now = replan.plan_again(context, run.stored, **side)
        assert now.target is not None
        grid = _grid(now.target, now.manifest.overrides, _key(now.target, asked))
        plan = replan.plan_again(context, run.stored, **side, **grid.settings_of(grid.baseline), prompts=None)
        exploring = split(plan.cases).exploring
        if not (run.totals.passed or run.totals.failed):
            raise Error(
                f"No row of {run.title} passed or failed, so no prompt can do better. Look at its rows."
            )
        check_proposer(proposer, context.prices.current(), budget_usd)
        pool = Pool(plan.manifest.concurrency, plan.manifest.budget_usd)
        runs = launch.start(context, [plan], pool, exploring)
        design = Design(grid, 3, True, evaluation, runs[0].manifest.version, "best", proposer)
        PromptJob(context, design, pool, (None, None), resume_advice(name, version)).follow(
            runs, Progress([])
        )
        return dict(msgspec.to_builtins(design))

    return begin(lambda: PromptStudy(context, catalog.update(name, next_version)), wait)


def improvable(target: Target) -> dict[str, str]:
    """The texts that a search could rewrite, by the name that `param=` takes. Nothing is imported."""
    texts = target.parameters() if isinstance(target, Flow) else {}
    return {
        key: text
        for key, text in texts.items()
        if isinstance(text, str) and text.strip() not in ("", *(each.text for each in references(text)))
    }


def _key(target: Target, asked: ImproveSettings) -> str:
    """What to rewrite, as a key of `params=`."""
    if not isinstance(target, Flow):
        raise Error(
            f"{target.name!r} is a Temporal workflow, whose prompts cannot be replaced. Evaluate the "
            "function that calls its model, with the prompt as a keyword, and improve that run."
        )
    if asked.param:
        return f"{asked.step}.{asked.param}" if asked.step else asked.param
    places = [place for place in target.places() if place.active]
    steps = {place.name: place.step for place in places if isinstance(place.step, Prompted)}
    if asked.step and not steps and not any(asked.step in place.aliases for place in places):
        return asked.step  # An app has no prompts but its parameters.
    named = [p.name for p in places if p.name in steps and (asked.step is None or asked.step in p.aliases)]
    if len(named) != 1:
        problem = (
            f"The target has no step {asked.step!r} with a prompt." if asked.step else "Say what to improve."
        )
        choice = f"step= as one of {listed(steps)}, or " if steps else ""
        raise Error(f"{problem} Give {choice}param= as the name of a function's text parameter.")
    step = steps[named[0]]
    is_bare = [step.prompt.strip()] == [reference.text for reference in references(step.prompt)]
    return f"{named[0]}.{'system' if is_bare and step.system else 'prompt'}"


def _grid(target: Target, overrides: Overrides, key: str) -> Grid:
    """A grid of one choice: the run's own models and params, with the text to rewrite as the last."""
    probe = target.with_overrides(Overrides(params={key: "text"}))
    if not isinstance(text := value_in(target, key, [probe]), str) or not text.strip():
        raise Error(f"{key!r} holds no text to improve. Give it some, as its default or with params=.")
    places, models = target.places(), overrides.models
    params = {f"{step}.prompt": each for step, each in (overrides.prompts or {}).items()}
    others: list[tuple[str, list[Json]]] = [
        (other, [value])
        for other, value in (params | (overrides.params or {})).items()
        if located(places, {other: ""}) != located(places, {key: ""})
    ]
    if isinstance(models, dict) and models:
        return Grid(list(models), [[model] for model in models.values()], [*others, (key, [text])])
    return Grid(None, [[models]] if isinstance(models, str) else [], [*others, (key, [text])])
