import os
import subprocess
import sys
from pathlib import Path

import pytest

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.core.errors import Error, Halt
from orceval_nb.running.launch import start
from orceval_nb.running.plan import plan_evaluation
from orceval_nb.temporal.flows.worker import QUEUE_VARIABLE, recently_polled
from tests.temporal.flows import flow_rows, served_flow
from tests.temporal.flows.flow_rows import execute, executor_of, new_id
from tests.waiting import until

connection = flow_rows.connection

SERVE = """
import asyncio, sys
from orceval_nb.temporal.flows.worker import serve
asyncio.run(serve(sys.argv[1], concurrency=8, on_ready=lambda line: print(line, flush=True)))
"""


@pytest.fixture
def workers(request, connection, monkeypatch):
    monkeypatch.setenv(QUEUE_VARIABLE, queue := new_id())
    command = [sys.executable, "-P", "-c", SERVE, connection.address]
    started = [
        subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE)
        for _ in range(getattr(request, "param", 2))
    ]
    try:
        assert all(queue.encode() in worker.stdout.readline() for worker in started)
        until(lambda: background.wait(recently_polled(connection, queue)))
        yield started
    finally:
        for worker in started:
            worker.kill()
            worker.communicate()


def test_two_workers_finish_every_row_once_although_one_is_killed(connection, workers, tmp_path, monkeypatch):
    victim, survivor = workers
    with pytest.raises(Error, match=r"cannot serve this flow. Step 'lambda': The function '<lambda>'"):
        execute(connection, lambda input: "only here")

    rows, booked = [], tmp_path / "booked"
    with executor_of(connection, served_flow.flow, live=True, timeout=120) as executor:

        def begin(pause_in):
            input = {"folder": str(tmp_path), "n": len(rows), "pause_in": pause_in}
            rows.append(background.start(executor.execute(new_id(), input, ())))
            return rows[-1]

        for _ in range(10):
            begin("").result()
        while not (tmp_path / f"tool-{victim.pid}").exists():
            begin("tool")
            until(lambda: len(booked.read_text().splitlines()) == len(rows))
        cut_off = [line.split() for line in booked.read_text().splitlines()[10:]]
        for _ in range(20):
            begin("code")
        until((tmp_path / f"code-{victim.pid}").exists)
        victim.kill()
        victim.wait()
        (tmp_path / "go").touch()
        traces = [row.result() for row in rows]

        assert sorted(int(line.split()[0]) for line in booked.read_text().splitlines()) == list(
            range(len(rows))
        )
        unknown = [int(n) for n, pid in cut_off if int(pid) == victim.pid]
        assert [n for n, trace in enumerate(traces) if trace.output != n] == unknown
        assert all("outcome unknown" in traces[n].error for n in unknown)
        assert [n for n, trace in enumerate(traces) if trace.may_have_written] == unknown
        assert {trace.steps[0].output for trace in traces[-20:]} == {survivor.pid}

        survivor.kill()
        survivor.wait()
        with monkeypatch.context() as hurried:
            hurried.setattr("orceval_nb.temporal.flows.worker._POLL_SECONDS", 0)
            hurried.setattr("orceval_nb.temporal.flows.executor._CHECK_SECONDS", 0.1)
            with pytest.raises(Halt, match="No worker polls"):
                begin("").result()

    # The server still lists both, but rows must not go to the dead.
    assert execute(connection, lambda _: os.getpid()).output == os.getpid()


def test_a_live_code_step_that_was_handed_a_write_is_not_repeated(connection, workers, provider, tmp_path):
    provider.reply = {"tool_calls": [{"name": "refund", "arguments": {}}]}
    input = {"url": f"{provider.url}/v1/chat/completions", "folder": str(tmp_path), "pause_in": ""}
    with executor_of(connection, served_flow.paying, live=True, timeout=120) as executor:
        whole = background.wait(executor.execute(new_id(), input, ()))
        assert (whole.output, whole.may_have_written, executor.writes_unannounced) == ("paid", True, True)

        row = background.start(executor.execute(new_id(), input | {"pause_in": "code"}, ()))
        until(lambda: any(tmp_path.glob("paid-*")))
        next(worker for worker in workers if (tmp_path / f"paid-{worker.pid}").exists()).kill()
        cut = row.result()
    assert ("outcome unknown" in cut.error, cut.may_have_written, len(provider.log)) == (True, True, 2)


@pytest.mark.parametrize("workers", [1], indirect=True)
def test_a_budget_holds_to_one_call_on_a_worker_elsewhere(connection, workers, model_server, tmp_path):
    def costing(dollars):
        return {"text": "yes", "usage": {"prompt_tokens": 1, "completion_tokens": int(1000 * dollars)}}

    model_server.reply = costing(1) | {"delay": 0.1}
    model_server.script([costing(0.001)])  # A cheap first row lets many start at once.
    cases = [oe.Case(f"{model_server.url}/chat/completions", "yes", id=str(n)) for n in range(8)]
    with oe.Workspace(tmp_path, connection.address) as ws:
        ws.prices.set("openai/mock", input=0, output=1000)
        run = ws.evaluate("e", served_flow.asks, cases, budget_usd=2)
        assert (run.status, len(model_server.requests)) == ("stopped", 3)
        assert (run.spent_usd, run.reserved_usd, run.summary.total) == (pytest.approx(2.001), 0, 3)
        run = run.resume(budget_usd=100)
        assert (run.summary.passed, run.spent_usd, len(model_server.requests)) == (8, pytest.approx(7.001), 8)
        forked = ws.evaluate("forks", served_flow.forks, cases[:1], budget_usd=2, timeout=30).summary
        assert (forked.passed, forked.cost_usd) == (1, None)
        with pytest.raises(Error, match=r"which an `orceval worker` cannot read\. Set ORCEVAL_PAYLOADS"):
            ws.evaluate("e", served_flow.reverses, [oe.Case(oe.File(b"abc"))])


@pytest.mark.parametrize("workers", [1], indirect=True)
def test_a_run_that_is_resumed_on_a_worker_is_no_evidence(ws, workers, model_server, monkeypatch):
    cases = [oe.Case(f"{model_server.url}/chat/completions", id=name) for name in "ab"]
    flow = ws.flows.publish(served_flow.asks)
    ws.gates.set("asks", "prod", oe.Gate("e", min_pass_pct=0))
    with monkeypatch.context() as here:
        here.setenv(QUEUE_VARIABLE, new_id())
        start(ws._context, [plan_evaluation(ws._context, "e", flow, cases, [oe.Regex(".")])], only=["a"])
        stopped = ws.run("e").wait()
    assert stopped.resume().status == "done"
    assert "httpx (changed while it ran)" in ws.gates.check("asks", 1, "prod").reasons[0]


@pytest.fixture
def shared_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCEVAL_PAYLOADS", str(tmp_path / "shared"))


@pytest.mark.parametrize("workers", [1], indirect=True)
def test_files_go_to_a_worker_and_come_back_through_the_shared_folder(shared_folder, workers, ws):
    execution = ws.execution(
        ws.evaluate("e", served_flow.reverses, [oe.Case(oe.File(b"abc"))]).rows.workflow_id[0]
    )
    assert execution.output["by"] == workers[0].pid
    assert (ws.path / "files" / execution.output["made"]["sha256"]).read_bytes() == b"cba"
