import orceval_nb as oe
from orceval_nb.widgets.dashboard import GROUPS
from orceval_nb.widgets.kit.panel import PLACES
from tests.waiting import until


def test_every_place_is_in_one_group_and_a_group_reopens_where_it_was_left(embedded_ws):
    assert sorted(place for places in GROUPS.values() for place in places) == sorted(PLACES)
    dashboard = embedded_ws.dashboard()
    dashboard.go("evaluators")
    assert (dashboard.groups.selected, dashboard.tabs.text) == (
        "Build tests",
        "Datasets Evaluators Executions",
    )
    dashboard.groups.pick("Assistant")
    assert (dashboard.panel, dashboard.tabs.text) == (dashboard.panels["assistant"], "")
    dashboard.groups.pick("Build tests")
    assert (dashboard.panel, dashboard.tabs.selected) == (dashboard.panels["evaluators"], "evaluators")


def test_an_empty_workspace_shows_the_next_step_until_it_has_a_run(ws):
    dashboard = ws.dashboard()
    assert "Next, bring your cases" in dashboard.text
    assert "Upload a file of cases" in dashboard.press("Add cases").text
    dashboard.press("Cancel").go("runs")
    ws.datasets.add("sample tickets", [oe.Case("I was charged twice", "billing")])
    dashboard.refresh()
    assert "Next, bring your app" in dashboard.text
    run = dashboard.press("Try the sample").selection["run"]
    assert (run.summary.passed, dashboard.status.text) == (1, "")
    dashboard.go("runs", run=None)
    assert "Bring your" not in dashboard.text


def test_a_study_from_a_cell_is_listed_stopped_and_kept_until_it_is_seen(ws, model_server):
    model_server.reply = {"text": "ok", "delay": 60}
    flow = oe.Flow("f", [oe.LLM("ask", model="openai/a", api_base=model_server.url)])
    dashboard = ws.dashboard()
    study = ws.study("s", flow, [oe.Case("q", "ok")], models=["openai/a", "openai/b"], wait=False)
    until(lambda: "The study 's' is running 0 of 2 rows finished cost unknown" in dashboard.status.text)
    dashboard.status.pick(f"stop {study.key}")
    dashboard.wait().go("evaluators")
    assert "The study 's' is stopped" in dashboard.status.text
    dashboard.status.pick(f"show {study.key}")
    assert (dashboard.selection["study"].name, dashboard.status.text, list(ws.work)) == ("s", "", [])
    dashboard.groups.pick("Assistant")
    assert "The study 's' has 2 choices" in dashboard.press("Summarise this run").text


def test_every_tab_opens_once_the_run_and_dataset_that_it_showed_are_deleted(ws):
    words = ws.datasets.add("words", [oe.Case("I was charged twice", "billing", id="twice")])
    run = ws.evaluate("e", oe.samples.triage(), words)
    dashboard = ws.dashboard()
    dashboard.go("datasets", dataset="words", case_id="twice")
    for place in ("launch", "runs", "assistant"):
        dashboard.go(place, run=run)
    dashboard.wait().press("Summarise this run").go("executions")
    dashboard.wait().panel.source.label = "In e v1"
    dashboard.wait()
    run.delete()
    assert repr(run) == "e v1 (deleted or renamed)"
    ws.datasets.remove("words")
    for place in PLACES:
        dashboard.go(place)
        errors = dashboard.wait().error, dashboard.panel.error
        assert (place, errors, dashboard.selection.get("run")) == (place, (None, None), None)
    assert "has no run yet" in dashboard.press("Summarise this run").text
    dashboard.close()
