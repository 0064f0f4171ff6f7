import sys
import types

import pytest

import orceval_nb as oe
from orceval_nb.widgets import LaunchPanel

PAID = []


@oe.tool(sample="sample")
def pay(who):
    PAID.append(who)
    return "paid"


def shout(input, times=1):
    return input.upper() * times


def count_turns(chat):
    return f"{len(chat)} messages"


@pytest.fixture(autouse=True)
def letters(ws):
    PAID.clear()
    return ws.datasets.add("letters", [oe.Case(each, each.upper(), id=each) for each in "ab"])


def test_a_live_launch_lists_what_it_runs_and_refuses_if_that_changes(ws, letters):
    ws.flows.publish(oe.Flow("flow", [oe.Call("step", pay, arguments={"who": "{{input}}"})]))
    launcher = LaunchPanel(ws).press("Run live")
    assert "flow, version 1 letters v1 · 2 cases · 2 rows Budget: none Writes: pay" in launcher.text
    letters.add(oe.Case("c"))
    launcher.answer(True)
    assert "the dataset 'letters' changed" in launcher.wait().error
    launcher.answer(True)
    assert "letters v2 · 3 cases" in launcher.text
    assert "has changed since the form was filled in" in launcher.press("Run dry").text
    assert (PAID, len(ws.runs_pl)) == ([], 0)


def test_a_function_of_the_notebook_runs_with_a_parameter_and_can_stop_early(ws, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    notebook.shout = shout
    launcher = LaunchPanel(ws)
    form = launcher.target
    form.choice.label = "A function or agent…"
    [form.code.value] = form.code.options
    form.readonly.value, launcher.name.value = "search", "mine"
    form.dry_run.samples.add("refund").type('{"ok": true}', "json")
    form.overrides.params.menu.label = "times"
    form.overrides.params.inputs["times"].control.value = "2"
    first = launcher.press("Run dry").selection["run"]
    assert first.given_target == oe.App(shout, readonly=["search"], samples={"refund": {"ok": True}})
    assert (first.name, list(first.rows["actual_output"])) == ("mine", ["AA", "BB"])

    again = LaunchPanel(ws)
    assert "times=2" in again.text
    assert "For this run times: 1 → 2" in again.text
    again.press("Undo changes").shortcuts.baseline.label = "Against mine v1"
    again.shortcuts.margin.value, again.shortcuts.reuse.value = "5%", True
    second = again.press("Run dry").selection["run"]
    manifest = second.stored.manifest
    assert (second.stop_baseline, manifest.early_stop.margin_pct, manifest.reuse) == (first, 5, True)
    assert (second.title, second.has_target_of(first), second.summary.passed) == ("mine v2", False, 2)

    again.visit(run=first)
    again.target.choose(ws.flows.publish(oe.samples.triage()).name)
    assert (again.arguments()["name"], again.arguments()["params"]) == ("triage on letters", None)
    again.visit(dataset="letters", workflow=("Refund", "support"))
    assert again.arguments()["target"] == oe.Workflow("Refund", task_queue="support")


def test_a_workflow_is_given_samples_and_is_talked_to(ws):
    launcher = LaunchPanel(ws)
    launcher.visit(dataset="letters", workflow=("Refund", "support"))
    samples, chat = launcher.target.dry_run.samples, launcher.target.conversation
    samples.menu.label, samples.name.value = "Type a name…", "pay"
    launcher.press("Add")
    assert "What pay answers has no value" in launcher.press("Run dry").error
    samples.inputs["pay"].type("paid", "text")
    workflow = oe.Workflow("Refund", task_queue="support", samples={"pay": "paid"})
    assert launcher.arguments()["target"] == workflow
    chat.mode.value, chat.model.value, chat.max_turns.value, chat.update.value = (
        "user",
        "stand-in/small",
        4,
        "say",
    )
    launcher.refresh()
    user = oe.SimulatedUser("stand-in/small")
    assert launcher.wait().arguments()["target"] == oe.Conversation(workflow, user, 4, update="say")


def test_a_conversation_is_remembered_and_can_be_ended(ws):
    ws.flows.publish(count_turns)
    ws.datasets.add("chats", [oe.Case(["Hi", "Bye"], "3 messages")])
    launcher = LaunchPanel(ws)
    launcher.target.conversation.mode.label = "A scripted conversation"
    assert launcher.press("Run dry").selection["run"].summary.passed == 1
    again = LaunchPanel(ws)
    assert again.arguments()["target"].kind == "conversation"
    again.target.conversation.mode.label = "One input"
    assert again.wait().arguments()["target"].kind == "flow"
