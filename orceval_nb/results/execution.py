"""One execution, as users see it."""

import os
from collections import Counter
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from orceval_nb.cases.case import Case
from orceval_nb.core.chat import transcript_of, turns_of
from orceval_nb.core.events import Event
from orceval_nb.core.secrets import scrub_json
from orceval_nb.core.trace import ModelCall, StepTrace, ToolCall, Trace, Usage
from orceval_nb.core.values import ABSENT, Json, fingerprint, shown, to_json
from orceval_nb.grading.fields import Field, fields_of

if TYPE_CHECKING:
    from temporalio.converter import DataConverter

_OBSERVED: Any = type("Observed", (), {"__repr__": lambda _: "the observed output"})()


class Execution:
    """One Temporal execution of a flow or a workflow: its input, steps, tool calls, usage and output."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        """As it ran. The other attributes are for reading, and have their keys hidden."""
        trace = scrub_json(trace)
        self.status: str = trace.status
        """Temporal's, in lower case: completed, failed, canceled, terminated, timed_out, and so on."""
        self.error: str | None = trace.error
        """The root cause, if it did not complete."""
        self.input: Json = trace.input
        """A list, if the workflow took several arguments."""
        self.events: list[Event] = list(trace.events)
        """The signals and updates that it was sent."""
        self.output: Json = trace.output
        self.steps: list[StepTrace] = list(trace.steps)
        self.tool_calls: list[ToolCall] | None = trace.tool_calls
        """None if they were not captured."""
        self.model_calls: list[ModelCall] = list(trace.model_calls)
        """Those that were seen, each with its `step`, `model`, `messages`, `reply`, tokens and cost."""
        self.usage: Usage | None = trace.usage
        self.total_tokens: int | None = trace.total_tokens
        self.cost_usd: float | None = trace.cost_usd
        self.started_at: datetime | None = trace.started_at
        self.latency_ms: float | None = trace.latency_ms
        self.wait_ms: float | None = trace.wait_ms
        self.overhead_ms: float | None = trace.overhead_ms
        self.workflow_id: str | None = trace.workflow_id
        self.target: str | None = trace.target
        """The flow's name, or the workflow type."""
        self.task_queue: str | None = trace.task_queue
        """That of a workflow with its own worker, where it was looked up by its id."""
        self.url: str | None = trace.url
        """Its page in Temporal's Web UI."""

    @classmethod
    def from_history(
        cls, path: str | os.PathLike[str], data_converter: "DataConverter | None" = None
    ) -> Self:
        """Read a history that was exported as JSON, from any SDK language. No server is needed."""
        from orceval_nb.temporal.history_files import read_history

        return cls(read_history(path, data_converter))

    @classmethod
    def from_traces(cls, path: str | os.PathLike[str]) -> list[Self]:
        """Read OpenTelemetry's JSON, in the GenAI or OpenInference convention. Each trace is an execution."""
        from orceval_nb.traces.reading import read_traces

        return list(map(cls, read_traces(path)))

    @property
    def fields(self) -> list[Field]:
        """Every value in the output and in the steps' outputs. `field.to_metric()` makes one a check."""
        return fields_of(self.trace)

    @property
    def transcript(self) -> list[dict[str, Json]]:
        """The chat, as messages with a role and content. A reply that used tools has them as `tool_calls`."""
        trace = scrub_json(self.trace)
        return transcript_of(trace, trace.input)

    def to_case(self, expected: Json = _OBSERVED, **fields: Any) -> Case:
        """A test case that replays this execution dry, with its tool calls expected and their answers kept.

        `expected` is the observed output unless you give another, or `oe.ABSENT` for none. An execution
        that you correct, or that did not complete, is no example to follow, so its case expects only what
        you give. Any other field of a Case can be given too, such as `id=`, `tags=` or `expected_calls=`.
        A simulated chat becomes a script of what its user said.
        """
        completed = self.status == "completed"
        if expected is _OBSERVED:
            expected = self.trace.output if completed else ABSENT
        is_corrected = expected is not ABSENT and fingerprint(to_json(expected, "expected")) != fingerprint(
            self.trace.output
        )
        calls = self.trace.tool_calls if completed and not is_corrected else None
        steps = [
            {"id": step.id, "name": step.name, "kind": step.kind, "output": step.output}
            for step in self.trace.steps
        ]
        captured: dict[str, Any] = {
            "expected_calls": None if calls is None else [_only(call, "name", "arguments") for call in calls],
            "recorded_calls": self._recordings(),
            "events": self.trace.events,
            "origin": {
                "workflow_id": self.workflow_id,
                "url": self.url,
                "output": self.trace.output,
                "steps": steps,
                "target": self.target,
                "task_queue": self.task_queue,
            },
        }
        if self.trace.user_calls and (turns := turns_of(self.trace)):
            captured |= {"input": [turn.said for turn in turns], "metadata": {"user": self.trace.input}}
        case = Case(self.trace.input, expected).changed(**captured)
        return case.changed(**{"origin": captured["origin"] | {"input_hash": case.input_hash}} | fields)

    def _recordings(self) -> list[ToolCall]:
        # A call that nothing answered, such as one that a dry run refused, has no answer to replay.
        calls = [call for call in self.trace.tool_calls or () if "result" in call or "answered_by" in call]
        activities = [step for step in self.trace.steps if step.kind in ("activity", "local_activity")]
        if activities:
            # A model's activity, and those it asked for, are not calls of their own, yet need answers.
            direct = Counter((call.get("step_id"), call["name"]) for call in self.trace.tool_calls or ())
            passes = Counter((step.id, step.name) for step in activities)
            calls = [
                call
                for call in calls
                if passes[key := (call.get("step_id", ""), call["name"])] == direct[key]
            ]
            calls += [
                _as_call(step) for step in activities if passes[key := (step.id, step.name)] != direct[key]
            ]
        return [
            _only(call, "name", "arguments", "result", "error")
            for call in calls
            if {"result", "error"} & {*call}
        ]

    def __repr__(self) -> str:
        outcome = shown(self.output, 80) if self.status == "completed" else self.error
        return f"<Execution of {self.target!r}: {self.status}, {len(self.steps)} steps, {outcome}>"

    def _repr_html_(self) -> str:
        from orceval_nb.views.markup import themed
        from orceval_nb.views.traces import trace_detail

        return themed(trace_detail(self.trace))


def _as_call(step: StepTrace) -> ToolCall:
    call = ToolCall(name=step.name)
    if step.input is not None:
        call["arguments"] = step.input
    if step.status == "completed":
        call["result"] = step.output
    elif step.error:
        call["error"] = step.error
    return call


def _only(call: ToolCall, *keys: str) -> Any:
    return {key: value for key, value in call.items() if key in keys}
