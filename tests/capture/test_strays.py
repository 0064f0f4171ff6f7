"""A model call that belongs to no row makes the running rows unknown, unless it is clearly not theirs."""

import asyncio
import contextlib
import os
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
from orceval_nb.capture.dry.guard import ToolGuard
from orceval_nb.capture.dry.interceptor import GuardingInterceptor
from orceval_nb.capture.patching import Recording
from orceval_nb.targets.permissions import Permit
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


@pytest.mark.parametrize("starter_has_ended", [True, False])
def test_so_does_an_activitys_thread_though_its_workflow_goes_on(starter_has_ended):
    with row_elsewhere() as second, contextlib.ExitStack() as starter:
        starter.enter_context(row())
        worker = Worker()
        if starter_has_ended:
            starter.close()
        worker.do(post)
    with contextlib.closing(worker):
        assert second.close().tool_calls is None


def test_so_does_the_thread_of_a_row_that_then_times_out():
    with row_elsewhere() as second, row() as first:
        (worker := Worker()).do(post)
        first.was_cut_off = True
    with contextlib.closing(worker):
        assert second.close().tool_calls is None


def test_so_does_the_task_of_an_activity_that_was_cancelled():
    async def batcher():
        post()

    async def rows():
        with contextlib.suppress(asyncio.CancelledError), row() as first:
            task = asyncio.create_task(batcher())
            raise asyncio.CancelledError
        first.close()
        with row() as second:
            await task
        return second.close()

    assert asyncio.run(rows()).tool_calls is None


@pytest.mark.parametrize("is_trusted", [True, False])
def test_a_process_of_an_older_thread_counts_as_the_rows_own_would(worker, is_trusted):
    with row() as recorder:
        recorder.trusts_processes = is_trusted
        worker.do(lambda: os.system("true || ./agent"))
    assert recorder.close().tool_calls == (() if is_trusted else None)


def test_what_only_a_live_row_takes_for_a_write_is_held_back_too(provider, ask, worker):
    guards = [
        ToolGuard(Permit(writes=False, live=False), ["refund"]),
        ToolGuard(Permit(writes=False, live=True)),
    ]
    dry, live = (Recording(llm.recorder({}), GuardingInterceptor(each), is_app=True) for each in guards)
    provider.reply = REFUND
    with dry, live, pytest.raises(openai.BadRequestError, match="may lead to a write"):
        worker.do(lambda: ask(tools=TOOLS))


def test_a_check_that_timed_out_spends_nothing_more_and_spoils_no_row(ws, provider, ask):
    go, late = threading.Event(), Future()

    def ask_late():
        go.wait(60)
        try:
            late.set_result(ask())
        except openai.BadRequestError as refusal:
            late.set_result(refusal)

    @oe.evaluator(timeout=0.2)
    @oe.track(ignore=["ask_late"])
    def slow(output):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(ask_late)

    assert "timed out" in ws.evaluate("e", lambda text: text, [oe.Case("Hi")], [slow]).rows["error"][0]
    with row() as recorder:
        go.set()
        assert "may spend nothing more" in str(late.result(60))
    assert (recorder.close().tool_calls, provider.log) == ((), [])


def in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(post).result()


def in_asyncios_pool():
    asyncio.run(asyncio.to_thread(post))


def on_a_subshell():
    with contextlib.closing(Worker("subshell-1")) as subshell:
        subshell.do(post)


def in_a_streamlit_script():
    with contextlib.closing(Worker("ScriptRunner.scriptThread")) as script:
        script.do(post)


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


@pytest.mark.parametrize(
    "chat",
    [
        post,
        in_a_pool,
        in_asyncios_pool,
        on_a_subshell,
        in_a_streamlit_script,
        as_our_own_call,
        in_another_rows_thread,
    ],
)
def test_a_neighbours_call_spoils_no_row(chat):
    with row_elsewhere() as recorder:
        chat()
    seen = recorder.close()
    assert (seen.model_calls, seen.tool_calls) == ((), ())


def test_nor_does_the_task_that_a_timed_out_function_still_waits_for():
    async def hung(posted):
        post()
        posted.set()
        await asyncio.Event().wait()

    async def rows():
        with row_elsewhere() as second, row() as first:
            task = asyncio.create_task(hung(posted := asyncio.Event()))
            await posted.wait()
            first.was_cut_off = True
        return second.close().tool_calls, task.done()

    assert asyncio.run(rows()) == ((), False)
