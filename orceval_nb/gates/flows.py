"""`ws.flows`: promotion through the gates, rollbacks, and their log."""

from typing import TYPE_CHECKING

import polars as pl

from orceval_nb.core.errors import Error, Outdated, not_found
from orceval_nb.gates.candidate import exact_version
from orceval_nb.gates.environments import Gates, check_environment, check_reason, flow_name, similar_name
from orceval_nb.gates.gate import GateResult
from orceval_nb.gates.promotions import Promotion, PromotionLog, Version, log_table
from orceval_nb.library.flows import Flows
from orceval_nb.store import Store

if TYPE_CHECKING:
    import pandas as pd

    from orceval_nb.targets import Target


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

        `reason` says why critical or regressed cases were disabled, deleted or edited, or why a changed
        package, variable or file does not matter. It waives no more.
        `force="the reason"` promotes it all the same, and logs that reason with what was not met.
        With `checked`, an earlier result of `gates.check`, it is refused if that no longer holds.
        """
        name = flow_name(flow)
        check_environment(to)
        if force is not None:
            check_reason(force, 'force takes the reason, for the log: force="hotfix for the outage".')
        gated = self._gates.environments(name)
        is_new = to not in gated and to not in self.environments(name)
        if is_new and force is None and (meant := similar_name(to, gated)):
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
        return [event.version for event in PromotionLog(self._store, flow_name(flow)).standing(environment)]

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
        name = flow_name(flow)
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
            event.environment: event.version for event in PromotionLog(self._store, flow_name(flow)).events()
        }

    def log(self, flow: "str | Target | None" = None) -> "pd.DataFrame":
        """Promotions, rollbacks and runs set aside or deleted, oldest first: of one flow, or of all."""
        return self.log_pl(flow).to_pandas()

    def log_pl(self, flow: "str | Target | None" = None) -> pl.DataFrame:
        """The polars form of `log`."""
        return log_table(self._store, None if flow is None else flow_name(flow))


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
