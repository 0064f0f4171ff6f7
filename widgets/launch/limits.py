"""The part of the launcher that bounds a run: its repeats, budget, rows at once and timeout."""

import inspect
from typing import TYPE_CHECKING, Any, Final

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.workspace import Workspace

from ..kit.controls import Box, dollars, field, offer
from ..kit.inputs import OnChange

if TYPE_CHECKING:
    from ..kit.panel import Panel

_TIMEOUT: Final = inspect.signature(Workspace.evaluate).parameters["timeout"].default
_REPEATS: Final = range(1, 11)


class LimitsForm(Box):
    """Four inputs, each named as the argument of `ws.evaluate` that it gives."""

    def __init__(self, panel: "Panel", on_change: OnChange) -> None:
        self.repeat = panel.watch(ipywidgets.Dropdown(options=[(str(n), n) for n in _REPEATS]), on_change)
        self.budget_usd = panel.watch(ipywidgets.Text(placeholder="No limit"), on_change)
        self.concurrency = panel.watch(ipywidgets.Text(placeholder="Automatic"), on_change)
        self.timeout = panel.watch(ipywidgets.FloatText(_TIMEOUT), on_change)
        super().__init__(
            field("Repeats", self.repeat),
            field("Budget, $", self.budget_usd),
            field("Rows at once", self.concurrency),
            field("Timeout, s", self.timeout),
            classes="oe-form oe-narrow",
        )

    def fill(self, settings: dict[str, Any]) -> None:
        """Take those of a run's settings."""
        offer(self.repeat, {str(n): n for n in (*_REPEATS, settings["repeat"])}, settings["repeat"])
        self.budget_usd.value = str(settings["budget_usd"] or "")
        self.concurrency.value, self.timeout.value = str(settings["concurrency"] or ""), settings["timeout"]

    def settings(self) -> dict[str, Any]:
        """What is typed, as arguments of `ws.evaluate`."""
        rows = self.concurrency.value.strip()
        if rows and not rows.isdecimal():
            raise Error(f"{rows!r} is not a number of rows. Write it like 8, or leave Rows at once blank.")
        return {
            "repeat": self.repeat.value,
            "budget_usd": dollars(self.budget_usd),
            "concurrency": int(rows) if rows else None,
            "timeout": self.timeout.value,
        }
