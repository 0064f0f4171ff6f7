"""The log of runs that were set aside or deleted, and so are no longer evidence."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, Self

import msgspec

from orceval_nb.analysis.scores.values import readings
from orceval_nb.core.errors import Damaged
from orceval_nb.store import Store, StoredRun
from orceval_nb.store.stored_run import WITHDRAWALS

Action = Literal["set aside", "deleted"]


class Withdrawal(msgspec.Struct, frozen=True, kw_only=True):
    """One run's removal from the evidence for a flow."""

    at: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    flow: str
    action: Action
    label: str
    run_id: str | None = None
    """None if the run was too damaged to say."""
    target_hash: str | None = None
    target_version: int | str | None = None
    reason: str | None = None
    had_failures: bool = False
    """Whether a deleted run had a row that did not pass, or was too damaged to say."""
    had_scores: bool = False
    """Whether a deleted run gave scores, which can fall while every row passes."""
    dataset: str | None = None
    cases_key: str | None = None

    @classmethod
    def of(cls, run: StoredRun, action: Action, reason: str | None = None) -> Self:
        """The withdrawal of a run that executed a target."""
        manifest = run.manifest
        return cls(
            flow=str(manifest.target_name),
            action=action,
            label=run.label,
            run_id=manifest.id,
            target_hash=manifest.target_hash,
            target_version=manifest.target_version,
            reason=reason,
            had_failures=action == "deleted" and run.totals.passed < run.totals.rows,
            had_scores=action == "deleted" and _has_scores(run),
            dataset=manifest.dataset,
            cases_key=manifest.cases_key,
        )

    @property
    def subject(self) -> str:
        """What tells its run from others. A label is used again once its evaluation is renamed."""
        return self.run_id or self.label

    def __str__(self) -> str:
        return f"{self.label} was {self.action}" + (f": {self.reason}" if self.reason else ".")


def _has_scores(run: StoredRun) -> bool:
    try:
        return not readings(run).drop_nulls("value").head(1).collect().is_empty()
    except Damaged:
        return True


def withdrawals(store: Store, flow: str) -> list[Withdrawal]:
    """A flow's withdrawals, oldest first."""
    return [msgspec.convert(entry.body, Withdrawal) for entry in store.catalog(WITHDRAWALS).history(flow)]


def unexplained(events: Sequence[Withdrawal]) -> list[Withdrawal]:
    """The deletions for which no reason was ever given."""
    explained = {event.subject for event in events if event.reason}
    return [event for event in events if event.subject not in explained]


def log_withdrawal(store: Store, event: Withdrawal) -> None:
    """Add a withdrawal to the log, unless it is there already, as when a cell is run again."""
    logged = ((old.subject, old.action, old.reason) for old in withdrawals(store, event.flow))
    if (event.subject, event.action, event.reason) not in logged:
        store.catalog(WITHDRAWALS).put(event.flow, msgspec.to_builtins(event))
