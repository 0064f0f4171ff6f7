"""`ws.gates`: the gates of each environment."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

import msgspec
import polars as pl

from orceval_nb.core.errors import Damaged, Error, not_found
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.values import Json
from orceval_nb.gates.check import GateCheck
from orceval_nb.gates.evidence import Pin
from orceval_nb.gates.gate import Gate, GateResult
from orceval_nb.gates.promotions import PromotionLog, Version
from orceval_nb.gates.withdrawals import Withdrawal, log_withdrawal
from orceval_nb.library.flows import DRAFT, Flows
from orceval_nb.store import Entry, Store, StoredRun
from orceval_nb.store.dataset_names import DatasetNames

if TYPE_CHECKING:
    from orceval_nb.targets import Target

_MIN_SIMILARITY = 0.75
_USUAL_ENVIRONMENTS = ("prod", "staging")


class _Environment(msgspec.Struct):
    gates: dict[str, dict[str, Json]] = {}
    pins: dict[str, Pin] = {}
    """They outlive their gates, so that removing a gate and setting it again loosens nothing."""


def _environments(entry: Entry | None) -> dict[str, _Environment]:
    return msgspec.convert(entry.body if entry else {}, dict[str, _Environment])


def flow_name(flow: "str | Target") -> str:
    """The name of a flow or workflow that is given as itself or by name."""
    name = getattr(flow, "name", flow)
    if not isinstance(name, str):
        raise Error(f"Give a flow, a workflow or the name of one, not {flow!r:.80}.")
    return name


def check_environment(name: str) -> None:
    """Refuse a name that could be taken for a version."""
    if not isinstance(name, str) or name != name.strip() or name in ("", DRAFT) or name.isdecimal():
        raise Error(f"{name!r} cannot name an environment. Use a word such as 'staging' or 'prod'.")


def check_reason(reason: object, refusal: str) -> None:
    """Raise `refusal` unless the reason is text that says something."""
    if not (isinstance(reason, str) and reason.strip()):
        raise Error(refusal)


def similar_name(name: str, known: Sequence[str]) -> str | None:
    """The known environment that `name` may be a typo for, as "prd" and "production" are for "prod"."""
    for other in known:
        shorter, longer = sorted((name.casefold(), other.casefold()), key=len)
        if longer.startswith(shorter) or SequenceMatcher(None, shorter, longer).ratio() >= _MIN_SIMILARITY:
            return other
    return None


class Gates:
    """The evaluations that a version of a flow must pass to enter each environment."""

    table = AsPandas("One record a gate: flow, environment, the version there, its settings and its pins.")

    def __init__(self, store: Store) -> None:
        self._store = store
        self._catalog = store.catalog("gate")

    def set(
        self, flow: "str | Target", environment: str, *gates: Gate | Sequence[Gate], repin: bool = False
    ) -> None:
        """Add gates to an environment, in place of any that it has for the same evaluations.

        A gate pins its evaluation's dataset, evaluators and output expression: from the latest run, or
        from the first if there is none yet. Setting it again keeps that pin, unless `repin` is true.
        """
        check_environment(environment)
        given = [gate for item in gates for gate in (item if isinstance(item, list | tuple) else [item])]
        by_name = {gate.evaluation: gate for gate in given if isinstance(gate, Gate)}
        if not given or len(by_name) < len(given):
            raise Error("gates.set takes one or more of oe.Gate(evaluation, ...), one for each evaluation.")

        def with_gates(entry: Entry | None) -> Json:
            environments = self._pinned(entry)
            place = environments.setdefault(environment, _Environment())
            for name, gate in by_name.items():
                place.gates[name] = gate.model_dump()
                if repin:
                    place.pins.pop(name, None)
                if name not in place.pins and (runs := self._pinnable(name)):
                    place.pins[name] = Pin.of(runs[-1].manifest)
            return msgspec.to_builtins(environments)

        self._catalog.update(flow_name(flow), with_gates)

    def get(self, flow: "str | Target", environment: str) -> list[Gate]:
        """The gates of an environment, if it has any."""
        place = _environments(self._catalog.find(flow_name(flow))).get(environment, _Environment())
        return [Gate(**settings) for settings in place.gates.values()]

    def remove(self, flow: "str | Target", environment: str, evaluation: str) -> None:
        """Take one gate off an environment."""

        def without_gate(entry: Entry | None) -> Json:
            environments = self._pinned(entry)
            gates = environments.get(environment, _Environment()).gates
            if gates.pop(evaluation, None) is None:
                raise not_found(f"{environment!r} of {flow_name(flow)!r}", "gate", evaluation, gates)
            return msgspec.to_builtins(environments)

        self._catalog.update(flow_name(flow), without_gate)

    def environments(self, flow: "str | Target") -> list[str]:
        """The environments of a flow that have a gate."""
        places = _environments(self._catalog.find(flow_name(flow)))
        return [name for name, place in places.items() if place.gates]

    def suggested(self, flow: "str | Target") -> list[str]:
        """A flow's environments, and then the usual ones that could not be taken for any of those."""
        promoted = (event.environment for event in PromotionLog(self._store, flow_name(flow)).events())
        known = list(dict.fromkeys([*self.environments(flow), *promoted]))
        return [*known, *(name for name in _USUAL_ENVIRONMENTS if not similar_name(name, known))]

    def pinned_run(self, flow: "str | Target", environment: str, evaluation: str) -> int | None:
        """The version of the run whose dataset and checks a gate has pinned, or else of the latest left."""
        place = self._pinned(self._catalog.find(flow_name(flow))).get(environment, _Environment())
        left, pin = [run.manifest.version for run in self._pinnable(evaluation)], place.pins.get(evaluation)
        return pin.run_version if pin and pin.run_version in left else max(left, default=None)

    def check(
        self, flow: "str | Target", version: Version, environment: str, reason: str | None = None
    ) -> GateResult:
        """Whether a version passes an environment's gates, and why. It promotes nothing.

        `version` is a published flow's number, or an existing workflow's deployment version. `reason`
        says why critical or regressed cases were disabled, deleted or edited, or why a changed package,
        variable or file does not matter.
        """
        name = flow_name(flow)
        if reason is not None:
            check_reason(reason, 'reason is text, for the log: reason="the old answer was wrong".')
        gates = self.get(name, environment)
        if not gates:
            raise not_found(f"The flow {name!r}", "gated environment", environment, self.environments(name))
        pins = self._pinned(self._catalog.find(name))[environment].pins
        gate_check = GateCheck(self._store, name, version, environment, reason)
        found = tuple(
            finding for gate in gates for finding in gate_check.judge(gate, pins.get(gate.evaluation))
        )
        return GateResult(
            name,
            gate_check.version,
            environment,
            found,
            gate_check.evidence,
            tuple(dict.fromkeys(gate_check.notes)),
            gate_check.unconfirmed,
            gate_check.cases_keys,
            gate_check.to_run,
            gate_check.baselines,
        )

    def misplaced(self, flow: str, environment: str) -> str | None:
        """The other flow name, if any, under which this flow's gates seem to have been set by mistake."""
        for entry in self._catalog.latest():
            gates = _environments(entry).get(environment, _Environment()).gates
            targets = {run.manifest.target_name for name in gates for run in self._pinnable(name)}
            if flow in targets and entry.name not in targets and entry.name not in Flows(self._store):
                return entry.name
        return None

    def set_aside(self, run: StoredRun, reason: str) -> None:
        """Take a run out of the evidence at every gate, and log why."""
        check_reason(reason, 'set_aside takes the reason, for the log: set_aside("the index was down").')
        if run.status == "running":
            raise Error(f"{run.label} is still running. Wait for it, or cancel it.")
        if not run.manifest.target:
            raise Error(f"{run.label} holds recorded outputs, which are no evidence at a gate anyway.")
        log_withdrawal(self._store, Withdrawal.of(run, "set aside", reason))

    def is_evidence(self, run: StoredRun) -> bool:
        """Whether a run's rows could count at some gate."""
        return run.manifest.target_name in self._catalog.names() and not run.manifest.overrides.in_use

    def rename_runs(self, name: str, new_name: str) -> None:
        """Rename an evaluation, unless a gate or a promotion knows it by its name."""
        for entry in self._catalog.latest():
            gated = [where for where, place in _environments(entry).items() if name in place.gates]
            events = PromotionLog(self._store, entry.name).events()
            if places := gated or [event.environment for event in events if name in event.evidence]:
                raise Error(
                    f"{name!r} {'gates' if gated else 'has let'} {entry.name!r} into {places[0]!r}, so it "
                    "keeps its name. Run it again under the new one, and gate on that."
                )
        self._store.rename_runs(name, new_name)

    def delete_run(self, name: str, version: int, reason: str | None = None) -> None:
        """Remove a run for good, and log that if it could have been evidence."""
        if reason is not None:
            check_reason(reason, 'reason is text, for the log: reason="it ran on a broken index".')
        # A gate may be waiting to pin this very run.
        for flow in self._catalog.names():
            self._catalog.update(flow, lambda entry: msgspec.to_builtins(self._pinned(entry)))
        try:
            run = self._store.run(name, version)
            events = [Withdrawal.of(run, "deleted", reason)] if self.is_evidence(run) else []
        except Damaged:
            flows = self.table_pl.filter(evaluation=name)["flow"].unique() if self._catalog.names() else ()
            events = [
                Withdrawal(
                    flow=flow, action="deleted", label=f"{name} v{version}", reason=reason, had_failures=True
                )
                for flow in flows
            ]
        self._store.delete_run(name, version)
        for event in events:
            log_withdrawal(self._store, event)

    @property
    def table_pl(self) -> pl.DataFrame:
        """The polars form of `table`."""
        records = []
        for entry in self._catalog.latest():
            for environment, place in self._pinned(entry).items():
                there = PromotionLog(self._store, entry.name).current(environment)
                for name, settings in place.gates.items():
                    pin = place.pins.get(name)
                    where = (entry.name, environment, str(there.version) if there else None)
                    dataset = pin and pin.dataset and DatasetNames(self._store.path).name_of(pin.dataset)
                    pinned = (pin.run_version, dataset, pin.checks, pin.output) if pin else (None,) * 4
                    scores = ", ".join(
                        f"{key}={least:g}" for key, least in (settings.get("min_scores") or {}).items()
                    )
                    shown = settings | {"min_scores": scores or None}
                    records.append((*where, *map(shown.get, Gate.model_fields), *pinned))
        columns = ["flow", "environment", "version", *Gate.model_fields]
        columns += ["pinned_run", "dataset", "checks", "output"]
        return pl.DataFrame(records, columns, orient="row", infer_schema_length=None)

    def _pinned(self, entry: Entry | None) -> dict[str, _Environment]:
        environments = _environments(entry)
        for place in environments.values():
            for name in sorted(place.gates.keys() - place.pins.keys()):
                if runs := self._pinnable(name):
                    place.pins[name] = Pin.of(runs[0].manifest)
            for name, pin in place.pins.items():
                if pin.shallow is None or pin.shallow == pin.evaluators:
                    place.pins[name] = pin.deepened(run.manifest for run in self._pinnable(name))
        return environments

    def _pinnable(self, evaluation: str) -> list[StoredRun]:
        runs = self._store.runs(evaluation)
        return [run for run in runs if run.manifest.purpose == "evaluation" and run.manifest.target]
