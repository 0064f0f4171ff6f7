"""The packages, environment variables and files that some code uses, as far as its text tells."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Final, NamedTuple

from orceval_nb.functions import source
from orceval_nb.functions.effects import effects_of
from orceval_nb.functions.expressions import Expressions, last_name
from orceval_nb.functions.reading import Reading
from orceval_nb.functions.settings import attributes
from orceval_nb.functions.state import captured

_READS: Final = re.compile(r"(read|load)(_\w+)?|from_file")
_WRITES: Final = re.compile(r"(write|save|dump|to)(_\w+)?|touch|unlink|remove|rename|replace|move")
_PATH_METHODS: Final = {"read_text", "read_bytes", "write_text", "write_bytes", "touch", "unlink"}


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
    """The names of environment variables, and paths, which may have `ANY` or `EVERY` in them."""

    variables: set[str]
    paths: set[str]


class Uses:
    """What some code reads and writes."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self.written = Used(set(), set())
        self._read: dict[FunctionType, Used] = defaultdict(lambda: Used(set(), set()))
        self._settings = dict(_settings_classes(value for each in readings for value, _ in each.named))
        self._code = Expressions(readings)
        for fn in (fn for reading in readings for fn in reading.functions if fn not in self._code.nodes):
            self._note_constants(fn)
        every = [(fn, node) for fn, nodes in self._code.nodes.items() for node in nodes]
        # Such as `os.environ.setdefault(...)` on a line of its own, which is there for a library to read.
        unused = {node.value for _, node in every if isinstance(node, ast.Expr)}
        for fn, node in every:
            if node not in unused:
                self._note_variable(fn, node)
            if isinstance(node, ast.Call):
                self._note_path(fn, node)
                self._read[fn].paths.update(self._code.listed(fn, node))
        self.read = self._read_by(list(self._read))

    def cached(self) -> Iterator[tuple[FunctionType, Used]]:
        """Each function that keeps what it works out, with what it and its helpers read."""
        for cache in (fn for fn, nodes in self._code.nodes.items() if _is_cache(fn, nodes)):
            reached, waiting = {cache}, [cache]
            while waiting:
                names = effects_of(waiting.pop().__code__).mentions
                helpers = {fn for name in names for fn in self._code.by_name.get(name, ())} - reached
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
            case ast.Subscript(value=owner, slice=key) if self._code.is_environ(fn, owner):
                names = read if isinstance(node.ctx, ast.Load) else self.written.variables
                names.update(self._code.texts(fn, key))
            case ast.Compare(left=key, comparators=[owner]) if self._code.is_environ(fn, owner):
                read.update(self._code.texts(fn, key))
            case ast.Call(args=[key, *_]) | ast.Call(keywords=[ast.keyword("key", key), *_]) if (
                self._code.gets_variable(fn, node.func)
            ):
                read.update(self._code.texts(fn, key))
            case ast.Call(func=called):
                read.update(self._settings.get(last_name(called), ()))

    def _note_path(self, fn: FunctionType, call: ast.Call) -> None:
        name, owner = last_name(call.func), getattr(call.func, "value", None)
        given = [*call.args, *(each.value for each in call.keywords)]
        if name == "open":
            given = [*([owner] if owner else []), *given]
        elif owner and name in _PATH_METHODS:
            given = [owner]
        elif not (_READS.fullmatch(name) or _WRITES.fullmatch(name)) or (
            not owner and name in self._code.by_name
        ):
            return  # What one of the user's functions does with a path is seen inside it.
        texts = [text for each in given for text in self._code.texts(fn, each)]
        has_write_mode = name == "open" and any(re.fullmatch("[rbt]*[wax+][bt+]*", text) for text in texts)
        (self.written if has_write_mode or _WRITES.fullmatch(name) else self._read[fn]).paths.update(texts)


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
        last_name(part) in lasting or (isinstance(part, ast.Constant) and part.value in lasting)
        for test in (tests if lasting else ())
        for part in ast.walk(test)
    )
