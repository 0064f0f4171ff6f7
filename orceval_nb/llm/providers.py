"""Where a model is, and whether a call to it can be made."""

import functools
import importlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from orceval_nb.core import secrets
from orceval_nb.core.errors import Error, Halt, not_found
from orceval_nb.core.values import Json
from orceval_nb.llm import demo_models
from orceval_nb.llm.loading import load
from orceval_nb.llm.prices import listing_of
from orceval_nb.llm.reuse import routing

_REFUSED_SETTINGS = {
    "stream": "a reply is graded whole",
    "fallbacks": "another model's answer would be credited to this one",
    "context_window_fallback_dict": "another model's answer would be credited to this one",
}
_OTHER_CREDENTIALS = ("api_key", "headers", "extra_headers", "mock_response")
_OPENAI_ADDRESSES = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_OTHER_VARIABLES = {
    "anthropic": ("ANTHROPIC_AUTH_TOKEN",),
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN", "AZURE_OPENAI_AD_TOKEN", "AZURE_CLIENT_SECRET"),
    "gemini": ("GOOGLE_API_KEY",),
    "openrouter": ("OR_API_KEY",),
}
_ADDRESS_VARIABLE = re.compile(r"\w*_(API_BASE|BASE_URL)")
_PLACE_VARIABLE = re.compile(
    r"\w*_(URL|ENDPOINT|HOST|REGION|LOCATION|PROJECT|ACCOUNT|PROFILE|ORGANIZATION|SPACE|VERSION)(_ID|_NAME)?"
)
_VARIABLES_BEGIN = {"bedrock": ("AWS", "BEDROCK"), "sagemaker": ("AWS",), "watsonx": ("WATSONX", "WX", "WML")}
# Groq and Gemini before 3 refuse the request. Ollama holds every reply to the schema, so no tool is called.
_TOOLS_OR_SCHEMA = re.compile(r"^ollama|^groq/|gemini-(?![3-9])")
# Where these have no schemas of their own, litellm forces a call of a tool that takes the answer.
_SCHEMA_AS_TOOL = re.compile(r"^anthropic/|^bedrock/|claude")


def check_model(model: str, api_base: str | None = None, settings: Mapping[str, Any] | None = None) -> None:
    """Refuse an unknown provider, a missing key or a setting that the model does not take.

    It calls no model, but it blocks.
    """
    request = request_for(model, api_base, settings or {})
    if settings and (reason := load().unsupported(request)):
        raise Error(
            f"Model {model!r} does not take one of its settings. Change it, or leave it out: {reason}"
        )


def with_schema(request: dict[str, Any], schema: Json) -> dict[str, Any]:
    """The request, asking for an answer that fits: in words, if enforcing that would take its tools away."""
    if not request.get("tools") or _takes_schema_with_tools(request["model"]):
        named = {"name": "output", "schema": schema}
        return request | {"response_format": {"type": "json_schema", "json_schema": named}}
    wish = f"Give your final answer as JSON alone, which fits this JSON Schema: {json.dumps(schema)}"
    first, *rest = messages = request["messages"]
    if first["role"] == "system" and isinstance(first["content"], str):  # Some templates take only one.
        return request | {"messages": [first | {"content": f"{first['content']}\n\n{wish}"}, *rest]}
    return request | {"messages": [{"role": "system", "content": wish}, *messages]}


def _takes_schema_with_tools(model: str) -> bool:
    if _SCHEMA_AS_TOOL.search(model):
        return bool(listing_of(model).get("supports_native_structured_output"))
    return not _TOOLS_OR_SCHEMA.search(model)


def provider_of(model: str, api_base: str | None = None) -> str:
    """Where the text sent to this model goes, for people."""
    if model.startswith(f"{demo_models.PROVIDER}/"):
        return "a stand-in model on this computer"
    provider = model.partition("/")[0] if "/" in model else _provider(model, api_base, None)
    address = _address(provider, api_base)
    return urlsplit(address).netloc.rpartition("@")[2] if address else provider


def endpoint_of(request: Mapping[str, Any]) -> list[Json]:
    """What decides where litellm sends a request, beside its own arguments: variables, globals, headers."""
    provider = _provider(request["model"], request.get("api_base"), request.get("custom_llm_provider"))
    names = _place_variables(tuple(os.environ), provider.partition("_")[0], bool(request.get("api_base")))
    places, default_headers = load().defaults(request["model"])
    headers = [default_headers, *(request[name] for name in sorted(request) if name.endswith("headers"))]
    return [{name: os.environ.get(name) for name in names}, places, [*map(routing, filter(None, headers))]]


@functools.lru_cache(maxsize=32)
def _place_variables(names: tuple[str, ...], family: str, has_address: bool) -> list[str]:
    # Every provider's address, since not all are named for theirs. One too many only costs a second payment.
    own = _VARIABLES_BEGIN.get(family, (family.upper(),))
    return sorted(
        name
        for name in names
        if (
            not has_address
            if _ADDRESS_VARIABLE.fullmatch(name)
            else name.startswith(own) and _PLACE_VARIABLE.fullmatch(name)
        )
    )


def request_for(model: str, api_base: str | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """litellm's arguments for a call to this model, with its key."""
    public = secrets.without_secrets(model, api_base, settings)
    request = secrets.with_secrets(model, api_base, public) | {"model": model}
    for name, reason in _REFUSED_SETTINGS.items():
        if request.get(name):
            raise Error(f"Model {model!r} cannot take {name}=, because {reason}. Leave it out.")
    provider = _provider(model, api_base, request.get("custom_llm_provider"))
    if provider.startswith("vertex_ai"):
        _require_google_auth(model)
    if api_base is not None:
        request["api_base"] = api_base
    if not request.get("api_key") and (missing := _missing_keys(model, provider)):
        if _address(provider, api_base):
            request["api_key"] = "none"  # litellm insists on a key, which a local server does not read.
        elif not any(request.get(name) for name in _OTHER_CREDENTIALS):
            raise Halt(f"Model {model!r} needs a key. Set {' or '.join(missing)}, or pass api_key=.")
    return request


@functools.cache
def _provider(model: str, api_base: str | None, named: str | None) -> str:
    if api_base is not None and not api_base.lower().startswith(("http://", "https://")):
        raise Error(
            f"The api_base of model {model!r} must start with http:// or https://, unlike {api_base!r}."
        )
    provider: str | None = load().provider(model, api_base, named)
    if provider is None:
        raise Error(
            f"Model {model!r} names no provider that litellm knows. Write it as provider/model, such as "
            "'openai/gpt-6-luna'. For an OpenAI-compatible server, that is 'openai/<name>' with api_base=."
        )
    if provider == demo_models.PROVIDER and model not in demo_models.MODELS:
        raise not_found("The stand-in provider", "model", model, demo_models.MODELS)
    return provider


def _require_google_auth(model: str) -> None:
    try:
        importlib.import_module("google.auth")
    except ImportError:
        raise Halt(f"Model {model!r} needs Google's libraries. Run: pip install 'litellm[google]'") from None


def _address(provider: str, api_base: str | None) -> str | None:
    if api_base is None and provider == "openai":
        return next(filter(None, map(os.environ.get, _OPENAI_ADDRESSES)), None)
    return api_base


def _missing_keys(model: str, provider: str) -> list[str]:
    usual = f"{provider.upper()}_API_KEY"
    if any(os.environ.get(name, "").strip() for name in (usual, *_OTHER_VARIABLES.get(provider, ()))):
        return []
    if usual in os.environ:
        return [usual]
    missing: list[str] = load().missing_variables(model)
    # The clouds list other variables too, and can sign in without any of them.
    return missing if all(name.endswith("_API_KEY") for name in missing) else []
