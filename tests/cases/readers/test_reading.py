import math
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from orceval_nb.cases import Case, read_cases, read_records
from orceval_nb.cases.readers import table
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Cell
from orceval_nb.evaluators import Equals

DATA = Path(__file__).parents[3] / "data"


def test_one_column_is_the_value_and_several_are_a_dict():
    rows = [{"a": 1, "b": "x", "c": True, "team": "red"}]
    one = read_cases(rows, input="a", expected="c")[0]
    several = read_cases(rows, input=["a", "b"], expected=["c"], tags="team")[0]
    assert (one.input, one.expected, one.metadata) == (1, True, {"b": "x", "team": "red"})
    assert (several.input, several.expected, several.tags) == ({"a": 1, "b": "x"}, {"c": True}, ("red",))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"question": "q", "answer": "a"}, "a"),
        ({"Prompt": "q", "Expected Output": "a"}, "a"),
        ({"userInput": "q", "ground_truth": "a", "answer": "recorded"}, "a"),
        ({"input": "q", "expected_intent": "a"}, "a"),
        ({"text": "q", "category": "a"}, "a"),
        ({"input": "q", "output": "recorded", "asset": "x"}, ABSENT),
    ],
)
def test_usual_names_need_no_mapping(row, expected):
    case = read_cases([row])[0]
    assert (case.input, case.expected) == ("q", expected)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"a": 1, "b": 2}, "columns are 'a' and 'b'. Say which with input="),
        ({"question": 1, "prompt": 2}, "'question' and 'prompt' could each be its input"),
        ({"input": 1, "ideal": 2, "target": 3}, "'ideal' and 'target' could each be its expected"),
        ({"question": 1, "expcted": 2}, "columns are 'question' and 'expcted'"),
        ({"input": 1, "expected": 2, "expected_cals": []}, "'expected_cals' would not be checked"),
        ({"input": 1, "critical": "very"}, "item 1, column 'critical': 'very' is neither true nor false"),
        ({"input": 1, "metrics_only": True}, "item 1: A case with metrics_only needs"),
        ({"input": 1, "expected_calls": [{"arguments": {}}]}, "item 1: expected_calls holds"),
        ({"input": math.inf}, "item 1: A case's input is not JSON"),
    ],
)
def test_unclear_rows_are_refused_with_the_cause(row, message):
    with pytest.raises(Error, match=message):
        read_cases([row])


def test_a_misspelling_in_one_row_is_refused_with_its_line(read):
    with pytest.raises(Error, match="line 2 has 'expcted' but no 'expected'"):
        read("a.jsonl", '{"input": 1, "expected": 1}\n{"input": 2, "expcted": 2}')


def test_a_misspelt_column_can_be_named_or_ruled_out():
    rows = [{"question": 1, "expcted": 2}]
    assert read_cases(rows, expected="expcted")[0].expected == 2
    assert read_cases(rows, expected=[])[0].metadata == {"expcted": 2}
    with pytest.raises(Error, match="did you mean 'expcted'"):
        read_cases(rows, expected="expected")


@pytest.mark.parametrize("value", [None, 0, False, "", []])
def test_falsy_values_are_expectations_and_a_missing_key_is_not(value):
    given, missing = read_cases([{"input": 1, "expected": value}, {"input": 2}])
    assert (given.expected, type(given.expected), missing.expected) == (value, type(value), ABSENT)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_gaps_in_a_frame_are_absent_and_types_are_kept(make):
    frame = make(
        {"id": [1.0, 2.0, 3.0], "input": ["{}"] * 3, "a": [1.5, math.nan, None], "b": ["42", "", None]}
    )
    assert [case.expected for case in read_cases(frame, expected="a")] == [1.5, ABSENT, ABSENT]
    cases = read_cases(frame, expected="b")
    assert [(case.id, case.input, case.expected) for case in cases[:2]] == [
        ("1", "{}", "42"),
        ("2", "{}", ABSENT),
    ]
    assert Equals().check(42, cases[0].expected).status == "fail"
    assert read_records(frame)[2] == {"id": 3.0, "input": "{}"}


def test_a_named_index_is_a_column():
    assert read_cases(pd.DataFrame({"id": ["k"], "input": [1]}).set_index("id"))[0].id == "k"


def test_an_id_that_a_float_has_rounded_is_refused():
    with pytest.raises(Error, match="lost digits"):
        read_cases(pd.DataFrame({"id": [1.2345678901234567e19], "input": [1]}))


def test_ids_that_are_the_same_as_text_are_refused_naming_both_rows():
    with pytest.raises(Error, match="duplicate id '8', at item 1 and item 3"):
        read_cases([{"id": 8, "input": 1}, Case(2), Case(3, id="8")])


def test_made_ids_survive_reordering_insertion_and_new_expectations():
    first = read_cases([Case("a", 1), Case("b"), Case("a", 2), Case("é")])
    second = read_cases(
        [{"input": "new"}, {"input": "b"}, {"input": "a", "expected": 9}, {"input": "e\u0301"}]
    )
    assert first[2].id == f"{first[0].id}-2"
    assert [case.id for case in second[1:]] == [first[1].id, first[0].id, first[3].id]


def test_given_cases_are_not_changed():
    case = Case("a")
    assert (read_cases([case])[0].id is not None, case.id) == (True, None)


def test_bare_values_are_inputs_and_nothing_is_no_cases():
    assert [case.input for case in read_cases(word for word in ("a", "b"))] == ["a", "b"]
    assert read_cases([]) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"input": [1]}, "not a dict"),
        (7, "not a int"),
        ("missing.csv", "no file 'missing.csv'"),
        (__file__, "not a kind of file"),
        (pd.DataFrame({"input": []}), "is empty"),
        (pd.DataFrame([[1, 2]], columns=["input", "input"]), "two columns named 'input'"),
        ([{"input": 1}, "x"], "item 2 is 'x'"),
        ([{"input": 1}, {"expected": 1}], "item 2 has no 'input'"),
    ],
)
def test_bad_sources_are_refused(source, message):
    with pytest.raises(Error, match=message):
        read_cases(source)


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_BYTES", "MB"), ("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns")]
)
@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "input,b\n1,2\n3,4\n"), ("a.jsonl", '{"input":1,"b":2}\n{"input":3}\n')]
)
def test_a_file_past_a_limit_is_refused(read, monkeypatch, limit, message, name, content):
    monkeypatch.setattr(table, limit, 1)
    with pytest.raises(Error, match=f"{message}, and the limit is"):
        read(name, content)


def test_records_of_a_sheet_are_cells_without_blanks(saved):
    records = read_records(saved("outputs.csv", "case_id,output,tokens\n007,42,\n"))
    assert records == [{"case_id": "007", "output": "42"}]
    assert type(records[0]["output"]) is Cell


@pytest.mark.parametrize(
    "metric",
    [
        '{"kind": "custom", "class": {"module": "this", "qualname": "X"}}',
        '{"kind": "any_of", "evaluators": [{"kind": "judge", "rubric": "r", "api_base": "http://127.0.0.1:1"}]}',
        '{"kind": "judge", "rubric": "r", "settings": {"base_url": "http://127.0.0.1:1"}}',
        '{"kind": "fields", "checks": {"expected": {"kind": "judge", "rubric": "r", "api_base": "http://127.0.0.1:1"}}}',
    ],
)
def test_a_file_names_code_or_a_server_only_when_trusted(read, metric):
    row = f'{{"input": 1, "metrics": [{metric}]}}'
    with pytest.raises(Error, match="trusted=True"):
        read("a.jsonl", row)
    assert len(read("a.jsonl", row, trusted=True)[0].metrics) == 1


def test_the_sample_data_loads_without_a_mapping():
    tickets, invoices = read_cases(DATA / "tickets.csv"), read_cases(DATA / "invoices.jsonl")
    assert (len(tickets), len({case.expected for case in tickets}), len(invoices)) == (60, 6, 24)
    assert {case.tags[0] for case in tickets + invoices} == {"common", "edge"}
    assert {tuple(case.expected) for case in invoices} == {
        ("vendor", "invoice_number", "date", "total", "currency")
    }


def test_dotted_columns_are_kept_or_refused_and_never_dropped():
    row = {"input": "q", "expected": "a", "metadata.topic": "billing", "metrics.acc": 1}
    assert read_cases([row])[0].metadata == {"metadata.topic": "billing", "metrics.acc": 1}
    with pytest.raises(Error, match="would not be checked"):
        read_cases([row | {"expected_calls.0.name": "refund"}])
