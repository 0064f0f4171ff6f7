import pandas as pd
import pytest

import orceval_nb as oe

CASES = [oe.Case(f"q{n}", f"a{n}", id=str(n)) for n in range(3)]


def test_a_case_with_no_output_is_an_error_and_counts(embedded_ws):
    outputs = pd.DataFrame({"case_id": [0, 1], "output": ["a0", None]})
    run = embedded_ws.record("e", CASES, outputs)
    assert run.rows["status"].tolist() == ["pass", "error", "error"]
    assert (run.kind, round(run.summary.pass_pct, 1)) == ("recorded", 33.3)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([{"case_id": "9", "output": "a"}], "has no case '9'"),
        ([{"case_id": "0", "output": "a"}] * 2, "two outputs for repeat 1"),
        ([{"case_id": "0", "otput": "a"}], "did you mean 'otput'"),
        ([{"case_id": "0", "output": "a", "repeat": 0}], "repeat must be a number of 1 or more"),
        ([{"case_id": "0", "output": "a", "cost_usd": "cheap"}], "cost_usd must be a number"),
        ([], "no outputs"),
    ],
)
def test_bad_outputs_are_refused_before_a_version_is_made(embedded_ws, outputs, message):
    with pytest.raises(oe.Error, match=message):
        embedded_ws.record("e", CASES, outputs)
    assert embedded_ws.runs.empty


def test_outputs_from_a_file_keep_their_figures_and_a_blank_cost_is_unknown(embedded_ws, tmp_path):
    path = tmp_path / "outputs.csv"
    path.write_text(
        "case_id,output,latency_ms,cost_usd,tokens\n0,a0,3000,0.5,7\n1,a1,1000,,5\n2,no,2000,0.25,3\n"
    )
    summary = embedded_ws.record("e", CASES, path).summary
    assert (summary.passed, summary.avg_latency_ms, summary.total_tokens) == (2, 2000, 15)
    assert (summary.cost_usd, summary.known_cost_usd) == (None, 0.75)


def test_a_regrade_is_a_new_version_that_keeps_latency_and_cost(embedded_ws):
    outputs = [{"case_id": case.id, "output": "A0", "latency_ms": 3000, "cost_usd": 1} for case in CASES]
    first = embedded_ws.record("e", CASES, outputs)
    second = first.regrade([oe.Regex("A")])
    assert (second.version, second.kind, second.summary.passed) == (2, "regraded", 3)
    assert (second.summary.avg_latency_ms, second.summary.cost_usd, first.summary.passed) == (3000, 3, 0)


def test_an_accepted_output_passes_when_regraded_on_the_new_dataset(embedded_ws):
    dataset = embedded_ws.datasets.add("d", CASES)
    run = embedded_ws.record("e", dataset, {"0": "a0", "1": "better", "2": "a2"})
    assert run.accept("1")["1"].expected == "better"
    assert run.regrade().summary.passed == 2
    assert run.regrade(dataset="d").summary.passed == 3
    run.dataset.edit("2", input="another question")
    with pytest.raises(oe.Error, match="'2' are gone, disabled or have another input"):
        run.regrade(dataset="d")
    with pytest.raises(oe.Error, match="has changed"):
        run.accept("2")


def test_rows_hold_python_values_and_the_other_columns(embedded_ws):
    cases = [
        {"id": "a", "input": {"n": 1}, "expected": 42, "language": "el"},
        {"id": "b", "input": "x", "expected": "42"},
    ]
    rows = embedded_ws.record("e", cases, {"a": 42, "b": 42}).rows
    assert rows[["status", "input", "expected", "actual_output"]].values.tolist() == [
        ["pass", {"n": 1}, 42, 42],
        ["fail", "x", "42", 42],
    ]
    assert rows["language"][0] == "el"


def test_recorded_outputs_cannot_be_executed_again(embedded_ws):
    with pytest.raises(oe.Error, match="made elsewhere"):
        embedded_ws.record("e", CASES, {"0": "a0"}).again()


def test_an_output_without_a_cost_among_others_has_an_unknown_one(embedded_ws):
    outputs = [{"case_id": "0", "output": "a0", "cost_usd": 1}, {"case_id": "1", "output": "a1"}]
    summary = embedded_ws.record("e", CASES, [*outputs, {"case_id": "2", "cost_usd": 2}]).summary
    assert (summary.errors, summary.cost_usd, summary.known_cost_usd) == (1, None, 3)


def test_large_rows_are_saved_as_they_finish_and_shown_a_page_at_a_time(embedded_ws):
    cases, text = [oe.Case(n, id=str(n)) for n in range(5000)], "x" * 20_000
    run = embedded_ws.record("e", cases, {case.id: text for case in cases}, [oe.Regex("x")])
    [part] = run.stored.parts()
    assert (run.summary.passed, part.last > 5) == (5000, True)  # It took a save for every 16 MB.
    assert len(run._repr_html_()) < 200_000
