import io
import json

import ipywidgets
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import orceval_nb as oe
from orceval_nb.core.values import ABSENT, Cell, fingerprint
from orceval_nb.widgets import DatasetsPanel
from orceval_nb.widgets.kit.controls import visible_within
from orceval_nb.widgets.kit.inputs import ValueInput
from tests.json_values import json_values

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def ws(embedded_ws):
    return embedded_ws


@pytest.fixture
def sums(ws, tmp_path):
    path = tmp_path / "sums.csv"
    path.write_text("id,input,expected,tags\na,6*7,42,easy\nb,2+2,4,\n")
    return ws.datasets.add("sums", path, description="Arithmetic", flow="calculator")


def editing(ws, dataset="sums", case_id="a"):
    panel = DatasetsPanel(ws)
    panel.visit(dataset=dataset, case_id=case_id)
    return panel


def uploading(ws, name, content):
    panel = DatasetsPanel(ws).press("New dataset")
    panel.form.file.receive(name, content)
    return panel


def sent(panel):
    return "".join(json.dumps(each.get_state(), default=str) for each in visible_within(panel))


def test_an_empty_workspace_says_how_to_begin(ws):
    assert "No datasets yet" in DatasetsPanel(ws).text


@pytest.mark.parametrize("words", ["SUM", "arithmetic", "calcul"])
def test_search_matches_name_description_and_flow(ws, sums, words):
    ws.datasets.add("other", [oe.Case("x")])
    panel = DatasetsPanel(ws)
    panel.search.value = words
    assert list(panel.list.rows) == ["sums"]
    panel.list.pick("sums")
    assert (panel.selection, len(panel.dataset)) == ({"dataset": "sums"}, 2)


def test_a_dataset_is_made_empty_and_given_a_case(ws):
    panel = DatasetsPanel(ws).press("New dataset")
    panel.form.name.value, panel.form.about.description.value = "fresh", "By mouse"
    panel.press("Create dataset").press("Add a case")
    assert panel.press("Save case").error == "Give the case an input."
    panel.editor.inputs["input"].type('{"n": 1}', "json")
    panel.editor.inputs["expected"].control.value = "2"
    panel.press("Save case")
    (case,) = ws.datasets["fresh"]
    assert (case.input, case.expected, ws.datasets["fresh"].description) == ({"n": 1}, "2", "By mouse")
    assert panel.case == case


def test_a_taken_name_never_empties_its_dataset(ws, sums):
    panel = DatasetsPanel(ws).press("New dataset")
    panel.form.name.value = "sums"
    assert "already" in panel.press("Create dataset").error
    assert (len(ws.datasets["sums"]), panel.form.name.value) == (2, "sums")


def test_an_upload_is_previewed_and_stored_as_it_is_mapped(ws):
    panel = uploading(ws, "my shop.csv", b"body,lang,topic\nhello,en,greeting\nadios,es,farewell\n")
    assert "Choose the columns" in panel.text
    assert "adios" in panel.text
    panel.form.roles["input"].label = "Several…"
    panel.form.several["input"].value = ["body", "lang"]
    panel.form.roles["expected"].value = "topic"
    assert "Preview · 2 cases" in panel.text
    assert not ws.datasets
    panel.press("Create dataset")
    first = ws.datasets["my shop"].cases[0]
    assert (first.input, first.expected) == ({"body": "hello", "lang": "en"}, "greeting")
    assert panel.selection == {"dataset": "my shop"}


def test_a_file_arrives_in_pieces(ws):
    content = b"input,expected\nhello,there\n"
    panel = DatasetsPanel(ws).press("New dataset")
    panel.form.file.receive("a.csv", content[:20], 0, len(content))
    assert "Preview" not in panel.text
    panel.form.file.receive("a.csv", content[20:], 20, len(content))
    assert panel.press("Create dataset").dataset.cases[0].expected == "there"


def test_an_upload_asks_for_an_encoding_that_it_cannot_know(ws):
    panel = uploading(ws, "a.csv", "input,expected\ncafé,1\n".encode("cp1252"))
    assert "the encoding is not UTF-8" in panel.text
    panel.form.options["encoding"].value = "cp1252"
    assert panel.press("Create dataset").dataset.cases[0].input == "café"


def test_what_an_import_skipped_is_said_before_and_after(ws):
    panel = uploading(ws, "a.json", b'{"title": "x", "cases": [{"input": "a"}]}')
    assert "'title' was not imported" in panel.text
    assert "'title' was not imported" in panel.press("Create dataset").text


def test_an_upload_over_a_dataset_asks_first(ws, sums):
    panel = uploading(ws, "sums.csv", b"input,expected\n1+1,2\n").press("Create dataset")
    assert ws.datasets["sums"].version == 1
    panel.answer(True)
    assert [case.input for case in panel.wait().dataset] == ["1+1"]


def test_details_are_edited_and_a_dataset_is_exported(ws, sums):
    panel = DatasetsPanel(ws).press("Edit details")
    panel.cases.about.description.value = "Sums"
    panel.press("Save details").press("Export")
    assert (ws.datasets["sums"].description, ws.datasets["sums"].flow) == ("Sums", "calculator")
    assert b"6*7" in panel.cases.export.last[1]


def test_a_dataset_with_files_is_exported_with_them_and_taken_back(ws, tmp_path):
    cases = ws.datasets.add("notes", [oe.Case(oe.File(b"text", "a.txt"), id="a")]).cases
    name, content = DatasetsPanel(ws).press("Export").cases.export.last
    other = uploading(oe.Workspace(tmp_path / "other"), name, content).press("Create dataset")
    assert (name, other.dataset.cases) == ("notes.zip", cases)


def test_every_field_of_a_case_is_edited(ws, sums):
    panel = editing(ws).press("Add a metric")
    inputs = panel.editor.inputs
    inputs["input"].type("7*7", "text")
    inputs["expected"].type("49", "json")
    inputs["expected_calls"].control.value = '[{"name": "multiply"}]'
    inputs["tags"].control.value = "hard, new"
    for flag, value in {"enabled": False, "critical": True, "metrics_only": True}.items():
        inputs[flag].control.value = value
    assert "unsaved" in panel.text
    panel.press("Save case")
    calls = [{"name": "multiply"}]
    assert ws.datasets["sums"]["a"] == oe.Case(
        "7*7", 49, "a", calls, [oe.Equals()], True, False, ["hard", "new"], True
    )
    assert "unsaved" not in panel.text


@pytest.mark.parametrize(
    ("text", "mode", "value", "words"),
    [
        ("42", "text", "42", "Text, not a number"),
        ("42", "json", 42, "Valid JSON: a number"),
        ('"42"', "json", "42", "Valid JSON: text"),
        ("null", "json", None, "Valid JSON: null"),
        (" ", "text", ABSENT, ""),
        ('""', "json", "", "Valid JSON: text"),
        ("", "none", ABSENT, ""),
    ],
)
def test_a_value_says_what_it_is_as_it_is_typed(text, mode, value, words):
    typed = ValueInput("Expected", True)
    typed.type(text, mode)
    assert (typed.read(), type(typed.read())) == (value, type(value))
    assert words in typed.status.text


@given(json_values, st.booleans())
def test_a_value_that_is_touched_and_put_back_is_the_same_value(value, reformatted):
    typed = ValueInput("Expected", value)
    typed.control.value += " " * (reformatted and not isinstance(value, str))
    assert fingerprint(typed.read()) == fingerprint(value)
    typed.close()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("expected", '{"a": 1,}', "comma after the last item"),
        ("expected", "NaN", "not JSON"),
        ("expected_calls", '[{"tool": "x"}]', "A tool call is"),
    ],
)
def test_bad_json_is_marked_and_kept_but_not_saved(ws, sums, name, text, words):
    panel = editing(ws)
    panel.editor.inputs[name].type(text, "json")
    assert words in panel.text
    assert words in panel.press("Save case").error
    assert (panel.editor.inputs[name].control.value, ws.datasets["sums"].version) == (text, 1)


def test_a_cell_stays_a_cell_unless_it_is_made_json(ws, sums):
    panel = editing(ws)
    for name, text in (("tags", "other"), ("expected", "43")):
        panel.editor.inputs[name].control.value = text
        assert type(panel.press("Save case").case.expected) is Cell
    panel.editor.inputs["expected"].type('"43"', "json")
    assert type(panel.press("Save case").case.expected) is str


def test_two_people_keep_each_others_changes(ws, sums):
    one, other = editing(ws), editing(ws)
    one.editor.inputs["expected"].control.value = "41"
    other.editor.inputs["tags"].control.value = "checked"
    one.press("Save case")
    other.refresh()
    other.press("Save case")
    assert (other.case.expected, other.case.tags) == ("41", ("checked",))


def test_a_clash_shows_their_value_and_replaces_it_only_when_asked(ws, sums):
    panel = editing(ws)
    panel.editor.inputs["expected"].control.value = "mine"
    sums.edit("a", expected="theirs", critical=True)
    panel.refresh()
    assert 'Their expected: "theirs"' in panel.press("Save case").text
    assert ws.datasets["sums"]["a"].expected == "theirs"
    panel.answer(True)
    assert (panel.case.expected, panel.case.critical) == ("mine", True)


def test_leaving_unsaved_changes_asks_first(ws, sums):
    panel = editing(ws)
    panel.editor.inputs["input"].control.value = "typed"
    panel.press("Next ›").answer(False)
    assert panel.editor.inputs["input"].control.value == "typed"
    panel.press("Next ›").answer(True)
    assert panel.selection == {"dataset": "sums", "case_id": "b"}


def test_a_case_is_duplicated_split_and_deleted(ws, sums):
    sums.edit("a", metrics=[oe.Contains("4")])
    panel = editing(ws).press("Duplicate")
    assert panel.case.id == "a-copy"
    panel.press("Delete").answer(True)
    panel.cases.table.pick("a")
    assert list(panel.press("Split").cases.table.rows) == ["a", "a-2", "b"]


def test_a_huge_value_is_shown_in_part_and_saved_whole(ws):
    huge = "x" * 5_000_000
    ws.datasets.add("big", [oe.Case(huge, {"text": huge}, id="a")])
    ws.record("big", "big", {"a": {"text": huge}})
    panel = editing(ws, "big")
    panel.editor.metrics.picker.pick(None, "$.text")
    assert len(sent(panel)) < 200_000
    case = panel.press("Save case").case
    assert (case.input, case.expected, case.metrics[0].expected) == (huge, {"text": huge}, huge)
    panel.editor.inputs["input"].mode.pick("text")
    assert panel.editor.inputs["input"].read() == ""
    panel.editor.inputs["input"].mode.pick("kept")
    assert not panel.editor.edited


def test_a_large_dataset_sends_one_page(ws):
    ws.datasets.add("many", [{"id": f"c{n}", "input": f"question {n}"} for n in range(20_000)])
    panel = DatasetsPanel(ws)
    panel.cases.pager.pick(2)
    assert list(panel.cases.table.rows) == [f"c{n}" for n in range(12, 24)]
    assert len(sent(panel)) < 100_000
    panel.cases.search.value = "QUESTION 19999"
    assert list(panel.cases.table.rows) == ["c19999"]


def test_text_stays_text(ws):
    case = oe.Case(HOSTILE, HOSTILE, HOSTILE, tags=[HOSTILE], metrics=[oe.Equals(HOSTILE, name=HOSTILE)])
    ws.datasets.add("x", [case], description=HOSTILE, flow=HOSTILE)
    ws.record("x", "x", {HOSTILE: {HOSTILE: HOSTILE}})
    for panel in (DatasetsPanel(ws), editing(ws, "x", HOSTILE)):
        pages = [
            each.value if isinstance(each, ipywidgets.HTML) else getattr(each, "html", "")
            for each in visible_within(panel)
        ]
        assert "&lt;img" in "".join(pages)
        assert "<img" not in "".join(pages)


def test_replaced_widgets_are_closed(ws, sums):
    alive = ipywidgets.widgets.widget._instances
    ws.record("sums", sums, {"a": {"n": 42}, "b": 4})
    before = set(alive)
    panel = editing(ws)
    panel.editor.metrics.picker.pick(None, "$.n")
    for kind in ("AllOf", "Judge", "Number"):
        panel.editor.metrics.cards[0].form.kind.control.label = kind
    panel.press("Next ›").answer(True)
    panel.press("← sums").press("New dataset").press("Cancel").close()
    assert [alive[key] for key in set(alive) - before] == []


def test_an_upload_offers_to_disable_what_it_cannot_check(ws):
    tests = b"- vars: {q: hi}\n  assert:\n    - {type: webhook, value: somewhere}\n"
    panel = uploading(ws, "tests.yaml", tests)
    assert "cannot be imported yet" in panel.text
    assert panel.form.lenient in visible_within(panel)
    panel.form.lenient.value = True
    assert [case.enabled for case in panel.press("Create dataset").dataset] == [False]


def test_an_upload_asks_which_sheet(ws):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        for name in ("one", "two"):
            book.add_worksheet(name).write_column(0, 0, ["input", f"from {name}"])
    panel = uploading(ws, "a.xlsx", content.getvalue())
    assert "Choose the sheet" in panel.text
    assert panel.form.options["sheet"] in visible_within(panel)
    panel.form.options["sheet"].value = "two"
    assert panel.press("Create dataset").dataset.cases[0].input == "from two"


def test_a_description_that_someone_else_changed_is_replaced_only_if_agreed(ws, sums):
    panel = DatasetsPanel(ws).press("Edit details")
    panel.cases.about.description.value = "Mine"
    ws.datasets["sums"].describe("Theirs")
    assert 'Their description: "Theirs"' in panel.press("Save details").text
    assert ws.datasets["sums"].description == "Theirs"
    panel.answer(True)
    assert ws.datasets["sums"].description == "Mine"


def test_a_dataset_is_renamed_deleted_and_restored(ws, sums):
    panel = DatasetsPanel(ws).press("Rename")
    panel.cases.naming.new_name.value = "maths"
    assert (panel.press("Save name").selection, list(panel.list.rows)) == ({"dataset": "maths"}, ["maths"])
    panel.press("Delete").answer(True)
    assert (ws.datasets.names(), panel.selection, panel.error) == ([], {}, None)
    panel.press("Deleted (1)").deleted.pick("maths")
    assert panel.dataset.cases == sums.cases


@pytest.mark.parametrize("button", ["Save case", "Next ›", "← sums", "Duplicate"])
def test_a_dataset_that_is_removed_elsewhere_gives_way_to_the_list(ws, sums, button):
    ws.datasets.add("words", ["a"])
    panel = editing(ws)
    ws.datasets.remove("sums")
    assert "'sums' is no longer here" in panel.press(button).text
    assert (panel.selection, panel.editor, panel.error) == ({"dataset": "words"}, None, None)


def test_a_form_can_be_left_once_the_dataset_behind_it_is_removed(ws, sums):
    panel = DatasetsPanel(ws).press("New dataset")
    ws.datasets.remove("sums")
    assert "No datasets yet" in panel.press("Cancel").text


def test_a_cleared_expectation_is_none(ws, sums):
    panel = editing(ws)
    panel.editor.inputs["expected"].control.value = ""
    assert panel.press("Save case").case.expected is ABSENT


def test_a_case_is_added_again_once_its_input_was_edited(ws):
    ws.datasets.add("d", []).add(oe.Case("old"))
    ws.datasets["d"].edit(ws.datasets["d"].cases[0].id, input="new")
    panel = DatasetsPanel(ws).press("Add a case")
    panel.editor.inputs["input"].control.value = "old"
    assert [case.input for case in panel.press("Save case").dataset] == ["new", "old"]


def test_an_output_of_an_earlier_input_is_marked_and_passes_nothing(ws, sums):
    sums.edit("a", metrics=[oe.Equals(42)])
    ws.record("sums", sums, {"a": 42, "b": 4})
    panel = editing(ws)
    head = panel.editor.metrics.cards[0].head
    assert ("pass" in head.text.lower(), "Out of date" in panel.text) == (True, False)
    panel.editor.inputs["input"].control.value = "7*7"
    assert ("pass" in head.text.lower(), "Out of date" in panel.text) == (False, True)
    assert "Out of date" in panel.press("Save case").text


def test_a_picked_metric_keeps_its_value_through_other_kinds(ws, sums):
    ws.record("sums", sums, {"a": {"total": "1.5"}, "b": 4})
    panel = editing(ws)
    panel.editor.metrics.picker.pick(None, "$.total")
    form = panel.editor.metrics.cards[0].form
    form.kind.control.label = "Regex"
    assert form.read() == oe.Regex(r"1\.5", path="$.total")
    form.kind.control.label = "Contains"
    assert form.read() == oe.Contains("1.5", path="$.total")
    form.inputs["expected"].control.value = "2"
    form.kind.control.label = "Equals"
    assert panel.press("Save case").case.metrics == (oe.Equals("2", path="$.total"),)
