import asyncio
import threading
import time
from datetime import UTC, datetime

import pytest
from msgspec import structs

from orceval_nb.core import background
from orceval_nb.core.errors import Error
from orceval_nb.targets import Call, Code, Flow, Loop, tool
from orceval_nb.temporal.flows import executor
from orceval_nb.temporal.flows.history import fetch_flow_history
from orceval_nb.temporal.server.connection import Connection
from tests.temporal.flows import flow_rows
from tests.temporal.flows.flow_rows import executor_of, new_id, server_status
from tests.waiting import until

connection, run = flow_rows.connection, flow_rows.run


class Hang:
    def __init__(self):
        self.entered, self.release = threading.Event(), threading.Event()

    def __call__(self, input=None):
        self.entered.set()
        self.release.wait(120)


@pytest.fixture
def hang():
    hang = Hang()
    yield hang
    hang.release.set()


@pytest.fixture
def with_storage(temporal_address, tmp_path):
    return background.wait(Connection.to_embedded(temporal_address, "http://127.0.0.1", tmp_path))


def interrupted(connection, executor, hang):
    workflow_id = new_id()
    row = background.start(executor.execute(workflow_id, "hi", ()))
    assert hang.entered.wait(60)
    row.cancel()
    until(lambda: server_status(connection, workflow_id) == "TERMINATED")
    return workflow_id


@pytest.mark.parametrize("last", [len, lambda _: 1 / 0])
def test_history_gives_the_same_trace(connection, run, last):
    before = datetime.now(UTC)
    trace = run([Call("a", lambda: "written"), Code("b", last)], {"n": 1}, live=True)
    again = background.wait(fetch_flow_history(connection, trace.workflow_id)).trace
    assert before <= again.started_at <= datetime.now(UTC)
    assert structs.replace(trace, overhead_ms=again.overhead_ms, started_at=again.started_at) == again
    assert again.may_have_written is None


def test_a_hung_row_times_out_is_closed_and_frees_its_slot(connection, hang):
    ran = []
    step = Code("a", lambda input: hang() if input == "hang" else ran.append(input))
    with executor_of(connection, step, timeout=1, concurrency=1) as executor:
        hung, _ = (background.wait(executor.execute(new_id(), text, ())) for text in ("hang", "fine"))
    assert (hung.status, hung.error) == (
        "timed_out",
        "Step 'a': timed out, at the row's timeout of 1 s of work.",
    )
    assert server_status(connection, hung.workflow_id) != "RUNNING"
    assert until(lambda: ran) == ["fine"]


def test_the_timeout_covers_all_steps_together(run):
    trace = run(Loop("each", "{{input}}", [Code("nap", lambda _: time.sleep(0.1))]), [0] * 50, timeout=0.35)
    assert trace.status == "timed_out"
    assert len(trace.passes_of("nap")) <= 4


def test_a_cancelled_row_is_stopped_and_goes_no_further(connection, hang):
    later = []
    with executor_of(connection, [Code("a", hang), Code("b", later.append)]) as executor:
        workflow_id = interrupted(connection, executor, hang)
        hang.release.set()
        assert background.wait(executor.recover(workflow_id)) is None
    assert later == []


def test_work_is_not_repeated_when_temporal_replays_it(connection, hang):
    paid, handle = [], connection.client.get_workflow_handle(new_id())
    steps = [Code("a", lambda _: paid.append("a")), Code("b", lambda _: [paid.append("b"), hang()])]
    with executor_of(connection, steps) as executor:
        row = background.start(executor.execute(handle.id, "hi", ()))
        assert hang.entered.wait(60)
        # An event that arrives during the last workflow task makes the server reject that task.
        background.wait(handle.signal("anything"))
        hang.release.set()
        assert (row.result().status, paid) == ("completed", ["a", "b"])
    events = background.wait(handle.fetch_history()).events
    assert any(event.HasField("workflow_task_failed_event_attributes") for event in events)
    assert server_status(connection, handle.id) == "COMPLETED"


@pytest.mark.parametrize(("how", "status"), [("terminate", "terminated"), ("cancel", "canceled")])
def test_a_row_that_is_stopped_in_its_last_step_ends_as_its_history_does(connection, hang, how, status):
    handle = connection.client.get_workflow_handle(new_id())
    with executor_of(connection, Code("a", hang)) as executor:
        row = background.start(executor.execute(handle.id, "hi", ()))
        assert hang.entered.wait(60)
        background.wait(getattr(handle, how)())
        hang.release.set()
        assert (row.result().status, server_status(connection, handle.id)) == (status, status.upper())


def test_a_live_row_that_someone_terminates_begins_no_further_step(connection, hang):
    later = []
    with executor_of(connection, [Code("a", hang), Code("b", later.append)], live=True) as live:
        row = background.start(live.execute(workflow_id := new_id(), "hi", ()))
        assert hang.entered.wait(60)
        background.wait(connection.stop(workflow_id, "By hand."))
        assert row.result().status == "terminated"
        hang.release.set()
    assert later == []


def test_recover_gives_the_trace_of_a_row_that_closed_by_itself(connection):
    with executor_of(connection, len) as executor:
        trace = background.wait(executor.execute(new_id(), "abc", ()))
        assert background.wait(executor.recover(trace.workflow_id)).output == 3


@pytest.mark.parametrize("during", ["the write", "a later step"])
def test_recover_never_repeats_a_row_that_may_have_written(connection, hang, during):
    steps = [Call("a", hang)] if during == "the write" else [Call("a", lambda: 1), Code("b", hang)]
    with executor_of(connection, steps, live=True) as executor:
        trace = background.wait(executor.recover(interrupted(connection, executor, hang)))
    assert (trace.status, trace.input, trace.error[:15]) == ("failed", "hi", "outcome unknown")
    assert (trace.may_have_written, trace.started_at.tzinfo) == (True, UTC)


@pytest.mark.parametrize(("readonly", "written"), [(False, True), (True, None)])
def test_a_row_that_someone_terminates_says_whether_it_may_have_written(connection, hang, readonly, written):
    with executor_of(connection, Call("a", tool(hang, readonly=readonly)), live=True) as executor:
        row = background.start(executor.execute(workflow_id := new_id(), "hi", ()))
        assert hang.entered.wait(60)
        background.wait(connection.stop(workflow_id, "By hand."))
        assert (row.result().status, row.result().may_have_written) == ("terminated", written)


@pytest.mark.parametrize("readonly", [False, True])
def test_the_words_of_a_tools_error_do_not_make_a_write_unknown(run, readonly):
    def look_up():
        raise RuntimeError("lookup outcome unknown")

    trace = run(Call("a", tool(look_up, readonly=readonly)), live=True)
    assert (trace.error.endswith("lookup outcome unknown"), trace.may_have_written) == (True, None)


@pytest.mark.parametrize("idempotent", [False, True])
def test_recover_repeats_a_live_row_that_did_nothing_unsafe(connection, hang, idempotent):
    steps = (
        [Call("a", tool(hang, idempotent=True))] if idempotent else [Code("a", hang), Call("b", lambda: 1)]
    )
    with executor_of(connection, steps, live=True) as executor:
        assert background.wait(executor.recover(interrupted(connection, executor, hang))) is None


def test_without_a_history_only_a_row_that_cannot_write_is_repeated(connection):
    with executor_of(connection, Call("a", lambda: 1), live=True) as executor:
        trace = background.wait(executor.recover(new_id()))
    assert (trace.error[:15], trace.may_have_written, trace.started_at) == ("outcome unknown", True, None)
    with executor_of(connection, Call("a", lambda: 1)) as executor:
        assert background.wait(executor.recover(new_id())) is None


def test_a_function_that_is_gone_is_refused_by_name(run):
    spec = Flow("flow", [Code("a", lambda _: 1)]).spec()
    spec["steps"][0]["fn"]["qualname"] = "vanished"
    with pytest.raises(Error, match="Step 'a': The function 'vanished' is not defined"):
        run(Flow.from_spec(spec))


def test_5_mb_pass_through_code_and_tools_with_storage(with_storage):
    steps = [
        Code("a", lambda input: input + "a"),
        Call("b", lambda text: text + "b", {"text": "{{steps.a}}"}),
    ]
    big = "x" * 5_000_000
    assert flow_rows.execute(with_storage, steps, big, live=True).output == big + "ab"
    failed = flow_rows.execute(with_storage, [steps[0], Code("b", lambda _: 1 / 0)], big)
    assert ("ZeroDivisionError" in failed.error, failed.steps[0].output) == (True, big + "a")


def test_many_middling_results_do_not_overflow_one_request(with_storage):
    loop = Loop(
        "each", "{{input}}", [Code("big", lambda _: "x" * 100_000), Code("size", lambda i, s: len(s["big"]))]
    )
    assert flow_rows.execute(with_storage, loop, [0] * 50).output == [100_000] * 50


@pytest.mark.parametrize(
    ("steps", "size", "what"),
    [
        ([Code("a", len)], 3_000_000, "The input is 3.0 MB"),
        ([Code("a", lambda _: "x" * 3_000_000)], 1, "Step 'a': Its result is 3.0 MB"),
        (
            [Code("a", str), Code("b", str), Code("c", lambda i, s: 1)],
            1_500_000,
            "The record of this row's steps",
        ),
        (
            [Call("a", lambda x: 1, {"x": "{{input}}{{input}}"})],
            1_500_000,
            "Step 'a': tool 'lambda': Its call",
        ),
    ],
)
def test_without_storage_a_large_value_is_an_error_that_names_the_limit(run, steps, size, what):
    trace = run(steps, "x" * size, live=True)
    assert trace.error.startswith(what)
    assert "2 MiB" in trace.error


def test_storage_that_cannot_be_written_is_an_error_and_not_a_hang(temporal_address, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "_CHECK_SECONDS", 0.2)
    (tmp_path / "file").touch()
    broken = background.wait(Connection.to_embedded(temporal_address, "http://127.0.0.1", tmp_path / "file"))
    loop = Loop("each", "{{input}}", [Code("a", lambda _: "x" * 100_000)])
    assert "File exists" in flow_rows.execute(broken, loop, [1, 2]).error
    assert "File exists" in flow_rows.execute(broken, lambda _: "x" * 200_000).error


@pytest.mark.parametrize("size", [1, 300_000])
def test_every_history_is_closed_with_its_rows_result_once_the_executor_is(with_storage, size):
    async def execute_all(executor):
        return await asyncio.gather(*(executor.execute(new_id(), "x" * size + str(n), ()) for n in range(12)))

    with executor_of(with_storage, lambda text: text.upper()) as executor:
        traces = background.wait(execute_all(executor))
    histories = [background.wait(fetch_flow_history(with_storage, each.workflow_id)) for each in traces]
    expected = [("completed", "X" * size + str(n)) for n in range(12)]
    assert [(each.status, each.output) for each in traces] == expected
    assert [(each.trace.status, each.trace.output) for each in histories] == expected


def test_a_history_is_not_read_without_the_files_of_its_large_values(with_storage, connection):
    trace = flow_rows.execute(with_storage, lambda _: "x" * 200_000)
    with pytest.raises(Error, match="kept in its workspace"):
        background.wait(fetch_flow_history(connection, trace.workflow_id))


def test_a_history_with_values_in_the_sdks_storage_is_read(with_storage):
    with_storage.flow_client = with_storage.client  # As 0.1.0 wrote them.
    trace = flow_rows.execute(with_storage, lambda text: text.upper(), "x" * 200_000)
    assert background.wait(fetch_flow_history(with_storage, trace.workflow_id)).trace.output == "X" * 200_000
