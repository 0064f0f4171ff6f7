"""Every kind of background work behaves alike."""

import threading

import pytest

import orceval_nb as oe
from tests.waiting import until

CASES = [oe.Case(f"q{n}", "good", id=str(n)) for n in range(3)]
CALL_USD = 18e-6


@pytest.fixture
def flow(ws, model_server):
    for model in ("openai/a", "openai/b"):
        ws.prices.set(model, input=1, output=1)
    model_server.reply = "good"
    return oe.Flow("f", [oe.LLM("ask", model="openai/a", prompt="{{input}}", api_base=model_server.url)])


@pytest.fixture(params=["run", "study", "batch", "confirmation", "pairwise"])
def start(request, ws, flow, model_server):
    """Starts work that makes six model calls."""
    if request.param == "run":
        return lambda **settings: ws.evaluate("e", flow, CASES, repeat=2, concurrency=1, **settings)
    if request.param == "study":
        return lambda **settings: ws.study(
            "e", flow, CASES, models=["openai/a", "openai/b"], concurrency=1, **settings
        )
    if request.param == "batch":
        ws.flows.publish(flow)
        for name in "xy":
            ws.datasets.add(name, CASES, flow="f")
        return lambda **settings: ws.run_all(concurrency=1, **settings)
    before = ws.evaluate("e", flow, CASES, concurrency=1)
    model_server.reply = "bad"
    after = before.again()
    model_server.requests.clear()
    if request.param == "confirmation":
        return lambda **settings: after.compare(before).confirm(1, **settings)
    judge = {"model": "openai/a", "api_base": model_server.url, "concurrency": 1}
    return lambda **settings: after.pairwise(before, "It is polite.", **judge, **settings)


TIE = '{"reason": "alike", "verdict": "tie"}'


def test_it_can_be_cancelled_and_resumed(ws, start, model_server):
    model_server.reply = {"text": TIE, "delay": 60}
    work, ended = start(wait=False), threading.Event()
    work.when_done(lambda _: ended.set())
    until(lambda: model_server.requests)
    assert isinstance(work, oe.Work)
    assert (work.status, work.done, work.reason, ended.is_set()) == ("running", False, None, False)
    [line] = ws.work.lines()
    assert (line.work, line.status, line.spend.endswith("reserved")) == (work, "running", True)
    assert (work.cancel().status, work.reason, work.fault) == ("stopped", "It was cancelled.", None)
    assert ended.wait(60)
    assert work.progress[0] == 0
    model_server.reply = TIE
    assert (work.resume().status, work.reason) == ("done", None)
    assert work.progress[0] == work.progress[1] > 0
    assert work.resume().wait().cancel().spent_usd == pytest.approx(6 * CALL_USD)


def test_its_budget_lasts_across_a_resume_and_no_call_is_paid_for_twice(start, model_server):
    model_server.reply = TIE
    work = start(budget_usd=2.5 * CALL_USD)
    assert (work.status, len(model_server.requests)) == ("stopped", 3)
    assert "budget" in work.reason
    assert (work.resume().status, len(model_server.requests)) == ("stopped", 3)
    assert (work.resume(budget_usd=None).status, len(model_server.requests)) == ("done", 6)


def test_it_keeps_the_fault_that_broke_it(start, model_server):
    model_server.reply = {"status": 401, "text": "Incorrect API key"}
    work = start(wait=False).wait()
    assert work.status == "stopped"
    assert "Incorrect API key" in str(work.fault)
    model_server.reply = TIE
    assert (work.resume().status, work.fault) == ("done", None)


def test_a_confirmation_that_one_workspace_refuses_starts_in_neither(
    ws, flow, model_server, tmp_path, temporal_address
):
    with oe.Workspace(tmp_path / "unpriced", temporal=temporal_address) as other:
        before = other.evaluate("e", flow, CASES)
        model_server.reply = "bad"
        diff = ws.evaluate("e", flow, CASES).compare(before)
        with pytest.raises(oe.Error, match="needs a price"):
            diff.confirm(budget_usd=1)
        assert [each.runs_pl["evaluation"].to_list() for each in (ws, other)] == [["e"], ["e"]]


@pytest.mark.parametrize("start", ["confirmation", "pairwise"], indirect=True)
def test_its_text_says_when_it_is_unfinished(start, model_server):
    model_server.reply = {"text": TIE, "delay": 60}
    work = start(wait=False)
    until(lambda: model_server.requests)
    assert repr(work).endswith("It is running.")
    assert repr(work.cancel()).endswith("It is stopped. It was cancelled.")
    model_server.reply = TIE
    assert "It is" not in repr(work.resume())
