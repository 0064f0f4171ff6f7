"""Scores at a gate."""

import json
from pathlib import Path

import pytest

import orceval_nb as oe

CASES = [oe.Case(n, id=str(n)) for n in range(16)]


@oe.evaluator(threshold=0.1)
def quality(output):
    return output


@pytest.fixture
def run(ws, tmp_path):
    """Runs a version whose score is read from a file, so that changing it makes no new version."""
    ws.datasets.add("numbers", CASES)
    steering = str(tmp_path / "score.json")

    def run(name, score):
        Path(steering).write_text(json.dumps(score))

        def answer(input):
            return {name: float(json.loads(Path(steering).read_text()))}[name]

        return ws.evaluate(
            "e", ws.flows.publish(oe.Flow("bot", [oe.Code("answer", answer)])), "numbers", [quality]
        )

    return run


def unmet(ws, version, **given):
    return [
        each.requirement
        for each in ws.gates.check("bot", version, "prod", **given).findings
        if not each.passed
    ]


def test_a_fall_in_a_score_closes_the_gate_until_its_run_is_set_aside(ws, run):
    run("one", 1)
    ws.gates.set("bot", "prod", oe.Gate("e", min_scores={"quality": 0.8}))
    ws.flows.promote("bot", 1, to="prod")
    bad = run("two", 0.1)
    result = ws.gates.check("bot", 2, "prod")
    assert unmet(ws, 2) == ["score quality", "no regression"]
    assert "'quality' fell from 1.00 to 0.10" in result.reasons[1]
    assert not result.unconfirmed
    run("two", 1)
    assert unmet(ws, 2) == ["score quality", "no regression"]
    bad.set_aside("the index was down")
    assert unmet(ws, 2) == []


def test_running_again_does_not_dilute_a_small_fall(ws, run):
    run("one", 0.9)
    ws.gates.set("bot", "prod", oe.Gate("e"))
    ws.flows.promote("bot", 1, to="prod")
    run("two", 0.8), run("two", 0.9)
    assert unmet(ws, 2) == ["no regression"]


def test_taking_out_the_cases_on_which_a_score_fell_needs_a_reason(ws, run):
    run("one", 1)
    ws.gates.set("bot", "prod", oe.Gate("e"))
    ws.flows.promote("bot", 1, to="prod")
    run("two", 0.1)
    ws.datasets["numbers"].delete(*map(str, range(2, 16)))
    run("two", 0.1)
    assert unmet(ws, 2) == ["unweakened cases"]


def test_a_target_that_raises_scores_0(run):
    before, now = run("one", 0.9), run("two", None)
    assert now.summary.errors == 16
    assert now.compare(before).scores_pl["delta", "verdict"].rows() == [(-0.9, "worse")]


@pytest.mark.parametrize("scores", [{"a": float("nan")}, {"a": "0.8"}, ["a"]])
def test_a_minimum_is_a_number_by_name(scores):
    with pytest.raises(oe.Error, match="min_scores"):
        oe.Gate("e", min_scores=scores)


@pytest.mark.parametrize("repeats", [(1, 2), (2, 1)])
def test_a_small_steady_fall_does_not_pass_because_the_runs_differ_in_repeat(ws, repeats):
    before, after = (
        ws.evaluate(
            "e", lambda n, score=0: score, CASES[:8], [quality], repeat=repeat, params={"score": score}
        )
        for score, repeat in zip((0.9, 0.8), repeats, strict=True)
    )
    with pytest.raises(oe.Error, match="run both with the same repeat"):
        after.require(baseline=before)
    before.require(baseline=after)


def test_deleting_a_run_in_which_only_a_score_fell_needs_a_reason(ws, run):
    run("one", 0.9)
    ws.gates.set("bot", "prod", oe.Gate("e"))
    ws.flows.promote("bot", 1, to="prod")
    run("two", 0.8).delete(), run("two", 0.9)
    assert unmet(ws, 2) == ["no deleted evidence"]


def test_more_repeats_show_no_fall_in_a_score_that_is_only_now_and_then_low(embedded_ws):
    def record(repeats):
        outputs = [
            {"case_id": n, "repeat": repeat, "output": 0.5 if repeat == n + 2 < 10 else 1}
            for n in range(16)
            for repeat in range(1, repeats + 1)
        ]
        return embedded_ws.record("e", CASES, outputs, [quality])

    before, after = record(1), record(20)
    changes = after.compare(before).score_changes
    assert (changes.deciding[0].delta, changes.fallen()) == (-0.0125, [])
