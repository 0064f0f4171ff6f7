"""The datasets of a workspace."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from orceval_nb.cases import Case, Columns, Source, read_cases
from orceval_nb.cases.browsing import Preview, preview
from orceval_nb.cases.readers.table import warn
from orceval_nb.cases.records import changed_fields
from orceval_nb.cases.revising import merged
from orceval_nb.core.errors import Error, not_found
from orceval_nb.evaluators import Judge
from orceval_nb.library.dataset import Body, Dataset, flow_name, is_removed, kept, saved_cases
from orceval_nb.store import Entry, Store
from orceval_nb.store.dataset_names import DatasetNames
from orceval_nb.store.files import slug

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Dataset", "Datasets"]

_NOTES_SHOWN = 20

_ASKS_FOR_OPTION = re.compile(r" (?:input|expected|id|tags|critical|header|ignore|files|sheet|encoding)=")


class Datasets:
    """Named, versioned lists of cases: `ws.datasets`. Iterating gives each latest Dataset, by name."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._catalog = store.catalog("dataset")
        self._names = DatasetNames(store.path)
        # A source that has caught up with the edits, as an export has, makes no version and is noted here.
        self._matches = store.catalog("dataset_source")

    def add(
        self,
        name: str,
        source: Source,
        input: Columns = None,
        expected: Columns = None,
        id: str | None = None,
        tags: Columns = None,
        critical: str | None = None,
        description: str = "",
        flow: object = None,
        *,
        encoding: str | None = None,
        sheet: str | None = None,
        header: int | None = None,
        ignore: Columns = None,
        files: Columns = None,
        judge: str | Judge | None = None,
        unsupported: Literal["refuse", "disable"] = "refuse",
        trusted: bool = False,
        keep_edits: bool = True,
    ) -> Dataset:
        """Store a file, frame or list as a dataset.

        Unchanged content does nothing. Changed content makes a version, which keeps the edits made since
        the last import unless `keep_edits=False`; a warning says what became of each.

        `input` to `critical` name columns, and are not needed for usual names. One column gives its value,
        a list gives a dict, and `expected=[]` means none. Other columns are kept, to slice by.
        `encoding` is for text that is not Unicode, and `sheet` picks from a workbook.
        `header` is the number of the row that names the columns, from 1, and `ignore` leaves columns out.
        `files` names the columns whose cells name images, PDFs or other files in the source's own folder.
        A .zip holds one table with such files, and its columns that name them are found.
        For promptfoo's files, `judge` is the model that grades rubrics, and `unsupported="disable"` imports
        a case as disabled when one of its assertions has no equivalent.
        `trusted=True` lets a file's metrics name Python functions and model servers.
        """
        stored_as = self._id_to_add(name)
        cases = read_cases(
            source.cases if isinstance(source, Dataset) else source,
            input=input,
            expected=expected,
            id=id,
            tags=tags,
            critical=critical,
            encoding=encoding,
            sheet=sheet,
            header=header,
            ignore=ignore,
            files=files,
            judge=judge,
            unsupported=unsupported,
            trusted=trusted,
        )
        imported = saved_cases(self._store, cases) | {
            "description": str(description or ""),
            "flow": flow_name(flow),
        }
        notes: list[str] = []

        def next_body(latest: Entry | None) -> Body:
            if latest is None or is_removed(latest):
                version = latest.version + 1 if latest else 1
                return imported | {"source": imported | {"version": version}, "change": "imported"}
            return self._reimported(latest, imported, cases, keep_edits, notes)

        entry = self._catalog.update(stored_as, next_body)
        _warn_of_edits(name, entry.version - 1, notes)
        return Dataset(self._store, entry)

    def preview(self, name: str, path: Path, *, keep_edits: bool = True, **options: Any) -> Preview:
        """What `add` would store under this name from a file, with the edits that it would keep."""

        def stored_as(cases: list[Case]) -> list[Case]:
            latest = self._catalog.find(self._id_to_add(name)) if name in self else None
            if (
                latest is None
                or not keep_edits
                or latest.body["key"] == (base := self._last_imported(latest))
            ):
                return cases
            source, current = map(self._store.load_cases, (base, latest.body["key"]))
            if _are_same(source, cases) or _are_same(current, cases):
                return current
            cases, notes = merged(source, current, cases)
            _warn_of_edits(name, latest.version, notes)
            return cases

        return preview(path, stored_as=stored_as, **options)

    def _id_to_add(self, name: str) -> str:
        # An old cell must not overwrite a dataset that was put aside under another name.
        if slug(now := self._names.name_of(id := self._names.id_of(name))) != slug(name):
            raise Error(
                f"The dataset {name!r} was renamed to {now!r}, and its runs keep the old name taken. "
                f"Use {now!r} to update it, or another name for a new dataset."
            )
        return id

    def _reimported(
        self, latest: Entry, imported: Body, cases: list[Case], keep_edits: bool, notes: list[str]
    ) -> Body:
        body, source = dict(latest.body), dict(latest.body["source"])
        for name in ("description", "flow"):
            if imported[name] and imported[name] != source[name]:
                if body[name] not in (source[name], imported[name]):
                    notes.append(f"the source REPLACED the edited {name}")
                body[name] = source[name] = imported[name]
        base = self._last_imported(latest)
        if imported["key"] != (base if keep_edits else body["key"]):
            current = self._store.load_cases(body["key"])
            if _are_same(current, cases):
                self._matches.put(latest.name, {"key": imported["key"], "version": latest.version})
            else:
                if keep_edits and body["key"] != base:
                    cases, outcomes = merged(self._store.load_cases(base), current, cases)
                    notes += outcomes
                body |= saved_cases(self._store, cases)
                source |= {"key": imported["key"], "version": latest.version + 1}
        if body == latest.body and source == latest.body["source"]:
            return body
        return body | {"source": source, "change": "imported"}

    def _last_imported(self, latest: Entry) -> str:
        """The key of the cases that the source last held, from which later edits are measured."""
        source, match = latest.body["source"], self._matches.find(latest.name)
        return str((match.body if match and match.body["version"] >= source["version"] else source)["key"])

    def get(self, name: str, version: int | None = None) -> Dataset:
        """One version of a dataset, by default the latest."""
        return Dataset(self._store, kept(self._store, self._entry(name, version)))

    def _entry(self, name: str, version: int | None = None) -> Entry:
        if not self._catalog.versions(id := self._names.id_of(name)):
            raise not_found("This workspace", "dataset", name, self.names())
        return self._catalog.get(id, version)

    def rename(self, name: str, new_name: str) -> Dataset:
        """Give a dataset another name. Its runs and gates follow it, and the old name still finds it."""
        dataset = self.get(name)

        def refuse_taken() -> None:
            owner = self._catalog.find(self._names.id_of(new_name))
            if owner and owner.name != dataset.id:
                raise Error(
                    f"Another dataset is or was named {new_name!r}, and runs know it by that. "
                    "Choose another name."
                )

        if new_name != dataset.name:
            self._names.give(str(dataset.id), new_name, refuse_taken)
        return dataset

    def remove(self, name: str) -> None:
        """Take a dataset off the list. Its versions stay, for `get` and for the runs of them.

        A gate that pins it lets nothing through until it is restored.
        """
        self._catalog.put(self._entry(name).name, saved_cases(self._store, []) | {"change": "removed"})

    def restore(self, name: str) -> Dataset:
        """Put a removed dataset back on the list, as it was."""

        def restored(latest: Entry | None) -> Body:
            assert latest is not None
            if not is_removed(latest):
                return latest.body
            return self._catalog.get(latest.name, latest.version - 1).body | {"change": "restored"}

        return Dataset(self._store, self._catalog.update(self._entry(name).name, restored))

    def removed(self) -> list[str]:
        """The names of the datasets that can be restored."""
        return sorted(self._name(entry) for entry in self._catalog.latest() if is_removed(entry))

    def _name(self, entry: Entry) -> str:
        return self._names.name_of(entry.name)

    def _latest(self) -> list[Entry]:
        return sorted((entry for entry in self._catalog.latest() if not is_removed(entry)), key=self._name)

    def _frame(self, entries: list[Entry], keys: list[str]) -> "pd.DataFrame":
        import pandas as pd

        rows = [[self._name(e), e.version, e.created_at, *map(e.body.get, keys)] for e in entries]
        return pd.DataFrame(rows, columns=["name", "version", "created_at", *keys])

    def of(self, source: Source) -> Dataset:
        """A Dataset as it is, the dataset of that name, or an unnamed one of any other source."""
        if isinstance(source, Dataset):
            return source if source.store.path == self._store.path else Dataset(self._store, source.cases)
        if isinstance(source, str) and (source in self or not Path(source).suffix):
            return self.get(source)
        try:
            return Dataset(self._store, read_cases(source))
        except Error as fault:
            if not _ASKS_FOR_OPTION.search(str(fault)):
                raise
            raise Error(
                f"{fault} That option goes to ws.datasets.add, whose dataset you then pass."
            ) from None

    def search(self, text: str = "") -> list[Dataset]:
        """The datasets with every word of `text` in their name, description or flow's name, in any case."""
        words = text.casefold().split()
        described = ((f"{d.name} {d.description} {d.flow or ''}".casefold(), d) for d in self)
        return [dataset for about, dataset in described if all(word in about for word in words)]

    def names(self) -> list[str]:
        """Every dataset's name, in order."""
        return list(map(self._name, self._latest()))

    def names_for(self, target: str) -> list[str]:
        """The datasets that suit a flow or workflow: its own, and then those that it last ran on."""
        runs = (run for run in reversed(self._store.runs()) if run.manifest.target_name == target)
        ran_on = (self._names.name_of(id) for id in dict.fromkeys(run.manifest.dataset for run in runs) if id)
        names = dict.fromkeys([*(each.name for each in self if each.flow == target), *ran_on])
        return [name for name in names if name and name in self]

    def history(self, name: str) -> "pd.DataFrame":
        """A dataset's versions, oldest first, with what each changed."""
        return self._frame(self._catalog.history(self._entry(name).name), ["cases", "enabled", "change"])

    @property
    def table(self) -> "pd.DataFrame":
        """One row a dataset: its name, version, counts of cases, description and flow."""
        return self._frame(self._latest(), ["cases", "enabled", "description", "flow"])

    def __getitem__(self, name: str) -> Dataset:
        return self.get(name)

    def __iter__(self) -> Iterator[Dataset]:
        return (Dataset(self._store, entry) for entry in self._latest())

    def __len__(self) -> int:
        return len(self.names())

    def __contains__(self, name: object) -> bool:
        try:
            entry = self._catalog.find(self._names.id_of(name)) if isinstance(name, str) else None
        except Error:  # It could not be a name at all.
            return False
        return entry is not None and not is_removed(entry)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self)) or "No datasets yet. Add one with ws.datasets.add(name, source)."

    def _ipython_key_completions_(self) -> list[str]:
        return self.names()


def _are_same(one: list[Case], other: list[Case]) -> bool:
    return len(one) == len(other) and not any(map(changed_fields, one, other))


def _warn_of_edits(name: str, version: int, notes: list[str]) -> None:
    if notes:
        more = f"; and {len(notes) - _NOTES_SHOWN:,} more" if len(notes) > _NOTES_SHOWN else ""
        warn(
            f"The dataset {name!r} was edited after its last import, and its source has changed: "
            f"{'; '.join(notes[:_NOTES_SHOWN])}{more}. Version {version} has every edit. "
            "Pass keep_edits=False to take the source as it is."
        )
