"""What code depends on that is no part of its version: packages, environment variables and files."""

import contextlib
import glob
import os
import re
import sys
import uuid
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Final, Self

from msgspec import Struct, structs

from orceval_nb.core.values import fingerprint
from orceval_nb.functions import naming, versions
from orceval_nb.functions.keys import without_keys
from orceval_nb.functions.reading import Reading
from orceval_nb.functions.uses import ANY, Uses, modules_used

_MIXED: Final = "(changed while it ran)"
_SECRET: Final = re.compile(
    r"(KEY|TOKEN|PASS|PWD|AUTH|SALT|DSN)(_|$)|SECRET|PASS(WORD|WD|PHRASE)|CREDENTIAL|COOKIE|SIGNATURE|WEBHOOK",
    re.IGNORECASE,
)
_OF_THE_MACHINE: Final = re.compile(
    r"(PYTHON)?PATH|HOME|USER(NAME|PROFILE)?|HOSTNAME|TE?MP(DIR)?|LANG|LC_\w+|TERM|CI|\w+_PROXY",
    re.IGNORECASE,
)
_TEXT_FILE: Final = re.compile(
    r"\.(txt|md|prompty?|j2|jinja2?|tmpl|ya?ml|toml|ini|cfg|jsonl?|[ct]sv|sql|xml|html)$", re.IGNORECASE
)
_LOG_OR_CACHE: Final = re.compile(r"(?<![a-z])(logs?|caches?)(?![a-z])", re.IGNORECASE)
_MOST_BYTES: Final = 1_000_000
_MOST_MATCHES: Final = 50
_MOST_NAMED: Final = 5
_PROCESS: Final = uuid.uuid4().hex[:12]

_owners: dict[str, list[str]] = {}
_imported: dict[str, str | None] = {}


class Surroundings(Struct, frozen=True):
    """The packages, environment variables and small text files that a target's own code uses."""

    values: dict[str, str | None]
    """A version or a digest for each "package NAME", "variable NAME" and "file PATH". None if it was absent.

    A path is from the workspace, so that both can be checked out elsewhere.
    """
    process: str = ""

    @classmethod
    def of(cls, target: object, workspace: Path) -> Self:
        """Those of a target, as this process has them."""
        found = versions.definitions(target)
        readings = [Reading(each.resolve(), skipped=each.untracked) for each in dict.fromkeys(found)]
        uses, ignored = Uses(readings), {Path(n).name for each in readings for n in each.ignored}
        names = {
            "package": _packages({module for each in readings for module in modules_used(each)}),
            "variable": filter(_is_setting, uses.variables - uses.set_variables),
            "file": (_path_from(workspace, file) for file in _files(uses)),
        }
        keys = [f"{kind} {n}" for kind in names for n in sorted(names[kind]) if Path(n).name not in ignored]
        return cls({key: _in_use(key, workspace) for key in keys}, _PROCESS)

    def drifted(self, workspace: Path) -> set[str]:
        """The keys of what a row that ran here and now would find otherwise."""
        return {key for key, was in self.values.items() if was != _in_use(key, workspace)}

    def mixed_in(self, keys: Iterable[str]) -> Self:
        """The same, for a run whose rows did not all have one value of these. No value is like theirs."""
        return structs.replace(self, values=self.values | dict.fromkeys(keys, _MIXED))

    def now(self, workspace: Path) -> Self:
        """The same things as they are here. A process that did not make the run omits what it lacks."""
        values = {key: _present(key, workspace) for key in self.values}
        is_kept = {key: self.process == _PROCESS or self.values[key] in (None, _MIXED) for key in values}
        return type(self)({key: value for key, value in values.items() if value or is_kept[key]})

    def changes(self, later: "Surroundings") -> list[str]:
        """What both know and is not the same, each in words."""
        found = []
        for key, was in self.values.items():
            now = later.values.get(key, was)
            if _MIXED in (was, now):
                found.append(f"{_name(key)} {_MIXED}")
            elif was != now:
                both = f" {was or 'none'} → {now or 'none'}" if key.startswith("package ") else ""
                found.append(_name(key) + both)
        return found

    def lacking_in(self, later: "Surroundings") -> list[str]:
        """What `later` knows nothing of, each in words."""
        return [_name(key) for key in self.values if key not in later.values]

    @property
    def needs_restart(self) -> bool:
        """Whether one of its packages was replaced after this process had imported it."""
        return any(_imported[key] != _present(key, Path()) for key in self.values if key in _imported)


def as_list(things: list[str]) -> str:
    """The first few of `changes` or `lacking_in`, as one phrase."""
    more = [f"{len(things) - _MOST_NAMED} more"] if things[_MOST_NAMED:] else []
    return ", ".join([*things[:_MOST_NAMED], *more])


def _name(key: str) -> str:
    kind, _, name = key.partition(" ")
    return name if kind == "package" else f"the {kind} {Path(name).name}"


def _in_use(key: str, workspace: Path) -> str | None:
    if not key.startswith("package "):
        return _present(key, workspace)
    if key not in _imported:  # An upgrade does not reach a process that has imported the package.
        _imported[key] = _present(key, workspace)
    return _imported[key]


def _present(key: str, workspace: Path) -> str | None:
    kind, _, name = key.partition(" ")
    with contextlib.suppress(KeyError, OSError, metadata.PackageNotFoundError):
        if kind == "package":
            return metadata.version(name)
        if kind == "variable":
            return fingerprint(ascii(without_keys(os.environ[name])))
        content = Path(os.path.normpath(workspace / name)).read_bytes()
        return fingerprint(content.replace(b"\r\n", b"\n").decode("latin-1"))
    return None


def _is_setting(name: str) -> bool:
    return name.isidentifier() and not _SECRET.search(name) and not _OF_THE_MACHINE.fullmatch(name)


def _packages(modules: Collection[str]) -> set[str]:
    """The installed distributions that hold these modules, or things in them."""
    modules = [each for each in modules if _is_of_a_library(each.partition(".")[0])]
    if new := [each for each in modules if not _owners.get(each)]:
        # packages_distributions() parses every record, which is slow, and cannot part google.genai from
        # google.protobuf.
        records = [(each, f"\n{each.read_text('RECORD')}") for each in metadata.distributions()]
        for module in new:
            path, owners = module.split("."), list[str]()
            while path and not owners:
                starts = [f"\n{'/'.join(path)}{end}" for end in "/."]
                owners = [each.name for each, record in records if any(s in record for s in starts)]
                path.pop()
            _owners[module] = owners
    return {name for module in modules for name in _owners[module] if name}


def _is_of_a_library(top: str) -> bool:
    if top in sys.stdlib_module_names or top == "orceval_nb":
        return False
    return top not in sys.modules or not naming.is_own(getattr(sys.modules[top], "__dict__", {}))


def _files(uses: Uses) -> set[str]:
    read, written = _text_files(uses.paths), _text_files(uses.written_paths)
    return {file for path in read - written for file in _matches(path)} - written


def _text_files(texts: Iterable[str]) -> set[str]:
    """Those texts that are paths of text files in a known place, made absolute."""
    paths = (text for text in texts if _TEXT_FILE.search(text) and "\0" not in text and text[0] != ANY)
    # Not resolved, so that a link which is pointed at another file shows.
    return {os.path.abspath(os.path.expanduser(path)) for path in paths}  # noqa: PTH100, PTH111


def _matches(pattern: str) -> Iterator[str]:
    files = glob.glob(glob.escape(pattern).replace(ANY, "*"))  # noqa: PTH207 # It is absolute.
    for file in files if len(files) <= _MOST_MATCHES else ():
        is_small = Path(file).is_file() and Path(file).stat().st_size <= _MOST_BYTES
        if is_small and not _LOG_OR_CACHE.search(Path(file).name):
            yield file


def _path_from(workspace: Path, file: str) -> str:
    with contextlib.suppress(ValueError):  # It is on another drive.
        file = os.path.relpath(file, workspace)
    return Path(file).as_posix()
