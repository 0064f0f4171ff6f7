"""A model call that cannot be read is noticed, so that its row is unknown."""

import asyncio
import contextlib
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import grpc
import httpx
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


@pytest.mark.parametrize(
    ("command", "unknown"),
    [
        ("pdftotext ./scan.pdf -", False),
        ("git log -1 -- app.py | grep python", False),
        ("find ./docs -name '*.py'", False),
        ("echo ready to go", False),
        ("timeout 5 pdftotext ./scan.pdf", False),
        ("bash -lc 'cat app.py'", False),
        ("cd app && KEY='a b' nohup python bot.py &", True),
        ('echo "$(curl -s host)"', True),
        ("'/My Tools/python3.13' -m bot", True),
        ("conda run -n bot python -m bot", True),
        ("sh -e -c 'cd app; node .'", True),
        ("bash agent", True),
        ("/opt/bin/aws bedrock-runtime converse", True),
        ("/opt/bin/aws s3 ls", False),
        ("$AGENT hi", True),
    ],
)
def test_a_command_counts_by_its_programs_and_not_their_arguments(command, unknown):
    def run():
        with pytest.raises(FileNotFoundError):  # So that the test starts no process.
            subprocess.run(command, shell=True, executable="/no/shell", check=True)

    assert is_unknown(run) is unknown


@pytest.mark.parametrize(
    ("name", "unknown"),
    [("support-bot", True), ("tesseract", False), ("x86_64-conda-linux-gnu-cc", False), ("grep", False)],
)
def test_any_installed_program_counts_but_for_well_known_tools(tmp_path, name, unknown):
    (program := tmp_path / name).write_text("#!/bin/sh\n")
    program.chmod(0o755)
    assert is_unknown(lambda: subprocess.run([name], env={"PATH": str(tmp_path)}, check=True)) is unknown
    assert is_unknown(lambda: subprocess.run([program], check=True)) is unknown


@pytest.mark.parametrize(("folder", "unknown"), [("site-packages", False), ("app", True)])
def test_a_helper_that_a_library_starts_on_import_does_not_count(tmp_path, folder, unknown):
    (file := tmp_path / folder / "eager.py").parent.mkdir()
    file.write_text(f"import subprocess\nsubprocess.run({PYTHON!r})")
    assert is_unknown(lambda: runpy.run_path(str(file), run_name="eager")) is unknown


@pytest.mark.parametrize(
    ("body", "unknown"), [({"messages": []}, False), ({"messages": [], "model": "m"}, True)]
)
def test_a_post_to_a_path_that_models_have_counts_only_with_their_fields(body, unknown):
    def post():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(b"POST /sms/3/messages HTTP/1.1\r\n\r\n")
            ours.sendall(json.dumps(body).encode())

    assert is_unknown(post) is unknown


def test_a_transcription_and_vertex_embeddings_are_no_free_calls():
    reply = {"text": "Hi", "predictions": [{"embeddings": {"statistics": {"token_count": 7}}}]}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    with Recording(recorder := llm.recorder({})), httpx.Client(transport=transport) as client:
        client.post("http://m/v1/audio/transcriptions", data={"model": "whisper-1"}, files={"file": b"\xff"})
        client.post("http://m/v1/models/text-embedding-005:predict", json={"instances": [{"content": "Hi"}]})
    seen = recorder.close()
    calls = [(call.model, call.prompt_tokens) for call in seen.model_calls]
    assert calls == [("whisper-1", None), ("text-embedding-005", 7)]
    assert (seen.usage.cost_usd, seen.tool_calls) == (None, [])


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


@pytest.mark.parametrize(("path", "unknown"), [("/v1/realtime?model=m", True), ("/graphql/realtime", False)])
def test_a_websocket_to_a_model_counts_though_it_was_opened_before_the_row(path, unknown):
    install()
    with serve(list, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with connect(f"ws://127.0.0.1:{server.socket.getsockname()[1]}{path}", proxy=None) as talk:
            assert is_unknown(lambda: talk.send("Hi")) is unknown


@pytest.mark.parametrize(
    ("method", "unknown"),
    [
        ("/google.ai.generativelanguage.v1beta.GenerativeService/GenerateContent", True),
        ("/google.ai.generativelanguage.v1beta.GenerativeService/CountTokens", False),
        ("/tensorflow.serving.PredictionService/Predict", False),
        ("/lf.a2a.v1.A2AService/SendMessage", True),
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
