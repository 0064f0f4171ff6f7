"""Which changes make a version: the same tables in modules and in a real kernel."""

import ast
import asyncio
import http.server
import importlib
import inspect
import itertools
import json
import sys
import threading

import pytest
from jupyter_client.manager import start_new_kernel

import orceval_nb as oe
from orceval_nb.functions import Definition, Function
from tests.functions.edits import AGENTS, EDITS, HARMLESS

numbers = itertools.count()


class Provider(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}
        body = {"id": "x", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def load(tmp_path, monkeypatch, url):
    """Import a text as the module `tabled_app`, afresh, as a restart would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text, name="tabled_app"):
        sys.modules.pop(name, None)
        (tmp_path / f"{name}.py").write_text(f"URL = {url!r}\n{text}\n#{' ' * next(numbers)}\n")
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return load


@pytest.fixture(scope="module")
def cell():
    manager, client = start_new_kernel()

    def run(text, expression="None"):
        reply = client.execute_interactive(text, user_expressions={"it": expression}, output_hook=id)[
            "content"
        ]
        assert reply["status"] == reply["user_expressions"]["it"]["status"] == "ok", reply
        return ast.literal_eval(reply["user_expressions"]["it"]["data"]["text/plain"])

    run("import inspect; from orceval_nb.functions import Function")
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture(params=["module", "kernel"])
def digests(request, load, url):
    """The digests of an app's parts, after it is defined and perhaps called."""

    def in_module(text, use=False):
        f = load(text).f
        if use and inspect.isawaitable(result := f("hi")):
            asyncio.run(result)
        return Function.of(f).reads.digests

    def in_kernel(text, use=False):
        cell = request.getfixturevalue("cell")
        cell(f"URL = {url!r}\n{text}")
        if use:
            cell("result = f('hi')\nif inspect.isawaitable(result): await result")
        return cell("pass", "Function.of(f).reads.digests")

    return in_module if request.param == "module" else in_kernel


@pytest.mark.parametrize("name", EDITS)
def test_edit_makes_a_version(digests, name):
    text, old, new = EDITS[name]
    assert digests(text) == digests(text) != digests(text.replace(old, new))


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_change_makes_none(digests, name):
    text, old, new = HARMLESS[name]
    assert digests(text) == digests(text.replace(old, new), use=True)


@pytest.mark.parametrize(
    "text", ["import kit\ndef f(x): return kit.g()", "def f(x):\n    from kit import g\n    return g()"]
)
def test_helper_in_another_module_is_named(load, text):
    reads = []
    for value in 1, 2:
        load(f"def g(): return {value}\nOTHER = {value}", "kit")
        reads.append(Function.of(load(text).f).reads)
    assert reads[1].changed_since(reads[0]) == ["kit.g()"]


def test_declared_file_is_part_of_the_version(load, tmp_path):
    (prompt := tmp_path / "prompt.txt").write_text("Be brief")
    function = Function.of(oe.track(load("def f(x): return x").f, files=prompt))
    prompt.write_text("Be kind")
    with pytest.raises(oe.Error, match=r"'file prompt\.txt'"):
        function.verify()


def test_file_declared_for_one_method_is_kept_when_another_declares_its_own(load, tmp_path):
    bot = load("class Bot:\n    def ask(self, x): ...\n    def sum_up(self, x): ...\nbot = Bot()").bot
    for method in (bot.ask, bot.sum_up):
        (prompt := tmp_path / f"{method.__name__}.txt").write_text("Be brief")
        oe.track(method, files=prompt)
    function = Function.of(bot.ask)
    (tmp_path / "ask.txt").write_text("Be kind")
    with pytest.raises(oe.Error, match=r"'file ask\.txt'"):
        function.verify()


@pytest.mark.parametrize("key", ["3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c", "pk_live_51Hx9aB2cD3eF4gH5"])
def test_random_value_under_a_name_like_a_key_is_not_stored(load, key):
    assert key not in json.dumps(Function.of(load(f"SHOP_KEY = {key!r}\ndef f(x): return SHOP_KEY").f).spec())


def test_environment_that_a_call_reads_is_listed(load):
    function = Function.of(load("import os\ndef f(x): return os.getenv('MODEL')").f)
    assert function.untracked == {"os.environ": "read during the call"}


def test_state_does_not_fail_the_check_of_a_run(load):
    f = load(HARMLESS["log's own method"][0]).f
    function = Function.of(f)
    f("hi")
    assert function.verify() is f


def test_keys_and_huge_values_are_not_stored(load):
    text = (
        HARMLESS["client's key"][0] + ", H, BIG\nH = {'Authorization': 'Bearer t0ps3cret'}\nBIG = 'x' * 10**6"
    )
    stored = json.dumps(Function.of(load(text).f).spec())
    assert "sk-one" not in stored
    assert "t0ps3cret" not in stored
    assert len(stored) < 5000


def test_agent_is_found_again_by_name_and_refused_once_edited(load):
    stored = Definition.of(load(AGENTS).agent).spec()
    assert (stored["module"], stored["qualname"]) == ("tabled_app", "agent")
    agent = Definition.from_spec(stored).verify()
    assert agent is sys.modules["tabled_app"].agent
    agent.instructions = "Be kind"
    with pytest.raises(oe.Error, match="'agent' of module 'tabled_app' has changed"):
        Definition.from_spec(stored).verify()
