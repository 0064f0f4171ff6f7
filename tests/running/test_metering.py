import pytest

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.core.trace import Trace, Usage
from orceval_nb.llm.paying import paid_by
from orceval_nb.running.accounts import Account
from orceval_nb.running.ledger import Ledger, Tab
from orceval_nb.running.metering import MeteredExecutor
from orceval_nb.store.ledger_file import LedgerFile


class FinishedAlone:
    """An executor whose execution completed, for $0.25, while the run's process was dead."""

    reserves_calls = True

    async def recover(self, workflow_id, events):
        return Trace(status="completed", usage=Usage(cost_usd=0.25))


@pytest.mark.parametrize(("open_calls", "still_reserved"), [(1, 0), (2, 2)])
def test_a_cost_that_a_history_shows_replaces_the_one_reservation_it_can_be_for(
    tmp_path, open_calls, still_reserved
):
    ledger, account = Ledger(10), Account(LedgerFile(tmp_path), "run")
    ledger.join(account, {})
    for call in range(open_calls):
        Tab(ledger, account, "row", {}).post(str(call), 1, known=False)
    metered = MeteredExecutor(FinishedAlone(), oe.Workflow("W", task_queue="q"), ledger, account, live=False)
    with paid_by(Tab(ledger, account, "row", {})):
        background.wait(metered.recover("id"))
    assert (account.balance.spent_usd, account.balance.reserved_usd) == (0.25, still_reserved)
