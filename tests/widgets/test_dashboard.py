from orceval_nb.widgets.dashboard import GROUPS
from orceval_nb.widgets.kit.panel import PLACES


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
