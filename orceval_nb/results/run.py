"""A run, and what can be done with it."""

from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from orceval_nb.analysis.counts import is_own_failure
from orceval_nb.cases import Case, Source
from orceval_nb.core.errors import Error
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.values import ABSENT, Absent
from orceval_nb.results.display import Displayed
from orceval_nb.results.reviewing import Reviewable
from orceval_nb.running import replan
from orceval_nb.running.publishing import target_to_publish
from orceval_nb.running.stopping import baseline_of
from orceval_nb.store import StoredRun
from orceval_nb.store.listing import table_of
from orceval_nb.targets import Flow

if TYPE_CHECKING:
    from orceval_nb.analysis.explain.explanation import Explanation
    from orceval_nb.gates.gate import Finding, Gate
    from orceval_nb.judges.pairwise import Pairwise
    from orceval_nb.results.diff import Diff
    from orceval_nb.results.view import RunView
    from orceval_nb.views.plotting import Figure


class Run(Reviewable, Displayed):
    """One numbered version of an evaluation. It shows itself in a notebook.

    Calls that start work wait for it, unless they are given `wait=False`. Interrupting the cell stops the
    run, and keeps its finished rows.
    """

    trend = AsPandas("Every version's pass rate, scores, cost and latency over time, with 95% intervals.")
    failures = AsPandas("The cases that did not pass, grouped by their likely cause.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        if not self.exists:
            return f"{self.title} (deleted or renamed)"
        how = self.kind if self.kind != "executed" else "live" if self.live else "dry"
        heading = f"{self.title} of {self.stored.versions[-1]} ({how}, {self.status})"
        return " ".join(filter(None, [f"{heading}: {self.summary}", self.reason]))

    def page(self, *, history: bool = True) -> "RunView":
        """Its content, for its display and its reports. With `history`, that draws on earlier versions."""
        from orceval_nb.results.view import RunView

        return RunView(self, self._earlier() if history else ())

    def again(self, *, wait: bool = True, **changes: Any) -> "Run":
        """The next version, with any argument of `Workspace.evaluate` changed.

        It uses the latest version of the dataset, and functions as their cells now define them. A published
        flow stays as it was published. A live run is live again.

        With `stop_early=True` it stops once it is shown to be better or worse than this run, or with
        `margin_pct`, no worse within that many points. No later run inherits either. If this run itself
        stopped early, the test is against its `stop_baseline`.
        """
        return Run.of_plan(self.context, replan.plan_again(self.context, self.stored, **changes), wait)

    def regrade(
        self,
        evaluators: object = None,
        *,
        output: str | Absent | None = ABSENT,
        dataset: "Source | None" = None,
        budget_usd: float | None = None,
        concurrency: int | Absent | None = ABSENT,
        reuse: bool = False,
        wait: bool = True,
    ) -> "Run":
        """The next version, made by grading this one's stored executions anew. Nothing is executed.

        What is left out stays as it was. `dataset` brings in edited expectations for the same inputs. With
        `reuse`, a judge's call that was made before is not paid for again.
        """
        plan = replan.plan_regrade(
            self.context, self.stored, evaluators, output, dataset, budget_usd, concurrency, reuse
        )
        return Run.of_plan(self.context, plan, wait)

    def retry_errors(self, *, outcome_unknown: bool = False, wait: bool = True) -> "Run":
        """The next version: this one's rows, with the errors tried again. This one is kept as it is.

        A row whose grading failed is only graded again. A live row in which a tool that writes ran, or
        was cut off, stays an Error, unless `outcome_unknown` says that it is safe to run again. If no row
        can be tried again, no version is made, and this one is returned.
        """
        if self.status == "done" and not self.totals.errors:
            return self
        plan = replan.plan_retry(self.context, self.stored, outcome_unknown=outcome_unknown)
        return Run.of_plan(self.context, plan, wait) if plan else self

    def publish(self) -> Flow:
        """Publish its target as it ran, overrides written in. A run of that version can then pass a gate."""
        if self.target is None:
            raise Error(f"{self.title} graded outputs that were made elsewhere, so it has no target.")
        return self.context.flows.publish(target_to_publish(self.context, self.stored))

    def set_aside(self, reason: str) -> None:
        """Keep this run, but no longer as evidence at a gate. Its notes and the log show the reason."""
        self.context.gates.set_aside(self.stored, reason)

    def delete(self, reason: str | None = None) -> None:
        """Remove this run for good. Its number is not used again. If its flow has gates, that is logged.

        A gate at which its failures counted stays blocked until a reason is given, here or on promoting.
        """
        self.stored.require_exists()
        self.context.delete_run(self.name, self.version, reason)

    def rename(self, name: str) -> "Run":
        """Rename its evaluation, with every version, side run and label, and give this run back."""
        self.stored.require_exists()
        self.context.rename_runs(self.name, name)
        self.stored = self.context.store.run(name, self.version)
        return self

    @property
    def versions(self) -> list["Run"]:
        """Every version of this evaluation, oldest first."""
        return [Run(self.context, stored) for stored in self.context.store.runs(self.name)]

    @property
    def versions_pl(self) -> pl.DataFrame:
        """The lines of `ws.runs_pl` for every version of this evaluation."""
        return table_of(self.context.store.runs(self.name))

    @property
    def previous(self) -> "Run | None":
        """The version before this one, if there is any."""
        earlier = [version for version in self.stored.versions if version < self.version]
        return Run(self.context, self.context.store.run(self.name, earlier[-1])) if earlier else None

    @property
    def previous_window(self) -> "Run | None":
        """For a run of `ws.score`: the latest grading of the window that closed before its own."""
        if (own := self.window) is None:
            return None
        ends = {run: run.window.last_closed_at for run in self.versions if run.window}
        earlier = [run for run, end in ends.items() if end < own.last_closed_at]
        return max(earlier, key=lambda run: (ends[run], run.version), default=None)

    @property
    def stop_baseline(self) -> "Run | None":
        """The run that `stop_early` tests it against, which is also what `compare` takes by default."""
        baseline = baseline_of(self.context.store, self.stored)
        return Run(self.context, baseline) if baseline else None

    @property
    def stopped_early(self) -> bool:
        """Whether it lacks rows only because its verdict needed no more. Its `status` is then stopped."""
        return self.stored.stopped_early

    def _earlier(self) -> list[StoredRun]:
        return [run.stored for run in reversed(self.versions) if run.version < self.version]

    def compare(self, baseline: "Run | int | None" = None) -> "Diff[Run]":
        """This run against a baseline: another run, a version of this evaluation, or by default the last.

        Runs that share no case, such as two days of production, are compared by an unpaired test.
        """
        from orceval_nb.analysis.compare.unpaired import is_unpaired
        from orceval_nb.results.diff import Diff, UnpairedDiff

        if isinstance(baseline, Integral):
            baseline = Run(self.context, self.context.store.run(self.name, int(baseline)))
        baseline = (self.stop_baseline or self.previous) if baseline is None else baseline
        if baseline is None:
            raise Error(f"{self.title} has no earlier version. Name a run to compare it with.")
        if not isinstance(baseline, Run):
            raise Error(f"A baseline is a run or a version number, not a {type(baseline).__name__}.")
        diff = Diff(self, baseline)
        return UnpairedDiff(self, baseline) if is_unpaired(diff) else diff

    @property
    def trend_pl(self) -> pl.DataFrame:
        """The polars form of `trend`."""
        from orceval_nb.analysis.trend import trend_table

        return trend_table(self.context.store.runs(self.name))

    def trend_chart(self) -> "Figure":
        """A plotly chart of `trend`."""
        from orceval_nb.views.plotting import combined
        from orceval_nb.views.trends import time_charts

        if not (charts := time_charts(self.trend_pl)):
            raise Error(f"No version of {self.name!r} has a finished row to draw.")
        return combined(charts)

    def failed_cases(self) -> list[Case]:
        """The cases that failed a check, or whose execution failed, for `ws.datasets.add` or `dataset.add`.

        One from production has the input and the tools' answers. It does not expect the output that failed.
        """
        failed = (pl.col("status") == "fail") | is_own_failure(self.stored.manifest)
        ids = set(self.stored.scan().filter(failed).select("case_id").collect()["case_id"])
        return [case for case in self.stored.cases() if case.id in ids]

    def findings(self, gate: "Gate | None" = None, *, allow_errors: bool = False) -> "list[Finding]":
        """What keeps the run from being judged, and then how it fares on each of a gate's thresholds."""
        from orceval_nb.gates import rulings

        if gate is None:
            return list(rulings.candidate_findings(self.stored, allow_errors=allow_errors))
        return list(rulings.run_findings(gate, self.stored, allow_errors=allow_errors))

    def require(
        self,
        min_pass_pct: float = 100,
        *,
        baseline: "Run | int | None" = None,
        allow_errors: bool = False,
        **limits: Any,
    ) -> Self:
        """Raise `oe.Error`, with the reasons, unless the run is good enough: the one line of a test.

        It must have finished with no errored row, reach the pass rate, and pass every critical case. With a
        `baseline`, nothing may regress. `allow_errors` counts errored rows as not passed instead. The limits
        are those of `oe.Gate`: min_scores, no_worse_pct, and the ceilings on cost and latency.
        """
        from orceval_nb.gates import rulings
        from orceval_nb.gates.gate import Gate

        __tracebackhide__ = True  # pytest then points at the user's line.
        gate = Gate(self.name, min_pass_pct=min_pass_pct, **limits)
        if limits.keys() & {"allow_dry", "no_regression"}:
            raise Error(
                "allow_dry and no_regression are for stored gates. To refuse regressions, give baseline=."
            )
        if gate.no_worse_pct is not None and baseline is None:
            raise Error("no_worse_pct is a margin against another run. Give that run as baseline=.")
        found = self.findings(gate, allow_errors=allow_errors)
        if baseline is not None:
            found += rulings.comparison_findings(gate, self.compare(baseline), allow_errors=allow_errors)
        ruling = rulings.Ruling(self.title, tuple(found))
        if ruling.outcome != "passed":
            raise rulings.Unmet(ruling)
        return self

    def explain(self, case_id: str) -> "Explanation":
        """The likely `cause` of a case's result, worked out from the stored evidence with no model."""
        from orceval_nb.analysis.explain.explanation import explain

        return explain(self.stored, str(case_id), self._earlier())

    @property
    def failures_pl(self) -> pl.DataFrame:
        """The polars form of `failures`."""
        from orceval_nb.analysis.explain.explanation import failures

        return failures(self.stored, self._earlier())

    def repeat(self, case_id: str, times: int = 10, *, live: bool = False, wait: bool = True) -> "Run":
        """Run one case several times exactly as here, to see if it is flaky. It makes a side run."""
        case = self.case(case_id)
        plan = replan.plan_rerun(self.context, self.stored, [str(case.id)], times, "repeat", live)
        return Run.of_plan(self.context, plan, wait)

    def pairwise(self, baseline: "Run", rubric: str, *, model: str, **settings: Any) -> "Pairwise":
        """Ask a model whether this run's output or the baseline's is better, in both orders.

        The settings are api_base, concurrency, budget_usd, wait and litellm's.
        """
        from orceval_nb.judges.pairwise import pairwise

        if not isinstance(baseline, Run):
            raise Error(f"A baseline is a run, not a {type(baseline).__name__}.")
        return pairwise(self.context, self.stored, baseline.stored, rubric, model=model, **settings)
