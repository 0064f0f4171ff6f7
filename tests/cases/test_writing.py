import csv
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orceval_nb.cases import Case, read_cases, write_cases
from orceval_nb.cases.records import changed_fields
from orceval_nb.core.errors import Error
from orceval_nb.core.values import Cell
from orceval_nb.evaluators import Contains, Equals, Number

FORMATS = ["csv", "tsv", "xlsx", "json", "jsonl", "yaml", "parquet"]
TRICKY = [
    "",
    " ",
    "42",
    "007",
    "1e5",
    "1.10",
    "null",
    "no",
    "=1+1",
    "-5",
    "[1]",
    "{}",
    '"',
    "a\r\nb",
    "a;b",
    "<<",
]
TRICKY += ["_x000D_", "<r>a</r>", "\x00", "\x85", "\ufeff", "\uffff", "input", "expected", "a\tb", " a\nb "]

texts = st.sampled_from(TRICKY) | st.text(max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(
    scalars, lambda part: st.lists(part, max_size=2) | st.dictionaries(texts, part, max_size=2), max_leaves=4
)
calls = st.lists(st.fixed_dictionaries({"name": texts}, optional={"arguments": values}), max_size=2)
cases = st.fixed_dictionaries(
    {"input": texts | values},
    optional={
        "id": texts.filter(bool),
        "expected": values | texts.map(Cell) | st.fixed_dictionaries({"a": texts, "b": texts.map(Cell)}),
        "expected_calls": calls,
        "recorded_calls": calls,
        "metrics": st.just([Equals(Cell("3"), path="$.a"), Number(1, tolerance=0.5)]),
        "enabled": st.booleans(),
        "critical": st.booleans(),
        "tags": st.lists(texts, max_size=2),
        "metadata": st.dictionaries(
            st.sampled_from(["team", "label", "assert", "Id"]) | texts, values, max_size=2
        ),
        "origin": st.just({"workflow_id": "w", "steps": []}),
    },
).map(lambda fields: Case(**fields))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", FORMATS)
@settings(max_examples=30)
@given(made=st.lists(cases, min_size=1, max_size=3, unique_by=lambda case: case.id or id(case)))
def test_export_then_import_changes_nothing(tmp_path_factory, suffix, made):
    path, before = tmp_path_factory.getbasetemp() / f"round.{suffix}", read_cases(made)
    write_cases(before, path)
    after = read_cases(path)
    assert after == before
    assert not any(map(changed_fields, before, after))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", FORMATS)
def test_each_tricky_text_survives_in_every_field(tmp_path, suffix):
    for text in TRICKY:
        case = Case(
            text,
            text,
            text or "a",
            metrics=[Contains("x")],
            metrics_only=True,
            tags=[text],
            metadata={"k": text},
        )
        write_cases([case], tmp_path / f"a.{suffix}")
        assert [changed_fields(case, read) for read in read_cases(tmp_path / f"a.{suffix}")] == [[]], text


def test_a_plain_dataset_makes_a_plain_file(tmp_path):
    write_cases(
        [Case("hi, you", Cell("42"), "1", tags=["a", "b"], metadata={"team": "red"})], tmp_path / "a.csv"
    )
    lines = (tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines()
    assert lines == ["id,input,expected,tags,team", '1,"hi, you",42,"a, b",red']


def test_no_exported_cell_is_a_formula(tmp_path):
    made = [Case("=1+1", "+A1", "@x", tags=["-A1"], metadata={"=k": "=2"})]
    write_cases(made, tmp_path / "a.csv")
    write_cases(made, tmp_path / "a.xlsx")
    rows = list(csv.reader((tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [cell for row in rows for cell in row if cell[0] in "=+-@"] == []
    with zipfile.ZipFile(tmp_path / "a.xlsx") as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


def test_text_too_long_for_a_workbook_is_refused_and_the_old_file_stays(saved):
    path = saved("a.xlsx", "old")
    with pytest.raises(Error, match="40,000 characters"):
        write_cases([Case("x" * 40_000, id="1")], path)
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("a.xlsx", "old")]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("kind", [str, Cell])
def test_an_exported_expectation_is_graded_as_before(tmp_path, suffix, kind):
    write_cases([Case("q", kind(text), text) for text in ("$5", "TRUE")], tmp_path / f"a.{suffix}")
    price, flag = (case.expected for case in read_cases(tmp_path / f"a.{suffix}"))
    verdicts = Contains().check("It is $50.", price), Equals().check(True, flag)
    assert list(map(bool, verdicts)) == [kind is str, kind is Cell]
