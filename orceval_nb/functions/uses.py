"""The packages, environment variables and files that some code uses, as far as its text tells."""

import ast
import inspect
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Final, NamedTuple

from orceval_nb.functions import source
from orceval_nb.functions.effects import effects_of
from orceval_nb.functions.reading import Reading
from orceval_nb.functions.settings import attributes
from orceval_nb.functions.state import captured

ANY: Final = "\ufffd"
"""Stands for a value, or a part of a text, that only a call can tell."""

_MOST_VALUES: Final = 100
_DEEPEST: Final = 20
_READS: Final = re.compile(r"(read|load)(_\w+)?|from_file")
_WRITES: Final = re.compile(r"(write|save|dump|to)(_\w+)?|touch|unlink|remove|rename|replace")
_PATH_METHODS: Final = {"read_text", "read_bytes", "write_text", "write_bytes", "touch", "unlink"}
_SAME_PATH: Final = {"resolve", "absolute", "expanduser", "abspath", "realpath", "normpath", "str", "sorted"}


def modules_used(reading: Reading) -> Iterator[str]:
    """The modules of all that the user's code names or is made of. What libraries use is left out."""
    for value, taken in reading.named:
        for name in taken:
            value = vars(value).get(name, value) if issubclass(type(value), ModuleType) else value
        yield _module_of(value)
    for fn in reading.functions:
        yield from map(_module_of, captured(fn).values())
        for module, level, names in effects_of(fn.__code__).imports:
            yield from () if level else [f"{module}.{name}" for name in names] or [module]
    for instance in reading.instances:
        yield from map(_module_of, attributes(instance).values())


def _module_of(value: object) -> str:
    if issubclass(type(value), ModuleType):
        return str(vars(value).get("__name__"))
    is_definition = issubclass(type(value), type | FunctionType | BuiltinFunctionType)
    return str((value if is_definition else type(value)).__module__)


class Used(NamedTuple):
    """The names of environment variables, and paths, which may have `ANY` in them."""

    variables: set[str]
    paths: set[str]


class Uses:
    """What some code reads and writes."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self.written = Used(set(), set())
        self._read: dict[FunctionType, Used] = defaultdict(lambda: Used(set(), set()))
        self._settings = dict(_settings_classes(value for each in readings for value, _ in each.named))
        self._instances = [each for reading in readings for each in reading.instances]
        self._known: dict[tuple[FunctionType, str], list[object]] = {}
        self._calls: dict[str, list[tuple[FunctionType, ast.Call]]] = defaultdict(list)
        self._nodes: dict[FunctionType, list[ast.AST]] = {}
        for fn in (fn for reading in readings for fn in reading.functions):
            if tree := source.read(fn.__code__).node:
                self._nodes[fn] = list(ast.walk(tree))
            else:
                self._note_constants(fn)
        self._depth = 0
        self._by_name: dict[str, list[FunctionType]] = defaultdict(list)
        for fn in self._nodes:
            self._by_name[fn.__name__].append(fn)
        every = [(fn, node) for fn, nodes in self._nodes.items() for node in nodes]
        for fn, node in every:
            if isinstance(node, ast.Call):
                self._calls[_last_name(node.func)].append((fn, node))
        # Such as `os.environ.setdefault(...)` on a line of its own, which is there for a library to read.
        unused = {node.value for _, node in every if isinstance(node, ast.Expr)}
        for fn, node in every:
            if node not in unused:
                self._note_variable(fn, node)
            if isinstance(node, ast.Call):
                self._note_path(fn, node)
        self.read = self._read_by(list(self._read))

    def cached(self) -> Iterator[tuple[FunctionType, Used]]:
        """Each function that keeps what it works out, with what it and its helpers read."""
        for cache in (fn for fn, nodes in self._nodes.items() if _is_cache(fn, nodes)):
            reached, waiting = {cache}, [cache]
            while waiting:
                names = effects_of(waiting.pop().__code__).mentions
                helpers = {fn for name in names for fn in self._by_name.get(name, ())} - reached
                reached |= helpers
                waiting += helpers
            yield cache, self._read_by(reached)

    def _read_by(self, functions: Iterable[FunctionType]) -> Used:
        read = [self._read[fn] for fn in functions]
        return Used({n for each in read for n in each.variables}, {p for each in read for p in each.paths})

    def _note_constants(self, fn: FunctionType) -> None:
        """Without source, as at Python's prompt, any text may be what a function reads."""
        mentions, codes = effects_of(fn.__code__).mentions, (fn.__code__, *source.nested(fn.__code__))
        texts = {each for code in codes for each in code.co_consts if isinstance(each, str)}
        if mentions & {"environ", "getenv"}:
            self._read[fn].variables.update(filter(str.isupper, texts))
        if mentions & {"open", "read_text"} and not mentions & {"write", "write_text", "dump"}:
            self._read[fn].paths.update(texts)

    def _note_variable(self, fn: FunctionType, node: ast.AST) -> None:
        read = self._read[fn].variables
        match node:
            case ast.Subscript(value=owner, slice=key) if self._is_environ(fn, owner):
                names = read if isinstance(node.ctx, ast.Load) else self.written.variables
                names.update(self._texts(fn, key))
            case ast.Compare(left=key, comparators=[owner]) if self._is_environ(fn, owner):
                read.update(self._texts(fn, key))
            case ast.Call(func=called, args=[key, *_]) if self._gets_variable(fn, called):
                read.update(self._texts(fn, key))
            case ast.Call(func=called):
                read.update(self._settings.get(_last_name(called), ()))

    def _is_environ(self, fn: FunctionType, node: ast.AST) -> bool:
        is_alias = isinstance(node, ast.Name) and "environ" in effects_of(fn.__code__).mentions
        return _last_name(node) == "environ" or (
            is_alias and any(each is os.environ for each in self._values(fn, node))
        )

    def _gets_variable(self, fn: FunctionType, called: ast.AST) -> bool:
        if isinstance(called, ast.Attribute) and called.attr in ("get", "setdefault"):
            return self._is_environ(fn, called.value)
        return _last_name(called) == "getenv"

    def _note_path(self, fn: FunctionType, call: ast.Call) -> None:
        name, owner = _last_name(call.func), getattr(call.func, "value", None)
        given = [*call.args, *(each.value for each in call.keywords)]
        if name == "open":
            given = [*([owner] if owner else []), *given]
        elif owner and name in _PATH_METHODS:
            given = [owner]
        elif not (_READS.fullmatch(name) or _WRITES.fullmatch(name)) or (not owner and name in self._by_name):
            return  # What one of the user's functions does with a path is seen inside it.
        texts = [text for each in given for text in self._texts(fn, each)]
        has_write_mode = name == "open" and any(re.fullmatch("[rbt]*[wax+][bt+]*", text) for text in texts)
        (self.written if has_write_mode or _WRITES.fullmatch(name) else self._read[fn]).paths.update(texts)

    def _texts(self, fn: FunctionType, node: ast.AST) -> list[str]:
        values = self._values(fn, node)
        return [str(each) if issubclass(type(each), str | int | PurePath) else ANY for each in values]

    def _joined(self, fn: FunctionType, nodes: Iterable[ast.AST], *, as_path: bool) -> list[object]:
        choices = itertools.product(*(dict.fromkeys(self._texts(fn, node)) for node in nodes))
        chosen = itertools.islice(choices, _MOST_VALUES)
        return [str(PurePath(*parts)) if as_path else "".join(parts) for parts in chosen]

    def _values(self, fn: FunctionType, node: ast.AST) -> Sequence[object]:
        """What an expression may be. None of the user's code is run."""
        match node:
            case ast.Constant(value=value):
                return [value]
            case ast.Name(id=name):
                return self._named(fn, name)
            case ast.Attribute(value=path, attr="parent"):
                return [PurePath(each).parent for each in self._texts(fn, path)]
            case ast.Subscript(value=ast.Attribute(value=path, attr="parents"), slice=ast.Constant(int(up))):
                return [PurePath(each, *[".."] * (up + 1)) for each in self._texts(fn, path)]
            case ast.Attribute(value=owner, attr=name):
                return [_attribute(each, name) for each in self._values(fn, owner)]
            case ast.Subscript(value=owner, slice=key) if self._is_environ(fn, owner):
                return [os.environ.get(name, ANY) for name in self._texts(fn, key)]
            case ast.Subscript(value=owner, slice=key):
                return _items(self._values(fn, owner), self._texts(fn, key))
            case ast.JoinedStr(values=parts):
                return self._joined(fn, parts, as_path=False)
            case ast.FormattedValue(value=value):
                return self._values(fn, value)
            case ast.BinOp(op=ast.Add() | ast.Div()):
                return self._joined(fn, [node.left, node.right], as_path=isinstance(node.op, ast.Div))
            case ast.IfExp(body=one, orelse=other):
                return [*self._values(fn, one), *self._values(fn, other)]
            case ast.BoolOp(values=parts) | ast.List(elts=parts) | ast.Tuple(elts=parts):
                return [each for part in parts for each in self._values(fn, part)]
            case ast.Call():
                return self._results(fn, node)
        return [ANY]

    def _results(self, fn: FunctionType, call: ast.Call) -> Sequence[object]:
        name, owner, given = _last_name(call.func), getattr(call.func, "value", None), call.args
        if given and self._gets_variable(fn, call.func):
            default = self._texts(fn, given[1])[0] if given[1:] else ANY
            return [os.environ.get(each, default) for each in self._texts(fn, given[0])]
        if name == "Path" or (name == "join" and _last_name(owner) == "path"):
            return self._joined(fn, given, as_path=True)
        if owner and name in ("joinpath", "glob"):
            return [str(each).replace("*", ANY) for each in self._joined(fn, [owner, *given], as_path=True)]
        if owner and given and name == "with_name":
            return self._joined(fn, [ast.Attribute(owner, "parent"), given[0]], as_path=True)
        if given and name == "dirname":
            return self._values(fn, ast.Attribute(given[0], "parent"))
        if name in _SAME_PATH and (same := given[0] if given else owner):
            return self._values(fn, same)
        returned = [self._named(each, "return") for each in self._by_name.get(name, ())]
        return [each for values in returned for each in values] or [ANY]

    def _named(self, fn: FunctionType, name: str) -> list[object]:
        if (fn, name) not in self._known and self._depth < _DEEPEST:
            self._known[fn, name] = [ANY]  # For one that is worked out from itself.
            self._depth += 1
            self._known[fn, name] = list(itertools.islice(self._bound(fn, name), _MOST_VALUES)) or [ANY]
            self._depth -= 1
        return self._known.get((fn, name), [ANY])

    def _bound(self, fn: FunctionType, name: str) -> Iterator[object]:
        """All that a name is given in a function or by its callers. "return" stands for its results."""
        code, held = fn.__code__, captured(fn)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for node in self._nodes[fn]:
            match node:
                case ast.Assign(targets=[ast.Name(id=to)]) | ast.AnnAssign(target=ast.Name(id=to)):
                    yield from self._values(fn, node.value) if to == name and node.value else ()
                case ast.For(target=ast.Name(id=to)) | ast.comprehension(target=ast.Name(id=to)):
                    yield from _items(self._values(fn, node.iter), [ANY]) if to == name else ()
                case ast.Return(value=ast.expr() as value) if name == "return":
                    yield from self._values(fn, value)
                case ast.Import(names=[ast.alias(name=module)]) if module == name:
                    yield sys.modules.get(name, ANY)
        if name in held:
            yield held[name]
        elif name in fn.__globals__ and name not in (*code.co_varnames, *code.co_cellvars):
            yield fn.__globals__[name]
        if name == "self":
            owner = code.co_qualname.rpartition(".")[0]
            yield from (e for e in self._instances if any(c.__qualname__ == owner for c in type(e).__mro__))
        elif name in parameters:
            place = parameters.index(name) - (parameters[0] in ("self", "cls"))
            for caller, call in self._calls.get(fn.__name__, ()):
                for given in call.args[place : place + 1] + [k.value for k in call.keywords if k.arg == name]:
                    yield from self._values(caller, given)


def _settings_classes(values: Iterable[Any]) -> Iterator[tuple[str, list[str]]]:
    """The name of each class of pydantic-settings, with the variables that making one reads."""
    base = getattr(sys.modules.get("pydantic_settings"), "BaseSettings", ())
    for cls in (each for each in values if issubclass(type(each), type) and issubclass(each, base)):
        config, fields = cls.model_config, cls.model_fields.items()
        names = [field.validation_alias or config["env_prefix"] + name for name, field in fields]
        texts = [each for name in names for each in getattr(name, "choices", [name]) if isinstance(each, str)]
        yield cls.__name__, [each if config["case_sensitive"] else each.upper() for each in texts]


def _is_cache(fn: FunctionType, nodes: Sequence[ast.AST]) -> bool:
    """Whether a function has a caching decorator, or fills something lasting if it finds that empty."""
    if any("cache" in ast.unparse(each) for each in getattr(nodes[0], "decorator_list", ())):
        return True
    given = set(fn.__code__.co_varnames) - {"self", "cls", *captured(fn)}
    routes = (route for route in effects_of(fn.__code__).assigns if route[0] not in given)
    lasting = {next(filter(None, reversed(route))) for route in routes}
    tests = (node.test for node in nodes if isinstance(node, ast.If))
    return any(
        _last_name(part) in lasting or (isinstance(part, ast.Constant) and part.value in lasting)
        for test in (tests if lasting else ())
        for part in ast.walk(test)
    )


def _last_name(node: ast.AST | None) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _attribute(owner: object, name: str) -> object:
    held = vars(owner) if issubclass(type(owner), ModuleType) else attributes(owner)
    return held[name] if name in held else inspect.getattr_static(owner, name, ANY)


def _items(holders: Sequence[Any], keys: Sequence[str]) -> list[object]:
    """What containers have under these keys. A text stays, since a list that is written out is its items."""
    found: list[object] = []
    for each in holders:
        if issubclass(type(each), dict):
            held = dict.copy(each)
            found += held.values() if ANY in keys else [held.get(key, ANY) for key in keys]
        else:
            found += each if type(each) in (list, tuple) else [each]
    return found[:_MOST_VALUES] or [ANY]
