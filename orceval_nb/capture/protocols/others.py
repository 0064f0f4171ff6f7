"""Calls that are known for what they are, but not read. They make a row's cost unknown, and not too low."""

import re

from orceval_nb.capture.protocols.common import ChatReply, ChatRequest
from orceval_nb.core.values import Json

PROVIDER = "openai"
PATH = re.compile(
    r"/(completions|images/(generations|edits)|audio/(speech|transcriptions|translations)|rerank|embed"
    r"|interactions|responses/compact|(api|v\d)/(chat|generate))/?$"
)


def accepts(body: dict[str, Json]) -> bool:
    return isinstance(body.get("model"), str)


def read_request(path: str, body: dict[str, Json]) -> ChatRequest:
    prompt = body.get("prompt", body.get("input"))
    messages = body.get("messages") or ([{"role": "user", "content": prompt}] if prompt else [])
    return ChatRequest(body["model"], list(messages), can_call_tools=bool(body.get("tools")))


def read_reply(body: Json) -> ChatReply:
    # Only a text completion is priced by its tokens alone.
    return ChatReply(None, body.get("usage") if "choices" in body else None)


def merge(events: list[Json]) -> Json:
    return events[-1]
