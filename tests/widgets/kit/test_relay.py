import re
import threading

import ipywidgets
import pytest

from orceval_nb.core.errors import Error, Outdated
from orceval_nb.widgets.kit.clickable import SelectTable
from orceval_nb.widgets.kit.controls import dollars, percentage, set_visible
from orceval_nb.widgets.kit.file_drop import FileDrop
from orceval_nb.widgets.kit.naming import RenameDelete
from orceval_nb.widgets.kit.notice import offering
from orceval_nb.widgets.kit.panel import DRAWING, Panel
from tests.waiting import until

TOO_LATE = "before your click arrived"


@pytest.fixture
def panel(embedded_ws):
    return Panel(embedded_ws)


def click(panel, to, lost=0, **content):
    content = content or {"event": "click"}
    panel.relay.receive({"method": "custom", "to": to, "lost": lost, "content": content}, [])


def edit(panel, to, labels=None, **state):
    panel.relay.receive({"method": "update", "to": to, "state": state, "labels": labels}, [])


def yes_of(panel):
    return re.search(r'data-key="(yes \d+)"', panel.notice.html)[1]


@pytest.mark.parametrize("change", ["close", "hide", "disable"])
def test_a_click_on_a_button_that_is_no_longer_offered_does_nothing_and_says_so(panel, change):
    done = []
    panel.body.show(button := panel.button("Run", lambda: done.append(1)))
    model_id = button.model_id
    {
        "close": panel.body.show,
        "hide": lambda: set_visible(button, False),
        "disable": lambda: button.set_trait("disabled", True),
    }[change]()
    click(panel, model_id)
    assert (done, TOO_LATE in panel.wait().text) == ([], True)


def test_a_double_click_on_a_row_that_then_goes_is_one_click(panel):
    picked = []
    table = SelectTable(["Name"], lambda key: (picked.append(key), table.fill({"other": ["b"]})))
    table.fill({"it's <a>": ["a"]})
    panel.body.show(table)
    for _ in range(2):
        click(panel, table.model_id, key=ascii("it's <a>"))
    assert (TOO_LATE in panel.wait().text, picked) == (False, ["it's <a>"])


def test_a_late_yes_does_not_approve_the_next_question(panel):
    done = []
    panel.confirm("Run one?", "", "Yes", lambda: done.append("one"))
    late = yes_of(panel)
    panel.confirm("Run all?", "", "Yes", lambda: done.append("all"))
    click(panel, panel.notice.model_id, key=late)
    assert (TOO_LATE in panel.wait().text, "Run all?" in panel.text, done) == (True, True, [])
    click(panel, panel.notice.model_id, key=yes_of(panel))
    assert (panel.wait().text, done) == ("", ["all"])


def test_a_choice_is_taken_by_its_label_and_one_that_is_gone_holds_back_the_click_behind_it(panel):
    saved, version = [], ipywidgets.Dropdown(options=["v3", "v2", "v1"])
    panel.body.show(version, save := panel.button("Save", lambda: saved.append(version.value)))
    for label in ("v1", "v0"):
        edit(panel, version.model_id, [label], index=1)
        click(panel, save.model_id)
    assert (TOO_LATE in panel.wait().text, saved) == (True, ["v1"])
    click(panel, save.model_id, lost=1)
    assert (panel.wait().text, saved) == ("", ["v1", "v1"])


def test_stop_overtakes_slow_work_slow_drawing_and_the_clicks_that_wait_for_it(panel):
    done, stopped = [], threading.Event()
    other = panel.button("Other", lambda: done.append("other"))
    panel.body.show(other, stop := panel.stop_button("Stop", stopped.set, lambda: done.append("drawn")))
    panel.start("Working", stopped.wait)
    with DRAWING:
        click(panel, other.model_id)
        stop.click()
        until(stopped.is_set)
        assert done == []
    assert (panel.wait().text, sorted(done)) == ("", ["drawn", "other"])


def test_a_form_is_not_saved_with_a_part_of_its_file(panel):
    taken, saved = [], []
    drop = FileDrop(panel, taken.append)
    panel.body.show(
        drop, save := panel.button("Save", lambda: saved.append(taken[-1].read_text()), "primary")
    )
    drop.receive("a.csv", b"old")
    drop.receive("a.csv", b"ne", 0, 3)
    click(panel, save.model_id)
    assert ("still being uploaded" in panel.wait().text, saved, taken[0].read_text()) == (True, [], "old")
    drop.receive("a.csv", b"w", 2, 3)
    click(panel, save.model_id)
    assert (panel.wait().text, saved) == ("", ["new"])


def test_reading_holds_up_no_click_and_the_latest_read_is_not_lost(panel):
    release, results = threading.Event(), []
    panel.start("", lambda: release.wait() and "first", results.append)
    for name in ("overtaken", "latest"):
        panel.start("", lambda name=name: name, results.append)
    panel.start("Starting", lambda: "click", results.append)
    until(lambda: results)
    release.set()
    panel.wait()
    assert results == ["click", "first", "latest"]


def test_a_question_acts_on_what_it_listed_and_offers_to_look_again(panel):
    datasets, ran = ["<a>"], []

    def run(listed):
        if listed != datasets:
            raise Outdated("The datasets have changed.")
        ran.append(listed)

    panel.confirm_plan(
        "Run all?", datasets.copy, list, lambda plan: panel.start("Starting", lambda: run(plan))
    )
    assert "<li>&lt;a&gt;</li>" in panel.notice.html
    datasets.append("b")
    panel.answer(True)
    assert (panel.wait().error, "Look again" in panel.text, ran) == ("The datasets have changed.", True, [])
    panel.answer(True)
    assert "<a> b" in panel.text
    panel.answer(True)
    assert (panel.wait().error, ran) == (None, [["<a>", "b"]])


def test_an_error_can_carry_a_way_on(panel):
    released = []

    def retry():
        with offering("Release them", lambda: released.append(1)):
            raise Error("Two rows are held back.")

    panel.start("Retrying", retry)
    assert "Two rows are held back. Release them" in panel.wait().text
    panel.answer(True)
    assert released == [1]


def test_rename_and_delete_act_on_the_name_that_was_seen(panel):
    names, calls = ["old"], []
    control = RenameDelete(
        panel, "dataset", lambda: names[-1], rename=lambda *both: calls.append(both), delete=calls.append
    )
    panel.body.show(control)
    panel.press("Rename")
    control.new_name.value = " "
    assert panel.press("Save name").error == "Give the dataset a name."
    control.new_name.value = " new "
    assert "Delete the dataset old?" in panel.press("Save name").press("Delete").text
    names.append("another")
    panel.answer(True)
    assert calls == [("old", "new"), "old"]


def test_amounts_are_read_with_or_without_their_units():
    box = ipywidgets.Text
    assert [dollars(box(text)) for text in ("$2.50", " 3 ", "$1,200", "")] == [2.5, 3, 1200, None]
    assert [percentage(box(text)) for text in ("95%", "2.5 %", "95")] == [95, 2.5, 95]
    for text in ("2,50", "0,500", "nan", "$", "5%"):
        with pytest.raises(Error, match="not an amount of dollars"):
            dollars(box(text))
