"""A gate's requirements for promotion, and checking one run against them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, NamedTuple, Self

import polars as pl
from pydantic import Field, model_validator

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.matching import rate
from orceval_nb.analysis.compare.scores import changes_in_words
from orceval_nb.analysis.counts import case_counts
from orceval_nb.analysis.summary import Summary, summarize
from orceval_nb.core.config import Model
from orceval_nb.core.errors import listed
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.wording import counted, figure
from orceval_nb.gates.scores import against_minimum

if TYPE_CHECKING:
    from orceval_nb.store import StoredRun

UNWEAKENED = "unweakened cases"
KEPT_RUNS = "no deleted evidence"
SAME_SURROUNDINGS = "same surroundings"


class Gate(Model):
    """The requirements that a version must meet in one evaluation before it is promoted.

    Besides these settings, every row of every critical case must pass.
    """

    evaluation: str = Field(kw_only=False, min_length=1)
    """The evaluation's name."""
    min_pass_pct: float = Field(default=100, ge=0, le=100, strict=True)
    """The lowest pass rate, from 0 to 100. Errored and unchecked rows count against it."""
    min_scores: dict[str, Annotated[float, Field(strict=True, allow_inf_nan=False)]] | None = None
    """The lowest mean of each named score, such as {"recall": 0.8}. Errored rows count against it."""
    no_regression: bool = True
    """No case may pass less often, and no deciding score may fall, against the version there now."""
    no_worse_pct: float | None = Field(default=None, ge=0, lt=100, strict=True)
    """For noisy flows: "no regression" then means shown to be no worse, within this many points."""
    max_avg_cost_usd: float | None = Field(default=None, ge=0)
    """The highest mean cost of a row, without judges. An unknown cost does not pass."""
    max_avg_latency_ms: float | None = Field(default=None, ge=0)
    max_p95_latency_ms: float | None = Field(default=None, ge=0)
    allow_dry: bool = False
    """Accept a run in which tools answered from recordings or samples."""

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if 0 < self.min_pass_pct < 1:
            raise ValueError(f"min_pass_pct is from 0 to 100; did you mean {100 * self.min_pass_pct:g}?")
        if self.no_worse_pct is not None and not self.no_regression:
            raise ValueError("no_worse_pct is the margin of no_regression, which is turned off. Drop one.")
        return self


@dataclass(frozen=True)
class Finding:
    """One requirement of one gate, and whether it is met."""

    evaluation: str
    requirement: str
    """evidence, unweakened cases, pass rate, a score, critical cases, no regression, or a ceiling."""
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{self.evaluation}, {self.requirement}: {self.detail}"


class Unconfirmed(NamedTuple):
    """Regressed cases, none of them critical, that a confirmation could clear."""

    baseline: int
    """The version of the run that they regressed against."""
    case_ids: list[str]


@dataclass(frozen=True, repr=False)
class GateResult:
    """Whether a version may enter an environment. It is true only if it passed, so it can be asserted."""

    flow: str
    version: int | str
    environment: str
    findings: tuple[Finding, ...]
    evidence: dict[str, int]
    """The version of the run that was judged, for each evaluation that has one."""
    notes: tuple[str, ...]
    """What to know although it does not block, such as runs that were set aside."""
    unconfirmed: dict[str, Unconfirmed] = field(default_factory=dict)
    """By evaluation, the regressions that may be only flakiness."""
    cases_keys: dict[str, str] = field(default_factory=dict)
    """Each evaluation's current cases."""
    to_run: dict[str, int | str] = field(default_factory=dict)
    """By evaluation, the version of which a run is lacking."""
    baselines: dict[str, int] = field(default_factory=dict)
    """By evaluation, the version of the run that it was compared with."""

    table = AsPandas("One record a requirement: evaluation, requirement, passed and detail.")

    @property
    def table_pl(self) -> pl.DataFrame:
        """The polars form of `table`."""
        return pl.DataFrame(self.findings)

    @property
    def passed(self) -> bool:
        """Whether every requirement is met."""
        return not self.reasons

    @property
    def reasons(self) -> list[str]:
        """The requirements that are not met, in words."""
        return [str(finding) for finding in self.findings if not finding.passed]

    @property
    def needs_only_reason(self) -> bool:
        """Whether `reason=` answers all that blocks it: a weakened case, a deleted run, new surroundings."""
        unmet = {finding.requirement for finding in self.findings if not finding.passed}
        return bool(unmet) and unmet <= {UNWEAKENED, KEPT_RUNS, SAME_SURROUNDINGS}

    def covers(self, later: "GateResult") -> bool:
        """Whether a later check is of the same version, runs and cases, and finds nothing else unmet."""
        names = ("flow", "version", "environment", "evidence", "cases_keys")
        is_same = all(getattr(self, name) == getattr(later, name) for name in names)
        return is_same and set(later.reasons) <= set(self.reasons)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        outcome = "passes" if self.passed else "does not pass"
        lines = [f"{self.flow} version {self.version} {outcome} the gates of {self.environment!r}."]
        lines += [f"- {line}" for line in self.reasons or self.findings]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def findings(
    gate: Gate, run: "StoredRun", pool: pl.DataFrame | None = None, readings: Sequence[pl.LazyFrame] = ()
) -> Iterator[Finding]:
    """Check the requirements that need no baseline: pass rate, scores, critical cases and ceilings.

    With a `pool` of its version's rows, from `pooled_counts`, and their `readings`, those must hold too.
    """
    summary = summarize(run)
    enough = summary.pass_pct is not None and summary.pass_pct >= gate.min_pass_pct
    detail = str(summary)
    if pool is None:
        pool = case_counts(run, "case_id", "critical").sort("position").collect()
        pool = pool.with_columns(failed_in=pl.lit([run.label]))
    elif pool["repeats"].sum() > summary.total or pool["passed"].sum() < summary.passed:
        # Both must hold, or rerunning only the cases that failed would raise the rate.
        pooled_pct = round(100 * pool.select(rate("").mean()).item(), 9)
        detail += f" With every row of this version, its cases pass {figure(pooled_pct)}% of the time."
        if enough and pooled_pct < gate.min_pass_pct:
            enough, detail = False, detail + _other_runs(pool, run)
    yield Finding(gate.evaluation, "pass rate", enough, f"{detail} The minimum is {gate.min_pass_pct:g}%.")
    for name, least in (gate.min_scores or {}).items():
        yield Finding(gate.evaluation, f"score {name}", *against_minimum(name, least, run, readings))

    if (critical := pool.filter("critical")).height:
        failing = critical.filter(rate("") < 1)
        detail = f"{listed(failing['case_id'])} did not pass.{_other_runs(failing, run)}"
        passed = failing.is_empty()
        yield Finding(gate.evaluation, "critical cases", passed, "every one passed." if passed else detail)

    yield from _ceilings(gate, run, summary)


def _other_runs(cases: pl.DataFrame, run: "StoredRun") -> str:
    labels = dict.fromkeys(label for labels in cases["failed_in"].to_list() for label in labels)
    if others := [label for label in labels if label != run.label]:
        return f" Failures in {listed(others)} count too, unless the run is set aside with a reason."
    return ""


def _ceilings(gate: Gate, run: "StoredRun", summary: Summary) -> Iterator[Finding]:
    # A mean over only the rows that were timed would flatter a flow whose slowest rows were not.
    timed = not run.scan().select(pl.col("latency_ms").has_nulls()).collect().item()
    cost = None if summary.cost_usd is None else summary.cost_usd / summary.total
    no_cost = "it is unknown. Run again, with a price for each model (ws.prices.set) and no failed call."
    no_latency = "it is unknown for some rows. Run them again with retry_errors()."
    for requirement, ceiling, value, unit, if_unknown in (
        ("mean cost", gate.max_avg_cost_usd, cost, "USD a row", no_cost),
        (
            "mean latency",
            gate.max_avg_latency_ms,
            summary.avg_latency_ms if timed else None,
            "ms",
            no_latency,
        ),
        ("p95 latency", gate.max_p95_latency_ms, summary.p95_latency_ms if timed else None, "ms", no_latency),
    ):
        if ceiling is None:
            continue
        if value is None:
            yield Finding(gate.evaluation, requirement, False, if_unknown)
        else:
            detail = f"{Decimal(f'{value:g}'):f} {unit}; the ceiling is {ceiling:g}."
            yield Finding(gate.evaluation, requirement, round(value, 12) <= ceiling, detail)


def regression_finding(gate: Gate, comparison: Comparison, flaky: Collection[str] = ()) -> Finding:
    """Check that the candidate has not regressed from the baseline, but for cases cleared as `flaky`."""
    against = comparison.baseline.label
    if not comparison.compared:
        passed = False
        detail = f"{against}, of the version now there, tested no case alike. Run that version again."
    elif fallen := comparison.score_changes.fallen(gate.no_worse_pct):
        passed, detail = False, f"against {against}, {changes_in_words(fallen)}."
        if gate.no_worse_pct is not None:
            detail += f" The margin is {gate.no_worse_pct / 100:g}."
        elif cases := comparison.table.filter(change="regressed")["case_id"].to_list():
            detail += f" {listed(cases)} regressed too."
        if fallen[0] not in comparison.score_changes.deciding:
            detail += " That is over every run of this version, unless one is set aside with a reason."
    elif gate.no_worse_pct is not None:
        answer = comparison.no_worse(gate.no_worse_pct)
        passed = answer == "yes"
        detail = f"no worse than {against} within {gate.no_worse_pct:g} points: {answer}."
        if answer == "inconclusive":
            detail += f" {comparison.advice(gate.no_worse_pct)}"
    elif cases := [
        case for case in comparison.table.filter(change="regressed")["case_id"] if case not in flaky
    ]:
        passed, detail = False, f"{listed(cases)} regressed against {against}."
    else:
        passed, detail = True, f"none of {counted(comparison.compared, 'case')} regressed against {against}."
    return Finding(gate.evaluation, "no regression", passed, detail)
