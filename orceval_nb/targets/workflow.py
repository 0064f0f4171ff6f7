"""An existing Temporal workflow as the target of an evaluation."""

import uuid
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from orceval_nb.core.config import Model
from orceval_nb.core.errors import Error
from orceval_nb.core.overrides import Models, Overrides
from orceval_nb.core.values import Json, fingerprint, to_json
from orceval_nb.functions import Definition, FunctionField, shallow
from orceval_nb.targets.specs import fields_in

_kept: dict[str, Any] = {}
"""Converters and plugins by token. They can hold keys, so only this process has them."""


class WorkflowClass(Definition):
    """The stored form of a `@workflow.defn` class: where it is, and a fingerprint of its code."""

    noun: ClassVar[str] = "workflow class"

    name: str

    @classmethod
    def _shallow(cls, code: Any) -> str:
        return shallow.of_workflow_class(code)

    @classmethod
    def _place(cls, code: Any) -> dict[str, str]:
        definition = vars(code).get("__temporal_workflow_definition")
        if definition is None or not definition.name:
            raise Error(f"{code.__name__} is not a Temporal workflow. Decorate it with @workflow.defn.")
        return super()._place(code) | {"name": definition.name}


def _stored_class(value: object) -> object:
    return WorkflowClass.of(value) if isinstance(value, type) else value


def _token(value: object) -> str:
    fresh = f"{type(value).__name__}:{uuid.uuid4().hex}"
    token = next((token for token, known in _kept.items() if known is value), fresh)
    _kept[token] = value
    return token


def _converter_token(value: object) -> object:
    if value is None or isinstance(value, str):
        return value
    if not hasattr(value, "payload_converter"):
        raise ValueError("it must be a temporalio.converter.DataConverter")
    return _token(value)


def _plugin_token(value: object) -> object:
    if isinstance(value, str) and ":" in value:
        return value
    if isinstance(value, type) or not any(
        hasattr(value, f"configure_{part}") for part in ("client", "worker")
    ):
        raise ValueError("each must be an instance of a Temporal plugin, such as PydanticAIPlugin()")
    return _token(value)


def _activity_name(value: object) -> object:
    definition = getattr(value, "__temporal_activity_definition", None)
    return definition.name if definition else value


_Class = Annotated[WorkflowClass, BeforeValidator(_stored_class)]
_ActivityName = Annotated[str, BeforeValidator(_activity_name)]


class Workflow(Model):
    """An existing Temporal workflow, evaluated as it is.

    `Workflow("Refund", task_queue="support")` runs on that queue's own worker, in any SDK language.
    `Workflow(Refund, activities=[look_up, pay])` runs a class from a cell or a module on a private worker.

    Its activities are tools. In a dry run only those in `readonly` run; the others answer from the case's
    recorded calls or from `samples`. On its own worker that needs `oe.Plugin()`, or else `live=True`.
    """

    kind: ClassVar[str] = "workflow"

    workflow: Annotated[str | WorkflowClass, BeforeValidator(_stored_class)] = Field(kw_only=False)
    """The workflow type's name, or its class."""
    task_queue: str | None = None
    """The queue that its own worker polls."""
    activities: tuple[FunctionField, ...] = ()
    """The activities of a class."""
    workflows: tuple[_Class, ...] = ()
    """The child workflows of a class."""
    readonly: tuple[_ActivityName, ...] = ()
    """The activities that change nothing, and so run in a dry run."""
    samples: dict[_ActivityName, Json] = Field(default_factory=dict)
    """An activity's answer in a dry run, where the case has no recorded call."""
    unpack: bool = False
    """Whether the input is a list of the workflow's arguments."""
    data_converter: Annotated[Any, BeforeValidator(_converter_token)] = None
    """The DataConverter that the workflow's worker uses."""
    plugins: tuple[Annotated[Any, BeforeValidator(_plugin_token)], ...] = ()
    """The Temporal plugins of the workflow's client and worker."""
    version: str | None = None
    """The worker deployment version to pin, as "deployment.build_id"."""

    if TYPE_CHECKING:  # What is accepted is wider than what is kept.

        def __init__(self, workflow: str | type | WorkflowClass, **settings: Any) -> None: ...

    @field_validator("samples")
    @classmethod
    def _samples_are_json(cls, samples: dict[str, Json]) -> Json:
        return to_json(samples, "A workflow's samples")

    @model_validator(mode="after")
    def _has_one_worker(self) -> Self:
        if not self.name:
            raise ValueError("the workflow type's name is empty")
        if self.task_queue is None and isinstance(self.workflow, str):
            raise ValueError(f"give task_queue=, the queue that the worker of {self.name!r} polls")
        if self.task_queue == "":
            raise ValueError("task_queue is empty")
        if self.task_queue and (self.activities or self.workflows):
            raise ValueError(
                "with task_queue=, its own worker has the activities and children. Give one or the other"
            )
        if self.version is not None and not (self.task_queue and all(self.version.partition("."))):
            raise ValueError('version needs task_queue=, and is written "deployment.build_id"')
        return self

    @property
    def name(self) -> str:
        """The workflow type."""
        return self.workflow if isinstance(self.workflow, str) else self.workflow.name

    @property
    def fingerprint(self) -> str:
        """A hash of the settings, and of the code of a class and its activities."""
        settings = self.spec()
        if isinstance(self.workflow, WorkflowClass):
            settings["workflow"] = self.workflow.identity()
        settings["workflows"] = [child.identity() for child in self.workflows]
        settings["activities"] = sorted(activity.fingerprint for activity in self.activities)
        settings["data_converter"] = self.data_converter is not None
        if self.plugins:
            settings["plugins"] = self._plugin_names()
        return fingerprint(settings)

    def spec(self) -> dict[str, Json]:
        """The stored form."""
        activities = [activity.spec() for activity in self.activities]
        return {
            "kind": self.kind,
            **self.model_dump(
                mode="json", exclude={"activities"} if self.plugins else {"activities", "plugins"}
            ),
            "activities": activities,
        }

    @classmethod
    def from_spec(cls, spec: dict[str, Json]) -> Self:
        """The workflow that `spec()` stored. Nothing is imported."""
        return cls(**fields_in(spec))

    def step_names(self) -> None:
        """Unknown: only an execution shows which steps a workflow has."""

    def models(self) -> dict[str, str]:
        """Empty: only an execution shows which models a workflow calls."""
        return {}

    def places(self) -> tuple[()]:
        """Empty: it declares no steps."""
        return ()

    def describe(self) -> str:
        """Its deployment version, if it has one."""
        return f"version {self.version}" if self.version else "a Temporal workflow"

    def with_overrides(self, overrides: Overrides) -> Self:
        """Return it unchanged, and refuse any override but models, which the plugin swaps as it runs."""
        for name in overrides.in_use.keys() - {"models"}:
            raise Error(f"{name}= replaces the {name} of a Flow's steps, and {self.name!r} is a Workflow.")
        return self

    def models_swapped_at_run_time(self, overrides: Overrides) -> Models:
        """All of the run's model overrides."""
        return overrides.models

    def unsafe_to_repeat(self, tool: str) -> bool:
        """Whether the activity may write, as every one may unless it is `readonly`."""
        return tool not in self.readonly

    def writing_activities(self) -> list[str]:
        """The names of its class's activities that are not `readonly`."""
        names = {str(_activity_name(activity.resolve())) for activity in self.activities}
        return sorted(filter(self.unsafe_to_repeat, names))

    def shows_code_changes(self) -> bool:
        """Whether its code is fingerprinted or its version pinned.

        Otherwise the code on someone else's worker can change with no sign here.
        """
        return self.task_queue is None or self.version is not None

    def refreshed(self) -> Self:
        """The same workflow, with classes and activities that were defined again picked up."""
        return self.changed(
            workflow=self.workflow if isinstance(self.workflow, str) else self.workflow.latest(),
            activities=[activity.latest() for activity in self.activities],
            workflows=[child.latest() for child in self.workflows],
        )

    def classes(self) -> list[type]:
        """Its class and its children's. One that is missing or has changed is refused."""
        stored = dict.fromkeys([self.workflow, *self.workflows])
        return [each.resolve() for each in stored if isinstance(each, WorkflowClass)]

    def converter(self) -> Any:
        """The DataConverter that was given, or None."""
        return self.data_converter and self._recall(self.data_converter, "a data converter, which is")

    def given_plugins(self) -> list[Any]:
        """The plugins that were given."""
        what = f"plugins ({', '.join(self._plugin_names())}), which are"
        return [self._recall(token, what) for token in self.plugins]

    def _plugin_names(self) -> list[str]:
        return [token.partition(":")[0] for token in self.plugins]

    def _recall(self, token: str, what: str) -> Any:
        if token not in _kept:
            raise Error(
                f"Workflow {self.name!r} has {what} never stored. Pass the workflow again as target=."
            )
        return _kept[token]
