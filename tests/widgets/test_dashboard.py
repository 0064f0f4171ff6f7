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
