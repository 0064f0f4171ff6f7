"""Renaming a run's evaluation, setting the run aside, and deleting it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets

from orceval_nb.core.errors import Error

from ..kit.controls import HStack, Html, Stack, set_visible
from ..kit.naming import RenameDelete
from ..kit.panel import Panel

if TYPE_CHECKING:
    from orceval_nb.results.run import Run


class Housekeeping(Stack):
    """A card of what can be done to a run itself. `on_change` is called after any of it but a deletion."""

    def __init__(
        self, panel: Panel, on_change: Callable[[], object], on_delete: Callable[[str], object]
    ) -> None:
        self._panel, self._on_change, self._on_delete = panel, on_change, on_delete
        self.naming = RenameDelete(panel, "evaluation", lambda: self._run.name, rename=self._rename)
        self.reason = ipywidgets.Text(description="Reason", placeholder="The reason, for the log")
        self._aside = panel.button("Set aside", self._set_aside, tooltip="Keep it, but not as evidence")
        self._named, self._own = Html(classes="oe-label"), Html(classes="oe-label")
        super().__init__(
            HStack(self._named, self.naming),
            HStack(
                self._own, self.reason.add_class("oe-grow"), self._aside, panel.button("Delete", self._ask)
            ),
            classes="oe-card oe-housekeeping",
        )

    def load(self, run: "Run") -> None:
        """Offer what applies to this run."""
        self._run, self.reason.value = run, ""
        self._named.show("Every version")
        self._own.show(f"Only v{run.version}")
        counts = run.target_name and run.reason_set_aside is None
        for each in (self.reason, self._aside):
            set_visible(each, counts)

    def _rename(self, _: str, name: str) -> None:
        self._run.rename(name)
        self._on_change()

    def _reason(self, *, required: bool) -> str | None:
        if required and not self.reason.value.strip():
            raise Error(f"Type the reason first. The log of {self._run.target_name}'s gates keeps it.")
        return self.reason.value.strip() or None

    def _set_aside(self) -> None:
        run, reason = self._run, str(self._reason(required=True))

        def set_aside() -> None:
            run.set_aside(reason)
            self._on_change()

        text = "Its rows will no longer count at any gate. That cannot be undone."
        self._panel.confirm(
            f"Set {run.title} aside?", text, "Yes, set aside", set_aside, [f"Reason: {reason}"]
        )

    def _ask(self) -> None:
        run, reason = self._run, self._reason(required=self._run.is_evidence)

        def delete() -> None:
            run.delete(reason)
            self._on_delete(run.title)

        text, items = "Its rows are removed. That cannot be undone.", [f"Reason: {reason}"] * bool(reason)
        self._panel.confirm(f"Delete {run.title}?", text, "Yes, delete", delete, items)
