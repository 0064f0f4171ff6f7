"""Labelled inputs that give back the very value that they were given, until someone edits them."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import ipywidgets

from orceval_nb.cases.readers.text_files import parse_json
from orceval_nb.core.equality import type_name
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Cell, Json, clip, shown, to_json

from .clickable import Tabs
from .controls import Html, Stack, Widget
from .rendering import render

OnChange = Callable[[], object]

MOST_EDITED: Final = 50_000
"""Every keystroke sends the whole text to the kernel, so a longer value is only shown in part."""
_CLIPPED_TO: Final = 2000
_MODES: Final = {"kept": "As it is", "none": "None", "text": "Text", "json": "JSON"}


class Input(Stack):
    """A stock `control` under its label. `parse` turns what it holds into a value, or ABSENT for none."""

    def __init__(
        self,
        label: str,
        control: Widget,
        original: Any,
        on_change: OnChange,
        parse: Callable[[Any], Any] = lambda held: held,
        hint: str = "",
    ) -> None:
        control.description = label
        self.label, self.control, self.original, self._parse = label, control, original, parse
        self._on_change, self._start = on_change, self._state()
        self.hint = Html(hint, classes="oe-label") if hint else None
        control.observe(lambda _: self._changed(), "value")
        super().__init__(control, self.hint, classes="oe-field")

    def _state(self) -> object:
        return self.control.value

    def _changed(self) -> None:
        self._on_change()

    @property
    def edited(self) -> bool:
        """Whether it holds something other than it began with."""
        return self._state() != self._start

    def read(self) -> Any:
        """Its value. What cannot be read is refused under its label."""
        return self._parse(self.control.value) if self.edited else self.original


def choice(label: str, options: Mapping[str, Any], value: Any, on_change: OnChange, hint: str = "") -> Input:
    """One of some values, by their labels. A value that is not among them is added."""
    pairs = [*options.items(), *([] if value in options.values() else [(str(value), value)])]
    # A dropdown takes None for "nothing is chosen", so it holds places instead of values.
    control = ipywidgets.Dropdown(options=[(text, place) for place, (text, _) in enumerate(pairs)])
    control.value = [each for _, each in pairs].index(value)
    return Input(label, control, value, on_change, lambda place: pairs[place][1], hint)


def tags_input(tags: Sequence[str], on_change: OnChange) -> Input:
    """Tags, with commas between them."""

    def parse(text: str) -> list[str]:
        return [tag.strip() for tag in text.split(",") if tag.strip()]

    control = ipywidgets.Text(", ".join(tags), placeholder="edge, billing")
    return Input("Tags", control, tags, on_change, parse)


class ValueInput(Input):
    """Any JSON value, typed as text or as JSON. A line under it says which value that makes, as it is typed.

    `modes` are those of "none", "text" and "json" that it offers, and "none" reads as ABSENT, as does a
    box that is cleared where it is offered. `check` may refuse a value.
    """

    def __init__(
        self,
        label: str,
        value: Json,
        on_change: OnChange = lambda: None,
        *,
        modes: Sequence[str] = ("none", "text", "json"),
        rows: int = 2,
        placeholder: str = "",
        check: Callable[[Json], object] = lambda _: None,
    ) -> None:
        as_text = isinstance(value, str) and "text" in modes and bool(value.strip() or "none" not in modes)
        mode = modes[0] if value is ABSENT else "text" if as_text else "json"
        text = "" if value is ABSENT else value if as_text else _as_json(value)
        self._length, self._check = len(text), check
        self._typing_mode = next(each for each in modes if each != "none")
        if len(text) > MOST_EDITED:
            mode, modes, text = "kept", ["kept", *modes], clip(text, _CLIPPED_TO)
        self._opening = str(text)
        lines = sum(len(line) // 52 + 1 for line in text.splitlines())
        control = ipywidgets.Textarea(self._opening, rows=min(max(rows, lines), 12), placeholder=placeholder)
        self.mode = Tabs({each: _MODES[each] for each in modes}, self._switched, segmented=True)
        self.mode.select(mode)
        self.status = Html(classes="oe-label")
        super().__init__(label, control, value, on_change, self._value_of)
        self.mode.add_class("oe-modes" if len(modes) > 1 else "oe-one-mode")
        self.add_class("oe-value")
        self.show(control, self.mode, self.status)
        self._describe()

    def type(self, text: str, mode: str) -> None:
        """Do what choosing a mode and typing does."""
        self.mode.pick(mode)
        self.control.value = text

    def put(self, value: Json) -> None:
        """Type a value, for another control that edits it."""
        self.type(*((value, "text") if isinstance(value, str) else (_as_json(value), "json")))

    @property
    def is_kept(self) -> bool:
        """Whether it holds a value that is too long to edit."""
        return self.mode.selected == "kept"

    def _state(self) -> object:
        mode = self.mode.selected
        return mode if mode in ("none", "kept") else (mode, self.control.value)

    def _switched(self, mode: str) -> None:
        # The start of a long value must never be taken for the whole.
        if mode == "kept":
            self.control.value = self._opening
        elif self.control.disabled:
            self.control.value = ""
        self._describe()
        self._on_change()

    def _changed(self) -> None:
        if self.mode.selected == "none" and self.control.value:
            self.mode.select(self._typing_mode)
        self._describe()
        self._on_change()

    def _value_of(self, text: str) -> Json:
        if self.mode.selected == "none" or ("none" in self.mode.labels and not text.strip()):
            return ABSENT
        if self.mode.selected == "text":
            return _with_cells_of(self.original, text)
        if not text.strip():
            raise Error(f"{self.label} is empty, which is not JSON.")
        value = to_json(parse_json(text, self.label), self.label)
        self._check(value)
        return _with_cells_of(self.original, value) if isinstance(value, dict | list) else value

    def _describe(self) -> None:
        mode = self.mode.selected
        self.control.disabled = mode == "kept"
        (self.add_class if mode == "none" else self.remove_class)("oe-unset")
        if mode == "kept":
            status, words = "", f"{self._length:,} characters are too many to edit here. All are kept."
        else:
            try:
                status, words = "", _meaning(self.read(), mode)
            except Error as fault:
                status, words = "bad", str(fault)
        (self.add_class if status else self.remove_class)("oe-invalid")
        self.status.show(render("editors.html", "status", status, clip(words, 300)) if words else None)


def _as_json(value: Json) -> str:
    """Indented, with its keys in their own order. A list, such as one of tool calls, has a line an item."""
    if isinstance(value, list) and value:
        return "[\n  " + ",\n  ".join(json.dumps(item, ensure_ascii=False) for item in value) + "\n]"
    return json.dumps(value, indent=2, ensure_ascii=False)


def _meaning(value: Json, mode: str | None) -> str:
    if value is ABSENT:
        return ""
    if not isinstance(value, str):
        return f"Valid JSON: {type_name(value)}"
    if mode == "json":
        return "Valid JSON: text"
    if (spelt := Cell(value).parsed()) is ABSENT:
        return "" if value else "Empty text"
    other = type_name(spelt)
    if isinstance(value, Cell):
        return f"A cell from a file: it matches both {shown(value, 24)} and {shown(spelt, 24)}."
    return f"Text, not {other}. Choose JSON to make it {other}."


def _with_cells_of(old: Json, new: Json) -> Json:
    """The new value, in which text stays a cell wherever the old one had a cell."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _with_cells_of(old.get(key), part) for key, part in new.items()}
    return Cell(new) if isinstance(old, Cell) and isinstance(new, str) else new
