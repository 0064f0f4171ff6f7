"""HTML whose parts answer to the mouse and the keyboard: tables, tabs and whatever a template makes."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import anywidget
import traitlets
from markupsafe import Markup, escape

from .controls import set_visible, text_of
from .rendering import render, static


class Clickable(anywidget.AnyWidget):
    """Markup in which a click, Enter or Space on an element with `data-key` calls `on_pick(key)`.

    A part of the class "oe-stop" goes before all that is waiting. Answer it with `Panel.stop`, unguarded.
    """

    _esm = static("hiding.js") + static("clickable.js")
    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, on_pick: Callable[[Any], object], classes: str = "") -> None:
        super().__init__(_dom_classes=classes.split())
        self._on_pick = on_pick
        self.on_msg(lambda _, message, __: self._clicked(message["key"]))
        set_visible(self, False)

    def show(self, markup: object = "") -> None:
        """Replace what is shown. Text is escaped. With nothing to show it takes no room."""
        html = str(escape(markup))
        set_visible(self, html)  # First, since what is hidden cannot take the keyboard's focus.
        self.html = html

    def reveal(self, *, with_room: bool = False) -> None:
        """Scroll the page, if need be, to bring this into view, or also what is under it."""
        self.send({"withRoom": with_room})

    def pick(self, key: Any) -> None:
        """Do what a click on that part does."""
        self._on_pick(key)

    def offers(self, key: str) -> bool:
        """Whether a part with that key is shown."""
        return f'data-key="{escape(key)}"' in self.html

    def _clicked(self, key: str) -> None:
        self.pick(key)

    @property
    def text(self) -> str:
        """What is shown, without its markup."""
        return text_of(self.html)


class Column(NamedTuple):
    """A column of a `Table`. `style` is wrap, nowrap, number, data or line (one line, cut short)."""

    title: str
    style: str = "wrap"
    width: str = ""
    sort: str | None = None
    """What `on_sort` is given when the title is clicked."""


class SelectTable(Clickable):
    """Rows to pick from, each under a key of any kind. With no titles it is a list.

    The arrow keys move between rows. `height` is the most pixels that it takes before it scrolls.
    """

    def __init__(
        self,
        columns: Sequence[Column | str],
        on_pick: Callable[[Any], object],
        *,
        on_sort: Callable[[str], object] | None = None,
        on_action: Callable[[str], object] | None = None,
        empty: object = "",
        height: int | None = None,
    ) -> None:
        super().__init__(on_pick)
        self.columns = [Column(each) if isinstance(each, str) else each for each in columns]
        self.rows: Mapping[Any, Sequence[object]] = {}
        self.selected: Hashable = None
        self.order: tuple[str | None, bool] = (None, False)
        """The `sort` of the column that is marked as sorted, and whether it descends."""
        self.empty = empty
        self._on_sort, self._on_action, self._height = on_sort, on_action, height
        self._keys: dict[str, Hashable] = {}

    def fill(self, rows: Mapping[Any, Sequence[object]]) -> None:
        """Show these rows, or `empty` if there are none. A short row's last cell takes the rest."""
        self.rows = rows
        # Named by key and not by place, so that a click on a row that has just moved still means that row.
        self._keys = {ascii(key): key for key in rows}
        self.show(render("controls.html", "table", self, self._keys, self._height) if rows else self.empty)

    def select(self, key: Hashable) -> None:
        """Mark a row, or none, without picking it."""
        self.selected = key
        self.fill(self.rows)

    def pick(self, key: Any) -> None:
        """Do what a click on that row does."""
        self.select(key)
        super().pick(key)

    def _clicked(self, key: str) -> None:
        if key in self._keys:
            self.pick(self._keys[key])
        elif self._on_sort and key.startswith("sort "):
            self._on_sort(key.removeprefix("sort "))
        elif key.startswith("do "):
            self.act(key.removeprefix("do "))

    def act(self, key: str) -> None:
        """Do what a click on a cell's `action` does."""
        if self._on_action:
            self._on_action(key)


def action(label: str, key: str, name: str = "") -> Markup:
    """A button inside a table's cell, which calls its `on_action(key)`. `name` is for screen readers."""
    return render("controls.html", "action", label, key, name)


class Tabs(Clickable):
    """One choice of a few, by key: underlined tabs, or with `segmented` a group of small buttons."""

    def __init__(
        self, labels: Mapping[str, object], on_pick: Callable[[str], object], *, segmented: bool = False
    ) -> None:
        super().__init__(on_pick)
        self.selected: str | None = next(iter(labels), None)
        self._style = "oe-segments" if segmented else "oe-tabs"
        self.fill(labels)

    def fill(self, labels: Mapping[str, object]) -> None:
        """Show these choices."""
        self.labels = labels
        self.show(render("controls.html", "tabs", labels, self.selected, self._style) if labels else "")

    def select(self, key: str | None) -> None:
        """Mark a choice without picking it."""
        self.selected = key
        self.fill(self.labels)

    def pick(self, key: Any) -> None:
        """Do what a click on that choice does."""
        self.select(key)
        super().pick(key)


class Pager(Clickable):
    """Which rows are shown, and buttons that call `on_pick` with the number of another page."""

    number = 1

    def fill(self, number: int, size: int, total: int) -> None:
        """Show page `number`, from 1. A single page needs no pager."""
        self.number = number
        self.show(render("controls.html", "pager", number, size, total) if total > size else "")

    def _clicked(self, key: str) -> None:
        self.pick(self.number + int(key))


class Checklist(Clickable):
    """Items to tick, by key. `ticked` has their keys in the list's order."""

    def __init__(self, on_change: Callable[[], object]) -> None:
        super().__init__(lambda _: on_change())
        self.items: Mapping[str, tuple[str, str]] = {}
        self.ticked: list[str] = []

    def fill(self, items: Mapping[str, tuple[str, str]], ticked: Collection[str]) -> None:
        """Show these items, each a name and a note."""
        self.items, self.ticked = items, [key for key in items if key in ticked]
        self.show(render("controls.html", "checklist", items, self.ticked) if items else "")

    def pick(self, key: Any) -> None:
        """Tick an item, or take its tick away."""
        self.fill(self.items, set(self.ticked) ^ {key})
        super().pick(key)
