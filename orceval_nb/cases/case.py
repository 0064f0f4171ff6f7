"""A test case: an input, and what should come of it."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, Self

from msgspec import Struct, structs

from orceval_nb.equality import composed
from orceval_nb.errors import Error, not_found
from orceval_nb.evaluators import Evaluator, as_evaluator
from orceval_nb.trace import ToolCall
from orceval_nb.values import ABSENT, Json, fingerprint, shown, to_json

_set = structs.force_setattr


class Case(Struct, frozen=True):
    """An input with optional expectations.

    By default any difference from `expected` fails the case. With `metrics_only`, its `metrics` alone
    decide. In a dry run, tools that write answer from `recorded_calls`.
    """

    input: Json
    expected: Json = ABSENT
    id: str | None = None
    expected_calls: Sequence[ToolCall] | None = None
    metrics: Sequence[Evaluator] = ()
    metrics_only: bool = False
    enabled: bool = True
    tags: Sequence[str] = ()
    critical: bool = False
    recorded_calls: Sequence[ToolCall] = ()
    metadata: dict[str, Json] = {}
    """The source's other columns, to slice by."""
    origin: dict[str, Json] | None = None
    """The workflow_id, url, output and steps of the execution that the case came from."""

    def __post_init__(self) -> None:
        _set(self, "input", to_json(self.input, "A case's input"))
        if self.expected is not ABSENT:
            _set(self, "expected", to_json(self.expected, "A case's expected output"))
        if self.id is not None and type(self.id) is not str:
            _set(self, "id", str(self.id))
        if self.expected_calls is not None:
            _set(self, "expected_calls", tool_calls(self.expected_calls, "expected_calls"))
        if self.recorded_calls != ():
            _set(self, "recorded_calls", tuple(tool_calls(self.recorded_calls, "recorded_calls")))
        if self.metrics != ():
            metrics: Any = self.metrics if isinstance(self.metrics, list | tuple) else [self.metrics]
            _set(self, "metrics", tuple(map(as_evaluator, metrics)))
        if self.tags != ():
            tags = [self.tags] if isinstance(self.tags, str) else self.tags
            _set(self, "tags", () if tags is None else tuple(map(str, tags)))
        if self.metadata:
            _set(self, "metadata", to_json(self.metadata, "A case's metadata"))
        if not (type(self.enabled) is type(self.critical) is type(self.metrics_only) is bool):
            for name in ("enabled", "critical", "metrics_only"):
                if getattr(self, name) not in (True, False):
                    raise Error(f"A case's {name} is True or False, not {getattr(self, name)!r:.80}.")
                _set(self, name, bool(getattr(self, name)))
        if self.origin is not None:
            _set(self, "origin", to_json(self.origin, "A case's origin"))
        if type(self.metadata) is not dict or type(self.origin or {}) is not dict:
            raise Error("A case's metadata and its origin are dicts.")
        if self.metrics_only and not self.metrics:
            raise Error("A case with metrics_only needs at least one metric, or nothing would be checked.")

    def changed(self, **changes: Any) -> Self:
        """A checked copy with some fields changed."""
        for name in changes.keys() - self.__struct_fields__:
            raise not_found("A case", "field", name, self.__struct_fields__)
        return type(self)(**structs.asdict(self) | changes)


def tool_calls(calls: object, place: str) -> list[ToolCall]:
    """A checked JSON copy of a list of tool calls."""
    checked = to_json(calls, place)
    if not isinstance(checked, list):
        raise Error(f"{place} must be a list of tool calls, not {shown(checked)}.")
    for call in checked:
        if not isinstance(call, Mapping) or not isinstance(call.get("name"), str):
            raise Error(f'{place} holds {shown(call)}. A tool call is {{"name": ..., "arguments": {{...}}}}.')
    return checked


def id_for(input: Json, taken: Container[str | None], occurrences: dict[str, int]) -> str:
    """An id that survives reordering: a hash of the input, and from its second occurrence, that number."""
    stem = fingerprint(composed(input) if isinstance(input, str) else input)[:12]
    while True:
        occurrence = occurrences[stem] = occurrences.get(stem, 0) + 1
        name = stem if occurrence == 1 else f"{stem}-{occurrence}"
        if name not in taken:
            return name
