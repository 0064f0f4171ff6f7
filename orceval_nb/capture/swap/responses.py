"""OpenAI's Responses, to and from another provider."""

import time
from collections.abc import Iterator

from orceval_nb.capture.swap import common
from orceval_nb.capture.swap.chat import BOOKKEEPING
from orceval_nb.capture.swap.common import NotCarried, SwappedReply
from orceval_nb.capture.wire import HttpRequest, HttpResponse
from orceval_nb.core.values import Json

_CARRIED = common.unchanged("temperature", "top_p", "parallel_tool_calls") | {
    "max_output_tokens": "max_tokens"
}
_HANDLED = (
    *("model", "input", "instructions", "stream", "stream_options", "tools", "tool_choice", "text"),
    *("reasoning", "include", *BOOKKEEPING),
)
_ITEMS = ("message", "function_call", "function_call_output", "reasoning")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def settings(body: dict[str, Json]) -> dict[str, Json]:
    given = common.carried(body, _CARRIED, _HANDLED)
    for item in body["input"] if isinstance(body.get("input"), list) else ():
        if (kind := item.get("type") or ("message" if "role" in item else "item_reference")) not in _ITEMS:
            raise NotCarried(f"An input of type {kind!r}")
    common.carried(dict.fromkeys(body.get("include") or (), True), {}, ["reasoning.encrypted_content"])
    given |= common.carried(body.get("reasoning") or {}, {"effort": "reasoning_effort"}, (), "reasoning.")
    if tools := body.get("tools"):
        given["tools"] = [_tool(tool) for tool in tools]
    if choice := body.get("tool_choice"):
        if isinstance(choice, dict) and choice.get("type") != "function":
            raise NotCarried(f"A tool_choice of type {choice.get('type')!r}")
        given["tool_choice"] = choice if isinstance(choice, str) else common.forced(choice["name"])
    form = dict(common.carried(body.get("text") or {}, {"format": "format"}, (), "text.").get("format", {}))
    if (kind := form.pop("type", "text")) != "text":
        given["response_format"] = common.schema_format(**form) if kind == "json_schema" else {"type": kind}
    return given


def _tool(tool: Json) -> Json:
    if tool.get("type") != "function":
        raise NotCarried(f"The tool of type {tool.get('type')!r}")
    return common.function(tool["name"], tool.get("description"), tool.get("parameters"), tool.get("strict"))


def response(request: HttpRequest, answer: SwappedReply) -> HttpResponse:
    parts: list[Json] = (
        [{"type": "output_text", "text": answer.text, "annotations": []}] if answer.text else []
    )
    parts += [{"type": "refusal", "refusal": answer.refusal}] if answer.refusal else []
    said = {"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "content": parts}
    calls = [
        {"type": "function_call", "id": f"fc_{answer.id}{at}", "call_id": call["id"]} | call["function"]
        for at, call in enumerate(answer.calls)
    ]
    reason = _INCOMPLETE.get(answer.finish_reason)
    body = {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": int(time.time()),
        "model": answer.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": [item | {"status": "completed"} for item in ([said] if parts else []) + calls],
        "tools": request.body.get("tools") or [],
        "tool_choice": request.body.get("tool_choice") or "auto",
        "parallel_tool_calls": request.body.get("parallel_tool_calls", True),
        "usage": {
            "input_tokens": answer.prompt_tokens,
            "output_tokens": answer.completion_tokens,
            "total_tokens": answer.prompt_tokens + answer.completion_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    if not request.body.get("stream"):
        return common.whole(body)
    return common.streamed(
        {"type": f"response.{kind}", "sequence_number": number} | event
        for number, (kind, event) in enumerate(_events(body))
    )


def _events(body: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty: Json = {"content": []} if "content" in item else {"arguments": ""}
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        for number, part in enumerate(item.get("content", ())):
            here, field = at | {"content_index": number}, "text" if "text" in part else "refusal"
            yield "content_part.added", here | {"part": part | {field: ""}}
            yield f"{part['type']}.delta", here | {"delta": part[field], "logprobs": []}
            yield f"{part['type']}.done", here | {field: part[field], "logprobs": []}
            yield "content_part.done", here | {"part": part}
        if "arguments" in item:
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "function_call_arguments.done", at | {"arguments": item["arguments"], "name": item["name"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield body["status"], {"response": body}
