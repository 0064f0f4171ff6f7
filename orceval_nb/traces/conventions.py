"""What a span says, in the GenAI convention or in OpenInference's. Messages come out in OpenAI's form."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Final

from orceval_nb.core.values import ABSENT, Json, as_text
from orceval_nb.paths.json_text import parse_json
from orceval_nb.traces.spans import Span

_KINDS: Final = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "llm"), "llm"),
    **dict.fromkeys(("embeddings", "embedding"), "embedding"),
    **dict.fromkeys(("execute_tool", "tool"), "call"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("create_agent", "invoke_workflow", "retrieval", "chain"), "code"),
}
_HIDDEN: Final = "__REDACTED__"
"""What OpenInference writes in place of a value that it was told to hide."""
_COUNTS: Final = {
    "prompt_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "completion_tokens": (
        *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        "llm.token_count.completion",
    ),
    "cached_tokens": ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation.input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
}


@dataclasses.dataclass(eq=False)
class Operation:
    """What one span did. None is what it does not say."""

    span: Span
    kind: str
    """llm, embedding, call, agent, code, or "" for a span in neither convention."""
    name: str
    input: Json
    output: Json
    model: str | None
    counts: dict[str, Json] | None
    messages: list[Any] | None
    reply: Any
    id: Json
    """The provider's id of the response, or of the tool call."""


def operation_of(span: Span) -> Operation:
    """Read a span's attributes."""
    attributes = {name: value for name, value in span.attributes.items() if value != _HIDDEN}

    def first(*names: str) -> Any:
        return next((attributes[name] for name in names if attributes.get(name) is not None), None)

    said = str(first("openinference.span.kind", "gen_ai.operation.name") or "").lower()
    counts = {name: count for name, keys in _COUNTS.items() if (count := first(*keys)) is not None}
    # A call that is passed over would make the cost too low and hide its tool calls.
    is_call = "gen_ai.request.model" in attributes or (bool(counts) and not said)
    kind = _KINDS.get(said, "llm" if is_call else "code" if said else "")
    input, output = (
        first(f"{side}.value")
        if first(f"{side}.mime_type") == "text/plain"
        else parsed(first(f"{side}.value"))
        for side in ("input", "output")
    )
    if kind != "call" and first("output.mime_type") is None:  # Text, unless it says otherwise.
        output = first("output.value", "final_result")
    name, own_id = span.name, first("gen_ai.response.id")
    match output:
        case {"type": "tool", "data": {"content": content, "tool_call_id": call_id}}:  # LangChain's message.
            output, own_id = content, call_id
        case {"llm_output": {"id": response_id}} | {"id": response_id} if kind == "llm":
            own_id = response_id
    if kind == "call":
        name = str(first("gen_ai.tool.name", "tool.name") or name)
        own_id = first("gen_ai.tool.call.id", "tool.id") or own_id
        input = parsed(first("gen_ai.tool.call.arguments", "tool_arguments")) if input is None else input
        output = parsed(first("gen_ai.tool.call.result", "tool_response")) if output is None else output
    messages, replies = (_messages(attributes, side) for side in ("input", "output"))
    if system := parsed(first("gen_ai.system_instructions")):
        parts = system if isinstance(system, list) else [{"type": "text", "content": system}]
        messages[:0] = _from_parts({"role": "system", "parts": parts})
    model = first("gen_ai.request.model", "llm.model_name", "embedding.model_name", "gen_ai.response.model")
    reply = replies[0] if replies else None
    return Operation(span, kind, name, input, output, model, counts or None, messages or None, reply, own_id)


def parsed(value: Json) -> Json:
    """An attribute's value, which is JSON in text where the exporter has no nested values."""
    return value if not isinstance(value, str) or (found := parse_json(value)) is ABSENT else found


def _messages(attributes: dict[str, Json], side: str) -> list[Any]:
    # An attribute that a length limit cut short is no list.
    if isinstance(given := parsed(attributes.get(f"gen_ai.{side}.messages")), list):
        return [message for each in given for message in _from_parts(each)]
    messages = []
    for each in _items(attributes, f"llm.{side}_messages."):
        texts = [part.get("message_content.text") or "" for part in _items(each, "message.contents.")]
        calls = [
            _call(*(call.get(f"tool_call.{key}") for key in ("id", "function.name", "function.arguments")))
            for call in _items(each, "message.tool_calls.")
        ]
        if older := each.get("message.function_call_name"):
            calls.append(_call(None, older, each.get("message.function_call_arguments_json")))
        message = _message(
            each.get("message.role"), each.get("message.content", "".join(texts) or None), calls
        )
        answers = each.get("message.tool_call_id")
        messages.append(message | ({"tool_call_id": answers} if answers else {}))
    if side == "output" and messages[1:]:  # The Responses API has an item for each call and for the text.
        text = "".join(each["content"] or "" for each in messages) or None
        return [
            _message("assistant", text, [call for each in messages for call in each.get("tool_calls", ())])
        ]
    return messages


def _items(flat: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The list that was flattened into names such as prefix0.role and prefix1.role."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in flat.items():
        if key.startswith(prefix):
            number, _, rest = key.removeprefix(prefix).partition(".")
            items.setdefault(int(number), {})[rest] = value
    return [items[number] for number in sorted(items)]


def _from_parts(message: Any) -> Iterator[dict[str, Any]]:
    texts, calls = [], []
    for part in message["parts"]:
        if part["type"] == "text":
            texts.append(part.get("content") or "")
        elif part["type"] in ("tool_call", "server_tool_call"):
            calls.append(_call(part.get("id"), part["name"], part.get("arguments")))
        elif part["type"] == "tool_call_response":
            result = part.get("response", part.get("result"))
            yield {"role": "tool", "content": as_text(result), "tool_call_id": part.get("id")}
    if texts or calls:
        yield _message(message["role"], "".join(texts) or None, calls)


def _message(role: Json, content: Json, calls: list[Json]) -> dict[str, Any]:
    return {"role": role, "content": content} | ({"tool_calls": calls} if calls else {})


def _call(call_id: Json, name: Json, arguments: Json) -> Json:
    function = {"name": str(name), "arguments": None if arguments is None else as_text(arguments)}
    return {"id": call_id, "type": "function", "function": function}
