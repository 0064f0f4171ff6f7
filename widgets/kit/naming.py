"""The control that renames or deletes what a panel has open."""

from collections.abc import Callable

import ipywidgets

from orceval_nb.core.errors import Error

from .controls import HStack, set_visible
from .panel import Panel


class RenameDelete(HStack):
    """Rename and Delete buttons for a `noun`, such as "dataset", whose present name is `name()`.

    `rename(old, new)` and `delete(name)` make the API call and redraw. Either may be None. Deleting asks
    first, and `consequence` says what else goes or stays. Both act on the name that the user saw.
    """

    def __init__(
        self,
        panel: Panel,
        noun: str,
        name: Callable[[], str],
        *,
        rename: Callable[[str, str], object] | None = None,
        delete: Callable[[str], object] | None = None,
        consequence: str = "That cannot be undone.",
    ) -> None:
        self._panel, self._noun, self._name, self._consequence = panel, noun, name, consequence
        self._old = ""
        self.new_name = ipywidgets.Text(description="New name", placeholder="New name")
        self._buttons = HStack(
            panel.button("Rename", self._edit) if rename else None,
            panel.button("Delete", lambda: self._ask(delete)) if delete else None,
        )
        self._form = HStack(
            self.new_name,
            panel.button("Save name", lambda: self._save(rename), "primary") if rename else None,
            panel.button("Keep the name", self._fold, "quiet"),
        )
        super().__init__(self._buttons, self._form)
        self._fold()
        panel.observe(self._follow_selection, "selection")

    def close(self) -> None:
        """Close the control, and let go of its panel."""
        if self.comm is not None:
            self._panel.unobserve(self._follow_selection, "selection")
        super().close()

    def _follow_selection(self, _: object) -> None:
        self._fold()

    def _fold(self) -> None:
        set_visible(self._form, False)
        set_visible(self._buttons, True)

    def _edit(self) -> None:
        self._old = self.new_name.value = self._name()
        set_visible(self._buttons, False)
        set_visible(self._form, True)
        self.new_name.focus()

    def _save(self, rename: Callable[[str, str], object]) -> None:
        old, new = self._old, self.new_name.value.strip()
        if not new:
            raise Error(f"Give the {self._noun} a name.")
        if new != old:
            rename(old, new)
            self._panel.tell("good", f"Renamed {old} to {new}")
        self._fold()

    def _ask(self, delete: Callable[[str], object]) -> None:
        name = self._name()

        def confirmed() -> None:
            delete(name)
            self._panel.tell("good", f"Deleted {name}")

        self._panel.confirm(f"Delete the {self._noun} {name}?", self._consequence, "Yes, delete", confirmed)
