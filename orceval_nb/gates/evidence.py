"""What counts as evidence at a gate: one complete run, and every row of that version on unchanged cases."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Self

import polars as pl
from msgspec import Struct, structs

from orceval_nb.analysis.counts import is_excused, is_unknown, planned_ids
from orceval_nb.core.errors import listed
from orceval_nb.core.values import ABSENT, Json, fingerprint
from orceval_nb.evaluators import from_spec
from orceval_nb.functions.shallow import as_shallow, is_shallow

if TYPE_CHECKING:
    from orceval_nb.cases.case import Case
    from orceval_nb.store import Manifest, StoredRun

_REPIN = "(if that is meant, set the gate with repin=True)"
_ROW_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(["run", "case_id", "workflow_id", "status", "outage"], pl.String()),
        **dict.fromkeys(["confirms", "held_back", "unknown"], pl.Boolean()),
        "repeat": pl.Int64(),
        "started_at": pl.Datetime("us", "UTC"),
    }
)


class Pin(Struct, frozen=True):
    """The dataset, evaluators and output expression that a gate requires, taken from one run."""

    run_version: int
    dataset: str | None
    cases_key: str
    """The cases at that time. Without a named dataset, these very cases are the test."""
    evaluators: list[str]
    output: str | None
    checks: list[str]
    shallow: list[str] | None = None
    """The evaluators' fingerprints as release 0.1.0 took them. In its own pins, `evaluators` are those."""
    simulation: Json = None

    @classmethod
    def of(cls, run: "Manifest") -> Self:
        """The pin of this run's dataset, evaluators and output expression."""
        full, shallow = _fingerprints(run.evaluators), _fingerprints(as_shallow(run.evaluators))
        return cls(
            run.version, run.dataset, run.cases_key, full, run.output, run.checks, shallow, run.simulation
        )

    def deepened(self, runs: Iterable["Manifest"]) -> Self:
        """A pin of release 0.1.0, held to all that its evaluators read in the first run that recorded it."""
        for run in runs:
            if run.follows_reads and not is_shallow(run.evaluators) and self.has_evaluators_of(run):
                return structs.replace(
                    self, evaluators=_fingerprints(run.evaluators), shallow=self.evaluators
                )
        return self

    def has_evaluators_of(self, run: "Manifest") -> bool:
        """Whether a run used the pinned evaluators, by as much of their fingerprints as both have."""
        if self.shallow is None or self.shallow == self.evaluators or is_shallow(run.evaluators):
            return _fingerprints(as_shallow(run.evaluators)) == (self.shallow or self.evaluators)
        return _fingerprints(run.evaluators) == self.evaluators


def _fingerprints(specs: Json) -> list[str]:
    return sorted(from_spec(spec).fingerprint for spec in specs)


def newest_first(runs: Sequence["StoredRun"]) -> list["StoredRun"]:
    """Sort runs by when their rows were first executed, so that a retry does not hide a newer run."""
    origins: dict[int, int] = {}
    for run in sorted((run.manifest for run in runs), key=lambda run: run.version):
        origins[run.version] = run.version if run.parent is None else origins.get(run.parent, run.parent)
    return sorted(runs, key=lambda run: (origins[run.manifest.version], run.manifest.version), reverse=True)


def rejection_reason(run: "StoredRun", pin: Pin, current_key: str, *, allow_dry: bool) -> str | None:
    """Why a run of the right version is no evidence, as words that follow its label. None if it is."""
    manifest = run.manifest
    if manifest.kind != "executed":
        return f"was {manifest.kind}, not executed"
    if not manifest.follows_reads:
        return "was made by release 0.1.0, whose versions saw no helper or global (run it again)"
    if is_shallow(manifest.target):
        return "is of a version that release 0.1.0 published (publish the flow again, and run that version)"
    if reason := baseline_rejection_reason(run, pin):
        return reason
    if manifest.cases_key != current_key:
        stale = "did not use the current cases of the dataset"
        return stale if pin.dataset else f"used other cases than the gate pins {_REPIN}"
    if not allow_dry and run.scan().select(pl.col("stand_ins").sum()).collect().item():
        return "has recorded or sample tool answers (run it with live=True, or give the gate allow_dry=True)"
    return None


def baseline_rejection_reason(run: "StoredRun", pin: Pin) -> str | None:
    """Why a run cannot be the baseline of a regression check, or None. It may predate the current cases."""
    manifest = run.manifest
    if manifest.purpose != "evaluation":
        return f"is part of a {manifest.purpose}"
    if run.status != "done":
        return f"is {run.status}, not complete"
    if reason := _other_test_reason(manifest, pin):
        return reason
    if manifest.dataset != pin.dataset and manifest.cases_key != pin.cases_key:
        return f"used another dataset than the gate pins {_REPIN}"
    if manifest.case_ids is not None and set(planned_ids(run)) != {c.id for c in run.cases() if c.enabled}:
        return "ran only a subset of the cases"
    return None


def _other_test_reason(run: "Manifest", pin: Pin) -> str | None:
    """Why none of a run's rows bears on this gate, or None."""
    if run.overrides.in_use:
        return f"overrides {' and '.join(run.overrides.in_use)}"
    if run.has_reuse:
        return "was made with reuse=True, so its answers may be old (run it again without)"
    if not pin.has_evaluators_of(run):
        return f"used other evaluators than the gate pins, which are {listed(pin.checks)} {_REPIN}"
    if run.simulation != pin.simulation:
        return f"used another simulated user or turn limit than the gate pins {_REPIN}"
    if run.output != pin.output:
        return f"used another output expression than the gate pins, which is {pin.output!r} {_REPIN}"
    return None


def case_fingerprint(case: "Case") -> str:
    """A fingerprint of all that can decide whether a case passes."""
    expected = [] if case.expected is ABSENT else [case.expected]
    metrics = [metric.fingerprint for metric in case.metrics]
    calls = [case.expected_calls, case.recorded_calls]
    events = [case.input_hash] if case.events else []
    return fingerprint([case.input, expected, calls, metrics, case.metrics_only, case.metadata, *events])


def rows_on(cases: Sequence["Case"], runs: Iterable["StoredRun"], pin: Pin) -> pl.DataFrame:
    """The rows that these runs have on exactly these cases, graded as the gate pins.

    Runs of any name, purpose and state count. `held_back` marks a dry row in which a tool did not run.
    """
    wanted = {case.id: case for case in cases}
    unchanged: dict[str, list[str | None]] = {}
    tables = [pl.LazyFrame(schema=_ROW_COLUMNS)]
    for run in (run for run in runs if not _other_test_reason(run.manifest, pin)):
        manifest = run.manifest
        if manifest.cases_key not in unchanged:
            unchanged[manifest.cases_key] = [
                old.id
                for old in run.cases()
                if (new := wanted.get(old.id))
                and (old is new or case_fingerprint(old) == case_fingerprint(new))
            ]
        did_not_run = pl.element().struct.field("answered_by").ne_missing("tool")
        has_held_call = pl.col("tool_calls").list.eval(did_not_run).list.any().fill_null(False)
        rows = run.scan().filter(
            pl.col("case_id").is_in(pl.Series(unchanged[manifest.cases_key], dtype=pl.String).implode())
        )
        rows = rows.with_columns(
            run=pl.lit(run.label),
            unknown=is_unknown(manifest),
            confirms=pl.lit(manifest.purpose == "confirm"),
            held_back=(has_held_call | (pl.col("stand_ins") > 0)) & (not manifest.live),
        )
        tables.append(rows.select(*_ROW_COLUMNS).cast(_ROW_COLUMNS))
    return pl.concat(tables).collect()


def counted_rows(
    rows: pl.DataFrame, judged: "StoredRun", settled_at: datetime | None, *, allow_dry: bool
) -> pl.DataFrame:
    """Those of a version's rows that count: all of the `judged` run's, and most others.

    Left out are outages, rows from before `settled_at`, and dry rows that say nothing of real tools.
    """
    counts = ~is_excused()
    if settled_at:
        counts &= (pl.col("started_at") > settled_at).fill_null(True)
    if not allow_dry:
        # Such a row proves no pass. Its failure stands until a live run shows what the real tool does.
        counts &= ~(pl.col("held_back") & ((pl.col("status") == "pass") | judged.manifest.live))
    return rows.filter(counts | (pl.col("run") == judged.label))


def pooled_counts(rows: pl.DataFrame, cases: Sequence["Case"]) -> pl.DataFrame:
    """One record a case: critical, (confirm_)passed, (confirm_)repeats, errors, unknown and failed_in.

    Retries and regrades copy rows, so each execution counts once, at the worst grade that it has had.
    """
    status = pl.col("status")
    is_pass = (status == "pass").any() & status.is_in(["pass", "error"]).all()
    executions = rows.group_by("case_id", "repeat", "workflow_id", "started_at", maintain_order=True).agg(
        pl.col("confirms").any(),
        pl.col("unknown").all(),
        passed=is_pass,
        errored=(status == "error").all(),
        failed_in=pl.col("run").filter((status != "pass") & ~is_pass),
    )
    counts = executions.group_by("case_id").agg(
        pl.col("passed", "unknown").sum(),
        pl.col("failed_in").explode().drop_nulls().unique(maintain_order=True),
        errors=pl.col("errored").sum(),
        repeats=pl.len(),
        confirm_passed=(pl.col("passed") & pl.col("confirms")).sum(),
        confirm_repeats=pl.col("confirms").sum(),
    )
    schema = {"case_id": pl.String, "critical": pl.Boolean}
    known = pl.DataFrame([(case.id, case.critical) for case in cases], schema, orient="row")
    return known.join(counts, on="case_id", maintain_order="left")
