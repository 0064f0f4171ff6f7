"""Tells a framework's device for structured output, which does nothing, from a tool.

LangChain and instructor name such a device after the output's class, so on the wire it looks like any tool.
Only the framework that is making the call can say which it is.
"""

import contextvars
import sys
import traceback
from collections.abc import Mapping

_LITELLMS = "json_tool_call"

declared: contextvars.ContextVar[frozenset[str]] = contextvars.ContextVar("output_tools", default=frozenset())
"""The devices of the call that a framework is making. See `clients.langchain` and `clients.pydantic_ai`."""


def among(tools: Mapping[str, str]) -> frozenset[str]:
    """The devices among tools, given as descriptions by name. Call it where the request is made."""
    # Without a response model or format, these two pass on the app's own tools.
    if len(tools) == 1 and _is_asking("instructor", "response_model"):
        return frozenset(tools)
    if _LITELLMS in tools and _is_asking("litellm", "response_format", "json_mode"):
        return frozenset([_LITELLMS])
    return declared.get().intersection(tools)


def _is_asking(package: str, *with_any_of: str) -> bool:
    return package in sys.modules and any(
        frame.f_globals.get("__name__", "").startswith(f"{package}.")
        and any(map(frame.f_locals.get, with_any_of))
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
