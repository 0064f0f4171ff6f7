"""The globals that a function reads: its own module's, and those of the user's modules that it imports."""

import contextlib
import importlib.util
import re
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType

from orceval_nb.functions.effects import effects_of
from orceval_nb.functions.naming import is_own
from orceval_nb.functions.statements import Namespace


def globals_read(fn: FunctionType, own_package: str) -> list[tuple[Namespace, tuple[str, ...]]]:
    """Each global's namespace, and its name with the attributes that are then taken of it.

    `own_package` counts as the user's, though it is installed.
    """
    effects, namespace = effects_of(fn.__code__), fn.__globals__
    reads = [(namespace, route) for route in effects.reads]
    if any(route[0] in ("globals", "eval") for route in effects.reads):
        # Any function here may be picked by its name, and so may a value that a text names.
        texts = " ".join(each for each in fn.__code__.co_consts if isinstance(each, str))
        named = set(re.findall(r"\w+", texts))
        reads += [
            (namespace, (name,))
            for name, value in sorted(dict(namespace).items())
            if name in named or (type(value) is FunctionType and value.__globals__ is namespace)
        ]
    for name, level, names in effects.imports:
        if module := _own_module("." * level + name, namespace.get("__package__"), names, own_package):
            reads += [(vars(module), (each,)) for each in names or sorted(effects.mentions)]
    return reads


def _own_module(name: str, package: str | None, names: Iterable[str], own_package: str) -> ModuleType | None:
    """Import a module of the user's that a function imports as it runs, so that a run adds nothing."""
    with contextlib.suppress(Exception):  # The function will meet the same fault, or handles it.
        name = importlib.util.resolve_name(name, package)
        top = importlib.util.find_spec(name.partition(".")[0])
        place = top and {
            "__name__": top.name,
            "__file__": top.origin if top.has_location else None,
            "__path__": top.submodule_search_locations,
        }
        if top and place and (top.name == own_package or is_own(place)):
            __import__(name, fromlist=list(names))
            return sys.modules[name]
    return None
