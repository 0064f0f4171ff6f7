import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from temporalio import workflow

import orceval_nb as oe
from orceval_nb.core.trace import Trace
from orceval_nb.running.writes import shows_a_write, stored_row_may_have_written
from orceval_nb.targets import permissions
from orceval_nb.targets.permissions import about_to_write
from tests.waiting import until

WORKFLOW = oe.Workflow("Refund", task_queue="shop", readonly=["look_up"])


@pytest.mark.parametrize(
    ("status", "call", "wrote"),
    [
        ("completed", {"name": "pay"}, True),
        ("failed", {"name": "pay"}, True),
        ("failed", {"name": "pay", "error": "declined"}, True),
        ("timed_out", {"name": "pay", "error": "cancelled"}, True),
        ("terminated", {"name": "look_up"}, False),
    ],
)
def test_a_tool_that_ran_raised_or_was_cut_off_may_have_written(status, call, wrote):
    assert shows_a_write(Trace(status=status, tool_calls=[call]), WORKFLOW) is wrote


@pytest.mark.parametrize(("flag", "wrote"), [(None, True), (False, False), (True, True)])
def test_only_a_row_without_the_column_is_judged_by_its_error(flag, wrote):
    trace = Trace(status="failed", error="Outcome unknown: it was cut off", may_have_written=flag)
    assert stored_row_may_have_written(trace, WORKFLOW) is wrote


def test_the_words_of_an_error_hold_no_row_back(ws):
    tries = []

    @oe.tool(readonly=True)
    def look_up() -> str:
        tries.append(1)
        if len(tries) == 1:
            raise RuntimeError("lookup outcome unknown")
        return "found"

    run = ws.evaluate("e", oe.Call("look_up", look_up), [oe.Case("a", "found")], live=True)
    assert (run.summary.errors, run.row(run.rows["case_id"][0]).trace.may_have_written) == (1, False)
    assert run.retry_errors().summary.passed == 1


class Shop:
    """A flow that looks an order up and pays it. `fail` and `hang` name the steps that do so."""

    def __init__(self, fail=(), hang=()):
        self.paid, self.fail, self.hang, self.hanging = [], set(fail), set(hang), threading.Event()

        @oe.track(ignore=["fail", "hang"])
        def look_up(input):
            self.reach(f"look up {input}")

        @oe.tool(sample="paid")
        @oe.track(ignore=["fail", "hang"])
        def pay(order: str) -> str:
            self.paid.append(order)
            self.reach(f"pay {order}")
            return "paid"

        self.pay = pay
        steps = [oe.Code("look_up", look_up), oe.Call("pay", pay, arguments={"order": "{{input}}"})]
        self.flow = oe.Flow("shop", steps)

    def reach(self, place):
        if place in self.hang:
            self.hanging.set()
            until(lambda: place not in self.hang)
        if place in self.fail:
            raise TimeoutError(place)

    def run(self, ws, orders, **settings):
        cases = [oe.Case(order, "paid", id=order) for order in orders]
        return ws.evaluate("e", self.flow, cases, live=True, concurrency=1, **settings)


def test_a_tool_that_raised_runs_again_only_when_asked_and_then_once(ws):
    shop = Shop(fail=["pay A"])
    run = shop.run(ws, "A")
    with pytest.warns(UserWarning, match="1 row of e v1 will not run again"):
        retry = run.retry_errors()
    assert (retry, run.retriable, shop.paid) == (run, ([], [], [("A", 1)]), ["A"])
    shop.fail.clear()
    assert (retry.retry_errors(outcome_unknown=True).summary.passed, shop.paid) == (1, ["A", "A"])


@pytest.mark.parametrize("outcome_unknown", [False, True])
def test_a_second_retry_of_one_run_knows_what_the_first_wrote_even_if_that_was_deleted(ws, outcome_unknown):
    shop = Shop(fail=["look up A"])
    run = shop.run(ws, "A")
    shop.fail.clear()
    first = run.retry_errors(outcome_unknown=outcome_unknown)
    assert first.summary.passed == 1
    first.delete()
    with pytest.warns(UserWarning, match="will not run again"):
        second = run.retry_errors()
    assert (shop.paid, second, run.retriable.held_back) == (["A"], run, [("A", 1)])


def test_a_retry_knows_what_was_written_by_one_that_kept_no_record(ws):
    shop = Shop(fail=["look up A"])
    run = shop.run(ws, "A")
    shop.fail.clear()
    manifest = run.retry_errors().stored.folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"retry_of": None}))
    shutil.rmtree(next(ws.path.glob("runs/*/writes-*")))
    assert (run.retry_errors().summary.errors, shop.paid) == (1, ["A"])


def test_two_retries_at_once_write_once(ws):
    shop = Shop(fail=["look up A"])
    run = shop.run(ws, "A")
    shop.fail, shop.hang = set(), {"look up A"}
    retries = [run.retry_errors(wait=False), run.retry_errors(wait=False)]
    shop.hang.clear()
    assert (sorted(retry.wait().summary.passed for retry in retries), shop.paid) == ([0, 1], ["A"])


@pytest.mark.parametrize("journal", [b"", b"\n0 1 1 .\n1 1", b"\0\0 x y ."])
@pytest.mark.parametrize(("hang", "statuses"), [("pay B", "pep"), ("look up B", "ppp")])
def test_a_resume_holds_back_just_the_rows_that_began_to_write_whatever_the_journal_lost(
    ws, journal, hang, statuses
):
    shop = Shop(hang=[hang])
    run = shop.run(ws, "ABC", wait=False)
    shop.hanging.wait()
    run.cancel()
    shop.hang.clear()
    (run.stored.folder / "started").write_bytes(journal)
    assert ("".join(run.resume().rows["status"].str[0]), shop.paid) == (statuses, ["A", "B", "C"])


def test_a_copy_of_the_folder_writes_nothing_unasked_but_a_moved_one_goes_on(ws, tmp_path, temporal_address):
    shop = Shop(hang=["look up A"])
    run = shop.run(ws, "AB", wait=False)
    shop.hanging.wait()
    shutil.copytree(ws.path, tmp_path / "copy")
    run.cancel()
    shop.hang.clear()
    with oe.Workspace(ws.path.rename(tmp_path / "moved"), temporal_address) as moved:
        assert moved.run("e").resume(shop.flow).summary.passed == 2
    with oe.Workspace(tmp_path / "copy") as copy:
        resumed = copy.run("e").resume(shop.flow)
        assert (resumed.summary.errors, shop.paid) == (2, ["A", "B"])
        assert "this folder is a copy" in resumed.row("B").trace.error
        assert resumed.retry_errors(outcome_unknown=True).summary.passed == 2


def test_a_step_that_announces_a_write_is_held_back_and_a_dry_one_is_refused(ws):
    writes = []

    async def app(input):
        about_to_write()
        about_to_write()
        writes.append(input)
        raise TimeoutError

    assert "Only a row of a live run" in ws.evaluate("dry", app, [oe.Case("A")]).rows["error"][0]
    run = ws.evaluate("e", app, [oe.Case("A")], live=True)
    with pytest.warns(UserWarning, match="will not run again"):
        run.retry_errors()
    assert writes == ["A"]


def test_a_step_that_outlives_its_row_may_not_begin_to_write(ws):
    go, refusals = threading.Event(), []

    def app(input):
        go.wait()
        try:
            about_to_write()
        except oe.Error as refusal:
            refusals.append(str(refusal))

    run = ws.evaluate("e", app, [oe.Case("A", id="A")], live=True, timeout=0.2)
    go.set()
    assert until(lambda: refusals) == ["Its row has ended, so it may no longer write."]
    assert run.row("A").trace.may_have_written is False


def test_no_evaluator_or_thread_left_by_a_dry_step_can_write_but_the_users_own_thread_can(ws, monkeypatch):
    # A dry step that another test left hanging would rightly bar every thread.
    monkeypatch.setattr(permissions, "_dry_calls", set())
    shop, ended, tries = Shop(), threading.Event(), []

    def pay_later(order, hops=0):
        ended.wait()
        if hops:
            time.sleep(0.05)
            return threading.Thread(target=pay_later, args=[order, hops - 1]).start()
        try:
            tries.append(shop.pay(order))
        except oe.Error:
            tries.append("refused")

    def step(input):
        pool.submit(pay_later, "in a pool")
        threading.Thread(target=pay_later, args=["in a thread's thread", 2]).start()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        run = ws.evaluate("e", step, [oe.Case("A")], [lambda output: shop.pay("in a check") == "paid"])
        ended.set()
    until(lambda: len(tries) == 2)
    threading.Thread(target=pay_later, args=["my own"]).start()
    until(lambda: len(tries) == 3)
    assert (shop.paid, run.summary.errors) == (["my own"], 1)


@workflow.defn
class Waits:
    @workflow.run
    async def run(self, order: str) -> str:
        await workflow.sleep(60 if workflow.info().workflow_id.endswith("-1") else 0.01)
        return order


@pytest.mark.parametrize(("ending", "status"), [("cancel", "pass"), ("power cut", "error")])
def test_a_live_workflow_runs_again_only_if_a_whole_history_shows_no_write(embedded_ws, ending, status):
    ws = embedded_ws
    run = ws.evaluate("e", oe.Workflow(Waits), [oe.Case("A", "A")], live=True, wait=False)
    until(lambda: len(ws.executions()))
    time.sleep(1)  # For its first workflow task, which could hide a local activity, to end.
    if ending == "power cut":
        psutil.Process(json.loads((ws.path / "temporal/server.json").read_text())["pid"]).kill()
    ws.close()
    assert run.resume().rows["status"].item() == status
    assert ending == "cancel" or "may have lost the end of its history" in run.rows["error"].item()
