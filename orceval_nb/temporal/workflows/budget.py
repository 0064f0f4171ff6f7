"""Brings a run's ledger to the activities on a user's own worker, in a header that each execution passes on.

No type is guarded for this, so a child or an activity can still run on a worker that lacks the plugin.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final, NoReturn, TypeVar

import msgspec
import temporalio.client
from msgspec import Struct
from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, OutboundInterceptor, StartWorkflowInput, WorkflowHandle
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ContinueAsNewInput,
    ExecuteActivityInput,
    Interceptor,
    StartActivityInput,
    StartChildWorkflowInput,
    StartLocalActivityInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from orceval_nb import llm
from orceval_nb.capture.patching import Recording
from orceval_nb.core.values import encode
from orceval_nb.llm.paying import paid_by
from orceval_nb.temporal.reserving import RemotePayer

_HEADER: Final = "orceval-ledger"
_Input = TypeVar(
    "_Input",
    StartWorkflowInput,
    StartActivityInput,
    StartLocalActivityInput,
    StartChildWorkflowInput,
    ContinueAsNewInput,
)


class LedgerAddress(Struct, frozen=True):
    """Where the calls of the row `workflow_id` are reserved, and at which prices."""

    task_queue: str
    workflow_id: str
    prices: dict[str, llm.Price]


def _with_header(input: _Input, header: Payload) -> _Input:
    return replace(input, headers={**input.headers, _HEADER: header})


class AddressedStarts(temporalio.client.Interceptor):
    """Gives an execution the address that `address_for` has for its id, if any."""

    def __init__(self, address_for: Callable[[str], LedgerAddress | None]) -> None:
        self._address_for = address_for

    def intercept_client(self, next: OutboundInterceptor) -> OutboundInterceptor:
        address_for = self._address_for

        class Addressing(OutboundInterceptor):
            async def start_workflow(self, input: StartWorkflowInput) -> WorkflowHandle[Any, Any]:
                if address := address_for(input.id):
                    header = Payload(metadata={"encoding": b"json/plain"}, data=encode(address))
                    input = _with_header(input, header)
                return await super().start_workflow(input)

        return Addressing(next)


class ReservedActivities(Interceptor):
    """Reserves the model calls of the activities that have the header, and passes all others by."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _ReservedActivity(next, self._client)

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return _AddressedWorkflow


class _AddressedWorkflow(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_Forwarding(outbound))


class _Forwarding(WorkflowOutboundInterceptor):
    def _addressed(self, input: _Input) -> _Input:
        header = self.next.info().headers.get(_HEADER)
        return input if header is None else _with_header(input, header)

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        return self.next.start_activity(self._addressed(input))

    def start_local_activity(self, input: StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        return self.next.start_local_activity(self._addressed(input))

    async def start_child_workflow(
        self, input: StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        return await self.next.start_child_workflow(self._addressed(input))

    def continue_as_new(self, input: ContinueAsNewInput) -> NoReturn:
        self.next.continue_as_new(self._addressed(input))


class _ReservedActivity(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, client: Client) -> None:
        super().__init__(next)
        self._client = client

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if _HEADER not in input.headers:
            return await super().execute_activity(input)
        address = msgspec.json.decode(input.headers[_HEADER].data, type=LedgerAddress)
        payer = RemotePayer(self._client, address.task_queue, address.workflow_id, address.prices)
        with paid_by(payer):
            recorder = llm.recorder(address.prices)
            try:
                with Recording(recorder):
                    return await super().execute_activity(input)
            finally:
                recorder.close()
                if payer.refusal:
                    await self._cut_off(address.workflow_id, f"A model call was refused. {payer.refusal}")

    async def _cut_off(self, row: str, reason: str) -> NoReturn:
        """End a row before it learns of a refusal. It could catch that and complete, with its run gone."""
        for workflow_id in dict.fromkeys([row, str(activity.info().workflow_id)]):
            with contextlib.suppress(RPCError):  # It has ended already.
                await self._client.get_workflow_handle(workflow_id).terminate(reason=reason)
        raise ApplicationError(reason, non_retryable=True)
