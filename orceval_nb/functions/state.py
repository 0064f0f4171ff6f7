"""Which data the code itself changes as it runs: its counters, logs and caches."""

import contextlib
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from orceval_nb.functions import naming
from orceval_nb.functions.effects import MUTATOR, RESULT, Route, effects_of
from orceval_nb.functions.members import CONSTRUCTORS, functions_in
from orceval_nb.functions.settings import attributes, is_table

_MISSING = object()
_CALL_DEPTH = 3
_INDEXERS = {("loc",), ("iloc",), ("at",), ("iat",)}
# The other methods of a table, such as `add` and `sort`, give a new one.
_CHANGE_A_TABLE = {"insert", "update", "pop", "extend", "__setitem__"}

Arguments = Mapping[int | str, object]


class Written:
    """The objects that running code writes to: as a whole, or under some of their names."""

    def __init__(self, is_own: Callable[[object], bool]) -> None:
        self._is_own = is_own
        self.whole: dict[int, object] = {}
        self.names: dict[int, set[str]] = defaultdict(set)

    def __len__(self) -> int:
        return len(self.whole) + sum(map(len, self.names.values()))

    def include(self, other: "Written") -> None:
        """Add what other code writes to."""
        self.whole |= other.whole
        for owner, names in other.names.items():
            self.names[owner] |= names

    def note(self, fn: object, given: Arguments, depth: int = 0) -> None:
        """Note what a call writes to, given those of its arguments that are known."""
        if isinstance(fn, functools.partial):
            self.note(fn.func, dict([*enumerate(fn.args), *fn.keywords.items()]), depth)
        elif isinstance(fn, MethodType):
            self.note(fn.__func__, _with_first(fn.__self__, given), depth)
        elif isinstance(fn, BuiltinFunctionType) and MUTATOR.fullmatch(fn.__name__):
            self._mutate(fn.__self__, fn.__name__)
        elif isinstance(fn, FunctionType) and depth <= _CALL_DEPTH:
            self._note_function(fn, given, depth)

    def note_method(self, cls: type, name: str, member: object, instances: Iterable[object]) -> None:
        """Note what a method writes to in its class, or in those `instances` that have it."""
        owners = [cls] if isinstance(member, classmethod) else instances
        for owner in () if name in CONSTRUCTORS or isinstance(member, staticmethod) else owners:
            if owner is cls or cls in type(owner).__mro__:
                for fn in functions_in(member):
                    self.note(inspect.unwrap(fn), {0: owner})

    def _note_function(self, fn: FunctionType, given: Arguments, depth: int) -> None:
        effects, scope = effects_of(fn.__code__, parse=self._is_own(fn)), _scope(fn, given)
        cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))
        for route in effects.assigns:
            if len(route) == 1:
                self.names[id(cells.get(str(route[0]), fn.__globals__))].add(str(route[0]))
            else:
                self._mark(_follow(scope, route[:-1])[0], route[-1] if None not in route else None)
        for route in effects.mutates:
            self._mutate(_follow(scope, route[:-1])[0], route[-1])
        for callee, routes in effects.calls:
            found = {key: _follow(scope, route) for key, route in routes.items()}
            if known := {key: value for key, (value, exact) in found.items() if exact}:
                owner, called = _follow(scope, callee[:-1] or callee)[0], _follow(scope, callee)[0]
                if len(callee) > 1 and self._is_own(type(owner)):
                    known = _with_first(owner, known)
                if isinstance(called, FunctionType) and self._is_own(called):
                    self.note(inspect.unwrap(called), known, depth + 1)

    def _mutate(self, value: object, method: str | None) -> None:
        # An `add` of the user's own is read, to see what it changes.
        is_code = isinstance(value, ModuleType | type) or self._is_own(type(value))
        if not is_code and (method in _CHANGE_A_TABLE or not is_table(value)):
            self._mark(value, None)

    def _mark(self, value: object, name: str | None) -> None:
        if value is _MISSING or isinstance(value, str | bytes | int | float | None):
            return
        if name is None or is_table(value):
            self.whole[id(value)] = value
            return
        if name in vars(type(value)):
            self.names[id(type(value))].add(name)
        self.names[id(vars(value) if isinstance(value, ModuleType) else value)].add(name)


def captured(fn: FunctionType) -> dict[str, object]:
    """The values of a function's defaults and of the variables that it has captured."""
    code = fn.__code__
    named = reversed(code.co_varnames[: code.co_argcount])
    values = dict(zip(named, reversed(fn.__defaults__ or ()), strict=False)) | (fn.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A variable that is assigned later.
            values[name] = cell.cell_contents
    return values


def _with_first(first: object, given: Arguments) -> dict[int | str, object]:
    return {0: first} | {key + 1 if isinstance(key, int) else key: value for key, value in given.items()}


def _scope(fn: FunctionType, given: Arguments) -> dict[Any, object]:
    code = fn.__code__
    names = dict(enumerate(code.co_varnames[: code.co_argcount]))
    scope: dict[Any, object] = dict(fn.__globals__) | dict.fromkeys(
        (*code.co_varnames, *code.co_cellvars), _MISSING
    )
    arguments = {names.get(key) if isinstance(key, int) else key: value for key, value in given.items()}
    return scope | captured(fn) | arguments


def _returned(fn: object, depth: int) -> object:
    """The data that a function hands out as it is, as a getter does."""
    if not isinstance(fn, FunctionType) or depth > _CALL_DEPTH or not naming.is_own(fn.__globals__):
        return _MISSING
    found = (_follow(_scope(fn, {}), route, depth + 1)[0] for route in effects_of(fn.__code__).returns)
    return next((value for value in found if value is not _MISSING and value is not None), _MISSING)


def _follow(scope: Mapping[Any, object], route: Route, depth: int = 0) -> tuple[object, bool]:
    """The value at a route, or else the container in which the trail ends; and which of the two it is."""
    value = scope.get(route[0], _MISSING)
    for place, key in enumerate(route[1:], 1):
        if key == RESULT:
            value = _returned(value, depth)
        elif is_table(value):
            # Whatever else is taken from a table is a copy.
            return (value if route[place:] in _INDEXERS else _MISSING), False
        elif key is None or value is _MISSING:
            return (_MISSING if RESULT in route[place:] else value), False
        elif isinstance(value, dict) and key in value:
            value = value[key]
        elif key in (held := attributes(value)):
            value = held[key]
        elif isinstance(value, defaultdict):
            return value, False
        else:
            value = inspect.getattr_static(value, key, _MISSING)
    return value, value is not _MISSING
