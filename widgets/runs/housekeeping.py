"""Renaming a run's evaluation, setting the run aside, and deleting versions."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets

from orceval_nb.core.errors import Error

from ..kit.controls import HStack, Html, Stack, offer, set_visible
from ..kit.naming import RenameDelete
from ..kit.panel import Panel

if TYPE_CHECKING:
    from orceval_nb.results.run import Run


class Housekeeping(Stack):
    """A card of what can be done to a run itself. `on_change` is called unless that run is deleted."""

    def __init__(
        self, panel: Panel, on_change: Callable[[], object], on_delete: Callable[[str], object]
    ) -> None:
        self._panel, self._on_change, self._on_delete = panel, on_change, on_delete
        self.naming = RenameDelete(panel, "evaluation", lambda: self._run.name, rename=self._rename)
        self.reason = ipywidgets.Text(description="Reason", placeholder="The reason, for the log")
        self._aside = panel.button("Set aside", self._set_aside, tooltip="Keep it, but not as evidence")
        self.versions = ipywidgets.Dropdown(description="Versions to delete")
        super().__init__(
            HStack(Html("The evaluation", classes="oe-label"), self.naming),
            HStack(
                self.reason.add_class("oe-grow").add_class("oe-titled"),
                self._aside,
                self.versions,
                panel.button("Delete", self._ask),
            ),
            classes="oe-card oe-housekeeping",
        )

    def load(self, run: "Run") -> None:
        """Offer what applies to this run."""
        self._run, self.reason.value = run, ""
        every = run.versions
        choices = {
            f"Only v{run.version}": [run],
            "The earlier versions": [each for each in every if each.version < run.version],
            "Every version": every if every[1:] else [],
        }
        offer(self.versions, {label: runs for label, runs in choices.items() if runs}, [run])
        set_visible(self.versions, every[1:])
        set_visible(self._aside, run.target_name and run.reason_set_aside is None)
        set_visible(self.reason, run.target_name)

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
        run, doomed = self._run, self.versions.value
        reason = self._reason(required=any(each.is_evidence for each in doomed))
        what = f"{len(doomed):,} versions of {run.name}" if doomed[1:] else doomed[0].title

        def delete() -> None:
            self._panel.ws.delete_run(run.name, [each.version for each in doomed], reason)
            if run in doomed:
                self._on_delete(what)
            else:
                self._on_change()
                self._panel.tell("good", f"Deleted {what}")

        items = [", ".join(f"v{each.version}" for each in doomed)] * (len(doomed) > 1)
        items += [f"Reason: {reason}"] * bool(reason)
        text = "The rows are removed. That cannot be undone."
        self._panel.confirm(f"Delete {what}?", text, "Yes, delete", delete, items)
