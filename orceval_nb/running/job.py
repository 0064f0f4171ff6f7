"""Making the rows of one run: execute, grade, save."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator

from msgspec import structs

from orceval_nb.core import background
from orceval_nb.core.errors import Error, Halt, ServerLost
from orceval_nb.core.model_calls import all_missed, without_messages
from orceval_nb.core.trace import Trace
from orceval_nb.core.verdict import Grade
from orceval_nb.functions import CodeChanged
from orceval_nb.llm.paying import OverBudget
from orceval_nb.llm.reuse import RowCalls, SharedCalls
from orceval_nb.running.accounts import Account
from orceval_nb.running.context import INTERRUPTED, Context, Job, as_error
from orceval_nb.running.executing import RowExecutor
from orceval_nb.running.ledger import Tab
from orceval_nb.running.metering import add_reported
from orceval_nb.running.plan import Plan, Unit
from orceval_nb.running.pool import Pool
from orceval_nb.running.reusing import in_time
from orceval_nb.running.stopping import EarlyStopper
from orceval_nb.running.swaps import Made, SwapCheck
from orceval_nb.store import Row, RunWriter, StoredRun
from orceval_nb.store.manifest import Load, RunStatus
from orceval_nb.store.surroundings import note_drift

_SAVE_EVERY_SECONDS = 0.5
_SHARE_FOR_CHECKS = 0.02
_MOST_UNSAVED_BYTES = 16_000_000
# Rows that need no waiting would otherwise keep the loop to themselves.
_LONGEST_TURN_SECONDS = 0.02


_CRASHED = (
    "The process ended while this row alone was running, so it probably crashes or freezes a step or an "
    "evaluator. Fix that, or use retry_errors() if the process was ended for another cause."
)


class RunJob(Job):
    """The background job that makes a run's rows, from a start or a resume until it is done or stops."""

    run: StoredRun

    def __init__(
        self,
        plan: Plan,
        run: StoredRun,
        writer: RunWriter,
        executor: RowExecutor | None,
        pool: Pool,
        only: Collection[str] | None,
        context: Context,
        shared: SharedCalls | None,
    ) -> None:
        self._shared = shared
        self._keep_messages = context.keep_messages
        self._account, self._prices = Account.of(context.store, run.manifest), context.prices.current()
        self._is_over_budget = False
        self._names_models = pool.ledger.is_capped(self._account) and bool(plan.models())
        self.run, self._writer, self._executor, self._pool = run, writer, executor, pool
        self._grader, self._check_code = plan.grader, plan.check_code
        self._swaps = SwapCheck(plan, run)
        self._store = context.store
        self._stopper: EarlyStopper | None = None
        self._next_check = 0.0
        saved = writer.saved()
        self._suspects = (writer.journal.cut_off | writer.journal.died_alone) - saved
        self._missing: Callable[[], Iterator[Unit]] = lambda: (
            unit for unit in plan.units() if unit.key not in saved and (only is None or unit.case.id in only)
        )
        self._ending: tuple[RunStatus, str] = ("stopped", "Only some of its rows were asked for.")
        if run.manifest.kind == "regraded":
            self._ending = (
                "stopped",
                f"It has only the rows of v{run.manifest.parent}. Resume that, then this.",
            )
        self._cancelled = False
        self._making: asyncio.Task[None] | None = None
        self._saving = asyncio.Lock()
        self._turn_ends = time.monotonic()
        self.finished = len(saved)
        self.ended = background.start(self._work())

    @property
    def pace(self) -> str | None:
        """How many rows its pool has in flight, and what limits that."""
        return self._pool.pace if self._pool.slots.in_flight else None

    def cancel(self) -> None:
        """Stop the rows in flight and keep the finished ones. Any thread may call this."""
        background.start(self._cancel())

    async def _cancel(self) -> None:
        self._stop("stopped", self.cancel_reason)

    def _stop(self, status: RunStatus, reason: str) -> None:
        if not self._cancelled:
            self._cancelled, self._ending = True, (status, reason)
            if self._making:
                self._making.cancel()

    def _break(self, fault: Exception) -> None:
        self.fault = self.fault or as_error(fault)
        self._stop("stopped" if isinstance(fault, Halt) else "interrupted", str(self.fault))

    async def _work(self) -> None:
        making = self._making = asyncio.create_task(self._make_all())
        while (await asyncio.wait([making], timeout=_SAVE_EVERY_SECONDS))[1]:
            if self.run.lease.asked_to_stop:
                await self._cancel()
            if time.monotonic() > self._next_check:
                await self._stop_if_edited()
            await self._save()
        await self._stop_if_edited()
        try:
            if not self._leaves_held_rows():
                self._add(self._swaps.left_over())
            if self._executor:
                with contextlib.suppress(ServerLost):
                    await self._executor.close()
        except Exception as fault:  # Whatever happens, the rows are saved and the run is let go of.
            self._break(fault)
        try:
            async with self._saving:
                await asyncio.to_thread(self._writer.close, *self._ending, self._load())
        except Exception as fault:
            self._break(fault)
        # A workspace keeps its jobs, which must not keep their cases, the cases' metrics or their workers.
        del self._missing, self._grader, self._executor, self._check_code, self._shared
        self._making = self._stopper = None

    def _leaves_held_rows(self) -> bool:
        """Whether rows that wait for an override to take effect stay unfinished, since a resume may reach it.

        A live run's are saved all the same, to show what they wrote.
        """
        is_cut_short = self._cancelled or self._is_over_budget
        return is_cut_short and not (self.run.manifest.live or self._swaps.mistyped(self._prices))

    def _load(self) -> Load | None:
        """The load under which its latencies were measured. Most of a copy's are its parent's."""
        if (manifest := self.run.manifest).parent is None:
            return self._pool.slots.load
        with contextlib.suppress(Error):  # The parent may have been deleted.
            return self._store.run(manifest.name, manifest.parent).state.load
        return None

    async def _stop_if_edited(self) -> None:
        began = time.monotonic()
        try:
            try:
                await asyncio.to_thread(self._check_code)
            except CodeChanged as edit:
                reason = (
                    f"{edit.what} while it ran, so its rows may mix two versions. Run it again(). If the "
                    "code changes that by itself, leave it out first with oe.track(fn, ignore=...)."
                )
                self.run.note_mixed(reason)
                raise CodeChanged(f"{self.run.label}: {reason}") from None
            if self.run.manifest.kind == "executed" and self.run.manifest.surroundings.values:
                is_elsewhere = self._executor is not None and self._executor.is_elsewhere
                await asyncio.to_thread(note_drift, self.run, is_elsewhere=is_elsewhere)
        except Exception as fault:
            self._break(fault)
        self._next_check = began + (time.monotonic() - began) / _SHARE_FOR_CHECKS

    async def _save(self) -> None:
        # Shielded, because a thread cannot be cancelled, and the next save must not begin beside it.
        await asyncio.shield(self._save_alone())

    async def _save_alone(self) -> None:
        async with self._saving:
            try:
                await asyncio.to_thread(self._writer.save, self._writer.take())
            except Exception as fault:
                self._break(fault)

    async def _make_all(self) -> None:
        """Make the rows that a crash cut off, one at a time so that a culprit shows, and then the rest."""
        if self._suspects:
            await self._make_rows(
                (unit for unit in self._missing() if unit.key in self._suspects), alone=True
            )
        units: Iterator[Unit] = (unit for unit in self._missing() if unit.key not in self._suspects)
        self._stopper = EarlyStopper.of(self._store, self.run, units, self._save)
        units = iter(self._stopper.units) if self._stopper else units
        if not self._cancelled:
            await self._pool.slots.fill(self._account, lambda: self._make_rows(units, alone=False))
        if self._stopper and self._stopper.reason:
            self._ending = ("stopped", self._stopper.reason)

    async def _make_rows(self, units: Iterator[Unit], *, alone: bool) -> None:
        try:
            for unit in units:
                if self._stopper and not await self._stopper.admits(unit):
                    return
                # A retry's finished rows, and plain checks of a given output, need no budget or journal.
                if unit.trace and unit.grade:
                    self._keep(unit, unit.trace, unit.grade)
                elif unit.trace and not alone and self._grader.is_plain(unit.case):
                    self._keep(unit, unit.trace, await self._grader.grade(unit.case, unit.trace))
                elif not self._is_over_budget:
                    async with self._alone(unit) if alone else contextlib.nullcontext():
                        await self._pay_for_row(unit)
                if self._stopper:
                    await self._stopper.ended(unit, is_over_budget=self._is_over_budget)
                if self._writer.unsaved_bytes > _MOST_UNSAVED_BYTES:
                    await self._save()
                elif time.monotonic() > self._turn_ends:
                    await asyncio.sleep(0)
                    self._turn_ends = time.monotonic() + _LONGEST_TURN_SECONDS
        except KeyboardInterrupt:  # From polars, which raises it in every thread that is in a query.
            self._stop("stopped", INTERRUPTED)
        except Exception as fault:
            if not self._cancelled:
                self._break(fault)

    @contextlib.asynccontextmanager
    async def _alone(self, unit: Unit) -> AsyncIterator[None]:
        journal = self._writer.journal
        async with self._pool.slots.emptied():
            journal.note(unit.key, "alone")
            try:
                yield
            finally:
                if unit.key not in journal.died_alone:
                    journal.note(unit.key, "survived")

    async def _trace(self, unit: Unit) -> Trace:
        if unit.trace is None:
            assert self._executor is not None
            return in_time(await self._executor.trace(unit), self.run.manifest.timeout)
        self._writer.journal.note(unit.key, 0)  # An evaluator can crash too.
        return unit.trace

    async def _pay_for_row(self, unit: Unit) -> None:
        name = f"{self.run.manifest.id}-{unit.position + 1}-{unit.repeat}"
        calls = RowCalls(str(unit.case.id), unit.repeat, self._shared)
        try:
            async with self._pool.row(self._account, name, self._prices) as tab:
                with calls.of(tab):
                    trace, grade = await self._make_row(unit, tab)
            if tab.refusal:  # A check may have swallowed it.
                raise tab.refusal
        except OverBudget as over:
            # The other rows in flight go on for as long as their calls are let through.
            if not (self._cancelled or self._is_over_budget):
                self._is_over_budget, self._ending = True, ("stopped", str(over))
        else:
            if trace.model_calls or grade.model_calls:
                trace = structs.replace(trace, model_calls=calls.with_replays(trace.model_calls))
                grade = structs.replace(grade, model_calls=calls.with_replays(grade.model_calls))
            self._keep(unit, trace, grade)

    async def _make_row(self, unit: Unit, tab: Tab) -> tuple[Trace, Grade]:
        if unit.key in self._writer.journal.died_alone:
            return await self._blame(unit)
        trace = await self._trace(unit)
        calls, spent_usd = tab.calls, tab.spent_usd
        grade = await self._grader.grade(unit.case, trace)
        add_reported(tab, grade, calls, spent_usd)
        tab.is_typical = grade.status != "error"
        overhead_ms = None if unit.trace else trace.overhead_ms
        self._pool.slots.note(tab, overhead_ms=overhead_ms, is_error=not tab.is_typical)
        has_usage = trace.usage and not all_missed(trace.model_calls)
        has_a_model = unit.trace or has_usage or tab.calls or tab.spent_usd or self._names_models
        tab.is_unseen = not has_a_model and trace.status == "completed"
        return trace, grade

    def _keep(self, unit: Unit, trace: Trace, grade: Grade) -> None:
        if not self._keep_messages:
            trace = structs.replace(trace, model_calls=without_messages(trace.model_calls))
            grade = structs.replace(grade, model_calls=without_messages(grade.model_calls))
        self._add(self._swaps.passed_on(unit, trace, grade))
        self.finished += 1
        if reason := self._swaps.mistyped(self._prices):
            self._stop("stopped", reason)

    def _add(self, rows: list[Made]) -> None:
        for unit, trace, grade in rows:
            row = Row(str(unit.case.id), unit.repeat, trace, grade)
            checks = self._grader.checks_hash(unit.case)
            self._writer.add(unit.position, unit.case, row, checks, self._grader.metadata_hash(unit.case))

    async def _blame(self, unit: Unit) -> tuple[Trace, Grade]:
        """The trace and grade of a row that ended its process. Neither steps nor checks run again."""
        failure = {"status": "failed", "error": _CRASHED}
        trace = unit.trace
        if trace is None:
            assert self._executor is not None
            trace = await self._executor.recover(unit) or structs.replace(
                self._executor.blank(unit), **failure
            )
        ungraded = structs.replace(trace, **failure) if trace.status == "completed" else trace
        return trace, await self._grader.grade(unit.case, ungraded)
