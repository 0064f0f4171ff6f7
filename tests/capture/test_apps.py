"""What a row's code asks of a model is recorded on that row, as the server saw it."""

import asyncio
import json
import os
import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import openai
import pytest
from temporalio import activity, workflow

import orceval_nb as oe
from orceval_nb.capture import missed
from orceval_nb.core.trace import Usage
from orceval_nb.views.runs import kind_of
from tests.capture import apps

ORDERS = [f"order-{number:02}" for number in range(16)]


def order_in(served):
    return re.search(r"order-\d+", json.dumps(served.body))[0]


def look_up_then_answer(served):
    order = order_in(served)
    if served.has_results:
        return {"text": f"{order} is on its way", "gzip": not served.stream}
    return {"tool_calls": [{"name": "lookup", "arguments": {"order": order}}], "delay": 0.02}


def cost(log):
    return sum(served.prompt_tokens * 2 + served.completion_tokens * 10 for served in log) / 1e6


def cases(count=16):
    return [oe.Case(order, id=order) for order in ORDERS[:count]]


@pytest.fixture(autouse=True)
def _priced(ws):
    ws.prices.set(apps.MODEL, input=2, output=10)


@pytest.fixture
def ask(provider):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=apps.KEY)

    def ask(question, **settings):
        return client.chat.completions.create(model=apps.MODEL, messages=[apps.user(question)], **settings)

    return ask


@pytest.mark.parametrize("make", apps.APPS)
def test_tokens_cost_and_tool_calls_equal_the_servers_log(ws, provider, make):
    provider.reply, count = look_up_then_answer, apps.rows_for(make)
    app, orders = oe.App(apps.plain_and_streamed(make, provider.url), ["lookup"]), ORDERS[:count]
    run = ws.evaluate("e", app, cases(count), [oe.Calls(forbidden=["lookup"])], concurrency=16)

    rows, calls, model_calls = run.rows, run.tool_calls, run.model_calls
    assert list(rows["actual_output"]) == [f"{order} is on its way" for order in orders], rows["error"][0]
    assert set(rows["status"]) == {"fail"}
    for row in rows.itertuples():
        log = [served for served in provider.log if order_in(served) == row.case_id]
        assert row.prompt_tokens == sum(served.prompt_tokens for served in log)
        assert row.completion_tokens == sum(served.completion_tokens for served in log)
        assert row.cost_usd == pytest.approx(cost(log))
    assert [(call.case_id, call.name, json.loads(call.arguments)) for call in calls.itertuples()] == [
        (order, "lookup", {"order": order}) for order in orders
    ]
    assert all(f"{call.case_id} has shipped" in call.result for call in calls.itertuples())
    assert len(model_calls) == len(provider.log) == 2 * count
    assert json.loads(model_calls["messages"][0])[-1] == apps.user("order-00")
    assert json.loads(model_calls["reply"][1])["content"] == "order-00 is on its way"
    assert apps.KEY not in run.scan().collect().write_json()


def test_pools_threads_and_gather_keep_each_call_on_its_own_row(ws, provider, ask):
    shared = ThreadPoolExecutor(3)

    async def app(order):
        thread = threading.Thread(target=ask, args=[order])
        thread.start()
        await asyncio.gather(asyncio.wrap_future(shared.submit(ask, order)), asyncio.to_thread(ask, order))
        await asyncio.to_thread(thread.join)

    run = ws.evaluate("e", app, cases(8))
    shared.submit(ask, "outside").result()
    seen = [(call.case_id, json.loads(call.messages)[0]["content"]) for call in run.model_calls.itertuples()]
    assert seen == [(order, order) for order in ORDERS[:8] for _ in range(3)]


def test_a_thread_that_serves_every_row_gives_none_of_them_anothers_call(ws, ask):
    jobs = queue.Queue()

    def serve():
        while job := jobs.get():
            job[1].put(ask(job[0]))

    def app(order):
        if order == "order-00":
            threading.Thread(target=serve, daemon=True).start()
        jobs.put((order, done := queue.Queue()))
        done.get()

    run = ws.evaluate("e", app, cases(4), [oe.Calls(forbidden=["refund"])])
    jobs.put(None)
    assert run.model_calls["messages"].isna().all()
    assert (run.summary.cost_usd, set(run.rows["status"])) == (None, {"error"})


def test_a_stream_arrives_as_it_is_sent_and_without_usage_its_cost_is_unknown(ws, provider, ask):
    provider.reply = {"text": "hello", "hold": (hold := threading.Event())}

    def app(order):
        text = ""
        for chunk in ask(order, stream=True):
            hold.set()
            text += chunk.choices[0].delta.content or ""
        return text

    execution = ws.execute(app, "order-00", timeout=30)
    [call] = execution.model_calls
    assert (execution.output, call.reply["content"], execution.cost_usd) == ("hello", "hello", None)
    assert execution.usage is not None


def test_code_steps_own_steps_judges_and_evaluators_share_one_record(ws, provider, ask):
    provider.reply = '{"verdict": "pass"}'
    own = {"model": f"openai/{apps.MODEL}", "api_base": f"{provider.url}/v1", "api_key": apps.KEY}
    flow = oe.Flow(
        name="f",
        steps=[oe.Code(name="draft", fn=lambda order: ask(order).id), oe.LLM(name="say", prompt="hi", **own)],
    )

    def second_opinion(output):
        return bool(ask("well?"))

    run = ws.evaluate("e", flow, cases(1), [oe.Judge("Is it polite?", name="judge", **own), second_opinion])
    calls = run.model_calls_pl
    assert calls.select("step", "evaluator").rows() == [
        ("draft", None),
        ("say", None),
        (None, "judge"),
        (None, "second_opinion"),
    ]
    assert json.loads(calls["messages"][1]) == [apps.user("hi")]
    assert run.rows["cost_usd"][0] == pytest.approx(cost(provider.log[:2]))
    assert run.rows["judge_cost_usd"][0] == pytest.approx(cost(provider.log[2:]))
    assert list(ws.sql("SELECT messages FROM model_calls ORDER BY call_number")["messages"]) == list(
        calls["messages"]
    )


def test_a_long_chat_is_stored_once_and_read_whole(ws, provider):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=apps.KEY)

    def app(order):
        chat = []
        for turn in range(6):
            chat.append(apps.user(f"turn {turn}"))
            client.chat.completions.create(model=apps.MODEL, messages=[apps.user(f"time {turn}"), *chat])

    run = ws.evaluate("e", app, cases(1))
    sent = [served.body["messages"] for served in provider.log]
    assert [json.loads(text) for text in run.model_calls["messages"]] == sent
    assert [json.loads(text) for text in ws.sql("FROM model_calls ORDER BY call_number")["messages"]] == sent
    assert [len(call["new_messages"]) for call in run.scan().collect()["model_calls"][0]] == [2] * 6


def test_a_workspace_can_keep_no_messages(tmp_path, temporal_address, provider, ask):
    provider.reply = "private reply"
    with oe.Workspace(tmp_path / "quiet", temporal_address, keep_messages=False) as quiet:
        run = quiet.evaluate(
            "e", lambda _: ask("private").id, cases(1), [lambda output: bool(ask("private"))]
        )
        assert list(run.model_calls["prompt_tokens"]) == [served.prompt_tokens for served in provider.log]
        assert "private" not in run.scan().select("model_calls").collect().write_json()
        assert quiet.sql("FROM model_calls")["messages"].isna().all()


def test_an_sdks_retry_is_recorded_and_is_waiting_that_no_timeout_counts(ws, provider, ask):
    refusal = {"status": 429, "headers": {"retry-after": "3"}, "text": f"slow down, {apps.KEY}"}
    provider.reply = lambda served: refusal if len(provider.log) == 2 else "ok"
    ask("warm up")
    execution = ws.execute(lambda order: ask(order).id, "order-00", timeout=2)
    assert (execution.status, [call.error for call in execution.model_calls]) == (
        "completed",
        ["HTTP 429", None],
    )
    assert execution.wait_ms >= 3000
    assert execution.cost_usd == pytest.approx(cost(provider.log[2:]))


def test_rows_that_raise_or_time_out_keep_their_calls(ws, provider, ask):
    provider.reply = lambda served: {"text": "ok", "delay": 30 if "hang" in json.dumps(served.body) else 0}
    ask("warm up")
    raised = ws.execute(lambda order: ask(order).nothing, "order-00")
    assert (raised.status, raised.cost_usd) == ("failed", pytest.approx(cost(provider.log[1:])))
    late = ws.execute(lambda order: [ask(order).id, ask("hang").id], "order-00", timeout=2)
    assert (late.status, late.cost_usd) == ("timed_out", None)
    assert [call.cost_usd is None for call in late.model_calls] == [False, True]


def test_hosted_calls_count_and_output_tools_do_not(ws, provider):
    item = {
        "type": "mcp_call",
        "id": "m",
        "server_label": "s",
        "name": "refund",
        "arguments": "{}",
        "output": "paid",
    }
    provider.reply = {"text": "done", "items": [item]}
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=apps.KEY)
    [call] = ws.execute(
        lambda order: client.responses.create(model=apps.MODEL, input=order).id, "x"
    ).tool_calls
    assert (call["name"], call["result"]) == ("refund", "paid")

    provider.reply = {"tool_calls": [{"name": "final_result", "arguments": {"response": 7}}]}
    execution = ws.execute(apps.pydantic_agent(provider.url, False, output_type=int), "x")
    assert (execution.output, execution.tool_calls) == (7, [])


def test_what_cannot_be_seen_passes_no_check_of_calls_and_keeps_no_budget(ws, provider):
    url = provider.url

    def app(order):
        apps.with_http_client(url, {"model": apps.MODEL, "messages": [apps.user(order)]})

    run = ws.evaluate("e", app, cases(), [oe.Calls(forbidden=["refund"])], budget_usd=5)
    assert (run.status, set(run.rows["status"])) == ("stopped", {"error"})
    assert "nothing to count" in run.reason
    assert kind_of(run.stored) == "dry run: nothing held back"


def test_a_call_that_is_not_seen_beside_one_that_is_leaves_the_row_unknown(ws, provider, ask):
    url = provider.url

    def app(order):
        ask(order)
        chat = {"model": apps.MODEL, "messages": [apps.user(order)]}
        if order == "order-00":
            apps.with_http_client(url, chat)
        elif order == "order-01":
            asyncio.run(apps.with_a_socket(url, chat))
        else:
            apps.with_http_client(url, {"text": "This is for a person."}, "/v1/messages")

    provider.reply = lambda served: "ok" if "model" in served.body else {"status": 404}
    run = ws.evaluate("e", app, cases(3), [oe.Calls(forbidden=["refund"])])
    assert list(run.rows["status"]) == ["error", "error", "pass"]
    assert list(run.rows["cost_usd"].isna()) == [True, True, False]
    assert list(run.model_calls["error"].dropna()) == ["a model was called by a client that is not seen"] * 2


def test_a_budget_counts_a_functions_calls(ws, provider, ask):
    ask("warm up")
    run = ws.evaluate("e", lambda order: ask(order).id, cases(), budget_usd=1e-9)
    assert (run.status, run.spent_usd) == ("stopped", pytest.approx(cost(provider.log[1:])))
    assert "is spent of a budget" in run.reason


@workflow.defn
class TwoCalls:
    @workflow.run
    async def run(self, order: str) -> None:
        for name in ("reporting", "silent"):
            await workflow.execute_activity(name, order, start_to_close_timeout=timedelta(seconds=60))


def test_a_workflows_activities_are_seen_and_not_counted_twice(ws, provider, ask):
    @activity.defn
    def reporting(order: str) -> dict:
        return ask(order).to_dict()

    @activity.defn
    def silent(order: str) -> str:
        return ask(order).id

    provider.reply = look_up_then_answer
    target = oe.Workflow(TwoCalls, activities=[reporting, silent], readonly=["reporting", "silent"])
    execution = ws.execute(target, "order-00")
    assert [call.step for call in execution.model_calls] == ["reporting", "silent"]
    assert execution.cost_usd == pytest.approx(cost(provider.log))
    assert [call["name"] for call in execution.tool_calls] == ["lookup", "silent", "lookup"]


def test_an_activity_that_returns_its_last_reply_hides_nothing_that_came_before(ws, provider, ask):
    @activity.defn
    def reporting(first: str) -> dict:
        if first == "local":
            missed.note(missed.Unread(usage=Usage(cost_usd=0.0)), can_call_tools=False)
            return {"model": apps.MODEL, "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
        if first == "retold":
            return {"content": [{"type": "text", "text": "Done"}], "usage": ask("refund").usage.to_dict()}
        os.system("true || ./agent") if first == "process" else ask(first)
        return ask("lookup").to_dict()

    @activity.defn
    def silent(_: str) -> None: ...

    def asked_for(served):
        return {"tool_calls": [{"name": served.body["messages"][0]["content"], "arguments": {}}]}

    provider.reply = asked_for
    target = oe.Workflow(TwoCalls, activities=[reporting, silent], readonly=["reporting", "silent"])
    given = [oe.Case(each, id=each) for each in ("local", "process", "refund", "retold")]
    run = ws.evaluate("e", target, given, [oe.Calls(forbidden=["refund"])])
    assert (list(run.rows["status"]), run.rows["prompt_tokens"][0]) == (["pass", "error", "fail", "fail"], 5)
    assert [call["name"] for call in run.execution("refund").tool_calls] == ["refund", "lookup", "silent"]
