"""The form that every protocol is read into: OpenAI's chat messages, with three additions.

A tool that the provider runs is a call of type "hosted", which holds its result as `content`. A result that
is a failure has `is_error`. A reply with several choices has the rest in `other_choices`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Protocol

from msgspec import Struct

from orceval_nb.core.values import Json, as_text


class ChatRequest(Struct, frozen=True):
    """What a model is asked."""

    model: str | None
    messages: list[Json]
    tools: Mapping[str, str] = {}
    """The description of each tool on offer, by its name."""
    can_call_tools: bool = True


class ChatReply(Struct, frozen=True):
    """What a model answered."""

    message: Json
    usage: Json = None
    """As the provider wrote it, for `llm.usage_of`. None where the reply has no final count."""
    model: str | None = None
    tier: str | None = None


class WireProtocol(Protocol):
    """A module that reads one provider's format. Its functions may raise on what they cannot read."""

    PROVIDER: str
    """litellm's name for the provider, under which prices are listed."""
    PATH: re.Pattern[str]

    def accepts(self, body: dict[str, Json]) -> bool:
        """Whether a body sent to such a path is a model call."""

    def read_request(self, path: str, body: dict[str, Json]) -> ChatRequest:
        """The request in the common form."""

    def read_reply(self, body: Json) -> ChatReply:
        """The reply in the common form."""

    def merge(self, events: list[Json]) -> Json:
        """The body that a stream's events add up to, as far as they go."""


def tools_of(definitions: Iterable[Mapping[str, Json]]) -> dict[str, str]:
    """The descriptions of tools by name. Nothing else is kept, since a hosted tool's settings hold keys."""
    return {
        str(each.get("name") or each.get("type")): str(each.get("description", "")) for each in definitions
    }


def snake_case(name: str) -> str:
    """The other spelling that Google accepts for a field."""
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def tool_call(call_id: Json, name: Json, arguments: Json, kind: str = "function") -> dict[str, Json]:
    """An entry of a message's `tool_calls`."""
    return {"id": call_id, "type": kind, "function": {"name": name, "arguments": as_text(arguments)}}


def tool_result(call_id: Json, content: Json, is_error: bool = False) -> dict[str, Json]:
    """The message that answers a call."""
    return {"role": "tool", "tool_call_id": call_id, "content": content} | (
        {"is_error": True} if is_error else {}
    )


def text_part(text: str) -> dict[str, Json]:
    """A text, as a part of a message's content."""
    return {"type": "text", "text": text}


def image_part(media_type: str, data: str) -> dict[str, Json]:
    """An image in base64, as a part of a message's content."""
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}


def content_of(parts: list[Json]) -> Json:
    """A message's content: one text if its parts are all text, and None if it has none."""
    if all(part.get("type") == "text" for part in parts):
        return "".join(part["text"] for part in parts) if parts else None
    return parts


def message(role: str, parts: list[Json], calls: Iterable[Json] = (), reasoning: str = "") -> dict[str, Json]:
    """A message from its parts."""
    more = {"tool_calls": list(calls), "reasoning_content": reasoning}
    return {"role": role, "content": content_of(parts)} | {key: value for key, value in more.items() if value}


def with_others(choices: list[dict[str, Json]]) -> Json:
    """The reply that holds these choices."""
    return choices[0] | ({"other_choices": choices[1:]} if choices[1:] else {})
