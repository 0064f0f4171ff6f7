"""Checking runs against requirements. A run that cannot be judged is kept apart from one that fails."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.wording import counted
from orceval_nb.gates.gate import Finding, Gate, findings, regression_finding

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun


class Unjudgeable(Finding):
    """An unmet requirement that says nothing of quality: there is no sound result to judge."""


@dataclass(frozen=True, repr=False)
class Ruling:
    """The requirements that were checked, and their overall outcome."""

    subject: str
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()

    @property
    def outcome(self) -> Literal["passed", "failed", "broken"]:
        """passed, failed or broken. Broken wins over failed, since a broken run's failures prove nothing."""
        if not self.findings or any(isinstance(finding, Unjudgeable) for finding in self.findings):
            return "broken"
        return "passed" if all(finding.passed for finding in self.findings) else "failed"

    @property
    def headline(self) -> str:
        """The outcome in a few words."""
        ending = "cannot be judged" if self.outcome == "broken" else self.outcome
        return f"{self.subject} {ending}"

    def __repr__(self) -> str:
        unmet = (f"- {finding}" for finding in self.findings if not finding.passed)
        return "\n".join([f"{self.headline}.", *unmet])


class Unmet(Error):
    """A run does not meet what was required of it."""

    def __init__(self, ruling: Ruling) -> None:
        super().__init__(str(ruling))
        self.ruling = ruling


def unjudgeable_findings(run: "StoredRun", *, allow_errors: bool) -> Iterator[Unjudgeable]:
    """Yield the reasons why a run cannot be judged: it is unfinished, has errors or checked nothing.

    With `allow_errors`, errors count only if no row passed or failed.
    """
    name, status, totals = run.manifest.name, run.status, run.totals
    if status != "done" or totals.rows < run.manifest.planned:
        detail = f"{run.label} is {status}, with {totals.rows:,} of {counted(run.manifest.planned, 'row')}."
        yield Unjudgeable(name, "finished", False, f"{detail} {run.reason or ''}".strip())
    if totals.errors and not allow_errors:
        cause = run.scan().filter(status="error").sort("position").select("error").head(1).collect().item()
        detail = f"{counted(totals.errors, 'row')} of {run.label} errored. The first: {cause}"
        yield Unjudgeable(name, "no errors", False, detail)
    elif status == "done" and not totals.passed + totals.failed:
        yield Unjudgeable(
            name, "something checked", False, f"no row of {run.label} passed or failed a check."
        )


def candidate_findings(run: "StoredRun", *, allow_errors: bool) -> Iterator[Unjudgeable]:
    """Like `unjudgeable_findings`, but a run that stopped on a verdict has allowed for the rows it lacks."""
    if not run.stopped_early:
        yield from unjudgeable_findings(run, allow_errors=allow_errors)


def run_findings(gate: Gate, run: "StoredRun", *, allow_errors: bool) -> Iterator[Finding]:
    """Whether a run is sound, and meets the gate's pass rate, critical cases and ceilings."""
    yield from candidate_findings(run, allow_errors=allow_errors)
    for finding in findings(gate, run) if run.totals.rows else ():
        yield _on_part(finding, gate, run) if run.stopped_early else finding


def _on_part(finding: Finding, gate: Gate, run: "StoredRun") -> Finding:
    """A threshold on a run that stopped early, which meets it only if the missing rows could not matter."""
    is_certain = finding.requirement == "critical cases" or (
        finding.requirement == "pass rate"
        and 100 * run.totals.passed >= gate.min_pass_pct * run.manifest.planned
    )
    if is_certain:
        return finding
    detail = f"{run.label} stopped early, and this takes all its rows: resume() it. So far: {finding.detail}"
    return Finding(finding.evaluation, finding.requirement, False, detail)


def verdict_finding(gate: Gate, comparison: Comparison) -> Finding | None:
    """What the test of a run with `stop_early=True` has decided, within the gate's margin or else its own."""
    run = comparison.candidate
    if (stop := run.manifest.early_stop) is None or not (run.stopped_early or run.status == "done"):
        return None
    margin = stop.margin_pct if gate.no_worse_pct is None else gate.no_worse_pct
    if (decision := comparison.decision(margin)) is None:
        return None
    if margin is None:
        return Finding(gate.evaluation, "no regression", decision == "better", comparison.conclusion)
    return margin_finding(gate.evaluation, comparison, margin)


def margin_finding(evaluation: str, comparison: Comparison, margin_pct: float) -> Finding:
    """Whether the candidate is shown to be no worse, within a margin."""
    answer = comparison.no_worse(margin_pct)
    detail = f"no worse within {margin_pct:g} points: {answer}. {comparison.conclusion}"
    return Finding(evaluation, "no regression", bool(answer), detail)


def comparison_findings(gate: Gate, comparison: Comparison, *, allow_errors: bool) -> Iterator[Finding]:
    """Check that the baseline is sound and comparable, and that the candidate has not regressed."""
    now, before = comparison.candidate, comparison.baseline
    if now.manifest.id == before.manifest.id:
        raise Error(f"{now.label} is its own baseline here. Name another run to compare it with.")
    if (decided := verdict_finding(gate, comparison)) is None:
        if now.stopped_early:
            yield from unjudgeable_findings(now, allow_errors=True)
        yield from unjudgeable_findings(before, allow_errors=allow_errors)
    if not comparison.paired and comparison.of_production:
        # With no case to regress, only a margin can be met. A fall is a failure all the same.
        if gate.no_worse_pct is not None or comparison.verdict == "worse":
            is_met = gate.no_worse_pct is not None and bool(comparison.no_worse(gate.no_worse_pct))
            yield Finding(gate.evaluation, "no regression", is_met, comparison.conclusion)
        else:
            detail = f"{now.label} and {before.label} have different executions. Give a margin: no_worse_pct."
            yield Unjudgeable(gate.evaluation, "comparable", False, detail)
        return
    if not comparison.compared:
        detail = f"{now.label} and {before.label} tested no case alike."
        yield Unjudgeable(gate.evaluation, "comparable", False, detail)
        return
    if now.manifest.case_ids is not None and (lacking := comparison.counts["removed"]):
        detail = f"{now.label} ran a subset, without {counted(lacking, 'case')} of {before.label}."
        yield Unjudgeable(gate.evaluation, "comparable", False, f"{detail} Run both on the same cases.")
    if gate.no_worse_pct is None and now.manifest.early_stop:
        gate = gate.model_copy(update={"no_worse_pct": now.manifest.early_stop.margin_pct})
    yield decided or regression_finding(gate, comparison)
    if decided or gate.no_worse_pct is not None:
        critical = now.scan().filter("critical").select("case_id").collect()
        lost = comparison.table.filter(change="regressed").join(critical, on="case_id", how="semi")
        if lost.height:
            yield Finding(gate.evaluation, "critical cases", False, f"{listed(lost['case_id'])} regressed.")
