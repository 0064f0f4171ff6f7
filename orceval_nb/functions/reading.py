"""Follows what some code reads: helpers, classes, constants and the settings of the objects that it holds."""

import enum
import functools
import inspect
import sys
import typing
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, Final

from orceval_nb.core import secrets
from orceval_nb.core.values import Json, fingerprint
from orceval_nb.functions import naming, shallow, statements
from orceval_nb.functions.agenda import Agenda
from orceval_nb.functions.checkouts import portable
from orceval_nb.functions.effects import effects_of
from orceval_nb.functions.globals import globals_read
from orceval_nb.functions.keys import is_key, without_keys
from orceval_nb.functions.members import class_members, functions_in, named_in
from orceval_nb.functions.parts import Parts, statement_part
from orceval_nb.functions.settings import attributes, library_settings, own_attributes, short_form
from orceval_nb.functions.state import Written, captured
from orceval_nb.functions.statements import Namespace
from orceval_nb.functions.tracking import declared

IGNORED: Final = "ignored"
STATE: Final = "changed by the code itself"
HELD_OBJECTS: Final = "the objects that it holds"

_DEEPEST: Final = 60
_MAPPINGS: Final = (dict, MappingProxyType)

_numbers: dict[object, tuple[int, object]] = {}


def written_by(code: Iterable[object]) -> list[Written]:
    """What each of several functions writes to. One alone has no peers, and is not read."""
    distinct = list({id(each): each for each in code}.values())
    return [Reading(each).written for each in distinct] if len(distinct) > 1 else []


class Reading:
    """The fingerprint of a function, class or object as it is now, with its parts and what it cannot see.

    `peers` is what the code beside it writes to. `skipped` is the `untracked` of an earlier reading.
    It keeps the user's `functions` that can run, their `instances`, and the globals that were `named`.
    """

    def __init__(self, root: object, peers: Sequence[Written] = (), skipped: Mapping[str, str] = {}) -> None:
        inner = naming.innermost(root) if isinstance(root, FunctionType) else None
        self._home = getattr(naming.innermost(root) if callable(root) else root, "__module__", None)
        # An app that was installed with pip is still the user's own.
        self._package = str(getattr(inner, "__module__", "")).partition(".")[0]
        if self._package in {*sys.stdlib_module_names, "orceval_nb"}:
            self._package = ""
        self._large_package = naming.large_package_digest(self._package)
        if self._large_package:  # It may well be a library, which would take minutes.
            self._package = ""
        file = naming.own_file(root)
        self._portable = functools.partial(portable, folder=Path(file).parent) if file else str
        self._skipped = {name: why for name, why in skipped.items() if why in (IGNORED, STATE)}
        self.ignored: set[str] = set()
        self.written = Written(self._is_own)
        for peer in peers:
            self.written.include(peer)
        known = None
        # A write may be found after its data was described.
        while known != (known := (len(self.written), len(self.ignored))):
            self._read(root)
        self.fingerprint = fingerprint(self.parts.digests)

    def _read(self, root: Any) -> None:
        self.parts = Parts()
        self.untracked: dict[str, str] = {}
        self._seen: dict[object, tuple[str, object]] = {}
        self._unseen: list[object] = []
        self._agenda = Agenda(self._is_own, self._add_method)
        self.instances: list[object] = []
        self.functions: list[FunctionType] = []
        self.named: list[tuple[object, Sequence[str]]] = [(getattr(root, "__self__", root), ())]
        self._keys_known = secrets.known_keys()
        owner = root.__self__ if isinstance(root, MethodType) else root
        self._root_name = "the function" if inspect.isroutine(owner) else "self"
        self.parts.add_value(self._root_name, self._of(root, self._root_name, 0))
        if self._large_package:
            self.parts.add_value("the installed package", self._large_package)
            self.untracked["the installed package"] = "only its files, as it is too large to follow"
        if self._unseen and not self._is_defined_by_name(owner):
            # A library's object, such as an agent, may have been made in any of the user's modules.
            others = (
                ["__main__"]
                if self._is_own(type(owner)) or inspect.isroutine(owner)
                else naming.own_modules()
            )
            names = naming.names_of(owner, [str(self._home), *others])
            if not any(self._add_statements(*place, self._root_name) for place in names):
                key = naming.path_of(root), fingerprint(self.parts.digests)
                # Kept, because the objects come and go as the code runs.
                if (id(owner), key) not in _numbers:
                    _numbers[id(owner), key] = shallow.numbered(key, self._unseen), owner
                self.parts.add_value(HELD_OBJECTS, _numbers[id(owner), key][0])
        for cls, name, member in self._agenda.follow_running(is_class=isinstance(root, type)):
            self.written.note_method(cls, name, member, self.instances)
        self._agenda.follow_the_rest()

    def _is_defined_by_name(self, value: object) -> bool:
        return isinstance(value, FunctionType | type) and "<" not in value.__qualname__

    def _add_method(self, cls: type, name: str, member: object) -> None:
        label = self._label(cls.__module__, f"{cls.__qualname__}.{name}")
        described = [self._of(fn, label, 0) for fn in functions_in(member)]
        if described != [f"{label}()"]:
            self.parts.add_value(label, described)

    def _is_own(self, value: object) -> bool:
        if isinstance(value, type):
            module = sys.modules.get(value.__module__)
            namespace = vars(module) if module else {"__name__": value.__module__}
            if not value.__flags__ & 1 << 9:  # Only a class that was written in Python is on the heap.
                return False
        else:
            namespace = value.__globals__ if isinstance(value, FunctionType) else attributes(value)
        package = str(namespace.get("__name__")).partition(".")[0]
        return package == self._package or naming.is_own(namespace)

    def _label(self, module: object, name: str) -> str:
        return name if module in (self._home, "__main__", None) else f"{module}.{name}"

    def _why_skipped(self, label: str, owner: object, name: str) -> str | None:
        if self.ignored and any(f".{label}".endswith(f".{each}") for each in self.ignored):
            return IGNORED
        return self._skipped.get(label) or (STATE if name in self.written.names.get(id(owner), ()) else None)

    def _add_global(self, namespace: Namespace, name: str, taken: Sequence[str] = ()) -> None:
        value, label = namespace.get(name), self._label(namespace.get("__name__"), name)
        why = self._why_skipped(label, namespace, name)
        if not why and (name not in namespace or name.startswith("__")):
            return
        if issubclass(type(value), ModuleType) and taken and not why and self._is_own(value):
            self._add_global(vars(value), taken[0], taken[1:])
            return
        self.named.append((value, taken))
        if (id(namespace), name) in self._seen:
            return
        self._seen[id(namespace), name] = label, namespace
        self._unseen = []
        described = self._skip(label, why, value) if why else self._of(value, label, 0)
        if described not in (f"{label}()", f"class {label}"):
            self.parts.add_value(label, described)
        if self._unseen:
            inner = [each.rpartition(".")[2] for each in self.untracked if each.startswith(f"{label}.")]
            self._add_statements(namespace, name, label, [name] if label in self.untracked else inner)

    def _add_statements(
        self, namespace: Namespace, name: str, label: str, unseen: Sequence[str] = ()
    ) -> bool:
        origin, found = statements.making(namespace, name, unseen)
        if found:
            # A cell that is run twice says nothing new.
            digests, texts = zip(*reversed(dict.fromkeys(map(statement_part, reversed(found)))), strict=True)
            self.parts.add(f"how {label} was made", fingerprint(digests), "\n".join(texts))
        for statement in found:
            for read in statements.names_read(statement):
                self._agenda.idle.append(functools.partial(self._add_global, origin, read))
        return bool(found)

    def _skip(self, label: str, why: str, value: object) -> str:
        self.untracked[label] = why
        if why != IGNORED:
            self._unseen.append(value)
        return f"({why})"

    def _of(self, value: Any, label: str, depth: int) -> Json:
        cls = type(value)
        if cls is str:
            return self._text(value, label)
        if value is None or cls in (bool, int, float):
            return value
        if id(value) in self.written.whole:
            return self._skip(label, STATE, value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        if rules := declared.get(id(value)):
            self.ignored.update(rules.ignore)
            for path in rules.files:
                self.parts.add_file(path)
        if issubclass(cls, PurePath) and (moved := self._portable(str(value))) != str(value):
            return {"Path": self._text(moved, label)}
        if (short := short_form(value)) is not None:
            return {cls.__name__: self._text(short, label)}
        if depth > _DEEPEST:
            return self._skip(label, "nested too deeply", value)
        if cls not in (tuple, frozenset) and not issubclass(cls, enum.Enum):
            self._seen[id(value)] = f"(the same as {label})", value
        return self._opened(value, label, depth + 1)

    def _text(self, text: str, label: str) -> str:
        if is_key(label, text):
            return secrets.HIDDEN
        for key in self._keys_known:
            text = text.replace(key, secrets.HIDDEN)
        return without_keys(self._portable(text))

    def _opened(self, value: Any, label: str, depth: int) -> Json:
        cls = type(value)
        if cls is FunctionType:
            return self._function(value, label, depth)
        if issubclass(cls, type):
            return self._class(value)
        if issubclass(cls, ModuleType):
            for name in sorted(vars(value)) if self._is_own(value) else ():
                self._agenda.soon.append(functools.partial(self._add_global, vars(value), name))
            self._seen[id(value)] = f"module {value.__name__}", value
            return f"module {value.__name__}"
        if cls in (MethodType, BuiltinFunctionType):
            self._agenda.mentioned.add(value.__name__)
            # Apart from the method's own name, which stays followed if its list or set is state.
            owner = self._of(value.__self__, label if cls is MethodType else f"{label}.__self__", depth)
            code = self._of(value.__func__, f"{label}.{value.__name__}", depth) if cls is MethodType else None
            self._note_writes(value)
            return {"method": value.__name__, "code": code, "of": owner}
        if issubclass(cls, functools.partial):
            self._note_writes(value)
            given = {"partial": value.func, "args": value.args, **value.keywords}
            return self._named(given, value, label, depth)
        if origin := typing.get_origin(value):
            return [
                self._of(each, label, depth)
                for each in (origin, *getattr(value, "__args__", ()), *getattr(value, "__metadata__", ()))
            ]
        if cls.__module__.startswith("orceval_nb.") and hasattr(value, "loaded"):
            return self._of(value.loaded(), label, depth)
        return self._object(value, label, depth)

    def _note_writes(self, fn: object) -> None:
        if self._agenda.is_running:
            self.written.note(fn, {})

    def _object(self, value: Any, label: str, depth: int) -> Json:
        cls, contents = type(value), self._contents(value, label, depth)
        if cls in (dict, list):
            return contents
        library = next(base for base in cls.__mro__ if not self._is_own(base))
        described: dict[str, Json] = {"type": self._class(cls)}
        if contents is not None:
            described["holds"] = contents
        if isinstance(value, defaultdict):
            described["default"] = self._of(value.default_factory, label, depth)
        held, is_whole = library_settings(value, library)
        if library is not cls and not issubclass(cls, enum.Enum):
            self.instances.append(value)
            # What a library's base class keeps for itself is not the user's.
            mine = class_members(cls, self._is_own).names
            is_plain = library.__module__ in sys.stdlib_module_names
            held |= {name: each for name, each in own_attributes(value).items() if is_plain or name in mine}
            is_whole = is_whole or library is object or library.__module__ in ("abc", "typing")
        if "__wrapped__" in (found := attributes(value)):
            held, is_whole = held | {"wraps": found["__wrapped__"]}, True
        if not is_whole and contents is None:
            self._skip(label, f"{'only the settings of ' if held else ''}a {cls.__name__}", value)
        return described | self._named(dict(sorted(held.items())), value, label, depth)

    def _contents(self, value: Any, label: str, depth: int) -> Json:
        cls = type(value)
        if issubclass(cls, enum.Enum):
            return [value.name, self._of(value.value, label, depth)]
        if issubclass(cls, _MAPPINGS):
            # Merely reading a defaultdict adds to it.
            items = [item for item in dict(value).items() if not isinstance(value, defaultdict) or item[1]]
            named = {k if type(k) is str else f"<{self._of(k, label, depth)!r}>": v for k, v in items}
            return self._named(named, value, label, depth)
        if issubclass(cls, list | tuple | deque):
            return [
                self._of(item, f"{label}[{n}]" if type(item) is not str else label, depth)
                for n, item in enumerate(list(value))
            ]
        if issubclass(cls, set | frozenset):
            return sorted((self._of(item, label, depth) for item in list(value)), key=ascii)
        plain = next((base for base in (str, int, float) if issubclass(cls, base)), None)
        return self._of(plain(value), label, depth) if plain else None

    def _named(self, held: Mapping[str, object], owner: object, label: str, depth: int) -> dict[str, Json]:
        """Describe values by name. State is left out, so that it does not matter whether it exists yet."""
        later = [each.rpartition(".") for each in self._skipped]
        absent = {
            *self.written.names.get(id(owner), ()),
            *(name for start, _, name in later if start == label),
        }
        described = {}
        for name in [*held, *sorted(absent - held.keys())]:
            inner = f"{label}.{name}"
            if why := self._why_skipped(inner, owner, name):
                self._skip(inner, why, owner)
            elif id(held[name]) in self.written.whole:
                self._skip(inner, STATE, held[name])
            else:
                described[self._text(name, "") if len(name) > 15 else name] = self._of(
                    held[name], inner, depth
                )
        return described

    def _function(self, fn: FunctionType, label: str, depth: int) -> Json:
        code, held = fn.__code__, captured(fn)
        self._note_writes(fn)
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            if name in self.written.names.get(id(cell), ()):
                held.pop(name, None)
                self._skip(f"{label}.{name}", STATE, cell)
        if not self._is_own(fn):
            name = f"{fn.__globals__.get('__name__')}.{code.co_qualname}"
            held = {key: value for key, value in held.items() if key in code.co_freevars}
        else:
            name = self.parts.add_code(
                self._label(fn.__globals__.get("__name__"), f"{code.co_qualname}()"), code
            )
            held |= {key: value for key, value in vars(fn).items() if not key.startswith("_")}
            self._follow_code(fn)
            # An empty container is there to be filled, so it matters which one it is.
            self._unseen += [each for each in held.values() if type(each) in (list, dict, set) and not each]
            for kind in named_in(fn.__annotations__.values(), fn.__globals__):
                self._agenda.idle.append(functools.partial(self._class, kind))
        held.pop("__class__", None)
        if not held and not self.written.names.get(id(fn)):
            self._seen[id(fn)] = name, fn
        described = self._named(held, fn, label, depth)
        return (
            {"code": name, **{f"with {key}": value for key, value in described.items()}}
            if described
            else name
        )

    def _follow_code(self, fn: FunctionType) -> None:
        mentions = effects_of(fn.__code__).mentions
        if self._agenda.is_running:
            self._agenda.mentioned |= mentions
            self.functions.append(fn)
        if mentions & {"environ", "getenv"}:
            self.untracked["os.environ"] = "read during the call"
        for namespace, (name, *taken) in globals_read(fn, self._package):
            self._agenda.soon.append(functools.partial(self._add_global, namespace, name, taken))

    def _class(self, cls: type) -> str:
        if not self._is_own(cls):
            name = f"{cls.__module__.partition('.')[0]}.{cls.__qualname__}".removeprefix("builtins.")
            self._seen[id(cls)] = name, cls
            return name
        label = self._label(cls.__module__, cls.__qualname__)
        self._seen[id(cls)] = f"class {label}", cls
        if ("class", id(cls)) not in self._seen:
            self._seen["class", id(cls)] = label, cls
            self._agenda.soon.append(functools.partial(self._add_class, cls, label))
        return f"class {label}"

    def _add_class(self, cls: type, label: str) -> None:
        members = class_members(cls, self._is_own)
        self.named += [(base, ()) for base in cls.__bases__]
        self._agenda.methods += [(cls, name, member) for name, member in members.methods.items()]
        self.parts.add_value(f"class {label}", self._named(members.values, cls, label, 0))
