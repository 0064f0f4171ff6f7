import json

import pytest

import orceval_nb as oe
from orceval_nb.analysis.summary import class_table, confusion, slices
from tests.analysis.outcomes import lines_of, recorded


def test_errors_count_against_the_pass_rate(embedded_ws):
    summary = recorded(embedded_ws, "ppeee").summary
    assert (summary.total, summary.passed, summary.failed, summary.errors) == (5, 2, 0, 3)
    assert str(summary) == "2 of 5 rows passed: 40.0% (95% interval 11.8 to 76.9); 3 errored."


def test_what_was_not_measured_is_none(embedded_ws):
    summary = recorded(embedded_ws, "p").summary
    figures = (summary.cost_usd, summary.total_tokens, summary.avg_latency_ms, summary.standard_error)
    assert figures == (None, None, None, None)
    assert summary.interval == pytest.approx((20.65, 100), abs=0.01)


def test_one_unknown_cost_makes_the_total_unknown(embedded_ws):
    summary = recorded(embedded_ws, "ppp", cost_usd=[0.5, None, 0.25], tokens=[1, 2, 3]).summary
    assert (summary.cost_usd, summary.known_cost_usd, summary.unknown_cost_rows) == (None, 0.75, 1)
    assert summary.total_tokens == 6
    assert "The cost of 1 row is unknown" in str(summary)


def test_latency_has_percentiles(embedded_ws):
    summary = recorded(embedded_ws, "p" * 101, latency_ms=range(101)).summary
    assert (summary.avg_latency_ms, summary.p50_latency_ms, summary.p95_latency_ms) == (50, 50, 95)


def test_the_mean_score_leaves_out_rows_without_one(embedded_ws):
    def scored(output):
        return oe.Verdict("pass", float(output))

    cases = [oe.Case(n, id=n) for n in "abc"]
    summary = embedded_ws.record("e", cases, {"a": "0.6", "b": "nan", "c": "0.2"}, [scored]).summary
    assert (summary.avg_score, summary.scored, summary.total) == (pytest.approx(0.4), 2, 3)


def test_cases_are_grouped_by_consistency(embedded_ws):
    cases = recorded(embedded_ws, ["ppp", "pfe", "ffe"]).cases
    assert cases[["case_id", "passed", "repeats", "consistency"]].values.tolist() == [
        ["c0", 3, 3, "consistent_pass"],
        ["c1", 1, 3, "inconsistent"],
        ["c2", 0, 3, "consistent_fail"],
    ]


@pytest.mark.parametrize(("k", "message"), [(3, "has a case with 2"), (0, "1 or more"), (1.5, "1 or more")])
def test_more_tries_than_repeats_are_refused(embedded_ws, k, message):
    with pytest.raises(oe.Error, match=message):
        recorded(embedded_ws, ["pp", "pfp"]).pass_at(k)


@pytest.fixture
def labelled(embedded_ws):
    cases = [
        oe.Case(1, "cat", id="1", tags=["pet", "small"], metadata={"lang": "en"}),
        oe.Case(2, "cat", id="2", tags=["pet"], metadata={"lang": "fr"}),
        oe.Case(3, "dog", id="3", tags=["pet"], metadata={"lang": "fr"}),
        oe.Case(4, "owl", id="4"),
    ]
    return embedded_ws.record("e", cases, {"1": "cat", "2": "dog", "3": "dog", "4": "bat"}).stored


def test_slices_come_weakest_first(labelled):
    by_tag = slices(labelled)
    assert by_tag.select("tags", "cases", "passed").rows() == [
        ("(none)", 1, 0),
        ("pet", 3, 2),
        ("small", 1, 1),
    ]
    assert by_tag.select("low_pct", "high_pct").row(1) == pytest.approx((20.77, 93.85), abs=0.01)
    assert slices(labelled, "lang").select("lang", "pass_pct").rows() == [
        ("(none)", 0),
        ("fr", 50),
        ("en", 100),
    ]
    assert slices(labelled, "expected")["expected"].to_list() == ["owl", "cat", "dog"]
    with pytest.raises(oe.Error, match="did you mean 'lang'"):
        slices(labelled, "lnag")


def test_labels_have_precision_and_recall(labelled):
    assert confusion(labelled).rows() == [
        ("cat", "cat", 1),
        ("cat", "dog", 1),
        ("dog", "dog", 1),
        ("owl", "bat", 1),
    ]
    table = class_table(labelled).select("label", "precision", "recall", "f1")
    assert table.rows() == [("cat", 1, 0.5, 2 / 3), ("dog", 0.5, 1, 2 / 3), ("owl", None, 0, 0)]


def test_tau_bench_matches_its_oracle(embedded_ws, public_data):
    oracle = json.loads((public_data / "tau_bench/oracle.json").read_text())
    rewards = {}
    for trial in sorted(lines_of(public_data / "tau_bench/trials.jsonl"), key=lambda trial: trial["trial"]):
        task = str(trial["task_id"])
        rewards[task] = rewards.get(task, "") + ("p" if trial["reward"] else "f")
    run = recorded(embedded_ws, rewards)
    counts = run.cases["consistency"].value_counts().to_dict()
    assert counts == {"consistent_pass": 10, "consistent_fail": 14, "inconsistent": 26}
    for k in range(1, 5):
        assert run.pass_hat(k) == pytest.approx(oracle["pass_hat_k"][str(k)], abs=1e-6)
        assert run.pass_at(k) == pytest.approx(oracle["pass_at_k"][str(k)], abs=1e-6)
    assert run.summary.standard_error == pytest.approx(oracle["se_clustered_by_task"], abs=1e-6)
    low, high = run.summary.interval
    assert (high - low) / 200 == pytest.approx(1.96 * oracle["se_clustered_by_task"], rel=0.01)

    first, second = (recorded(embedded_ws, {task: text[n] for task, text in rewards.items()}) for n in (0, 1))
    diff, known = second.compare(first), oracle["trial_0_vs_trial_1"]
    assert sorted(map(int, diff.regressed["case_id"])) == known["regressed_task_ids"]
    assert sorted(map(int, diff.improved["case_id"])) == known["improved_task_ids"]
    assert (diff.p_value, diff.verdict) == (1, "inconclusive")


def test_one_failure_in_thousands_never_reads_as_100_percent(embedded_ws):
    cases = [oe.Case(n, 1, id=str(n)) for n in range(3000)]
    perfect, flawed, broken = (
        embedded_ws.record("e", cases, {str(n): int(n >= wrong) for n in range(3000)}) for wrong in (0, 1, 30)
    )
    assert "passed: 100.0% " in str(perfect.summary)
    assert "passed: 99.97% (95% interval 99.8 to 99.99)" in str(flawed.summary)
    assert "-0.03 points" in str(flawed.compare(perfect))
    assert "p < 0.001" in str(broken.compare(perfect))


@pytest.mark.parametrize(
    ("expected", "output", "checks", "predicted"),
    [
        ("cat", "bird", [oe.Regex("^[a-z]+$")], "bird"),
        ("cat", "bird", [oe.Contains("b")], "bird"),
        ("cat", "no cat", [oe.Contains(), oe.Equals()], "no cat"),
        ('a "chât"', 'A "CHÂT"', [oe.Equals(ignore_case=True), oe.Regex("x")], 'a "chât"'),
        ("cat", {"label": "cat"}, [oe.AllOf(oe.Equals(path="$.label"))], "cat"),
        (2, "2.0", [oe.Number()], "2"),
        ({"label": "cat"}, {"label": "cat", "p": 1}, [oe.Equals(path="$.label")], '{"label":"cat"}'),
    ],
)
def test_only_checks_against_the_expected_label_say_that_it_was_given(
    embedded_ws, expected, output, checks, predicted
):
    run = embedded_ws.record("e", [oe.Case("q", expected, id="a")], {"a": output}, checks)
    assert confusion(run.stored)["predicted"].to_list() == [predicted]
