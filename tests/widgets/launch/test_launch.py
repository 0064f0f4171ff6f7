import sys
import threading
from operator import attrgetter

import pytest
from temporalio import workflow

import orceval_nb as oe
from orceval_nb.evaluators.python import Python
from orceval_nb.widgets import ComparePanel, LaunchPanel, RunPanel
from orceval_nb.widgets.kit.controls import visible_within
from tests.waiting import until

GO_ON = threading.Event()
PAID = []


def shout(input, steps):
    return input.upper()


def held(input, steps):
    """Every input but "a" waits for the test."""
    assert input == "a" or GO_ON.wait(90)
    return input.upper()


@oe.tool(sample="sample")
def pay(who):
    PAID.append(who)
    return "paid"


@workflow.defn(sandboxed=False)
class Shout:
    @workflow.run
    async def run(self, text: str) -> str:
        return text.upper()


@pytest.fixture(autouse=True)
def letters(ws):
    GO_ON.clear()
    PAID.clear()
    yield ws.datasets.add(
        "letters", [oe.Case(each, each.upper(), id=each, tags=[f"t{each}"]) for each in "ab"]
    )
    GO_ON.set()


def publish(ws, step):
    return ws.flows.publish(oe.Flow("flow", [step]))


def test_a_run_shows_its_progress_and_is_cancelled_and_resumed(ws):
    publish(ws, oe.Code("step", held))
    dashboard = ws.dashboard()
    dashboard.go("launch")
    [button] = [each for each in visible_within(dashboard) if getattr(each, "description", "") == "Run dry"]
    button.click()
    button.click()
    until(lambda: "1 of 2 rows" in dashboard.text)
    button.click()
    run = dashboard.selection["run"]
    assert (run.name, len(ws.runs_pl)) == ("flow on letters", 1)
    dashboard.go("batch")
    assert "flow on letters v1 is running 1 of 2 rows finished" in dashboard.status.text
    dashboard.status.pick(f"show {run.stored.manifest.id}")
    assert "It was cancelled" in dashboard.press("Cancel run").text
    GO_ON.set()
    assert "Pass rate 100%" in dashboard.press("Resume").text
    assert (run.status, dashboard.status.text) == ("done", "")


def test_live_runs_only_after_a_yes_and_so_does_running_it_again(ws):
    publish(ws, oe.Call("step", pay, arguments={"who": "{{input}}"}))
    launcher = LaunchPanel(ws)
    assert "Run flow on letters live?" in launcher.press("Run live").text
    launcher.answer(False)
    assert len(ws.runs_pl) == 0
    launcher.press("Run live").answer(True)
    panel = RunPanel(ws, launcher.wait().selection["run"])
    panel.open_row("a")
    for button in ("Run again", "Repeat 10×"):
        assert "live?" in panel.press(button).text
    assert sorted(PAID) == ["a", "b"]
    panel.answer(True)
    assert (panel.wait().run.version, len(PAID)) == (2, 4)


def test_the_form_becomes_the_arguments_of_the_run(ws):
    ws.flows.publish(oe.samples.triage())
    ws.flows.publish(oe.samples.triage("stand-in/medium"))
    ws.datasets.add("tickets", oe.samples.tickets(), input="text", expected="category")
    ws.evaluators.add("short", oe.Regex("^.{1,20}$"))
    launcher = LaunchPanel(ws)
    launcher.visit(dataset="tickets", cases=["t01", "t02"])
    launcher.target.version.value = 1
    launcher.target.steps["classify"][0].value = "stand-in/small"
    launcher.output.value = launcher.output.options[1]
    launcher.checks.pick("stored short")
    launcher.limits.repeat.value, launcher.limits.budget_usd.value, launcher.name.value = 2, "$1.50", "mine"
    assert launcher.arguments()["concurrency"] is None
    launcher.limits.concurrency.value = " 3"
    assert "4 rows, at an unknown cost" in launcher.wait().text
    run = launcher.press("Run dry").selection["run"]
    manifest = run.stored.manifest
    assert (manifest.name, manifest.target_version, manifest.planned, manifest.budget_usd) == (
        "mine",
        1,
        4,
        1.5,
    )
    assert manifest.overrides.in_use == {"models": {"classify": "stand-in/small"}}
    assert manifest.concurrency == 3
    assert (manifest.output, manifest.evaluators[0]["kind"]) == ("{{steps.classify.text}}", "regex")

    again = LaunchPanel(ws)
    assert again.arguments() == launcher.arguments()
    assert "4 rows, about $0.00" in again.wait().text


def test_a_tag_or_a_sample_chooses_the_cases(ws):
    publish(ws, oe.Code("step", shout))
    launcher = LaunchPanel(ws)
    launcher.which.value = "tag"
    launcher.tag.value = "tb"
    assert launcher.arguments()["tags"] == "tb"
    launcher.which.value, launcher.sample.value = "sample", 1
    assert "1 row," in launcher.wait().text


@pytest.mark.parametrize(
    ("control", "typed", "message"),
    [
        ("output", "{{steps.stpe}}", "did you mean 'step'"),
        ("limits.budget_usd", "1,50", "not an amount of dollars"),
    ],
)
def test_a_bad_setting_is_named_before_anything_runs_and_is_kept(ws, control, typed, message):
    publish(ws, oe.Code("step", shout))
    launcher = LaunchPanel(ws)
    attrgetter(control)(launcher).value = typed
    assert message in launcher.wait().forecast.text
    assert message in launcher.press("Run dry").error
    launcher.refresh()
    assert (attrgetter(control)(launcher).value, len(ws.runs_pl)) == (typed, 0)


def test_a_temporal_workflow_is_given_by_its_type_queue_and_version(ws):
    launcher = LaunchPanel(ws)
    assert "Not ready" in launcher.wait().text
    form = launcher.target
    form.workflow_type.value, form.task_queue.value, form.deployment.value = "Refund", " support ", "shop.7"
    assert launcher.arguments()["target"] == oe.Workflow("Refund", task_queue="support", version="shop.7")


def test_a_workflow_that_ran_before_is_offered_again(ws):
    ws.evaluate("e", oe.Workflow(Shout), "letters")
    launcher = LaunchPanel(ws)
    assert launcher.target.choice.label == "Shout (a class)"
    run = launcher.press("Run dry").selection["run"]
    assert (run.name, run.version, run.summary.passed) == ("e", 2, 2)


def test_the_changes_of_a_comparison_are_confirmed_after_asking(ws):
    ws.evaluate("e", oe.Code("step", shout), "letters", cases=["a"])
    panel = ComparePanel(
        ws, ws.evaluate("e", oe.Code("step", lambda input, steps: input), "letters", cases=["a"])
    )
    assert "Run 20 rows?" in panel.press("Confirm changes").text
    panel.answer(True)
    assert "▼ regressed a 10 of 10 0 of 10" in panel.wait().text


def test_another_flow_brings_its_last_settings_until_something_is_typed(ws):
    for name in ("one", "two"):
        ws.evaluate(name, oe.Flow(name, [oe.Code(name, shout)]), "letters", output=f"{{{{steps.{name}}}}}")
    launcher = LaunchPanel(ws)
    launcher.target.choose("one")
    assert (launcher.output.value, launcher.arguments()["name"]) == ("{{steps.one}}", "one")
    launcher.target.choice.label = "Another Temporal workflow…"
    assert launcher.output.value == ""
    launcher.output.value = "{{output}}"
    launcher.target.choose("two")
    assert launcher.output.value == "{{output}}"


def test_a_run_that_met_its_budget_resumes_under_a_new_one(ws):
    cases = [oe.Case(f"I was charged twice, {n}", "billing") for n in range(3)]
    panel = RunPanel(ws, ws.evaluate("e", oe.samples.triage(), cases, budget_usd=1e-9, concurrency=1))
    assert panel.run.status == "stopped"
    panel.actions.budget.amount.value = "5"
    assert panel.press("Resume").run.status == "done"


def test_run_all_goes_on_in_the_banner_and_retries_what_could_not_start(ws, letters):
    publish(ws, oe.Code("step", held))
    letters.describe(flow="flow")
    orphan = ws.datasets.add("orphan", [oe.Case("a", "wrong")])
    dashboard = ws.dashboard()
    dashboard.go("batch")
    panel = dashboard.panel.press("Run all dry", wait=False)
    until(lambda: "1 of 2 1 0 0" in panel.text)
    assert "belongs to no flow" in panel.text
    dashboard.press("Hide", wait=False)
    until(lambda: "Run all (dry) is running" in dashboard.status.text)
    GO_ON.set()
    assert (
        "finished 2 of 2 rows passed, in 1 dataset · 1 dataset did not start" in dashboard.wait().status.text
    )
    dashboard.status.pick(f"show {panel.batch.key}")
    orphan.describe(flow="flow")
    panel.table.act("orphan")
    assert "2 of 3 rows passed, in 2 datasets" in dashboard.wait().text
    panel.table.pick("orphan")
    assert dashboard.selection["run"].summary.failed == 1


@pytest.mark.parametrize("holder", ["run", "metric"])
def test_opening_the_workbench_imports_nothing_that_the_workspace_names(ws, tmp_path, monkeypatch, holder):
    module = f"stored_{holder}_checks"
    (tmp_path / f"{module}.py").write_text("def check(output):\n    return True\n")
    monkeypatch.syspath_prepend(tmp_path)
    check = Python({"module": module, "qualname": "check", "fingerprint": "0"})
    publish(ws, oe.Code("step", shout))
    if holder == "metric":
        ws.datasets["letters"].add(oe.Case("c", metrics=[check]))
    else:
        ws.evaluators.add("check", check)
    dashboard = ws.dashboard()
    for place in ("datasets", "evaluators", "batch", "gates", "studies", "launch"):
        dashboard.go(place)
        assert dashboard.wait().panel.error is None
    if holder == "run":
        dashboard.panel.checks.pick("stored check")
    assert f"may import '{module}'" in dashboard.wait().text
    assert module not in sys.modules
    dashboard.press("Forecast")
    assert sys.modules.pop(module).check("anything")


def test_an_edited_prompt_is_undone_or_published(ws):
    ws.flows.publish(oe.samples.triage())
    launcher = LaunchPanel(ws)
    launcher.target.steps["classify"][1].value = "Mistake {{input}}"
    assert launcher.press("Undo changes").arguments()["prompts"] is None
    launcher.target.steps["classify"][1].value = "Better {{input}}"
    arguments = launcher.press("Publish as a version").arguments()
    assert "Published triage v2" in launcher.text
    assert (arguments["target"].version, arguments["prompts"]) == (2, None)
    assert ws.flows.get("triage", 2).steps[0].prompt == "Better {{input}}"
    assert ws.flows.get("triage", 1).fingerprint == oe.samples.triage().fingerprint


def test_a_workflow_on_its_own_queue_is_given_its_readonly_activities(ws):
    launcher = LaunchPanel(ws)
    assert "Give the workflow's type" in launcher.wait().text
    launcher.visit(dataset="letters", workflow=("Refund", "support"))
    launcher.target.readonly.value = "look_up, decide,"
    wanted = oe.Workflow("Refund", task_queue="support", readonly=["look_up", "decide"])
    assert launcher.wait().arguments()["target"] == wanted


def test_a_saved_notebook_keeps_a_summary_that_follows_the_runs(ws, monkeypatch):
    outputs = []
    monkeypatch.setattr("orceval_nb.widgets.dashboard.display", lambda data, **_: outputs.append(data))
    dashboard = ws.dashboard()
    dashboard._ipython_display_()
    assert "no runs yet" in outputs[1]["text/html"]
    ws.record("<b>", "letters", {"a": "A", "b": "x"}, [oe.Equals()])
    dashboard.refresh()
    dashboard.refresh()
    assert len(outputs) == 3
    assert "<td>&lt;b&gt; v1</td><td>done</td><td>50%</td>" in outputs[2]["text/html"]


def test_a_budget_on_a_model_with_no_price_has_a_way_on(ws, model_server):
    ws.flows.publish(oe.LLM("ask", model="openai/homemade", api_base=model_server.url))
    panel = LaunchPanel(ws)
    panel.limits.budget_usd.value = "$1"
    assert "at the foot of Launch" in panel.press("Run dry").error

    panel.press("Set a model's price")
    panel.price.model.value, panel.price.input.value = "openai/homemade", "$2"
    assert "tokens out" in panel.press("Save the price").error
    panel.price.output.value = "8"
    panel.press("Save the price").press("Run dry")
    assert ws.prices.current()["openai/homemade"].output == 8
    assert panel.selection["run"].wait().summary.cost_usd > 0
