"""Finding and judging the evidence for one version at one environment's gates."""

import dataclasses
from collections.abc import Iterator
from datetime import datetime

import polars as pl

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.matching import rate
from orceval_nb.analysis.compare.requests import OutsideChange, in_words, outside_changes
from orceval_nb.core.errors import NotFound, listed
from orceval_nb.functions.surroundings import Present
from orceval_nb.gates.candidate import Candidate
from orceval_nb.gates.evidence import Pin, baseline_rejection_reason, counted_rows, pooled_counts, rows_on
from orceval_nb.gates.gate import Finding, Gate, Unconfirmed, findings, regression_finding
from orceval_nb.gates.promotions import Promotion, Version
from orceval_nb.gates.reasons import deletion_findings, weakening_findings
from orceval_nb.gates.regression import CountedRows, PooledComparison
from orceval_nb.gates.scores import pooled_readings
from orceval_nb.gates.surroundings import (
    alike,
    judged_run,
    pools,
    surroundings_finding,
    unchecked,
    unlike_baseline,
)
from orceval_nb.library.datasets import Datasets
from orceval_nb.store import Store, StoredRun

_RUNS_EXPLAINED = 5


class GateCheck:
    """Checks one version against an environment's gates, and collects the `evidence` and `notes`."""

    def __init__(
        self, store: Store, flow: str, version: Version, environment: str, reason: str | None = None
    ) -> None:
        self._candidate, self._reason = Candidate(store, flow, version, environment), reason
        self._present = Present(store.path)
        self.version = self._candidate.version
        self.evidence: dict[str, int] = {}
        self.cases_keys: dict[str, str] = {}
        self.unconfirmed: dict[str, Unconfirmed] = {}
        self.to_run: dict[str, Version] = {}
        self.baselines: dict[str, int] = {}
        self.notes = self._candidate.withdrawal_notes()

    def judge(self, gate: Gate, pin: Pin | None) -> Iterator[Finding]:
        """Yield a finding for each requirement of a gate, or a single one if there is no evidence."""
        name = gate.evaluation
        try:
            runs = self._candidate.runs(name)
            if pin is None:
                raise NotFound("it has no executed run. Run it with ws.evaluate().")
            current_key = Datasets(self._candidate.store)[pin.dataset].key if pin.dataset else pin.cases_key
            self.cases_keys[name] = current_key
            yield from weakening_findings(self._candidate, name, pin, current_key, self._reason, self.notes)
            yield from deletion_findings(self._candidate, gate, pin, current_key, self._reason)
            run = self._latest(gate, pin, runs, current_key)
        except NotFound as lack:
            self.to_run[name] = self.version
            yield Finding(name, "evidence", False, str(lack))
            return
        self.evidence[name] = run.manifest.version
        yield Finding(name, "evidence", True, f"{run.label} is the latest complete run.")
        self.notes += unchecked(run, self._present)
        if outdated := surroundings_finding(run, self._present, self._reason):
            self.to_run[name] = self.version
            yield outdated
        # With `run`, in case it began after the listing.
        every = {each.manifest.id: each for each in [*self._candidate.every_run, run]}.values()
        for pooled in pools(self._candidate.of_version(every, self.version), run):
            pool = self._pool(gate, pin, run, pooled, self._candidate.settled_at(name, run))
            found = list(findings(gate, run, *pool))
            if gate.no_regression and self._candidate.standing:
                found += self._regression(gate, pin, runs, run, pool)
            if not all(finding.passed for finding in found):
                break
        yield from found

    def _pool(
        self,
        gate: Gate,
        pin: Pin,
        run: StoredRun,
        pooled: list[StoredRun],
        settled_at: datetime | None = None,
    ) -> CountedRows:
        """The counts and scores of a version's runs, on the cases of `run`."""
        rows = rows_on(run.cases(), pooled, pin)
        counted = counted_rows(rows, run, settled_at, allow_dry=gate.allow_dry)
        return CountedRows(pooled_counts(counted, run.cases()), pooled_readings(pooled, counted, run))

    def _latest(self, gate: Gate, pin: Pin, runs: list[StoredRun], current_key: str) -> StoredRun:
        own = self._candidate.of_version(runs, self.version)
        run, passed_over = judged_run(own, pin, current_key, self._present, allow_dry=gate.allow_dry)
        if run:
            self.notes += [f"{line}, so it was passed over." for line in passed_over[:_RUNS_EXPLAINED]]
            return run
        if not runs[0].manifest.target:
            passed_over.insert(0, f"{runs[0].label} holds recorded outputs")
        why = f" ({'; '.join(passed_over[:_RUNS_EXPLAINED])})" if passed_over else ""
        raise NotFound(
            f"no run of version {self.version} counts{why}. Run that version on the whole dataset."
        )

    def _regression(
        self, gate: Gate, pin: Pin, runs: list[StoredRun], run: StoredRun, pool: CountedRows
    ) -> Iterator[Finding]:
        there = self._candidate.standing[-1]
        # A run of nothing but errors would let anything through.
        usable = [
            old
            for old in self._candidate.of_version(runs, there.version)
            if not baseline_rejection_reason(old, pin) and old.totals.errors < old.totals.rows
        ]
        earned = [old for old in usable if old.manifest.version == there.evidence.get(gate.evaluation)]
        if there.version == self.version:
            if earned and earned[0] is not run and Comparison(run, earned[0]).compared:
                yield self._compared(gate, pin, PooledComparison(run, earned[0], pool), there)
            return
        if not usable:
            self.to_run[gate.evaluation] = there.version
            detail = (
                f"version {there.version}, which is there now, has no complete run to compare with. Run it."
            )
            yield Finding(gate.evaluation, "no regression", False, detail)
            return
        # The run that earned the promotion comes before a later one, so that a bad day lowers no bar.
        baseline = max([*earned, *usable], key=lambda old: old.manifest.cases_key == run.manifest.cases_key)
        if earned and earned[0] is not baseline:
            first, margin = PooledComparison(run, earned[0], pool), gate.no_worse_pct
            is_worse = (
                "regressed" in first.table["change"] if margin is None else first.no_worse(margin) == "no"
            )
            is_worse = is_worse or bool(first.score_changes.fallen(margin))
            if is_worse and not (finding := self._compared(gate, pin, first, there)).passed:
                yield finding
                return
        comparison = PooledComparison(run, baseline, pool)
        finding = self._compared(gate, pin, comparison, there)
        yield self._with_uncompared_cases(finding, comparison, there.version) if finding.passed else finding

    def _compared(self, gate: Gate, pin: Pin, comparison: PooledComparison, there: Promotion) -> Finding:
        run, baseline = comparison.candidate, comparison.baseline
        self.baselines[gate.evaluation] = baseline.manifest.version
        self.notes += unlike_baseline(run, baseline)
        if not comparison.compared:
            self.to_run[gate.evaluation] = there.version
        if gate.no_worse_pct is not None:
            # Both must hold, or rerunning only the cases that failed would close the gap.
            alone = regression_finding(gate, Comparison(run, baseline))
            return regression_finding(gate, comparison) if alone.passed else alone
        if comparison.score_changes.fallen():  # No confirmation of single cases could clear that.
            return regression_finding(gate, comparison)
        regressed = comparison.table.filter(change="regressed")["case_id"].to_list()
        # A baseline that is flaky only in today's surroundings shows that those made the case worse.
        before = alike(self._candidate.of_version(self._candidate.every_run, there.version), baseline)
        flaky = comparison.flaky(self._pool(gate, pin, run, before).counts) if regressed else []
        outside = self._outside(run, self.version, regressed) + self._outside(
            baseline, there.version, regressed
        )
        moved = {change.case_id for change in outside}
        flaky = [case_id for case_id in flaky if case_id not in moved]
        if flaky:
            note = f"{listed(flaky)} regressed, but a confirmation showed the same flakiness on both sides."
            self.notes.append(f"{gate.evaluation}: {note}")
        finding = regression_finding(gate, comparison, flaky)
        left = [case_id for case_id in regressed if case_id not in flaky]
        if said := in_words(outside or [each for each in comparison.outside_changes if each.case_id in left]):
            finding = dataclasses.replace(finding, detail=finding.detail + said)
        if not left or moved or {case.id for case in run.cases() if case.critical}.intersection(left):
            return finding
        self.unconfirmed[gate.evaluation] = Unconfirmed(baseline.manifest.version, left)
        return dataclasses.replace(finding, detail=f"{finding.detail} A confirmation can clear a flaky case.")

    def _outside(self, run: StoredRun, version: Version, case_ids: list[str]) -> list[OutsideChange]:
        """Where later confirmations asked the model something else, and so cannot speak for this run."""
        return [
            change
            for rerun in self._candidate.of_version(self._candidate.every_run, version)
            if rerun.manifest.purpose == "confirm" and rerun.manifest.created_at > run.manifest.created_at
            for change in outside_changes(run, rerun, case_ids)
        ]

    def _with_uncompared_cases(self, finding: Finding, comparison: Comparison, there: Version) -> Finding:
        """Check a passed no-regression finding against the failing cases that it could not compare.

        An edited case that did better before fails it. One with no baseline result adds a note.
        """
        failing, before = comparison.table.filter(rate("") < 1), comparison.baseline.label
        way_out = f"Run version {there} on the current dataset"
        edited = failing.filter(rate("") < rate("baseline_"), change="changed_test")["case_id"]
        if len(edited):
            self.to_run[finding.evaluation] = there
            detail = f"{listed(edited)} did better in {before}, and were edited since. {way_out}, to compare."
            return Finding(finding.evaluation, finding.requirement, False, detail)
        unknown = failing.filter((pl.col("change") == "added") | (pl.col("baseline_errors") > 0))["case_id"]
        if len(unknown):
            self.notes.append(
                f"{finding.evaluation}: {listed(unknown)} did not pass, and {before} has no result there."
            )
        return finding
