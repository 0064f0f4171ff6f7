"""Runs that stop as soon as their verdict is known. Baselines are recorded, so only candidates execute."""

import asyncio

import pytest

import orceval_nb as oe
from orceval_nb.analysis.compare.stopping import shuffled
from orceval_nb.analysis.counts import planned_ids


def baseline_of(ws, count, *, is_right=True, evaluators=(), critical=()):
    cases = [oe.Case(n, n, id=str(n), critical=n in critical) for n in range(count)]
    return ws.record("e", cases, {n: n if is_right else -1 for n in range(count)}, evaluators)


def echo(n):
    return n


def wrong(n):
    return -1


def order_of(run):
    return shuffled(planned_ids(run.stored), run.stored.manifest.early_stop.seed)


def test_a_worse_run_stops_on_a_prefix_with_its_critical_cases_and_can_be_finished(ws):
    baseline = baseline_of(ws, 40, critical=(0, 1, 2))
    run = baseline.again(target=wrong, stop_early=True)
    ran, diff = set(run.rows["case_id"]), run.compare()
    assert (run.status, run.stopped_early, run.summary.partial) == ("stopped", True, True)
    assert run.reason.startswith("It stopped early, shown worse than e v1 after ")
    # Eight straight losses decide, and at most 16 cases start beyond the seven that do not.
    assert {"0", "1", "2", *order_of(run)[:8]} <= ran <= {"0", "1", "2", *order_of(run)[:23]}
    assert (diff.verdict, diff.look, diff.delta_pct) == ("worse", "early", -100)
    assert baseline.compare(run).verdict == "better"

    diff = run.resume().compare(baseline)
    assert (run.status, run.stopped_early, run.summary.total) == ("done", False, 40)
    assert (diff.verdict, diff.look, diff.p_value) == (
        "worse",
        "final",
        pytest.approx(5 * 2 / 2**40, rel=1e-6, abs=0),
    )
    assert run.regrade().compare(baseline).look == "final"
    assert run.again(cases=["5"]).compare(run).look == "fixed"


def test_no_worse_stops_within_its_margin_but_passes_no_threshold_or_gate(ws):
    baseline = baseline_of(ws, 100)
    run = baseline.again(
        target=oe.Flow("f", [oe.Code("echo", echo)]), stop_early=True, margin_pct=30, repeat=2
    )
    diff = run.compare(baseline)
    assert (run.stopped_early, diff.verdict, diff.no_worse(30), diff.no_worse(3)) == (
        True,
        "inconclusive",
        "yes",
        "inconclusive",
    )
    assert diff.conclusion.startswith("e v2 is no worse than e v1, within 30 points")
    assert 2 * 14 <= run.summary.total <= 2 * 29
    run.require(0, baseline=baseline)
    with pytest.raises(oe.Error, match=r"(?s)e v2 failed.*pass rate.*stopped early"):
        run.require(90)
    version = ws.flows.publish("f").version
    ws.gates.set("f", "prod", [oe.Gate("e", min_pass_pct=0)])
    assert not ws.gates.check("f", version, "prod").passed


def test_a_budget_stops_it_undecided_and_resume_still_stops_early(ws, model_server):
    ws.prices.set("openai/m", input=1000, output=1000)
    step = oe.LLM("say", "openai/m", "{{input}}", api_base=model_server.url, max_tokens=10)
    run = baseline_of(ws, 60).again(target=step, stop_early=True, budget_usd=0.03)
    assert (run.status, run.stopped_early, run.compare().verdict) == ("stopped", False, "inconclusive")
    assert [finding.requirement for finding in run.findings(allow_errors=True)] == ["finished"]
    run.resume(budget_usd=100)
    assert (run.stopped_early, run.compare().verdict) == (True, "worse")
    assert run.summary.total <= 23


def test_a_slow_case_holds_the_others_back_and_an_undecided_run_finishes(ws):
    started, ahead = [], []

    async def first_is_slow(n):
        started.append(n)
        if started[0] == n:
            await asyncio.sleep(1)
            ahead.extend(started)
        return n

    run = baseline_of(ws, 36).again(target=first_is_slow, stop_early=True, concurrency=36)
    order = order_of(run)
    assert set(map(str, ahead)) <= set(order[: order.index(str(started[0])) + 16])
    assert (run.status, run.summary.total, run.compare().verdict) == ("done", 36, "inconclusive")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"margin_pct": 3}, "margin_pct needs stop_early=True"),
        ({"stop_early": True, "margin_pct": 100}, "margin_pct"),
        ({"stop_early": "yes"}, "stop_early"),
        ({"stop_early": True, "evaluators": [oe.Contains("1")]}, "none of these cases with these checks"),
    ],
)
def test_what_could_not_be_decided_is_refused_before_any_row(ws, settings, words):
    baseline = baseline_of(ws, 3)
    with pytest.raises(oe.Error, match=words):
        baseline.again(target=echo, **settings)
    assert ws.run("e").version == 1


def test_each_edit_after_a_run_that_stopped_early_is_tested_against_the_last_complete_one(ws):
    baseline = baseline_of(ws, 40, is_right=False)
    first = baseline.again(target=echo, stop_early=True)
    second = first.again(target=lambda n: n + 0, stop_early=True)
    assert (first.stopped_early, second.stopped_early, second.stop_baseline) == (True, True, baseline)
    assert "shown better than e v1" in second.reason
    assert second.compare().verdict == "better"
    assert order_of(second) != order_of(first)
    baseline.delete()
    with pytest.raises(oe.Error, match="needs a complete baseline, and e v3 is stopped"):
        second.again(stop_early=True)


def test_a_simulated_chat_can_stop_early_but_not_against_another_user(ws):
    def chat(turns):
        return oe.Conversation(lambda _: "Hi", user=oe.SimulatedUser("stand-in/large"), max_turns=turns)

    first = ws.evaluate("e", chat(1), [oe.Case("You want a refund.", "Hi")])
    assert first.again(stop_early=True).compare().compared == 1
    assert first.regrade().compare(first).compared == 1
    with pytest.raises(oe.Error, match="none of these cases with these checks"):
        first.again(target=chat(2), stop_early=True)


def test_a_baseline_of_another_name_stays_the_baseline_when_it_is_renamed(ws):
    baseline = baseline_of(ws, 2)
    ws.record("other", baseline.stored.cases(), {0: -1, 1: -1})
    run = ws.prepare_evaluation("other", wrong, baseline.stored.cases(), stop_against=baseline).start()
    baseline.rename("released")
    assert (run.stop_baseline.title, run.compare().counts["regressed"]) == ("released v1", 2)
