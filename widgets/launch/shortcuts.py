"""The part of the launcher that reaches a verdict sooner: reusing model calls, and stopping early."""

from typing import TYPE_CHECKING, Any, Final

import ipywidgets
import polars as pl

from ..kit.controls import Box, field, offer, percentage, set_visible
from ..kit.inputs import OnChange

if TYPE_CHECKING:
    from ..kit.panel import Panel

_MOST_OFFERED: Final = 30


class Shortcuts(Box):
    """`reuse`, and the `baseline` against which to stop early, with its `margin`."""

    def __init__(self, panel: "Panel", on_change: OnChange) -> None:
        self._panel = panel
        self.reuse = ipywidgets.Dropdown(options={"Make every one": False, "Reuse earlier answers": True})
        self.baseline = ipywidgets.Dropdown()
        self.margin = ipywidgets.Text(placeholder="None")
        panel.watch(self.reuse, on_change)
        panel.watch(self.baseline, lambda: set_visible(self._margin, self.baseline.value))
        self._stop = field("Stop early", self.baseline, "Once it is shown to be better or worse.")
        self._margin = field("Margin (points)", self.margin, "Or shown to lose less than this.")
        reuse = field("Model calls", self.reuse, "A run that reuses is dry, and no gate counts it.")
        super().__init__(reuse, self._stop, self._margin, classes="oe-form")
        self.suggest(pl.DataFrame())

    def reset(self) -> None:
        """Take neither, since no run inherits them."""
        self.reuse.value, self.baseline.value = False, ()

    def suggest(self, runs: pl.DataFrame) -> None:
        """Offer these lines of `ws.runs_pl` as baselines, the latest first."""
        keys = (
            (run["evaluation"], run["version"]) for run in runs.tail(_MOST_OFFERED).reverse().rows(named=True)
        )
        offer(self.baseline, {"No: run every case": ()} | {f"Against {n} v{v}": (n, v) for n, v in keys})
        set_visible(self._stop, len(runs))
        set_visible(self._margin, self.baseline.value)

    def stopping(self) -> dict[str, Any]:
        """The arguments of `ws.prepare_evaluation` that stop a run early, if one is to."""
        if not self.baseline.value:
            return {}
        return {
            "stop_against": self._panel.ws.run(*self.baseline.value),
            "margin_pct": percentage(self.margin),
        }
