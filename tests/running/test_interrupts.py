"""With LONG_TESTS=1 the seeded test interrupts 100 times."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import polars as pl
import pytest

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.temporal.engine import Engine

INTERRUPTS = 100 if os.environ.get("LONG_TESTS") else 4


@pytest.mark.timeout(120 + 10 * INTERRUPTS)
def test_an_interrupt_at_any_moment_leaves_stopped_runs_and_a_working_process(tmp_path, temporal_address):
    client = Path(__file__).with_name("interrupted_client.py")
    command = [sys.executable, client, tmp_path, temporal_address, str(INTERRUPTS)]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr[-6000:]
    assert ended.stdout.startswith(f"{INTERRUPTS} interrupts")
    print(ended.stdout)


def test_the_loop_outlives_an_interrupt_that_is_raised_on_it():
    async def answer(fault=None):
        if fault:
            raise fault
        return 42

    with pytest.raises(KeyboardInterrupt):
        background.wait(answer(KeyboardInterrupt))
    assert background.wait(answer()) == 42


def test_rows_are_saved_though_polars_is_interrupted(ws, monkeypatch):
    sink, faults = pl.LazyFrame.sink_parquet, [KeyboardInterrupt] * 2

    def interrupted_off_the_main_thread(*arguments, **settings):
        if faults and threading.current_thread() is not threading.main_thread():
            raise faults.pop()
        return sink(*arguments, **settings)

    monkeypatch.setattr(pl.LazyFrame, "sink_parquet", interrupted_off_the_main_thread)
    assert (ws.record("e", [oe.Case(1, 1, id="a")], {"a": 1}).summary.passed, faults) == (1, [])


@pytest.mark.parametrize(
    ("kind", "advice"), [("study", "ws.open_study('s', 1).resume()"), ("batch", "ws.last_batch.resume()")]
)
def test_an_interrupted_study_or_batch_advises_resuming_the_whole(ws, capsys, kind, advice):
    once, ended = threading.Lock(), threading.Event()

    def interrupt(input):
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        ended.wait()

    flow = oe.Flow("f", [oe.Code("interrupt", interrupt), oe.LLM("ask", model="stand-in/large")])
    ws.flows.track(flow)
    cases = ws.datasets.add("d", [oe.Case("a", "b")], flow="f")
    with pytest.raises(KeyboardInterrupt):
        ws.study(
            "s", flow, cases, models=["stand-in/large", "stand-in/small"]
        ) if kind == "study" else ws.run_all()
    ended.set()
    said = capsys.readouterr().err
    assert (said.count(advice), "ws.run(" in said, set(ws.runs["status"])) == (1, False, {"stopped"})
    assert (ws.last_batch or ws.open_study("s")).resume().status == "done"


def test_a_batch_in_which_no_dataset_could_start_says_so(ws):
    ws.datasets.add("d", [oe.Case("a", "b")])
    batch = ws.run_all()
    assert (batch.status, batch.done) == ("stopped", True)
    assert batch.reason.startswith("'d' could not start: The dataset 'd' has never been executed")


def test_a_batch_that_is_interrupted_as_it_starts_resumes_every_dataset(ws, monkeypatch):
    ws.flows.track(oe.samples.triage())
    for name in "ab":
        ws.datasets.add(name, [oe.Case("a", "b")], flow="triage")

    async def interrupt(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        await asyncio.Event().wait()

    monkeypatch.setattr(Engine, "prepare", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ws.run_all()
    monkeypatch.undo()
    assert ws.last_batch.status == "stopped"
    assert list(ws.last_batch.resume().table["status"]) == ["done", "done"]
