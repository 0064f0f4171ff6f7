"""Gemini's generateContent and embeddings, from Google AI or Vertex AI."""

import re

from orceval_nb.capture.protocols import common, embeddings
from orceval_nb.capture.protocols.common import ChatReply, ChatRequest
from orceval_nb.core.values import Json, as_text, fingerprint

PROVIDER = "gemini"
PATH = re.compile(
    r":(generateContent|streamGenerateContent|embedContent|batchEmbedContents)$|embedding[^/]*:predict$"
)


def accepts(body: dict[str, Json]) -> bool:
    return bool(body.keys() & {"contents", "content", "requests", "instances"})


def _field(holder: Json, name: str) -> Json:
    """A field by either of the spellings that Google accepts."""
    return (holder or {}).get(name) or (holder or {}).get(common.snake_case(name))


def _several(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value] if value else []


def read_request(path: str, body: dict[str, Json]) -> ChatRequest:
    model = path.rpartition("/")[2].rpartition(":")[0]
    if "instances" in body:
        return embeddings.request_for(model, [each.get("content", "") for each in body["instances"]])
    if "contents" not in body:
        contents = [each["content"] for each in body.get("requests", [body])]
        return embeddings.request_for(
            model, [_messages("user", each, [])[-1]["content"] for each in contents]
        )
    system = _field(body, "systemInstruction")
    messages = _messages("system", system, []) if system else []
    asked: list[Json] = []
    for turn in _several(body["contents"]):
        messages += _messages("assistant" if turn.get("role") == "model" else "user", turn, asked)
        asked = list(messages[-1].get("tool_calls", asked))
    declared = (
        each for tool in _several(body.get("tools")) for each in _field(tool, "functionDeclarations") or ()
    )
    return ChatRequest(model, messages, common.tools_of(declared))


def read_reply(body: Json) -> ChatReply:
    counts = body.get("usageMetadata") or {}
    if body.keys() & {"embedding", "embeddings"}:
        return embeddings.reply_for(counts.get("promptTokenCount"))
    if "predictions" in body:
        tokens = [
            each.get("embeddings", {}).get("statistics", {}).get("token_count")
            for each in body["predictions"]
        ]
        return embeddings.reply_for(None if None in tokens else int(sum(tokens)))
    if not body.keys() & {"candidates", "promptFeedback"}:
        raise ValueError("no candidates")
    candidates = body.get("candidates") or [{}]
    choices = [_messages("assistant", each.get("content") or {}, [])[-1] for each in candidates]
    usage = {"candidatesTokenCount": 0} | counts  # Google leaves out a count of 0.
    return ChatReply(common.with_others(choices), usage if counts else None, body.get("modelVersion"))


def _messages(role: str, turn: Json, asked: list[Json]) -> list[Json]:
    """One of Gemini's turns. A result without an id takes that of the first call of its name in `asked`."""
    results, parts, reasoning = [], [], ""
    calls: list[Json] = []
    for part in _several(turn.get("parts")):
        if "text" in part and part.get("thought"):
            reasoning += part["text"]
        elif part.get("text") is not None:
            parts += [common.text_part(part["text"])] if part["text"] else []
        elif call := _field(part, "functionCall"):
            calls.append(common.tool_call(call.get("id") or "", call["name"], call.get("args") or {}))
        elif result := _field(part, "functionResponse"):
            named = [each for each in asked if each["function"]["name"] == result["name"]]
            asked[:] = [each for each in asked if not named or each is not named[0]]
            call_id = result.get("id") or (named[0]["id"] if named else "")
            results.append(common.tool_result(call_id, as_text(result.get("response"))))
        elif code := _field(part, "executableCode"):
            calls.append(common.tool_call("", "code_execution", code, "hosted"))
        elif (data := _field(part, "inlineData")) and str(_field(data, "mimeType")).startswith("image/"):
            parts.append(common.image_part(_field(data, "mimeType"), data["data"]))
        else:
            parts.append(part)
    for number, call in enumerate(calls):
        call["id"] = call["id"] or f"{call['function']['name']}-{number}-{fingerprint(call['function'])}"
    return results + ([common.message(role, parts, calls, reasoning)] if parts or not results else [])


def merge(events: list[Json]) -> Json:
    body: dict[str, Json] = {}
    parts: dict[int, list[Json]] = {}
    finished = False
    for event in events:
        body |= event
        for candidate in event.get("candidates") or ():
            parts.setdefault(candidate.get("index", 0), []).extend(
                candidate.get("content", {}).get("parts", ())
            )
            finished = finished or bool(candidate.get("finishReason"))
    body["candidates"] = [{"content": {"parts": each}} for each in parts.values()]
    return body if finished else body | {"usageMetadata": None}  # Until then, the counts are running totals.
