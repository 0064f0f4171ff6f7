"""What renamed datasets are called now.

Runs and gates know a dataset by its id, which is the name that it was first stored under. A rename only adds
a name for that id, and a name is never given to another dataset, so no evidence can be left behind.
"""

import unicodedata
from collections.abc import Callable
from pathlib import Path

from orceval_nb.store.catalog import Catalog, Entry
from orceval_nb.store.files import slug

_KIND, _ENTRY = "dataset_names", "all"


class DatasetNames:
    """The names that a workspace's datasets were given after their first."""

    def __init__(self, workspace: Path) -> None:
        self._catalog = Catalog(workspace, _KIND)

    def id_of(self, name: str) -> str:
        """The id of the dataset that has or had this name."""
        renames = _renames(self._catalog.find(_ENTRY))
        return next((id for id, given in renames if slug(given) == slug(name)), name)

    def name_of(self, id: str) -> str:
        """The present name of a dataset."""
        renames = reversed(_renames(self._catalog.find(_ENTRY)))
        return next((given for renamed, given in renames if slug(renamed) == slug(id)), id)

    def give(self, id: str, name: str, check: Callable[[], object]) -> None:
        """Make `name` a dataset's present name. `check` may refuse it, while no other process can rename."""

        def renamed(latest: Entry | None) -> dict[str, list[list[str]]]:
            check()
            return {"renames": [*_renames(latest), [id, unicodedata.normalize("NFC", name)]]}

        self._catalog.update(_ENTRY, renamed)


def _renames(entry: Entry | None) -> list[list[str]]:
    return list(entry.body["renames"]) if entry else []
