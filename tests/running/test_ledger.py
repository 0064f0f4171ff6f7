"""Every paid call is reserved first, and spending ends at most one call over the budget."""

import contextlib
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import openai
import pytest
from temporalio import activity, workflow

import orceval_nb as oe
from orceval_nb.llm.paying import Caller, OverBudget, Quote
from orceval_nb.running.accounts import Account
from orceval_nb.running.ledger import Ledger, Tab
from orceval_nb.store.ledger_file import LedgerFile

DOLLAR = {"prompt_tokens": 1, "completion_tokens": 1000, "total_tokens": 1001}


def cases(count):
    return [oe.Case(f"q{n}", "yes", id=str(n)) for n in range(count)]


@pytest.fixture
def server(ws, model_server):
    """A model whose calls cost $1, which is also what max_tokens=1000 reserves."""
    for model in ("openai/mock", "openai/other"):
        ws.prices.set(model, input=0, output=1000)
    model_server.reply = {"text": "yes", "usage": DOLLAR}
    return model_server


def step(url, **settings):
    return oe.LLM("ask", model="openai/mock", prompt="{{input}}", api_base=url, **settings)


@pytest.fixture
def ask(server):
    client = openai.OpenAI(base_url=server.url, api_key="none")

    def ask(question, model="mock", **settings):
        messages = [{"role": "user", "content": question}]
        reply = client.chat.completions.create(model=model, messages=messages, **settings)
        return reply.choices[0].message.content

    return ask


@pytest.mark.parametrize(
    "reply",
    [{"body": {"choices": []}}, {"text": "x", "finish_reason": "length", "usage": None}, {"status": 500}],
    ids=["no choices", "no usage", "server error"],
)
def test_a_call_of_unknown_cost_keeps_its_reservation(ws, server, reply):
    server.reply = reply
    run = ws.evaluate("e", step(server.url, max_tokens=1000), cases(20), budget_usd=2)
    assert (run.status, len(server.requests), run.spent_usd, run.reserved_usd) == ("stopped", 2, 0, 2)
    assert "reserved for calls whose cost is not known" in run.reason


def test_a_call_that_cannot_have_been_billed_does_not(ws, server, ask):
    for target in (step(server.url), ask):
        server.script([{"status": 429}])
        run = ws.evaluate("e", target, cases(2), budget_usd=2)
        assert (run.status, run.spent_usd, run.reserved_usd) == ("done", 2, 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        run = ws.evaluate("e", step(url), cases(1), budget_usd=2)
    assert (run.status, run.summary.errors, run.reserved_usd) == ("done", 1, 0)


def test_a_cheap_first_row_lets_no_wave_through_and_slowness_is_said_once(ws, server, capsys):
    server.reply |= {"delay": 0.1}
    server.script([{"text": "yes", "usage": {"prompt_tokens": 1, "completion_tokens": 1}}])
    run = ws.evaluate("e", step(server.url), cases(40), budget_usd=2)
    assert (run.spent_usd, run.summary.total, len(server.requests)) == (pytest.approx(2.001), 3, 3)
    assert capsys.readouterr().err.count("max_tokens") == 1


def test_calls_go_at_once_where_the_budget_covers_them(ws, server, capsys):
    server.reply |= {"delay": 1}
    run = ws.evaluate("e", step(server.url, max_tokens=1000), cases(4), budget_usd=100)
    assert (run.spent_usd, server.peak_in_flight > 1, capsys.readouterr().err) == (4, True, "")


def test_an_app_that_swallows_a_refusal_gets_no_row_until_a_resume(ws, server, ask):
    def app(question):
        for _ in range(2):
            with contextlib.suppress(openai.BadRequestError):
                ask(question)
        return "yes"

    run = ws.evaluate("e", app, cases(8), budget_usd=3)
    assert (run.status, run.summary.total, run.spent_usd, len(server.requests)) == ("stopped", 1, 3, 3)
    run.resume(budget_usd=None)
    assert (run.summary.passed, run.summary.cost_usd, run.spent_usd, len(server.requests)) == (8, 16, 17, 17)


def test_a_live_row_that_is_cut_off_after_a_write_does_not_write_again(ws, server):
    paid = []

    @oe.tool
    def pay() -> None:
        paid.append(1)

    flow = oe.Flow("f", [step(server.url), oe.Call("pay", pay), step(server.url).changed(name="b", id="b")])
    run = ws.evaluate("e", flow, cases(1), live=True, budget_usd=1)
    assert (run.status, run.summary.total) == ("stopped", 0)
    assert "outcome unknown" in run.resume(budget_usd=9).rows["error"][0]
    assert paid == [1]


def test_waiting_for_money_is_neither_work_nor_timed(ws, server, ask):
    ask("warm up")
    barrier = threading.Barrier(5)

    def app(question):
        if question == "q0":
            return ask(question, max_tokens=1000)
        barrier.wait(30)
        return ask(question)

    server.reply |= {"delay": 1}
    run = ws.evaluate("e", app, cases(6), budget_usd=10, timeout=4)
    assert (run.summary.passed, server.peak_in_flight) == (6, 1)
    assert run.rows["wait_ms"].max() > 3000


def test_a_rows_threads_reserve_too(ws, server, ask):
    def app(question):
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(lambda _: ask(question, max_tokens=1000), range(8)))

    run = ws.evaluate("e", app, cases(4), budget_usd=2.5)
    assert (run.summary.total, run.spent_usd, len(server.requests)) == (0, 3, 3)


def test_a_model_with_no_price_stops_the_run_by_name(ws, server, ask):
    def app(question):
        return ask(question, "secret-sauce")

    run = ws.evaluate("e", app, cases(3), budget_usd=5)
    assert (run.status, server.requests, "'secret-sauce'" in run.reason) == ("stopped", [], True)


def test_a_resume_that_adds_a_budget_costs_the_calls_that_had_no_price(ws, server):
    server.script([server.reply, {"status": 401}])
    with pytest.raises(oe.Error, match="key"):
        ws.evaluate("e", step(server.url), cases(5), models="openai/new", concurrency=1)
    ws.prices.set("openai/new", input=0, output=1000)
    run = ws.run("e").resume(budget_usd=2)
    assert (run.summary.total, run.spent_usd) == (2, 2)


@workflow.defn
class Child:
    @workflow.run
    async def run(self, question: str) -> str:
        return await workflow.execute_activity("twice", question, start_to_close_timeout=timedelta(minutes=1))


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, question: str) -> str:
        return await workflow.execute_child_workflow(Child.run, question)


def test_the_activities_of_a_workflows_children_reserve_too(ws, server, ask):
    @activity.defn
    def twice(question: str) -> str:
        return ask(question) and ask(question)

    target = oe.Workflow(Parent, workflows=[Child], activities=[twice], readonly=["twice"])
    run = ws.evaluate("e", target, cases(3), budget_usd=3)
    assert (run.status, run.summary.total, run.spent_usd, len(server.requests)) == ("stopped", 1, 3, 3)
    assert run.resume(budget_usd=7).summary.passed == 3


def test_a_studys_runs_and_retries_draw_on_one_ledger(ws, server):
    models, target = ["openai/mock", "openai/other"], step(server.url, max_tokens=1000)
    server.script([{"status": 400}] * 3)
    study = ws.study("s", target, cases(5), models=models, budget_usd=4, concurrency=1)
    alone = oe.Workspace(ws.path).run(study.runs[0].name, 1).resume()
    assert (alone.status, study.spent_usd) == ("stopped", 4)
    assert (study.resume(budget_usd=8).status, study.spent_usd) == ("done", 7)
    study.retry_errors()
    assert (study.status, study.spent_usd, sum(run.summary.total for run in study.runs)) == ("stopped", 8, 10)
    assert study.resume().spent_usd == 8
    assert (study.resume(budget_usd=10).status, sum(run.summary.passed for run in study.runs)) == ("done", 10)


def test_a_study_with_no_ledger_starts_from_its_rows(ws, server):
    models = ["openai/mock", "openai/other"]
    study = ws.study("s", step(server.url), cases(4), models=models, budget_usd=4)
    name = study.runs[0].name
    shutil.rmtree(ws.path / "ledgers")
    reopened = oe.Workspace(ws.path)
    assert reopened.open_study("s").spent_usd == 4
    reopened.run(name, 1).resume(budget_usd=5)
    assert (reopened.open_study("s").spent_usd, len(server.requests)) == (5, 5)


def test_a_kill_forgets_no_reservation_even_with_no_budget(ws, server):
    script = f"""
import orceval_nb as oe
ask = oe.LLM("ask", model="openai/mock", prompt="{{{{input}}}}", api_base={server.url!r}, max_tokens=1000)
oe.Workspace({str(ws.path)!r}).evaluate("e", ask, [oe.Case(n) for n in range(5)], concurrency=1)
"""
    server.script([server.reply, lambda body: child.kill() or server.reply])
    with subprocess.Popen([sys.executable, "-c", script]) as child:
        child.wait()
    run = ws.run("e")
    assert (run.spent_usd, run.reserved_usd) == (1, 1)
    assert (run.resume(budget_usd=3).spent_usd, len(server.requests)) == (2, 3)


def test_a_swapped_call_reserves_at_its_new_models_price(ws, server, ask):
    ws.prices.set("openai/other", input=0, output=2000)
    run = ws.evaluate("e", ask, cases(4), models={"mock": "openai/other"}, budget_usd=3)
    assert (run.status, run.spent_usd, [each["model"] for each in server.requests]) == (
        "stopped",
        4,
        ["other"] * 2,
    )


def test_two_rows_do_not_wait_for_each_others_open_streams(tmp_path):
    ledger, account, dollar = Ledger(2), Account(LedgerFile(tmp_path), "run"), Quote("m", 1, 1, 1.0)
    ledger.join(account, {})
    ledger.admit(tab := Tab(ledger, account, "row", {}))
    asked = [tab.reserve(dollar, Caller(thread)) for thread in "abab"]
    assert [isinstance(each.exception(0), OverBudget) for each in asked] == [False, False, True, True]


def test_two_processes_on_one_ledger_share_its_budget(tmp_path):
    script = f"""
import contextlib, sys
from pathlib import Path
from orceval_nb.llm.paying import Caller, OverBudget, Quote
from orceval_nb.running.accounts import Account
from orceval_nb.running.ledger import Ledger, Tab
from orceval_nb.store.ledger_file import LedgerFile
ledger, account = Ledger(200), Account(LedgerFile(Path({str(tmp_path)!r})), sys.argv[1])
ledger.join(account, {{}})
ledger.admit(tab := Tab(ledger, account, "row", {{}}))
print(flush=True), input()
with contextlib.suppress(OverBudget):
    while tab.reserve(Quote("m", 1, 1, 1.0), Caller("main")).result():
        pass
print(tab.calls)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", script, name], **pipes) for name in "ab"]
    assert [each.stdout.readline() for each in both] == ["\n", "\n"]
    for each in both:
        print(file=each.stdin, flush=True)
    assert sum(int(each.communicate()[0]) for each in both) == 200
