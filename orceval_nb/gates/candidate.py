"""A version that is to enter an environment, with the runs and promotions that bear on it."""

from collections.abc import Iterable
from datetime import datetime

from orceval_nb.core.errors import Error
from orceval_nb.gates.evidence import newest_first
from orceval_nb.gates.promotions import PromotionLog, Version
from orceval_nb.gates.withdrawals import withdrawals
from orceval_nb.library.flows import Flows
from orceval_nb.store import Store, StoredRun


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


class Candidate:
    """One version of a flow, and what the workspace holds of it and of one environment."""

    def __init__(self, store: Store, flow: str, version: Version, environment: str) -> None:
        self.store, self._flow = store, flow
        log = PromotionLog(store, flow)
        self.standing = log.standing(environment)
        self.events = [event for event in log.events() if event.environment == environment]
        self.version = exact_version(store, flow, version)
        self.identity = self._hash(self.version) or self.version
        self.withdrawn = withdrawals(store, flow)
        self._set_aside = {event.run_id for event in self.withdrawn if event.action == "set aside"}
        self.every_run = store.runs()

    def withdrawal_notes(self) -> list[str]:
        """The runs that were set aside or deleted, and could have borne on it."""
        # One of another version matters too, since it may be the baseline or show that a case regressed.
        since = self.events[-1].at if self.events else None
        return [
            str(event)
            for event in self.withdrawn
            if since is None or event.at > since or self.identity in (event.target_hash, event.target_version)
        ]

    def settled_at(self, evaluation: str, run: StoredRun) -> datetime | None:
        """When this version last entered this environment, on evidence or for a reason, before `run`."""
        times = [
            event.at
            for event in self.standing
            if event.version == self.version and (event.reason or evaluation in event.evidence)
        ]
        return max((at for at in times if at < run.manifest.created_at), default=None)

    def runs(self, evaluation: str) -> list[StoredRun]:
        """An evaluation's runs, newest first."""
        # Opened one by one, because a listing passes over a damaged run, which might be the one that failed.
        versions = self.store.run(evaluation).versions
        runs = self.store.runs(evaluation)
        for version in set(versions) - {run.manifest.version for run in runs}:
            runs.append(self.store.run(evaluation, version))
        return newest_first(runs)

    def _hash(self, version: Version) -> str | None:
        return None if isinstance(version, str) else Flows(self.store).get(self._flow, version).fingerprint

    def of_flow(self, runs: Iterable[StoredRun]) -> list[StoredRun]:
        """Those runs that are of its flow, and were not set aside."""
        runs = (run for run in runs if run.manifest.id not in self._set_aside)
        return [run for run in runs if run.manifest.target and run.manifest.target_name == self._flow]

    def of_version(self, runs: Iterable[StoredRun], version: Version) -> list[StoredRun]:
        """Those runs that are of one version of its flow, and were not set aside."""
        if isinstance(version, str):
            return [run for run in self.of_flow(runs) if run.manifest.target_version == version]
        # By content, so that the run of a draft counts once that very draft is published.
        published = self._hash(version)
        return [run for run in self.of_flow(runs) if run.manifest.target_hash == published]
