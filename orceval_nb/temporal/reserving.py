"""Lets a worker in another process reserve its model calls in the ledger of their run.

Only Temporal joins the two, so each question is a short workflow on a queue that the run's process serves.
"""

import asyncio
import contextlib
import itertools
import math
import os
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Final, Literal, NamedTuple

import msgspec
from msgspec import Struct
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from orceval_nb.capture import scope
from orceval_nb.core import background, stalls
from orceval_nb.core.trace import Usage
from orceval_nb.core.values import dumps
from orceval_nb.llm import Prices
from orceval_nb.llm.paying import Caller, OverBudget, Quote, Settle, current_payer, payers
from orceval_nb.temporal.protocol import BUILD_ID, LEDGER_TYPE

_ACTIVITY: Final = "orceval_ledger"
# A call that must wait asks again, so that its worker learns when the run's process is gone.
_ANSWER_SECONDS: Final = 3
_SILENCE: Final = timedelta(seconds=30)
_MOST_QUESTIONS: Final = 5000

_Times = tuple[float, float, float]
"""When a call asked, was let go and ended, on its worker's clock."""


class LedgerRequest(Struct, frozen=True, tag=True):
    """Asks for a reservation. Asking twice does no harm."""

    workflow_id: str
    call: str
    quote: Quote
    caller: Caller
    step: str
    """The name of its activity."""


class LedgerReceipt(Struct, frozen=True, tag=True):
    """Ends a reservation, or gives up asking for one."""

    workflow_id: str
    call: str
    usage: Usage | None = None
    times: _Times | None = None


class LedgerAnswer(Struct, frozen=True):
    """Whether a call may go."""

    verdict: Literal["go", "wait", "refused"]
    reason: str = ""


_QUESTIONS: Final = msgspec.json.Decoder(LedgerRequest | LedgerReceipt)
_ROW_HAS_ENDED: Final = LedgerAnswer("refused", "Its row has ended.")


@workflow.defn(name=LEDGER_TYPE)
class LedgerWorkflow:
    """Carries one question."""

    @workflow.run
    async def run(self, question: str) -> str:
        """Its answer."""
        answer: str = await workflow.execute_local_activity(
            _ACTIVITY, question, result_type=str, schedule_to_close_timeout=_SILENCE
        )
        return answer


def _bare(client: Client) -> Client:
    """A client with the same codec, but none of the plugins and interceptors that are meant for its work."""
    return Client(client.service_client, namespace=client.namespace, data_converter=client.data_converter)


@dataclass
class RemoteCall:
    """A call that a worker asked to make."""

    step: str
    activity: str
    waited: float = math.inf
    """The seconds until the ledger answered, if it has."""
    usage: Usage | None = None
    """None if it was not billed."""


class Spending(NamedTuple):
    """The calls of an ended row, and the seconds for which it only waited for answers."""

    calls: Sequence[RemoteCall] = ()
    waited: float = 0


@dataclass
class _OpenRow:
    calls: dict[str, RemoteCall] = field(default_factory=dict)
    asked: dict[str, Future[Settle]] = field(default_factory=dict)
    ended: dict[str, _Times | None] = field(default_factory=dict)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def lacking_a_receipt(self) -> list[str]:
        return [call for call, each in self.asked.items() if each.done() and not each.exception()]


class LedgerService:
    """Answers for the rows that this process has in flight."""

    def __init__(self, client: Client) -> None:
        self.task_queue = f"orceval-ledger-{uuid.uuid4().hex}"
        self._rows: dict[str, _OpenRow] = {}
        self.worker = Worker(
            _bare(client),
            task_queue=self.task_queue,
            workflows=[LedgerWorkflow],
            activities=[self._serve],
            workflow_runner=UnsandboxedWorkflowRunner(),
            build_id=BUILD_ID,
            debug_mode=True,
            no_remote_activities=True,
            # Calls that wait must leave room for the ends that they wait for.
            max_concurrent_workflow_tasks=_MOST_QUESTIONS,
            max_concurrent_local_activities=_MOST_QUESTIONS,
            max_cached_workflows=_MOST_QUESTIONS,
        )
        self.working = asyncio.create_task(self.worker.run())

    async def settled(self, workflow_id: str) -> Spending:
        """Wait for the receipts of an ended row."""
        row = self._rows.get(workflow_id) or _OpenRow()
        with contextlib.suppress(TimeoutError):  # Its worker has died, and the reservation stands.
            async with asyncio.timeout(_SILENCE.total_seconds()):
                while row.lacking_a_receipt:
                    row.changed.clear()
                    await row.changed.wait()
        if not row.asked:
            self._rows.pop(workflow_id, None)
        for call in row.lacking_a_receipt:
            row.calls[call].usage = Usage()
        return Spending([*row.calls.values()], _only_waiting([each for each in row.ended.values() if each]))

    @activity.defn(name=_ACTIVITY)
    async def _serve(self, text: str) -> str:
        question = _QUESTIONS.decode(text)
        row = self._rows.setdefault(question.workflow_id, _OpenRow())
        if isinstance(question, LedgerRequest):
            return dumps(await self._answer(row, question))
        row.ended[question.call] = question.times
        if (asked := row.asked.pop(question.call, None)) and not (asked.cancel() or asked.exception()):
            asked.result()(question.usage)
            row.calls[question.call].usage = question.usage
        row.changed.set()
        return dumps(LedgerAnswer("go"))

    async def _answer(self, row: _OpenRow, request: LedgerRequest) -> LedgerAnswer:
        if (asked := row.asked.get(request.call)) is None:
            # The receipt of a call that gave up can overtake its request.
            if request.call in row.ended or (payer := payers.get(request.workflow_id)) is None:
                return _ROW_HAS_ENDED
            call = row.calls[request.call] = RemoteCall(request.step, request.caller.activity)
            asked = row.asked[request.call] = payer.reserve(request.quote, request.caller)
            began = time.monotonic()
            asked.add_done_callback(lambda _: setattr(call, "waited", time.monotonic() - began))
        answer = asyncio.wrap_future(asked)
        answer.add_done_callback(lambda _: answer.cancelled() or answer.exception())
        await asyncio.wait([answer], timeout=_ANSWER_SECONDS)
        if not answer.done():
            return LedgerAnswer("wait")
        if answer.cancelled() or answer.exception():
            return LedgerAnswer(
                "refused", "It was given up." if asked.cancelled() else str(asked.exception())
            )
        return LedgerAnswer("go")


def _only_waiting(calls: Sequence[_Times]) -> float:
    """The seconds in which some call waited for its answer, and none was on its way."""
    edges = sorted(
        edge for asked, let_go, ended in calls for edge in ((asked, 1, 0), (let_go, -1, 1), (ended, 0, -1))
    )
    seconds, waiting, working = 0.0, 0, 0
    for (moment, more_waiting, more_working), following in itertools.pairwise(edges):
        waiting, working = waiting + more_waiting, working + more_working
        seconds += following[0] - moment if waiting and not working else 0
    return seconds


_receipts: dict[Future[LedgerAnswer], tuple[str, str]] = {}
"""Those of this process that are on their way, each with its ledger's queue and its call's thread."""


class RemotePayer:
    """The `Payer` of the running activity, which asks a `LedgerService` on behalf of the row `workflow_id`.

    It asks from the background loop, since a call may block the worker's own.
    """

    is_in_process = is_capped = True

    def __init__(self, client: Client, task_queue: str, workflow_id: str, prices: Prices) -> None:
        self.prices, self.waits = prices, stalls.Waits()
        self.refusal: str | None = None
        """Why a call was refused. The activity then has no result, even if its code went on."""
        self._client, self._task_queue, self._workflow_id = _bare(client), task_queue, workflow_id
        info = activity.info()
        self._activity, self._attempt = f"{info.workflow_run_id}/{info.activity_id}", uuid.uuid4().hex
        self._step = info.activity_type

    def reserve(self, quote: Quote, caller: Caller) -> Future[Settle]:
        """A reservation, once there is money for it. It fails with OverBudget if there never will be."""
        caller = caller._replace(activity=self._activity, attempt=self._attempt)
        request = LedgerRequest(self._workflow_id, uuid.uuid4().hex, quote, caller, self._step)
        return background.start(self._reserved(request))

    async def _reserved(self, request: LedgerRequest) -> Settle:
        asked = time.time()
        try:
            with self.waits.waiting():
                answer = await self._unless_the_row_ends(asyncio.create_task(self._final_answer(request)))
        except asyncio.CancelledError:
            self._end(request, None, None)
            raise
        if answer.verdict == "refused":
            self._end(request, None, None)  # An answer that was lost may have been "go".
            self.refusal = answer.reason
            raise OverBudget(answer.reason)
        self.waits.change(working=1)
        let_go = time.time()

        def settle(usage: Usage | None) -> None:
            self.waits.change(working=-1)
            self._end(request, usage, (asked, let_go, time.time()))

        return settle

    async def _unless_the_row_ends(self, asking: asyncio.Task[LedgerAnswer]) -> LedgerAnswer:
        """A run that has stopped answers no more, which its activities need not wait to learn."""
        try:
            while not (await asyncio.wait([asking], timeout=_ANSWER_SECONDS))[0]:
                with contextlib.suppress(RPCError):
                    if (await self._client.get_workflow_handle(self._workflow_id).describe()).close_time:
                        return _ROW_HAS_ENDED
            return asking.result()
        finally:
            asking.cancel()

    async def _final_answer(self, request: LedgerRequest) -> LedgerAnswer:
        if self.refusal:
            return LedgerAnswer("refused", self.refusal)
        # The ledger refuses a call that would wait for an open one of its own thread.
        own = (self._task_queue, request.caller.thread)
        if earlier := [asyncio.wrap_future(each) for each, whose in _receipts.copy().items() if whose == own]:
            await asyncio.wait(earlier)
        while (answer := await self._ask(request)).verdict == "wait":
            pass
        return answer

    def _end(self, request: LedgerRequest, usage: Usage | None, times: _Times | None) -> None:
        # If this is lost, the reservation stands.
        sending = background.start(self._ask(LedgerReceipt(self._workflow_id, request.call, usage, times)))
        if times:
            _receipts[sending] = (self._task_queue, request.caller.thread)
            sending.add_done_callback(_receipts.pop)

    async def _ask(self, question: LedgerRequest | LedgerReceipt) -> LedgerAnswer:
        try:
            answer = await self._client.execute_workflow(
                LedgerWorkflow.run,
                dumps(question),
                id=f"orceval-ledger-{uuid.uuid4().hex}",
                task_queue=self._task_queue,
                execution_timeout=_SILENCE,
            )
        except (RPCError, WorkflowFailureError):
            return LedgerAnswer("refused", "The process that keeps its run's budget does not answer.")
        return msgspec.json.decode(answer, type=LedgerAnswer)


def _leave_the_row() -> None:
    """A forked client cannot reach the ledger, and a pool that forks during a row serves production too."""
    if isinstance(current_payer(), RemotePayer) and (row := scope.current()):
        row.recorder.closed = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_row)
