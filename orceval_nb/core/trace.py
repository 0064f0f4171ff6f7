"""What one execution did: its steps, tool calls, usage and output. The engine writes it, graders read it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Final, Literal, NotRequired, TypedDict

from msgspec import Struct

from orceval_nb.core.events import Event
from orceval_nb.core.values import Json

DRY_RUN: Final = "dry run"
"""The `outage` of a row that a dry run ended, since it had no answer for a call that may write."""


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """What model calls used. None is unknown, and one unknown part makes a total unknown."""

    prompt_tokens: int | None = None
    """Cached tokens included."""
    completion_tokens: int | None = None
    """Reasoning tokens included."""
    total_tokens: int | None = None
    cost_usd: float | None = None

    @staticmethod
    def total(parts: Iterable["Usage | None"]) -> "Usage | None":
        """The sum of the parts that called a model, or None if none did."""
        used = [part for part in parts if part is not None]
        if len(used) < 2:
            return used[0] if used else None
        columns = ([getattr(part, name) for part in used] for name in Usage.__struct_fields__)
        return Usage(*(None if None in column else sum(column) for column in columns))


class ToolCall(TypedDict):
    """A call of a tool. An expected call has only a name and arguments; a recorded one has a result too."""

    name: str
    arguments: NotRequired[Json]
    result: NotRequired[Json]
    error: NotRequired[str]
    step_id: NotRequired[str]
    answered_by: NotRequired[Literal["tool", "recording", "sample"]]
    duration_ms: NotRequired[float]


class ModelCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """One request to a model, with its reply. Both are OpenAI's chat messages, whatever the provider."""

    model: str | None = None
    """As it was asked for."""
    messages: list[Json] | None = None
    """None, like the reply, where messages are not kept."""
    reply: Json = None
    usage: Usage | None = None
    """None for an attempt that was refused or never sent, and so cost nothing."""
    error: str | None = None
    step: str | None = None
    step_id: str | None = None
    evaluator: str | None = None
    """The name of the check that made it, in place of a step."""
    started_ms: float | None = None
    """Since the start of the execution, or of the check."""
    latency_ms: float | None = None
    reused: bool = False
    """Whether it was answered from another call, whose usage and latency it has."""
    key: int | None = None
    """A hash of its endpoint, body, case and repeat. Like `replay`, it is only on its way to the store."""
    replay: str | None = None
    spans: list[tuple[int, int]] | None = None
    """Set only in the stored form. See `model_calls.compacted`."""

    @property
    def prompt_tokens(self) -> int | None:
        """The tokens that it read, or None if unknown."""
        return self.usage.prompt_tokens if self.usage else None

    @property
    def completion_tokens(self) -> int | None:
        """The tokens that it wrote, or None if unknown."""
        return self.usage.completion_tokens if self.usage else None

    @property
    def total_tokens(self) -> int | None:
        """Prompt and completion tokens, or None if unknown."""
        return self.usage.total_tokens if self.usage else None

    @property
    def cost_usd(self) -> float | None:
        """What it cost, or None if unknown."""
        return self.usage.cost_usd if self.usage else None


class StepTrace(Struct, frozen=True, omit_defaults=True, gc=False):
    """One pass through one step. A step in a loop has one for each item; a branch not taken has none."""

    id: str
    name: str
    kind: str
    """code, llm, agent, call, switch, loop, subflow; or activity, local_activity, child_workflow."""
    status: str = "completed"
    """completed, failed, disabled or unfinished; for a Workflow also canceled, timed_out and terminated."""
    input: Json = None
    output: Json = None
    error: str | None = None
    parent: str | None = None
    """The id of the step that holds this one."""
    former_names: tuple[str, ...] = ()
    started_ms: float | None = None
    """Since the start of the execution."""
    duration_ms: float | None = None
    attempt: int | None = None
    model: str | None = None
    usage: Usage | None = None
    """The step's own. A step that holds others leaves theirs out, so that nothing counts twice."""
    reasoning: str | None = None
    """What its model thought before it answered, which later steps do not get."""
    answered_by: str | None = None
    """recording or sample, for an activity that a dry run did not execute."""
    is_partial: bool = False
    """Whether an attempt that nobody saw leaves its usage unknown. Like `last_usage`, it is not stored."""
    last_usage: Usage | None = None
    """If so, what its result reported."""

    @property
    def known_usage(self) -> Usage | None:
        """Its usage, without that of an attempt which nobody saw."""
        return self.last_usage if self.is_partial else self.usage

    def answers_to(self, reference: str) -> bool:
        """Whether a metric or an expression that says `reference` means this step."""
        return reference in (self.name, self.id) or reference in self.former_names


class Trace(Struct, frozen=True, omit_defaults=True, gc=False):
    """The record of one execution, or of an output that was made elsewhere."""

    input: Json = None
    output: Json = None
    status: str = "completed"
    """Temporal's, in lower case: completed, failed, canceled, terminated, timed_out, running and so on."""
    error: str | None = None
    """The root cause, whenever the status is not completed."""
    steps: tuple[StepTrace, ...] = ()
    """In the order in which they started."""
    tool_calls: list[ToolCall] | None = None
    """None when calls were not captured, which is not the same as none being made."""
    usage: Usage | None = None
    """The total over the steps."""
    latency_ms: float | None = None
    """The time spent working, without the two below."""
    wait_ms: float | None = None
    """The time spent waiting for a rate limit or a retry."""
    overhead_ms: float | None = None
    """The time spent in Temporal and its queues."""
    workflow_id: str | None = None
    target: str | None = None
    """The name of the flow, or the workflow type."""
    url: str | None = None
    """The execution's page in Temporal's Web UI."""
    queued_ms: float | None = None
    """For a row, the time that it waited for one of its run's slots."""
    started_at: datetime | None = None
    """When the execution began, in UTC."""
    may_have_written: bool | None = None
    """Whether a tool that writes ran, or may have begun. None where that was not recorded."""
    outage: str | None = None
    """provider, temporal, override, simulated user or dry run, if that ended it. Else the target did."""
    known_cost_usd: float | None = None
    """Where the cost is unknown, the part of it that is known."""
    model_calls: Sequence[ModelCall] = ()
    """Those that were seen, in order. An evaluator's are in the row's grade."""
    swaps_met: Sequence[str] = ()
    """The keys of `models=` whose new model answered a Code step. The run reads it, and does not store it."""
    user_calls: Sequence[ModelCall] = ()
    """Those of a simulated user. They are no part of `usage`: grading counts them with the judges'."""
    events: Sequence[Event] = ()
    """The signals and updates that a workflow was sent. For a row, those of its case."""
    task_queue: str | None = None
    """That of a past execution of a workflow with its own worker. A run does not store it."""

    @property
    def stand_ins(self) -> int:
        """The answers that came from a recording or a sample."""
        if not (self.tool_calls or self.steps):
            return 0
        calls = sum(call.get("answered_by", "tool") != "tool" for call in self.tool_calls or ())
        # A workflow's tool is both a call and a step, but its model's activity is only a step.
        return max(calls, sum(step.answered_by is not None for step in self.steps))

    @property
    def total_tokens(self) -> int | None:
        """Prompt and completion tokens over all steps, or None if unknown."""
        return self.usage.total_tokens if self.usage else None

    @property
    def cost_usd(self) -> float | None:
        """The cost over all steps, or None if unknown."""
        return self.usage.cost_usd if self.usage else None

    @property
    def spent_usd(self) -> float:
        """What is known to have been spent on it, a simulated user included."""
        return (self.cost_usd or self.known_cost_usd or 0) + sum(c.cost_usd or 0 for c in self.user_calls)

    def passes_of(self, reference: str) -> list[StepTrace]:
        """Every pass through the step with this name, id or former name."""
        return [step for step in self.steps if step.answers_to(reference)]
