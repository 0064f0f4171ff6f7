"""What code depends on that is no part of its version: packages, environment variables and files."""

import contextlib
import functools
import hashlib
import io
import os
import re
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

from orceval_nb.functions import versions, watched
from orceval_nb.functions.checkouts import path_from, portable, working_checkout
from orceval_nb.functions.expressions import EVERY
from orceval_nb.functions.keys import without_passwords
from orceval_nb.functions.reading import Reading
from orceval_nb.functions.uses import Uses, modules_used

_MIXED: Final = "(changed while it ran)"
_STALE: Final = "(changed after it was cached)"
_UNKNOWN: Final = (_MIXED, _STALE)
_IN_CHECKOUT: Final = f"file {watched.IN_CHECKOUT}"
_MOST_NAMED: Final = 5
_MAY_HOLD_A_PASSWORD: Final = re.compile(
    rb"(?i)(pass(word|wd)?|pwd|secret|token|key)[\"']? *[:=]|://[^\s/]*@"
)
_SETTINGS_FILES: Final = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".json", ".xml", ".txt")
_MOST_SEARCHED: Final = 20_000
_ROUNDS: Final = 50_000
_PROCESS: Final = uuid.uuid4().hex[:12]

_imported: dict[str, str | None] = {}
_first_cached: dict[tuple[FunctionType, str], str | None] = {}


class Present(dict[str, str | None]):
    """The value of any key of `Surroundings` here and now, or None. Each is read once."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self.checkout = working_checkout(workspace)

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
            if value is None:
                return None
            value = portable(without_passwords(value), self._workspace.parent)
            return _slow_digest(ascii(value).encode(), name)
        folder = self.checkout if name.startswith(watched.IN_CHECKOUT) else self._workspace
        path = os.path.normpath(folder / name)
        if EVERY in name:
            listed = watched.listing(path, self._workspace)
            return hashlib.sha256(ascii(listed).encode()).hexdigest()[:16] if listed else None
        with Path(path).open("rb") as file:
            content = file.read(2 * watched.MOST_BYTES)  # Enough to tell, however it has grown.
        digest = hashlib.sha256(content.replace(b"\r\n", b"\n"))
        if name.endswith(_SETTINGS_FILES) and _MAY_HOLD_A_PASSWORD.search(content[:_MOST_SEARCHED]):
            return _slow_digest(digest.digest(), Path(name).name)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def _dotenv(self) -> dict[str, str | None]:
        """The project's .env, which an app loads only as it starts or runs, and so not at a gate."""
        own = () if self._workspace.is_relative_to(self.checkout) else (Path.cwd(), self.checkout)
        files = (folder / ".env" for folder in (*own, *self._workspace.parents, Path.cwd()))
        return next((_parsed(file.read_text("utf-8-sig")) for file in files if file.is_file()), {})


class Surroundings(Struct, frozen=True):
    """The packages, environment variables and small text files that the user's own code uses."""

    values: dict[str, str | None]
    """A version or a digest for each "package NAME", "variable NAME" and "file PATH". None if it was absent.

    A path is from the workspace, so that both can be checked out elsewhere. One that begins with ./ is from
    the checkout of whoever asks, or else from `checkout`. One with `EVERY` in it is a listing.
    """
    process: str = ""
    cached: list[str] = []
    """The keys of those that the code reads once in a process."""
    omits_target: bool = False
    """Whether the target ran in another process, so that these are only its evaluators'."""
    checkout: str = ""
    """The path from the workspace to where it ran, if a file's path is from there."""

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
            key: present[key]
            for key in watched.variables_and_files(uses.read, uses.written, workspace, present.checkout)
        }
        cached = set()
        for cache, read in uses.cached():
            for key in watched.variables_and_files(read, uses.written, workspace, present.checkout):
                cached.add(key)
                if _first_cached.setdefault((cache, key), present[key]) != present[key]:
                    values[key] = _STALE
        ignored = {Path(name).name for each in readings for name in each.ignored}
        values = {key: value for key, value in values.items() if _own_name(key) not in ignored}
        is_apart = any(key.startswith(_IN_CHECKOUT) for key in values)
        checkout = path_from(workspace, present.checkout) if is_apart else ""
        return cls(values, _PROCESS, sorted(cached & values.keys()), omits_target, checkout)

    def _found(self, present: Present) -> dict[str, str | None]:
        """The value that each of these has here and now."""
        then = f"file {self.checkout}/"
        return {key: present[key] or present[key.replace(_IN_CHECKOUT, then, 1)] for key in self.values}

    def drifted(self, present: Present) -> set[str]:
        """The keys of what a row that ran here and now would find otherwise."""
        known = {key: was for key, was in self.values.items() if was not in _UNKNOWN}
        found = self._found(present) | _imported
        return {key for key, was in known.items() if was != found[key]}

    def mixed_in(self, keys: Iterable[str]) -> Self:
        """The same, for a run whose rows did not all have one value of these. No value is like theirs."""
        return structs.replace(self, values=self.values | dict.fromkeys(keys, _MIXED))

    def now(self, present: Present) -> Self:
        """The same things as they are here. A process that did not make the run omits what it lacks."""
        is_ours, found = self.process == _PROCESS, self._found(present)
        kept = (k for k, was in self.values.items() if is_ours or found[k] or was in (None, *_UNKNOWN))
        return type(self)({key: found[key] for key in kept})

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
        return not held.items() <= self._found(present).items()


def as_list(things: list[str]) -> str:
    """The first few of `changes` or `lacking_in`, as one phrase."""
    more = [f"{len(things) - _MOST_NAMED} more"] if things[_MOST_NAMED:] else []
    return ", ".join([*things[:_MOST_NAMED], *more])


@functools.lru_cache(maxsize=1024)
def _slow_digest(content: bytes, name: str) -> str:
    """A digest against which it is slow to try guesses, for what may hold a secret that nothing marks."""
    return hashlib.pbkdf2_hmac("sha256", content, ascii(name).encode(), _ROUNDS, 8).hex()


def _own_name(key: str) -> str:
    return Path(key.partition(" ")[2]).name.replace(EVERY, "*")


def _in_words(key: str) -> str:
    kind, name = key.split(" ", 1)
    if EVERY in name:
        return f"the list of {name.lstrip('./').replace(EVERY, '*')}"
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
