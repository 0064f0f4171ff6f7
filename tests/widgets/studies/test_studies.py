import threading

import orceval_nb as oe
from orceval_nb.widgets import StudiesPanel

MODELS = ["stand-in/large", "stand-in/small"]
OUTAGE = threading.Event()
RELEASED = threading.Event()


def fetch(input):
    if OUTAGE.is_set():
        raise ValueError("the service is down")


def tickets(ws):
    cases = ws.datasets.of(oe.samples.tickets()).cases[:4]
    return ws.datasets.add("tickets", [case.changed(expected="billing") for case in cases], flow="triage")


def test_a_study_is_launched_and_read(ws):
    tickets(ws)
    ws.flows.publish(oe.samples.triage())
    panel = StudiesPanel(ws)
    assert "No studies yet" in panel.text
    form = panel.press("New study").form
    form.output.value, form.name.value, form.margin.value = "{{steps.classify.text}}", "cheaper", 5
    panel.press("Run dry")
    assert "two models or more" in form.error
    form.others["classify"].value = MODELS[1]
    assert "2 choices" in panel.text
    study = panel.press("Run dry").selection["study"]
    assert (study.status, study.margin_pct, len(study.runs)) == ("done", 5, 2)
    assert ws.studies_pl["study", "version", "models"].rows() == [("cheaper", 1, MODELS)]
    assert str(study.recommendation) in panel.text
    panel.tabs.pick("cases")
    assert "Case by choice" in panel.text
    assert panel.chart.figure["data"][0]["name"] == "frontier"
    assert panel.press("Export").export.last[0] == "cheaper-study.html"
    panel.chart.pick(study.table["choice"][1])
    assert "cheaper (study 1) v2" in panel.wait().text


def test_a_study_that_met_its_budget_is_resumed_with_none_and_then_renamed_and_deleted(ws):
    ws.study("s", oe.samples.triage(), tickets(ws), models=MODELS, budget_usd=1e-9, concurrency=1)
    panel = StudiesPanel(ws)
    assert "This study is stopped" in panel.text
    assert "2 choices 4 cases" in panel.text
    assert "spent · budget $0.000000001" in panel.text
    assert "It stopped again, after 0 more rows" in panel.press("Resume").text
    panel.controls.budget.unlimited.value = True
    assert (panel.press("Resume").study.status, panel.study.budget_usd) == ("done", None)

    panel.press("Rename").naming.new_name.value = "t"
    assert panel.press("Save name").choice.label == "t v1"
    ws.open_study("t").delete()
    panel.refresh()
    assert "No studies yet" in panel.text
    assert (len(ws.runs_pl), len(ws.studies_pl), panel.selection) == (0, 0, {})


def test_the_errors_of_a_study_are_retried(ws):
    OUTAGE.set()
    flow = oe.Flow("triage", [oe.Code("fetch", fetch), oe.samples.triage().steps[0]])
    ws.study("s", flow, tickets(ws), models=MODELS, sample=1)
    OUTAGE.clear()
    panel = StudiesPanel(ws)
    assert "Rows that errored: 2" in panel.text
    assert [run.summary.errors for run in panel.press("Retry errors").study.runs] == [0, 0]
    assert "Rows that errored" not in panel.text


def hold(input):
    RELEASED.wait(60)


def test_a_running_study_shows_the_progress_of_each_choice(ws):
    flow = oe.Flow("triage", [oe.Code("hold", hold), oe.samples.triage().steps[0]])
    study = ws.study("s", flow, tickets(ws), models=MODELS, wait=False)
    try:
        text = StudiesPanel(ws).text
    finally:
        RELEASED.set()
        study.wait()
    assert "stand-in/large 0 of 4 stand-in/small 0 of 4" in text


def test_a_better_prompt_is_searched_for_and_published_with_a_click(ws):
    weak = oe.samples.EXTRACTION_PROMPT.replace("The total of a credit note is negative.\n", "")
    credit_notes = oe.samples.generated_invoices(36)[::3]
    run = ws.evaluate("invoices", oe.samples.extraction(weak), credit_notes)
    panel = StudiesPanel(ws)
    panel.visit(improve=run)
    panel.improver.model.value = "stand-in/large"
    assert "12 cases · up to 10 proposals by stand-in/large" in panel.press("Start the search").text
    panel.improver.answer(True)
    study = panel.wait().study
    assert "Held-out gain" in panel.text
    assert "Original" in panel.text
    assert "Published extraction v1" in panel.press("Publish").text
    assert ws.flows.get("extraction", 1).steps[0].prompt == study.prompt != weak


def cut(input, keep=1):
    return input[:keep]


def test_a_parameter_is_swept_and_many_choices_are_numbered(ws):
    ws.flows.publish(cut)
    ws.datasets.add("words", [oe.Case("abc", "abc")])
    panel = StudiesPanel(ws)
    form = panel.press("New study").form
    form.sweep.add("keep").control.value, form.goal.value = "1\n2\nthree", "best"
    assert "'three' of keep" in panel.press("Run dry").form.error
    form.sweep.inputs["keep"].control.value = "1\n2\n3\n4\n5"
    study = panel.press("Run dry").study
    assert (study.goal, list(study.table["pass_pct"])) == ("best", [0, 0, 100, 100, 100])
    panel.tabs.pick("parameters")
    assert panel.results.sweeps.children[0].figure["data"][0]["x"] == [1, 2, 3, 4, 5]
    panel.tabs.pick("cases")
    assert "Case Input 1 2 3 4 5" in panel.text
    assert "Columns 1. keep=1 2. keep=2" in panel.text
    study.runs[0].delete()
    panel.refresh()
    assert "Its results cannot be shown" in panel.text
    panel.press("Delete").answer(True)
    assert (len(ws.studies_pl), len(ws.runs_pl)) == (0, 0)


WRITTEN = []


@oe.tool(sample="ok")
def write(note):
    WRITTEN.append(note)
    fetch(note)


def test_rows_that_may_have_written_are_released_only_after_a_yes(ws):
    WRITTEN.clear()
    OUTAGE.set()
    flow = oe.Flow("f", [oe.Call("write", write, arguments={"note": "a"})])
    ws.study("s", flow, [oe.Case("x", id="x")], params={"write.note": ["a", "b"]}, live=True)
    OUTAGE.clear()
    panel = StudiesPanel(ws).press("Release held rows")
    assert "may write a second time: 2 rows ('x')" in panel.text
    assert sorted(WRITTEN) == ["a", "b"]
    panel.answer(True)
    assert "It finished, with no error" in panel.wait().text
    assert sorted(WRITTEN) == ["a", "a", "b", "b"]
