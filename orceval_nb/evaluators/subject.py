"""What is graded, and how a check's step and path pick values out of it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, structs

from orceval_nb.core.chat import EVERY_TURN, TURN, as_of, transcript_of
from orceval_nb.core.equality import type_name, typed
from orceval_nb.core.errors import Error
from orceval_nb.core.model_calls import MISSED, advice_on
from orceval_nb.core.reasoning import separate
from orceval_nb.core.trace import StepTrace, ToolCall, Trace, Usage
from orceval_nb.core.values import ABSENT, Json, shown
from orceval_nb.paths.expressions import render
from orceval_nb.paths.jsonpath import Path

if TYPE_CHECKING:
    from orceval_nb.llm import Prices

MODEL_KEYS = {"text", "cut_short"}


class Subject(Struct, gc=False):
    """One row, as the checks see it."""

    output: Json
    expected: Json
    expected_calls: Any
    input: Json
    trace: Trace
    prices: "Prices"
    case: Any = None
    whole: Trace | None = None
    """The row's trace, where `trace` is narrowed to a step."""
    turn: str | None = None
    """The turn of a conversation that the value under check is from, unless it is the row's output."""

    def transcript(self) -> list[dict[str, Json]]:
        """The chat, up to the reply that is being checked."""
        return transcript_of(self.whole or self.trace, self.input, self.turn)

    def at(self, turn: str | None) -> "Subject":
        """The row as a check of one turn sees it, so that no later turn's step stands in for its own."""
        return structs.replace(self, trace=as_of(self.trace, turn), turn=turn) if turn else self


class Unfit(Error):
    """There is no value of the right type to compare. The check fails, with `negate` too."""

    def __init__(self, reason: str, missing: Literal["step", "path"] | None = None) -> None:
        super().__init__(reason)
        self.missing = missing


def wrong_type(wanted: str, actual: Json) -> Unfit:
    """For example: expected text, got a number: 42."""
    return Unfit(
        f"expected {wanted}, got {type_name(actual)}{'' if actual is None else f': {shown(actual)}'}"
    )


def _calls(subject: Subject) -> list[ToolCall]:
    if subject.trace.tool_calls is None:
        if advice := next(filter(None, map(advice_on, subject.trace.model_calls)), None):
            raise Error(f"The tool calls of this row cannot be checked, since {MISSED}. {advice}")
        raise Error(
            "Tool calls were not captured for this row, so they cannot be checked. They are known for "
            "declared tools, for model calls that were seen, and where they are recorded with the outputs."
        )
    return subject.trace.tool_calls


INGREDIENTS: dict[str, Callable[[Subject], Any]] = {
    "input": lambda subject: subject.input,
    "calls": _calls,
    "expected_calls": lambda subject: subject.expected_calls,
    "steps": lambda subject: {
        s.name: separate(s.output)[0] for s in subject.trace.steps if s.status == "completed"
    },
    "transcript": Subject.transcript,
    "metadata": lambda subject: subject.case.metadata if subject.case else {},
    "case": lambda subject: subject.case,
    "trace": lambda subject: subject.trace,
    "subject": lambda subject: subject,
}
"""What a check can ask for by the name of a parameter, besides the actual and the expected value."""


def passes_through(trace: Trace, step: str) -> list[StepTrace]:
    """Every execution of a step in a trace. Raises unless all of them completed."""
    passes = trace.passes_of(step)
    if step == EVERY_TURN and not passes:
        passes = [each for each in trace.steps if each.kind == TURN]
    ran = [each for each in passes if each.status != "disabled"]
    if not ran:
        raise Unfit(f"step {step!r} did not run{': it is disabled' if passes else ''}", "step")
    for each in ran:
        if each.status != "completed":
            raise Unfit(f"step {step!r} did not complete: {each.error or each.status}")
    return ran


def narrowed(subject: Subject, passes: list[StepTrace]) -> Subject:
    """The row with only the tool calls, usage and time of these passes and of the steps inside them."""
    trace, ids = subject.trace, {each.id for each in passes}
    for step in trace.steps:
        if step.parent in ids:
            ids.add(step.id)
    calls = trace.tool_calls
    model_calls = [call for call in trace.model_calls if call.step_id in ids]
    if all(each.kind == "code" for each in passes) and not any(call.usage for call in model_calls):
        calls = None  # A Code step's tool calls show only in its model's replies.
    if calls:
        if not all("step_id" in call for call in calls):
            calls = None
        else:
            calls = [call for call in calls if call["step_id"] in ids]
    durations = [each.duration_ms for each in passes if each.duration_ms is not None]
    part = structs.replace(
        trace,
        tool_calls=calls,
        model_calls=model_calls,
        usage=Usage.total(step.usage for step in trace.steps if step.id in ids),
        latency_ms=sum(durations) if len(durations) == len(passes) else None,
    )
    return structs.replace(subject, trace=part, whole=subject.whole or trace)


def model_text(step: StepTrace) -> str | None:
    """What a plain LLM or Agent step said."""
    if step.kind not in ("llm", "agent") or not isinstance(step.output, dict):
        return None
    text = step.output.get("text")
    return text if isinstance(text, str) and step.output.keys() <= MODEL_KEYS else None


def output_of(step: StepTrace, path: Path | None, expected: Json) -> Json:
    """A step's output. For a model's step that is its text, unless the check speaks of the `text` key."""
    text = model_text(step)
    wrapped = (
        path.first_key in MODEL_KEYS if path else isinstance(expected, dict) and expected.keys() == {"text"}
    )
    return step.output if text is None or wrapped else text


def values_at(path: Path, value: Json) -> list[Json]:
    """The values at a JSONPath. Raises Unfit if there are none."""
    if found := path.find(value):
        return found
    raise Unfit(f"path not found: {path.text} in {shown(value)}", "path")


def in_cases(template: str, cases: Sequence[Any]) -> dict[str, Json]:
    """By case id, the value of an expression of `metadata` or `input`. Refused if no case has one."""
    values, faults = {}, []
    for case in cases:
        try:
            values[case.id] = render(template, {"metadata": case.metadata, "input": case.input})
        except Error as fault:
            faults.append(f"Case {case.id!r}: {fault}")
    if faults and not values:
        raise Error(faults[0])
    return values


def structured(expected: Json) -> Json:
    """An expectation as the object or list that it is, or that its cell spells. Otherwise ABSENT."""
    value = typed(expected)
    return value if isinstance(value, dict | list) else ABSENT


def with_sorted_keys(value: Json) -> Json:
    """A copy in which a wildcard meets the keys in one order, however they were written."""
    if isinstance(value, dict):
        return {key: with_sorted_keys(value[key]) for key in sorted(value)}
    return [with_sorted_keys(item) for item in value] if isinstance(value, list) else value
