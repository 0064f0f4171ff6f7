"""The log of promotions, which is also the record of what each environment holds."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

import msgspec
import polars as pl

from orceval_nb.core.values import Json
from orceval_nb.gates.withdrawals import withdrawals
from orceval_nb.store import Entry, Store
from orceval_nb.store.stored_run import WITHDRAWALS

Version = int | str
"""A published flow's number, or an existing workflow's deployment version."""
_LOG_COLUMNS = {
    "at": pl.Datetime(time_zone="UTC"),
    **dict.fromkeys(("flow", "environment", "action"), pl.String()),
    **dict.fromkeys(("version", "previous", "reason", "evidence", "met", "unmet", "notes"), pl.String()),
}


class Promotion(msgspec.Struct, frozen=True, kw_only=True):
    """One version's entry into one environment, with its evidence."""

    at: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    flow: str
    environment: str
    action: Literal["promoted", "forced", "rolled back"]
    version: Version
    previous: Version | None
    reason: str | None = None
    """As stated by whoever forced it, rolled it back or weakened its cases."""
    evidence: dict[str, int] = {}
    """The version of the run that was judged, for each evaluation."""
    met: list[str] = []
    unmet: list[str] = []
    notes: list[str] = []
    cases_keys: dict[str, str] = {}
    """Each evaluation's cases at the time, against which later edits are listed."""

    def amounts_to(self, other: "Promotion") -> bool:
        """Whether the other promotion has the same version, action, evidence and cases, and no new reason."""
        fields = ("version", "action", "evidence", "cases_keys")
        is_same = all(getattr(self, name) == getattr(other, name) for name in fields)
        return is_same and other.reason in (None, self.reason)

    def __repr__(self) -> str:
        head = f"{self.flow} version {self.version} is in {self.environment!r}: {self.action}"
        lines = [f"{head} ({self.reason})." if self.reason else f"{head}."]
        lines += [f"- Not met: {line}" for line in self.unmet] + [f"- {line}" for line in self.met]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


class PromotionLog:
    """The promotions of one flow."""

    def __init__(self, store: Store, flow: str) -> None:
        self._catalog = store.catalog("promotions")
        self._flow = flow

    def events(self) -> list[Promotion]:
        """Every promotion and rollback, oldest first."""
        return [_event(entry) for entry in self._catalog.history(self._flow)]

    def standing(self, environment: str) -> list[Promotion]:
        """The promotions into an environment that no rollback has undone, oldest first."""
        stack: list[Promotion] = []
        for event in self.events():
            if event.environment != environment:
                continue
            if event.action == "rolled back" or (stack and stack[-1].version == event.version):
                stack.pop()
            if event.action != "rolled back":
                stack.append(event)
        return stack

    def current(self, environment: str) -> Promotion | None:
        """The promotion of the version that is in the environment now."""
        return next(reversed(self.standing(environment)), None)

    def append(self, decide: Callable[[], Promotion]) -> Promotion:
        """Log what `decide` returns, unless that is logged already. No other process promotes meanwhile."""
        decided: list[Promotion] = []

        def with_event(entry: Entry | None) -> Json:
            event = decide()
            decided.append(event)
            if entry and event == self.current(event.environment):
                return entry.body
            environments = (entry.body["environments"] if entry else {}) | {event.environment: event.version}
            return {"environments": environments, "event": msgspec.to_builtins(event)}

        self._catalog.update(self._flow, with_event)
        return decided[0]


def _event(entry: Entry) -> Promotion:
    return msgspec.convert(entry.body["event"], Promotion)


def log_table(store: Store, flow: str | None) -> pl.DataFrame:
    """The promotions, rollbacks and withdrawals of one flow or of all, oldest first."""
    logged = {*store.catalog("promotions").names(), *store.catalog(WITHDRAWALS).names()}
    records: list[tuple[object, ...]] = []
    for name in sorted(logged) if flow is None else [flow]:
        records += map(_log_record, PromotionLog(store, name).events())
        for event in withdrawals(store, name):
            version = None if event.target_version is None else str(event.target_version)
            records.append(
                (event.at, name, None, event.action, version, None, event.reason, event.label, *[None] * 3)
            )
    return pl.DataFrame(records, _LOG_COLUMNS, orient="row").sort("at", maintain_order=True)


def _log_record(event: Promotion) -> tuple[object, ...]:
    versions = (str(event.version), None if event.previous is None else str(event.previous))
    evidence = [f"{name} v{version}" for name, version in event.evidence.items()]
    texts = ("\n".join(lines) or None for lines in (evidence, event.met, event.unmet, event.notes))
    return (event.at, event.flow, event.environment, event.action, *versions, event.reason, *texts)
