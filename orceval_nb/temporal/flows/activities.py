"""The work of a flow's steps: running code and tools, and asking models."""

import asyncio
import functools
import uuid
from collections.abc import Callable, Coroutine
from typing import Any, Final, cast

from msgspec import structs
from temporalio import activity
from temporalio.common import RawValue

from orceval_nb import llm
from orceval_nb.capture.patching import Recording
from orceval_nb.core import blobs, secrets, stalls
from orceval_nb.core.attachments import files_in, labelled
from orceval_nb.core.content import without_payloads
from orceval_nb.core.errors import Error, describe
from orceval_nb.core.model_calls import without_messages
from orceval_nb.core.references import refuse_lost
from orceval_nb.core.values import clip, loads
from orceval_nb.functions import agents
from orceval_nb.functions.lending import Loan
from orceval_nb.llm.paying import paid_by
from orceval_nb.targets import Tool
from orceval_nb.targets.conversation import ChatFlow, SimulatedUser
from orceval_nb.targets.outputs import Outputs
from orceval_nb.targets.permissions import Permit, recorders
from orceval_nb.temporal.flows.announcing import REPEATED, WriteAnnouncer
from orceval_nb.temporal.flows.calling import call_recorded
from orceval_nb.temporal.flows.guarding import guard_for
from orceval_nb.temporal.flows.messages import WRITE_ONCE, ActivityResult, FlowRef, Task, packed, unpacked
from orceval_nb.temporal.flows.prepared import PreparedFlow
from orceval_nb.temporal.flows.replies import model_turn
from orceval_nb.temporal.flows.user import next_message
from orceval_nb.temporal.reserving import RemotePayer
from orceval_nb.temporal.server.payloads import FOLDER_VARIABLE, too_large

_HEARTBEAT_SECONDS: Final = 2
_LONGEST_ERROR: Final = 4000
_MOST_MESSAGE_BYTES: Final = 10_000_000
_STOPPED: Final = ActivityResult(fault="stopped", error="its run was stopped.")

Work = Callable[[PreparedFlow, Task], Coroutine[Any, Any, ActivityResult]]


@activity.defn
async def run_code(task: RawValue, input: RawValue, steps: RawValue) -> RawValue:
    """Call a Code step's function. Large values come apart from the task, so that each is stored once."""

    async def work(prepared: PreparedFlow, task: Task) -> ActivityResult:
        refuse_lost(input.payload.data + steps.payload.data, "The step's input")
        fn, takes_steps, keywords = prepared.code_functions[task.step_id]
        arguments = [loads(input.payload.data)]
        if takes_steps:
            arguments.append(Outputs(*loads(steps.payload.data)))
        offered = task.value or {}
        if isinstance(prepared.flow, ChatFlow):  # The work is a task, and has a context of its own.
            thread = uuid.uuid5(uuid.NAMESPACE_OID, row := str(activity.info().workflow_id))
            offered = {"thread_id": str(thread), **offered}
            fresh = agents.ChatMemory(str(uuid.uuid5(thread, task.step_id)))
            agents.chat_memory.set(agents.chat_memories.get(row, {}).setdefault(task.step_id, fresh))
        named = {name: offered[name] for name in keywords}
        permit = _permit(prepared, task, writes=False)
        if not (info := activity.info()).is_local:
            announcer = WriteAnnouncer()
            if info.attempt > 1 and await announcer.another_wrote():
                return ActivityResult(
                    fault="refused", error=REPEATED, untimed=True, tool_calls=None, wrote=True
                )
            permit.record = announcer.about_to_write
        guard = guard_for(prepared, task, fn, permit)
        with Loan() as loan:
            run = functools.partial(loan.call, fn, *arguments, **named)
            return await call_recorded(prepared, task, run, permit, guard)

    return await _perform(task, work)


@activity.defn
async def ask_model(task: RawValue) -> RawValue:
    """Send a step's messages to its model."""

    async def work(prepared: PreparedFlow, task: Task) -> ActivityResult:
        watch = stalls.Stopwatch()
        with Recording(recorder := llm.recorder(prepared.settings.prices)):
            outcome = await model_turn(prepared, task)
        # The workflow has the messages, and history would otherwise hold them again for every turn.
        calls = [structs.replace(call, messages=None) for call in recorder.close().model_calls]
        return structs.replace(
            outcome, model_calls=calls, held_up_ms=min(watch.stalled * 1000, outcome.work_ms)
        )

    return await _perform(task, work)


@activity.defn
async def ask_user(task: RawValue) -> RawValue:
    """Ask a conversation's simulated user what it says next."""

    async def work(prepared: PreparedFlow, task: Task) -> ActivityResult:
        user, prices = cast(SimulatedUser, cast(ChatFlow, prepared.flow).user), prepared.settings.prices
        with Recording(recorder := llm.recorder(prices)):
            outcome = await next_message(user, task.value, prices)
        calls = [structs.replace(call, messages=None) for call in recorder.close().model_calls]
        return structs.replace(outcome, model_calls=calls)

    return await _perform(task, work)


@activity.defn
async def check_arguments(task: RawValue) -> RawValue:
    """Refuse the arguments that a tool would refuse, without running it."""

    async def work(prepared: PreparedFlow, task: Task) -> ActivityResult:
        _tool(prepared, task).typed(labelled(task.value))
        return ActivityResult()

    return await _perform(task, work)


@activity.defn
async def run_tool(task: RawValue) -> RawValue:
    """Execute a tool that is safe to repeat."""
    return await _perform(task, _execute)


@activity.defn(name=WRITE_ONCE)
async def write_once(task: RawValue) -> RawValue:
    """Execute a tool that must not be repeated."""
    return await _perform(task, _execute)


@activity.defn
async def save_progress() -> None:
    """Do nothing. Scheduling this ends a workflow task, which saves its local activities' results."""


@activity.defn
async def get_ready(flow_ref: RawValue) -> str | None:
    """Why this worker cannot serve a flow, if it cannot."""
    try:
        received = PreparedFlow.named(unpacked(flow_ref, FlowRef))
        if bool(received.settings.payload_limit) == bool(activity.client().data_converter.external_storage):
            raise Error(f"{FOLDER_VARIABLE} must be set for both the run and its workers, or for neither.")
        await received.get_ready()
    except Error as refusal:
        return secrets.scrub(str(refusal))
    return None


ACTIVITIES: Final[list[Callable[..., Any]]] = [
    run_code,
    ask_model,
    ask_user,
    check_arguments,
    run_tool,
    write_once,
    save_progress,
    get_ready,
]


def _tool(prepared: PreparedFlow, task: Task) -> Tool:
    return next(tool for tool in prepared.places[task.step_id].step.used_tools() if tool.name == task.tool)


async def _execute(prepared: PreparedFlow, task: Task) -> ActivityResult:
    tool = _tool(prepared, task)
    # Files are validated as text, and then lent in the form that their parameters ask for.
    fn, arguments = tool.function.resolve(), tool.typed(labelled(task.value))
    arguments |= {name: value for name, value in task.value.items() if any(files_in(value))}
    permit = _permit(prepared, task, writes=not tool.readonly)
    if not (tool.readonly or tool.idempotent):
        await asyncio.to_thread(permit.record)
    guard = guard_for(prepared, task, fn, permit) if tool.readonly else None
    with Loan() as loan:
        return await call_recorded(prepared, task, lambda: loan.call(fn, **arguments), permit, guard)


def _permit(prepared: PreparedFlow, task: Task, *, writes: bool) -> Permit:
    info = activity.info()

    def on_a_worker() -> None:
        if info.activity_type != WRITE_ONCE:
            raise Error(
                "On an `orceval worker` only a Code step, a Call step or an Agent's tool may write, since "
                "nothing else is on record before it starts. Use one of those, or run with no worker."
            )

    # A single execution has no recorder, and nothing repeats it.
    record = on_a_worker if task.flow_ref.content else recorders.get(str(info.workflow_id), lambda: None)
    return Permit(writes=writes, live=prepared.settings.live, record=record)


async def _perform(raw: RawValue, work: Work) -> RawValue:
    task = unpacked(raw, Task)
    prepared = PreparedFlow.named(task.flow_ref)
    if task.flow_ref.content:
        attempt = _attempt_on_a_budget if task.flow_ref.ledger_queue else _attempt
        outcome = await _with_heartbeats(attempt(prepared, task, work))
    else:
        outcome = await _once(prepared.in_flight, lambda: _attempt(prepared, task, work))
    if prepared.settings.keep_messages and outcome.model_calls:
        outcome = structs.replace(outcome, model_calls=without_payloads(outcome.model_calls))
    if task.flow_ref.content and (folder := blobs.shared()):
        said = [[call.messages, call.reply] for call in outcome.model_calls]
        for digest in {file["sha256"] for file in files_in([outcome.value, said])}:
            await asyncio.to_thread(folder.take, digest)
    result, limit = packed(outcome), prepared.settings.payload_limit
    keeps = prepared.settings.keep_messages and result.payload.ByteSize() <= (limit or _MOST_MESSAGE_BYTES)
    if outcome.model_calls and not keeps:
        outcome = structs.replace(outcome, model_calls=without_messages(outcome.model_calls))
        result = packed(outcome)
    if limit and (size := result.payload.ByteSize()) > limit:
        return packed(
            structs.replace(outcome, value=None, fault="refused", error=too_large("Its result", size))
        )
    return result


async def _once(
    in_flight: dict[str, dict[str, asyncio.Task[ActivityResult]]],
    begin: Callable[[], Coroutine[Any, Any, ActivityResult]],
) -> ActivityResult:
    """Run an activity's work once. When Temporal repeats a failed task, the repeat joins the first."""
    info = activity.info()
    begun = in_flight.get(cast(str, info.workflow_id))
    if begun is None:
        return _STOPPED
    if info.activity_id not in begun:
        begun[info.activity_id] = asyncio.create_task(begin())
    work = begun[info.activity_id]
    await asyncio.wait([work])
    return _STOPPED if work.cancelled() else work.result()


async def _with_heartbeats(attempt: Coroutine[Any, Any, ActivityResult]) -> ActivityResult:
    work = asyncio.create_task(attempt)
    try:
        while not (await asyncio.wait([work], timeout=_HEARTBEAT_SECONDS))[0]:
            if not activity.info().is_local:
                activity.heartbeat()
        return work.result()
    finally:
        work.cancel()


async def _attempt_on_a_budget(prepared: PreparedFlow, task: Task, work: Work) -> ActivityResult:
    row = str(activity.info().workflow_id)
    payer = RemotePayer(activity.client(), task.flow_ref.ledger_queue, row, prepared.settings.prices)
    with paid_by(payer):
        outcome = await _attempt(prepared, task, work)
    return (
        structs.replace(outcome, value=None, fault="halt", error=payer.refusal) if payer.refusal else outcome
    )


async def _attempt(prepared: PreparedFlow, task: Task, work: Work) -> ActivityResult:
    try:
        await prepared.get_ready()
    except Error as refusal:
        return ActivityResult(fault="halt", error=secrets.scrub(f"a worker cannot serve the flow. {refusal}"))
    try:
        refuse_lost(task, "The step's input")
        outcome = await work(prepared, task)
    except Exception as fault:
        outcome = ActivityResult(fault="refused", error=describe(fault))
    if outcome.fault:
        return structs.replace(outcome, error=clip(outcome.error, _LONGEST_ERROR))
    return outcome
