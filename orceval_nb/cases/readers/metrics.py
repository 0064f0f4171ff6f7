"""Metrics that a dataset brings with it, in our own stored form."""

from collections.abc import Iterator
from typing import Any

from orceval_nb.cases.readers.cells import structure
from orceval_nb.core.errors import Error
from orceval_nb.core.values import Json
from orceval_nb.evaluators import Evaluator, as_evaluator

_UNSAFE = {"module": "run the Python code in", "api_base": "send outputs and your API key to"}
_SAMPLING = ("temperature", "top_p", "seed", "max_tokens", "max_completion_tokens", "reasoning_effort")


def stored_metrics(cell: Any, trusted: bool) -> list[Evaluator]:
    """The evaluators in a `metrics` cell. Unless trusted, none may name code to run or a server."""
    specs = structure(cell) if isinstance(cell, str) else cell
    specs = specs if isinstance(specs, list | tuple) else [specs]
    if not trusted:
        for effect, target in _unsafe_settings(specs):
            raise Error(
                f"a metric would {effect} {target!r}. If you trust this source, pass trusted=True to "
                "datasets.add."
            )
    return [as_evaluator(spec) for spec in specs]


def _unsafe_settings(spec: Json) -> Iterator[tuple[str, Json]]:
    if isinstance(spec, list | tuple):
        for part in spec:
            yield from _unsafe_settings(part)
    elif isinstance(spec, dict):
        for key, part in spec.items():
            if key == "checks" and isinstance(part, dict):  # Its keys are the names of fields.
                yield from _unsafe_settings(list(part.values()))
            elif key in _UNSAFE and part is not None:
                yield _UNSAFE[key], part
            elif key == "settings" and isinstance(part, dict):
                # litellm has many settings that name a server or a file.
                yield from (("set the model's", name) for name in part if name not in _SAMPLING)
            elif key not in ("expected", "json_schema"):
                yield from _unsafe_settings(part)
