import _thread
import asyncio
import subprocess
import sys
import threading
import time

import pytest

import orceval_nb as oe
from tests.waiting import until


def numbered(count):
    return [oe.Case(n, n * 2, id=str(n)) for n in range(count)]


def double(input):
    return input * 2


def test_the_same_name_makes_the_next_version_and_compare_lists_what_changed(ws):
    first = ws.evaluate("e", lambda n: n * 2 if n else -1, numbered(4))
    second = ws.evaluate("e", lambda n: n * 2 if n != 3 else -1, numbered(4))
    diff = second.compare(first)
    assert (first.version, second.version, ws.run("e", 1).summary.passed) == (1, 2, 3)
    assert (diff.regressed["case_id"].tolist(), diff.improved["case_id"].tolist()) == (["3"], ["0"])
    assert second.rows["workflow_id"].nunique() == 4
    assert ws.execution(second.rows["workflow_id"][2]).output == 4


def test_a_run_works_inside_a_running_event_loop(ws):
    async def cell():
        return [ws.evaluate("e", double, numbered(2)).summary.passed for _ in range(2)]

    assert asyncio.run(cell()) == [2, 2]


def test_a_step_that_raises_hangs_or_returns_no_json_costs_only_its_row(ws):
    def unreliable(n):
        if n == 0:
            raise ValueError("no such order")
        if n == 1:
            threading.Event().wait()
        return {1, 2} if n == 2 else n * 2

    run = ws.evaluate("e", unreliable, numbered(5), timeout=2)
    assert run.rows["status"].tolist() == ["error", "error", "error", "pass", "pass"]
    for error, cause in zip(run.rows["error"], ["no such order", "2 s", "not JSON"], strict=False):
        assert cause in error
    assert (run.summary.pass_pct, run.summary.errors) == (40, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cases": ["7"]}, "has no case '7'"),
        ({"cases": []}, "nothing to run"),
        ({"dataset": []}, "no cases"),
        ({"output": "{{steps.respnd}}"}, "respnd"),
        ({"evaluators": [oe.Equals(step="respnd")]}, "respnd"),
        ({"evaluators": ["stored"]}, "no evaluator 'stored'"),
        ({"models": {"duoble": "openai/x"}}, "duoble"),
        ({"repeat": 0}, "repeat"),
        ({"live": "no"}, "live"),
        ({"budget_usd": float("nan")}, "budget_usd"),
        ({"name": ""}, "A name is text"),
    ],
)
def test_bad_settings_are_refused_before_a_version_is_made(ws, settings, message):
    with pytest.raises(oe.Error, match=message):
        ws.evaluate(**{"name": "e", "target": double, "dataset": numbered(2)} | settings)
    assert ws.runs.empty


def test_again_keeps_the_settings_and_takes_the_latest_dataset(ws):
    dataset = ws.datasets.add("d", numbered(6))
    first = ws.evaluate("e", double, dataset, repeat=2, sample=3)
    assert set(first.again().rows["case_id"]) == set(first.rows["case_id"])
    dataset.add(oe.Case(9, 0, id="9"))
    dataset.disable("0")
    whole = oe.Workspace(ws.path, ws.temporal_address).run("e").again(sample=None)
    assert (whole.version, whole.summary.total, whole.summary.failed) == (3, 12, 2)
    assert first.summary.total == 6


def test_every_repeat_is_a_real_call_and_cases_group_by_consistency(ws, model_server):
    model_server.script(["yes", "no", "yes"])
    step = oe.LLM("ask", model="openai/mock", prompt="{{input}}", api_base=model_server.url)
    run = ws.evaluate("e", step, [oe.Case("q", "yes", id="q")], repeat=3)
    assert len(model_server.requests) == 3
    assert run.cases[["passed", "repeats", "consistency"]].values.tolist() == [[2, 3, "inconsistent"]]


def test_a_cancelled_run_resumes_in_the_same_version_and_repeats_no_finished_row(ws):
    calls, gate = [], threading.Event()

    def gated(n):
        calls.append(n)
        if n >= 4:
            gate.wait()
        return n * 2

    run = ws.evaluate("e", gated, numbered(6), concurrency=2, wait=False)
    until(lambda: run.summary.total == 4)
    other = oe.Workspace(ws.path, ws.temporal_address).run("e")
    with pytest.raises(oe.Error, match="already running"):
        other.resume(gated)
    with pytest.raises(oe.Error, match="already running"):
        other.delete()
    other.cancel()
    assert (run.wait().status, run.summary.total) == ("stopped", 4)
    gate.set()
    with pytest.raises(oe.Error, match="one version never mixes two"):
        run.resume(double)
    resumed = run.resume()
    assert (resumed.version, resumed.status, resumed.summary.passed) == (1, "done", 6)
    assert [calls.count(n) for n in range(4)] == [1] * 4


def test_an_interrupt_stops_the_run_and_keeps_its_rows(ws, capsys):
    def interrupting(n):
        if n == 2:
            _thread.interrupt_main()
            time.sleep(30)
        return n * 2

    with pytest.raises(KeyboardInterrupt):
        ws.evaluate("e", interrupting, numbered(9), concurrency=1)
    assert (ws.run("e").status, ws.run("e").summary.passed) == ("stopped", 2)
    assert "ws.run('e', 1).resume()" in capsys.readouterr().err


def test_retry_errors_executes_only_failed_executions_and_keeps_the_earlier_result(ws):
    executed, graded = [], []

    def flaky(n):
        executed.append(n)
        return 1 / (len(executed) > 4 or n) and n * 2

    def check(input):
        graded.append(input)
        return input != 1 or bool(1 / (graded.count(1) - 1))

    first = ws.evaluate("e", flaky, numbered(4), [check])
    second = first.retry_errors()
    assert (first.summary.errors, second.version, second.summary.passed) == (2, 2, 4)
    assert (sorted(executed), sorted(graded)) == ([0, 0, 1, 2, 3], [0, 1, 1, 2, 3])
    assert second.retry_errors() == second


def test_confirm_reruns_only_the_changed_cases_and_tells_noise_from_regression(ws):
    seen = []

    def candidate(n):
        seen.append(n)
        return -1 if n == 0 or (n == 1 and seen.count(1) == 1) else n * 2

    baseline = ws.evaluate("e", double, numbered(4))
    confirmed = ws.evaluate("e", candidate, numbered(4)).compare(baseline).confirm(repeat=8)
    assert confirmed.cases[["case_id", "outcome"]].values.tolist() == [["0", "regressed"], ["1", "noise"]]
    assert ([seen.count(n) for n in range(4)], ws.run("e").version) == ([9, 9, 1, 1], 2)


def test_a_live_run_is_not_rerun_unasked(ws):
    run = ws.evaluate("e", double, numbered(1), live=True)
    with pytest.raises(oe.Error, match="Pass live=True"):
        run.repeat("0")
    assert run.repeat("0", 3, live=True).summary.passed == 3


def test_run_all_runs_each_dataset_and_one_that_cannot_start_stops_no_other(ws):
    ws.evaluate("evaluated", double, ws.datasets.add("a", numbered(3)), repeat=2, sample=1)
    ws.datasets.add("b", numbered(2), flow="later")
    ws.datasets.add("empty", [])
    batch = ws.run_all()
    assert batch.table[["dataset", "status"]].values.tolist() == [["a", "done"], ["b", "error"]]
    assert "later" in batch.errors["b"]
    ws.flows.publish(oe.Flow("later", [oe.Code("double", lambda input, steps: input * 2)]))
    signalled = threading.Event()
    batch.retry("b", wait=False).when_done(lambda _: signalled.set())
    assert signalled.wait(60)
    assert (batch.table["passed"].tolist(), batch.done) == ([6, 2], True)


def test_retry_errors_repeats_no_write_unasked(ws):
    paid = []

    @oe.tool
    def pay(case):
        paid.append(case)
        if paid.count(case) == 1 and case == "declined":
            raise ValueError("try later")
        if paid.count(case) == 1 and case == "slow":
            time.sleep(30)
        return case

    after = oe.Code("after", lambda input, steps: 1 // (input != "paid" or paid.count(input) > 1))
    flow = oe.Flow("f", [oe.Call("pay", pay, arguments={"case": "{{input}}"}), after])
    cases = [oe.Case(name, 1, id=name) for name in ("paid", "slow", "declined")]
    first = ws.evaluate("e", flow, cases, live=True, timeout=2)
    with pytest.warns(UserWarning, match="3 rows of e v1 will not run again"):
        second = first.retry_errors()
    assert second.rows["status"].tolist() == ["error", "error", "error"]
    assert sorted(paid) == ["declined", "paid", "slow"]
    assert second.retry_errors(outcome_unknown=True).summary.passed == 3


def test_again_drops_a_disabled_case_from_a_subset_and_cases_can_be_a_table(ws):
    ws.datasets.add("d", numbered(4))
    first = ws.evaluate("e", double, "d", cases=[0, 1, 2])
    first.disable("1")
    second = first.again(target=lambda n: n)
    assert second.rows["case_id"].tolist() == ["0", "2"]
    diff = second.compare(ws.runs["version"][0])
    assert second.again(cases=diff.regressed).rows["case_id"].tolist() == ["2"]


def test_a_slip_neither_damages_nor_deletes_a_run(ws):
    run = ws.evaluate("e", double, numbered(1))
    for slip in ({"purpose": "a demo"}, {"context": "a demo"}):
        with pytest.raises(oe.Error, match=next(iter(slip))):
            run.again(**slip)
    with pytest.raises(oe.Error, match="which version"):
        ws.delete_run("e", None)
    assert run.versions == [run]


def test_a_refused_run_leaves_the_draft_alone(ws):
    with pytest.raises(oe.Error, match="respnd"):
        ws.evaluate("e", double, numbered(1), output="{{steps.respnd}}")
    assert ws.flows.names() == []


def test_the_wait_for_a_slot_is_not_latency(ws):
    began = time.monotonic()
    rows = ws.evaluate("e", lambda n: time.sleep(0 if n else 1), numbered(2), concurrency=1).rows
    assert rows["queued_ms"][1] >= rows["latency_ms"][0] >= 1000
    # The rows ran one after the other, so latencies that held the wait would add up to more than the whole.
    assert rows["latency_ms"].sum() <= 1000 * (time.monotonic() - began)


def test_a_run_is_kept_while_another_needs_its_rows_to_finish(ws):
    gate = threading.Event()
    first = ws.evaluate("e", lambda n: n * 2 if not n or gate.wait() else None, numbered(2), wait=False)
    until(lambda: first.summary.total)
    second = first.cancel().regrade()
    assert (second.status, second.reason) == (
        "stopped",
        "It has only the rows of v1. Resume that, then this.",
    )
    with pytest.raises(oe.Error, match="e v2 needs the rows of v1"):
        first.delete()
    gate.set()
    first.resume()
    assert second.resume().summary.passed == 2
    first.delete()
    assert second.again().summary.passed == 2


SCRIPT = """
import sys, time
import orceval_nb as oe

def double(n):
    while n > 1 and sys.argv[3] == "start":
        time.sleep(0.05)
    return n * 2

ws = oe.Workspace(sys.argv[1], sys.argv[2])
if sys.argv[3] == "start":
    run = ws.evaluate("e", double, [oe.Case(n, n * 2) for n in range(4)], timeout=3, wait=False)
    while run.summary.total < 2:
        time.sleep(0.02)
else:
    ws.run("e").resume()
"""


def test_a_script_that_ends_stops_its_run_and_a_resume_past_the_timeout_finishes_it(ws, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    command = [sys.executable, script, ws.path, ws.temporal_address]
    ended = subprocess.run([*command, "start"], capture_output=True, text=True, check=True)
    assert ended.stderr == "e v1 stopped after 2 rows. ws.run('e', 1).resume() finishes it.\n"
    assert (ws.run("e").status, ws.run("e").reason) == (
        "stopped",
        "Its process ended, as when a kernel restarts.",
    )
    with pytest.raises(oe.Error, match="double"):
        ws.run("e").resume()
    time.sleep(3)
    subprocess.run([*command, "resume"], check=True)
    assert ws.run("e").rows["status"].tolist() == ["pass"] * 4
