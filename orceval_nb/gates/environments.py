"""`ws.gates`: the gates of each environment. `ws.flows`: promotion through them, and its log."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

import msgspec
import polars as pl

from orceval_nb.core.errors import Error, Outdated, not_found
from orceval_nb.core.frames import AsPandas
from orceval_nb.core.values import Json
from orceval_nb.gates.check import GateCheck, exact_version
from orceval_nb.gates.evidence import Pin
from orceval_nb.gates.gate import Gate, GateResult
from orceval_nb.gates.promotions import Promotion, PromotionLog, Version, log_table
from orceval_nb.gates.withdrawals import Withdrawal, log_withdrawal
from orceval_nb.library.flows import DRAFT, Flows
from orceval_nb.store import Entry, Store, StoredRun
from orceval_nb.store.files import Damaged

if TYPE_CHECKING:
    import pandas as pd

    from orceval_nb.targets import Target

_MIN_SIMILARITY = 0.75
_USUAL_ENVIRONMENTS = ("prod", "staging")


class _Environment(msgspec.Struct):
    gates: dict[str, dict[str, Json]] = {}
    pins: dict[str, Pin] = {}
    """They outlive their gates, so that removing a gate and setting it again loosens nothing."""


def _environments(entry: Entry | None) -> dict[str, _Environment]:
    return msgspec.convert(entry.body if entry else {}, dict[str, _Environment])


def _name_of(flow: "str | Target") -> str:
    name = getattr(flow, "name", flow)
    if not isinstance(name, str):
        raise Error(f"Give a flow, a workflow or the name of one, not {flow!r:.80}.")
    return name


def _check_environment(name: str) -> None:
    if not isinstance(name, str) or name != name.strip() or name in ("", DRAFT) or name.isdecimal():
        raise Error(f"{name!r} cannot name an environment. Use a word such as 'staging' or 'prod'.")


def _check_reason(reason: object, refusal: str) -> None:
    if not (isinstance(reason, str) and reason.strip()):
        raise Error(refusal)


def _similar_name(name: str, known: Sequence[str]) -> str | None:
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
        _check_environment(environment)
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

        self._catalog.update(_name_of(flow), with_gates)

    def get(self, flow: "str | Target", environment: str) -> list[Gate]:
        """The gates of an environment, if it has any."""
        place = _environments(self._catalog.find(_name_of(flow))).get(environment, _Environment())
        return [Gate(**settings) for settings in place.gates.values()]

    def remove(self, flow: "str | Target", environment: str, evaluation: str) -> None:
        """Take one gate off an environment."""

        def without_gate(entry: Entry | None) -> Json:
            environments = self._pinned(entry)
            gates = environments.get(environment, _Environment()).gates
            if gates.pop(evaluation, None) is None:
                raise not_found(f"{environment!r} of {_name_of(flow)!r}", "gate", evaluation, gates)
            return msgspec.to_builtins(environments)

        self._catalog.update(_name_of(flow), without_gate)

    def environments(self, flow: "str | Target") -> list[str]:
        """The environments of a flow that have a gate."""
        places = _environments(self._catalog.find(_name_of(flow)))
        return [name for name, place in places.items() if place.gates]

    def suggested(self, flow: "str | Target") -> list[str]:
        """A flow's environments, and then the usual ones that could not be taken for any of those."""
        promoted = (event.environment for event in PromotionLog(self._store, _name_of(flow)).events())
        known = list(dict.fromkeys([*self.environments(flow), *promoted]))
        return [*known, *(name for name in _USUAL_ENVIRONMENTS if not _similar_name(name, known))]

    def pinned_run(self, flow: "str | Target", environment: str, evaluation: str) -> int | None:
        """The version of the run whose dataset and checks a gate has pinned, or else of the latest left."""
        place = self._pinned(self._catalog.find(_name_of(flow))).get(environment, _Environment())
        left, pin = [run.manifest.version for run in self._pinnable(evaluation)], place.pins.get(evaluation)
        return pin.run_version if pin and pin.run_version in left else max(left, default=None)

    def check(
        self, flow: "str | Target", version: Version, environment: str, reason: str | None = None
    ) -> GateResult:
        """Whether a version passes an environment's gates, and why. It promotes nothing.

        `version` is a published flow's number, or an existing workflow's deployment version. `reason`
        says why critical or regressed cases were disabled, deleted or edited.
        """
        name = _name_of(flow)
        if reason is not None:
            _check_reason(reason, 'reason is text, for the log: reason="the old answer was wrong".')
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
        _check_reason(reason, 'set_aside takes the reason, for the log: set_aside("the index was down").')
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
            _check_reason(reason, 'reason is text, for the log: reason="it ran on a broken index".')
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
                    pinned = (pin.run_version, pin.dataset, pin.checks, pin.output) if pin else (None,) * 4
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


class GatedFlows(Flows):
    """Flows by name and version, and their promotion to environments."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._gates = Gates(store)

    def promote(
        self,
        flow: "str | Target",
        version: Version,
        to: str,
        force: str | None = None,
        *,
        reason: str | None = None,
        checked: GateResult | None = None,
    ) -> Promotion:
        """Put a version in an environment. Raises `oe.Error`, with the reasons, unless its gates pass.

        `reason` says why critical or regressed cases were disabled, deleted or edited. It waives no more.
        `force="the reason"` promotes it all the same, and logs that reason with what was not met.
        With `checked`, an earlier result of `gates.check`, it is refused if that no longer holds.
        """
        name = _name_of(flow)
        _check_environment(to)
        if force is not None:
            _check_reason(force, 'force takes the reason, for the log: force="hotfix for the outage".')
        gated = self._gates.environments(name)
        is_new = to not in gated and to not in self.environments(name)
        if is_new and force is None and (meant := _similar_name(to, gated)):
            raise Error(
                f"{to!r} has no gate for {name!r}; did you mean {meant!r}? If it is another environment, "
                'give it a gate, or promote to it once with force="the reason".'
            )
        if to not in gated and (other := self._gates.misplaced(name, to)):
            raise Error(
                f"{to!r} has no gate for {name!r}, but it has one for {other!r}, which is no flow, on an "
                f"evaluation of {name!r}. Set it with ws.gates.set({name!r}, ...), or remove it."
            )
        log = PromotionLog(self._store, name)

        def decide() -> Promotion:
            if to in gated:
                result = self._gates.check(name, version, to, reason)
            else:
                exact = exact_version(self._store, name, version)
                if isinstance(exact, str) and isinstance(flow, str) and not gated:
                    # A mistyped name has no gate, and must not look as if it passed one.
                    known = {run.manifest.target_name or "" for run in self._store.runs()} - {""}
                    if name not in known:
                        raise not_found("This workspace", "evaluated workflow", name, sorted(known))
                result = GateResult(
                    name, exact, to, (), {}, (f"{to!r} has no gate, so nothing was checked.",)
                )
            if checked is not None and not checked.covers(
                self._gates.check(name, version, to) if reason else result
            ):
                raise Outdated(
                    "Nothing was promoted, because its runs, cases or gates have changed since the check."
                )
            if not result.passed and force is None:
                raise Error(str(result))
            there = log.current(to)
            event = _promotion(result, there, force or reason)
            return there if there and there.amounts_to(event) else event  # The cell was run again.

        return log.append(decide)

    def history(self, flow: "str | Target", environment: str) -> list[Version]:
        """The versions that rollbacks would retrace, oldest first. The last is the one there now."""
        return [event.version for event in PromotionLog(self._store, _name_of(flow)).standing(environment)]

    def rollback(
        self,
        flow: "str | Target",
        environment: str,
        reason: str | None = None,
        *,
        current: Version | None = None,
        to: Version | None = None,
    ) -> Promotion:
        """Put back the version that an environment held before, with no gate. Each call goes back one.

        It is refused unless the `current` version and the one to go back `to` are as given, if they are.
        """
        name = _name_of(flow)
        log = PromotionLog(self._store, name)
        if not isinstance(reason, str | None):
            raise Error(f"The reason for a rollback is text, not {reason!r}.")

        def decide() -> Promotion:
            standing = log.standing(environment)
            if not standing:
                raise not_found(f"The flow {name!r}", "environment", environment, self.environments(name))
            held = [str(event.version) for event in standing]
            if any(
                str(given) not in found for given, found in ((current, held[-1:]), (to, held[-2:-1])) if given
            ):
                before = f"version {held[-2]}" if held[1:] else "none"
                raise Error(
                    f"{environment!r} now holds version {held[-1]} of {name!r}, and held {before} before it. "
                    "That is not what was asked for, so nothing was rolled back."
                )
            if len(standing) < 2:
                raise Error(f"{environment!r} held no version of {name!r} before {standing[0].version}.")
            return Promotion(
                flow=name,
                environment=environment,
                action="rolled back",
                version=standing[-2].version,
                previous=standing[-1].version,
                reason=reason,
            )

        return log.append(decide)

    def environments(self, flow: "str | Target") -> dict[str, Version]:
        """The version that each environment holds."""
        return {
            event.environment: event.version for event in PromotionLog(self._store, _name_of(flow)).events()
        }

    def log(self, flow: "str | Target | None" = None) -> "pd.DataFrame":
        """Promotions, rollbacks and runs set aside or deleted, oldest first: of one flow, or of all."""
        return self.log_pl(flow).to_pandas()

    def log_pl(self, flow: "str | Target | None" = None) -> pl.DataFrame:
        """The polars form of `log`."""
        return log_table(self._store, None if flow is None else _name_of(flow))


def _promotion(result: GateResult, there: Promotion | None, reason: str | None) -> Promotion:
    return Promotion(
        flow=result.flow,
        environment=result.environment,
        action="promoted" if result.passed else "forced",
        version=result.version,
        previous=there.version if there else None,
        reason=reason,
        evidence=result.evidence,
        met=[str(finding) for finding in result.findings if finding.passed],
        unmet=result.reasons,
        notes=list(result.notes),
        cases_keys=result.cases_keys,
    )
