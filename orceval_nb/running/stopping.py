"""Stopping a run as soon as its comparison with a baseline is decided."""

import asyncio
import contextlib
import dataclasses
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Final, Self

from msgspec import structs
from pydantic import Field, StrictBool

from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.stopping import may_start, shuffled
from orceval_nb.analysis.counts import planned_ids
from orceval_nb.core.config import Model
from orceval_nb.core.errors import Error, NotFound
from orceval_nb.core.values import fingerprint
from orceval_nb.core.wording import counted
from orceval_nb.running.plan import Plan, Unit
from orceval_nb.store import Store, StoredRun
from orceval_nb.store.manifest import EarlyStop

# A look saves and compares both runs, which is too slow to do after every quick row.
_LOOKS_WITHIN_REACH: Final = 4


class StopSettings(Model):
    """The arguments of `again` that no later run inherits."""

    stop_early: StrictBool = False
    margin_pct: float | None = Field(default=None, ge=0, lt=100, strict=True)

    @classmethod
    def taken_from(cls, changes: dict[str, Any]) -> Self:
        """Remove these settings from a call's arguments, and check them."""
        taken = cls(**{name: changes.pop(name) for name in cls.model_fields if name in changes})
        if taken.margin_pct is not None and not taken.stop_early:
            raise Error("margin_pct needs stop_early=True. For a whole run, use compare().no_worse(margin).")
        return taken

    def applied(self, plan: Plan, store: Store, last: StoredRun) -> Plan:
        """The plan, made to stop once it is decided against `last`, if that was asked for.

        One that stopped early hands on its own baseline. Its few cases are those that the edit was made to
        fix, so they would flatter it, and its code may be gone, so it cannot be asked for others.
        """
        if not self.stop_early:
            return plan
        baseline = (baseline_of(store, last) if last.stopped_early else None) or last
        _require_comparable(plan, baseline)
        # By version: running the same code again draws no luckier order, and no edit is tuned to a known one.
        seed = fingerprint([plan.manifest.target_hash, plan.manifest.overrides.model_dump()])
        before = baseline.manifest
        stop = EarlyStop(before.name, before.version, before.id, seed, self.margin_pct)
        return dataclasses.replace(plan, manifest=structs.replace(plan.manifest, early_stop=stop))


def _require_comparable(plan: Plan, baseline: StoredRun) -> None:
    if baseline.status != "done":
        raise Error(
            f"stop_early needs a complete baseline, and {baseline.label} is {baseline.status}. "
            "Finish it with resume(), or call again() on a complete run."
        )
    tested = set(baseline.scan().select("case_id", "checks_hash").collect().iter_rows())
    is_shared = any((case.id, plan.grader.checks_hash(case)) in tested for case in plan.cases)
    if baseline.manifest.follows_reads and not is_shared:
        raise Error(
            f"stop_early compares with {baseline.label}, which has none of these cases with these checks. "
            "Regrade that run or run it again first, and call again() on the result."
        )


def baseline_of(store: Store, run: StoredRun) -> StoredRun | None:
    """The run against which this one may stop early, if there is one and it is still stored."""
    if (stop := run.manifest.early_stop) is None:
        return None
    with contextlib.suppress(NotFound):
        if (baseline := store.run(stop.baseline, stop.baseline_version)).manifest.id == stop.baseline_id:
            return baseline
    return next((renamed for renamed in store.runs() if renamed.manifest.id == stop.baseline_id), None)


class EarlyStopper:
    """Lets a run's rows start in order, a little ahead of the tested cases, until the test has decided."""

    def __init__(
        self,
        run: StoredRun,
        baseline: StoredRun,
        missing: Iterable[Unit],
        save: Callable[[], Awaitable[None]],
    ) -> None:
        stop = run.manifest.early_stop
        assert stop is not None
        self._run, self._baseline, self._save, self._margin_pct = run, baseline, save, stop.margin_pct
        self._ranks = {case_id: rank for rank, case_id in enumerate(shuffled(planned_ids(run), stop.seed))}
        self.units = sorted(missing, key=lambda unit: (not unit.case.critical, self._rank(unit), unit.repeat))
        """Critical cases first, since they always run, and then the others, each with all its repeats."""
        self._missing = Counter(map(self._rank, self.units))
        self._critical_left = sum(unit.case.critical for unit in self.units)
        self._finished = self._tested = self._in_flight = 0
        self._is_decided = self._has_ended = False
        self._changed = asyncio.Condition()
        self.reason: str | None = None
        """The verdict on which the run has stopped, in words."""

    @classmethod
    def of(
        cls, store: Store, run: StoredRun, missing: Iterable[Unit], save: Callable[[], Awaitable[None]]
    ) -> Self | None:
        """The stopper that a run needs. Resuming a decided run makes all the rest."""
        baseline = None if run.was_decided or run.manifest.parent else baseline_of(store, run)
        return cls(run, baseline, missing, save) if baseline else None

    def _rank(self, unit: Unit) -> int:
        return self._ranks[str(unit.case.id)]

    async def admits(self, unit: Unit) -> bool:
        """Wait for a row's turn. False means that the run has stopped."""
        async with self._changed:
            await self._look_if_due()
            await self._changed.wait_for(lambda: self._has_ended or self._is_turn_of(unit))
            self._in_flight += not self._has_ended
            return not self._has_ended

    def _is_turn_of(self, unit: Unit) -> bool:
        return unit.case.critical or (not self._is_decided and self._rank(unit) < may_start(self._tested))

    async def ended(self, unit: Unit, *, is_over_budget: bool) -> None:
        """Note that an admitted row has ended. Over budget it may be missing, so the order ends there."""
        async with self._changed:
            self._in_flight -= 1
            self._missing[self._rank(unit)] -= 1
            self._critical_left -= unit.case.critical
            self._has_ended |= is_over_budget
            await self._look_if_due()
            if self._has_ended:
                self._changed.notify_all()

    async def _look_if_due(self) -> None:
        while self._finished < len(self._ranks) and not self._missing[self._finished]:
            self._finished += 1
        step = (may_start(self._tested) - self._tested) // _LOOKS_WITHIN_REACH
        # Rows in flight are paid for and may be writing, so they end first, and the last look includes them.
        is_idle = not (self._in_flight or self._critical_left)
        is_due = is_idle if self._is_decided else self._finished >= self._tested + step
        if self._has_ended or not is_due or self._finished == len(self._ranks):
            return
        await self._save()
        decision = await asyncio.to_thread(Comparison(self._run, self._baseline).decision, self._margin_pct)
        self._tested, self._is_decided = self._finished, decision is not None
        if decision and is_idle:
            cases = f"{self._finished:,} of {counted(len(self._ranks), 'case')}"
            self.reason = f"It stopped early, shown {decision} than {self._baseline.label} after {cases}."
            self._has_ended = True
            self._run.note_decided()
        self._changed.notify_all()
