"""The runs that cannot be read, each with a button that deletes it."""

from collections.abc import Callable
from typing import Final

from orceval_nb.core.values import clip
from orceval_nb.views.blocks import Banner

from ..kit.clickable import Column, SelectTable, action
from ..kit.controls import Stack, set_visible
from ..kit.panel import Panel

_COLUMNS: Final = (Column("Run", "nowrap", "1%"), Column("What is wrong"), Column("", "number", "1%"))


class DamagedRuns(Stack):
    """A table of `ws.damaged_runs()`, which takes no room if there are none."""

    def __init__(self, panel: Panel, on_delete: Callable[[], object]) -> None:
        self._panel, self._on_delete = panel, on_delete
        self.table = SelectTable(_COLUMNS, panel.guarded(self._ask), on_action=panel.guarded(self._ask))
        super().__init__(
            Banner("warn", "Some runs are damaged", "Restore their files from a copy, or delete them."),
            self.table,
            classes="oe-tight",
        )

    def load(self, *, read_rows: bool) -> bool:
        """List them, and say whether there are any."""
        runs = self._panel.ws.damaged_runs(read_rows=read_rows)
        self._runs = {run.title: run for run in runs}
        self.table.fill(
            {
                title: [clip(title, 60), clip(run.fault, 400), action("Delete", title) if run.name else ""]
                for title, run in self._runs.items()
            }
        )
        set_visible(self, runs)
        return bool(runs)

    def _ask(self, title: str) -> None:
        run, panel = self._runs[title], self._panel
        self.table.select(None)
        if (name := run.name) is None:
            panel.tell("info", "Nothing is left of its name", "Remove its folder in the file browser.")
            return

        def delete() -> None:
            panel.ws.delete_run(name, run.version)
            self._on_delete()
            panel.tell("good", f"Deleted {title}")

        text = "That cannot be undone. A gate at which it could have counted will ask for a reason."
        panel.confirm(f"Delete {title}?", text, "Yes, delete", delete)
