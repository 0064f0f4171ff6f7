"""Where code and objects live: their import paths, their names, and whether they are the user's own."""

import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()
# Windows keeps the standard library's compiled modules in a folder of their own.
_STANDARD_FOLDERS = (_STANDARD.parts, _STANDARD.with_name("DLLs").parts)
_MOST_FOLLOWED_BYTES = 500_000

_last_seen: tuple[dict[str, ModuleType], list[str]] = ({}, [])


def innermost(fn: Any) -> Any:
    """The function that a partial, a method, a decorator or a callable object ends up calling."""
    if isinstance(fn, functools.partial):
        return innermost(fn.func)
    if isinstance(fn, MethodType):
        return innermost(fn.__func__)
    fn = inspect.unwrap(fn)
    method = inspect.getattr_static(type(fn), "__call__", None)
    return innermost(method) if isinstance(method, FunctionType) else fn


def path_of(fn: Any) -> tuple[str, str]:
    """The module and qualified name of a callable."""
    inner = innermost(fn)
    qualname = getattr(inner, "__qualname__", type(inner).__qualname__)
    # Marked, so that it is never taken for the bare function of that name.
    prefix = "<partial>." if isinstance(fn, functools.partial) else ""
    return getattr(inner, "__module__", None) or "builtins", prefix + qualname


@functools.cache
def is_installed(file: str) -> bool:
    """Whether a file or folder belongs to the standard library or to an installed package."""
    parts = Path(file).resolve().parts
    return bool(_INSTALL_FOLDERS & {*parts}) or parts[:-1][: len(_STANDARD.parts)] in _STANDARD_FOLDERS


def is_own(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of the user's notebook or of one of their modules."""
    name, file = str(namespace.get("__name__")), namespace.get("__file__")
    if name.partition(".")[0] == "orceval_nb":
        return name.startswith("orceval_nb.samples")
    if file := file or next(iter(namespace.get("__path__") or ()), None):
        return not is_installed(str(file))
    return name.partition(".")[0] not in sys.stdlib_module_names


def own_file(code: object) -> str | None:
    """The user's file in which a function, or a class or its object, was written."""
    cls = code if issubclass(type(code), type) else type(code)
    # Not by its module's name, since a script that was run from the command line does not keep that.
    for fn in (innermost(code) if callable(code) and code is not cls else None, *vars(cls).values()):
        if type(fn) is FunctionType and is_own(fn.__globals__) and (file := fn.__globals__.get("__file__")):
            return str(file)
    return None


@functools.cache
def large_package_digest(package: str) -> str | None:
    """A hash of an installed package's source, if it is too large to follow name by name."""
    folders = [folder for folder in getattr(sys.modules.get(package), "__path__", ()) if is_installed(folder)]
    files = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    if sum(file.stat().st_size for file in files) <= _MOST_FOLLOWED_BYTES:
        return None
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def own_modules() -> list[str]:
    """The user's modules that are loaded. The notebook is last, since no other process can import it."""
    global _last_seen  # An agent framework brings thousands of modules, and every fingerprint asks.
    # Only `copy` is atomic: `list(items())` allocates, so a collection may let another thread import.
    modules, (seen, own) = sys.modules.copy(), _last_seen
    if modules != seen:
        own = [name for name, module in modules.items() if is_own(getattr(module, "__dict__", {}))]
        _last_seen = modules, own
    return sorted(own, key=lambda name: name == "__main__")


def names_of(value: object, modules: list[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """The globals of these modules that hold this very object. A notebook's `_` and `_7` do not count."""
    for module in modules:
        namespace = getattr(sys.modules.get(module), "__dict__", {})
        for name, held in dict(namespace).items():
            if held is value and name.strip("_0123456789"):
                yield namespace, name
