"""What is checked of a Workflow's worker before the first row, and of a model override after each."""

import asyncio
import time

from temporalio.client import Client

from orceval_nb.errors import Error, not_found
from orceval_nb.flows.workflow import Workflow
from orceval_nb.temporal.events import Call
from orceval_nb.temporal.executor import Options
from orceval_nb.temporal.model_results import reported_model, usage_in
from orceval_nb.temporal.overrides import ignored
from orceval_nb.temporal.protocol import IDENTITY_MARK, Inventory
from orceval_nb.temporal.tracing import every_call
from orceval_nb.temporal.watchdog import NO_POLLER_SECONDS, no_worker, pollers_of


async def plugin_is_likely(client: Client, queue: str) -> bool:
    """Whether some recent worker of the queue had the plugin. A queue that had no worker at all is refused."""
    deadline = time.monotonic() + NO_POLLER_SECONDS
    while not (pollers := await pollers_of(client, queue)):
        if time.monotonic() > deadline:
            raise Error(f"{no_worker(queue)} The server is {client.service_client.config.target_host}.")
        await asyncio.sleep(0.1)
    return any(poller.identity.endswith(IDENTITY_MARK) for poller in pollers)


def check_settings(target: Workflow, options: Options, inventory: Inventory) -> None:
    """Refuse a workflow type that the worker lacks, and overrides that cannot take effect."""
    if target.name not in inventory.workflows and (
        target.task_queue is None or not options.live or options.models
    ):
        raise not_found(
            f"The worker of task queue {target.task_queue!r}", "workflow", target.name, inventory.workflows
        )
    if options.models and not options.live:
        named = options.models if isinstance(options.models, dict) else ()
        idle = next((name for name in named if name not in target.readonly), None)
        if idle or not target.readonly:
            raise Error(
                f"The model override would not take effect: a dry run does not execute {idle or 'any activity'} "
                "unless it is listed in readonly=."
            )


def override_fault(workflow: Call, models: str | dict[str, str], inventory: Inventory) -> str | None:
    """Why a completed execution is no evidence about the overriding models, or None if it is."""
    activities = [call for call in every_call(workflow) if call.kind != "child_workflow"]
    applied = set()
    for call in activities:
        note, reported = call.note, reported_model(call.result)
        if note and note.model:
            applied.add(call.name)
            if reported and ignored(reported, note.model, note.replaced_model):
                return (
                    f"{call.name!r} was given {note.model!r}, but its result says that {reported!r} answered."
                )
        elif isinstance(models, str) and (not note or note.answered_by == "tool"):
            if usage_in(call.result, call.arguments or [], None, {})[0]:
                return (
                    f"{call.name!r} called a model, but has no parameter or field called model or model_name."
                )
    if isinstance(models, str):
        return (
            None if applied else "no activity that ran has a parameter or field called model or model_name."
        )
    # A known activity may lie on a branch that this case does not take.
    known = inventory.activities.keys() | applied
    unknown = next((name for name in models if name not in known), None)
    return str(not_found("the workflow", "activity", unknown, sorted(known))) if unknown else None
