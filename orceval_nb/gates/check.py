"""Finding and judging the evidence for one version at one environment's gates."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import polars as pl

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.matching import rate
from orceval_nb.analysis.compare.requests import OutsideChange, in_words, outside_changes
from orceval_nb.analysis.counts import is_excused
from orceval_nb.core.errors import Error, NotFound, listed
from orceval_nb.gates.evidence import (
    Pin,
    baseline_rejection_reason,
    counted_rows,
    newest_first,
    pooled_counts,
    rows_on,
)
from orceval_nb.gates.gate import (
    KEPT_RUNS,
    UNWEAKENED,
    Finding,
    Gate,
    Unconfirmed,
    findings,
    regression_finding,
)
from orceval_nb.gates.promotions import Promotion, PromotionLog, Version
from orceval_nb.gates.regression import CountedRows, PooledComparison
from orceval_nb.gates.scores import fallen_cases, pooled_readings
from orceval_nb.gates.surroundings import judged_run, pools, surroundings_finding, unchecked
from orceval_nb.gates.weakening import Weakening, described, weakened_cases
from orceval_nb.gates.withdrawals import Withdrawal, unexplained, withdrawals
from orceval_nb.library.datasets import Datasets
from orceval_nb.library.flows import Flows
from orceval_nb.store import Store, StoredRun

_RUNS_EXPLAINED = 5


def exact_version(store: Store, flow: str, version: Version) -> Version:
    """Resolve a version, or the name of an environment, to a published number or a deployment version."""
    if isinstance(version, str):
        if there := PromotionLog(store, flow).current(version):
            return there.version
        if "." in version and not store.catalog("flow").versions(flow):
            return version
    if not str(version).isdecimal():
        raise Error(
            f"{version!r:.80} is no version of {flow!r} that can be promoted. Give the number from "
            "ws.flows.publish(flow).version, an environment that holds one, or for an existing workflow "
            'its deployment version, as "deployment.build_id".'
        )
    if store.catalog("draft").versions(flow) and not store.catalog("flow").versions(flow):
        raise Error(f"{flow!r} has no published version yet. Make one with ws.flows.publish({flow!r}).")
    return store.catalog("flow").get(flow, int(version)).version


class GateCheck:
    """Checks one version against an environment's gates, and collects the `evidence` and `notes`."""

    def __init__(
        self, store: Store, flow: str, version: Version, environment: str, reason: str | None = None
    ) -> None:
        self._store, self._flow, self._reason = store, flow, reason
        log = PromotionLog(store, flow)
        self._standing = log.standing(environment)
        self._events = [event for event in log.events() if event.environment == environment]
        self.version = exact_version(store, flow, version)
        self.evidence: dict[str, int] = {}
        self.cases_keys: dict[str, str] = {}
        self.unconfirmed: dict[str, Unconfirmed] = {}
        self.to_run: dict[str, Version] = {}
        self.baselines: dict[str, int] = {}
        withdrawn = withdrawals(store, flow)
        self._set_aside = {event.run_id for event in withdrawn if event.action == "set aside"}
        self._unexplained = unexplained(withdrawn)
        self._every_run = store.runs()
        # One of another version matters too, since it may be the baseline or show that a case regressed.
        since = self._events[-1].at if self._events else None
        identity = self._hash(self.version) or self.version
        self.notes = [
            str(event)
            for event in withdrawn
            if since is None or event.at > since or identity in (event.target_hash, event.target_version)
        ]

    def judge(self, gate: Gate, pin: Pin | None) -> Iterator[Finding]:
        """Yield a finding for each requirement of a gate, or a single one if there is no evidence."""
        name = gate.evaluation
        try:
            runs = self._runs(name)
            if pin is None:
                raise NotFound("it has no executed run. Run it with ws.evaluate().")
            current_key = Datasets(self._store)[pin.dataset].key if pin.dataset else pin.cases_key
            self.cases_keys[name] = current_key
            yield from self._weakening(name, pin, current_key)
            yield from self._deletions(gate, pin, current_key)
            run = self._latest(gate, pin, runs, current_key)
        except NotFound as lack:
            self.to_run[name] = self.version
            yield Finding(name, "evidence", False, str(lack))
            return
        self.evidence[name] = run.manifest.version
        yield Finding(name, "evidence", True, f"{run.label} is the latest complete run.")
        self.notes += unchecked(run, self._store.path)
        if outdated := surroundings_finding(run, self._store.path, self._reason):
            self.to_run[name] = self.version
            yield outdated
        # With `run`, in case it began after the listing.
        every = {each.manifest.id: each for each in [*self._every_run, run]}.values()
        for pooled in pools(self._of_version(every, self.version), run):
            pool = self._pool(gate, pin, run, pooled, self._settled_at(name, run))
            found = list(findings(gate, run, *pool))
            if gate.no_regression and self._standing:
                found += self._regression(gate, pin, runs, run, pool)
            if not all(finding.passed for finding in found):
                break
        yield from found

    def _deletions(self, gate: Gate, pin: Pin, current_key: str) -> Iterator[Finding]:
        """Ask for a reason if a run that might have blocked this version was deleted without one."""
        name, there = gate.evaluation, self._standing[-1] if self._standing else None
        identity = self._hash(self.version) or self.version
        reasons = [
            (each.at, each.version) for each in self._events if each.reason and each.action != "rolled back"
        ]
        reads_scores = bool(gate.min_scores or (gate.no_regression and there))

        def was_edited_since(event: Withdrawal) -> bool:
            if there and current_key != there.cases_keys.get(name):
                return True
            if not (pin.dataset and event.dataset == pin.dataset and event.cases_key):
                return False
            load = self._store.load_cases
            return bool(weakened_cases([load(event.cases_key)], load(current_key)))

        def matters(event: Withdrawal) -> bool:
            is_own = event.run_id is None or identity in (event.target_hash, event.target_version)
            # A damaged run could be of any version, so a reason that any has given answers for it.
            if any(
                at > event.at and (version == self.version or not event.run_id) for at, version in reasons
            ):
                return False
            is_recent = there is None or event.at > there.at
            if there and is_recent and event.label == f"{name} v{there.evidence.get(name)}":
                return True
            if not (event.had_failures or (event.had_scores and reads_scores)):
                return False
            # A run of any version could have shown that a case had regressed before it was edited.
            return is_own or (is_recent and was_edited_since(event))

        if deleted := [event.label for event in self._unexplained if matters(event)]:
            detail = f"{listed(deleted)} could have blocked this version, and was deleted with no reason. "
            detail += f"The reason: {self._reason}" if self._reason else "Promote with a reason."
            yield Finding(name, KEPT_RUNS, bool(self._reason), detail)

    def _settled_at(self, evaluation: str, run: StoredRun) -> datetime | None:
        """When this version last entered this environment, on evidence or for a reason, before `run`."""
        times = [
            event.at
            for event in self._standing
            if event.version == self.version and (event.reason or evaluation in event.evidence)
        ]
        return max((at for at in times if at < run.manifest.created_at), default=None)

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

    def _runs(self, evaluation: str) -> list[StoredRun]:
        # Opened one by one, because a listing passes over a damaged run, which might be the one that failed.
        versions = self._store.run(evaluation).versions
        runs = self._store.runs(evaluation)
        for version in set(versions) - {run.manifest.version for run in runs}:
            runs.append(self._store.run(evaluation, version))
        return newest_first(runs)

    def _hash(self, version: Version) -> str | None:
        return None if isinstance(version, str) else Flows(self._store).get(self._flow, version).fingerprint

    def _of_flow(self, runs: Iterable[StoredRun]) -> list[StoredRun]:
        runs = (run for run in runs if run.manifest.id not in self._set_aside)
        return [run for run in runs if run.manifest.target and run.manifest.target_name == self._flow]

    def _of_version(self, runs: Iterable[StoredRun], version: Version) -> list[StoredRun]:
        if isinstance(version, str):
            return [run for run in self._of_flow(runs) if run.manifest.target_version == version]
        # By content, so that the run of a draft counts once that very draft is published.
        published = self._hash(version)
        return [run for run in self._of_flow(runs) if run.manifest.target_hash == published]

    def _latest(self, gate: Gate, pin: Pin, runs: list[StoredRun], current_key: str) -> StoredRun:
        own = self._of_version(runs, self.version)
        run, passed_over = judged_run(own, pin, current_key, self._store.path, allow_dry=gate.allow_dry)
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
        there = self._standing[-1]
        # A run of nothing but errors would let anything through.
        usable = [
            old
            for old in self._of_version(runs, there.version)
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
        if not comparison.compared:
            self.to_run[gate.evaluation] = there.version
        if gate.no_worse_pct is not None:
            # Both must hold, or rerunning only the cases that failed would close the gap.
            alone = regression_finding(gate, Comparison(run, baseline))
            return regression_finding(gate, comparison) if alone.passed else alone
        if comparison.score_changes.fallen():  # No confirmation of single cases could clear that.
            return regression_finding(gate, comparison)
        regressed = comparison.table.filter(change="regressed")["case_id"].to_list()
        before = self._of_version(self._every_run, there.version)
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
            for rerun in self._of_version(self._every_run, version)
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

    def _weakening(self, name: str, pin: Pin, current_key: str) -> Iterator[Finding]:
        """Note the cases that were made easier, and ask for a reason if one is critical or regressed."""
        key, since = pin.cases_key, "the gate's pin"
        later = self._every_run
        if last := next((event for event in reversed(self._events) if name in event.cases_keys), None):
            key, since = last.cases_keys[name], "the last promotion"
            later = [run for run in later if run.manifest.created_at > last.at]
        else:
            later = [
                run for run in later if run.manifest.name == name and run.manifest.version >= pin.run_version
            ]
        # A case may have been added, seen to fail and taken out again in the meantime.
        later = [run for run in later if pin.dataset and run.manifest.dataset == pin.dataset]
        keys = dict.fromkeys(
            [key, *(run.manifest.cases_key for run in later if run.manifest.purpose == "evaluation")]
        )
        if list(keys) == [current_key]:
            return
        edits = weakened_cases(map(self._store.load_cases, keys), self._store.load_cases(current_key))
        self.notes += [f"{name}: {line}" for line in described(edits, since)]
        regressed = self._regressed(edits, pin, last)
        if serious := [edit for edit in edits if edit.critical or edit.case.id in regressed]:
            detail = f"{' '.join(described(serious, since))} Each is critical, or had regressed. "
            detail += (
                f"The reason: {self._reason}" if self._reason else "Undo that, or promote with a reason."
            )
            yield Finding(name, UNWEAKENED, bool(self._reason), detail)

    def _regressed(self, edits: Sequence[Weakening], pin: Pin, last: Promotion | None) -> set[str]:
        """The edited cases that, as they were, did worse in a run since `last` than the version there has."""
        if not edits or not self._standing:
            return set()
        cases, runs = [edit.case for edit in edits], self._of_flow(self._every_run)

        def rates(runs: list[StoredRun]) -> pl.DataFrame:
            rows = rows_on(cases, runs, pin).filter(~is_excused())
            return rows.group_by("case_id", "run").agg(rate=(pl.col("status") == "pass").mean())

        there = self._standing[-1]
        baselines = self._of_version(runs, there.version)
        # Of any version, or a trifling edit of the flow would leave the regression behind.
        later = [run for run in runs if not last or run.manifest.created_at > last.at]
        if last:  # The candidate may have run before the version there was promoted.
            later += [run for run in self._of_version(runs, self.version) if run not in later]
        pairs = rates(later).join(rates(baselines), on="case_id", suffix="_before")
        regressed = set(pairs.filter(pl.col("rate") < pl.col("rate_before"))["case_id"])
        earned = [run for run in baselines if there.evidence.get(run.manifest.name) == run.manifest.version]
        return regressed | fallen_cases(later, earned or baselines, pin)
