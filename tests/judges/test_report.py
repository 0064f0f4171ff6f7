import json

import pytest

import orceval_nb as oe
from benchmarks.study_simulations import corrected_coverage
from orceval_nb.judges.agreement import kappa
from orceval_nb.judges.labels import Labels
from orceval_nb.judges.preferences import Pair, Preferences


def judge(output):
    if output is None:
        raise RuntimeError("no verdict")
    return output


@pytest.fixture
def report(embedded_ws):
    """The report on a judge that gives `verdicts` (None is an error), against `labels` (None is no label)."""

    def made(verdicts, labels, name="e", repeats=1):
        cases = [oe.Case(n, id=str(n)) for n in range(len(verdicts))]
        outputs = [
            {"case_id": str(n), "repeat": repeat + 1, "output": {"verdict": verdict}}
            for n, verdict in enumerate(verdicts)
            for repeat in range(repeats)
        ]
        run = embedded_ws.record(name, cases, outputs, [oe.evaluator(judge, path="$.verdict")])
        Labels(run.context.store).set_many(run.stored, dict(enumerate(labels)))
        return run.judge_report()

    return made


@pytest.fixture(scope="module")
def llmbar(public_data):
    def lines(name):
        return [json.loads(line) for line in (public_data / "llmbar" / name).read_text().splitlines()]

    cases = lines("cases.jsonl")
    winners = {
        (r["judge"], r["prompt"], r["swapped"], r["id"]): r["winner"] for r in lines("judge_replies.jsonl")
    }
    judges = json.loads((public_data / "llmbar" / "oracle.json").read_text())["judges"]
    for each in judges:
        each["winners"] = [
            [winners[each["judge"], each["prompt"], swapped, case["id"]] for case in cases]
            for swapped in (False, True)
        ]
    return [case["label"] for case in cases], judges


def test_agreement_and_kappa_match_llmbar(report, llmbar):
    labels, judges = llmbar
    assert len(judges) == 10
    for oracle in judges:
        for winners, order in zip(oracle["winners"], ("", "_swapped"), strict=True):
            verdicts = [None if winner is None else winner == 1 for winner in winners]
            found = report(verdicts, [label == 1 for label in labels])
            assert found.agreement_pct == pytest.approx(oracle[f"agree_with_human{order}"])
            assert found.kappa == pytest.approx(oracle[f"kappa_vs_human{order}"], abs=1e-6)
            assert len(found.disagreements_pl) == 100 - oracle[f"agree_with_human{order}"]
        between = kappa(*([str(winner) for winner in winners] for winners in oracle["winners"]))
        assert between == pytest.approx(oracle["kappa_between_orders"], abs=1e-6)


def test_consistency_between_orders_matches_llmbar(llmbar):
    sides = {1: "candidate", 2: "baseline"}
    for oracle in (each for each in llmbar[1] if not each["no_verdict"]):
        pairs = [
            Pair("case", sides[one], sides[other]) for one, other in zip(*oracle["winners"], strict=True)
        ]
        found = Preferences("a", "b", pairs, [])
        assert found.consistent_pct == found.wins + found.losses == oracle["same_winner_in_both_orders"]


def test_a_lenient_judge_is_corrected_downwards(report):
    verdicts = [True] * 160 + [False] * 40
    labels = [True] * 15 + [False] * 5 + [None] * 140 + [False] * 20
    found = report(verdicts, labels)
    assert (found.labelled, found.agreement_pct, found.sensitivity_pct, found.specificity_pct) == (
        40,
        87.5,
        100,
        80,
    )
    assert found.kappa == pytest.approx(0.75)
    assert (found.judged_pass_pct, found.corrected_pass_pct) == (80, pytest.approx(60))
    low, high = found.corrected_interval
    assert 40 < low < 47
    assert 72 < high < 78
    assert found.disagreements["case_id"].tolist() == ["15", "16", "17", "18", "19"]
    assert found.confusion_pl.rows() == [("fail", "fail", 20), ("fail", "pass", 5), ("pass", "pass", 15)]
    assert "well above chance" in str(found)


def test_rows_on_which_the_judge_errored_are_not_taken_for_fails(report):
    verdicts, labels = [None] * 30 + [True] * 130 + [False] * 40, [True] * 160 + [False] * 40
    found = report(verdicts, labels)
    assert (found.judged_pass_pct, found.corrected_pass_pct) == (65, pytest.approx(80))
    assert found.corrected_interval == pytest.approx((73, 85), abs=2)
    low, high = report(verdicts, [None] * 30 + labels[30:], "unlabelled").corrected_interval
    assert low < 65 < 80 < high


def test_repeats_of_a_case_are_not_more_labels(report):
    verdicts, labels = [True, True, False, False], [True, False, False, False]
    once, thrice = report(verdicts, labels), report(verdicts, labels, "thrice", repeats=3)
    assert thrice.agreement_interval == pytest.approx(once.agreement_interval)
    assert thrice.corrected_interval == pytest.approx(once.corrected_interval, abs=2)


@pytest.mark.parametrize(
    ("verdicts", "labels", "words"),
    [
        ([True, False] * 20, [True, True, False, False] * 10, "not shown to be better than chance"),
        ([True] * 40, [True, False] * 20, "not shown to be better than chance"),
        ([True, False], [True, False], 'at least 9 more "pass" and 9 more "fail"'),
        ([True] * 30, [True] * 30, 'at least 10 more "fail"'),
        ([True, False], [True], "label some rows that it passed and some that it failed"),
        ([None], [True], "agrees with 0%"),
        ([True], [], "graded has a label"),
    ],
)
def test_weak_evidence_is_called_weak(report, verdicts, labels, words):
    text = str(report(verdicts, labels))
    assert words in text
    assert "nan" not in text


@pytest.mark.parametrize("skill", [0.9, 0.5])
@pytest.mark.parametrize("balanced", [False, True])
def test_the_corrected_interval_covers_the_true_rate(skill, balanced):
    assert corrected_coverage(skill, labels=20, balanced=balanced, trials=300)[0] >= 0.93


def test_an_evaluator_that_only_measures_has_no_agreement(embedded_ws):
    run = embedded_ws.record("e", [oe.Case("q", id="a")], {"a": "yes"}, [oe.Equals("yes", decides=False)])
    run.label("a", "pass")
    found = run.judge_report()
    assert (found.agreement_pct, found.judged_pass_pct, found.kappa) == (None, None, None)
    assert "only measures" in str(found)
