import asyncio
import os
import subprocess
import sys
import types
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from temporalio import workflow
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.converter import DataConverter
from temporalio.worker import UnsandboxedWorkflowRunner, Worker, WorkerDeploymentConfig

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.core.errors import Halt
from orceval_nb.temporal.engine import Engine
from orceval_nb.temporal.executor import Options
from orceval_nb.temporal.history import watchdog
from orceval_nb.temporal.workflows import checks, following
from tests.temporal import shop
from tests.waiting import until

SAMPLES = {"pay": {"id": "sample", "amount": 1}, "audit": True, "mail": "pretend"}


@pytest.fixture(scope="module")
def effects_file(tmp_path_factory, temporal_address):
    """The file in which the shop's activities record what they did. Its worker runs in another process."""
    folder = tmp_path_factory.mktemp("shop")
    environment = os.environ | {"SHOP_EFFECTS": str(folder / "effects")}
    command = [sys.executable, shop.__file__, temporal_address]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log) as worker,
    ):
        try:
            assert worker.stdout.readline().strip() == b"ready", (folder / "log").read_text()
            yield folder / "effects"
        finally:
            worker.kill()


@pytest.fixture(autouse=True)
def effects(effects_file, monkeypatch):
    monkeypatch.setenv("SHOP_EFFECTS", str(effects_file))
    effects_file.write_text("")
    return lambda: effects_file.read_text().splitlines()


@pytest.fixture
def engine(tmp_path, temporal_address):
    engine = Engine(tmp_path, temporal_address)
    yield engine
    background.wait(engine.close())


def on_its_worker(name, **settings):
    return oe.Workflow(name, task_queue="shop", **settings)


def from_a_class(name, **settings):
    return oe.Workflow(getattr(shop, name), activities=shop.ACTIVITIES, workflows=shop.WORKFLOWS, **settings)


@pytest.fixture(params=[on_its_worker, from_a_class])
def target(request):
    return request.param


def traces(engine, target, inputs, **options):
    async def execute():
        executor = await engine.prepare(target, Options(**options))
        try:
            return await asyncio.gather(*(executor.execute(uuid.uuid4().hex, input, ()) for input in inputs))
        finally:
            await executor.close()

    return background.wait(execute())


def status_on_server(engine, workflow_id):
    client = background.wait(engine.connect()).client
    return background.wait(client.get_workflow_handle(workflow_id).describe())


def test_a_workflow_on_an_unmodified_worker_is_graded_by_step_and_calls(ws, effects):
    calls = [
        {"name": "look_up", "arguments": ["flaky"]},
        {"name": "pay", "arguments": {"id": "flaky", "amount": 30}},
        {"name": "audit"},
        {"name": "mail", "arguments": ["flaky"]},
    ]
    cases = [
        oe.Case("flaky", expected_calls=calls, metrics=[oe.Equals(30, step="look_up", path="$.amount")]),
        oe.Case("a", metrics=[oe.Equals("bounced", step="mail")]),
    ]
    run = ws.evaluate("refunds", oe.Workflow("Refund", task_queue="shop-plain"), cases, live=True)
    assert run.rows.status.tolist() == ["pass", "fail"]
    assert sorted(effects()) == ["audit a", "audit flaky", "mail a", "mail flaky", "pay a", "pay flaky"]
    steps = ws.execution(run.rows.workflow_id[0]).steps
    assert [(step.id, step.kind, step.parent, step.attempt) for step in steps] == [
        ("look_up", "activity", None, 2),
        ("pay", "activity", None, 1),
        ("audit", "local_activity", None, 1),
        ("Notify", "child_workflow", None, None),
        ("Notify/mail", "activity", "Notify", 1),
    ]


def test_a_dry_run_executes_only_readonly_activities_at_any_depth(ws, target, effects):
    execution = ws.execute(target("Refund", readonly=[shop.look_up], samples=SAMPLES), "a")
    assert execution.output == {"receipt": "sample", "mail": "pretend", "type": "Refund"}
    assert [(call["name"], call["arguments"], call["answered_by"]) for call in execution.tool_calls] == [
        ("look_up", {"order_id": "a"}, "tool"),
        ("pay", {"id": "a", "amount": 30}, "sample"),
        ("audit", {"order_id": "a", "amount": 30}, "sample"),
        ("mail", {"to": "a"}, "sample"),
    ]
    assert effects() == []


def test_a_missing_answer_is_an_error_even_if_the_workflow_catches_it(ws, target, effects):
    execution = ws.execute(target("Refund", readonly=["look_up"]), "a")
    assert (execution.status, execution.output, effects()) == ("failed", {"refused": "quietly"}, [])
    assert "'pay' is not readonly" in execution.error


def test_a_sample_of_the_wrong_type_is_named(ws):
    execution = ws.execute(from_a_class("Refund", readonly=["look_up"], samples={"pay": 3}), "a")
    assert "sample for 'pay' does not fit its return type" in execution.error


@pytest.mark.parametrize("order", ["a", "blocked"])
def test_a_case_captured_from_production_replays_dry(ws, engine, target, effects, order):
    client, workflow_id = background.wait(engine.connect()).client, uuid.uuid4().hex
    output = background.wait(client.execute_workflow("Refund", order, id=workflow_id, task_queue="shop"))
    done = effects()
    case = ws.execution(workflow_id).to_case()
    assert (case.input, case.expected, case.origin["workflow_id"]) == (order, output, workflow_id)
    run = ws.evaluate("replay", target("Refund"), [case, case.changed(input="another")])
    assert run.rows.status.tolist() == ["pass", "error"], run.rows.reason.tolist()
    assert effects() == done


def test_continue_as_new_is_one_execution_and_repeats_are_answered_in_order(ws, target, effects):
    recorded = [{"name": "mail", "arguments": {"to": "all"}, "result": result} for result in ("one", "two")]
    case = oe.Case([3, []], ["one", "two", "two"], recorded_calls=recorded)
    run = ws.evaluate("countdown", target("Countdown"), [case])
    assert (run.rows.status.tolist(), len(run.steps), effects()) == (["pass"], 3, [])


def test_a_recording_without_arguments_answers_the_calls_that_no_other_matches(ws, target, effects):
    recorded = [
        {"name": "mail", "result": "any"},
        {"name": "mail", "arguments": {"to": "a"}, "result": "exact"},
    ]
    run = ws.evaluate("mail", target("Notify"), [oe.Case(to, "any", recorded_calls=recorded) for to in "ab"])
    assert (run.rows.actual_output.tolist(), effects()) == (["exact", "any"], [])


def test_several_arguments_are_unpacked_from_a_list(ws):
    countdown = oe.Workflow("Countdown", task_queue="shop-plain", unpack=True)
    assert ws.execute(countdown, [2, ["x"]], live=True).output == ["x", "sent", "sent"]
    assert "must list the workflow's arguments" in ws.execute(countdown, 2, live=True).error


def test_a_dry_run_reaches_nothing_on_other_queues(engine, effects):
    inputs = ["far activity", "far child", "signal", "cancel", "together"]
    errand = on_its_worker("Errand", samples={"mail": "pretend"}, readonly=["look_up"])
    activity, child, signal, cancel, together = traces(engine, errand, inputs)
    assert activity.output == "pretend"
    assert "Child workflow 'Notify' was not run" in child.error
    assert "does not send the signal 'ship'" in signal.error
    assert "does not send the request 'cancel'" in cancel.error
    assert [step.name for step in together.steps] == ["mail", "look_up"]
    assert effects() == []


@pytest.mark.parametrize("settings", [{}, {"live": True, "models": "small"}])
def test_without_the_plugin_a_dry_run_or_an_override_is_refused(ws, effects, settings):
    with pytest.raises(oe.Error, match=r"needs oe\.Plugin\(\)"):
        ws.evaluate("refunds", oe.Workflow("Refund", task_queue="shop-plain"), [oe.Case("a", 1)], **settings)
    assert effects() == []


def test_a_worker_that_loses_the_plugin_cannot_run_a_dry_row(engine, effects):
    async def swap_workers():
        client, queue = (await engine.connect()).client, uuid.uuid4().hex
        settings = {"workflows": [shop.Notify], "activities": [shop.mail], "task_queue": queue}
        settings["workflow_runner"] = UnsandboxedWorkflowRunner()
        async with Worker(client, plugins=[oe.Plugin()], **settings):
            executor = await engine.prepare(oe.Workflow("Notify", task_queue=queue), Options())
        async with Worker(client, **settings):
            await executor.execute(uuid.uuid4().hex, "a", ())

    with pytest.raises(Halt, match=r"needs oe\.Plugin\(\)"):
        background.wait(swap_workers())
    assert effects() == []


@pytest.mark.parametrize("models", ["small", {"ask": "small"}])
def test_a_model_override_reaches_the_activity_and_is_priced(ws, target, models):
    ws.prices.set("small", input=1, output=2)
    cases = [oe.Case("why?", "small"), oe.Case("stubborn", "big")]
    run = ws.evaluate("a", target("Answer", readonly=["ask"]), cases, output="{{output.text}}", models=models)
    assert run.rows.status.tolist() == ["pass", "error"]
    assert (run.rows.total_tokens[0], run.rows.cost_usd[0]) == (30, pytest.approx(40e-6))
    assert "says that 'big' answered" in run.rows.error[1]


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        ("small", "no readonly activity"),
        ({"mail": "small"}, "no parameter"),
        ({"male": "small"}, "'male'"),
    ],
)
def test_an_override_that_takes_no_effect_is_an_error(engine, models, cause):
    [trace] = traces(engine, from_a_class("Notify", readonly=["mail"]), ["a"], live=True, models=models)
    assert trace.status == "failed"
    assert "did not take effect" in trace.error
    assert cause in trace.error


def test_an_override_of_an_activity_that_a_dry_run_skips_is_refused(engine):
    with pytest.raises(oe.Error, match="does not execute 'ask'"):
        traces(engine, from_a_class("Answer"), ["a"], models={"ask": "small"})


def test_one_model_name_never_changes_what_a_writing_activity_is_given(engine, effects):
    [trace] = traces(engine, from_a_class("Errand", readonly=["ask"]), ["car"], live=True, models="small")
    assert (trace.status, effects()) == ("failed", ["order T"])
    [trace] = traces(engine, from_a_class("Errand", readonly=["order_car"]), ["car"], models="small")
    assert "may mean another kind of model" in trace.error


def test_the_plugin_on_a_worker_without_activities_leaves_them_to_their_own_worker(engine, effects):
    async def run_on_split_workers():
        client, queue = (await engine.connect()).client, uuid.uuid4().hex
        light = {"workflow_runner": UnsandboxedWorkflowRunner(), "plugins": [oe.Plugin()]}
        target = oe.Workflow("Notify", task_queue=queue, samples=SAMPLES)
        async with Worker(client, task_queue=queue, workflows=[shop.Notify], **light):
            dry = await (await engine.prepare(target, Options())).execute(uuid.uuid4().hex, "dry", ())
            pollers = await watchdog.pollers_of(client, queue, "activity")
            async with Worker(client, task_queue=queue, activities=[shop.mail]):
                executor = await engine.prepare(target, Options(live=True))
                return dry.output, pollers, (await executor.execute(uuid.uuid4().hex, "live", ())).output

    assert background.wait(run_on_split_workers()) == ("pretend", [], "sent")
    assert effects() == ["mail live"]


def test_a_key_in_an_activitys_error_stays_out_of_the_history(engine, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-not-a-real-key-0123456789")
    [trace] = traces(engine, from_a_class("Errand"), ["leak"], live=True)
    handle = background.wait(engine.connect()).client.get_workflow_handle(trace.workflow_id)
    history = background.wait(handle.fetch_history()).to_json()
    assert "bad key" in trace.error
    assert "0123456789" not in history


def test_a_workers_own_converter_is_used_and_its_lack_is_named(ws, effects):
    settings = {"task_queue": "shop-secret", "readonly": ["look_up"], "samples": SAMPLES}
    secret = oe.Workflow("Refund", data_converter=DataConverter(payload_codec=shop.Reversed()), **settings)
    execution = ws.execute(secret, "a")
    assert (execution.output["receipt"], len(execution.steps), effects()) == ("sample", 5, [])
    assert ws.execution(execution.workflow_id, secret).output == execution.output
    with pytest.raises(oe.Error, match="data_converter="):
        ws.execution(execution.workflow_id)
    with pytest.raises(oe.Error, match="data_converter="):
        ws.execute(oe.Workflow("Refund", **settings), "a")


@pytest.mark.parametrize(("version", "output"), [("shop.1", "old"), ("shop.2", "new")])
def test_a_deployment_version_is_pinned(ws, version, output):
    assert ws.execute(oe.Workflow("Build", task_queue="shop-builds", version=version), None).output == output


def test_a_workflow_is_gated_by_its_deployment_version(ws):
    ws.gates.set("Build", "prod", oe.Gate("builds"))
    for version in ("shop.1", "shop.2"):
        target = oe.Workflow("Build", task_queue="shop-builds", version=version)
        ws.evaluate("builds", target, [oe.Case(None, "old")])
    with pytest.raises(oe.Error, match="0 of 1 row passed"):
        ws.flows.promote("Build", "shop.2", to="prod")
    assert not ws.gates.check("Build", "shop.3", "prod")
    assert ws.flows.promote(target, "shop.1", to="prod").evidence == {"builds": 1}
    assert ws.flows.environments("Build") == {"prod": "shop.1"}


def test_a_recorded_model_reply_is_no_evidence_at_a_gate(ws):
    reply = {"choices": [{"message": {"content": "yes"}}], "usage": {"prompt_tokens": 2}}
    recorded = [{"name": "ask", "result": reply}]
    cases = [
        oe.Case("q", expected, id=id, recorded_calls=recorded) for id, expected in [("a", reply), ("b", 1)]
    ]
    ws.gates.set("Answer", "prod", oe.Gate("answers", min_pass_pct=50))
    run = ws.evaluate("answers", oe.Workflow("Answer", task_queue="shop-builds", version="shop.1"), cases)
    result = ws.gates.check("Answer", "shop.1", "prod")
    assert (run.summary.passed, result.passed) == (1, False)
    assert "has recorded or sample" in result.reasons[0]
    assert run.summary.stand_ins == run.regrade().summary.stand_ins == 2
    assert "answered for 'ask'" in run.explain("b").suggestion
    ws.gates.set("Answer", "prod", oe.Gate("answers", min_pass_pct=50, allow_dry=True))
    assert ws.gates.check("Answer", "shop.1", "prod")


def test_a_search_for_a_workflows_prompt_is_refused_with_the_way_out(ws):
    run = ws.evaluate(
        "builds", oe.Workflow("Build", task_queue="shop-builds", version="shop.1"), [oe.Case(None, "new")]
    )
    with pytest.raises(oe.Error, match="Evaluate the function that calls its model"):
        ws.improve(run, param="prompt", model="stand-in/large", budget_usd=1)


def test_a_deployment_version_that_does_not_exist_is_named(ws, monkeypatch):
    monkeypatch.setattr(following, "_NEW_VERSION_SECONDS", 0)
    with pytest.raises(oe.Error, match=r"shop[.:]9"):
        ws.execute(oe.Workflow("Build", task_queue="shop-builds", version="shop.9"), None, live=True)


def test_each_way_of_getting_stuck_gives_its_real_cause(engine):
    causes = {
        "bug": "KeyError: 'total'",
        "child's bug": "Child workflow 'Errand': KeyError: 'total'",
        "fail": "would retry for ever: KeyError: 'no such sku'",
        "fail locally": "would retry for ever: KeyError: 'no such sku'",
        "lost activity": "No worker is polling task queue 'shop-nowhere'",
        7: "Expected value to be str",
    }
    for trace, cause in zip(
        traces(engine, from_a_class("Errand"), causes, live=True), causes.values(), strict=True
    ):
        assert trace.status == "failed"
        assert cause in trace.error
        assert status_on_server(engine, trace.workflow_id).close_time is not None


def test_a_queue_without_a_worker_is_refused(engine, monkeypatch):
    monkeypatch.setattr(checks, "NO_POLLER_SECONDS", 0)
    with pytest.raises(oe.Error, match="No worker is polling task queue 'shpo'"):
        traces(engine, oe.Workflow("Refund", task_queue="shpo"), [], live=True)


def test_a_worker_that_has_stopped_but_is_still_listed_is_noticed(engine, monkeypatch):
    monkeypatch.setattr(watchdog, "NO_POLLER_SECONDS", 0)
    monkeypatch.setattr(watchdog, "_SILENCE_SECONDS", 1)

    async def lose_the_worker():
        client, queue = (await engine.connect()).client, uuid.uuid4().hex
        async with Worker(
            client, task_queue=queue, workflows=[shop.Errand], workflow_runner=UnsandboxedWorkflowRunner()
        ):
            executor = await engine.prepare(oe.Workflow("Errand", task_queue=queue), Options(live=True))
        await executor.execute(uuid.uuid4().hex, "a", ())

    with pytest.raises(Halt, match="No worker is polling"):
        background.wait(lose_the_worker())


@pytest.mark.parametrize(("queue", "live"), [("shop", False), ("shop-plain", True)])
def test_an_unknown_type_is_named(engine, queue, live):
    with pytest.raises(oe.Error, match="has no workflow 'Refnud'"):
        traces(engine, oe.Workflow("Refnud", task_queue=queue), ["a"], live=live)


def test_a_timeout_says_what_was_awaited_and_stops_the_whole_family(engine, monkeypatch):
    start = following.Follower._start

    async def start_and_let_it_hang(*arguments):
        """The timeout counts from the start's return, so a slow machine cannot reach it too early."""
        handle = await start(*arguments)
        while True:
            described = (await handle.describe()).raw_description
            if any(each.HasField("last_started_time") for each in described.pending_activities) or any(
                each.run_id for each in described.pending_children
            ):
                return handle
            await asyncio.sleep(0.05)

    monkeypatch.setattr(following.Follower, "_start", start_and_let_it_hang)
    monkeypatch.setattr(following, "_SERVER_MARGIN", timedelta(minutes=5))
    hung, parent = traces(engine, from_a_class("Errand"), ["hang", "abandon"], live=True, timeout=0.1)
    assert (hung.status, hung.error) == (
        "timed_out",
        "Timed out after 0.1 s. Activity 'misbehave' was still running.",
    )
    [child] = status_on_server(engine, parent.workflow_id).raw_description.pending_children
    assert status_on_server(engine, child.workflow_id).status.name == "TERMINATED"


@pytest.mark.parametrize(
    ("errand", "live", "outcome"),
    [("mail and wait", True, "outcome unknown"), ("mail and wait", False, None), ("wait", True, None)],
)
def test_a_cancelled_row_is_stopped_and_runs_again_only_if_it_did_nothing(
    engine, errand, live, outcome, monkeypatch
):
    monkeypatch.setattr(following, "_LEFT_WAITING_SECONDS", 3600)
    target, workflow_id = on_its_worker("Errand", samples=SAMPLES), uuid.uuid4().hex
    executor = background.wait(engine.prepare(target, Options(live=live)))
    row = background.start(executor.execute(workflow_id, errand, ()))

    def is_waiting():
        try:
            described = status_on_server(engine, workflow_id)
        except Exception:
            return False
        return not described.raw_description.HasField("pending_workflow_task")

    until(is_waiting)
    row.cancel()
    until(lambda: status_on_server(engine, workflow_id).status.name == "TERMINATED")
    recovered = background.wait(executor.recover(workflow_id))
    assert (recovered and recovered.error[:15]) == outcome
    assert recovered is None or recovered.may_have_written is True


def test_an_execution_that_closed_by_itself_is_recovered_and_a_forgotten_one_is_unknown(engine):
    before = datetime.now(UTC)
    [trace] = traces(engine, on_its_worker("Errand"), ["four"], live=True)
    assert (before <= trace.started_at <= datetime.now(UTC), trace.may_have_written) == (True, None)
    executor = background.wait(engine.prepare(on_its_worker("Errand"), Options(live=True)))
    assert background.wait(executor.recover(trace.workflow_id)) == trace
    forgotten = background.wait(executor.recover("forgotten"))
    assert (forgotten.error[:15], forgotten.may_have_written) == ("outcome unknown", True)


def test_an_input_past_the_limit_is_an_error_that_names_it(engine):
    [trace] = traces(engine, on_its_worker("Errand"), ["x" * 3_000_000], live=True)
    assert "limit of 2 MiB" in trace.error


def test_five_megabytes_pass_on_a_cluster_with_a_shared_folder(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCEVAL_PAYLOADS", str(tmp_path / "shared"))
    assert traces(engine, from_a_class("Errand"), ["x" * 5_000_000])[0].output == 5_000_000


def test_five_megabytes_pass_on_the_embedded_server(embedded_ws):
    execution = embedded_ws.execute(from_a_class("Errand"), "x" * 5_000_000)
    assert (execution.output, embedded_ws.execution(execution.workflow_id).input) == (
        5_000_000,
        execution.input,
    )


def test_a_class_that_is_defined_again_takes_effect_and_changes_the_fingerprint(ws, monkeypatch):
    cell = types.ModuleType("a_notebook")
    monkeypatch.setitem(sys.modules, "a_notebook", cell)
    source = """
from temporalio import workflow
@workflow.defn
class Greet:
    @workflow.run
    async def run(self, name: str) -> str:
        return "{} " + name
"""
    exec(source.format("Hello"), vars(cell))
    greet = oe.Workflow(cell.Greet)
    first = ws.evaluate("greetings", greet, [oe.Case("Ada", "Hi Ada")])
    exec(source.format("Hi"), vars(cell))
    assert [run.rows.actual_output[0] for run in (first, first.again())] == ["Hello Ada", "Hi Ada"]
    assert greet.refreshed().fingerprint != greet.fingerprint
    assert oe.Workflow.from_spec(greet.spec()) == greet


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["Refund"], {}, "give task_queue="),
        ([int], {}, "not a Temporal workflow"),
        (["Refund"], {"task_queue": "q", "version": "7"}, "deployment.build_id"),
        (["Refund"], {"task_queue": "q", "activities": [shop.pay]}, "one or the other"),
        (["Refund"], {"task_queue": "q", "samples": {"pay": {1}}}, "not JSON"),
    ],
)
def test_settings_that_cannot_work_are_refused(arguments, settings, cause):
    with pytest.raises(oe.Error, match=cause):
        oe.Workflow(*arguments, **settings)


@workflow.defn(versioning_behavior=VersioningBehavior.PINNED)
class Fresh:
    @workflow.run
    async def run(self) -> str:
        return "served"


def test_a_version_can_be_pinned_as_soon_as_its_worker_starts(engine):
    async def execute():
        deployment = WorkerDeploymentConfig(WorkerDeploymentVersion("fresh", "1"), use_worker_versioning=True)
        async with Worker(
            (await engine.connect()).client,
            task_queue="fresh",
            workflows=[Fresh],
            workflow_runner=UnsandboxedWorkflowRunner(),
            deployment_config=deployment,
        ):
            target = oe.Workflow("Fresh", task_queue="fresh", version="fresh.1")
            executor = await engine.prepare(target, Options(live=True))
            return await executor.execute(uuid.uuid4().hex, None, ())

    assert background.wait(execute()).output == "served"
