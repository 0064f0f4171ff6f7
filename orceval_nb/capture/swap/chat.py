"""OpenAI's chat completions, to and from another provider."""

import time

from orceval_nb.capture.swap import common
from orceval_nb.capture.swap.common import NotCarried, SwappedReply
from orceval_nb.capture.wire import HttpRequest, HttpResponse
from orceval_nb.core.values import Json

_CARRIED = common.unchanged(
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed", "reasoning_effort"),
    *("frequency_penalty", "presence_penalty", "tools", "tool_choice", "parallel_tool_calls"),
    "response_format",
)
_HANDLED = ("model", "messages", "stream", "stream_options")
BOOKKEEPING = ("user", "metadata", "store", "safety_identifier", "prompt_cache_key", "prompt_cache_retention")
"""For the provider's records and cache. No reply depends on them."""
_DEFAULTS = {"n": 1, "logprobs": False, "frequency_penalty": 0, "presence_penalty": 0}


def settings(body: dict[str, Json]) -> dict[str, Json]:
    for tool in body.get("tools") or ():
        if tool.get("type", "function") != "function":
            raise NotCarried(f"The tool of type {tool['type']!r}")
    given = {name: value for name, value in body.items() if value != _DEFAULTS.get(name)}
    return common.carried(given, _CARRIED, (*_HANDLED, *BOOKKEEPING))


def response(request: HttpRequest, answer: SwappedReply) -> HttpResponse:
    head = {"id": f"chatcmpl-{answer.id}", "created": int(time.time()), "model": answer.model}
    usage = {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.completion_tokens}
    usage["total_tokens"] = sum(usage.values())
    said: dict[str, Json] = {"role": "assistant", "content": answer.text, "refusal": answer.refusal}
    ending = {"index": 0, "finish_reason": answer.finish_reason}
    if not request.body.get("stream"):
        choice = ending | {"message": said | ({"tool_calls": answer.calls} if answer.calls else {})}
        return common.whole(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
    deltas = [said, *({"tool_calls": [call | {"index": at}]} for at, call in enumerate(answer.calls))]
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": each, "finish_reason": None}]} for each in deltas
    ]
    chunks.append({"choices": [ending | {"delta": {}}]})
    if (request.body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = (head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks)
    return common.streamed(events, b"data: [DONE]\n\n")
