"""pydantic-ai, which is asked what tools of a call only carry structured output."""

import functools
from typing import Any

from orceval_nb.capture import output_tools, scope


def patch(models: Any) -> None:
    """Follow the method with which every model begins a request."""
    if (prepare := getattr(models.Model, "prepare_request", None)) is None:
        return

    @functools.wraps(prepare)
    def prepare_and_note(*args: Any, **kwargs: Any) -> Any:
        settings, parameters = prepare(*args, **kwargs)
        if scope.current():
            output_tools.declared.set(frozenset(tool.name for tool in parameters.output_tools))
        return settings, parameters

    models.Model.prepare_request = prepare_and_note
