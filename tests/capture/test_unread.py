"""Old WebSockets, native clients, local models and remote agents are noticed, and leave rows unknown."""

import asyncio
import contextlib
import decimal
import importlib
import json
import socket
import sys
import threading
import types

import aiohttp
import boto3
import httpx
import openai
import pytest
import websocket
import websockets.asyncio.client
import websockets.sync.client
from botocore.config import Config
from langgraph_sdk.client import SyncLangGraphClient
from websockets.sync.server import serve

import orceval_nb as oe
from orceval_nb import llm
from orceval_nb.capture.clients import unread
from orceval_nb.capture.patching import Recording, install
from orceval_nb.core.trace import Usage
from orceval_nb.llm.loading import load
from tests.capture import apps
from tests.capture.test_unseen import is_unknown


@pytest.fixture(scope="module")
def address():
    """At a path that no model has, so that its handshake tells as little as one that was never watched."""
    with serve(list, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}/gateway"


async def with_websockets(address, message):
    with websockets.sync.client.connect(address, proxy=None) as talk:
        talk.send(json.dumps(message))


async def with_async_websockets(address, message):
    async with websockets.asyncio.client.connect(address, proxy=None) as talk:
        await talk.send(json.dumps(message))


async def with_aiohttp(address, message):
    async with aiohttp.ClientSession() as session, session.ws_connect(address) as talk:
        await talk.send_json(message)


async def with_websocket_client(address, message):
    with contextlib.closing(websocket.create_connection(address, http_no_proxy=["*"])) as talk:
        talk.send(json.dumps(message))


@pytest.mark.parametrize("say", [with_websockets, with_async_websockets, with_aiohttp, with_websocket_client])
def test_a_websocket_to_a_model_is_known_by_what_is_said_on_it(address, say):
    messages = [{"type": "response.create"}, {"client_content": {"turns": []}}, {"type": "subscribe"}]
    unknown = [is_unknown(lambda each=each: asyncio.run(say(address, each))) for each in messages]
    assert unknown == [True, True, False]


def library(name, **members):
    """A module with the names of a library that the tests do not install, patched as that would be."""
    vars(module := types.ModuleType(name)).update(members)
    unread.patch(module)
    return module


def having(*methods):
    return type("Library", (), {name: lambda *_, **__: "done" for name in methods})


def seen_of(work):
    with Recording(recorder := llm.recorder({})):
        work()
    seen = recorder.close()
    return seen.tool_calls, seen.usage


@pytest.mark.parametrize(
    ("path", "seen"),
    [
        ("/v1/chat/completions", (None, Usage())),
        ("/threads/7/runs/wait", (None, Usage())),
        ("/v1/embeddings", ([], Usage())),
        ("/channels/7/messages", ((), None)),
    ],
)
def test_a_native_client_counts_by_its_address(path, seen):
    curl = library("curl_cffi.curl", Curl=having("setopt")).Curl()
    client = library("primp", Client=having("post", "request")).Client()
    url = f"http://host{path}"
    assert seen_of(lambda: curl.setopt(10_002, url.encode())) == seen
    assert seen_of(lambda: client.post(url=url, json={})) == seen
    assert seen_of(lambda: client.request("GET", url)) == ((), None)


def test_a_class_that_is_written_in_c_is_watched_too(monkeypatch):
    calls = []
    monkeypatch.setitem(unread.NOTICED, "sums", {"Decimal.sqrt": calls.append})
    number = library("sums", Decimal=decimal.Decimal).Decimal(9)
    with Recording(llm.recorder({})):
        assert number.sqrt() == 3
    assert (number.sqrt(), calls) == (3, [9])


def test_a_local_model_leaves_tool_calls_unknown_only_if_it_is_offered_tools():
    tokenizers = {"PreTrainedTokenizerBase": having("apply_chat_template")}
    tokenizer = library("transformers.tokenization_utils_base", **tokenizers).PreTrainedTokenizerBase()
    model = library("transformers.generation.utils", GenerationMixin=having("generate")).GenerationMixin()
    free = Usage(cost_usd=0)
    assert seen_of(lambda: model.generate(tokenizer.apply_chat_template([], tools=[print]))) == (None, free)
    assert seen_of(lambda: model.generate(tokenizer.apply_chat_template([]))) == ([], free)
    assert seen_of(lambda: tokenizer.apply_chat_template([], tools=[print])) == ((), None)


def test_a_local_model_that_is_imported_later_is_offered_no_tools_in_a_dry_run(ws, tmp_path, monkeypatch):
    (tmp_path / "llama_cpp").mkdir()
    (tmp_path / "llama_cpp" / "llama.py").write_text(
        "class Llama:\n"
        "    def generate(self): return 'refund'\n"
        "    def create_chat_completion(self, messages, tools=None): return self.generate()\n"
    )
    install()
    monkeypatch.syspath_prepend(tmp_path)
    chat = importlib.import_module("llama_cpp.llama").Llama().create_chat_completion
    del sys.modules["llama_cpp.llama"], sys.modules["llama_cpp"]

    @oe.track(ignore=["chat"])
    def app(tools):
        return chat([], tools=tools)

    assert "it offers tools to a model in this process" in ws.execute(app, ["refund"]).error
    assert ws.execute(app, []).output == "refund"


def test_litellms_native_route_counts(provider):
    load()
    ask = importlib.import_module("litellm").anthropic_messages
    request = {"model": "anthropic/claude-x", "max_tokens": 9, "api_base": provider.url, "api_key": apps.KEY}
    assert is_unknown(lambda: asyncio.run(ask(messages=[apps.user("Hi")], **request)))
    assert len(provider.log) == 1


@pytest.mark.parametrize(
    ("path", "unknown"),
    [
        ("/v1/threads/runs", True),
        ("/v1/threads/thread_1/runs/run_1/submit_tool_outputs", True),
        ("/runs/stream", True),
        ("/v1/agents/sessions/s1/events", True),
        ("/agents/A1/agentAliases/B1/sessions/s1/text", True),
        ("/runtimes/arn%3Aaws%3Aruntime%2Fbot/invocations", True),
        ("/v1/projects/p/locations/l/reasoningEngines/7:streamQuery", True),
        ("/v1/message:send", True),
        ("/retrieveAndGenerateStream", True),
        ("/agents/A1", False),
        ("/collections/docs/points/search", False),
        ("/runs/batch", False),
        ("/knowledgebases/K1/retrieve", False),
        ("/v1/projects/p/messages:send", False),
    ],
)
def test_an_agent_in_another_service_is_known_by_its_path(path, unknown):
    with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200))) as client:
        assert is_unknown(lambda: client.post(f"http://host{path}")) is unknown


def test_a_path_that_other_services_have_too_is_an_agents_by_its_client(provider):
    http = httpx.Client(
        base_url="http://host", transport=httpx.MockTransport(lambda _: httpx.Response(200, json={}))
    )
    assert is_unknown(lambda: SyncLangGraphClient(http).runs.create(None, "agent"))
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": apps.KEY}
    once = Config(retries={"max_attempts": 0})
    bedrock = boto3.client(
        "bedrock-agent-runtime", "us-east-1", endpoint_url=provider.url, config=once, **keys
    )

    def inline_agent():
        with contextlib.suppress(bedrock.exceptions.ClientError):
            bedrock.invoke_inline_agent(sessionId="s1", foundationModel="m", instruction="Help. " * 9)

    assert is_unknown(inline_agent)


@pytest.mark.parametrize(("method", "unknown"), [("message/send", True), ("tools/call", False)])
def test_a2a_is_known_by_its_method(method, unknown):
    def post():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(b"POST / HTTP/1.1\r\n\r\n")
            ours.sendall(json.dumps({"jsonrpc": "2.0", "method": method}).encode())

    assert is_unknown(post) is unknown


def test_a_remote_agent_is_refused_dry_until_it_is_readonly_and_passes_no_check_of_calls(ws, provider):
    client, sent = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=apps.KEY), []
    service = httpx.Client(transport=httpx.MockTransport(lambda got: sent.append(got) or httpx.Response(200)))

    @oe.track(ignore=["service"])
    def app(text):
        client.chat.completions.create(model=apps.MODEL, messages=[apps.user(text)])
        return service.post("http://host/threads/7/runs").status_code

    assert ("an agent in another service" in ws.execute(app, "Hi").error, sent) == (True, [])
    rows = ws.evaluate(
        "e", oe.App(app, ["remote agent"]), [oe.Case("Hi")], [oe.Calls(forbidden=["pay"])]
    ).rows
    assert (rows["status"][0], rows["cost_usd"].isna()[0], len(sent)) == ("error", True, 1)
    assert "Evaluate the agent's own code" in rows["error"][0]
