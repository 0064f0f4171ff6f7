"""gRPC, on which a model call is noticed by its service's name, though it cannot be read."""

import functools
import re
from typing import Any

from orceval_nb.capture import agents, missed, scope

# Gemini, Vertex AI, xAI and Triton. Vector stores and tracers use gRPC too, and a count or a ping is free.
_OF_A_MODEL = re.compile(
    rb"google\.(ai|cloud\.aiplatform)\..*\.(Generative|Prediction|LlmBidi)Service/(?!Count)"
    rb"|GRPCInferenceService/Model(Stream)?Infer|xai_api\.(Chat|Sample|Embedder|Image)/"
)


def patch(channels: Any) -> None:
    """Wrap the methods of stubs, in the module of blocking channels or that of asyncio's."""
    for name, kind in list(vars(channels).items()):
        if name.endswith("MultiCallable"):
            for method in vars(kind).keys() & {"__call__", "with_call", "future"}:
                setattr(kind, method, _watched(getattr(kind, method)))


def _watched(call: Any) -> Any:
    @functools.wraps(call)
    def watched_call(stub: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_watched = scope.is_watched()
        if is_watched and agents.METHOD.search(stub._method):
            agents.before_call()
        elif is_watched and _OF_A_MODEL.search(stub._method):
            # A stream of requests cannot be looked into without using it up.
            request = args[0] if args else kwargs.get("request")
            is_one = type(stub).__name__.lstrip("_").startswith("Unary")
            missed.note(missed.Unread(), may_offer_tools=not is_one or bool(getattr(request, "tools", None)))
        return call(stub, *args, **kwargs)

    return watched_call
