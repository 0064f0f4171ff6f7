"""Ties each execution to its row's tab, and adds what was reported spent without being reserved."""

import asyncio
import sys
from collections.abc import Sequence

from orceval_nb.core.chat import SIMULATED_USER
from orceval_nb.core.events import Event
from orceval_nb.core.model_calls import all_missed, reused_usd
from orceval_nb.core.trace import DRY_RUN, ToolCall, Trace, Usage
from orceval_nb.core.values import Json
from orceval_nb.core.verdict import Grade
from orceval_nb.llm.paying import current_payer, payers
from orceval_nb.running.accounts import Account, new_id
from orceval_nb.running.ledger import Ledger, Tab
from orceval_nb.running.writes import held, shows_a_write
from orceval_nb.targets import Target, Workflow
from orceval_nb.temporal.executor import Executor

_ROUNDING_USD = 1e-12
_CUT_AFTER_A_WRITE = (
    "outcome unknown: the budget cut this row off, and it may have begun to write. "
    "See what it did before you run it again with retry_errors(outcome_unknown=True)."
)
_CANNOT_RESERVE = (
    "its worker cannot reserve model calls. Add oe.Plugin() to the worker, from this release of orceval-nb, "
    "and more can go at once."
)
_DID_NOT_RESERVE = (
    "a row reported a cost that no call had reserved. A call is reserved if it is made over HTTP, here or on "
    "a worker that has the orceval plugin."
)


class MeteredExecutor:
    """An executor that gives no trace of an execution which was refused a call, however that ended.

    While its rows may spend without reserving, it has the ledger admit one at a time.
    """

    def __init__(
        self, executor: Executor, target: Target, ledger: Ledger, account: Account, *, live: bool
    ) -> None:
        self._executor, self._target, self._live = executor, target, live
        self._is_elsewhere = isinstance(target, Workflow) and bool(target.task_queue)
        self._is_slowed = False
        if self._is_elsewhere:  # Until a row has ended, nothing shows which workers its activities reach.
            ledger.unreserved.add(account)

    @property
    def is_elsewhere(self) -> bool:
        """As its executor's."""
        return self._executor.is_elsewhere

    @property
    def writes_unannounced(self) -> bool:
        """As its executor's."""
        return self._executor.writes_unannounced

    @property
    def reserves_calls(self) -> bool:
        """As its executor's."""
        return self._executor.reserves_calls

    async def execute(
        self, workflow_id: str, input: Json, recorded_calls: Sequence[ToolCall], events: Sequence[Event] = ()
    ) -> Trace:
        """Execute once, on the tab of the running row."""
        tab = payers[workflow_id] = _tab()
        tab.workflow_id = workflow_id
        if not self.reserves_calls:
            self._slow_down(tab, _CANNOT_RESERVE)
        is_held = self._is_elsewhere and not (tab.is_capped and self.reserves_calls)
        try:
            release = tab.ledger.hold(tab, workflow_id) if is_held else None
            trace = await self._executor.execute(workflow_id, input, recorded_calls, events)
            if release:
                release()
        except asyncio.CancelledError:
            if self._is_elsewhere and self._is_slowed and not is_held:
                tab.ledger.hold(tab, workflow_id)  # Only now, or it would keep its own calls waiting.
            raise
        finally:
            del payers[workflow_id]
            tab.workflow_id = None
        if tab.refusal:
            raise tab.refusal
        failed = trace.status != "completed"
        if unreserved := _unreserved(trace, tab.spent_usd):
            tab.post(new_id(), unreserved, known=True)
            self._slow_down(tab, _DID_NOT_RESERVE)
        elif self._is_elsewhere and not self._is_slowed and (tab.calls or not failed):
            tab.ledger.unreserved.discard(tab.account)
        is_alone = tab.account in tab.ledger.unreserved
        is_unknown = _lacks_a_cost(trace) and not all_missed(trace.model_calls)
        # Elsewhere, one activity may have reserved its calls and another not.
        reserved = _open_calls(tab) if self._is_elsewhere and tab.calls else tab.calls
        was_seen = bool(reserved) or any(call.reused for call in trace.model_calls)
        if trace.user_calls:  # Its reservations are on the tab too, and say nothing of the target's.
            was_seen = bool(trace.model_calls)
        # A step that failed here with no reservation had sent nothing.
        if is_unknown and not was_seen and not (failed and tab.is_in_process):
            tab.ledger.add_unknown(tab, (each.model for each in trace.steps), failed=failed)
        elif self._is_elsewhere and tab.is_capped and is_alone and _has_a_lost_attempt(trace):
            tab.ledger.add_unseen(tab, failed=failed)
        return trace

    def _slow_down(self, tab: Tab, why: str) -> None:
        if tab.is_capped and not self._is_slowed:
            self._is_slowed = True
            tab.ledger.unreserved.add(tab.account)
            name = self._target.name
            print(f"To keep to the budget, {name!r} runs one row at a time: {why}", file=sys.stderr)

    async def recover(self, workflow_id: str, events: Sequence[Event] = ()) -> Trace | None:
        """Settle an earlier execution. None means that it is safe to run again."""
        tab, trace = _tab(), await self._executor.recover(workflow_id, events)
        if trace is None:
            return None
        if trace.spent_usd:
            tab.post(workflow_id, 0, known=True)  # Its history takes the place of what was held for it.
            if unreserved := _unreserved(trace, tab.account.file.spent_on(tab.row)):
                # A row's one open call ended on a worker elsewhere while the run's process was gone.
                calls = _open_calls(tab) if tab.is_capped and self.reserves_calls else []
                tab.post(calls[0] if len(calls) == 1 else new_id(), unreserved, known=True)
        if workflow_id not in tab.account.file.read().cut:
            return trace
        return held(trace, _CUT_AFTER_A_WRITE) if self._live and shows_a_write(trace, self._target) else None

    async def close(self) -> None:
        """Stop whatever was started for these executions."""
        await self._executor.close()


def add_reported(tab: Tab, grade: Grade, calls_before: int, spent_before: float) -> None:
    """Add what a row's checks say that they used, beyond the calls that they were seen to make."""
    if given := [verdict.usage for verdict in grade.verdicts if verdict.usage]:
        calls = [call for call in grade.model_calls if call.evaluator != SIMULATED_USER]
        counted = tab.spent_usd - spent_before + reused_usd(calls)
        if unreserved := _beyond(sum(usage.cost_usd or 0 for usage in given), counted):
            tab.post(new_id(), unreserved, known=True)
        was_seen = tab.calls > calls_before or any(call.reused for call in calls)
        if not was_seen and any(_is_unknown(each) and each.total_tokens for each in given):
            tab.ledger.add_unknown(tab, (), failed=False)


def _unreserved(trace: Trace, paid: float) -> float:
    return _beyond(trace.spent_usd, paid + reused_usd([*trace.model_calls, *trace.user_calls]))


def _beyond(reported: float | None, counted: float) -> float:
    return reported - counted if reported and reported - counted > _ROUNDING_USD else 0


def _has_a_lost_attempt(trace: Trace) -> bool:
    """Whether an activity ran and gave no result, from which alone its cost could be read."""
    ran = (step for step in trace.steps if step.kind.endswith("activity") and not step.answered_by)
    lost = any(step.status != "completed" or (step.attempt or 1) > 1 for step in ran)
    return lost and trace.outage != DRY_RUN


def _lacks_a_cost(trace: Trace) -> bool:
    """Whether a cost is unknown, other than that of a lost attempt, which is taken for the dearest row's."""
    reported = [step.known_usage for step in trace.steps if step.known_usage]
    is_rest_known = (reported or trace.known_cost_usd) and not any(map(_is_unknown, reported))
    only_lost = _has_a_lost_attempt(trace) and is_rest_known
    return _is_unknown(trace.usage) and not only_lost


def _open_calls(tab: Tab) -> list[str]:
    """A row's reserved calls whose cost is not known."""
    balance = tab.account.balance
    charges = balance.unsettled.copy().values() if balance else ()
    return [charge.call for charge in charges if charge.row == tab.row]


def _is_unknown(usage: Usage | None) -> bool:
    return usage is not None and usage.cost_usd is None


def _tab() -> Tab:
    tab = current_payer()
    assert isinstance(tab, Tab), "every row has a tab"
    return tab
