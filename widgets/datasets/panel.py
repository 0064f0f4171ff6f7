"""The datasets of a workspace: find one, make one, and edit its cases."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from orceval_nb.cases import Case
from orceval_nb.core import wording
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import clip
from orceval_nb.core.wording import counted
from orceval_nb.library.dataset import Dataset

from ..kit.clickable import Column, SelectTable
from ..kit.controls import Box, HStack, Html, Stack, empty_state, search_box, set_visible
from ..kit.panel import Panel
from ..kit.rendering import render
from .cases import DatasetCases
from .editor import CaseEditor
from .upload import NewDataset

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace


class DatasetsPanel(Panel):
    """Search, create and upload datasets, edit their cases, and pick metrics from what the cases did.

    `dataset` and `case` are what is open, and `selection` has their names.
    """

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self.cases: DatasetCases | None = None
        self.editor: CaseEditor | None = None
        self.form: NewDataset | None = None
        self.search = self.watch(search_box("Search datasets"), self._list)
        self.list = SelectTable([Column("", "line")], self.guarded(self._show_dataset), height=470)
        self._detail, self._page = Stack(), Stack()
        self.deleted = SelectTable([Column("", "line")], self.guarded(self._restore), height=160)
        self._show_deleted = self.button("", self._fold_deleted, "quiet")
        self._are_deleted_shown = False
        new = self.button("New dataset", self._new)
        side = Stack(self.search, self.list, new, self._show_deleted, self.deleted, classes="oe-side")
        self._overview = Box(side, self._detail, classes="oe-split oe-library")
        self._back = self.button("←", lambda: self._leave(partial(self._move_to, None)), "quiet")
        self._place = Html(classes="oe-label oe-push")
        self._previous = self.button("‹ Previous", lambda: self._step(-1), "quiet")
        self._next = self.button("Next ›", lambda: self._step(1), "quiet")
        self._trail = HStack(self._back, self._place, self._previous, self._next, classes="oe-trail")
        self.body.show(self._overview, self._trail, self._page)
        self._show_page()
        with self.showing_errors():
            self.refresh()

    @property
    def dataset(self) -> Dataset | None:
        """The dataset that is open."""
        return self.cases.dataset if self.cases else None

    @property
    def case(self) -> Case | None:
        """The case that is open, as it was last saved."""
        return self.editor.case if self.editor and self.editor.case.id is not None else None

    def refresh(self) -> None:
        """Read the datasets again. A case with unsaved changes stays as it is."""
        self._list()
        if self.form:
            return
        if self.cases is None:
            if names := self.ws.datasets.names():
                self._show_dataset(names[0])
            else:
                how = "A dataset is a list of test cases. Upload a CSV, Excel, JSON, YAML or Parquet file."
                self._detail.show(
                    empty_state("No datasets yet", how, 'ws.datasets.add("tickets", "tickets.csv")')
                )
            return
        self.cases.refresh()
        if (name := self.cases.dataset.name) != self.selection.get("dataset"):  # It was renamed.
            self.list.select(name)
            self.select(**self.selection | {"dataset": name})
        if self.editor and (case := self.case):
            if not self.editor.edited:
                self._show_case(case.id if case in self.cases.dataset else None)
            else:
                self.editor.catch_up()

    def back_to_list(self) -> None:
        """Let go of a dataset that has been removed."""
        self.cases = self.editor = self.form = None
        self.select()
        self._show_page()
        self.refresh()

    def visit(
        self,
        dataset: str | None = None,
        case_id: str | None = None,
        call: ToolCall | None = None,
        new: bool = False,
        **_: Any,
    ) -> None:
        """Open a dataset, one of its cases, or the form for a `new` one. A `call` begins its recording."""

        def record() -> None:
            if call and self.editor:
                self.editor.recorded.add(call)

        def arrive() -> None:
            if dataset is not None:
                self._show_dataset(dataset)
            self._show_case(case_id)
            record()

        if new:
            self._leave(self._new)
        elif not self.editor or self.selection != {"dataset": dataset, "case_id": case_id}:
            self._leave(arrive)
        else:
            record()

    def _leave(self, then: Callable[[], object]) -> None:
        if self.editor:
            self.editor.leave(then)
        else:
            then()

    def _list(self) -> None:
        found = self.ws.datasets.search(self.search.value)
        self.list.empty = empty_state("No dataset matches") if self.search.value.strip() else ""
        self.list.fill({dataset.name: [_entry(dataset)] for dataset in found})
        removed = self.ws.datasets.removed()
        self._show_deleted.description = f"Deleted ({len(removed):,})"
        set_visible(self._show_deleted, removed)
        shown = removed if self._are_deleted_shown else []
        self.deleted.fill(
            {name: [render("editors.html", "entry", name, "Click to restore")] for name in shown}
        )

    def _fold_deleted(self) -> None:
        self._are_deleted_shown = not self._are_deleted_shown
        self._list()

    def _restore(self, name: str) -> None:
        self.ws.datasets.restore(name)
        self._list()
        self._show_dataset(name)
        self.tell("good", f"Restored {name}")

    def _show_dataset(self, name: str) -> None:
        self.cases = DatasetCases(self, self.ws.datasets[name], self._picked, self.back_to_list)
        self._detail.show(self.cases)
        self.list.select(self.cases.dataset.name)
        self.select(dataset=self.cases.dataset.name)

    def _show_page(self, *parts: object) -> None:
        self._page.show(*parts)
        set_visible(self._overview, not parts)
        set_visible(self._trail, self.editor)

    def _show_case(self, case_id: str | None) -> None:
        """Read the dataset again, and show a case of it, or with None its list."""
        if self.cases is None or self.cases.dataset.name not in self.ws.datasets:
            self.back_to_list()
            return
        self._list()
        self.cases.refresh()
        if case_id is not None:
            self._edit(case_id)
        else:
            self.editor = self.form = None
            self._show_page()
            self.select(dataset=self.cases.dataset.name)

    def _edit(self, case_id: str | None) -> None:
        assert self.cases is not None
        cases, name = self.cases, str(self.cases.dataset.name)
        self.editor, self.form = CaseEditor(self, cases.dataset, case_id, self._move_to), None
        self._show_page(self.editor)
        self._back.description = f"← {clip(name, 40)}"
        place, total = cases.reveal(case_id), len(cases.found)
        self._place.show("" if place is None else f"Case {place + 1:,} of {total:,}")
        self._previous.disabled, self._next.disabled = not place, place in (None, total - 1)
        self.select(dataset=name, case_id=case_id)

    def _step(self, by: int) -> None:
        assert self.cases is not None
        place = self.cases.reveal(self.selection["case_id"]) or 0
        found = self.cases.found  # Cases may have been deleted elsewhere since the buttons were drawn.
        self._leave(partial(self._show_case, found[place + by].id if 0 <= place + by < len(found) else None))

    def _picked(self, case_id: str | None) -> None:
        self._edit(case_id)
        self._back.focus()

    def _move_to(self, case_id: str | None) -> None:
        # What had the keyboard is about to close, and the page would lose its place.
        self._show_case(case_id)
        (self._back if self.editor else self.cases.search if self.cases else self.search).focus()

    def _new(self) -> None:
        def done(name: str | None) -> None:
            if name is not None:
                self.search.value = ""
                self._show_dataset(name)
            self._move_to(None)

        self.editor, self.form = None, NewDataset(self, done)
        self._show_page(self.form)
        self.select()


def _entry(dataset: Dataset) -> object:
    note = wording.joined(counted(len(dataset), "case"), dataset.flow or "", clip(dataset.description, 80))
    return render("editors.html", "entry", dataset.name, note, f"v{dataset.version}")
