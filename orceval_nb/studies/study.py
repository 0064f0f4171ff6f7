"""A study: one evaluation under several choices of models and params, and what can be done with it."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

import polars as pl

from orceval_nb.analysis.critical import retried_failures
from orceval_nb.core.errors import Error
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.values import ABSENT
from orceval_nb.core.wording import joined, money
from orceval_nb.results.display import Displayed
from orceval_nb.results.run import Run
from orceval_nb.running import replan
from orceval_nb.running.accounts import Account
from orceval_nb.running.pool import Budget
from orceval_nb.running.work import Work, start
from orceval_nb.store import StoredRun
from orceval_nb.studies.analysis import StudyAnalysis
from orceval_nb.studies.choices import labels_of, varied_models, varied_params
from orceval_nb.studies.hypotheses import Searched
from orceval_nb.studies.search import Goal
from orceval_nb.targets import Flow

if TYPE_CHECKING:
    from orceval_nb.studies.page import StudyPage


@dataclasses.dataclass(frozen=True, repr=False)
class Recommendation:
    """The choice that is shown to meet the study's goal. `str()` says why, or what is missing."""

    run: Run | None
    """None until some choice is shown to be both no worse and cheaper, or with goal="best" to be better."""
    choice: str | None
    """Its name in the table."""
    text: str

    def __repr__(self) -> str:
        return self.text


def _with_most_rows(run: Run) -> Run:
    manifest = run.stored.manifest
    if manifest.retried and run.stored.status != "done":
        return Run(run.context, run.context.store.run(manifest.name, manifest.parent))
    return run


class Study(Work, Displayed):
    """Runs of one evaluation under different settings, the baseline first. It shows itself in a notebook.

    Make one with `ws.study(...)`, or with `oe.Study.of(runs)` from runs that exist.
    """

    table = AsPandas(
        "One row a choice: its pass rate and interval, whether it is no worse, latency and cost."
    )
    scores = AsPandas("A line for each choice and score: its mean, and how it moved from the baseline's.")
    frontier = AsPandas("The choices that no other beats on both cost and pass rate, cheapest first.")
    grid = AsPandas("One row a case and choice.")

    def __init__(self, runs: Sequence[Run], margin_pct: float, name: str, goal: Goal) -> None:
        self._members = list(runs)
        self._analysed: tuple[object, StudyAnalysis] | None = None
        self.margin_pct = margin_pct
        self.name, self.goal = name, goal

    @staticmethod
    def of(runs: Iterable[Run], margin_pct: float = 3, goal: Goal = "cheapest") -> "Study":
        """A study of runs that exist. The first is the baseline, and the margin is in points of pass rate."""
        given = list(runs) if isinstance(runs, Iterable) else [runs]
        for run in given:
            if not isinstance(run, Run):
                raise Error(f"Study.of takes a list of runs, and was given a {type(run).__name__}.")
        name = StudyAnalysis([run.stored for run in given], margin_pct, goal=goal).name
        return Study(given, margin_pct, name, goal)

    def __repr__(self) -> str:
        heading = f"Study {self.name!r} of {len(self.runs)} choices ({self.status}): {self.recommendation}"
        return " ".join(filter(None, [heading, self.reason]))

    def page(self) -> "StudyPage":
        """Its content, from which its display and every report is made."""
        from orceval_nb.studies.page import StudyPage

        is_limited = self.status != "done" or self.budget_usd is not None
        return StudyPage(self.analysis, self.spend_in_words() if is_limited else "")

    @property
    def title(self) -> str:
        """What it is called in a progress bar or a message."""
        return f"The study {self.name!r}"

    def _runs(self) -> list[Run]:
        return list(self._members)

    @property
    def runs(self) -> list[Run]:
        """One run a choice, in the order of the table. A retry takes its run's place once it is done."""
        return [_with_most_rows(run) for run in self._runs()]

    @property
    def runs_by_choice(self) -> dict[str, Run]:
        """Its runs under the names of their models and params. No row is read."""
        runs = self.runs
        stored = [run.stored for run in runs]
        return dict(zip(labels_of(stored, varied_models(stored), varied_params(stored)), runs, strict=True))

    @property
    def analysis(self) -> StudyAnalysis:
        """The figures as they stand now."""
        stored = [run.stored for run in self.runs]
        states = [
            (run.manifest.id, run.state, len(retried_failures(run, as_evidence=True))) for run in stored
        ]
        stamp = [self.margin_pct, self.goal, self._stamp(), *states]
        if (
            self._analysed is None
            or self._analysed[0] != stamp
            or any(run.status == "running" for run in stored)
        ):
            self._analysed = (stamp, self._analyse(stored))
        return self._analysed[1]

    def _stamp(self) -> object:
        """What else its figures depend on, beside its runs."""
        return None

    def _analyse(self, runs: list[StoredRun]) -> StudyAnalysis:
        return StudyAnalysis(runs, self.margin_pct, self.name, self._searched(len(runs)), self.goal)

    def _searched(self, runs: int) -> Searched | None:
        return None

    @property
    def table_pl(self) -> pl.DataFrame:
        """The polars form of `table`."""
        return self.analysis.table

    @property
    def scores_pl(self) -> pl.DataFrame:
        """The polars form of `scores`."""
        return self.analysis.scores

    @property
    def frontier_pl(self) -> pl.DataFrame:
        """The polars form of `frontier`."""
        return self.analysis.frontier

    @property
    def grid_pl(self) -> pl.DataFrame:
        """The polars form of `grid`."""
        return self.analysis.grid

    @property
    def answers(self) -> dict[str, str]:
        """Five questions about the smaller model, each with its answer in a sentence."""
        return self.analysis.answers

    @property
    def notes(self) -> list[str]:
        """What to bear in mind when reading the table."""
        return self.analysis.notes

    @property
    def recommendation(self) -> Recommendation:
        """The cheapest choice shown to be no worse than the baseline, or the best shown to beat it."""
        found = self.analysis.recommendation
        if found.choice is None:
            return Recommendation(None, None, found.text)
        run = next(run for run in self.runs if run.stored.manifest.id == found.choice.run.manifest.id)
        return Recommendation(run, found.choice.label, found.text)

    def publish(self) -> Flow:
        """Publish the recommended choice as the next version of its flow."""
        found = self.recommendation
        if found.run is None:
            raise Error(f"{self.title} recommends nothing to publish. {found}")
        return found.run.publish()

    @property
    def budget_usd(self) -> float | None:
        """The cap that it would go on under, if any."""
        last = [*self._runs(), *self._unfinished()][-1]
        account = Account.of(last.context.store, last.stored.manifest)
        return account.file.read().caps.get(None, last.stored.state.budget_usd)

    def spend_in_words(self) -> str:
        """What it has spent and reserved, and its budget."""
        return joined(super().spend_in_words(), f"budget {money(cap)}" if (cap := self.budget_usd) else "")

    @property
    def held_back(self) -> list[str]:
        """The case of each errored row that may have written, and that `retry_errors` therefore leaves."""
        live = (run for run in self.runs if run.live and run.status == "done")
        return [case_id for run in live for case_id, _ in run.retriable.held_back]

    def retry_errors(
        self,
        *,
        outcome_unknown: bool = False,
        budget_usd: Budget = ABSENT,
        wait: bool = True,
        warn: bool = True,
    ) -> Self:
        """Try the errored rows of its finished runs again. The new versions take the old ones' places.

        Live rows that may have written are left, with a warning, unless `outcome_unknown` releases them.
        """
        pool = self._pool(budget_usd)
        errored = [run for run in self._runs() if run.status == "done" and run.stored.totals.errors]
        planned = {
            run: replan.plan_retry(run.context, run.stored, outcome_unknown=outcome_unknown, warn=warn)
            for run in errored
        }
        errored = [run for run in errored if planned[run]]
        plans = [(run.context, plan) for run, plan in planned.items() if plan]

        def replace_runs() -> None:
            retries = [Run(run.context, run.stored) for run in start(plans, pool)]
            retry_of = dict(zip(errored, retries, strict=True))
            self._members = [retry_of.get(run, run) for run in self._members]

        return self._begin(replace_runs, wait)
