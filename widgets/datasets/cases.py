"""One dataset: what it is for, and its cases a page at a time."""

from collections.abc import Callable
from typing import Final

from orceval_nb.cases import Case
from orceval_nb.cases.browsing import matching
from orceval_nb.core.values import clip, shown
from orceval_nb.core.wording import counted
from orceval_nb.library.dataset import Dataset
from orceval_nb.views.blocks import Header

from ..kit.clickable import Column, Pager, SelectTable
from ..kit.controls import Box, HStack, Html, Stack, empty_state, search_box, set_visible
from ..kit.export import Export
from ..kit.naming import RenameDelete
from ..kit.panel import Panel
from .editor import launch_for
from .parts import About, case_cells

PAGE: Final = 12
_FORMATS: Final = {
    "CSV": ".csv",
    "Excel": ".xlsx",
    "JSONL": ".jsonl",
    "JSON": ".json",
    "YAML": ".yaml",
    "Parquet": ".parquet",
}
_COLUMNS: Final = [
    Column("Case", "line", "128px"),
    Column("Input", "line"),
    Column("Expected", "line", "27%"),
    Column("Tags", "line", "12%"),
]


class DatasetCases(Stack):
    """A dataset's cases. `on_case` is given the id of the one that is picked, or None for a new one.

    `on_gone` is called once it has been deleted.
    """

    def __init__(
        self,
        panel: Panel,
        dataset: Dataset,
        on_case: Callable[[str | None], object],
        on_gone: Callable[[], object],
    ) -> None:
        self._on_gone = on_gone
        self._panel, self.dataset = panel, dataset
        self.found: list[Case] = []
        """The cases that match the search."""
        self._first = 0
        self._title, self._description = Html(classes="oe-grow"), Html(classes="oe-about")
        self._details = Stack()
        self.search = panel.watch(search_box("Search cases"), self._searched)
        self.table = SelectTable(_COLUMNS, panel.guarded(on_case))
        self.pager = Pager(panel.guarded(lambda number: self._turn((number - 1) * PAGE)), "oe-push")
        self.export = Export(panel, dataset.export, lambda: str(dataset.name), _FORMATS)
        run = panel.button("Run", self._run, "primary")
        self.naming = RenameDelete(
            panel,
            "dataset",
            lambda: str(dataset.name),
            rename=self._rename,
            delete=self._delete,
            consequence="Its runs stay, and it can be restored. Until then, a gate that uses it is shut.",
        )
        self._foot = HStack(self.export, self.pager)
        super().__init__(
            Stack(
                HStack(self._title, run),
                self._description,
                classes="oe-snug",
            ),
            HStack(panel.button("Edit details", self._edit_details), self.naming),
            self._details,
            HStack(self.search, panel.button("Add a case", lambda: on_case(None))),
            self.table,
            self._foot,
        )
        self.refresh()

    def refresh(self) -> None:
        """Show the dataset's latest version, at the same page."""
        dataset = self.dataset.refresh()
        disabled = len(dataset) - dataset.enabled_count
        labels = [counted(len(dataset), "case"), *[f"{disabled:,} disabled"] * bool(disabled)]
        labels += [f"flow {clip(dataset.flow, 40)}"] if dataset.flow else []
        self._title.show(Header(str(dataset.name), f"v{dataset.version}", labels))
        self._description.show(clip(dataset.description, 500) or None)
        self.found = matching(dataset, self.search.value)
        self._turn(self._first)

    def reveal(self, case_id: str | None) -> int | None:
        """Turn to the page that has a case, mark it, and give its place among those that are found."""
        place = next((place for place, case in enumerate(self.found) if case.id == case_id), None)
        self.table.selected = case_id
        self._turn(self._first if place is None else place)
        return place

    def _run(self) -> None:
        dataset, ws = self.dataset, self._panel.ws
        is_new = not dataset.flow and not ws.list_runs(dataset=dataset.name)
        captured = next(filter(None, map(launch_for, reversed(dataset.cases))), {}) if is_new else {}
        self._panel.go("launch", dataset=dataset.name, **captured)

    def _rename(self, old: str, new: str) -> None:
        self._panel.ws.datasets.rename(old, new)
        self._panel.refresh()

    def _delete(self, name: str) -> None:
        self._panel.ws.datasets.remove(name)
        self._on_gone()

    def _searched(self) -> None:
        self.found = matching(self.dataset, self.search.value)
        self._turn(0)

    def _turn(self, place: int) -> None:
        total = len(self.found)
        self._first = first = max(min(place, total - 1), 0) // PAGE * PAGE
        if len(self.dataset):
            self.table.empty = empty_state(
                "No case matches", "The search looks at ids, inputs, expectations and tags."
            )
        else:
            how = "Add one here, or save a past execution as a test case."
            self.table.empty = empty_state("No cases yet", how, 'dataset.add(oe.Case("input", "expected"))')
        self.table.fill({case.id: case_cells(case) for case in self.found[first : first + PAGE]})
        self.pager.fill(first // PAGE + 1, PAGE, total)
        set_visible(self._foot, total)

    def _edit_details(self) -> None:
        panel = self._panel
        self.about = about = About(panel.ws, self.dataset.description, self.dataset.flow)

        def store(latest: Dataset) -> None:
            if changes := about.changes():
                latest.describe(**changes)
            self._details.show()
            panel.refresh()

        def save() -> None:
            latest = panel.ws.datasets[str(self.dataset.name)]
            if clashes := about.clashes(latest):
                title = f"Not saved: someone else changed the {' and '.join(clashes)}"
                theirs = "\n".join(f"Their {name}: {shown(value, 300)}" for name, value in clashes.items())
                panel.confirm(title, theirs, "Replace with mine", lambda: store(latest))
            else:
                store(latest)

        buttons = HStack(
            panel.button("Save details", save, "primary"), panel.button("Cancel", self._details.show)
        )
        self._details.show(Stack(Box(*about.fields, classes="oe-form"), buttons, classes="oe-card"))
