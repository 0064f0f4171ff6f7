import pytest

import orceval_nb as oe

POLITE = oe.Judge("The reply is polite.", model="stand-in/large", name="polite")


def recorded(ws, outputs, evaluators):
    cases = [oe.Case(f"q{n}", id=str(n)) for n in range(len(outputs))]
    return ws.record("e", cases, {str(n): output for n, output in enumerate(outputs)}, evaluators)


def test_the_draw_ignores_verdicts_and_order_and_batches_make_one_sample(embedded_ws):
    run = recorded(embedded_ws, ["yes"] * 300 + ["no"] * 100, [oe.Contains("yes")])
    drawn = run.review(100)
    assert not {"status", "verdict", "score", "reason"} & set(drawn.columns)
    assert 17 <= (drawn["actual_output"] == "no").sum() <= 33
    assert run.regrade([oe.Contains("no")]).review(100).equals(drawn)
    run.label(drawn[:40].assign(label="pass"), reviewer="ann")
    assert list(run.review(60)["case_id"]) == list(drawn["case_id"][40:])
    assert list(run.review(60, reviewer="bo")["case_id"]) == list(drawn["case_id"][:60])
    with pytest.raises(oe.Error, match="1 or more"):
        run.review(-1)


def test_a_label_calibrates_only_the_judge_that_it_names(embedded_ws):
    run = recorded(embedded_ws, ["Thank you!", "Go away."], [POLITE, POLITE.changed(name="kind")])
    for unnamed in (lambda: run.label("0", "pass"), run.review):
        with pytest.raises(oe.Error, match="Say which evaluator"):
            unnamed()
    with pytest.raises(oe.Error, match="no evaluator 'polit'"):
        run.label("0", "pass", check="polit")
    run.label(run.review(check="polite").assign(label="pass"))
    assert (run.judge_report("polite").labelled, run.judge_report("kind").labelled) == (2, 0)
    assert (len(run.review(check="polite")), len(run.review(check="kind"))) == (0, 2)


def test_reviewers_share_a_cases_weight_and_their_agreement_is_reported(embedded_ws):
    run = recorded(embedded_ws, ["yes"] * 4 + ["no"] * 4, [oe.Contains("yes")])
    run.label({str(n): n < 4 for n in range(8)}, reviewer="ann")
    run.label({"0": False, "1": True, "4": False, "5": False}, reviewer="bo")
    report = run.judge_report()
    assert report.reviewers_pl.drop("low_pct", "high_pct").rows() == [("ann", "bo", 4, 75, 0.5)]
    assert (report.labelled, report.agreement_pct, report.judged_pass_pct) == (8, 100 * 7.5 / 8, 50)
    assert report.corrected_pass_pct == pytest.approx(100 * 3.5 / 8)
    assert "ann and bo agree on 75" in str(report)


def test_labels_picked_by_hand_do_not_bias_a_random_sample(embedded_ws):
    run = recorded(embedded_ws, ["yes"] * 150 + ["no"] * 50, [oe.Contains("yes")])
    order = list(run.review(200)["case_id"])
    wrong = order[100:130]
    run.label({each: int(each) >= 150 for each in wrong})
    assert (run.judge_report().labelled, run.judge_report().agreement_pct) == (30, 0)

    run.label({each: int(each) < 150 for each in run.review(40)["case_id"] if each != order[7]})
    report = run.judge_report()
    assert (report.labelled, report.hand_picked, report.agreement_pct) == (39, 30, 100)
    assert (report.corrected_pass_pct, set(report.disagreements_pl["case_id"])) == (75, set(wrong))
    assert "leaves out 30 labelled cases" in str(report)

    run.label({each: int(each) < 150 for each in run.review(100)["case_id"]})
    assert (run.judge_report().labelled, run.judge_report().hand_picked) == (169, 0)


def test_a_label_that_changes_once_the_verdict_was_seen_is_marked(embedded_ws):
    judge = oe.Judge("The reply is polite.", model="stand-in/large", name="polite")
    run = embedded_ws.record("e", [oe.Case("q", id="a")], {"a": "Thank you!"}, [judge])
    run.label("a", "fail", check="polite")
    assert run.reveal("a", check="polite").name == "polite"
    marks = []
    for labels in (["fail"], [None, "pass"]):
        for label in labels:
            run.label("a", label, check="polite")
        marks += run.labels_pl["after_verdict"].to_list()
    assert marks == [False, True]
    assert "1 label given after the verdict was seen" in str(run.judge_report())
