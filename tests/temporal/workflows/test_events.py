"""Signals and updates that a case sends to its workflow."""

import uuid
from contextlib import suppress

import pytest
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import orceval_nb as oe
from orceval_nb.core import background
from orceval_nb.core.trace import Usage
from orceval_nb.temporal.engine import Engine
from orceval_nb.temporal.executor import Options
from orceval_nb.temporal.workflows import following, plugin
from tests.temporal.workflows import desk
from tests.waiting import until

YES, NO = ({"signal": "decide", "args": [approved]} for approved in (True, False))
ADD = {"update": "add", "args": [5]}
QUEUE = "desk"


@pytest.fixture(scope="module")
def client(temporal_address):
    """A client, with a worker that has no plugin."""

    async def serve():
        client = await Client.connect(temporal_address)
        worker = Worker(
            client,
            task_queue=QUEUE,
            workflows=[desk.Approval],
            activities=desk.ACTIVITIES,
            workflow_runner=UnsandboxedWorkflowRunner(),
            build_id="1",
        )
        return client, await worker.__aenter__()

    client, worker = background.wait(serve())
    yield client
    background.wait(worker.shutdown())


@pytest.fixture(autouse=True)
def _nothing_paid():
    desk.paid.clear()


def approval(defined=desk.Approval, **settings):
    return oe.Workflow(defined, activities=desk.ACTIVITIES, readonly=["look_up"], **settings)


def errors(run):
    return dict(zip(run.rows.case_id, run.rows.error.fillna(""), strict=True))


def test_events_go_in_order_once_nothing_is_pending_and_handlers_are_held_dry(ws):
    totals = [oe.Equals(35, step="add"), oe.Equals(True, step="verdict")]
    events = [ADD, {"signal": "tip"}, {"update": "verdict"}, YES]
    cases = [
        oe.Case(
            "A", "sample", id="all", events=events, metrics=totals, expected_calls=["look_up", *["pay"] * 3]
        ),
        oe.Case("patient", "refused", events=[NO]),
        oe.Case("A", "sample", events=[NO]),
    ]
    run = ws.evaluate("e", approval(samples={"pay": "sample"}), cases)
    assert (run.rows.status.tolist(), desk.paid) == (["pass", "pass", "fail"], [])
    execution = run.execution("all")
    assert [step.name for step in execution.steps] == ["look_up", "add", "pay", "pay", "verdict", "pay"]
    assert execution.to_case().events == events
    unanswered = ws.execute(approval(), "A", events=[ADD, NO])
    assert ("'pay' is not readonly" in unanswered.error, desk.paid) == (True, [])


def test_an_event_that_did_not_take_effect_is_never_a_pass(ws):
    faults = {
        "no handler for the signal 'decid' (event 1). It takes a signal ('decide'": [{"signal": "decid"}, NO],
        "no handler for the update 'decide'": [{"update": "decide"}, NO],
        "rejected or failed the update 'add' (event 1): ValueError: not positive": [ADD | {"args": [0]}, NO],
        "rejected or failed the update 'add' (event 1): over the limit": [ADD | {"args": [500]}, NO],
        "says that the update 'add' (event 1) fails, but it succeeded": [ADD | {"fails": True}, NO],
        "ended before it got the signal 'decide' (event 2)": [NO, YES],
        "signal 'note' was dropped": [{"signal": "note", "args": [3]}, NO],
    }
    cases = [oe.Case("A", "refused", id=fault, events=events) for fault, events in faults.items()]
    cases.append(oe.Case("A", "refused", id="meant", events=[ADD | {"args": [0], "fails": True}, NO]))
    run = ws.evaluate("e", approval(samples={"pay": "sample"}), cases)
    assert run.rows.status.tolist() == [*["error"] * len(faults), "pass"]
    assert [error for fault, error in errors(run).items() if fault not in error] == [""]


def test_the_plugin_sees_a_signal_that_its_worker_drops_in_a_live_run(ws, client):
    async def serve():
        settings = {"workflow_runner": UnsandboxedWorkflowRunner(), "plugins": [oe.Plugin()], "build_id": "1"}
        return await Worker(
            client,
            task_queue="guarded desk",
            workflows=[desk.Approval],
            activities=desk.ACTIVITIES,
            **settings,
        ).__aenter__()

    worker, events = background.wait(serve()), [{"signal": "note", "args": [3]}, YES]
    try:
        seen = ws.execute(oe.Workflow("Approval", task_queue="guarded desk"), "A", live=True, events=events)
    finally:
        background.wait(worker.shutdown())
    assert ("'note' was dropped" in seen.error, desk.paid) == (True, [])


def test_an_approval_from_a_worker_replays_dry_and_fails_when_its_logic_is_broken(ws, client):
    async def approve():
        handle = await client.start_workflow("Approval", "A", id=uuid.uuid4().hex, task_queue=QUEUE)
        with suppress(WorkflowUpdateFailedError):
            await handle.execute_update("add", 500)
        await handle.signal("decide", True)
        await handle.result()
        return handle.id

    case = ws.execution(background.wait(approve())).to_case()
    assert (case.events, case.expected) == ([{"update": "add", "args": [500], "fails": True}, YES], "paid A")
    assert ws.evaluate("e", approval(), [case]).summary.passed == 1
    assert ws.evaluate("e", approval(desk.BrokenApproval), [case]).summary.failed == 1
    assert desk.paid == ["A"]
    assert ws.evaluate("e", oe.Workflow("Approval", task_queue=QUEUE), [case], live=True).summary.passed == 1


def test_events_follow_continue_as_new_and_a_childs_own_signal_is_not_captured(ws):
    events = [{"signal": "hear", "args": [word]} for word in ("a", "child", "b", "end")]
    seen = ws.execute(oe.Workflow(desk.Relay, workflows=[desk.Echo]), [], events=events)
    assert seen.output == ["a", "child", "b", "B"]
    assert ws.execution(seen.workflow_id).to_case().events == events


def test_a_workflow_left_waiting_says_what_for_and_one_that_sleeps_is_left_alone(ws, monkeypatch):
    monkeypatch.setattr(following, "_LEFT_WAITING_SECONDS", 0)
    cases = [oe.Case("A", id="none"), oe.Case("patient", id="timer", events=[{"update": "verdict"}])]
    waiting = ws.evaluate("e", approval(), cases, [oe.Equals("refused")], timeout=3600, wait=False)
    naps = [oe.Case(2, "rested", id="short"), oe.Case(7200, "rested", id="long")]
    assert errors(ws.evaluate("naps", oe.Workflow(desk.Nap), naps, timeout=3600)) == {
        "short": "",
        "long": "Stopped, since it could not finish in 3600 s. It was waiting for a timer of 7200 s. "
        "Timers take their real time, which counts towards timeout=.",
    }
    waiting.wait()
    assert "waiting for a signal ('decide', 'note' and 'tip') or an update ('add'" in errors(waiting)["none"]
    assert "or a timer of 86400 s. The update 'verdict' had not returned" in errors(waiting)["timer"]


def test_a_live_workflow_that_has_reached_out_waits_to_be_called_back(ws, client, monkeypatch):
    monkeypatch.setattr(following, "_LEFT_WAITING_SECONDS", 0)
    monkeypatch.setattr(following, "_LIVE_SHARE_OF_TIMEOUT", 0)
    asked, has_reached_out = [], following.Follower._has_reached_out

    async def call_back_once_asked(self, workflow_id):
        if answer := await has_reached_out(self, workflow_id):
            await client.get_workflow_handle(workflow_id).signal("decide", False)
        asked.append(answer)
        return answer

    monkeypatch.setattr(following.Follower, "_has_reached_out", call_back_once_asked)
    target = oe.Workflow("Approval", task_queue=QUEUE)
    assert ws.execute(target, "A", live=True).output == "refused"
    assert "waiting for a signal" in ws.execute(target.changed(readonly=["look_up"]), "A", live=True).error
    assert asked == [True, False]


def test_a_write_that_a_handler_began_is_not_repeated_by_a_resume_or_a_retry(ws):
    case = oe.Case("A", "refused", events=[{"update": "hang"}, NO])
    run = ws.evaluate("e", approval(), [case], live=True, wait=False)
    until(lambda: desk.paid)
    run.cancel()
    run.resume()
    assert run.rows.error[0].startswith("outcome unknown")
    assert run.retry_errors().rows.error[0].startswith("outcome unknown")
    assert desk.paid == ["locally"]


def test_an_execution_that_ended_without_its_events_while_nobody_watched_does_not_count(
    tmp_path, temporal_address, client
):
    async def recovered():
        engine, ids = Engine(tmp_path, temporal_address), [uuid.uuid4().hex for _ in range(2)]
        await client.execute_workflow("Approval", "hasty", id=ids[0], task_queue=QUEUE)
        await client.execute_workflow(
            "Approval", "A", id=ids[1], task_queue=QUEUE, start_signal="decide", start_signal_args=[False]
        )
        target = oe.Workflow("Approval", task_queue=QUEUE, readonly=["look_up"])
        executor = await engine.prepare(target, Options(live=True))
        try:
            quiet = await executor.recover(ids[1], [NO | {"quiet": True}])
            return [*[await executor.recover(each, [NO]) for each in ids], quiet]
        finally:
            await engine.close()

    expired, decided, quiet = background.wait(recovered())
    assert (expired, decided.output, quiet.output) == (None, "refused", "refused")


def test_only_a_workflow_takes_events(ws):
    def answer(input):
        desk.paid.append(input)

    for target in (answer, oe.Conversation(answer)):
        with pytest.raises(oe.Error, match="Case 'c': It has events, which only"):
            ws.evaluate("e", target, [oe.Case("A", 1), oe.Case("A", 1, id="c", events=[YES])])
    assert desk.paid == []


def test_edited_events_are_an_edited_test(ws):
    case = oe.Case("A", "refused", id="c", events=[NO])
    same = oe.Case("B", "refused", events=[NO])
    before = ws.evaluate("e", approval(samples={"pay": "sample"}), [case, same])
    after = ws.evaluate("e", before.target, [case.changed(events=[YES]), same])
    diff = after.compare(before)
    assert (after.summary.failed, len(diff.regressed)) == (1, 0)
    assert diff.cases.set_index("case_id").edited["c"] == "input"
    with pytest.raises(oe.Error, match="have another input"):
        before.regrade(dataset=[case.changed(events=[YES]), same])


def test_without_the_plugin_a_signal_that_shows_no_effect_passes_only_if_marked_quiet(ws, client):
    note = {"signal": "note", "args": [3]}
    scripts = [[note, NO], [NO], [note | {"quiet": True}, NO]]
    cases = [oe.Case("A", "refused", events=events) for events in scripts]
    run = ws.evaluate("e", oe.Workflow("Approval", task_queue=QUEUE), cases, live=True)
    assert run.rows.status.tolist() == ["error", "pass", "pass"]
    assert "Nothing shows that the signal 'note' reached its handler" in run.rows.error[0]


def test_an_older_plugin_is_not_trusted_to_see_a_dropped_signal(ws, client, monkeypatch):
    async def serve():
        settings = {"workflow_runner": UnsandboxedWorkflowRunner(), "plugins": [oe.Plugin()], "build_id": "1"}
        own = {"task_queue": uuid.uuid4().hex, "workflows": [desk.Approval], "activities": desk.ACTIVITIES}
        return await Worker(client, **own, **settings).__aenter__()

    monkeypatch.setattr(plugin, "REVISION", 1)
    worker = background.wait(serve())
    events = [{"signal": "note", "args": [3]}, NO]
    execution = ws.execute(
        oe.Workflow("Approval", task_queue=worker.task_queue), "A", live=True, events=events
    )
    background.wait(worker.shutdown())
    assert "Nothing shows that the signal 'note' reached its handler" in execution.error


def test_a_row_that_is_cut_off_on_its_own_worker_keeps_what_was_held_for_it(ws, client):
    cases = [oe.Case("A", "refused", events=[NO]), oe.Case("A", "refused")]

    @oe.evaluator
    def dear(output):
        return oe.Verdict("pass", usage=Usage(cost_usd=2))

    target = oe.Workflow("Approval", task_queue=QUEUE)
    run = ws.evaluate(
        "e", target, cases, [dear], live=True, concurrency=1, budget_usd=9, timeout=3600, wait=False
    )
    until(lambda: run.reserved_usd)  # The second row waits for a signal that never comes.
    run.cancel()
    assert (run.wait().spent_usd, run.reserved_usd) == (2, 2)
