"""Finds the `@oe.tool`s to which a function dispatches its model's calls."""

import functools
import inspect
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any, Final

from orceval_nb.functions.naming import is_own
from orceval_nb.functions.source import nested
from orceval_nb.targets.tools import Tool

_MOST_VALUES: Final = 20_000
_MOST_MEMBERS: Final = 500
_PLAIN: Final = (str, bytes, int, float, type(None))


def tools_reached(fn: object) -> dict[str, Tool]:
    """The tools that a function or its helpers hold, by name.

    A name that something else callable has too is left out, since a call by that name may go to either.
    """
    owners: dict[str, dict[int, object]] = {}
    queue: deque[tuple[object, object, frozenset[str]]] = deque([(None, fn, frozenset())])
    visited: dict[tuple[int, frozenset[str]], object] = {}
    while queue and len(visited) < _MOST_VALUES:
        label, value, names = queue.popleft()
        if isinstance(value, Tool):
            owners.setdefault(value.name, {})[id(value)] = value
        elif isinstance(value, FunctionType | MethodType):
            owners.setdefault(value.__name__, {})[id(value)] = value
        if isinstance(label, str) and callable(value):
            owners.setdefault(label, {})[id(value)] = value
        key = id(value), names if isinstance(value, ModuleType) else frozenset()
        if key not in visited and not isinstance(value, (Tool, *_PLAIN)):
            visited[key] = value
            if isinstance(value, FunctionType):
                codes = value.__code__, *nested(value.__code__)
                names = frozenset(name for code in codes for name in code.co_names)
            queue.extend((label, held, names) for label, held in islice(_held(value, names), _MOST_MEMBERS))
    sole = {name: next(iter(found.values())) for name, found in owners.items() if len(found) == 1}
    return {name: tool for name, tool in sole.items() if isinstance(tool, Tool) and tool.name == name}


def _held(value: Any, names: frozenset[str]) -> Iterator[tuple[object, object]]:
    """What a value holds, each with its name if it has one. Libraries' objects are not opened."""
    if isinstance(value, dict):
        yield from dict(value).items()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((None, each) for each in list(value))
    elif isinstance(value, functools.partial):
        yield from ((None, each) for each in (value.func, value.args, value.keywords))
    elif isinstance(value, MethodType):
        yield from ((None, value.__func__), (None, value.__self__))
    elif isinstance(value, FunctionType):
        yield from ((None, value.__defaults__), (None, value.__kwdefaults__))
        for cell in value.__closure__ or ():
            try:
                yield None, cell.cell_contents
            except ValueError:  # Not yet assigned.
                continue
        if is_own(value.__globals__):
            yield from ((name, value.__globals__[name]) for name in names if name in value.__globals__)
    elif isinstance(value, ModuleType):
        if is_own(vars(value)):
            yield from ((name, vars(value)[name]) for name in names if name in vars(value))
    elif (module := inspect.getmodule(kind := value if isinstance(value, type) else type(value))) and is_own(
        vars(module)
    ):
        yield from dict(getattr(value, "__dict__", {})).items()
        yield from ((None, base) for base in kind.__mro__)
