import orceval_nb as oe
from orceval_nb.widgets import RunPanel
from tests.waiting import until


def judged(ws):
    cases = [oe.Case(f"Where is order {n}?", id=str(n)) for n in range(3)]
    judge = oe.Judge("The reply is polite.", model="stand-in/large", name="polite")
    return ws.record("replies", cases, dict.fromkeys("012", "Sorry for the wait. Thank you!"), [judge])


def test_a_runs_panel_leads_to_its_review_and_a_late_press_labels_nothing(embedded_ws):
    run = judged(embedded_ws)
    panel = RunPanel(embedded_ws, run).press("Review")
    assert "Row 1 of 3" in panel.text
    assert "Pass rate" not in panel.text
    assert "The reply is polite." in panel.text
    assert run.row(run.review()["case_id"][0]).grade.verdicts[0].reason not in panel.text
    panel.review.reviewer.value = "ann"
    for _ in range(2):
        panel.review.controls.pick("fail 0")
    assert run.labels_pl["label", "check", "reviewer"].rows() == [("fail", "polite", "ann")]


def test_in_the_browser_keys_label_rows_and_a_verdict_shows_only_afterwards(embedded_ws, lab):
    run = judged(embedded_ws)
    first, second, third = run.review()["case_id"]
    panel = lab.run(
        "import orceval_nb as oe\nfrom orceval_nb.widgets import RunPanel\n"
        f"ws = oe.Workspace({str(embedded_ws.path)!r})\nRunPanel(ws, ws.run('replies'))"
    )
    for label in ("Manage", "Delete"):
        panel.get_by_role("button", name=label, exact=True).press("Enter")
    panel.locator("button:focus", has_text="Cancel").press("Enter")
    panel.get_by_text("Delete replies v1?").wait_for(state="detached")
    panel.get_by_role("button", name="Review").press("Enter")
    panel.locator(":focus", has_text="Row 1 of 3").wait_for()
    assert "said" not in panel.inner_text()
    for key, then in [("p", "Row 2 of 3"), ("b", "Row 1 of 3"), ("f", "Row 2 of 3")]:
        lab.page.keyboard.press(key)
        panel.get_by_text(then).wait_for()
    panel.get_by_text("you said fail, and polite said pass").wait_for()
    lab.page.keyboard.press("p")
    until(lambda: len(run.labels_pl) == 2)
    assert set(run.labels_pl["case_id", "label"].rows()) == {(first, "fail"), (second, "pass")}
    assert (list(run.review()["case_id"]), lab.cut_off()) == ([third], [])


def test_a_review_shows_what_the_judge_had_to_go_on_and_marks_a_change_of_mind(embedded_ws):
    case = oe.Case("Can I return it?", id="a", metadata={"documents": "Returns take 30 days."})
    judge = oe.Judge("The reply is polite.", model="stand-in/large", context="{{metadata.documents}}")
    run = embedded_ws.record("e", [case], {"a": "Yes, thank you."}, [judge])
    panel = RunPanel(embedded_ws, run).press("Review")
    assert "What the judge had to go on Returns take 30 days." in panel.text
    for key in ("fail 0", "back 1", "pass 0"):
        panel.review.controls.pick(key)
    assert run.labels_pl["label", "after_verdict"].rows() == [("pass", True)]
