"""The one ledger of a run, study or batch: which call may be sent, and which row may start.

A call may go while what is spent and reserved is under the budget, so only the last can take it over.
"""

import contextlib
import dataclasses
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from orceval_nb import llm
from orceval_nb.core import secrets, stalls
from orceval_nb.core.errors import Error
from orceval_nb.core.trace import Usage
from orceval_nb.core.wording import money
from orceval_nb.llm.paying import Caller, OverBudget, Quote, Settle
from orceval_nb.running.accounts import Account, needs_price, new_id, price_earlier_calls
from orceval_nb.store.ledger_file import Cap, Charge, Cut, LedgerFile

# Until a row has ended, one is taken to make this many calls. Until a call is seen, rows start far apart.
_CALLS_IN_A_ROW = 10
_PROBE_SECONDS = 3
# An app may answer a case or two without its model.
_MOST_UNSEEN_ROWS = 3
_ROUNDING = 1e-9


class Tab:
    """What one attempt at a row spends. It is the `Payer` of that row's calls."""

    def __init__(self, ledger: "Ledger", account: Account, row: str, prices: llm.Prices) -> None:
        self.ledger, self.account, self.row, self.prices = ledger, account, row, prices
        self.waits = stalls.Waits()
        self.is_in_process, self.is_capped = False, ledger.is_capped(account)
        self.calls = 0
        self.spent_usd = self.reserved_usd = 0.0
        self.workflow_id: str | None = None
        """Its execution, while that is in flight."""
        self.refusal: Error | None = None
        """Why a call was refused. The row then has no result."""
        self.on_refusal: Callable[[], object] = lambda: None
        self.is_typical = False
        """Whether it shows what a row costs."""
        self.is_unseen = False
        """Whether it names no model and was seen to call none, so that it may have cost anything."""

    def reserve(self, quote: Quote, caller: Caller) -> Future[Settle]:
        """A reservation, once there is money for it. It fails with OverBudget if there never will be."""
        return self.ledger.reserve(_Call(self, quote, caller))

    def post(self, call: str, usd: float, *, known: bool, unpriced: Quote | None = None) -> None:
        """Write a charge down."""
        tokens = unpriced and (secrets.scrub(unpriced.model), *unpriced[1:3])
        charge = Charge(self.account.name, call, usd, known, self.row, tokens)
        self.account.file.add(charge, sync=self.is_capped and not known)
        if known:
            self.spent_usd += usd
        else:
            self.reserved_usd += usd


@dataclasses.dataclass(eq=False)
class _Call:
    tab: Tab
    quote: Quote
    caller: Caller
    id: str = dataclasses.field(default_factory=new_id)
    usd: float = 0
    has_ended: bool = False


class Ledger:
    """This process's use of a ledger, for one stretch of work. Any thread may call it.

    Runs that were started apart, or in two workspaces, bring a file each, and the budget covers them all.
    """

    def __init__(self, budget_usd: float | None, name: str | None = None) -> None:
        self.budget_usd = budget_usd
        self.name = name or new_id()
        """The file that new runs are to use."""
        self.own_budgets: dict[str, float | None] = {}
        """By account, for an evaluation that keeps its own budget within a batch's."""
        self.unreserved: set[Account] = set()
        """Those whose rows may spend without reserving. Under a budget, one such row goes at a time."""
        self.on_change: Callable[[], object] = lambda: None
        self._files: set[LedgerFile] = set()
        self._lock = threading.RLock()
        self._tabs: dict[Tab, None] = {}
        self._waiting: dict[_Call, Future[Settle]] = {}
        self._in_flight: set[_Call] = set()
        self._shortfalls: dict[str, float] = {}
        self._dearest_row: float | None = None
        self._last_reservation: float | None = None
        self._last_start = -math.inf
        self._unseen_rows = 0
        self._stopped: dict[Account, str] = {}
        self._has_said_slow = False

    def include(self, files: Iterable[LedgerFile]) -> None:
        """Count what these files hold against the budget."""
        with self._lock:
            self._files.update(files)

    def join(self, account: Account, prices: llm.Prices) -> None:
        """Open an account for work, and write down the budgets that now hold for it."""
        account.open()
        self.include([account.file])
        if self.is_capped(account):
            price_earlier_calls(account.file, prices)
        account.file.add(Cap(None, self.budget_usd))
        if account.name in self.own_budgets:
            account.file.add(Cap(account.name, self.own_budgets[account.name]))

    def budget_of(self, name: str) -> float | None:
        """The budget that an account's run shows: its own, or else the shared one."""
        return self.own_budgets.get(name, self.budget_usd)

    def is_capped(self, account: Account) -> bool:
        """Whether any budget holds for an account."""
        return self.budget_usd is not None or self.own_budgets.get(account.name) is not None

    def admit(self, tab: Tab) -> bool:
        """Start a row, unless those in flight may need what is left. Raises OverBudget if none ever can."""
        with self._lock:
            if self.is_capped(tab.account) and not self._has_room(tab.account):
                return False
            self._tabs[tab], self._last_start = None, time.monotonic()
            return True

    def _has_room(self, account: Account) -> bool:
        if account in self._stopped:
            raise OverBudget(self._stopped[account])
        if (
            self._unseen_rows >= _MOST_UNSEEN_ROWS
            and self._last_reservation is None
            and not self._dearest_row
        ):
            raise OverBudget(
                f"No model call was seen in {self._unseen_rows} rows, so the budget has nothing to count. "
                "If the target calls a model, it does so by a client or in a process that cannot be seen. "
                "To go on without a cap, resume with budget_usd=None."
            )
        for left, reason, only in self._limits(account):
            tabs = [tab for tab in self._tabs if only in (None, tab.account)]
            if not tabs and left <= 0:
                raise OverBudget(reason)
            if account in self.unreserved and any(tab.account in self.unreserved for tab in tabs):
                return False
            if left <= sum(map(self._still_needed, tabs)):
                if left <= 0 or self._dearest_row is not None:
                    self._say_if_slowed(left, only)
                return False
            if tabs and self._dearest_row is None and self._last_reservation is None:
                return time.monotonic() - self._last_start > _PROBE_SECONDS
        return True

    def _still_needed(self, tab: Tab) -> float:
        """What a row in flight is expected to need yet. This spares rows a cut; it is not what caps calls."""
        call, row = self._last_reservation or 0, self._dearest_row
        row = call * _CALLS_IN_A_ROW if row is None else row
        return max(row - tab.spent_usd - tab.reserved_usd, 0 if tab.calls else call)

    def leave(self, tab: Tab) -> None:
        """End a row. Its calls that are still open keep their reservations."""
        with self._lock:
            del self._tabs[tab]
            self._in_flight = {call for call in self._in_flight if call.tab is not tab}
            if tab.is_unseen:
                self._unseen_rows += 1
            elif tab.is_typical or tab.spent_usd:
                self._dearest_row = max(tab.spent_usd, self._dearest_row or 0)
            if self.is_capped(tab.account):
                self._answer_waiting()

    def hold(self, tab: Tab, call: str) -> Callable[[], None]:
        """Reserve the dearest row's cost for an execution that cannot reserve its calls. Gives the release.

        If the execution is cut off, the reservation stays, as that of a call does.
        """
        tab.post(call, usd := self._dearest_row or 0, known=False)

        def release() -> None:
            tab.post(call, 0, known=True)
            tab.reserved_usd -= usd

        return release

    def add_unseen(self, tab: Tab, *, failed: bool) -> None:
        """Reserve the dearest row's cost for an attempt that may have called a model, and left no result."""
        with self._lock:
            if usd := max(self._dearest_row or 0, tab.spent_usd):
                tab.post(new_id(), usd, known=False)
            elif failed:  # One that completes is counted as it leaves.
                self._unseen_rows += 1

    def add_unknown(self, tab: Tab, models: Iterable[str | None], *, failed: bool) -> None:
        """Count a cost that no reservation covered and that is not known: as the dearest row, or stop."""
        with self._lock:
            tab.post(new_id(), self._dearest_row or 0, known=False)
            if unpriced := sorted({each for each in models if each and not llm.has_price(each, tab.prices)}):
                self._stopped[tab.account] = needs_price(unpriced)
            elif not (failed and self._dearest_row):
                self._stopped[tab.account] = (
                    "A model call that could not be reserved had no known cost, so the budget cannot be "
                    "kept. Give its price with ws.prices.set, or resume with budget_usd=None."
                )

    def reserve(self, call: _Call) -> Future[Settle]:
        """Answer a call now, or when others have ended."""
        answer: Future[Settle] = Future()
        with self._lock:
            if self.is_capped(call.tab.account):
                call.tab.waits.change(waiting=1)
                answer.add_done_callback(lambda _: call.tab.waits.change(waiting=-1))
                self._waiting[call] = answer
                self._answer_waiting()
            else:
                answer.set_result(self._granted(call))
        return answer

    def _answer_waiting(self) -> None:
        # The oldest row first, so that the last money finishes some rows and does not begin many.
        ages = {tab: age for age, tab in enumerate(self._tabs)}
        for call in sorted(self._waiting, key=lambda call: ages.get(call.tab, -1)):
            if (answer := self._waiting.get(call)) is None:  # A callback has answered it.
                continue
            try:
                settle = None if answer.cancelled() else self._try(call)
            except Error as refusal:  # A disk that refuses the reservation refuses the call too.
                del self._waiting[call]
                self._refuse(call.tab, answer, refusal)
                continue
            if settle or answer.cancelled():
                del self._waiting[call]
            if settle and answer.set_running_or_notify_cancel():
                answer.set_result(settle)
            elif settle:
                settle(None)
        self.on_change()

    def _try(self, call: _Call) -> Settle | None:
        tab = call.tab
        if tab.refusal or tab not in self._tabs:
            raise OverBudget(str(tab.refusal or "Its row has ended."))
        if call.quote.usd is None:
            self._stopped[tab.account] = needs_price([call.quote.model])
            raise OverBudget(self._stopped[tab.account])
        with tab.account.file.lock:
            for left, reason, only in self._limits(tab.account):
                if left <= 0:
                    others = (each.caller for each in self._in_flight if only in (None, each.tab.account))
                    waiting = [each.caller for each in self._waiting]
                    # Nor can two rows wait for each other's open streams.
                    if not any(all(each.can_wait_for(other) for each in waiting) for other in others):
                        raise OverBudget(reason)
                    self._say_if_slowed(left, only)
                    return None
            return self._granted(call)

    def _refuse(self, tab: Tab, answer: Future[Settle], refusal: Error) -> None:
        if not tab.refusal and tab in self._tabs:
            tab.refusal = refusal
            if tab.workflow_id:
                with contextlib.suppress(Error):
                    tab.account.file.add(Cut(tab.workflow_id))
            tab.on_refusal()
        if answer.set_running_or_notify_cancel():
            answer.set_exception(OverBudget(str(refusal)))

    def _granted(self, call: _Call) -> Settle:
        tab, quote = call.tab, call.quote
        call.usd = self._last_reservation = (quote.usd or 0) + self._shortfalls.get(quote.model, 0)
        tab.post(call.id, call.usd, known=False, unpriced=quote if quote.usd is None else None)
        tab.calls += 1
        tab.waits.change(working=1)
        self._in_flight.add(call)
        return lambda usage: self._settle(call, usage)

    def _settle(self, call: _Call, usage: Usage | None) -> None:
        tab, quote, cost = call.tab, call.quote, usage.cost_usd if usage else 0.0
        with self._lock:
            if call.has_ended:
                return
            call.has_ended = True
            self._in_flight.discard(call)
            tab.waits.change(working=-1)
            with contextlib.suppress(Error):  # On a full disk, the reservation stands.
                if cost is not None:
                    tab.post(call.id, cost, known=True)
                    tab.reserved_usd -= call.usd
                elif quote.usd is None and usage and usage.prompt_tokens and usage.total_tokens:
                    used = Quote(quote.model, usage.prompt_tokens, usage.completion_tokens or 0, None)
                    tab.post(call.id, 0, known=True, unpriced=used)
            if cost and cost > call.usd:  # A hosted tool or a linked image added to the prompt.
                self._shortfalls[quote.model] = cost - (quote.usd or 0)
            if self.is_capped(tab.account):
                self._answer_waiting()

    def _limits(self, account: Account) -> Iterable[tuple[float, str, Account | None]]:
        """For each budget that holds: what is left, what to say when nothing is, and whose it is alone."""
        for only, budget in ((account, self.own_budgets.get(account.name)), (None, self.budget_usd)):
            if budget is not None:
                balances = [
                    balance
                    for file in self._files
                    for name, balance in list(file.read().balances.items())
                    if only in (None, (file, name))
                ]
                spent = sum(balance.spent_usd for balance in balances)
                held = sum(balance.reserved_usd for balance in balances)
                yield budget * (1 - _ROUNDING) - spent - held, _used_up(budget, spent, held), only

    def _say_if_slowed(self, left: float, only: Account | None) -> None:
        calls = [call for call in self._in_flight if only in (None, call.tab.account)]
        room = left + sum(call.usd for call in calls)
        if calls and not self._has_said_slow and room > len(self._tabs) * (self._dearest_row or 0):
            self._has_said_slow, dearest = True, max(calls, key=lambda call: call.usd)
            print(
                f"The budget is slowing this down: a call to {secrets.scrub(dearest.quote.model)!r} reserves "
                f"{money(dearest.usd)}, for a reply of up to {dearest.quote.completion_tokens:,} tokens. "
                "With a lower max_tokens, more calls can go at once.",
                file=sys.stderr,
            )


def _used_up(budget: float, spent: float, held: float) -> str:
    unknown = f", and {money(held)} is reserved for calls whose cost is not known" if held else ""
    return (
        f"{money(spent)} is spent of a budget of {money(budget)}{unknown}. Resume with a larger budget_usd."
    )
