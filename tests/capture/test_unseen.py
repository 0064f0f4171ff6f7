"""A model call that cannot be read is noticed, so that its row is unknown."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import grpc
import openai
import pytest
from websockets.sync.client import connect
from websockets.sync.server import serve

import orceval_nb as oe
from orceval_nb import llm
from orceval_nb.capture.patching import Recording, install
from tests.capture import apps

PYTHON = [sys.executable, "-S", "-c", "pass"]


def is_unknown(work):
    with Recording(recorder := llm.recorder({})):
        work()
    return recorder.close().tool_calls is None


def in_threads():
    with ThreadPool(1) as pool:
        pool.map(abs, [1])


@pytest.mark.parametrize(
    ("work", "unknown"),
    [
        (lambda: subprocess.run(PYTHON, check=True), True),
        (lambda: subprocess.run(args=["sh", "-c", "true || curl"], check=True), True),
        (lambda: os.system("true || ./agent"), True),
        (lambda: subprocess.run(["echo", "python"], check=True), False),
        (in_threads, False),
    ],
)
def test_a_process_counts_if_it_could_call_a_model(work, unknown):
    assert is_unknown(work) is unknown


def test_work_for_a_pool_of_processes_counts():
    (pool := ProcessPoolExecutor(1)).shutdown()  # So that the test starts no process.

    def submit():
        with pytest.raises(RuntimeError, match="after shutdown"):
            pool.submit(abs, 1)

    assert is_unknown(submit)


def test_a_process_beside_a_call_that_is_seen_passes_no_check_of_calls_until_it_is_trusted(ws, provider):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=apps.KEY)

    def app(is_trusted):
        if is_trusted:
            oe.trust_subprocesses()
        subprocess.run(PYTHON, check=True)
        return client.chat.completions.create(model=apps.MODEL, messages=[apps.user("Hi")]).id

    provider.reply = "ok"
    ws.prices.set(apps.MODEL, input=2, output=10)
    rows = ws.evaluate("e", app, [oe.Case(False), oe.Case(True)], [oe.Calls(forbidden=["refund"])]).rows
    assert (list(rows["status"]), list(rows["cost_usd"].isna())) == (["error", "pass"], [True, False])
    assert "oe.trust_subprocesses()" in rows["error"][0]


@pytest.mark.parametrize(("path", "unknown"), [("/v1/realtime?model=m", True), ("/prices", False)])
def test_a_websocket_to_a_model_counts_though_it_was_opened_before_the_row(path, unknown):
    install()
    with serve(list, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}{path}", proxy=None) as socket:
            assert is_unknown(lambda: socket.send("Hi")) is unknown


@pytest.mark.parametrize(
    ("method", "unknown"),
    [
        ("/google.ai.generativelanguage.v1beta.GenerativeService/GenerateContent", True),
        ("/qdrant.Points/Search", False),
    ],
)
def test_grpc_to_a_model_counts(method, unknown):
    server, direct = grpc.server(ThreadPoolExecutor(1)), [("grpc.enable_http_proxy", 0)]
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()

    def blocking():
        with grpc.insecure_channel(address, direct) as channel, contextlib.suppress(grpc.RpcError):
            channel.unary_unary(method)(b"")

    async def awaited():
        async with grpc.aio.insecure_channel(address, direct) as channel:
            await channel.unary_unary(method)(b"").code()

    try:
        assert [is_unknown(blocking), is_unknown(lambda: asyncio.run(awaited()))] == [unknown] * 2
    finally:
        server.stop(None).wait()


def test_tools_on_a_call_that_cannot_be_read_are_refused_dry_and_may_have_written_live(ws, provider):
    url, tools = provider.url, [{"type": "function", "function": {"name": "refund"}}]

    def app(text):
        with contextlib.suppress(Exception):
            apps.with_http_client(url, {"model": apps.MODEL, "messages": [apps.user(text)], "tools": tools})
        return "fine"

    provider.reply = "ok"
    assert "a dry run cannot hold them back" in ws.execute(app, "Hi").error
    run = ws.evaluate("e", app, [oe.Case("Hi", "fine")], live=True)
    assert run.execution(run.rows["case_id"][0]).trace.may_have_written
    assert len([each for each in provider.log if each.body]) == 1


def test_code_that_timed_out_sends_no_call_that_no_budget_would_count(ws, provider):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=apps.KEY)
    began, go, late = threading.Event(), threading.Event(), Future()

    @oe.track(ignore=["began", "go", "late"])
    def app(text):
        began.set()
        go.wait(60)
        try:
            late.set_result(client.chat.completions.create(model=apps.MODEL, messages=[apps.user(text)]))
        except openai.BadRequestError as refusal:
            late.set_result(refusal)

    provider.reply = "ok"
    assert (ws.execute(app, "Hi", timeout=1).status, began.wait(60)) == ("timed_out", True)
    go.set()
    assert ("may spend nothing more" in str(late.result(60)), provider.log) == (True, [])
