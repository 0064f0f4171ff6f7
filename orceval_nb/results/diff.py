"""A comparison that can also rerun its changed cases, and show itself."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

import polars as pl
from msgspec import structs

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.confirmation import stored_reruns
from orceval_nb.analysis.compare.matching import COMPARED
from orceval_nb.analysis.compare.unpaired import Unpaired
from orceval_nb.analysis.fields import field_changes
from orceval_nb.core.frames import AsPandas
from orceval_nb.functions import CodeChanged
from orceval_nb.functions.shallow import is_shallow
from orceval_nb.results.confirmation import Confirmation
from orceval_nb.results.display import Displayed
from orceval_nb.results.tables import Results
from orceval_nb.running import work
from orceval_nb.running.plan import Plan, RunSettings
from orceval_nb.running.pool import Pool
from orceval_nb.running.replan import plan_rerun
from orceval_nb.store.manifest import Confirms

if TYPE_CHECKING:
    from orceval_nb.analysis.browsing import Browser
    from orceval_nb.views.pages.comparison import ComparisonPage

RunT = TypeVar("RunT", bound=Results)


class Diff(Comparison, Displayed, Generic[RunT]):
    """A run against a baseline, matched by case id: what changed, and whether it is more than noise."""

    fields = AsPandas("For `oe.Fields`: how each field's F1 moved, with a verdict, largest fall first.")

    def __init__(self, candidate: RunT, baseline: RunT) -> None:
        super().__init__(candidate.stored, baseline.stored)
        self.runs = (candidate, baseline)

    def __repr__(self) -> str:
        return " ".join([self.conclusion, *(f"({label})" for label in self.params)])

    @property
    def params(self) -> list[str]:
        """The `params=` that differ between its runs, each as "k: 3 → 1"."""
        from orceval_nb.views.comparisons import moved_params

        return moved_params(self)

    @property
    def title(self) -> str:
        """Its two runs, such as "triage v2 against triage v1"."""
        return " against ".join(run.title for run in self.runs)

    @property
    def fields_pl(self) -> pl.DataFrame:
        """The polars form of `fields`."""
        return field_changes(self)

    def page(self) -> "ComparisonPage":
        """Its content, from which its display and every report is made."""
        from orceval_nb.views.pages.comparison import ComparisonPage

        return ComparisonPage(self)

    def browse(self) -> "Browser":
        """The candidate's cases a page at a time, each with how it changed."""
        from orceval_nb.analysis.browsing import Browser

        return Browser(self.candidate, self)

    @property
    def confirmations(self) -> list[Confirmation]:
        """Every confirmation of these two runs, by any process, oldest first."""
        contexts = [run.context for run in self.runs]
        return [
            Confirmation(self, list(map(work.RunWork, contexts, each.runs)), each.baseline_gone, wait=False)
            for each in stored_reruns(self.candidate, self.baseline)
        ]

    def confirm(
        self,
        repeat: int = 10,
        *,
        cases: Sequence[str] | None = None,
        live: bool = False,
        budget_usd: float | None = None,
        wait: bool = True,
    ) -> Confirmation:
        """Rerun only the changed cases, on both sides, to tell real changes from noise.

        The reruns are side runs: they add no version, and lead every later comparison of these two runs.
        Live runs are rerun only with `live=True`.
        `cases` names the ids to rerun, in place of the changed ones. If the baseline's code is gone,
        only the candidate is rerun, against the baseline's stored rows.
        """
        changed = [*self.regressed_pl["case_id"], *self.improved_pl["case_id"]]
        if cases is not None:
            changed = self.table.filter(pl.col("change").is_in(COMPARED), pl.col("case_id").is_in(cases))[
                "case_id"
            ].to_list()
        plans = [
            (run.context, plan_rerun(run.context, run.stored, changed, repeat, "confirm", live))
            for run in (self.runs[:1] if changed else ())
        ]
        gone = None
        try:
            if changed:
                baseline = self.runs[1]
                plan = plan_rerun(baseline.context, baseline.stored, changed, repeat, "confirm", live)
                plan.check_code()
                if is_shallow(self.baseline.manifest.target):
                    gone = "Release 0.1.0 did not store what the baseline's code read"
                else:
                    plans.append((baseline.context, plan))
        except CodeChanged as edit:
            gone = edit.what
        ids = [run.stored.manifest.id for run in self.runs]
        plans = [
            (context, _confirming(plan, Confirms(plans[0][1].manifest.id, own, other, gone)))
            for (context, plan), own, other in zip(plans, ids, reversed(ids), strict=False)
        ]
        pool = Pool(self.candidate.manifest.concurrency, RunSettings(budget_usd=budget_usd).budget_usd)
        return work.begin(lambda: Confirmation(self, work.start(plans, pool), gone, wait=False), wait)


def _confirming(plan: Plan, link: Confirms) -> Plan:
    return dataclasses.replace(plan, manifest=structs.replace(plan.manifest, confirms=link))


class UnpairedDiff(Unpaired, Diff[RunT]):
    """A run against a baseline that has other cases: whether their rates and means differ beyond noise."""
