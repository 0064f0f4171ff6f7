"""The list of work. `tests/running/test_work.py` shows that every kind of work is on it."""

import threading

import pytest

import orceval_nb as oe
from orceval_nb.running.accounts import in_words
from orceval_nb.store.ledger_file import Balance, Charge

CASES = [oe.Case("q", "a", id="one")]


def test_what_ended_stays_until_dismissed_unless_it_was_waited_for_or_deleted(embedded_ws):
    ws = embedded_ws
    ws.record("waited", CASES, {"one": "a"})
    kept, deleted = (ws.record(name, CASES, {"one": "b"}, wait=False).wait() for name in ("kept", "deleted"))
    assert list(ws.work) == [kept, deleted]
    deleted.delete()
    assert repr(ws.work) == "kept v1 finished: 0 of 1 row passed · no cost seen"
    ws.work.dismiss(kept)
    assert list(ws.work) == []


def test_a_run_from_elsewhere_is_listed_and_cannot_be_dismissed_while_it_runs(embedded_ws):
    release = threading.Event()
    held = oe.evaluator(lambda output: release.wait(60))
    run = embedded_ws.record("e", CASES, {"one": "a"}, [held], wait=False)
    with oe.Workspace(embedded_ws.path) as other:
        other.work.refresh()
        other.work.dismiss(run)
        [work] = other.work
        assert (work, work.cancel().status) == (run, "stopped")
    release.set()


@pytest.mark.parametrize(
    ("charges", "words"),
    [
        ([], "no cost seen"),
        ([Charge("", "a", 1, known=True), Charge("", "b", 2)], "$1.00 spent, $2.00 reserved"),
        ([Charge("", "a", 2)], "$2.00 reserved"),
        ([Charge("", "a", 0, known=True, unpriced=("m", 1, 1))], "cost unknown"),
        ([Charge("", "a", 1, known=True), Charge("", "b", 0)], "at least $1.00 spent"),
    ],
)
def test_a_cost_that_is_not_known_is_never_zero(charges, words):
    balance = Balance()
    for charge in charges:
        balance.add(charge)
    assert in_words([balance]) == words
