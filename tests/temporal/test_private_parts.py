"""One test for each private part of Temporal's SDK and server that we touch."""

import asyncio
import inspect
import logging
import mmap
import uuid
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio import activity, workflow
from temporalio.bridge.proto.workflow_commands import WorkflowCommand
from temporalio.worker import StartLocalActivityInput, UnsandboxedWorkflowRunner, Worker

from orceval_nb.core import background
from orceval_nb.temporal.history.events import read_run
from orceval_nb.temporal.history.spans import Spans
from orceval_nb.temporal.server import embedded
from orceval_nb.temporal.server.binary import temporal_binary
from orceval_nb.temporal.server.connection import Connection
from orceval_nb.temporal.workflows import commands, private_worker
from tests.waiting import until

SOON = {"start_to_close_timeout": timedelta(minutes=2)}


@activity.defn(name="flaky")
async def fail_once() -> None:
    if activity.info().attempt == 1:
        raise ValueError("once")


@workflow.defn(name="Probing", sandboxed=False)
class Probe:
    @workflow.run
    async def run(self, what: str) -> object:
        match what:
            case "runtime":
                runtime = workflow._Runtime.current()
                runtime.workflow_get_external_workflow_handle = lambda id, *, run_id: f"replaced {id}"
                return [
                    workflow.get_external_workflow_handle("a"),
                    workflow.get_external_workflow_handle_for(Probe.run, "b"),
                ]
            case "local":
                return await workflow.execute_local_activity(fail_once, activity_id="mine", **SOON)
            case "bug":
                raise KeyError("a bug")
        return None


@pytest.fixture(scope="module")
def client(temporal_address):
    return background.wait(Connection.to_cluster(temporal_address)).client


def probe_worker(client, queue, runner=None):
    runner = runner or UnsandboxedWorkflowRunner()
    return Worker(
        client,
        task_queue=queue,
        workflows=[Probe],
        activities=[fail_once],
        unsandboxed_workflow_runner=runner,
        build_id="probe",
    )


def probed(client, what, runner=None):
    async def execute():
        async with probe_worker(client, queue := uuid.uuid4().hex, runner):
            handle = await client.start_workflow("Probing", what, id=queue, task_queue=queue)
            while not (await handle.describe()).close_time:
                assert (await handle.describe()).raw_description.pending_workflow_task.attempt < 2, what
                await asyncio.sleep(0.03)
            return await handle.result(), (await handle.fetch_history()).events

    return background.wait(execute())


def test_a_workflow_class_keeps_its_definition_in_an_attribute():
    """For targets/workflow.py, targets/kinds.py and workflows/plugin.py."""
    definition = vars(Probe)["__temporal_workflow_definition"]
    assert (definition.name, definition.run_fn, definition.sandboxed) == ("Probing", Probe.run, False)


def test_an_activity_keeps_its_definition_in_an_attribute():
    """For targets/workflow.py and workflows/plugin.py."""
    assert vars(fail_once)["__temporal_activity_definition"].name == "flaky"


def test_a_runner_is_given_the_same_definition(client):
    """For workflows/plugin.py, which runs a guarded type by putting the real definition in its place."""
    given = []

    class Watching(UnsandboxedWorkflowRunner):
        def create_instance(self, det):
            given.append(det.defn)
            return super().create_instance(det)

    probed(client, "nothing", Watching())
    assert given[-1] is vars(Probe)["__temporal_workflow_definition"]


def test_a_workflow_gets_its_arguments_and_gives_its_commands_in_the_cores_messages(client):
    """For workflows/commands.py, which takes an argument off, and checks the commands by name."""
    sent = []

    class Watching(UnsandboxedWorkflowRunner):
        def create_instance(self, det):
            clearance = commands.Clearance()
            clearance.objection = lambda command: sent.append(command.WhichOneof("variant"))
            return commands.CheckedInstance(super().create_instance(det), clearance)

    probed(client, "nothing", Watching())
    assert sent == ["complete_workflow_execution"]
    variants = WorkflowCommand.DESCRIPTOR.fields_by_name
    assert set(variants) >= commands._HARMLESS
    assert all(
        field in variants[kind].message_type.fields_by_name for kind, field in commands._NAMED_BY.items()
    )


def test_every_call_to_the_server_goes_through_one_method(client, monkeypatch):
    """For server/throttling.py, which wraps it."""
    seen, call = [], client.service_client._rpc_call

    def watched(**options):
        seen.append((options["rpc"], options["retry"]))
        return call(**options)

    monkeypatch.setattr(client.service_client, "_rpc_call", watched)
    background.wait(client.count_workflows())
    assert seen == [("count_workflow_executions", True)]


def test_handles_to_other_executions_come_from_a_method_that_can_be_replaced(client):
    """For workflows/guard.py, which keeps a dry run from cancelling them."""
    assert probed(client, "runtime")[0] == ["replaced a", "replaced b"]


def test_the_input_of_a_local_activity_needs_only_the_fields_that_we_give():
    """For workflows/guard.py, which builds one to save its records."""
    given = """activity args activity_id schedule_to_close_timeout schedule_to_start_timeout
        start_to_close_timeout retry_policy local_retry_threshold cancellation_type headers summary
        arg_types ret_type"""
    fields = inspect.signature(StartLocalActivityInput).parameters
    required = {name for name, field in fields.items() if field.default is field.empty}
    assert required <= set(given.split()) <= fields.keys()


def test_a_local_activitys_marker_holds_its_name_id_and_attempt(client):
    """For history/events.py."""
    events = probed(client, "local")[1]
    [call] = background.wait(read_run(events, client.data_converter, Spans())).calls
    assert (call.kind, call.name, call.status, call.attempt) == ("local_activity", "flaky", "completed", 2)
    [marker] = [
        each.marker_recorded_event_attributes
        for each in events
        if each.HasField("marker_recorded_event_attributes")
    ]
    assert b'"activity_id":"mine"' in marker.details["data"].payloads[0].data


@pytest.mark.parametrize(
    ("what", "logger"), [("local", "temporalio.activity"), ("bug", "temporalio.worker._workflow_instance")]
)
def test_the_sdk_marks_the_failures_that_it_logs(client, monkeypatch, what, logger):
    """For workflows/private_worker.py, which keeps them out of the notebook."""
    records, queue = [], private_worker._QUEUE_PREFIX + uuid.uuid4().hex
    assert private_worker._should_log in logging.getLogger(logger).filters
    monkeypatch.setattr(logging.getLogger(logger), "filters", [records.append])

    async def execute():
        async with probe_worker(client, queue):
            handle = await client.start_workflow("Probing", what, id=queue, task_queue=queue)
            await asyncio.to_thread(until, lambda: records)
            await Connection(client, None).stop(handle.id, "Done.")

    background.wait(execute())
    assert not private_worker._should_log(records[0])


def test_the_servers_database_lists_executions_by_their_start(tmp_path):
    """For server/embedded.py, which reads the table executions."""
    server = embedded.EmbeddedServer(tmp_path, lambda: False)
    try:
        client = background.wait(Connection.to_embedded(server.join().address, "", server.payloads)).client
        for workflow_id in "bca":
            background.wait(client.start_workflow("Waiting", id=workflow_id, task_queue="nobody's"))
        assert list(dict(server.latest_runs(10))) == ["a", "c", "b"]
    finally:
        server.leave()


def test_the_server_knows_the_options_that_we_set():
    """For server/embedded.py. The server ignores an unknown option, so its program is searched."""
    with (
        Path(temporal_binary()).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as program,
    ):
        assert [name for name in embedded._SETTINGS if program.find(name.encode()) < 0] == []
