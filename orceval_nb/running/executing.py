"""Executing a run's rows, each after settling what an earlier attempt at it did."""

import asyncio
import time
from datetime import UTC, datetime

from msgspec import structs

from orceval_nb.core.errors import Error
from orceval_nb.core.references import refuse_lost
from orceval_nb.core.trace import Trace
from orceval_nb.running.plan import Unit
from orceval_nb.running.writes import RowWrites, WriteRecord, held, shows_a_write
from orceval_nb.store import Manifest
from orceval_nb.store.journal import Journal
from orceval_nb.targets import Target, permissions
from orceval_nb.temporal.executor import AlreadyStarted, Executor


def id_prefix(manifest: Manifest) -> str:
    """The prefix of a run's workflow ids. The case's position, the repeat and the attempt follow."""
    return f"orceval-{manifest.id}-"


class RowExecutor:
    """Gets the trace of each row of a run. Only a live run has a `record`."""

    def __init__(
        self,
        manifest: Manifest,
        target: Target,
        executor: Executor,
        journal: Journal,
        record: WriteRecord | None,
    ) -> None:
        self._prefix, self._target, self._executor = id_prefix(manifest), target, executor
        self._journal, self._record = journal, record
        self._began = time.monotonic()

    @property
    def is_elsewhere(self) -> bool:
        """Whether the target's code runs in another process."""
        return self._executor.is_elsewhere

    async def trace(self, unit: Unit) -> Trace:
        """What an earlier attempt left, or else a new execution."""
        while (trace := await self.recover(unit)) is None:
            attempt = self._journal.attempts[unit.key] = self._journal.attempts.get(unit.key, 0) + 1
            self._journal.note(unit.key, attempt)
            try:
                return await self._execute(unit, self._latest_id(unit))
            except AlreadyStarted:
                continue  # The journal had lost this attempt.
        return trace

    async def recover(self, unit: Unit) -> Trace | None:
        """Settle the row's last attempt, if it had one. None means that it is safe to execute."""
        trace = None
        if self._journal.attempts.get(unit.key):
            workflow_id = self._latest_id(unit)
            left = await self._executor.recover(workflow_id, unit.case.events)
            trace = self._settled(unit, workflow_id, left)
        if trace is None and self._record and self._record.is_marked(unit.key):
            return held(self.blank(unit))
        return trace

    def blank(self, unit: Unit) -> Trace:
        """The trace of a row of which nothing was seen."""
        return Trace(input=unit.case.input, target=self._target.name, may_have_written=False)

    async def close(self) -> None:
        """Stop whatever was started for these executions."""
        await self._executor.close()

    def _latest_id(self, unit: Unit) -> str:
        return f"{self._prefix}{unit.position + 1}-{unit.repeat}-{self._journal.attempts[unit.key]}"

    async def _execute(self, unit: Unit, workflow_id: str) -> Trace:
        try:
            refuse_lost((unit.case.input, unit.case.recorded_calls, unit.case.events), "The stored case")
        except Error as lost:
            return structs.replace(self.blank(unit), status="failed", error=str(lost))
        writes = RowWrites(self._record, unit.key, workflow_id) if self._record else None
        if writes and self._executor.writes_unannounced:
            await asyncio.to_thread(writes.begin_elsewhere)
            if writes.refusal:
                return held(self.blank(unit), writes.refusal)
        queued_ms, started_at = round((time.monotonic() - self._began) * 1000, 1), datetime.now(UTC)
        try:
            if writes:
                permissions.recorders[workflow_id] = writes.about_to_write
            case = unit.case
            trace = await self._executor.execute(workflow_id, case.input, case.recorded_calls, case.events)
        finally:
            if writes:
                writes.end()
                del permissions.recorders[workflow_id]
        # An agent or an app may have gone on after the refusal.
        trace = held(trace, writes.refusal) if writes and writes.refusal else trace
        trace = structs.replace(trace, queued_ms=queued_ms, started_at=trace.started_at or started_at)
        return self._settled(unit, workflow_id, trace) or trace

    def _settled(self, unit: Unit, workflow_id: str, trace: Trace | None) -> Trace | None:
        """Bring the record and the trace of an ended execution into agreement."""
        wrote = False
        if self._record:
            wrote = trace is not None and shows_a_write(trace, self._target)
            if not wrote:
                self._record.clear(unit.key, workflow_id)
                wrote = self._record.is_marked(unit.key)
        return trace and structs.replace(trace, may_have_written=wrote)
