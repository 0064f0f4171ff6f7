"""A dataset: a list of cases, in which every change makes a version."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from orceval_nb.cases import Case, write_cases
from orceval_nb.cases.frames import pandas_frame, polars_frame
from orceval_nb.cases.records import changed_fields
from orceval_nb.cases.revising import admitted, edited, execution_of, one_case_a_check
from orceval_nb.core.errors import Error, NotFound, not_found
from orceval_nb.core.values import Json
from orceval_nb.core.wording import counted, joined, part_of
from orceval_nb.store import Entry, Store
from orceval_nb.store.dataset_names import DatasetNames

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_ROWS_SHOWN = 10

Body = dict[str, Json]
Revision = Callable[[list[Case], Body], str]
"""Changes the latest cases and entry in place, and says what it did."""


def saved_cases(store: Store, cases: Sequence[Case]) -> Body:
    """Store the cases, and return the fields of a catalog entry that refer to them."""
    enabled = sum(case.enabled for case in cases)
    return {"key": store.save_cases(cases), "cases": len(cases), "enabled": enabled}


def is_removed(entry: Entry) -> bool:
    """Whether a version only marks the dataset's removal."""
    return entry.body.get("change") == "removed"


def kept(store: Store, entry: Entry) -> Entry:
    """Return the entry, or raise NotFound if it marks a removal."""
    if is_removed(entry):
        name = DatasetNames(store.path).name_of(entry.name)
        raise NotFound(f"The dataset {name!r} was removed. To bring it back: ws.datasets.restore({name!r}).")
    return entry


class Dataset:
    """One version of a list of cases. `dataset[case_id]` is a case, and `len(dataset)` counts them all.

    A change is made to the latest version, whoever made that, and this object then shows the result.
    Runs keep the version that they used.
    """

    def __init__(self, store: Store, content: Entry | list[Case]) -> None:
        self.store = store
        self._entry = content if isinstance(content, Entry) else None
        self._cases = None if isinstance(content, Entry) else content
        self._body = content.body if isinstance(content, Entry) else {}

    @property
    def name(self) -> str | None:
        """Its name in the workspace, or None if it was made for one run."""
        return DatasetNames(self.store.path).name_of(self._entry.name) if self._entry else None

    @property
    def id(self) -> str | None:
        """The name that it was first stored under, by which runs and gates know it after a rename."""
        return self._entry.name if self._entry else None

    @property
    def version(self) -> int | None:
        """Its version, from 1, or None if it has no name."""
        return self._entry.version if self._entry else None

    @property
    def description(self) -> str:
        """What it is for."""
        return str(self._body.get("description", ""))

    @property
    def flow(self) -> str | None:
        """The name of the flow that it belongs to, if any."""
        return self._body.get("flow")

    @property
    def parts(self) -> dict[str, str]:
        """The id of each case that `split` made, oldest first, with that of the case it came from."""
        return dict(self._body.get("parts", {}))

    @property
    def key(self) -> str:
        """The key of its table of cases in the store."""
        if "key" not in self._body:
            self._body |= saved_cases(self.store, self._loaded())
        return str(self._body["key"])

    @property
    def cases(self) -> list[Case]:
        """Its cases in order, disabled ones included. Changing this list does not change the dataset."""
        return list(self._loaded())

    @property
    def enabled_count(self) -> int:
        """How many of its cases a run would take."""
        return int(self._body["enabled"]) if self._entry else sum(case.enabled for case in self)

    @property
    def frame(self) -> "pd.DataFrame":
        """The cases as a pandas frame, with a column for each key of their metadata."""
        return pandas_frame(self._loaded())

    @property
    def frame_pl(self) -> "pl.DataFrame":
        """The cases as a polars frame. Values other than text are given as JSON."""
        return polars_frame(self._loaded())

    def add(
        self, case: Case | dict[str, Any] | Iterable[Case | dict[str, Any]], *, again: bool = False
    ) -> Self:
        """Add a case, or several. One that was added before is left as it is now, so a cell can run again.

        Capturing the same execution with another expectation is refused, as is an id that is taken.
        With `again=True`, a case that has been edited since it was added is added once more.
        """
        given: Any = case if isinstance(case, Iterable) and not isinstance(case, str | Mapping) else [case]
        arrivals = [
            Case(None).changed(**each) if isinstance(each, dict) and "input" in each else each
            for each in given
        ]
        for arrival in arrivals:
            if not isinstance(arrival, Case):
                raise Error(
                    f"dataset.add takes an oe.Case, a dict of its fields or a list, not {arrival!r:.80}."
                )

        def revise(cases: list[Case], body: Body) -> str:
            before = body.get("added", {})
            new, added = admitted(arrivals, cases, {} if again else before)
            body["added"] = before | added if again else added
            cases += new
            return f"added {counted(len(new), 'case')}"

        return self._revise(revise)

    def same_execution(self, case: Case) -> Case | None:
        """Its case that was captured from the same execution as this one, if it has one."""
        origin = execution_of(case)
        return next((each for each in self if execution_of(each) == origin), None) if origin else None

    def edit(self, case_id: str, /, **changes: Any) -> Self:
        """Change fields of a case, such as `expected=`. `expected=oe.ABSENT` removes the expectation.

        Refused if someone has changed the same field since this copy was read.
        """
        mine = self[case_id]
        wanted = mine.changed(**changes)
        # A form sends every field back, and those that were not touched must not undo someone's edit.
        fields = changed_fields(mine, wanted) or list(changes)

        def revise(cases: list[Case], body: Body) -> str:
            index = self._index(cases, mine)
            theirs = cases[index]
            self._refuse_clash(mine, theirs, set(fields) & set(changed_fields(theirs, wanted)))
            if "id" in fields and wanted.id != mine.id and wanted.id in {None, "", *(c.id for c in cases)}:
                raise Error(f"{self._place} cannot give a case the id {wanted.id!r}: it is blank or taken.")
            cases[index] = edited(theirs, **{name: getattr(wanted, name) for name in fields})
            return f"edited {', '.join(fields)} of {mine.id}"

        return self._revise(revise)

    def duplicate(self, case_id: str, /, **changes: Any) -> Case:
        """Put a copy after a case, with any `changes`, and give the copy."""
        mine = self[case_id]
        made: list[Case] = []

        def revise(cases: list[Case], body: Body) -> str:
            index = self._index(cases, mine)
            taken = {case.id for case in cases}
            made.append(edited(cases[index], **{"id": _free_id(f"{mine.id}-copy", taken)} | changes))
            if made[0].id in taken or not made[0].id:
                raise Error(f"{self._place} cannot give a case the id {made[0].id!r}: it is blank or taken.")
            cases.insert(index + 1, made[0])
            return f"duplicated {mine.id}"

        self._revise(revise)
        return made[0]

    def split(self, case_id: str) -> list[Case]:
        """Split a case into one case for each of its checks, and return them.

        Those things are its expected output, its expected calls and each metric. The first keeps the id.
        """
        mine = self[case_id]
        made: list[Case] = []

        def revise(cases: list[Case], body: Body) -> str:
            index = self._index(cases, mine)
            taken = {case.id for case in cases}
            for part in one_case_a_check(cases[index]):
                made.append(part.changed(id=_free_id(str(mine.id), taken)) if made else part)
                taken.add(made[-1].id)
            cases[index : index + 1] = made
            body["parts"] = body.get("parts", {}) | {part.id: mine.id for part in made[1:]}
            return f"split {mine.id}"

        self._revise(revise)
        return made

    def disable(self, *case_ids: str) -> Self:
        """Leave cases out of runs, without deleting them."""
        return self._switch(case_ids, enabled=False)

    def enable(self, *case_ids: str) -> Self:
        """Take disabled cases into runs again."""
        return self._switch(case_ids, enabled=True)

    def delete(self, *case_ids: str) -> Self:
        """Remove cases. Earlier versions keep them. Refused if someone has edited one since it was read."""
        to_delete = self._chosen(case_ids)

        def revise(cases: list[Case], body: Body) -> str:
            for theirs in cases:
                if theirs.id in to_delete:
                    self._refuse_clash(to_delete[theirs.id], theirs, Case.__struct_fields__)
            cases[:] = [case for case in cases if case.id not in to_delete]
            return f"deleted {counted(len(to_delete), 'case')}"

        return self._revise(revise)

    def describe(self, description: str | None = None, *, flow: object = None) -> Self:
        """Change the description, or the flow that it belongs to (a flow or its name; "" for none)."""
        changes: Body = {} if description is None else {"description": str(description)}
        changes |= {} if flow is None else {"flow": flow_name(flow)}

        def revise(cases: list[Case], body: Body) -> str:
            for name, value in changes.items():
                if body.get(name) not in (self._body.get(name), value):
                    raise self._stale(f"its {name}")
            body |= changes
            return f"changed the {' and '.join(changes)}"

        return self._revise(revise)

    def refresh(self) -> Self:
        """Show the latest version, with whatever others have changed."""
        if self._entry:
            self._show(kept(self.store, self.store.catalog("dataset").get(self._entry.name)))
        return self

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write a .csv, .tsv, .xlsx, .json, .jsonl, .yaml or .parquet file that imports unchanged.

        The cases' images and other files go in the folder orceval-files, beside it.
        """
        write_cases(self._loaded(), path)
        return Path(path)

    def _switch(self, case_ids: Sequence[str], enabled: bool) -> Self:
        chosen = self._chosen(case_ids)

        def revise(cases: list[Case], body: Body) -> str:
            cases[:] = [case.changed(enabled=enabled) if case.id in chosen else case for case in cases]
            return f"{'enabled' if enabled else 'disabled'} {counted(len(chosen), 'case')}"

        return self._revise(revise)

    def _revise(self, revise: Revision) -> Self:
        def next_body(latest: Entry | None) -> Body:
            before = kept(self.store, latest).body if latest else self._body | {"key": self.key}
            cases = self.cases if before["key"] == self.key else self.store.load_cases(before["key"])
            body = dict(before)
            change = revise(cases, body)
            body |= saved_cases(self.store, cases)
            if all(body.get(name) == before.get(name) for name in ("key", "description", "flow")):
                return before
            return body | {"change": change}

        if self._entry:
            self._show(self.store.catalog("dataset").update(self._entry.name, next_body))
        else:
            self._body, self._cases = next_body(None), None
        return self

    def _show(self, entry: Entry) -> None:
        self._cases = self._cases if entry.body["key"] == self.key else None
        self._entry, self._body = entry, entry.body

    def _loaded(self) -> list[Case]:
        if self._cases is None:
            self._cases = self.store.load_cases(self.key)
        return self._cases

    def _chosen(self, case_ids: Sequence[Any]) -> dict[str | None, Case]:
        by_id = {case.id: case for case in self}
        names = [str(n) for item in case_ids for n in (item if isinstance(item, list | tuple) else [item])]
        return {name: by_id.get(name) or self[name] for name in names}

    def _index(self, cases: Sequence[Case], mine: Case) -> int:
        for index, case in enumerate(cases):
            if case.id == mine.id:
                return index
        raise self._stale(f"the case {mine.id!r}, by deleting it,")

    def _refuse_clash(self, mine: Case, theirs: Case, fields: Iterable[str]) -> None:
        if clashes := sorted(set(fields) & set(changed_fields(mine, theirs))):
            raise self._stale(f"{', '.join(clashes)} of the case {mine.id!r}")

    def _stale(self, what: str) -> Error:
        return Error(
            f"{self._place}: someone changed {what} after version {self.version}, which this copy shows. "
            "Nothing was saved. Call dataset.refresh() to see their change, then make yours again."
        )

    @property
    def _place(self) -> str:
        return f"The dataset {self.name!r}" if self.name else "The dataset"

    def __len__(self) -> int:
        return int(self._body["cases"]) if self._cases is None else len(self._cases)

    def __iter__(self) -> Iterator[Case]:
        return iter(self._loaded())

    def __contains__(self, case_id: object) -> bool:
        name = case_id.id if isinstance(case_id, Case) else str(case_id)
        return any(case.id == name for case in self)

    def __getitem__(self, case_id: str) -> Case:
        name = str(case_id)
        for case in self:
            if case.id == name:
                return case
        raise not_found(self._place, "case", name, [str(case.id) for case in self])

    def __repr__(self) -> str:
        title = f"Dataset {self.name!r} v{self.version}" if self.name else "Dataset"
        disabled = len(self) - self.enabled_count
        return f"{title}: {counted(len(self), 'case')}" + (f", {disabled:,} disabled" if disabled else "")

    def _repr_html_(self) -> str:
        from orceval_nb.views.attachments import previews
        from orceval_nb.views.blocks import Header, Table
        from orceval_nb.views.markup import stack, themed

        shown = pandas_frame(self._loaded()[:_ROWS_SHOWN], brief=True)
        labels = [f"for the flow {self.flow}"] if self.flow else []
        note = joined(self.description, part_of(len(shown), len(self)))
        files = previews([case.input for case in self._loaded()[:_ROWS_SHOWN]], most=3)
        table = Table("Cases", list(shown.columns), shown.to_numpy().tolist(), note)
        return themed(stack([Header(repr(self), labels=labels), table, files]))


def flow_name(flow: object) -> str | None:
    """The name of a flow, given as itself or by name."""
    name = getattr(flow, "name", flow)
    if name is not None and not isinstance(name, str):
        raise Error(f"flow is a flow or its name, not {flow!r:.80}.")
    return name or None


def _free_id(stem: str, taken: set[str | None]) -> str:
    names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
