import pytest

import orceval_nb as oe
from orceval_nb.widgets import DatasetsPanel


@pytest.fixture
def editing(embedded_ws):
    def editing(input, **fields):
        embedded_ws.datasets.add("d", [oe.Case(input, id="a", **fields)])
        panel = DatasetsPanel(embedded_ws)
        panel.visit(dataset="d", case_id="a")
        return panel

    return editing


def test_a_file_is_added_replaced_and_removed(editing):
    panel = editing("Total?").press("Add a file")
    panel.editor.input.drop.receive("a.pdf", b"%PDF-first")
    first = oe.File(b"%PDF-first", "a.pdf").reference
    assert panel.press("Save case").case.input == {"text": "Total?", "file": first}
    panel.press("Replace").editor.input.drop.receive("b.txt", b"second scan")
    assert "second scan" in panel.text
    assert (panel.ws.path / "files" / panel.press("Save case").case.input["file"]["sha256"]).exists()
    assert panel.press("Remove").press("Save case").case.input == {"text": "Total?"}


def test_turns_are_edited_moved_and_added(editing):
    system = {"role": "system", "content": "Be brief"}
    panel = editing([system, {"role": "user", "content": "Hi"}, "Bye"])
    _, hello, bye = panel.editor.input.turns.cards
    assert "turn 2 Bye" in panel.text
    hello.head.pick("fold")
    hello.inputs["content"].control.value = "Hello"
    bye.head.pick("up")
    assert "is empty" in panel.press("Add a turn").press("Save case").error
    panel.editor.input.turns.cards[-1].inputs["content"].control.value = "Thanks"
    assert panel.press("Save case").case.input == [
        system,
        "Bye",
        {"role": "user", "content": "Hello"},
        "Thanks",
    ]


def test_one_message_becomes_a_conversation(editing):
    panel = editing("Hi").press("Edit as a conversation").press("Add a turn")
    assert panel.editor.edited
    panel.editor.input.turns.cards[1].inputs["content"].control.value = "Refund order 7"
    assert panel.press("Save case").case.input == ["Hi", "Refund order 7"]


def test_events_are_added_and_removed(editing):
    panel = editing("A-1", events=[{"signal": "old"}]).press("Add a signal or update")
    old, new = panel.editor.inputs["events"].cards
    old.head.pick("remove")
    new.inputs["kind"].control.label = "Update that should be rejected"
    new.inputs["name"].control.value, new.inputs["args"].control.value = "say", '"hi"'
    assert "are a list" in panel.press("Save case").error
    new.inputs["args"].control.value = '["hi"]'
    assert list(panel.press("Save case").case.events) == [{"update": "say", "args": ["hi"], "fails": True}]


def test_a_visit_begins_the_recording_of_a_call_which_needs_an_answer(editing):
    panel, call = editing("A-1"), {"name": "pay", "arguments": {"amount": 60}}
    panel.visit(dataset="d", case_id="a", call=call)
    assert "either an answer or an error" in panel.press("Save case").error
    panel.editor.recorded.calls.cards[0].inputs["error"].control.value = "declined"
    assert panel.press("Save case").case.recorded_calls == (call | {"error": "declined"},)
