"""Boxes that close what they replace, HTML that escapes, and labelled inputs."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import ipywidgets
from markupsafe import Markup

from orceval_nb.core.errors import Error
from orceval_nb.views.markup import stack

from .rendering import render

Widget: TypeAlias = Any
"""An `ipywidgets.Widget`, which has no types to check."""

_HIDDEN = "oe-hidden"
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


def dispose(widget: Widget) -> None:
    """Close a widget with its layout and style, which `close` alone leaves in the kernel and the page."""
    widget.close()
    _dispose_parts(widget)


def _dispose_parts(widget: Widget) -> None:
    parts = [
        *getattr(widget, "children", ()),
        getattr(widget, "layout", None),
        getattr(widget, "style", None),
    ]
    for part in parts:
        if isinstance(part, ipywidgets.Widget) and part.comm is not None:
            dispose(part)


def set_visible(widget: Widget, visible: object) -> None:
    """Show or hide a widget, which keeps its state."""
    (widget.remove_class if visible else widget.add_class)(_HIDDEN)


def within(widget: Widget) -> Iterator[Widget]:
    """A widget and all that it holds, in order."""
    yield widget
    for child in getattr(widget, "children", ()):
        yield from within(child)


def visible_within(widget: Widget) -> Iterator[Widget]:
    """A widget and all that it holds, in order, but for what is hidden."""
    if _HIDDEN not in widget._dom_classes:
        yield widget
        for child in getattr(widget, "children", ()):
            yield from visible_within(child)


class Box(ipywidgets.Box):  # type: ignore[misc]
    """Widgets laid out by CSS classes. Text, blocks and markup are wrapped, and None is left out."""

    children: tuple[Widget, ...]

    def __init__(self, *children: object, classes: str = "") -> None:
        super().__init__(_as_widgets(children), _dom_classes=classes.split())

    def show(self, *children: object) -> None:
        """Replace the children, and close those that are not among the new ones."""
        before, self.children = self.children, _as_widgets(children)
        for child in before:
            if child not in self.children:
                dispose(child)

    def close(self) -> None:
        """Close the box and all that it holds."""
        super().close()
        _dispose_parts(self)

    def __del__(self) -> None:
        # ipywidgets closes a widget here, and this one's children may live on in another box.
        pass


class Stack(Box):
    """Children one under another."""

    def __init__(self, *children: object, classes: str = "") -> None:
        super().__init__(*children, classes=f"oe-stack {classes}")


class HStack(Box):
    """Children side by side, wrapping when there is no room."""

    def __init__(self, *children: object, classes: str = "") -> None:
        super().__init__(*children, classes=f"oe-row {classes}")


class Html(ipywidgets.HTML):  # type: ignore[misc]
    """Blocks, markup and text, one under another. Text is escaped. With nothing to show it takes no room."""

    def __init__(self, *parts: object, classes: str = "") -> None:
        super().__init__(_dom_classes=classes.split())
        self.show(*parts)

    def show(self, *parts: object) -> None:
        """Replace what is shown. A part that is None is left out."""
        shown = [part for part in parts if part is not None]
        self.value = str(stack(shown)) if shown else ""
        set_visible(self, shown)

    @property
    def text(self) -> str:
        """What is shown, without its markup."""
        return text_of(self.value)


def text_of(html: str) -> str:
    """The words of some HTML, on one line."""
    return Markup(html.replace("<", " <")).striptags()


class Filling:
    """True inside `with filling():`, where code sets inputs, so that watchers can tell it from a user."""

    def __init__(self, then: Callable[[], object] = lambda: None) -> None:
        self._then, self._depth = then, 0

    def __bool__(self) -> bool:
        return self._depth > 0

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        self._then()


def field(label: str, control: Widget, hint: str = "") -> Stack:
    """A stock input under its label, which also names it for screen readers."""
    control.description = label
    return Stack(control, Html(hint, classes="oe-label") if hint else None, classes="oe-field")


def search_box(placeholder: str) -> Widget:
    """A text input for searching, named by its placeholder."""
    return ipywidgets.Text(placeholder=placeholder, _dom_classes=["oe-search"])


def dollars(control: Widget) -> float | None:
    """The amount in a text input, such as 2.5 or $2.50, or None if it is blank."""
    return number_in(control.value, control.description, "$")


def percentage(control: Widget) -> float | None:
    """The percentage or points in a text input, such as 95 or 95%, or None if it is blank."""
    return number_in(control.value, control.description, "%")


def number_in(text: str, label: str, unit: str = "") -> float | None:
    """The number that was typed, with or without its `unit`, "$" or "%". A whole one is an int."""
    if not text.strip():
        return None
    digits = text.strip().removeprefix(unit).removesuffix(unit).strip()
    if _THOUSANDS.fullmatch(digits):
        digits = digits.replace(",", "")
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(digits)):
            return int(digits) if digits.isdecimal() else number
    if unit == "$":
        raise Error(f"{text!r:.40} is not an amount of dollars. Write it like 2.50.")
    raise Error(f"{label or 'This'} is a number such as {'95' if unit else '0.5'}, not {text.strip()!r:.40}.")


def offer(control: Widget, options: Mapping[str, object], chosen: object = None) -> None:
    """Set a dropdown's labels and values. It takes `chosen`, else keeps its value, else takes the first."""
    values = list(options.values())
    value = next((each for each in (chosen, control.value) if each is not None and each in values), None)
    if list(control.options) != list(options.items()):
        control.options = list(options.items())
    if values:
        control.index = 0 if value is None else values.index(value)


def heading(title: str, note: str = "") -> Markup:
    """A panel's title, and a line that says what it is for."""
    return render("controls.html", "heading", title, note)


def empty_state(title: str, text: str = "", code: str = "") -> Markup:
    """A placeholder that says what is missing, how to get it, and how to do that in Python."""
    return render("controls.html", "empty_state", title, text, code)


def _as_widgets(children: tuple[object, ...]) -> tuple[Widget, ...]:
    return tuple(
        child if isinstance(child, ipywidgets.Widget) else Html(child)
        for child in children
        if child is not None
    )
