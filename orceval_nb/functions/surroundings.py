"""What code depends on that is no part of its version: packages, environment variables and files."""

import contextlib
import functools
import hashlib
import io
import os
import sys
import uuid
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import Final, Self

import psutil
from dotenv import dotenv_values
from msgspec import Struct, structs

from orceval_nb.core.values import fingerprint
from orceval_nb.functions import versions, watched
from orceval_nb.functions.keys import without_keys
from orceval_nb.functions.reading import Reading
from orceval_nb.functions.uses import Uses, modules_used

_MIXED: Final = "(changed while it ran)"
_STALE: Final = "(changed after it was cached)"
_UNKNOWN: Final = (_MIXED, _STALE)
_MOST_NAMED: Final = 5
_PROCESS: Final = uuid.uuid4().hex[:12]

_imported: dict[str, str | None] = {}
_first_cached: dict[tuple[FunctionType, str], str | None] = {}


class Present(dict[str, str | None]):
    """The value of any key of `Surroundings` here and now, or None. Each is read once."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace

    def __missing__(self, key: str) -> str | None:
        self[key] = None
        with contextlib.suppress(OSError, UnicodeError, metadata.PackageNotFoundError):
            self[key] = self._read(*key.split(" ", 1))
        return self[key]

    def _read(self, kind: str, name: str) -> str | None:
        if kind == "package":
            return metadata.version(name)
        if kind == "variable":
            value = os.environ[name] if name in os.environ else self._dotenv.get(name)
            return None if value is None else fingerprint(ascii(without_keys(value)))
        with Path(os.path.normpath(self._workspace / name)).open("rb") as file:
            content = file.read(2 * watched.MOST_BYTES)  # Enough to tell, however it has grown.
        return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]

    @functools.cached_property
    def _dotenv(self) -> dict[str, str | None]:
        """The project's .env, which an app loads only as it starts or runs, and so not at a gate."""
        files = (folder / ".env" for folder in (*self._workspace.parents, Path.cwd()))
        return next((_parsed(file.read_text("utf-8-sig")) for file in files if file.is_file()), {})


class Surroundings(Struct, frozen=True):
    """The packages, environment variables and small text files that the user's own code uses."""

    values: dict[str, str | None]
    """A version or a digest for each "package NAME", "variable NAME" and "file PATH". None if it was absent.

    A path is from the workspace, so that both can be checked out elsewhere.
    """
    process: str = ""
    cached: list[str] = []
    """The keys of those that the code reads once in a process."""
    omits_target: bool = False
    """Whether the target ran in another process, so that these are only its evaluators'."""

    @classmethod
    def of(cls, code: object, workspace: Path, *, omits_target: bool = False) -> Self:
        """Those of some targets and evaluators, as this process has them."""
        found = dict.fromkeys(versions.definitions(code))
        readings = [Reading(each.resolve(), skipped=each.untracked) for each in found]
        uses, present = Uses(readings), Present(workspace)
        packages = watched.packages({module for each in readings for module in modules_used(each)})
        for key in packages.keys() - _imported.keys():  # An upgrade does not reach what has been imported.
            _imported[key] = _replaced_version(packages[key], present[key]) or present[key]
        values = {key: _imported[key] for key in sorted(packages)}
        values |= {
            key: present[key] for key in watched.variables_and_files(uses.read, uses.written, workspace)
        }
        cached = set()
        for cache, read in uses.cached():
            for key in watched.variables_and_files(read, uses.written, workspace):
                cached.add(key)
                if _first_cached.setdefault((cache, key), present[key]) != present[key]:
                    values[key] = _STALE
        ignored = {Path(name).name for each in readings for name in each.ignored}
        values = {key: value for key, value in values.items() if _own_name(key) not in ignored}
        return cls(values, _PROCESS, sorted(cached & values.keys()), omits_target)

    def drifted(self, present: Present) -> set[str]:
        """The keys of what a row that ran here and now would find otherwise."""
        known = {key: was for key, was in self.values.items() if was not in _UNKNOWN}
        return {k for k, was in known.items() if was != (_imported[k] if k in _imported else present[k])}

    def mixed_in(self, keys: Iterable[str]) -> Self:
        """The same, for a run whose rows did not all have one value of these. No value is like theirs."""
        return structs.replace(self, values=self.values | dict.fromkeys(keys, _MIXED))

    def now(self, present: Present) -> Self:
        """The same things as they are here. A process that did not make the run omits what it lacks."""
        is_ours = self.process == _PROCESS
        kept = (k for k, was in self.values.items() if is_ours or present[k] or was in (None, *_UNKNOWN))
        return type(self)({key: present[key] for key in kept})

    def changes(self, later: "Surroundings") -> list[str]:
        """What both know and is not the same, each in words."""
        found = []
        for key, was in self.values.items():
            now = later.values.get(key, was)
            if unknown := next((each for each in _UNKNOWN if each in (was, now)), None):
                found.append(f"{_in_words(key)} {unknown}")
            elif was != now:
                both = f" {was or 'none'} → {now or 'none'}" if key.startswith("package ") else ""
                found.append(_in_words(key) + both)
        return found

    def lacking_in(self, later: "Surroundings") -> list[str]:
        """What `later` knows nothing of, each in words."""
        return [_in_words(key) for key in self.values if key not in later.values]

    @property
    def is_mixed(self) -> bool:
        """Whether one of them changed between rows."""
        return _MIXED in self.values.values()

    def needs_restart(self, present: Present) -> bool:
        """Whether one of them was replaced after this process had imported or cached it."""
        held = {key: _imported[key] for key in self.values if key in _imported}
        if self.process == _PROCESS:
            held |= {key: self.values[key] for key in self.cached}
        return any(was != present[key] for key, was in held.items())


def as_list(things: list[str]) -> str:
    """The first few of `changes` or `lacking_in`, as one phrase."""
    more = [f"{len(things) - _MOST_NAMED} more"] if things[_MOST_NAMED:] else []
    return ", ".join([*things[:_MOST_NAMED], *more])


def _own_name(key: str) -> str:
    return Path(key.partition(" ")[2]).name


def _in_words(key: str) -> str:
    kind = key.partition(" ")[0]
    return _own_name(key) if kind == "package" else f"the {kind} {_own_name(key)}"


def _replaced_version(modules: Iterable[str], installed: str | None) -> str | None:
    """The version of a package that was imported, if another has been installed since."""
    for module in (getattr(sys.modules.get(name), "__dict__", {}) for name in modules):
        version, file = module.get("__version__"), Path(str(module.get("__file__")))
        # Some packages always give another version than their metadata does.
        is_other = isinstance(version, str) and version != installed
        if is_other and file.exists() and file.stat().st_ctime > psutil.Process().create_time():
            return str(version)
    return None


@functools.lru_cache(maxsize=2)  # So that it warns only once of a line that it cannot read.
def _parsed(text: str) -> dict[str, str | None]:
    return dotenv_values(stream=io.StringIO(text))
