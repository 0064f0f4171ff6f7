import json

import pytest
from msgspec import structs

import orceval_nb as oe
from orceval_nb.analysis.compare.comparison import Comparison
from orceval_nb.analysis.compare.deltas import first_difference
from orceval_nb.analysis.summary import summarize
from orceval_nb.core.trace import StepTrace, Trace
from orceval_nb.results.confirmation import Confirmation
from orceval_nb.store import Store
from tests.analysis.outcomes import lines_of, recorded


@pytest.fixture
def compare(embedded_ws):
    def compared(candidate, baseline):
        before = recorded(embedded_ws, baseline)
        return recorded(embedded_ws, candidate).compare(before)

    return compared


def stopped_after(ws, run, rows):
    """A copy of a run that was stopped after its first rows."""
    stored = run.stored
    copy, writer = Store(ws.path).create_run(structs.replace(stored.manifest, name="stopped"))
    checks_hash = stored.scan().collect()["checks_hash"][0]
    for position, case in enumerate(stored.cases()[:rows]):
        writer.add(position, case, stored.rows_of(case.id)[0], checks_hash)
    writer.close("stopped", "It was cancelled.")
    return copy


def test_regressed_cases_come_with_both_outputs(compare):
    diff = compare("pfpf", "ppff")
    shown = diff.regressed[["case_id", "input", "expected", "baseline_output", "actual_output"]]
    assert shown.values.tolist() == [["c1", "c1", "right", "right", "wrong"]]
    assert list(diff.improved["case_id"]) == ["c2"]
    assert diff.table["change"].to_list() == ["unchanged", "regressed", "improved", "unchanged"]


def test_unequal_repeats_give_one_row_and_swapping_flips_the_sign(compare):
    forward, back = compare(["pppp"], ["pf"]), compare(["pf"], ["pppp"])
    assert (forward.delta_pct, len(forward.improved), len(forward.regressed)) == (50, 1, 0)
    assert (back.delta_pct, len(back.improved), len(back.regressed)) == (-50, 0, 1)
    assert (back.p_value, back.verdict) == (forward.p_value, "inconclusive")
    assert back.regressed_pl.select("baseline_output", "actual_output").rows() == [("right", "wrong")]


def test_six_broken_cases_are_worse_and_five_are_not_enough(compare):
    diff = compare("f" * 6 + "p" * 4, "p" * 10)
    assert (diff.verdict, diff.p_value, diff.no_worse(3)) == ("worse", 0.03125, "no")
    assert [bool(diff.no_worse(margin)) for margin in (3, 60, 99)] == [False, False, True]
    assert diff.conclusion.startswith("e v2 is worse than e v1: -60.0 points on 10 cases")
    diff = compare("f" * 5 + "p" * 5, "p" * 10)
    assert diff.verdict == "inconclusive"
    assert f"About {diff.cases_needed()} more cases like these would settle it" in diff.conclusion
    assert "again(stop_early=True)" in diff.conclusion


def test_one_case_is_never_a_verdict_however_often_it_is_repeated(compare):
    diff = compare(["f" * 50], ["p" * 50])
    assert (diff.verdict, diff.no_worse(3), list(diff.regressed["certainty"])) == (
        "inconclusive",
        "inconclusive",
        ["clear"],
    )


def test_all_passes_show_no_worse_only_with_enough_cases(compare):
    few = compare("p" * 20, "p" * 20)
    assert (few.delta_pct, few.p_value, few.verdict, few.no_worse(3)) == (
        0,
        1,
        "inconclusive",
        "inconclusive",
    )
    assert "About 79 more cases like these would show that it is less than 3 points worse" in few.conclusion
    assert compare("p" * 99, "p" * 99).no_worse(3) == "yes"


def test_no_case_in_common_gives_no_paired_figure(compare):
    unpaired = compare({"a": "p"}, {"b": "f"})
    assert (unpaired.paired, unpaired.verdict, unpaired.p_value) == (False, "inconclusive", 1)
    diff = Comparison(unpaired.candidate, unpaired.baseline)
    assert (diff.delta_pct, diff.interval, diff.p_value, diff.cases_needed()) == (None,) * 4
    assert (diff.verdict, diff.no_worse(50)) == ("inconclusive", "inconclusive")
    assert (list(diff.added["input"]), list(diff.removed["input"]), len(diff.regressed)) == (["a"], ["b"], 0)
    assert diff.conclusion.endswith(
        "no finished case that both tested alike. Cases left out: 1 added, 1 removed."
    )
    assert (diff.metrics_pl.height, diff.usage_pl["candidate"].to_list()) == (0, [None] * 3)


@pytest.mark.parametrize(
    ("candidate", "baseline"), [("p" * 40, "e" * 20 + "p" * 20), ("e" * 20 + "p" * 20, "p" * 40)]
)
def test_an_outage_is_not_a_verdict(compare, candidate, baseline):
    diff = compare(candidate, baseline)
    assert (abs(diff.delta_pct), diff.verdict, diff.no_worse(3)) == (50, "inconclusive", "inconclusive")
    assert diff.interval[0] < 0 < diff.interval[1]
    assert "20 errored or unfinished rows could change the conclusion" in diff.conclusion


def test_errors_that_could_not_change_the_verdict_leave_it(compare):
    assert compare("p" * 30, "f" * 20 + "e" * 10).verdict == "better"


def test_an_error_that_cannot_decide_it_is_named_beside_the_cases_needed(compare):
    ending = "more cases like these and results for 1 errored or unfinished row would settle it."
    assert ending in compare("ppppe", "pfffp").conclusion


def test_unfinished_cases_are_neither_removed_nor_assumed(embedded_ws):
    baseline = recorded(embedded_ws, "f" * 8 + "p" * 12)
    stopped = stopped_after(embedded_ws, recorded(embedded_ws, "p" * 20), rows=8)
    diff = Comparison(stopped, baseline.stored)
    assert (diff.counts["improved"], diff.counts["unfinished"], diff.counts["removed"]) == (8, 12, 0)
    assert (diff.delta_pct, diff.verdict) == (100, "inconclusive")
    assert "The run is partial: 8 of 20 rows have finished" in str(summarize(stopped))


def test_a_run_with_no_rows_has_no_pass_rate(embedded_ws):
    whole = recorded(embedded_ws, "pp")
    empty = stopped_after(embedded_ws, whole, rows=0)
    assert (summarize(empty).pass_pct, str(summarize(empty))) == (None, "No row has finished, of 2 planned.")
    assert Comparison(empty, whole.stored).verdict == "inconclusive"


def test_an_edited_test_is_not_a_regression(embedded_ws):
    outputs = dict.fromkeys("abcd", "x")
    cases = [oe.Case("in", "x", id=name) for name in outputs]
    baseline = embedded_ws.record("e", cases, outputs)
    edits = [{"input": "other"}, {"expected": "y"}, {"metrics": [oe.Contains("z")]}, {"tags": ["new"]}]
    edited = [case.changed(**edit) for case, edit in zip(cases, edits, strict=True)]
    diff = embedded_ws.record("e", edited[::-1], outputs).compare(baseline)
    changed = diff.changed_tests_pl.select("case_id", "edited").sort("case_id")
    assert changed.rows() == [("a", "input"), ("b", "expected"), ("c", "checks")]
    assert (len(diff.regressed), diff.compared, diff.delta_pct) == (0, 1, 0)


def test_unchecked_cases_are_no_evidence_of_no_worse(embedded_ws):
    cases = [oe.Case(0, "x", id="0"), *(oe.Case(n, id=str(n)) for n in range(1, 200))]
    before, after = (embedded_ws.record("e", cases, {case.id: "x" for case in cases}) for _ in range(2))
    diff = after.compare(before)
    assert (diff.compared, diff.counts["unchecked"], diff.no_worse(3)) == (1, 199, "inconclusive")


def test_clear_breaks_are_apart_from_possible_noise(compare):
    diff = compare(["fff", "pfp", "f", "eee"], ["ppp", "ppp", "p", "ppp"])
    assert list(diff.regressed["certainty"]) == ["clear", "flaky", "unconfirmed", "error"]


def test_costs_are_compared_on_the_cases_that_both_runs_finished(embedded_ws):
    baseline = recorded(embedded_ws, "ppp", cost_usd=[1, 3, 100], latency_ms=[10, 10, 10])
    diff = recorded(embedded_ws, "ppe", cost_usd=[2, 4, None], latency_ms=[5, 5, None]).compare(baseline)
    assert diff.usage_pl.rows() == [
        ("latency_ms", 10, 5, -50, 2, 1),
        ("cost_usd", 2, 3, 50, 2, 1),
        ("total_tokens", None, None, None, 0, 3),
    ]
    assert diff.usage_excluded_pl.rows() == [("c2", "latency_ms, cost_usd")]


def test_each_metric_shows_how_it_moved(embedded_ws):
    cases = [oe.Case(name, id=name) for name in "ab"]
    checks = [oe.Number(5, op="<", path="$.n", name="small"), oe.Equals("x", path="$.k", name="kind")]
    before = embedded_ws.record("e", cases, {"a": {"n": 1, "k": "x"}, "b": {"n": 2, "k": "x"}}, checks)
    after = embedded_ws.record("e", cases, {"a": {"n": 9, "k": "x"}, "b": {"n": 3, "k": "x"}}, checks)
    diff = after.compare(before)
    assert diff.metrics_pl.select("metric", "delta_pct", "regressed").rows() == [
        ("small", -50, 1),
        ("kind", 0, 0),
    ]
    moved = diff.metric_changes_pl.select("case_id", "metric", "baseline_value", "value")
    assert moved.rows() == [("a", "small", "1", "9"), ("b", "small", "2", "3")]


def test_a_changed_case_shows_the_step_where_it_parted(ws):
    def flow(label):
        steps = [
            ("read", lambda input, steps: input),
            ("label", label),
            ("say", lambda input, steps: steps["label"]),
        ]
        return oe.Flow("f", [oe.Code(name, fn) for name, fn in steps])

    cases = [oe.Case("a", "A", id="a")]
    before = ws.evaluate("e", flow(lambda input, steps: input.upper()), cases)
    diff = ws.evaluate("e", flow(lambda input, steps: input), cases).compare(before)
    assert (
        str(diff.first_difference("a"))
        == """The executions part at step 'label': the output went from "A" to "a"."""
    )
    assert [(change.step, change.what) for change in diff.flow_changes] == [("label", "code")]


def test_executions_part_inside_a_step_before_they_part_at_it():
    def routed(branch, output):
        steps = [
            StepTrace("s", "s", "switch", output=output),
            StepTrace(branch, branch, "code", output=output, parent="s"),
        ]
        return Trace(output=output, steps=tuple(steps))

    assert first_difference(routed("a", 1), routed("a", 1)) is None
    assert first_difference(routed("a", 1), routed("a", True)).step == "a"
    assert str(first_difference(routed("a", 1), routed("b", 2))).endswith(
        'the baseline ran "a", the candidate "b".'
    )


def test_reruns_tell_real_changes_from_noise(embedded_ws, compare):
    diff = compare("fpffp", "pfppp")
    before = recorded(embedded_ws, ["p" * 10, "f" * 10, "pf" * 5, "p" * 10], name="again")
    after = recorded(embedded_ws, ["f" * 10, "p" * 10, "pfp" * 3, "e" * 10], name="again")
    settled = Confirmation(diff, [after, before], wait=False)
    assert settled.table["outcome"].to_list() == ["regressed", "improved", "noise", "unsettled"]
    assert list(settled.noise["case_id"]) == ["c2"]
    assert repr(settled) == "Of 4 changed cases: 1 regressed, 1 improved, 1 noise, 1 unsettled."
    assert (
        repr(Confirmation(compare("p", "p"), [], wait=False))
        == "No case changed, so there is nothing to confirm."
    )


def test_a_change_is_noise_only_if_it_is_shown_to_be_small(embedded_ws, compare):
    diff = compare("f" * 5, "p" * 5)
    before = recorded(embedded_ws, ["p" * 10] * 5, name="again")
    after = recorded(embedded_ws, [("f" * fails).ljust(10, "p") for fails in range(5)], name="again")
    outcomes = Confirmation(diff, [after, before], wait=False).table["outcome"].to_list()
    assert outcomes == ["noise", *["unsettled"] * 4]


def test_gsm8k_matches_its_oracle(embedded_ws, public_data):
    folder = public_data / "gsm8k"
    oracle = json.loads((folder / "oracle.json").read_text())
    cases = embedded_ws.datasets.add(
        "gsm8k", folder / "cases.jsonl", input="question", expected="expected", id="id"
    )
    answers, runs = lines_of(folder / "answers.jsonl"), {}
    for model, known in oracle["models"].items():
        outputs = {answer["id"]: answer["answer"] for answer in answers if answer["model"] == model}
        runs[model] = run = embedded_ws.record("maths", cases, outputs, [oe.Number(extract="last")])
        assert run.summary.passed == known["correct"]
        assert run.summary.interval == pytest.approx([100 * limit for limit in known["wilson_95"]], abs=1e-4)
    for pair in oracle["pairs"]:
        diff = runs[pair["b"]].compare(runs[pair["a"]])
        assert (len(diff.regressed), len(diff.improved)) == (pair["only_a_correct"], pair["only_b_correct"])
        assert diff.p_value == pytest.approx(pair["mcnemar_exact_two_sided_p"], rel=1e-5, abs=0)
        assert diff.verdict == ("better" if pair["b_minus_a"] > 0 else "worse")
        normal = [100 * (pair["b_minus_a"] + z * pair["paired_se"]) for z in (-1.96, 1.96)]
        assert diff.interval == pytest.approx(normal, abs=0.15)


def test_calls_that_were_not_seen_are_no_difference():
    found = first_difference(Trace(output=1, tool_calls=[{"name": "pay"}]), Trace(output=2))
    assert (found.what, found.before, found.after) == ("output", 1, 2)
