"""The plugin that lets a user's own worker do dry runs and model overrides, and keep to a budget."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any, ClassVar

import temporalio.worker
from temporalio import activity, workflow
from temporalio.client import WorkflowHistory
from temporalio.common import VersioningBehavior
from temporalio.worker import (
    Replayer,
    ReplayerConfig,
    UnsandboxedWorkflowRunner,
    Worker,
    WorkerConfig,
    WorkflowInstance,
    WorkflowInstanceDetails,
    WorkflowReplayResult,
    WorkflowRunner,
)

from orceval_nb.core.errors import Error
from orceval_nb.core.values import dumps
from orceval_nb.temporal.protocol import (
    GUARDED,
    IDENTITY_MARK,
    PROBE_TYPE,
    RECORD_ACTIVITY,
    REVISION,
    Inventory,
)
from orceval_nb.temporal.workflows.budget import ReservedActivities
from orceval_nb.temporal.workflows.commands import CheckedInstance, Clearance
from orceval_nb.temporal.workflows.guard import WorkerInfo, guard_for

_Replays = AbstractAsyncContextManager[AsyncIterator[WorkflowReplayResult]]


class Plugin(temporalio.worker.Plugin):
    """Adds dry runs, model overrides and budgets to your own Python worker. Put it last among its plugins:

        Worker(client, task_queue="support", workflows=[...], activities=[...], plugins=[oe.Plugin()])

    It acts only on executions that an evaluation starts. All others run exactly as they would without it.
    """

    _private: ClassVar[bool] = False

    def name(self) -> str:
        """The name under which Temporal lists the plugin."""
        return "orceval-nb"

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        """Register a guarded type for each workflow, and the probe that proves the plugin is here."""
        workflows, activities = config.get("workflows"), config.get("activities") or []
        if not self._private:
            config["interceptors"] = [*config.get("interceptors", ()), ReservedActivities(config["client"])]
        if not workflows:
            return config
        definitions, signatures = _workflow_definitions(workflows), _activity_signatures(activities)
        inventory = dumps(inventory_of(workflows, activities))
        deployment = config.get("deployment_config")
        pinned = bool(deployment and deployment.use_worker_versioning)
        guarded = [_constant_workflow(GUARDED + name, "", pinned) for name in definitions]
        config["workflows"] = [*workflows, *guarded, _constant_workflow(PROBE_TYPE, inventory, pinned)]
        config["activities"] = [*activities, _save_record]
        if not activities:
            # Or it would begin to take the tasks that are meant for the queue's activity workers.
            config["no_remote_activities"] = True
        config["identity"] = (config.get("identity") or config["client"].identity) + IDENTITY_MARK
        worker = WorkerInfo(signatures, definitions.keys(), self._private)
        config["unsandboxed_workflow_runner"] = _GuardedRunner(config, definitions, worker)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        """Run the worker, unless a later plugin added activities that it would never take."""
        config = worker.config(active_config=True)
        activities = config.get("activities") or []
        if config.get("no_remote_activities") and len(activities) > 1 and activities[0] is _save_record:
            raise Error("oe.Plugin() must come last among the worker's plugins.")
        await next(worker)

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        """Leave a replayer as it is."""
        return config

    def run_replayer(
        self,
        replayer: Replayer,
        histories: AsyncIterator[WorkflowHistory],
        next: Callable[[Replayer, AsyncIterator[WorkflowHistory]], _Replays],
    ) -> _Replays:
        """Run a replayer as it is."""
        return next(replayer, histories)


class _GuardedRunner(WorkflowRunner):
    """Runs a guarded type as the real workflow, in that workflow's own sandbox, with the guard around it."""

    def __init__(self, config: WorkerConfig, definitions: dict[str, Any], worker: WorkerInfo) -> None:
        self._config = config
        self._unsandboxed = config.get("unsandboxed_workflow_runner") or UnsandboxedWorkflowRunner()
        self._definitions = definitions
        self._worker = worker

    def prepare_workflow(self, defn: Any) -> None:
        self._unsandboxed.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        if not (det.defn.name or "").startswith(GUARDED):
            return self._unsandboxed.create_instance(det)
        real = self._definitions[det.info.workflow_type.removeprefix(GUARDED)]
        runner = self._config["workflow_runner"] if real.sandboxed else self._unsandboxed
        clearance = Clearance()
        # The first interceptor is the last to see a call, so other interceptors' calls are guarded too.
        interceptors = [guard_for(self._worker, clearance), *det.interceptor_classes]
        info = replace(det.info, workflow_type=real.name)
        details = replace(det, defn=real, info=info, interceptor_classes=interceptors)
        return CheckedInstance(runner.create_instance(details), clearance)


def inventory_of(workflows: Sequence[type], activities: Sequence[Callable[..., Any]]) -> Inventory:
    """The names and parameter names of workflows and activities."""
    runs = {name: _parameters(defn.run_fn)[1:] for name, defn in _workflow_definitions(workflows).items()}
    workflow_names, activity_names = (
        {name: [parameter.name for parameter in parameters] for name, parameters in signatures.items()}
        for signatures in (runs, _activity_signatures(activities))
    )
    return Inventory(workflow_names, activity_names, REVISION)


def activity_name(fn: Callable[..., Any]) -> str | None:
    """The name that an activity is registered under, or None for a dynamic one."""
    definition = getattr(fn, "__temporal_activity_definition", None)
    if definition is None:
        raise Error(
            f"{getattr(fn, '__name__', fn)} is not a Temporal activity. Decorate it with @activity.defn."
        )
    name: str | None = definition.name
    return name


def _workflow_definitions(workflows: Sequence[type]) -> dict[str, Any]:
    definitions = (getattr(defined, "__temporal_workflow_definition", None) for defined in workflows)
    return {definition.name: definition for definition in definitions if definition and definition.name}


def _activity_signatures(activities: Sequence[Callable[..., Any]]) -> dict[str, list[inspect.Parameter]]:
    return {name: _parameters(fn) for fn in activities if (name := activity_name(fn))}


def _parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(fn).parameters.values())


def _constant_workflow(name: str, answer: str, pinned: bool) -> type:
    async def run(self: object) -> str:
        return answer

    # The SDK refuses a run method that seems to belong to a local class.
    run.__qualname__ = "Constant.run"
    behavior = VersioningBehavior.PINNED if pinned else VersioningBehavior.UNSPECIFIED
    define = workflow.defn(name=name, sandboxed=False, versioning_behavior=behavior)
    return define(type("Constant", (), {"run": workflow.run(run)}))


@activity.defn(name=RECORD_ACTIVITY)
async def _save_record(record: str) -> str:
    return record
