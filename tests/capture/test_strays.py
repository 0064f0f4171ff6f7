"""A model call that belongs to no row makes the running rows unknown, unless it is clearly not theirs."""

import asyncio
import contextlib
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import anyio.from_thread
import httpx
import openai
import pytest

import orceval_nb as oe
from orceval_nb import llm
from orceval_nb.capture import scope
from orceval_nb.capture.patching import Recording
from tests.capture import apps

CHAT = {"model": apps.MODEL, "messages": [apps.user("Hi")]}
REFUND = {"tool_calls": [{"name": "refund", "arguments": {}}]}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("refund", "lookup")]


class Worker:
    """A thread that takes work from a queue."""

    def __init__(self, name="batcher"):
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def _serve(self):
        for work, done in iter(self._jobs.get, None):
            try:
                done.set_result(work())
            except Exception as fault:
                done.set_exception(fault)

    def do(self, work):
        self._jobs.put((work, done := Future()))
        return done.result(60)

    def close(self):
        self._jobs.put(None)
        self._thread.join(60)


@pytest.fixture
def worker():
    with contextlib.closing(Worker()) as worker:
        yield worker


@pytest.fixture
def ask(provider):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=apps.KEY)
    return lambda **more: client.chat.completions.create(**CHAT, **more).choices[0].message


def post(path="chat/completions", body=CHAT):
    reply = {"choices": [{"message": {"content": "ok"}}]}
    with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply))) as client:
        client.post(f"http://model/v1/{path}", json=body)


@contextlib.contextmanager
def row():
    with Recording(recorder := llm.recorder({}), is_app=True):
        yield recorder


@contextlib.contextmanager
def row_elsewhere():
    """A row that is running, while this thread is in none."""
    with contextlib.closing(Worker()) as its_thread:
        running = row()
        yield its_thread.do(running.__enter__)
        its_thread.do(lambda: running.__exit__(None, None, None))


def test_a_call_on_an_older_thread_beside_one_that_is_seen_is_no_pass(ws, provider, ask, worker):
    @oe.track(ignore=["worker"])
    def app(hands_over):
        ask()
        if hands_over:
            worker.do(lambda: ask(tools=TOOLS))

    provider.reply = lambda served: REFUND if "tools" in served.body else "ok"
    ws.prices.set(apps.MODEL, input=2, output=10)
    cases, checks = [oe.Case(True), oe.Case(False)], [oe.Calls(forbidden=["refund"])]
    run = ws.evaluate("e", app, cases, checks, live=True, concurrency=1)
    rows = run.rows
    assert (list(rows["status"]), list(rows["cost_usd"].isna())) == (["error", "pass"], [True, False])
    assert "the thread 'batcher'" in rows["error"][0]
    assert [run.execution(each).trace.may_have_written for each in rows["case_id"]] == [True, False]
    assert list(run.verdicts["reason"])[1] == "no forbidden tool is among the 0 calls seen"


@pytest.mark.parametrize(("asked", "got"), [("refund", []), ("lookup", ["lookup"])])
def test_a_dry_run_keeps_from_such_a_thread_only_a_request_for_a_write(ws, provider, ask, worker, asked, got):
    @oe.track(ignore=["worker"])
    def app(_):
        with contextlib.suppress(openai.BadRequestError):
            handed.extend(call.function.name for call in worker.do(lambda: ask(tools=TOOLS)).tool_calls)

    handed, provider.reply = [], {"tool_calls": [{"name": asked, "arguments": {}}]}
    error = ws.execute(oe.App(app, readonly=["lookup"]), "Hi").error
    assert (handed, error is None) == (got, bool(got))
    assert got or "the thread 'batcher'" in error
    assert worker.do(lambda: ask(tools=TOOLS)).tool_calls[0].function.name == asked


def test_embeddings_on_an_older_thread_leave_only_the_cost_unknown(worker):
    with row() as recorder:
        worker.do(lambda: post("embeddings", {"model": "m", "input": "Hi"}))
    seen = recorder.close()
    assert (seen.tool_calls, seen.usage.cost_usd) == ([], None)


def test_a_loop_older_than_the_row_makes_its_calls_in_the_row():
    async def chat():
        post()

    with anyio.from_thread.start_blocking_portal() as portal:
        loop = portal.call(asyncio.get_running_loop)
        with row() as recorder:
            portal.call(chat)
            asyncio.run_coroutine_threadsafe(chat(), loop).result(60)
    seen = recorder.close()
    assert ([call.reply["content"] for call in seen.model_calls], seen.tool_calls) == (["ok", "ok"], [])


@pytest.mark.parametrize("starter_has_ended", [True, False])
def test_a_thread_that_an_earlier_row_started_makes_the_next_unknown(starter_has_ended):
    with row() as first:
        worker = Worker()
    if starter_has_ended:
        first.close()
    with contextlib.closing(worker):
        with row() as second:
            worker.do(post)
            first.close()
        assert second.close().tool_calls is None


@pytest.mark.parametrize("starter_has_ended", [True, False])
def test_a_task_that_an_earlier_row_started_makes_the_next_unknown(starter_has_ended):
    async def batcher(jobs):
        while await jobs.get():
            post()
            jobs.task_done()

    async def rows():
        with row() as first:
            task = asyncio.create_task(batcher(jobs := asyncio.Queue()))
        if starter_has_ended:
            first.close()
        with row() as second:
            jobs.put_nowait("Hi")
            await jobs.join()
            first.close()
        assert not task.done()
        return second.close()

    seen = asyncio.run(rows())
    assert (seen.tool_calls, "batcher()" in seen.model_calls[0].error) == (None, True)


def in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(post).result()


def in_asyncios_pool():
    asyncio.run(asyncio.to_thread(post))


def on_a_subshell():
    with contextlib.closing(Worker("subshell-1")) as subshell:
        subshell.do(post)


def as_our_own_call():
    def call():
        with scope.within(None):
            post()

    with contextlib.closing(Worker()) as worker:
        worker.do(call)


def in_another_rows_thread():
    with row() as other:
        (thread := threading.Thread(target=post)).start()
        thread.join()
    other.close()


def in_a_row_that_timed_out():
    with row() as other:
        worker = Worker()
        worker.do(post)
    other.was_cut_off = True
    with contextlib.closing(worker):
        other.close()


@pytest.mark.parametrize(
    "chat",
    [
        post,
        in_a_pool,
        in_asyncios_pool,
        on_a_subshell,
        as_our_own_call,
        in_another_rows_thread,
        in_a_row_that_timed_out,
    ],
)
def test_a_neighbours_call_spoils_no_row(chat):
    with row_elsewhere() as recorder:
        chat()
    seen = recorder.close()
    assert (seen.model_calls, seen.tool_calls) == ((), ())
