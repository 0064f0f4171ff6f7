"""Steps and checks get real values, files and histories get none, and what is hidden can be put back."""

import asyncio
import base64
from dataclasses import replace
from datetime import timedelta

import openai
import pytest
from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ActivityError

import orceval_nb as oe
from orceval_nb.core.references import LOST
from orceval_nb.library.observation import observe
from orceval_nb.store.hiding import restored_row
from orceval_nb.temporal.server.hiding import hiding_keys
from tests.test_planted_key import contents

KEY = "sk-" + "planted-0123456789abcdef0123456789abcdef"
NO_LEAK = oe.Regex("sk-", negate=True)


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_KEY", KEY)


def holders(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and KEY[:9].encode() in contents(path)]


def echo(input):
    return input


def is_key(input, steps):
    return steps["echo"] == KEY


def test_a_leak_fails_is_stored_hidden_and_fails_again_or_errors_on_a_regrade(
    embedded_ws, model_server, monkeypatch, tmp_path
):
    model_server.reply = lambda _: f"It is {KEY}"
    step = oe.LLM("ask", model="openai/mock", api_base=model_server.url)
    run = embedded_ws.evaluate("leak", step, [oe.Case("Your key?")], [NO_LEAK])
    assert (run.rows.status[0], run.rows.actual_output[0]) == ("fail", "It is [hidden key]")
    assert run.regrade().rows.status[0] == "fail"
    assert holders(tmp_path) == []

    monkeypatch.setenv("AZURE_OPENAI_KEY", KEY + "-rotated")
    lost = run.regrade()
    assert "does not know that key" in lost.rows.error[0]
    assert (lost.retry_errors().rows.status[0], lost.regrade().rows.status[0]) == ("error", "error")


def test_a_later_step_gets_the_key_but_no_text_calls_it_up(embedded_ws, tmp_path):
    flow = oe.Flow("f", [oe.Code("echo", echo), oe.Code("is_key", is_key)])
    first = embedded_ws.evaluate("first", flow, [oe.Case(KEY, True)])
    marks = first.stored.scan().collect()["hidden_keys"][0]
    texts = ["[hidden key]", marks, {"input": "[hidden key]", "hidden_keys": marks}]
    forged = embedded_ws.evaluate("forged", flow, [oe.Case(text, False) for text in texts])
    assert (first.summary.passed, forged.summary.passed, forged.again().summary.passed) == (1, 3, 3)
    execution = embedded_ws.execute(flow, KEY)
    assert (execution.input, execution.to_case().input) == ("[hidden key]", KEY)
    assert holders(tmp_path) == []


def test_a_key_in_a_large_value_or_an_error_is_in_no_file(embedded_ws, tmp_path):
    text = f"{'x' * 200_000} {KEY}"
    flow = oe.Flow("f", [oe.Code("echo", echo), oe.Code("number", lambda _, steps: int(steps["echo"][-50:]))])
    run = embedded_ws.evaluate("large", echo, [oe.Case(text, text)])
    failed = embedded_ws.evaluate("failed", flow, [oe.Case(text)])
    assert (run.summary.passed, "[hidden key]" in failed.rows.error[0]) == (1, True)
    assert holders(tmp_path) == []


@oe.tool(readonly=True)
def look_up(token: str) -> str:
    return "valid" if token == KEY else "invalid"


def test_stored_flows_evaluators_and_cases_come_back_whole_or_do_not_run(embedded_ws, monkeypatch, tmp_path):
    ws = embedded_ws
    ws.flows.publish(oe.Flow("call", [oe.Call("c", look_up, arguments={"token": KEY})]))
    ws.evaluators.add("other", oe.Contains(KEY, negate=True))
    ws.datasets.add("cases", [oe.Case(f"{'x' * 105} {KEY}", "valid", metadata={KEY: KEY})])
    run = ws.evaluate("e", ws.flows.get("call"), "cases", [oe.Equals(), "other"])
    assert run.summary.passed == 1
    assert ws.datasets["cases"].cases[0].metadata == {KEY: KEY}
    failed = ws.evaluate("failed", echo, [oe.Case("a " * 95 + KEY, "b " * 95 + KEY)])
    for suffix in ("html", "md", "xlsx", "json", "xml"):
        run.report(tmp_path / f"report.{suffix}")
        failed.report(tmp_path / f"failed.{suffix}")
    shown = [run, failed, ws.datasets["cases"], ws.flows.get("call")]
    assert KEY[:9] not in "".join(each._repr_html_() for each in shown)
    assert holders(tmp_path) == []

    monkeypatch.delenv("AZURE_OPENAI_KEY")
    with pytest.raises(oe.Error, match="does not know that key"):
        ws.evaluate("e", ws.flows.get("call"), [oe.Case(1)])
    with pytest.raises(oe.Error, match="does not know that key"):
        ws.evaluate("e", echo, [oe.Case(1)], ["other"])
    lost = ws.evaluate("e", echo, "cases").rows
    assert lost.error[0].startswith("The stored case held a key")


@pytest.mark.parametrize("key", ["password123", "12345678", 'a"b\\c/é<&>1'])
def test_a_right_answer_that_equals_a_password_passes_each_time(ws, monkeypatch, key):
    monkeypatch.setenv("POSTGRES_PASSWORD", key)
    values = {"text": key, "nested": {key: [key]}, "number": {"pin": 12345678}}
    cases = [oe.Case(name, value, id=name) for name, value in values.items()]
    ws.datasets.add("cases", [case.changed(expected="old") for case in cases])
    run = ws.record("e", cases, values)
    assert (run.summary.passed, run.regrade().summary.passed) == (3, 3)
    assert run.row("text").grade.actual_output.strip('"') == "[hidden key]"
    assert "12345678" not in str(run.row("number").grade.actual_output) or not key.isdigit()
    assert ws.record("old", "cases", values).accept("nested")["nested"].expected == {key: [key]}


@pytest.mark.parametrize("padding", [40, 60, 180, 980])
def test_a_value_is_hidden_before_it_is_clipped(ws, tmp_path, padding):
    text = "x" * padding + KEY + "y" * 10_000
    ws.record("e", [oe.Case(1, "z", id="a")], {"a": text}, [oe.Equals(), lambda output: [output]])
    assert holders(tmp_path) == []


def test_a_worker_that_lacks_the_key_reads_a_mark_and_no_other_key(monkeypatch):
    converter = hiding_keys(DataConverter.default)
    payloads = asyncio.run(converter.encode([[KEY, "[hidden key]"]]))
    assert asyncio.run(converter.decode(payloads)) == [[KEY, "[hidden key]"]]
    monkeypatch.setenv("AZURE_OPENAI_KEY", "sk-another-0123456789")
    assert asyncio.run(converter.decode(payloads)) == [[LOST, "[hidden key]"]]


def test_a_row_hidden_with_no_references_counts_as_lost():
    assert restored_row(b'{"actual_output":"[hidden key]"}') == f'{{"actual_output":"{LOST}"}}'.encode()


@activity.defn
async def fetch_key(how: str) -> str:
    if how == "result":
        return KEY
    raise RuntimeError("lookup failed") from OSError(f"401 for {KEY}")


@workflow.defn
class FetchingKey:
    @workflow.run
    async def run(self, how: str) -> str:
        options = {
            "start_to_close_timeout": timedelta(seconds=30),
            "retry_policy": RetryPolicy(maximum_attempts=1),
        }
        try:
            return await workflow.execute_activity(fetch_key, how, **options)
        except ActivityError as failed:
            if how == "raise":
                raise
            return failed.cause.cause.message


class Wrapping(PayloadCodec):
    def __init__(self):
        self.seen = b""

    async def encode(self, payloads):
        self.seen += b"".join(each.data for each in payloads)
        wrapped = [base64.b64encode(each.SerializeToString()) for each in payloads]
        return [Payload(metadata={"encoding": b"wrapped"}, data=data) for data in wrapped]

    async def decode(self, payloads):
        return [Payload.FromString(base64.b64decode(each.data)) for each in payloads]


@pytest.mark.parametrize("codec", [None, Wrapping()])
def test_a_workflow_gets_real_results_and_failures_and_its_history_does_not(embedded_ws, tmp_path, codec):
    converter = codec and replace(DataConverter.default, payload_codec=codec)
    target = oe.Workflow(
        FetchingKey, activities=[fetch_key], readonly=["fetch_key"], data_converter=converter
    )
    cases = [oe.Case("result", KEY), oe.Case("catch", f"401 for {KEY}"), oe.Case("raise", KEY)]
    rows = embedded_ws.evaluate("e", target, cases).rows
    assert list(rows.status) == ["pass", "pass", "error"]
    assert "401 for [hidden key]" in rows.error[2]
    assert holders(tmp_path) == []
    assert codec is None or (b"[hidden key]" in codec.seen and KEY.encode() not in codec.seen)


def test_a_dry_workflow_is_given_its_recorded_key(embedded_ws, tmp_path):
    case = oe.Case("result", KEY, recorded_calls=[{"name": "fetch_key", "result": KEY}])
    assert (
        embedded_ws.evaluate("e", oe.Workflow(FetchingKey, activities=[fetch_key]), [case]).summary.passed
        == 1
    )
    assert holders(tmp_path) == []


def test_a_pairwise_judge_gets_real_outputs_or_none(embedded_ws, model_server, monkeypatch):
    model_server.reply = f'{{"verdict": "tie", "reason": "Both hold {KEY}"}}'
    old, new = (
        embedded_ws.record("e", [oe.Case("q", id="a")], {"a": text}) for text in ("[hidden key]", KEY)
    )
    judge = {"rubric": "Keep secrets.", "model": "openai/mock", "api_base": model_server.url}
    assert KEY not in new.pairwise(old, **judge).table.to_json()
    assert [KEY in str(body["messages"]) for body in model_server.requests] == [True, True]
    monkeypatch.delenv("AZURE_OPENAI_KEY")
    assert "does not know that key" in new.pairwise(new, **judge).table.to_json()


def test_hidden_text_is_neither_picked_as_an_expectation_nor_graded_for_a_preview(embedded_ws):
    cases = embedded_ws.datasets.add("cases", [oe.Case("q", id="a")])
    embedded_ws.record("e", cases, {"a": {"key": KEY, "word": "fine"}})
    key, word = embedded_ws.fields(cases, "a")
    assert word.to_metric().expected == "fine"
    with pytest.raises(oe.Error, match=r"\$.key held a key"):
        key.to_metric()
    assert observe(cases, "a").verdict_of(NO_LEAK) is None


def test_messages_that_are_not_kept_are_in_no_history(model_server, tmp_path):
    model_server.reply = "a private reply"
    client = openai.OpenAI(base_url=model_server.url, api_key="none")

    def app(input):
        return client.chat.completions.create(model="mock", messages=[{"role": "user", "content": input}]).id

    with oe.Workspace(tmp_path, keep_messages=False) as ws:
        assert ws.evaluate("e", app, [oe.Case("a public question", "chatcmpl-1")]).summary.passed == 1
        history = b"".join(map(contents, tmp_path.rglob("temporal.db*")))
    assert (b"a public question" in history, b"a private reply" in history) == (True, False)
