"""A budget holds on a user's own worker."""

import os
import signal
import subprocess
import sys
import uuid
from datetime import timedelta

import pytest
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.llm.paying import Caller
from orceval_nb.temporal import reserving
from orceval_nb.temporal.executor import Options
from orceval_nb.temporal.workflows import executor, plugin
from tests.temporal.workflows import spender
from tests.waiting import until


@pytest.fixture(scope="module")
def queue(temporal_address):
    command = [sys.executable, spender.__file__, temporal_address, name := uuid.uuid4().hex]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as worker:
        try:
            assert worker.stdout.readline().strip() == b"ready"
            yield name
        finally:
            os.killpg(worker.pid, signal.SIGKILL)  # With its pool.


def costing(dollars):
    return {"text": "yes", "usage": {"prompt_tokens": 1, "completion_tokens": int(1000 * dollars)}}


@pytest.fixture
def model(ws, model_server):
    """Each call reserves $1 and costs that, but for the first, which is cheap and so lets many rows start."""
    ws.prices.set("openai/mock", input=0, output=1000)
    model_server.reply = costing(1) | {"delay": 0.1}
    model_server.script([costing(0.001)])
    return model_server


def evaluate(ws, queue, model, ways, **settings):
    url = f"{model.url}/chat/completions"
    cases = [oe.Case([url, how], "yes", id=str(n)) for n, how in enumerate(ways)]
    target = oe.Workflow("Spend", task_queue=queue, readonly=spender.ACTIVITIES, unpack=True)
    return ws.evaluate("e", target, cases, concurrency=8, **settings)


def in_production(address, queue, model, how):
    """The result of an ordinary execution, and whether its history names a ledger."""

    async def execute():
        client, url = await Client.connect(address), f"{model.url}/chat/completions"
        handle = await client.start_workflow("Spend", args=[url, how], id=uuid.uuid4().hex, task_queue=queue)
        return await handle.result(), "orceval-ledger" in (await handle.fetch_history()).to_json()

    return background.wait(execute())


@pytest.mark.parametrize(
    ("suffix", "live", "ways"),
    [
        ("", False, ["awaits", "in_a_thread", "blocks", "local", "child", "continued"]),
        ("-sandboxed", True, ["awaits", "in_a_thread"] * 2),
    ],
)
def test_with_the_plugin_spending_ends_one_call_over_and_the_rest_resumes(
    ws, queue, model, capsys, suffix, live, ways
):
    run = evaluate(ws, queue + suffix, model, ways, budget_usd=2, live=live)
    assert (run.status, len(model.requests)) == ("stopped", 3)
    assert (run.spent_usd, run.reserved_usd) == (pytest.approx(2.001), 0)
    assert (run.summary.total, run.summary.passed) == (3, 3)
    run = run.resume(budget_usd=100)
    assert (run.status, run.summary.passed, len(model.requests)) == ("done", len(ways), len(ways))
    assert (run.spent_usd, run.reserved_usd) == (pytest.approx(len(ways) - 0.999), 0)
    assert "one row at a time" not in capsys.readouterr().err


def test_a_call_waits_for_the_money_that_another_of_its_activity_has_reserved(ws, queue, model, capsys):
    model.reply, ways = costing(0.001) | {"delay": 0.1}, ["together", "twice", "activities", "child"]
    run = evaluate(ws, queue, model, ways, budget_usd=0.5, live=True)
    assert (run.status, run.summary.passed, run.spent_usd) == ("done", 4, pytest.approx(0.006))
    assert (model.peak_in_flight, "one row at a time" in capsys.readouterr().err) == (1, False)


@pytest.mark.parametrize(
    ("suffix", "how", "why"),
    [("-plain", "awaits", "Add oe.Plugin() to the worker"), ("", "plain", "no call had reserved")],
)
def test_rows_that_cannot_reserve_go_one_at_a_time(ws, queue, model, capsys, suffix, how, why):
    run = evaluate(ws, queue + suffix, model, [how] * 6, budget_usd=2, live=True)
    assert (run.status, run.summary.passed, len(model.requests), model.peak_in_flight) == ("stopped", 3, 3, 1)
    assert (run.spent_usd, run.reserved_usd) == (pytest.approx(2.001), 0)
    assert capsys.readouterr().err.count(why) == 1


@pytest.mark.parametrize("how", ["flaky", "mixed"])
def test_a_call_that_no_result_reports_is_in_its_rows_cost_and_hides_no_other(ws, queue, model, how):
    model.script([])
    run = evaluate(ws, queue, model, [how] * 3, budget_usd=2, live=True)
    assert (run.status, len(model.requests), run.spent_usd, list(run.rows.cost_usd)) == ("stopped", 2, 2, [2])


def test_a_result_that_leaves_out_cached_tokens_adds_no_cost(ws, queue, model, capsys):
    ws.prices.set("openai/mock", input=1000, cached_input=100, output=0)
    usage = {"prompt_tokens": 10, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 10}}
    model.script([{"text": "yes", "usage": usage}])
    run = evaluate(ws, queue, model, ["brief"], budget_usd=2)
    assert [run.spent_usd, run.summary.cost_usd] == pytest.approx([0.001, 0.001])
    assert "one row at a time" not in capsys.readouterr().err


def test_without_the_plugin_an_attempt_that_gave_no_result_is_not_free(ws, queue, model):
    model.script([])
    run = evaluate(ws, f"{queue}-plain", model, ["flaky"] * 3, budget_usd=2, live=True)
    assert (run.status, len(model.requests), run.spent_usd, run.reserved_usd) == ("stopped", 2, 1, 1)
    assert (run.summary.cost_usd, run.summary.known_cost_usd) == (None, 1)
    run = evaluate(ws, f"{queue}-plain", model, ["fails"] * 5, budget_usd=2, live=True)
    assert (run.status, run.summary.errors) == ("stopped", 3)


def test_a_call_of_unknown_cost_beside_a_reserved_one_stops_the_run(ws, queue, model):
    run = evaluate(ws, queue, model, ["unlisted"] * 3, budget_usd=50, live=True)
    assert (run.status, len(model.requests), run.summary.cost_usd) == ("stopped", 2, None)


def test_a_stopped_row_whose_activity_cannot_reserve_keeps_a_reservation(ws, queue, model):
    model.script([costing(1), costing(1) | {"delay": 30}])
    run = evaluate(ws, queue, model, ["plain"] * 2, budget_usd=5, live=True, wait=False)
    until(lambda: len(model.requests) == 2)
    run.cancel()
    run.wait()
    assert (run.spent_usd, run.reserved_usd) == (1, 1)


def test_a_fallback_after_a_wait_for_money_is_neither_graded_nor_recovered(ws, queue, model):
    model.reply = costing(0.001)
    model.script([costing(0.001) | {"delay": 2.2}])
    run = evaluate(ws, queue, model, ["hurried"], budget_usd=0.5)
    assert (run.summary.errors, "had waited for money" in run.rows.error[0]) == (1, True)
    later = background.wait(ws._context.engine.prepare(oe.Workflow("Spend", task_queue=queue), Options()))
    assert background.wait(later.recover(run.rows.workflow_id[0])) is None


def test_a_pool_that_forks_during_a_row_still_serves_production(ws, queue, model, temporal_address):
    run = evaluate(ws, queue, model, ["forks"], budget_usd=2, live=True)
    assert (run.summary.passed, run.spent_usd) == (1, pytest.approx(0.001))
    assert in_production(temporal_address, queue, model, "forks") == ("yes", False)


@pytest.mark.parametrize(("suffix", "budget"), [("-plain", None), ("", 5)])
def test_a_ceiling_on_a_retried_step_does_not_pass_by_its_last_attempt(ws, queue, model, suffix, budget):
    model.script([])
    ceiling = oe.MaxCost(1.5, step="flaky")
    run = evaluate(ws, queue + suffix, model, ["flaky"], evaluators=[ceiling], budget_usd=budget, live=True)
    assert (len(model.requests), list(run.rows.status)) == (2, ["error"])
    assert run.steps.cost_usd.isna().all()


def test_nor_does_a_row_whose_other_activity_is_seen_here(ws, queue, model):
    model.script([])
    target = oe.Workflow(spender.Spend, activities=[spender.awaits], unpack=True)
    case = oe.Case([f"{model.url}/chat/completions", f"here and on {queue}-plain"])
    run = ws.evaluate("e", target, [case], [oe.MaxCost(2.5)], live=True)
    assert (len(model.requests), list(run.rows.status), run.summary.known_cost_usd) == (3, ["error"], 2)


@pytest.fixture
def worker_here(temporal_address):
    """Starts a worker with the plugin in this process, where it can be patched, and gives its queue."""
    workers = []

    async def serve():
        client = await Client.connect(temporal_address)
        parts = {"workflows": [spender.Spend], "activities": [spender.awaits], "plugins": [oe.Plugin()]}
        light = {"workflow_runner": UnsandboxedWorkflowRunner(), "build_id": "1"}
        workers.append(await Worker(client, task_queue=uuid.uuid4().hex, **parts, **light).__aenter__())
        return workers[-1].task_queue

    yield lambda: background.wait(serve())
    for worker in workers:
        background.wait(worker.shutdown())


def test_an_older_plugin_is_taken_for_none(ws, worker_here, model, monkeypatch, capsys):
    monkeypatch.setattr(plugin, "REVISION", 2)
    run = evaluate(ws, worker_here(), model, ["awaits"], budget_usd=2, live=True)
    assert (run.summary.passed, run.spent_usd) == (1, pytest.approx(0.001))
    assert "from this release" in capsys.readouterr().err


def test_with_no_answer_from_the_ledger_nothing_is_spent_and_no_fallback_is_graded(
    ws, worker_here, model, monkeypatch
):
    address = executor.LedgerAddress
    monkeypatch.setattr(executor, "LedgerAddress", lambda _, *rest: address("nobody's", *rest))
    monkeypatch.setattr(reserving, "_SILENCE", timedelta(seconds=1))
    run = evaluate(ws, worker_here(), model, ["awaits"], budget_usd=2)
    assert (run.summary.errors, run.summary.total, model.requests) == (1, 1, [])
    assert "does not answer" in run.rows.error[0]


def test_production_goes_on_while_a_budget_is_used_up(ws, queue, model, temporal_address):
    model.script([costing(1) | {"delay": 0.2}])
    run = evaluate(ws, queue, model, ["awaits"] * 2, budget_usd=1, wait=False)
    until(lambda: model.requests)
    assert in_production(temporal_address, queue, model, "awaits") == ("yes", False)
    run.wait()
    assert (run.status, run.spent_usd, len(model.requests)) == ("stopped", 1, 2)


def test_a_retry_does_not_wait_for_the_call_of_an_attempt_that_died():
    dead = Caller("worker 1", None, "run/1", "first")
    others = [Caller("worker 2", None, "run/1", "second"), Caller("worker 2", None, "run/2", "other")]
    assert [caller.can_wait_for(dead) for caller in others] == [False, True]


def test_only_the_time_with_no_call_on_its_way_is_taken_from_latency():
    assert reserving._only_waiting([(0, 1, 5), (0, 2, 3), (4, 7, 8)]) == 1 + 2
