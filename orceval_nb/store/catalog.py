"""Named things with numbered versions: datasets, evaluators, flows, gates and the like."""

import datetime
import warnings
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from msgspec import Struct

from orceval_nb.core.errors import Damaged, NotFound, listed, not_found
from orceval_nb.core.files import writing
from orceval_nb.core.values import Json, encode
from orceval_nb.store.files import numbers_in, read_json, slug, write_json
from orceval_nb.store.formats import raise_format


class Entry(Struct, frozen=True):
    """One version of one named thing."""

    name: str
    version: int
    created_at: datetime.datetime
    body: dict[str, Json]


class Catalog:
    """The things of one kind. A version, once written, never changes."""

    def __init__(self, workspace: Path, kind: str) -> None:
        self._workspace, self._folder = workspace, workspace / "catalog" / kind
        self._kind = kind

    def latest(self) -> list[Entry]:
        """The latest version of everything, by name. A damaged entry is named in a warning."""
        entries = []
        for folder in self._folder.glob("*/"):
            try:
                entries += [_read(folder, version) for version in numbers_in(folder)[-1:]]
            except Damaged as damage:
                warnings.warn(str(damage), stacklevel=2)
        return sorted(entries, key=lambda entry: entry.name)

    def names(self) -> list[str]:
        """Every name, in order."""
        return [entry.name for entry in self.latest()]

    def versions(self, name: str) -> list[int]:
        """The version numbers of a name, oldest first."""
        return numbers_in(self._folder / slug(name))

    def history(self, name: str) -> list[Entry]:
        """Every version of a name, oldest first."""
        return [_read(self._folder / slug(name), version) for version in self.versions(name)]

    def find(self, name: str) -> Entry | None:
        """The latest version, or None if there is no such name."""
        versions = self.versions(name)
        return _read(self._folder / slug(name), versions[-1]) if versions else None

    def get(self, name: str, version: int | None = None) -> Entry:
        """One version, by default the latest."""
        versions = self.versions(name)
        if not versions:
            raise not_found("This workspace", self._kind, name, self.names())
        if version is not None and version not in versions:
            raise NotFound(
                f"The {self._kind} {name!r} has no version {version!r}. Its versions are {listed(versions)}."
            )
        return _read(self._folder / slug(name), version or versions[-1])

    def put(self, name: str, body: dict[str, Json]) -> Entry:
        """Make `body` the latest version, unless it already is."""
        return self.update(name, lambda _: body)

    def update(self, name: str, change: Callable[[Entry | None], dict[str, Json]]) -> Entry:
        """Make the next version from the latest, while no other process can."""
        folder = self._folder / slug(name)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / "lock").acquire()
        with lock:
            latest = self.find(name)
            body = change(latest)
            # As text, because Python holds that true equals 1.
            if latest and encode(body) == encode(latest.body):
                return latest
            raise_format(self._workspace)
            version = latest.version + 1 if latest else 1
            write_json(
                folder / f"{version}.json", Entry(name, version, datetime.datetime.now(datetime.UTC), body)
            )
            return _read(folder, version)


def _read(folder: Path, version: int) -> Entry:
    return read_json(folder / f"{version}.json", Entry)
