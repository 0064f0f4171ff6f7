"""What the expressions in some code may come to, as far as its text tells. None of it is run."""

import ast
import enum
import inspect
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, Final

from pydantic import BaseModel

from orceval_nb.functions import source
from orceval_nb.functions.effects import effects_of
from orceval_nb.functions.reading import Reading
from orceval_nb.functions.settings import attributes
from orceval_nb.functions.state import captured

ANY: Final = "\ufffd"
"""Stands for a value, or a part of a text, that only a call can tell."""
EVERY: Final = "\ufffc"
"""Stands for the * of a listing of files."""

_MOST_VALUES: Final = 100
_DEEPEST: Final = 20
_SAME_PATH: Final = {"resolve", "absolute", "expanduser", "abspath", "realpath", "normpath", "str"}
_SAME_ITEMS: Final = {"sorted", "list", "tuple"}
_FOLDERS: Final = {"cwd": ".", "getcwd": ".", "home": "~", "listdir": EVERY}
_LISTINGS: Final = {"glob": "", "iglob": "", "rglob": "**", "iterdir": "*"}
_OS_LISTINGS: Final = {"listdir": EVERY, "scandir": EVERY, "walk": f"{EVERY}{EVERY}/{EVERY}"}
_WILDCARDS: Final = re.compile(r"\**((\?|\[[^]/]+\])\**)+")
_FIELD: Final = re.compile(r"\{[^{}]*\}|%(\(\w+\))?\d*[sd]")


class Expressions:
    """The syntax of the user's functions that have source, and what each expression in them may be."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        trees = {fn: source.read(fn.__code__).node for each in readings for fn in each.functions}
        self.nodes = {fn: list(ast.walk(tree)) for fn, tree in trees.items() if tree}
        self.by_name: dict[str, list[FunctionType]] = defaultdict(list)
        self._calls: dict[str, list[tuple[FunctionType, ast.Call]]] = defaultdict(list)
        for fn, nodes in self.nodes.items():
            self.by_name[fn.__name__].append(fn)
            for call in (node for node in nodes if isinstance(node, ast.Call)):
                self._calls[last_name(call.func)].append((fn, call))
        named: list[Any] = [value for each in readings for value, _ in each.named]
        # A class that the code calls stands for the objects that it will make.
        self._made = {e.__name__: e for e in named if issubclass(type(e), type) and e.__name__ in self._calls}
        self._instances = [each for reading in readings for each in reading.instances]
        self._known: dict[tuple[FunctionType, str], list[object]] = {}
        self._depth = 0

    def is_environ(self, fn: FunctionType, node: ast.AST) -> bool:
        """Whether an expression is `os.environ`."""
        is_alias = isinstance(node, ast.Name) and "environ" in effects_of(fn.__code__).mentions
        return last_name(node) == "environ" or (
            is_alias and any(each is os.environ for each in self._values(fn, node))
        )

    def gets_variable(self, fn: FunctionType, called: ast.AST) -> bool:
        """Whether calling this reads an environment variable."""
        if isinstance(called, ast.Attribute) and called.attr in ("get", "setdefault"):
            return self.is_environ(fn, called.value)
        return last_name(called) == "getenv"

    def texts(self, fn: FunctionType, node: ast.AST) -> list[str]:
        """The texts that an expression may be."""
        return list(map(_text, self._values(fn, node)))

    def listed(self, fn: FunctionType, call: ast.Call) -> list[str]:
        """The patterns of the files that a call lists, if it is such a call."""
        name, owner = last_name(call.func), getattr(call.func, "value", None)
        if name in _OS_LISTINGS and last_name(owner) == "os" and call.args:
            folders = filter(None, self.texts(fn, call.args[0]))
            return [str(PurePath(folder, _OS_LISTINGS[name])) for folder in folders]
        return [each for each in self.texts(fn, call) if EVERY in each] if name in _LISTINGS else []

    def _joined(self, fn: FunctionType, nodes: Iterable[ast.AST], *, as_path: bool) -> list[object]:
        choices = itertools.product(*(dict.fromkeys(self.texts(fn, node)) for node in nodes))
        chosen = itertools.islice(choices, _MOST_VALUES)
        return [str(PurePath(*parts)) if as_path else "".join(parts) for parts in chosen]

    def _values(self, fn: FunctionType, node: ast.AST) -> Sequence[object]:
        match node:
            case ast.Constant(value=value):
                return [value]
            case ast.Name(id=name):
                return self._named(fn, name)
            case ast.Attribute(value=path, attr="parent"):
                return [PurePath(each).parent for each in self.texts(fn, path)]
            case ast.Subscript(value=ast.Attribute(value=path, attr="parents"), slice=ast.Constant(int(up))):
                return [PurePath(each, *[".."] * (up + 1)) for each in self.texts(fn, path)]
            case ast.Attribute(value=owner, attr=name):
                return [found for each in self._values(fn, owner) for found in self._attributes(each, name)]
            case ast.Subscript(value=owner, slice=key) if self.is_environ(fn, owner):
                return [os.environ.get(name, ANY) for name in self.texts(fn, key)]
            case ast.Subscript(value=owner, slice=key):
                return _items(self._values(fn, owner), self.texts(fn, key))
            case ast.JoinedStr(values=parts):
                return self._joined(fn, parts, as_path=False)
            case ast.FormattedValue(value=value) | ast.NamedExpr(value=value):
                return self._values(fn, value)
            case ast.BinOp(op=ast.Add() | ast.Div()):
                return self._joined(fn, [node.left, node.right], as_path=isinstance(node.op, ast.Div))
            case ast.BinOp(left=form, op=ast.Mod()) | ast.Call(func=ast.Attribute(form, "format")):
                return [_FIELD.sub(ANY, each) for each in self.texts(fn, form)]
            case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item):
                return self._values(fn, item)
            case ast.IfExp(body=one, orelse=other):
                return [*self._values(fn, one), *self._values(fn, other)]
            case ast.BoolOp(values=parts) | ast.List(elts=parts) | ast.Tuple(elts=parts):
                return [each for part in parts for each in self._values(fn, part)]
            case ast.Call():
                return self._results(fn, node)
        return [ANY]

    def _results(self, fn: FunctionType, call: ast.Call) -> Sequence[object]:
        name, owner = last_name(call.func), getattr(call.func, "value", None)
        given = [*call.args, *(each.value for each in call.keywords)]
        if given and self.gets_variable(fn, call.func):
            default = self.texts(fn, given[1])[0] if given[1:] else ANY
            return [os.environ.get(each, default) for each in self.texts(fn, given[0])]
        found = [*self._paths(fn, name, owner, call.args)]
        if owner and given and name == "get":
            holders = [each for each in self._values(fn, owner) if issubclass(type(each), dict)]
            found += _items(holders, self.texts(fn, given[0]))
            found += self._values(fn, given[1]) if given[1:] else ()
        found += [self._made[name]] if name in self._made and not found else ()
        found += [each for own in self.by_name.get(name, ()) for each in self._named(own, "return")]
        return found or [ANY]

    def _paths(
        self, fn: FunctionType, name: str, owner: ast.expr | None, given: list[ast.expr]
    ) -> Sequence[object]:
        """What a call gives, if it is one of the standard library's that work out a path."""
        if name in _FOLDERS:
            return [_FOLDERS[name]]
        if name == "Path" or (name == "join" and last_name(owner) == "path"):
            return self._joined(fn, given, as_path=True)
        if name in _LISTINGS:
            folder = [owner] if owner and last_name(owner) != "glob" else []
            # A * matches all that ? and [...] do.
            starred = [_WILDCARDS.sub("*", each) for each in self.texts(fn, given[0])] if given else [""]
            parts = [*folder, ast.Constant(_LISTINGS[name]), ast.List(list(map(ast.Constant, starred)))]
            return [str(each).replace("*", EVERY) for each in self._joined(fn, parts, as_path=True)]
        if owner and name == "joinpath":
            return self._joined(fn, [owner, *given], as_path=True)
        if owner and given and name == "with_name":
            return self._joined(fn, [ast.Attribute(owner, "parent"), given[0]], as_path=True)
        if owner and given and name == "with_suffix":
            stems = [each.removesuffix(PurePath(each).suffix) for each in self.texts(fn, owner)]
            return [stem + suffix for stem in stems for suffix in self.texts(fn, given[0])]
        if given and name == "dirname":
            return self._values(fn, ast.Attribute(given[0], "parent"))
        if given and name == "files":  # Of importlib.resources.
            return list(map(_package_folder, self._values(fn, given[0])))
        same = given[0] if given else owner
        return self._values(fn, same) if same and name in _SAME_PATH | _SAME_ITEMS else []

    def _attributes(self, owner: Any, name: str) -> Iterator[object]:
        yield _attribute(owner, name)
        if issubclass(type(owner), type) and owner.__name__ in self._made:
            for fn in (fn for fn in self.nodes if _has_method(owner, fn)):
                yield from self._named(fn, f"self.{name}")
            for caller, call in self._calls[owner.__name__]:  # As of a dataclass.
                yield from self._named(caller, f"{owner.__name__}({name}=)") if call.keywords else ()

    def _named(self, fn: FunctionType, name: str) -> list[object]:
        if (fn, name) not in self._known and self._depth < _DEEPEST:
            self._known[fn, name] = [ANY]  # For one that is worked out from itself.
            self._depth += 1
            self._known[fn, name] = list(itertools.islice(self._bound(fn, name), _MOST_VALUES)) or [ANY]
            self._depth -= 1
        return self._known.get((fn, name), [ANY])

    def _bound(self, fn: FunctionType, name: str) -> Iterator[object]:
        """All that a name is given in a function or by its callers.

        The name may also be "return", "self.attribute" or "Class(keyword=)".
        """
        code, held = fn.__code__, captured(fn)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for node in self.nodes[fn]:
            match node:
                case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) | ast.NamedExpr(target):
                    for value in _assigned(name, target, node.value):
                        yield from self._values(fn, value)
                case ast.Call(func=called, keywords=keywords) if name.endswith("=)"):
                    for each in (k for k in keywords if f"{last_name(called)}({k.arg}=)" == name):
                        yield from self._values(fn, each.value)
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
            yield from (each for each in self._instances if _has_method(type(each), fn))
            yield from (each for each in self._made.values() if _has_method(each, fn))
        elif name in parameters:
            place = parameters.index(name) - (parameters[0] in ("self", "cls"))
            makers = [
                n for n, cls in self._made.items() if fn.__name__ == "__init__" and _has_method(cls, fn)
            ]
            for caller, call in (e for called in (fn.__name__, *makers) for e in self._calls.get(called, ())):
                for given in call.args[place : place + 1] + [k.value for k in call.keywords if k.arg == name]:
                    yield from self._values(caller, given)


def last_name(node: ast.AST | None) -> str:
    """The name with which an expression such as `a.b.c` ends. Empty for any other."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _text(value: Any) -> str:
    if issubclass(type(value), str):
        return str.__str__(value)  # An enum's own gives its name.
    return str(value) if issubclass(type(value), int | PurePath) else ANY


def _package_folder(package: object) -> object:
    """The folder of a module, or of one that is given by name and may not have been imported yet."""
    inner: list[str] = []
    if type(package) is str and package not in sys.modules:
        top, *inner = package.split(".")
        file = getattr(PathFinder.find_spec(top), "origin", None) or _attribute(
            sys.modules.get(top), "__file__"
        )
    else:
        file = _attribute(sys.modules[package] if type(package) is str else package, "__file__")
    return PurePath(file).parent.joinpath(*inner) if type(file) is str and file != ANY else ANY


def _has_method(cls: type, fn: FunctionType) -> bool:
    owner = fn.__code__.co_qualname.rpartition(".")[0]
    return any(each.__qualname__ == owner for each in cls.__mro__)


def _assigned(name: str, target: ast.expr, value: ast.expr | None) -> Iterator[ast.expr]:
    """What an assignment gives to a name."""
    match target, value:
        case ast.Tuple(elts=targets), ast.Tuple(elts=values):
            for pair in zip(targets, values, strict=False):
                yield from _assigned(name, *pair)
        case ast.Name(id=to), ast.expr() as given if to == name:
            yield given
        case ast.Attribute(value=ast.Name(id="self"), attr=to), ast.expr() as given if f"self.{to}" == name:
            yield given


def _attribute(owner: Any, name: str) -> object:
    cls = type(owner)
    held = vars(owner) if issubclass(cls, ModuleType) else attributes(owner)
    if issubclass(cls, enum.Enum):
        held = held | {"value": held.get("_value_")}
    elif issubclass(cls, enum.EnumType):
        held = held | dict(owner.__members__)
    elif issubclass(cls, type) and issubclass(owner, BaseModel):
        held = held | {each: field.default for each, field in owner.model_fields.items()}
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
