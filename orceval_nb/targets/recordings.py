"""Matching a dry run's calls to the answers that a case recorded."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from orceval_nb.core.equality import same
from orceval_nb.core.trace import DRY_RUN, ToolCall, Trace
from orceval_nb.core.values import Json


class RecordedAnswer(NamedTuple):
    """What a recorded call returned, or the error that it raised."""

    result: Json
    error: str | None


class Recordings:
    """The recorded calls of one row. Those with neither a result nor an error answer nothing."""

    def __init__(self, calls: Iterable[Mapping[str, Json]]) -> None:
        self.remaining = [dict(call) for call in calls if "result" in call or call.get("error")]
        """The calls that can still answer, from which another `Recordings` can carry on."""

    def answer(
        self, name: str, arguments: Json, equal: Callable[[Json, Json], bool] = same
    ) -> RecordedAnswer | None:
        """Take the recorded answer to a call, or None if there is none.

        A recording with the same name and arguments answers, else one of that name with no `arguments`.
        Repeats of a call, as in polling, take such recordings in order, and then repeat the last.
        `equal(arguments, recorded)` compares arguments that can be written in more than one form.
        """
        named = [(at, call) for at, call in enumerate(self.remaining) if call["name"] == name]
        exact = [at for at, call in named if "arguments" in call and equal(arguments, call["arguments"])]
        matches = exact or [at for at, call in named if "arguments" not in call]
        if not matches:
            return None
        call = self.remaining.pop(matches[0]) if len(matches) > 1 else self.remaining[matches[0]]
        if call.get("error"):
            return RecordedAnswer(None, str(call["error"]))
        return RecordedAnswer(call["result"], None)

    def lacking(self, refused: Iterable[ToolCall], expected: Iterable[ToolCall]) -> list[ToolCall]:
        """Those that nothing answers, of the refused calls and the expected calls of recorded tools."""
        changed = [call for call in expected if "arguments" in call and self.arguments_of(call["name"])]
        lacking: list[ToolCall] = []
        for call in (*refused, *changed):
            if call not in lacking and not Recordings(self.remaining).answer(
                call["name"], call.get("arguments")
            ):
                lacking.append(call)
        return lacking

    def arguments_of(self, name: str) -> list[Json]:
        """The arguments with which calls of this name were recorded, for the message when none matches."""
        return [call["arguments"] for call in self.remaining if call["name"] == name and "arguments" in call]


def refused_calls(trace: Trace) -> list[ToolCall]:
    """The calls at which a dry run ended because nothing could answer them, by name and arguments."""
    calls = trace.tool_calls or () if trace.outage == DRY_RUN else ()
    return [
        ToolCall(name=call["name"], arguments=call["arguments"])
        if "arguments" in call
        else ToolCall(name=call["name"])
        for call in calls
        if "answered_by" not in call and "result" not in call
    ]
