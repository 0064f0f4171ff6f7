"""Anthropic's messages, to and from another provider."""

from collections.abc import Iterator

from orceval_nb.capture.protocols.common import text_part
from orceval_nb.capture.swap import common
from orceval_nb.capture.swap.common import NotCarried, SwappedReply
from orceval_nb.capture.wire import HttpRequest, HttpResponse
from orceval_nb.core.values import Json, dumps

_CARRIED = common.unchanged("max_tokens", "temperature", "top_p") | {"stop_sequences": "stop"}
_HANDLED = (
    *("model", "anthropic_version", "messages", "system", "stream", "tools", "tool_choice", "thinking"),
    *("output_config", "metadata", "cache_control"),
)
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_STOPS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}


def settings(body: dict[str, Json]) -> dict[str, Json]:
    given = common.carried(body, _CARRIED, _HANDLED)
    if body["messages"] and body["messages"][-1]["role"] == "assistant":
        raise NotCarried("A reply that the app has begun (a prefill)")
    if (thinking := body.get("thinking")) and thinking.get("type") != "disabled":
        given["thinking"] = thinking
    if tools := body.get("tools"):
        given["tools"] = [_tool(tool) for tool in tools]
    if choice := body.get("tool_choice"):
        given["tool_choice"] = _CHOICES.get(choice["type"]) or common.forced(choice["name"])
        if choice.get("disable_parallel_tool_use"):
            given["parallel_tool_calls"] = False
    output = body.get("output_config") or {}
    given |= common.carried(output, {"effort": "reasoning_effort"}, ["format"], "output_config.")
    if output.get("format"):
        given["response_format"] = common.schema_format(output["format"]["schema"])
    return given


def _tool(tool: Json) -> Json:
    if tool.get("type") not in (None, "custom"):
        raise NotCarried(f"The tool of type {tool['type']!r}")
    handled = ("type", "name", "description", "input_schema", "strict", "cache_control")
    common.carried(tool, {}, (*handled, "eager_input_streaming"), "tools.")
    return common.function(tool["name"], tool.get("description"), tool["input_schema"], tool.get("strict"))


def response(request: HttpRequest, answer: SwappedReply) -> HttpResponse:
    blocks = [text_part(text) for text in (answer.text, answer.refusal) if text]
    blocks += [
        {"type": "tool_use", "id": c["id"], "name": c["function"]["name"], "input": common.arguments_of(c)}
        for c in answer.calls
    ]
    body = {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.model,
        "content": blocks,
        "stop_reason": "refusal" if answer.refusal else _STOPS[answer.finish_reason],
        "stop_sequence": None,
        "usage": {"input_tokens": answer.prompt_tokens, "output_tokens": answer.completion_tokens},
    }
    return common.streamed(_events(body)) if request.body.get("stream") else common.whole(body)


def _events(body: Json) -> Iterator[Json]:
    begun = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": body | begun}
    for index, block in enumerate(body["content"]):
        empty: Json = {"text": ""} if "text" in block else {"input": {}}
        if "text" in block:
            delta = {"type": "text_delta", "text": block["text"]}
        else:
            delta = {"type": "input_json_delta", "partial_json": dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": body["usage"]}
    yield {"type": "message_stop"}
