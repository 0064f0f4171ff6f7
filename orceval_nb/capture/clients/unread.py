"""Libraries whose model calls pass no HTTP client of Python's. One table says where each is noticed."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from orceval_nb.capture import agents, missed, protocols, scope
from orceval_nb.core.trace import Usage

_NATIVE = missed.Unread(
    "Its HTTP client is native code. Use the provider's SDK, httpx, aiohttp or requests.",
    "it may offer a model tools through an HTTP client in native code, where a dry run cannot hold them "
    "back. Use the provider's SDK, httpx, aiohttp or requests, or run with live=True.",
)
_LOCAL = missed.Unread(
    "It runs in this process. Serve it over HTTP, as Ollama, vLLM and llama.cpp can.",
    "it offers tools to a model in this process, where a dry run cannot hold them back. Serve the model "
    "over HTTP, or run with live=True.",
    usage=Usage(cost_usd=0.0),
)
# OpenAI's Realtime and Responses, and Gemini's Live.
_SAID_TO_A_MODEL = re.compile(
    r'"type"\s*:\s*"(response\.create|conversation\.item\.create|(session\.)?input_audio_buffer\.append)"'
    r'|"(client_?[cC]ontent|realtime_?[iI]nput)"\s*:\s*\{'
)
_CANNOT_CALL_TOOLS = re.compile(r"[eE]mbed|rerank|/images/|/audio/")
_ANOTHER_SERVICES = re.compile(r"(?<!/v1)/messages/?$")
_CURL_URL = 10_002


def _message(_: object, message: object = None, *__: Any, payload: object = None, **named: Any) -> None:
    said = message or payload or named.get("data")
    said = said.decode("latin-1") if isinstance(said, bytes) else said
    if isinstance(said, str) and _SAID_TO_A_MODEL.search(said):
        missed.note(missed.Unread(), may_offer_tools=True)


def _post(url: object = "", *_: Any, **__: Any) -> None:
    path = unquote(urlsplit(url.decode("latin-1") if isinstance(url, bytes) else str(url)).path)
    agents.before_post(path)
    if protocols.may_be_call(path) and not _ANOTHER_SERVICES.search(path):
        chats = not _CANNOT_CALL_TOOLS.search(path)
        missed.note(_NATIVE, can_call_tools=chats, may_offer_tools=chats)


def _request(method: object = "", url: object = "", *_: Any, **__: Any) -> None:
    if str(method).upper() == "POST":
        _post(url)


def _clients(*kinds: str) -> dict[str, Callable[..., None]]:
    def of_a_method(notice: Callable[..., None]) -> Callable[..., None]:
        return lambda _, /, *args, **kwargs: notice(*args, **kwargs)

    return {f"{kind}.{name}": of_a_method(notice) for kind in kinds for name, notice in _SENDERS.items()}


def _curl_option(_: object, option: object = None, value: object = None) -> None:
    if option == _CURL_URL:
        _post(value)


def _litellm_route(context: Any, *_: Any, **__: Any) -> None:
    if not context.route.startswith("token"):
        chats = context.route in ("chat_completions", "messages", "responses")
        missed.note(_NATIVE, can_call_tools=chats, may_offer_tools=chats)


def _prompt(_: object, messages: object = None, tools: object = None, *__: Any, **named: Any) -> None:
    """A chat becomes a prompt. That may only be to count tokens, so it counts once a model is run."""
    if tools or named.get("functions"):
        for row in missed.rows():
            row.recorder.has_prompt_with_tools = True


def _generation(*_: Any, **__: Any) -> None:
    """A model that was offered no tool can ask for none, so a transcriber or a reranker spoils no row."""
    offered = any(row.recorder.has_prompt_with_tools for row in missed.rows())
    missed.note(_LOCAL, can_call_tools=offered, may_offer_tools=offered)


def _chat(model: object, *_: Any, **named: Any) -> None:
    _prompt(model, tools=named.get("tools"))
    _generation()


_SENDERS: dict[str, Callable[..., None]] = {"post": _post, "request": _request}

NOTICED: dict[str, dict[str, Callable[..., None]]] = {
    "websockets.sync.connection": {"Connection.send": _message},
    "websockets.asyncio.connection": {"Connection.send": _message},
    "websockets.legacy.protocol": {"WebSocketCommonProtocol.send": _message},
    "websocket._core": {"WebSocket.send": _message},
    "aiohttp.client_ws": {"ClientWebSocketResponse.send_str": _message},
    "pycurl": {"Curl.setopt": _curl_option},
    "curl_cffi.curl": {"Curl.setopt": _curl_option},
    "primp": _SENDERS | _clients("Client", "AsyncClient"),
    "pyreqwest.client": _clients("Client", "SyncClient"),
    "litellm.rust_bridge.runtime": {"_attempt_native": _litellm_route, "_aattempt_native": _litellm_route},
    "transformers.tokenization_utils_base": {"PreTrainedTokenizerBase.apply_chat_template": _prompt},
    "transformers.tokenization_mistral_common": {"MistralCommonBackend.apply_chat_template": _prompt},
    "transformers.processing_utils": {"ProcessorMixin.apply_chat_template": _prompt},
    "transformers.generation.utils": {
        "GenerationMixin.generate": _generation,
        "GenerationMixin.generate_batch": _generation,
    },
    "llama_cpp.llama": {"Llama.create_chat_completion": _prompt, "Llama.generate": _generation},
    "vllm.entrypoints.llm": {"LLM.chat": _chat, "LLM.generate": _generation},
    "vllm.v1.engine.async_llm": {"AsyncLLM.generate": _generation},
    "mlx_lm.tokenizer_utils": {"TokenizerWrapper.apply_chat_template": _prompt},
    "mlx_lm.generate": dict.fromkeys(
        ("generate_step", "speculative_generate_step", "BatchGenerator.insert"), _generation
    ),
}
"""By module, the functions to watch, and what is given each call's arguments first."""


def patch(module: Any) -> None:
    """Wrap those of a module's listed functions that its version has."""
    for place, notice in NOTICED[module.__name__].items():
        kind, _, name = place.rpartition(".")
        owner: Any = getattr(module, kind, None) if kind else module
        if function := getattr(owner, name, None):
            watched = _watched(function, notice)
            try:
                setattr(owner, name, watched)
            except TypeError:  # A class that is written in C, as pycurl's is, cannot be changed.
                setattr(module, kind, type(kind, (owner,), {name: watched, "__module__": module.__name__}))


def _watched(function: Any, notice: Callable[..., None]) -> Any:
    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if scope.is_watched():
            notice(*args, **kwargs)
        return function(*args, **kwargs)

    @functools.wraps(function)
    async def watched_async(*args: Any, **kwargs: Any) -> Any:
        return await watched(*args, **kwargs)

    return watched_async if inspect.iscoroutinefunction(function) else watched
