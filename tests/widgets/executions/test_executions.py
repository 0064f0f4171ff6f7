import contextlib
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.temporal.server.embedded import EmbeddedServer
from orceval_nb.widgets import ExecutionsPanel
from tests.traces.make_files import FILES
from tests.waiting import until


@oe.tool(readonly=True)
def stock(item: str):
    return {"left": 3}


FLOW = oe.Flow("stock", [oe.Call("look", stock, arguments={"item": "{{input}}"})])


@pytest.fixture(scope="module")
def temporal_address(tmp_path_factory):
    """A server of its own: the shared one indexes slowly, and may be minutes behind with a query."""
    server = EmbeddedServer(tmp_path_factory.mktemp("listed"), needs_history=lambda: False)
    yield server.join().address
    server.leave()


@pytest.fixture
def panel(ws):
    workflow_id = ws.execute(FLOW, "boots").workflow_id
    panel = ExecutionsPanel(ws).wait()
    panel.query.value = f'WorkflowId="{workflow_id}"'
    until(lambda: list(panel.wait().press("Refresh").table.rows) == [workflow_id])
    panel.table.pick(workflow_id)
    return panel


def test_an_execution_is_saved_into_a_new_dataset_with_an_edited_expectation(ws, panel):
    assert panel.execution.output == {"left": 3}
    panel.press("Save as test case")
    panel.capture.inputs["expected"].control.value = '{"left": 4}'
    assert panel.press("Save case").error == "Give the new dataset a name."
    panel.capture.name.value = "captured"
    panel.press("Save case")
    (case,) = ws.datasets["captured"]
    assert case == panel.execution.to_case({"left": 4}, id=panel.selection["case_id"])
    assert ws.datasets["captured"].flow == "stock"
    assert "From the execution that this case came from" in panel.press("Open the case").text


def test_an_execution_is_saved_once_into_its_flows_dataset(ws, panel):
    ws.datasets.add("another", [])
    ws.datasets.add("stock cases", [oe.Case("hats")], flow="stock")
    panel.press("Save as test case").press("Save case")
    assert "already has" in panel.press("Save as test case").press("Save case").error
    assert [case.input for case in ws.datasets["stock cases"]] == ["hats", "boots"]
    ws.evaluate("stock", FLOW, ws.datasets.add("ran on", ["caps"]))
    assert ws.datasets.names_for("stock") == ["stock cases", "ran on"]


def test_a_runs_executions_are_searched_and_opened(ws):
    ws.evaluate("stock", FLOW, ["boots", "hats"])
    panel = ExecutionsPanel(ws).wait()
    panel.source.label = "In stock v1"
    panel.wait().search.value = "HATS"
    (workflow_id,) = panel.table.rows
    panel.table.pick(workflow_id)
    assert (panel.execution.input, panel.selection) == ("hats", {"workflow_id": workflow_id})
    panel.press("← Executions").search.value = "no-such-id"
    assert "no execution 'no-such-id'" in panel.press("Open this workflow id").error


def test_an_execution_on_the_server_is_shown_with_its_run_and_input(ws):
    (workflow_id,) = ws.evaluate("stock", FLOW, ["boots"]).rows["workflow_id"]
    panel = ExecutionsPanel(ws).wait()
    panel.query.value = 'WorkflowId="none"'
    assert "No execution matches" in panel.wait().text
    panel.query.value = f'WorkflowId="{workflow_id}"'
    assert until(lambda: panel.wait().press("Refresh").table.rows)[workflow_id][1:3] == ["stock v1", "boots"]


def test_an_unrelated_dataset_is_not_chosen_and_test_runs_can_be_hidden(ws, panel):
    ws.datasets.add("another", [])
    assert panel.press("Save as test case").capture.dataset.label == "New dataset…"
    panel.only_others.value = True
    assert (list(panel.wait().table.rows), panel.error) == ([], None)


SHOP = {"refund": 80, "paid": []}


@activity.defn
async def pay(amount: int) -> str:
    SHOP["paid"].append(amount)
    return f"paid {amount}"


@workflow.defn
class Payout:
    @workflow.run
    async def run(self, order: str) -> str:
        if order == "broken":
            raise ApplicationError("No such order", non_retryable=True)
        return await workflow.execute_activity(
            pay, SHOP["refund"], start_to_close_timeout=timedelta(minutes=1)
        )


@pytest.fixture
def production(temporal_address, request):
    """Runs a Payout for real, on a worker of its own, under the test's name as its workflow id."""
    SHOP.update(refund=80, paid=[])
    stack = contextlib.AsyncExitStack()

    async def serve():
        client = await Client.connect(temporal_address)
        settings = {"plugins": [oe.Plugin()], "workflow_runner": UnsandboxedWorkflowRunner()}
        worker = Worker(client, task_queue="payouts", workflows=[Payout], activities=[pay], **settings)
        await stack.enter_async_context(worker)
        return client

    def execute(order):
        with contextlib.suppress(WorkflowFailureError):
            background.wait(
                client.execute_workflow("Payout", order, id=request.node.name, task_queue="payouts")
            )
        return request.node.name

    client = background.wait(serve())
    yield execute
    background.wait(stack.aclose())


@pytest.mark.parametrize("answered_in", ["capture", "editor"])
def test_a_wrong_payment_becomes_a_test_that_the_fixed_workflow_passes_dry(ws, production, answered_in):
    def answer(recorded):
        assert "No answer is recorded for pay" in dashboard.text
        dashboard.press("Record its answer")
        recorded.calls.cards[-1].inputs["result"].control.value = "paid 60"
        assert "No answer is recorded" not in dashboard.text

    dashboard = ws.dashboard()
    dashboard.go("executions", workflow_id=production("A-1"))
    capture = dashboard.press("Save as test case").panel.capture
    capture.name.value = "payouts"
    capture.inputs["expected"].control.value = "paid 60"
    calls = capture.inputs["expected_calls"]
    assert calls.read() is oe.ABSENT
    calls.control.value = calls.control.value.replace("80", "60")
    if answered_in == "capture":
        answer(capture.recorded)
    SHOP["refund"] = 60
    dashboard.press("Save case").press("Run the dataset").press("Run dry")
    [run] = ws.list_runs(dataset="payouts")
    if answered_in == "editor":
        assert run.wait().summary.errors == 1
        dashboard.go("datasets", dataset="payouts", case_id=run.rows["case_id"][0])
        answer(dashboard.panel.editor.recorded)
        dashboard.press("Save case")
        run = run.again()
    assert (run.wait().summary.passed, run.target_name, SHOP["paid"]) == (1, "Payout", [80])
    dashboard.close()


def test_an_id_that_failed_and_then_completed_has_two_lines_and_both_are_graded(ws, production):
    production("broken")
    panel = ExecutionsPanel(ws).wait()
    panel.query.value = f'WorkflowId="{production("A-1")}"'
    ended = f"{panel.query.value} AND ExecutionStatus != 'Running'"
    until(lambda: len(ws.executions_pl(ended)) == 2)
    panel.wait().press("Refresh")
    opened = []
    for key in list(panel.table.rows):
        panel.table.pick(key)
        opened.append((panel.execution.input, panel.execution.status))
    assert sorted(opened) == [("A-1", "completed"), ("broken", "failed")]
    ws.evaluators.add("paid", oe.Contains("paid"))
    panel.press("← Executions").press("Grade…").scoring.evaluators.pick("paid")
    panel.scoring.which.label = "All that match the query"
    prepared = ws.prepare_score("drawn", panel.query.value, "paid", sample=1)
    assert (prepared.rows, prepared.matched, prepared.models, ws.list_runs()) == (1, 2, [], [])
    panel.press("Grade")
    summary = ws.run("production").wait().summary
    assert (summary.total, summary.passed) == (2, 1)


def test_a_query_that_is_refused_says_why_and_leaves_no_lines(panel):
    panel.press("← Executions").query.value = "no such query"
    assert (bool(panel.wait().error), panel.table.rows) == (True, {})


def test_going_back_keeps_a_capture_and_a_second_one_replaces_its_case_if_agreed(ws, panel):
    ws.datasets.add("stock cases", [], flow="stock")
    panel.press("Save as test case").press("Save case").press("Save as test case")
    panel.capture.inputs["expected"].control.value = '{"left": 4}'
    panel.press("← Executions").table.pick(*panel.table.rows)
    panel.press("Save case").answer(True)
    assert [case.expected for case in ws.datasets["stock cases"]] == [{"left": 4}]


def test_a_trace_file_is_listed_and_a_judge_grades_it_once_agreed(ws, model_server):
    ws.evaluators.add("kind", oe.Judge("Is it kind?", model="openai/mock", api_base=model_server.url))
    model_server.script(['{"reason": "It is.", "score": 1, "verdict": "pass"}'])
    panel = ExecutionsPanel(ws)
    panel.source.label = "In a trace file…"
    panel.wait().file.receive("spans.jsonl", (FILES / "genai_openai.jsonl").read_bytes())
    assert panel.wait().press("Grade…").press("Grade").error == "Tick at least one evaluator."
    panel.scoring.evaluators.pick("kind")
    assert "Grade 1 execution?" in panel.press("Grade").text
    assert "Evaluators: kind No budget" in panel.text
    assert not model_server.requests
    panel.answer(True)
    assert "production" in panel.wait().text
    assert ws.run("production").wait().summary.passed == 1
