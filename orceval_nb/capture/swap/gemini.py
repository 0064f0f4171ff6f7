"""Gemini's generateContent, to and from another provider."""

from orceval_nb.capture.swap import common
from orceval_nb.capture.swap.common import NotCarried, SwappedReply, snake_keys
from orceval_nb.capture.wire import HttpRequest, HttpResponse
from orceval_nb.core.values import Json

_HANDLED = ("model", "contents", "system_instruction", "tools", "tool_config", "generation_config", "labels")
_CARRIED = common.unchanged("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty") | {
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
}
_FORMAT = ("response_mime_type", "response_schema", "response_json_schema")
_DEFAULTS = {"candidate_count": 1, "response_modalities": ["TEXT"], "response_mime_type": "text/plain"}
_MODES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none"}
_STOPS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}


def settings(body: dict[str, Json]) -> dict[str, Json]:
    body = snake_keys(body)
    common.carried(body, {}, _HANDLED)
    config = snake_keys(body.get("generation_config"))
    config = {name: value for name, value in config.items() if value != _DEFAULTS.get(name)}
    given = common.carried(config, _CARRIED, _FORMAT)
    if (kind := config.get("response_mime_type")) not in (None, "application/json"):
        raise NotCarried(f"The response_mime_type {kind!r}")
    if schema := config.get("response_json_schema") or _json_schema(config.get("response_schema")):
        given["response_format"] = common.schema_format(schema)
    elif kind:
        given["response_format"] = {"type": "json_object"}
    choice = snake_keys(body.get("tool_config"))
    common.carried(choice, {}, ["function_calling_config"])
    calling = snake_keys(choice.get("function_calling_config"))
    allowed, tools = calling.get("allowed_function_names"), body.get("tools") or []
    declared = [each for tool in (tools if isinstance(tools, list) else [tools]) for each in _functions(tool)]
    if declared := [each for each in declared if not allowed or each["function"]["name"] in allowed]:
        given["tools"] = declared
        if mode := calling.get("mode"):
            given["tool_choice"] = _MODES[mode.upper()]
    return given


def _functions(tool: Json) -> list[Json]:
    tool = snake_keys(tool)
    if hosted := sorted(tool.keys() - {"function_declarations"}):
        raise NotCarried(f"The tool of type {hosted[0]!r}")
    return [
        common.function(
            each["name"],
            each.get("description"),
            each.get("parameters_json_schema") or _json_schema(each.get("parameters")),
        )
        for each in map(snake_keys, tool.get("function_declarations") or ())
    ]


def _json_schema(schema: Json) -> Json:
    """JSON Schema from Google's own kind, which has its types in capitals and marks what may be null."""
    if not schema:
        return schema
    made = {}
    for name, value in snake_keys(schema).items():
        first, *rest = name.split("_")
        made[first + "".join(map(str.title, rest))] = value
    made.pop("propertyOrdering", None)
    nullable = made.pop("nullable", False)
    if "type" in made:
        made["type"] = made["type"].lower()
    if "properties" in made:
        made["properties"] = {name: _json_schema(each) for name, each in made["properties"].items()}
    if "items" in made:
        made["items"] = _json_schema(made["items"])
    if "anyOf" in made:
        made["anyOf"] = [_json_schema(each) for each in made["anyOf"]]
    return {"anyOf": [made, {"type": "null"}]} if nullable else made


def response(request: HttpRequest, answer: SwappedReply) -> HttpResponse:
    parts: list[Json] = [{"text": text} for text in (answer.text, answer.refusal) if text]
    parts += [
        {"functionCall": {"id": c["id"], "name": c["function"]["name"], "args": common.arguments_of(c)}}
        for c in answer.calls
    ]
    reason = _STOPS.get(answer.finish_reason, "STOP")
    counts = {"promptTokenCount": answer.prompt_tokens, "candidatesTokenCount": answer.completion_tokens}
    body = {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": reason}],
        "usageMetadata": counts | {"totalTokenCount": sum(counts.values())},
        "modelVersion": answer.model,
        "responseId": answer.id,
    }
    if "streamGenerateContent" not in request.url:
        return common.whole(body)
    return common.streamed([body]) if "alt=sse" in request.url else common.whole([body])
