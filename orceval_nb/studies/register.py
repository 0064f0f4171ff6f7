"""The studies that a workspace lists.

An entry never changes, and its number is never used again, since that names its runs. So a study that is
deleted or renamed is noted as removed, and a renamed one is entered anew.
"""

from orceval_nb.core.errors import Error, NotFound, listed, not_found
from orceval_nb.store import Entry, Store


class Register:
    """The catalog's studies, without those that were removed."""

    def __init__(self, store: Store) -> None:
        self._catalog, self._removed = store.catalog("study"), store.catalog("removed study")

    def history(self, name: str) -> list[Entry]:
        """The versions of a name, oldest first."""
        removed = self._removed.find(name)
        gone = removed.body["versions"] if removed else []
        return [entry for entry in self._catalog.history(name) if entry.version not in gone]

    def entries(self) -> list[Entry]:
        """Every version of every study."""
        return [entry for name in self._catalog.names() for entry in self.history(name)]

    def get(self, name: str, version: int | None = None) -> Entry:
        """One version, by default the latest."""
        if not (entries := {entry.version: entry for entry in self.history(name)}):
            raise not_found(
                "This workspace", "study", name, dict.fromkeys(each.name for each in self.entries())
            )
        if version is not None and version not in entries:
            raise NotFound(
                f"The study {name!r} has no version {version!r}. Its versions are {listed(entries)}."
            )
        return entries[version or max(entries)]

    def remove(self, name: str, *versions: int) -> None:
        """Take some versions off the list."""
        self._removed.update(
            name, lambda last: {"versions": [*(last.body["versions"] if last else ()), *versions]}
        )

    def rename(self, name: str, new_name: str) -> dict[int, int]:
        """Move every version to a name that no study has, and give each one's new number."""
        if self.history(new_name):
            raise Error(f"There is a study named {new_name!r} already. Choose another name.")
        numbers = {}
        for entry in self.history(name):
            origin = (
                {"created_at": entry.created_at.isoformat()} | entry.body | {"was": [name, entry.version]}
            )
            numbers[entry.version] = self._catalog.put(new_name, origin).version
        self.remove(name, *numbers)
        return numbers
