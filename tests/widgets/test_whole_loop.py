"""The whole job by mouse, in real JupyterLab."""

import pytest
from playwright.sync_api import expect

import orceval_nb as oe
from orceval_nb.widgets.kit.panel import PLACES
from tests.waiting import until
from tests.widgets.forms import FORMS, REDRAW, SETUP

expect.set_options(timeout=90_000)


@pytest.mark.timeout(600)
def test_upload_launch_pick_a_metric_fix_compare_and_export(lab, ws, temporal_address):
    ws.flows.publish(oe.samples.triage("stand-in/small"))
    large_messages = []
    lab.page.on(
        "websocket",
        lambda socket: socket.on(
            "framereceived", lambda frame: len(frame) > 1e6 and large_messages.append(1)
        ),
    )
    panel = lab.run(
        f"import orceval_nb as oe\noe.Workspace({str(ws.path)!r}, {temporal_address!r}).dashboard()"
    )

    def control(role, name):
        return panel.get_by_role(role, name=name, exact=True)

    def see(text):
        expect(panel.get_by_text(text).filter(visible=True).first).to_be_visible()
        assert lab.cut_off() == []

    see("No runs yet")
    lab.go("datasets")
    control("button", "New dataset").first.click()
    panel.locator("input[type=file]").set_input_files(oe.samples.tickets())
    control("combobox", "Input column").select_option(label="text")
    control("combobox", "Expected column").select_option(label="category")
    control("button", "Create dataset").click()

    control("button", "Run").click()
    control("combobox", "Output to grade").fill("{{steps.classify.text}}")
    see("60 rows, at an unknown cost")
    control("button", "Run dry").dblclick()
    see("of 60 rows")
    expect(control("button", "Run again")).to_be_visible()

    # A point opens its row, and so does the keyboard.
    traces = panel.locator(".oe-chart", has_text="Latency per row").locator(".trace")
    expect(traces.locator(".point")).to_have_count(60)
    traces.nth(1).locator(".point").first.click(force=True)
    see("Likely cause")
    control("tab", "Failed 12").click()
    rows = panel.locator(".oe-cases .oe-picks").first.locator("tbody tr")
    expect(rows).to_have_count(12)
    rows.first.focus()
    for key in ("x", "ArrowDown", "Enter"):
        lab.page.keyboard.press(key)
    expect(control("heading", "t37")).to_be_visible()

    control("button", "Open case").click()
    control("tab", "respond").click()
    control("button", "Pick $.text").click()
    control("button", "Save case").click()
    see("Saved")
    assert [metric.step for metric in ws.datasets["tickets"]["t37"].metrics] == ["respond"]

    lab.go("runs")
    control("button", "Change and run").click()
    control("combobox", "Model for classify").fill("stand-in/large")
    control("button", "Run dry").click()
    control("button", "Compare with v1").click()
    see("2 regressed, 9 improved")
    panel.locator(".oe-cases .oe-picks tbody tr", has_text="t23").filter(visible=True).click()
    see("v1: fail")
    assert ws.runs_pl["status"].to_list() == ["done", "done"]

    with lab.page.expect_download() as download:
        control("button", "Export").click()
    assert download.value.suggested_filename == "triage-on-tickets-v2-against-triage-on-tickets-v1.html"
    assert "2 regressed, 9 improved" in download.value.path().read_text(encoding="utf-8")

    lab.theme("Dark")
    for place, (title, _) in PLACES.items():
        lab.go(place)
        expect(panel.locator(".oe-top [aria-selected=true]").last).to_have_text(title)
        assert lab.cut_off() == [], title

    lab.command("docmanager:save")
    until(lambda: "widget-view" in lab.notebook.read_text())
    assert lab.notebook.stat().st_size < 10_000
    assert len(large_messages) == 2, "plotly.js and the report, once each"


def enter(box, typed):
    """Make several edits, since ipywidgets sends the first at once and holds back the rest."""
    if typed is True:
        for _ in range(3):
            box.click()
    elif isinstance(typed, tuple):
        for label in typed:
            box.select_option(label=label)
    else:
        box.fill(typed[:-2])
        box.press_sequentially(typed[-2:])


@pytest.mark.timeout(600)
def test_every_form_takes_what_was_typed_while_a_cell_slept(lab, ws, temporal_address):
    opened = f"ws = oe.Workspace({str(ws.path)!r}, {temporal_address!r})"
    panel = lab.run(f"import orceval_nb as oe\n{opened}\n{SETUP}\nboard")
    panel.locator(".oe-top").get_by_role("tab").first.wait_for()

    def press(label):
        panel.get_by_text(label, exact=True).and_(lab.page.locator("button:visible")).first.click()

    for name, form in FORMS.items():
        with lab.busy(form.opening, REDRAW):
            for label, typed in form.typed.items():
                enter(panel.get_by_label(label, exact=True).filter(visible=True).first, typed)
            press(form.button)
        if form.yes:
            press(form.yes)
        lab.execute("board.wait()")
        if form.stored:
            assert form.stored(ws) == form.expected, f"{name}: {panel.inner_text()[:500]}"
        else:
            expect(panel).to_contain_text(form.expected)

    # A Stop reaches work that a cell is waiting for. Any other click says that it is kept waiting.
    blocked = "free.clear(); held = ws.evaluate('held', echo, words, concurrency=1, wait=False)"
    with lab.busy(f"go('gates')\n{blocked}"):
        line = panel.get_by_role("group", name="held v1 is running")
        line.get_by_role("button", name="Stop").click()
        expect(panel).to_contain_text("held v1 is stopped")
        panel.get_by_role("tab", name="Build tests").click()
        expect(lab.page.get_by_text("The kernel is busy")).to_be_visible()
    lab.execute("free.set()")
    expect(lab.page.get_by_text("The kernel is busy")).to_be_hidden()
