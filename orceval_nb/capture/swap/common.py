"""What the translators share. Each lists what it can carry over, and refuses the rest by name."""

from collections.abc import Collection, Iterable, Mapping
from typing import Protocol

from msgspec import Struct

from orceval_nb.capture.protocols.common import snake_case, text_part
from orceval_nb.capture.protocols.framing import parse
from orceval_nb.capture.wire import HttpRequest, HttpResponse
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.values import Json, as_text, encode, shown


class NotCarried(Error):
    """A part of a request that another provider cannot be given."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} cannot be carried over to another provider. Take that out of the app's request, or "
            "name a model of the app's own provider."
        )


class SwappedReply(Struct, frozen=True):
    """Another provider's reply, to be written in the app's protocol."""

    id: str
    model: str
    text: str | None
    calls: list[Json]
    """In OpenAI's chat form."""
    finish_reason: str
    """stop, tool_calls, length or content_filter."""
    prompt_tokens: int
    completion_tokens: int
    refusal: str | None = None


class Translator(Protocol):
    """A module that turns one protocol's request into litellm's, and the answer back."""

    def settings(self, body: dict[str, Json]) -> dict[str, Json]:
        """litellm's arguments, but for the model and messages. Raises NotCarried."""

    def response(self, request: HttpRequest, answer: SwappedReply) -> HttpResponse:
        """The answer as the app's provider would have sent it."""


def carried(
    given: Mapping[str, Json], names: Mapping[str, str], handled: Collection[str] = (), place: str = ""
) -> dict[str, Json]:
    """The settings under litellm's `names`. Any other that is set, and not `handled`, is refused."""
    given = {name: value for name, value in given.items() if value not in (None, [], {})}
    if others := [place + name for name in given if name not in names and name not in handled]:
        raise NotCarried(listed(others))
    return {names[name]: value for name, value in given.items() if name in names}


def unchanged(*names: str) -> dict[str, str]:
    """The `names` of settings that litellm spells the same."""
    return {name: name for name in names}


def function(name: str, description: Json, parameters: Json, strict: Json = None) -> Json:
    """A tool in OpenAI's chat form."""
    more = {"description": description, "strict": strict}
    declared = {"name": name, "parameters": parameters or {"type": "object", "properties": {}}}
    return {"type": "function", "function": declared | {key: value for key, value in more.items() if value}}


def forced(name: str) -> Json:
    """The `tool_choice` that demands one tool."""
    return {"type": "function", "function": {"name": name}}


def schema_format(schema: Json, name: str = "output", **more: Json) -> Json:
    """The `response_format` that asks for JSON of a schema."""
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema, **more}}


def portable(message: dict[str, Json]) -> dict[str, Json]:
    """A message of the common form, as any provider takes it."""
    for call in message.get("tool_calls") or ():
        if call.get("type", "function") != "function":
            raise NotCarried(f"An earlier call of a {call['type']} tool")
    content = message.get("content")
    if isinstance(content, list):
        content = [_portable_part(part) for part in content]
    elif message["role"] == "tool":
        content = "" if content is None else as_text(content)
    if message.get("is_error"):
        content = [text_part("Error:"), *content] if isinstance(content, list) else f"Error: {content}"
    kept = {name: message[name] for name in ("name", "tool_calls", "tool_call_id") if message.get(name)}
    return {"role": message["role"], "content": content or message.get("refusal") or content} | kept


def _portable_part(part: Json) -> Json:
    kind = part.get("type") or next(iter(part), "empty")
    if kind in ("text", "input_text"):
        return text_part(part["text"])
    if kind == "image_url":
        return part
    if kind == "image" and "url" in part["source"]:
        return {"type": "image_url", "image_url": {"url": part["source"]["url"]}}
    raise NotCarried(f"A message's part of type {kind!r}")


def arguments_of(call: Json) -> Json:
    """A call's arguments, for a protocol that has them as an object."""
    text = call["function"].get("arguments") or "{}"
    if not isinstance(arguments := parse(text.encode()), dict):
        raise Error(f"It called a tool with arguments that are no JSON object: {shown(text)}.")
    return arguments


def snake_keys(given: Mapping[str, Json] | None) -> dict[str, Json]:
    """An object of Google's, which takes either spelling of a field, in one of them."""
    return {snake_case(name): value for name, value in (given or {}).items()}


def whole(body: Json) -> HttpResponse:
    """A response of one JSON value."""
    return HttpResponse.made_up(200, encode(body))


def streamed(events: Iterable[Json], end: bytes = b"") -> HttpResponse:
    """A response of server-sent events, each named for its type if it has one."""
    lines = (
        (f"event: {event['type']}\n".encode() if "type" in event else b"") + b"data: %b\n\n" % encode(event)
        for event in events
    )
    return HttpResponse.made_up(200, b"".join(lines) + end, "text/event-stream")
