"""A new dataset: an empty one, or a file with a preview and a choice of columns."""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Final

import ipywidgets

from orceval_nb.cases import SUFFIXES
from orceval_nb.cases.browsing import Preview, noted
from orceval_nb.core import wording
from orceval_nb.core.errors import Error
from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import ABSENT, clip
from orceval_nb.core.wording import counted
from orceval_nb.views.blocks import Banner, Table
from orceval_nb.views.markup import brief

from ..kit.controls import Box, HStack, Html, Stack, field, heading, set_visible
from ..kit.file_drop import FileDrop
from ..kit.panel import Panel
from .parts import About, case_cells

_ROLES: Final = {
    "input": "Input column",
    "expected": "Expected column",
    "id": "Id column",
    "tags": "Tags column",
    "critical": "Critical column",
}
_AUTOMATIC, _NO_COLUMN, _SEVERAL = range(3)
"""Choices that are not a column. They are numbers, which no column's name is."""
_COLUMNS_SHOWN: Final = 6


class NewDataset(Stack):
    """The form for a dataset. `on_done` is given its name once it is stored, or None on Cancel."""

    def __init__(self, panel: Panel, on_done: Callable[[str | None], object]) -> None:
        self._panel, self._on_done = panel, on_done
        self._path: Path | None = None
        self._columns: list[str] | None = None
        self._updated: str | None = None
        """The stored dataset whose next version the preview shows."""
        self.name = panel.watch(ipywidgets.Text(placeholder="tickets"), self._renamed)
        self.keep_edits = panel.watch(ipywidgets.Checkbox(True, indent=False), self._preview)
        self._updating = field(
            "Keep the edits made here", self.keep_edits, "The file becomes this dataset's next version."
        )
        self.about = About(panel.ws)
        self.file = FileDrop(panel, self._took, [*SUFFIXES, ".gz", ".zip"])
        self.roles = {role: panel.watch(ipywidgets.Dropdown(), self._preview) for role in _ROLES}
        self.several = {
            role: panel.watch(ipywidgets.SelectMultiple(rows=4), self._preview)
            for role in ("input", "expected")
        }
        self.options = {
            name: panel.watch(ipywidgets.Text(placeholder=example, continuous_update=False), self._preview)
            for name, example in (
                ("encoding", "utf-8"),
                ("sheet", "The only one"),
                ("judge", "openai/gpt-6-luna"),
                ("header", "Automatic"),
                ("ignore", "None"),
                ("files", "Automatic"),
            )
        }
        self.lenient = panel.watch(ipywidgets.Checkbox(indent=False), self._preview)
        self._roles = Box(*map(self._role, _ROLES), classes="oe-roles")
        self._files = field("Columns that name files", self.options["files"], "Or a key, such as input.scan.")
        self._layout = Box(
            field("Header row", self.options["header"], "The number of the row that names the columns."),
            field("Columns to leave out", self.options["ignore"], "Their names, with commas between."),
            self._files,
            classes="oe-form",
        )
        self._remedies = {
            "encoding": field(
                "Encoding", self.options["encoding"], "Such as cp1252. Press Enter to read it."
            ),
            "sheet": field("Sheet", self.options["sheet"], "Its name in the workbook."),
            "judge": field("Judge", self.options["judge"], "The model that grades the file's rubrics."),
            "unsupported": field("Import such cases as disabled", self.lenient),
        }
        """Each is shown once a refusal or a warning names it."""
        self._shown = Html()
        super().__init__(
            heading(
                "New dataset", "Upload a file of cases, or a zip of one with its images. Or start empty."
            ),
            self.file,
            Box(field("Name", self.name), *self.about.fields, classes="oe-form"),
            self._updating,
            self._layout,
            self._roles,
            self._shown,
            *self._remedies.values(),
            HStack(
                panel.button("Create dataset", self._check, "primary"),
                panel.button("Cancel", lambda: on_done(None)),
            ),
        )
        for part in (self._updating, self._layout, self._roles, *self._remedies.values()):
            set_visible(part, False)

    def _role(self, role: str) -> Stack:
        several = self.several.get(role)
        if several:
            several.description = f"{_ROLES[role]}s"
        return Stack(field(_ROLES[role], self.roles[role]), several, classes="oe-tight")

    def _took(self, path: Path) -> None:
        # Clearing the last file's choices must not read this one with the rest of them.
        last, self._path = self._path, None
        if not self.name.value or (last and self.name.value == _stem(last)):
            self.name.value = _stem(path)
        for option in self.options.values():
            option.value = ""
        self.lenient.value = False
        self._offer([])
        set_visible(self._layout, True)
        set_visible(self._files, path.suffix.lower() == ".zip")
        self._path = path
        self._preview()

    def _offer(self, columns: list[str]) -> None:
        path, self._path, self._columns = self._path, None, columns
        for role, control in self.roles.items():
            others = [("None", _NO_COLUMN)] * (role != "input") + [("Several…", _SEVERAL)] * (
                role in self.several
            )
            stays = control.value in columns or (columns and control.value in (_NO_COLUMN, _SEVERAL))
            chosen = control.value if stays else _AUTOMATIC
            control.options = [("Automatic", _AUTOMATIC), *((name, name) for name in columns), *others]
            control.value = chosen
        for control in self.several.values():
            ticked = [name for name in control.value if name in columns]
            control.options = columns
            control.value = ticked
        self._path = path

    def _mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = {name: each.value.strip() or None for name, each in self.options.items()}
        if (mapping["header"] or "").isdecimal():
            mapping["header"] = int(mapping["header"])
        mapping |= {name: self._named(mapping[name]) for name in ("ignore", "files")}
        mapping["keep_edits"] = self.keep_edits.value
        mapping["unsupported"] = "disable" if self.lenient.value else "refuse"
        for role, control in self.roles.items():
            if control.value == _SEVERAL:
                mapping[role] = list(self.several[role].value)
            elif control.value != _AUTOMATIC:
                mapping[role] = [] if control.value == _NO_COLUMN else control.value
        return mapping

    def _named(self, text: str | None) -> list[str] | None:
        # As a line of CSV, so that a name with a comma can be quoted.
        names = next(csv.reader([text or ""], skipinitialspace=True), [])
        return [name.strip() for name in names if name.strip()] or None

    def _unticked(self) -> str | None:
        """Why "Several…" cannot be taken as it is, if it is chosen with no column."""
        for role, control in self.several.items():
            if self.roles[role].value == _SEVERAL and not control.value:
                return f"{_ROLES[role]} is set to Several…, but none is chosen. Choose them in its list."
        return None

    def _stored_name(self) -> str | None:
        name = self.name.value.strip()
        return name if name in self._panel.ws.datasets else None

    def _renamed(self) -> None:
        if self._stored_name() != self._updated:
            self._preview()

    def _preview(self) -> None:
        if self._path is None:
            return
        self._updated = self._stored_name()
        set_visible(self._updating, self._updated)
        preview = partial(self._panel.ws.datasets.preview, self._updated or "", self._path)
        found = preview(**self._mapping())
        # A file that cannot be read has no columns, and a slip in one box must not undo the other choices.
        if found.columns and found.columns != self._columns:
            was_mapped = any(control.value != _AUTOMATIC for control in self.roles.values())
            self._offer(found.columns)
            found = preview(**self._mapping()) if was_mapped else found
        if unticked := self._unticked():
            found = found._replace(problem=unticked)
        for role, control in self.several.items():
            set_visible(control, self.roles[role].value == _SEVERAL)
        set_visible(self._roles, found.columns)
        said = " ".join([found.problem or "", *found.notes])
        for name, remedy in self._remedies.items():
            set_visible(remedy, remedy.children[0].value or f"{name}=" in said)
        (self._shown.remove_class if found.problem else self._shown.add_class)("oe-preview")
        self._shown.show(*_described(found))

    def _check(self) -> None:
        name, datasets = self.name.value.strip(), self._panel.ws.datasets
        if not name:
            raise Error("Give the dataset a name.")
        if self._path and (unticked := self._unticked()):
            raise Error(unticked)
        store = partial(
            self._start, name, self._path, self.about.read() | (self._mapping() if self._path else {})
        )
        if name not in datasets:
            store()
        elif self._path is None:
            raise Error(f"There is a dataset named {name!r} already. Choose another name.")
        else:
            edits = "are kept" if self.keep_edits.value else "are dropped"
            text = f"The preview becomes its next version. Edits made here {edits}. Earlier versions stay."
            self._panel.confirm(f"Update {name!r} from this file?", text, "Update", store)

    def _start(self, name: str, path: Path | None, options: dict[str, Any]) -> None:
        def store() -> tuple[int, list[str]]:
            with noted() as notes:
                return len(self._panel.ws.datasets.add(name, path or [], **options)), notes

        def show(stored: tuple[int, list[str]]) -> None:
            self._on_done(name)
            title, notes = f"{name} has {counted(stored[0], 'case')}", stored[1]
            self._panel.tell("warn" if notes else "good", title, _worded(notes))

        self._panel.start("Storing the dataset", store, show)


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _worded(messages: list[str]) -> str:
    return clip("\n".join(map(plainly, messages)), 2000)


def _described(found: Preview) -> list[object]:
    notes = Banner("warn", "Bear in mind", _worded(found.notes)) if found.notes else None
    if found.problem is None:
        rows = [case_cells(case) for case in found.cases]
        note = wording.part_of(len(rows), found.total) or counted(found.total, "case")
        kept = dict.fromkeys(name for case in found.cases for name in case.metadata)
        note = wording.joined(note, f"also kept: {clip(', '.join(kept), 120)}" if kept else "")
        return [notes, Table("Preview", ("Case", "Input", "Expected", "Tags"), rows, note, ("line",) * 4)]
    columns = found.columns[:_COLUMNS_SHOWN]
    records = [
        [str(number), *(brief(record.get(name, ABSENT)) for name in columns)]
        for number, record in zip(found.numbers, found.records, strict=True)
    ]
    note = wording.joined(counted(found.total, "row"), counted(len(found.columns), "column"))
    titles = ["Row", *(clip(name, 18) for name in columns)]
    table = Table("The file", titles, records, note, ("number", *["line"] * len(columns)))
    problem, _, option = found.problem.partition(" Say which ")
    wanted = "sheet" if "sheet=" in option else "columns"
    title = f"Choose the {wanted}" if option else "This file cannot be imported yet"
    return [Banner("warn", title, _worded([problem])), table if records else None]
