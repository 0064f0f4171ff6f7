"""Everything that touches litellm. Reach it through `loading`, which sets the environment first."""

import asyncio
import datetime
from typing import Any

import litellm
from litellm.litellm_core_utils.litellm_logging import Logging
from litellm.llms.ollama.completion.transformation import OllamaConfig

from orceval_nb.core.errors import Error
from orceval_nb.llm import demo_models, timing
from orceval_nb.llm.faults import Fault

litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True

# Retries are made in one place, which is not here, and a cache would answer a repeat without the model.
_FIXED = {"max_retries": 0, "num_retries": 0, "caching": False, "cache": {"no-cache": True, "no-store": True}}
# Longer than any row, whose own timeout applies. It is constant because litellm keeps a client per value.
_TIMEOUT_SECONDS = 86_400
_PLACES = ("api_base", "api_version", "organization", "project", "vertex_project", "vertex_location")


class _NoLog(Logging):  # type: ignore[misc]
    """Takes the place of litellm's log of a call, which costs more CPU than the call itself.

    We price calls ourselves, and callbacks that other code has registered must not receive cases.
    """

    def __init__(self, request: dict[str, Any], call_type: str) -> None:
        now = datetime.datetime.now()
        super().__init__(request["model"], request.get("messages", []), False, call_type, now, "", "")

    def _skip(self, *_: Any, **__: Any) -> None:
        return None

    async def _skip_async(self, *_: Any, **__: Any) -> None:
        return None

    response_cost_calculator = claim_async_success_log = success_handler = failure_handler = _skip
    pre_call = post_call = handle_sync_success_callbacks_for_async_calls = _skip
    async_success_handler = async_failure_handler = _skip_async


_read_ollama_reply = OllamaConfig.transform_response


def _with_done_reason(config: Any, **given: Any) -> Any:
    """litellm says "stop" for every reply under ollama/, even one that was cut short."""
    response = _read_ollama_reply(config, **given)
    if isinstance(given["logging_obj"], _NoLog):
        reply = given["raw_response"].json()
        reason = reply.get("done_reason", "stop") if reply.get("done", True) else "unfinished"
        if reason != "stop":
            response.choices[0].finish_reason = reason
    return response


OllamaConfig.transform_response = _with_done_reason


async def send(call_type: str, request: dict[str, Any]) -> tuple[Any, timing.WireTimer]:
    """One attempt at "acompletion" or "aembedding": the response, and what was seen of it on the wire."""
    # litellm takes a session only if it keeps connections for as long as its own would.
    session = timing.session_of(asyncio.get_running_loop(), litellm.constants.AIOHTTP_KEEPALIVE_TIMEOUT)
    own = {"litellm_logging_obj": _NoLog(request, call_type), "shared_session": session}
    with timing.WireTimer() as stopwatch:
        call = getattr(litellm, call_type)
        response = await call(**{"timeout": _TIMEOUT_SECONDS} | request | _FIXED | own)
    return response, stopwatch


def provider(model: str, api_base: str | None, named: str | None) -> str | None:
    """litellm's name for the provider of a model, or None if it knows none."""
    try:
        return str(litellm.get_llm_provider(model, custom_llm_provider=named, api_base=api_base)[1])
    except litellm.BadRequestError:
        return None


def defaults(model: str) -> tuple[list[str], dict[str, Any] | None]:
    """What other code in this process has told litellm of where a model is, and the headers to send."""
    places = [getattr(litellm, name) for name in _PLACES]
    return [str(place) for place in (*places, litellm.model_alias_map.get(model))], litellm.headers


def unsupported(request: dict[str, Any]) -> str | None:
    """Why litellm would not send these settings to this model, if it would not. Nothing is sent."""
    trial = request | _FIXED | {"messages": [{"role": "user", "content": "?"}], "mock_response": "."}
    try:
        litellm.completion(**trial, litellm_logging_obj=_NoLog(trial, "completion"))
    except Exception as error:  # Any other fault is left for the real call to name.
        return Fault(error).text if isinstance(error, litellm.UnsupportedParamsError) else None
    return None


def missing_variables(model: str) -> list[str]:
    """The environment variables that the model's provider reads, if they are not set."""
    return list(litellm.validate_environment(model)["missing_keys"])


class _DemoProvider(litellm.CustomLLM):  # type: ignore[misc]
    async def acompletion(self, model: str, messages: Any, optional_params: Any, **_: Any) -> Any:
        try:
            answer = demo_models.answer(model, messages, optional_params)
        except Error as refusal:
            raise litellm.BadRequestError(str(refusal), model, demo_models.PROVIDER) from refusal
        stopwatch = timing.running.get()
        stopwatch.start()
        await asyncio.sleep(answer.seconds)
        stopwatch.stop()
        choice = {"message": answer.message, "finish_reason": answer.finish_reason}
        return litellm.ModelResponse(model=model, choices=[choice], usage=answer.usage)


litellm.custom_provider_map.append({"provider": demo_models.PROVIDER, "custom_handler": _DemoProvider()})
litellm.utils.custom_llm_setup()
