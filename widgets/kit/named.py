"""Values by name, of which a form shows only those that are in use."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT

from .controls import Box, Stack, field, offer, set_visible
from .inputs import Input, OnChange

if TYPE_CHECKING:
    from .panel import Panel

_NOTHING: Final = ("nothing", "")
_ANOTHER: Final = ("another", "")


class NamedValues(Box):
    """A menu that adds an input for one of the offered names, or for a typed one. `inputs` has them by name.

    `make(name, value, on_change)` gives the input, and `invitation` heads the menu.
    """

    def __init__(
        self,
        panel: "Panel",
        label: str,
        invitation: str,
        make: Callable[[str, Any, OnChange], Input],
        on_change: OnChange = lambda: None,
    ) -> None:
        self._panel, self._invitation, self._make, self._on_change = panel, invitation, make, on_change
        self._known: Mapping[str, Any] = {}
        self._rows: dict[str, Box] = {}
        self.inputs: dict[str, Input] = {}
        self.menu, self.name = ipywidgets.Dropdown(), ipywidgets.Text()
        self._naming = Stack(field("Its name", self.name), panel.button("Add", self._add_typed))
        self.adding = Stack(field(label, self.menu), self._naming)
        self._list = Stack()
        super().__init__(self.adding, self._list, classes="oe-step")
        self._draw()
        panel.watch(self.menu, self._picked)

    def suggest(self, known: Mapping[str, Any]) -> None:
        """Offer these names, each with the value that its input begins with."""
        self._known = known
        self._draw()

    def fill(self, values: Mapping[str, Any]) -> None:
        """Show just these values."""
        self.inputs, self._rows = {}, {}
        for name, value in values.items():
            self._put(name, value)
        self._draw()

    def add(self, name: str) -> Input:
        """Do what picking a name does."""
        if name not in self.inputs:
            self._put(name, self._known.get(name, ABSENT))
        self.menu.value = _NOTHING
        self._draw()
        self._on_change()
        return self.inputs[name]

    def read(self) -> dict[str, Any]:
        """The values by name. A name that has none is refused, so that nothing is left out unsaid."""
        values = {name: each.read() for name, each in self.inputs.items()}
        for name in (name for name, value in values.items() if value is ABSENT):
            raise Error(f"{self.inputs[name].label} has no value. Give it one, or remove it.")
        return values

    def _put(self, name: str, value: Any) -> None:
        def remove() -> None:
            del self.inputs[name], self._rows[name]
            self._draw()
            self._on_change()

        self.inputs[name] = self._make(name, value, self._panel.guarded(self._on_change))
        remover = self._panel.button("✕", remove, "quiet", f"Remove {name}")
        self._rows[name] = Box(self.inputs[name], remover, classes="oe-named")

    def _draw(self) -> None:
        free = {name: ("name", name) for name in self._known if name not in self.inputs}
        offer(self.menu, {self._invitation: _NOTHING} | free | {"Type a name…": _ANOTHER})
        set_visible(self._naming, self.menu.value == _ANOTHER)
        self._list.show(*self._rows.values())
        set_visible(self._list, self._rows)

    def _picked(self) -> None:
        kind, name = self.menu.value or _NOTHING
        set_visible(self._naming, kind == "another")
        if kind == "name":
            self.add(name)

    def _add_typed(self) -> None:
        if not (name := self.name.value.strip()):
            raise Error("Type its name first.")
        self.name.value = ""
        self.add(name)
