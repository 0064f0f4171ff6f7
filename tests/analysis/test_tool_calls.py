import pytest

import orceval_nb as oe
from orceval_nb.analysis.explain.explanation import explain
from orceval_nb.views.rows import call_mismatches


def graded(ws, check, size=1):
    calls = [{"name": "look", "arguments": {"text": "x" * size}}, {"name": "pay"}]
    case = oe.Case("q", id="a")
    run = ws.record("e", [case], [{"case_id": "a", "output": "", "tool_calls": calls}], [check]).stored
    return explain(run, "a"), call_mismatches(run, run.rows_of("a")[0], case)


def test_calls_are_not_blamed_under_a_negated_check(embedded_ws):
    explanation, table = graded(embedded_ws, oe.Calls(["look"], match="includes", negate=True))
    assert [verdict.status for verdict in explanation.failing] == ["fail"]
    assert (explanation.missing_calls, explanation.extra_calls, table) == ([], [], None)


@pytest.mark.parametrize("size", [1, 20_000])
def test_the_explanation_and_the_table_pair_calls_alike(embedded_ws, size):
    explanation, table = graded(embedded_ws, oe.Calls(["look", "mail"]), size)
    assert [call["name"] for call in (*explanation.missing_calls, *explanation.extra_calls)] == [
        "mail",
        "pay",
    ]
    assert [row[0].status for row in table.rows] == ["missing", "extra", "matched"]


def test_each_of_two_checks_of_calls_keeps_its_own_settings(embedded_ws):
    case = oe.Case("q", id="a", metrics=[oe.Calls(["pay", "look", "mail"], match="any_order")])
    outputs = [{"case_id": "a", "output": "", "tool_calls": [{"name": "look"}, {"name": "pay"}]}]
    found = embedded_ws.record("e", [case], outputs, [oe.Calls(forbidden=["refund"])]).explain("a")
    assert (found.missing_calls, found.extra_calls) == ([{"name": "mail"}], [])
