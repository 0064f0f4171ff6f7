"""The tool calls in an exchange with a model: asked for in a reply, and answered in a later request."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from orceval_nb.capture.protocols.framing import parse
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import Json


class ChatCall(NamedTuple):
    """One model call, in the common form."""

    messages: list[Json]
    reply: Json
    output_tools: frozenset[str]


def tool_calls_in(turns: Iterable[ChatCall]) -> list[ToolCall]:
    """Each call that the replies ask for, once. Calls that a request only recounts are not among them."""
    calls: list[ToolCall] = []
    unanswered: list[tuple[Json, ToolCall]] = []

    def take(call_id: Json, like: ToolCall | None) -> ToolCall | None:
        # Gemini's calls have no id, and frameworks make up their own.
        by_id = (at for at, (known, _) in reversed(list(enumerate(unanswered))) if call_id == known != "")
        alike = (at for at, (_, call) in enumerate(unanswered) if call == like)
        position = next(itertools.chain(by_id, alike), None)
        return None if position is None else unanswered.pop(position)[1]

    for messages, reply, output_tools in turns:
        for result, asked in _new_results(messages):
            if call := take(result.get("tool_call_id"), asked):
                _answer(call, result)
        for request in _requests(reply):
            if (made := _as_call(request))["name"] in output_tools:
                continue
            # A hosted call that needs approval is in two replies: asked for, and then made.
            call = (request.get("type") == "hosted" and take(request.get("id"), None)) or made
            if call is made:
                calls.append(call)
            if "content" in request:
                _answer(call, request)
            else:
                unanswered.append((request.get("id"), call))
    return calls


def calls_asked(message: Json) -> list[tuple[Json, ToolCall]]:
    """The calls that a message asks the app to make, in any of its choices, each with its id."""
    return [(each.get("id"), _as_call(each)) for each in _requests(message) if each.get("type") != "hosted"]


def _requests(message: Json) -> list[dict[str, Json]]:
    if not isinstance(message, dict):
        return []
    requests = message.get("tool_calls")
    own = [each for each in requests if isinstance(each, dict)] if isinstance(requests, list) else []
    return own + [each for other in message.get("other_choices", ()) for each in _requests(other)]


def _new_results(messages: list[Json]) -> Iterator[tuple[dict[str, Json], ToolCall | None]]:
    """The tool results after the model's last message, each with the call that it answers, if shown."""
    chat = [message for message in messages if isinstance(message, dict)]
    last = next((at for at in reversed(range(len(chat))) if chat[at].get("role") == "assistant"), -1)
    asked = {str(each.get("id")): _as_call(each) for each in _requests(chat[last])} if last >= 0 else {}
    for message in chat[last + 1 :]:
        if message.get("role") == "tool":
            yield message, asked.get(str(message.get("tool_call_id")))


def _as_call(request: dict[str, Json]) -> ToolCall:
    function = request.get("function")
    function = function if isinstance(function, dict) else {}
    return ToolCall(name=str(function.get("name")), arguments=_value(function.get("arguments") or {}))


def _answer(call: ToolCall, result: dict[str, Json]) -> None:
    if result.get("is_error"):
        call["error"] = str(result.get("content"))
    else:
        call["result"] = _value(result.get("content"))
    call["answered_by"] = "tool"


def _value(content: Json) -> Json:
    """The object or list that a text spells. Other text stays text."""
    parsed = parse(content.encode()) if isinstance(content, str) else None
    return parsed if isinstance(parsed, dict | list) else content
