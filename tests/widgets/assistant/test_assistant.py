import time

import pytest
from playwright.sync_api import expect

import orceval_nb as oe
from orceval_nb.widgets import AssistantPanel
from orceval_nb.widgets.assistant.chat import AnswerView
from orceval_nb.widgets.kit.controls import visible_within
from tests.waiting import until

MARKUP = '<img src="/x.png"> ![x](/x.png) <a href="/x">here</a> $x^2$'


@pytest.fixture
def run(ws):
    tickets = ws.datasets.add("tickets", oe.samples.tickets(), input="text", expected="category", id="id")
    tickets.delete([case.id for case in tickets if case.id not in ("t01", "t23", "t39")])
    first = ws.evaluate("triage", oe.samples.triage(), tickets, output="{{steps.classify.text}}")
    return first.again(models={"classify": "stand-in/small"})


def test_with_no_model_the_buttons_answer_and_link_to_rows(ws, run):
    panel, opened = AssistantPanel(ws), []
    panel.go = lambda place, **what: opened.append((place, what))
    assert "go to no provider" in panel.text
    assert "1 of 3 rows passed" in panel.press("Summarise this run").text
    assert "covered by 1 dataset" in panel.press("Which datasets cover this flow?").text
    assert "t23 regressed" in panel.press("What changed?").text
    panel.visit(run=run, case_id="t23", repeat=1)
    panel.refresh()
    assert "t23 fail. Likely cause: regression" in panel.press("Why did this case fail?").text
    replies = [widget for widget in visible_within(panel) if isinstance(widget, AnswerView)]
    replies[-1].pick("[triage v2 #t23]")
    assert opened == [("runs", {"run": run, "case_id": "t23"})]
    assert "regressed" not in panel.press("New conversation").text


def test_a_card_is_rejected_or_approved_by_its_buttons(ws, run):
    panel = AssistantPanel(ws, about=run)
    assert "Rejected" in panel.press("Run this dataset").press("Reject").text
    assert ws.run("triage").version == 2
    assert "triage v3 against triage v2" in panel.press("Run this dataset").press("Approve").text
    assert ([answer.approval.status for answer in panel.answers], panel.error) == (
        ["rejected", "approved"],
        None,
    )


def test_a_card_is_approved_and_stopped_while_a_model_hangs_and_so_is_the_question(ws, model_server):
    ws.flows.publish(oe.Flow("slow", [oe.Code("wait", lambda input, steps: time.sleep(60))]))
    ws.datasets.add("d", [oe.Case("x", "y")], flow="slow")
    model_server.reply = {"text": "Too late.", "delay": 60}
    panel = AssistantPanel(ws, model_server.model, model_server.url).press("Run this dataset")
    panel.ask("Well?")
    panel.press("Approve", wait=False)
    until(lambda: "Running d v1: 0 of 1 rows" in panel.text)
    assert [work.title for work in ws.work if not work.done] == ["The question “Well?”", "d v1"]
    panel.press("Stop", wait=False)
    until(lambda: "(dry, stopped)" in panel.text)
    assert "stopped before its answer" in panel.press("Stop").text


def test_the_panel_says_where_the_data_goes(ws, model_server):
    panel = AssistantPanel(ws)
    panel.model.value = "anthropic/some-model"
    assert "go to anthropic" in panel.text
    panel.model.value, panel.api_base.value = model_server.model, model_server.url
    assert f"go to {model_server.url.split('/')[2]}" in panel.text
    panel.api_base.value = model_server.url.replace("//", "//me:password@")
    assert "holds a password" in panel.error
    assert (panel.assistant.model, "go to no provider" in panel.text) == (None, True)


def test_in_the_browser_a_reply_is_text_and_a_double_click_starts_one_run(ws, run, lab, model_server):
    model_server.script(
        [
            {"tool_calls": [{"name": "compare_runs"}, {"name": "propose_run"}]},
            f"[triage v2 #t23] broke, and so did [triage v2 #zz]. {MARKUP}",
        ]
    )
    panel = lab.run(
        "import orceval_nb as oe\nfrom orceval_nb.widgets import AssistantPanel\n"
        f"ws = oe.Workspace({str(ws.path)!r}, temporal={ws.temporal_address!r})\n"
        f"AssistantPanel(ws, {model_server.model!r}, {model_server.url!r})"
    )
    panel.get_by_label("Question").fill("What broke? Then run it again.")
    panel.get_by_label("Question").press("Enter")
    panel.get_by_role("button", name="Approve").wait_for()
    expect(panel).to_contain_text(MARKUP)
    expect(panel).to_contain_text("which this workspace does not have")
    expect(panel.get_by_label("Question")).to_have_value("")
    assert (panel.locator("img, a").count(), lab.cut_off(), ws.run("triage").version) == (0, [], 2)
    panel.get_by_role("button", name="Approve").dblclick()
    panel.get_by_text("triage v3 against triage v2 is").wait_for()
    assert [each.version for each in run.versions] == [1, 2, 3]
    panel.get_by_role("button", name="t23").first.click()
    panel.get_by_role("button", name="← Back").wait_for()
    panel.get_by_text(ws.datasets["tickets"]["t23"].input).first.wait_for()
