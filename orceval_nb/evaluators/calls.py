"""Checks of the tools that were called."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from orceval_nb.core.errors import Error
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import ABSENT, Json, shown, to_json
from orceval_nb.core.verdict import Verdict
from orceval_nb.core.wording import counted
from orceval_nb.evaluators.base import Evaluator, Texts
from orceval_nb.evaluators.pairing import pair_in_order, pair_unordered
from orceval_nb.evaluators.structure import Matcher, summary_of
from orceval_nb.evaluators.subject import Unfit
from orceval_nb.paths.json_text import json_in, parse_json
from orceval_nb.paths.jsonpath import parse_path

Match = Literal["exact", "any_order", "in_order", "includes", "only"]
Arguments = Literal["exact", "subset", "ignore"]

_MOST_SHOWN = 5
_RENAMED = {"tool_name": "name"} | dict.fromkeys(
    ("args", "kwargs", "input", "tool_input", "parameters", "inputParameters", "input_parameters"),
    "arguments",
)
_NOT_ARGUMENTS = {*ToolCall.__annotations__, "id", "type", "description", "reasoning", "output"}


class Pairing(NamedTuple):
    """How the calls that were made line up with those expected."""

    matched: list[tuple[ToolCall, ToolCall]]
    """(made, expected)"""
    missing: list[ToolCall]
    extra: list[ToolCall]


def pair_calls(
    made: Sequence[ToolCall],
    expected: Sequence[ToolCall],
    match: Match = "exact",
    arguments: Arguments = "exact",
) -> Pairing:
    """Match actual calls to expected ones, as many as the mode allows. Each is used once at most."""
    matcher = Matcher(subset=arguments == "subset")

    def fits(call: ToolCall, wanted: ToolCall) -> bool:
        if call["name"] != wanted["name"]:
            return False
        return (
            arguments == "ignore"
            or "arguments" not in wanted
            or matcher.fits(_arguments(call), _arguments(wanted))
        )

    pairs = dict((pair_in_order if match in ("exact", "in_order") else pair_unordered)(made, expected, fits))
    used = set(pairs.values())
    return Pairing(
        [(made[found], expected[wanted]) for wanted, found in pairs.items()],
        [call for index, call in enumerate(expected) if index not in pairs],
        [call for index, call in enumerate(made) if index not in used],
    )


def _arguments(call: Mapping[str, Json]) -> Json:
    arguments = call.get("arguments")
    # Chat APIs give arguments as JSON text.
    if isinstance(arguments, str) and isinstance(parsed := parse_json(arguments), dict):
        return parsed
    return {} if arguments is None else arguments


def as_calls(calls: Json, place: str) -> list[ToolCall]:
    """Tool calls, from names, our shape or those of OpenAI, Anthropic, LangChain, Google ADK and DeepEval."""
    if not isinstance(calls, list):
        raise Error(f"{place} must be a list of tool calls, not {shown(calls)}.")
    return [_as_call(call, place) for call in calls]


def _as_call(given: Json, place: str) -> ToolCall:
    call = {"name": given} if isinstance(given, str) else given
    if isinstance(call, dict) and not ("name" in call and "arguments" in call):
        if isinstance(inner := call.get("function"), dict):
            call = {key: call[key] for key in call if key in ToolCall.__annotations__} | inner
            call |= {"arguments": _arguments(call)} if "arguments" in call else {}
        call = {_RENAMED.get(key, key): value for key, value in call.items()}
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise Error(f'{place} holds {shown(given)}. A tool call is {{"name": ..., "arguments": {{...}}}}.')
    # Taken for a call without arguments, it would accept any.
    if "arguments" not in call and (others := call.keys() - _NOT_ARGUMENTS):
        raise Error(f'The tool call {shown(given)} has {min(others)!r}. Arguments go under "arguments".')
    return call  # type: ignore[return-value]


def _reported(value: Json) -> list[ToolCall]:
    try:
        return as_calls(json_in(value) if isinstance(value, str) else value, "It")
    except Error:
        raise Unfit(f"expected a list of tool calls, got {shown(value)}", "path") from None


def _written(calls: Sequence[ToolCall]) -> str:
    texts = [
        f"{call['name']}({shown(call['arguments'], 120) if call.get('arguments') else ''})"
        for call in calls[:_MOST_SHOWN]
    ]
    return ", ".join(texts) + (f" and {len(calls) - _MOST_SHOWN} more" if len(calls) > _MOST_SHOWN else "")


class Calls(Evaluator):
    """Compares the tool calls that were made with those expected. With only `forbidden`, checks only that.

    With a `path`, the calls are the list that the output holds there, not those that were captured.
    """

    kind: ClassVar[str] = "calls"

    expected: Json = Field(default=ABSENT, kw_only=False)
    """Calls or tool names; left out, the case's `expected_calls`. A call without arguments accepts any."""
    match: Match = "exact"
    """exact; any_order; in_order and includes, which allow extra calls; only, which allows missing ones."""
    arguments: Arguments = "exact"
    """exact; subset, which allows extra arguments; or ignore."""
    forbidden: Texts = Field(default_factory=list)
    """Names of tools that must not be called."""

    @property
    def own_expected(self) -> Json:
        return ABSENT

    def wants(self) -> dict[str, bool]:
        source = {"calls" if self.path is None else "actual": True}
        return source | ({"expected_calls": not self.forbidden} if self.expected is ABSENT else {})

    def grades_output(self) -> bool:
        return False

    def compare(self, calls: Json = None, expected_calls: Json = None, actual: Json = ABSENT) -> Verdict:
        made = as_calls(calls, "calls") if self.path is None else _reported(actual)
        expected = expected_calls if self.expected is ABSENT else self.expected
        banned = [call for call in made if call["name"] in self.forbidden]
        faults = [f"expected no call of a forbidden tool, got {_written(banned)}"] if banned else []
        source = "seen" if self.path is None else "reported"  # Another service may have made others.
        if expected is None:
            return Verdict(
                "fail" if faults else "pass",
                None,
                "".join(faults) or f"no forbidden tool is among the {counted(len(made), 'call')} {source}",
                actual=made,
            )
        expected = as_calls(expected, "expected_calls")
        faults += self._faults(made, expected)
        reason = "; ".join(faults) or f"the calls {source} are as expected: {_written(made) or 'none'}"
        return Verdict("fail" if faults else "pass", None, reason, actual=made, expected=expected)

    def _faults(self, made: list[ToolCall], expected: list[ToolCall]) -> list[str]:
        _, missing, extra = pair_calls(made, expected, self.match, self.arguments)
        lacking = missing if self.match != "only" else []
        surplus = extra if self.match not in ("in_order", "includes") else []
        if lacking and not pair_calls(made, expected, "includes", self.arguments).missing:
            return [f"calls out of order: expected {_written(expected)}, got {_written(made)}"]
        faults = [
            f"{len(calls)} {what} call{'s' * (len(calls) > 1)}: {_written(calls)}"
            for what, calls in (("missing", lacking), ("extra", surplus))
            if calls
        ]
        if not faults:
            return []
        near = [
            (call, wanted)
            for wanted in missing[:_MOST_SHOWN]
            for call in extra
            if call["name"] == wanted["name"]
        ]
        if near:
            call, wanted = near[0]
            found = Matcher(self.arguments == "subset").differences(_arguments(call), _arguments(wanted))
            faults += [f"in the arguments of {call['name']}, {summary_of(found)}"] if found else []
        elif not surplus:
            faults.append(f"got {_written(made) or 'no calls'}")
        elif not lacking:
            faults.append(f"expected {_written(expected) or 'no calls'}")
        return faults

    @field_validator("expected")
    @classmethod
    def _are_calls(cls, expected: object) -> Json:
        place = "The expected value of Calls"
        return ABSENT if expected in (ABSENT, None) else as_calls(to_json(expected, place), place)

    @model_validator(mode="after")
    def _path_names_one_list(self) -> Self:
        if self.path is not None and not parse_path(self.path).singular:
            raise ValueError("its path must name the one list that holds the calls, such as $.tool_calls.")
        return self
