"""Imports litellm, once, so that it stays off the network and quiet."""

import asyncio
import functools
import gc
import importlib
import os
import threading
from typing import Any

_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # Any other mode loads a .env file.
    "EXPERIMENTAL_OPENAI_BASE_LLM_HTTP_HANDLER": "True",  # Its own client takes less CPU than OpenAI's.
}

_loading = threading.Lock()


def load() -> Any:
    """The module that talks to litellm. The first call takes seconds."""
    with _loading:
        return _gateway()


async def loaded() -> Any:
    """The same, without blocking the loop."""
    return _gateway() if _gateway.cache_info().currsize else await asyncio.to_thread(load)


@functools.cache
def _gateway() -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # The import makes a great many objects and no garbage, so collecting only slows it.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module("orceval_nb.llm.gateway")
    finally:
        if not gc.get_freeze_count():
            # This puts them straight in the oldest generation, sparing the first calls a long pause.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()
