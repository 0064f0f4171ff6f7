import threading

import ipywidgets
import pytest
from ipywidgets.widgets.widget import _instances

import orceval_nb as oe
from orceval_nb.widgets import Dashboard, RunsPanel
from orceval_nb.widgets.kit.clickable import SelectTable
from orceval_nb.widgets.kit.panel import PLACES, Panel


@pytest.fixture
def panel(embedded_ws):
    return Panel(embedded_ws)


def refuse(message):
    raise oe.Error(message)


def test_an_error_shows_in_the_panel_and_what_was_typed_stays(panel):
    typed = ipywidgets.Text("half a thought")
    panel.body.show(typed, panel.button("Save", lambda: refuse("<b>No.</b>")), panel.button("Other", list))
    assert panel.press("Save").error == "<b>No.</b>"
    assert "<b>" not in panel.notice.html
    assert typed.value == "half a thought"
    assert panel.press("Other").error is None


def test_an_error_on_a_thread_shows_without_the_key_that_it_holds(panel, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdefghij")
    results = []
    panel.start("Working", lambda: refuse("refused sk-0123456789abcdefghij"), results.append)
    assert panel.wait().error.startswith("refused")
    assert "sk-0123" not in panel.text
    assert results == []


def test_slow_work_leaves_the_caller_free_and_starts_once(panel):
    release, results = threading.Event(), []
    for _ in range(2):
        panel.start("Working", release.wait, results.append)
    assert panel.busy
    assert panel.text.endswith("Your click did nothing: the one before was still working. ✕ Working…")
    release.set()
    assert ("Working…" in panel.wait().text, results) == (False, [True])


@pytest.mark.parametrize(("answers", "calls"), [([True, True], 1), ([False, True], 0)])
def test_a_question_is_answered_once(panel, answers, calls):
    done = []
    panel.confirm("Sure?", "", "Yes", lambda: done.append(1))
    for answer in answers:
        panel.answer(answer)
    assert len(done) == calls


def test_a_question_lapses_when_the_user_does_something_else(panel):
    done = []
    typed = panel.watch(ipywidgets.Text(), list)
    panel.confirm("Sure?", "", "Yes", lambda: done.append(1))
    typed.value = "changed"
    panel.answer(True)
    assert done == []


def test_a_click_on_a_row_that_is_gone_picks_nothing():
    picked = []
    table = SelectTable(["Name"], picked.append)
    table.fill({"a": ["first"]})
    table.fill({"b": ["second"]})
    for key in ("'a'", "'b'"):
        table._handle_custom_msg({"key": key}, [])
    assert picked == ["b"]


def test_tabs_are_built_on_first_use_and_each_opens_on_an_empty_workspace(ws):
    dashboard = ws.dashboard()
    assert list(dashboard.panels) == ["runs"]
    assert "No runs yet" in dashboard.text
    for place in PLACES:
        dashboard.tabs.pick(place)
        assert (dashboard.wait().error, dashboard.panel.error) == (None, None), place
    assert list(dashboard.panels) == list(PLACES)


def test_a_panel_alone_opens_another_in_its_place(embedded_ws):
    runs = RunsPanel(embedded_ws)
    assert "There is no dataset to run on" in runs.press("New run").text
    assert runs.press("← Back").text.startswith("Runs")


def test_use_adds_no_widgets_and_closing_leaves_none(embedded_ws):
    cases = embedded_ws.datasets.add("d", [oe.Case("q", "a", id="one")])
    runs = [embedded_ws.record("e", cases, {"one": output}) for output in "ab"]
    before = set(_instances)
    dashboard, sizes = Dashboard(embedded_ws), []
    for _ in range(3):
        dashboard.go("runs", run=runs[1], case_id="one")
        dashboard.go("runs", run=runs[1], baseline=runs[0], case_id="one")
        dashboard.go("launch")
        dashboard.go("batch")
        sizes.append(len(_instances))
    assert len(set(sizes)) == 1
    dashboard.close()
    assert set(_instances) <= before
