"""The versions of an evaluation: their trend, and a line for each."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from orceval_nb.core import wording
from orceval_nb.views.blocks import Rate

from ..kit.chart import Chart
from ..kit.clickable import Column, SelectTable, action
from ..kit.controls import Box
from ..kit.rendering import render

if TYPE_CHECKING:
    from orceval_nb.results.run import Run

_MOST_IN_TREND: Final = 30
_HEIGHT: Final = 180
_COLUMNS: Final = (
    Column("Version", "nowrap"),
    Column("Pass rate"),
    Column("Date", "nowrap"),
    Column("", "number"),
)


class Versions(Box):
    """A table and a chart of versions. A click opens one, and its Compare button compares against it."""

    def __init__(self, on_open: Callable[[int], object], on_compare: Callable[[int], object]) -> None:
        self.trend = Chart(on_open)
        self.table = SelectTable(
            _COLUMNS, on_open, on_action=lambda version: on_compare(int(version)), height=_HEIGHT
        )
        super().__init__(self.table, self.trend, classes="oe-card oe-versions")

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
        trend = run.page(history=False).trends(_MOST_IN_TREND)
        self.trend.show(trend[0].update_layout(height=_HEIGHT))
