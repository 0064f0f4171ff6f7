"""The versions of an evaluation: their trend, and a line for each."""

import html
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

import ipywidgets

from orceval_nb.core import wording
from orceval_nb.views.blocks import Rate

from ..kit.chart import Chart
from ..kit.clickable import Column, SelectTable, action
from ..kit.controls import Box, Stack, offer, set_visible
from ..kit.rendering import render

if TYPE_CHECKING:
    from orceval_nb.results.run import Run
    from orceval_nb.views.plotting import Figure

_MOST_IN_TREND: Final = 30
_HEIGHT: Final = 180
_COLUMNS: Final = (
    Column("Version", "nowrap"),
    Column("Pass rate"),
    Column("Date", "nowrap"),
    Column("", "number"),
)


class Versions(Stack):
    """A table and a chart of versions. A click opens one, and its Compare button compares against it."""

    def __init__(self, on_open: Callable[[int], object], on_compare: Callable[[int], object]) -> None:
        self.trend = Chart(on_open)
        self.table = SelectTable(
            _COLUMNS, on_open, on_action=lambda version: on_compare(int(version)), height=_HEIGHT
        )
        self.measure = ipywidgets.Dropdown(description="Chart")
        self.measure.observe(lambda _: self.trend.show(self._trends.get(self.measure.value)), "value")
        self._trends: dict[str, Figure] = {}
        super().__init__(
            Box(
                self.table, Stack(self.measure, self.trend, classes="oe-tight"), classes="oe-card oe-versions"
            ),
            classes="oe-fitted",
        )

    def load(self, run: "Run") -> None:
        """List the versions of a run, with that one marked."""
        rows = {}
        for line in run.versions_pl.reverse().iter_rows(named=True):
            version = line["version"]
            compare = action("Compare", str(version), f"Compare against v{version}")
            rows[version] = [
                render("runs.html", "run_name", "", version, line["status"], line["live"]),
                Rate(line["pass_pct"]),
                wording.moment(line["created_at"]).rpartition(" ")[0],
                "" if version == run.version else compare,
            ]
        self.table.selected = run.version
        self.table.fill(rows)
        charts = run.page(history=False).trends(_MOST_IN_TREND)
        self._trends = {
            html.unescape(each.layout.title.text): each.update_layout(height=_HEIGHT) for each in charts
        }
        offer(self.measure, {title: title for title in self._trends})
        set_visible(self.measure, charts[1:])
        self.trend.show(self._trends.get(self.measure.value))
