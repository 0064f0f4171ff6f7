import pytest

import orceval_nb as oe
from orceval_nb.widgets import GatesPanel


def right(input, steps):
    return input.upper()


def wrong(input, steps):
    return input


def evaluate(ws, fn):
    ws.evaluate("shouting", oe.Flow("shout", [oe.Code("say", fn)]), "words")


@pytest.fixture
def panel(ws):
    ws.datasets.add("words", [oe.Case("a", "A")])
    evaluate(ws, right)
    panel = GatesPanel(ws).press("Set a gate")
    panel.form.inputs["min_pass_pct"].control.value = "90"
    return panel.press("Save gate").press("Publish the draft")


def test_an_empty_workspace_says_how_to_begin(embedded_ws):
    assert "No flows yet" in GatesPanel(embedded_ws).text


def test_a_version_that_passes_is_promoted(ws, panel):
    assert ws.gates.get("shout", "prod") == [oe.Gate("shouting", min_pass_pct=90)]
    assert panel.cards.text == "prod Empty shouting Change pass ≥ 90% · no regression"
    assert panel.press("Check").result.passed
    assert ws.flows.environments("shout") == {}
    assert "Promoted: v1 is in prod" in panel.press("Promote").text
    assert panel.selection == {"flow": "shout", "version": 1, "environment": "prod"}


def test_a_version_that_fails_needs_a_reason_and_can_be_rolled_back(ws, panel):
    panel.press("Promote")
    evaluate(ws, wrong)
    panel.refresh()
    assert "v2 does not pass the gates of prod" in panel.press("Publish the draft").press("Promote").text
    assert "Give the reason" in panel.press("Force promotion").error
    panel.reason.value = "<b>outage</b>"
    panel.press("Force promotion")
    assert ws.flows.environments("shout") == {"prod": 1}
    panel.answer(True)
    assert "forced v1 → v2 <b>outage</b>" in panel.text
    panel.cards.pick("1")
    panel.answer(True)
    assert list(ws.flows.log()["action"]) == ["promoted", "forced", "rolled back"]


def test_a_check_goes_when_its_environment_changes_and_no_gate_asks_first(ws, panel):
    panel.press("Check").environment.value = "staging"
    assert (panel.result, "passes" in panel.text) == (None, False)
    assert "nothing is checked" in panel.press("Promote").text
    panel.answer(True)
    assert ws.flows.environments("shout") == {"staging": 1}


def test_a_gate_is_changed_and_removed(ws, panel):
    panel.cards.pick("0")
    panel.form.inputs["min_pass_pct"].control.value = "0.95"
    assert "did you mean 95?" in panel.press("Save gate").error
    panel.form.inputs["min_pass_pct"].control.value = "95"
    panel.press("Save gate")
    assert ws.gates.get("shout", "prod")[0].min_pass_pct == 95
    panel.cards.pick("0")
    panel.press("Remove gate").answer(True)
    assert ws.gates.get("shout", "prod") == []


def test_a_new_gate_replaces_an_old_one_only_when_asked(ws, panel):
    assert "It now asks for pass ≥ 90%" in panel.press("Set a gate").press("Save gate").text
    assert ws.gates.get("shout", "prod")[0].min_pass_pct == 90
    panel.answer(True)
    assert ws.gates.get("shout", "prod")[0].min_pass_pct == 100


def test_a_version_that_was_published_meanwhile_is_the_one_chosen(ws, panel):
    ws.flows.publish(oe.Flow("shout", [oe.Code("say", wrong)]))
    panel.refresh()
    assert panel.selection["version"] == 2
    panel.version.value = 1
    panel.refresh()
    assert panel.selection["version"] == 1


def test_a_card_that_is_out_of_date_rolls_nothing_back(ws, panel):
    panel.press("Promote")
    for fn in (wrong, lambda input, steps: "third"):
        version = ws.flows.publish(oe.Flow("shout", [oe.Code("say", fn)])).version
        ws.flows.promote("shout", version, to="prod", force="a drill")
    panel.refresh()
    ws.flows.rollback("shout", "prod")
    panel.cards.pick("1")
    assert "Roll prod back from v3 to v2?" in panel.text
    panel.answer(True)
    assert "now holds version 2" in panel.error
    assert (ws.flows.environments("shout"), panel.cards.text[:7]) == ({"prod": 2}, "prod v2")


def test_a_reason_is_given_for_a_weaker_test_and_for_setting_a_run_aside(ws, panel):
    ws.datasets["words"].add(oe.Case("b", "b", id="b", critical=True))
    evaluate(ws, right)
    ws.run("shouting").accept("b")
    evaluate(ws, right)
    assert "1 case edited" in panel.press("Promote").text
    panel.run_to_set_aside.value, panel.reason.value = ws.run("shouting", 1), "a trial"
    panel.press("Set aside").answer(True)
    panel.wait()
    assert "Give the reason" in panel.press("Promote with this reason").error
    panel.reason.value = "it was mistyped"
    panel.press("Promote with this reason")
    assert ws.flows.log_pl()["action", "reason"].rows() == [
        ("set aside", "a trial"),
        ("promoted", "it was mistyped"),
    ]


def test_no_usual_name_is_offered_beside_one_that_it_could_be_taken_for(ws, panel):
    ws.gates.remove("shout", "prod", "shouting")
    ws.gates.set("shout", "production", oe.Gate("shouting"))
    panel.refresh()
    assert list(dict(panel.environment.options)) == ["production", "staging"]
    assert panel.press("Set a gate").form.environment.options == ("production", "staging")


def test_unmet_requirements_lead_on_and_only_what_was_checked_is_forced(ws, panel):
    panel.press("Promote").cards.pick("0")
    panel.form.scores.add("recall").control.value = "0.8"
    assert "recall ≥ 0.8" in panel.press("Save gate").cards.text
    ws.flows.publish(oe.Flow("shout", [oe.Code("say", wrong)]))
    panel.refresh()
    assert "Run it" in panel.press("Check").text
    panel.reason.value = "a drill"
    panel.press("Force promotion")
    ws.evaluate("shouting", ws.flows.get("shout", 2), "words")
    panel.answer(True)
    assert "changed since the check" in panel.error
    assert ws.flows.environments("shout") == {"prod": 1}
    panel.answer(True)
    assert "Open the run" in panel.wait().text
    panel.findings.table.act(str(len(panel.result.findings) - 1))
    assert "shouting v2 against shouting v1" in panel.wait().text


def test_a_version_with_no_run_opens_the_launcher_as_the_gate_needs_it(ws, panel):
    ws.flows.publish(oe.Flow("shout", [oe.Code("say", wrong)]))
    dashboard = ws.dashboard()
    dashboard.go("gates")
    dashboard.press("Check").panel.findings.table.act("0")
    asked = dashboard.wait().panel.arguments()
    assert (asked["name"], asked["target"].version, asked["dataset"]) == ("shouting", 2, "words")
