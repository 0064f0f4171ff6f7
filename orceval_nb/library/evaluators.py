"""Evaluators that are stored by name, to use on any flow."""

from collections.abc import Callable, Iterator
from typing import Any, Final

from orceval_nb.core.errors import Error, not_found
from orceval_nb.evaluators import Evaluator, as_evaluator, from_spec
from orceval_nb.store import Entry, Store

_REMOVED: Final = {"change": "removed"}


class Evaluators:
    """`ws.evaluators`: add(name, evaluator), and [name] to get one back."""

    def __init__(self, store: Store) -> None:
        self._catalog = store.catalog("evaluator")

    def add(self, name: str, evaluator: Evaluator | Callable[..., Any]) -> Evaluator:
        """Store an evaluator or a function. A changed one becomes a new version; earlier runs keep theirs."""
        made = as_evaluator(evaluator)
        self._catalog.put(name, made.spec())
        return made

    def rename(self, name: str, new_name: str) -> None:
        """Store an evaluator under another name. Runs and gates hold their own copies, and do not change."""
        spec = self._entry(name).body

        def taken_over(latest: Entry | None) -> dict[str, Any]:
            if latest and latest.body != _REMOVED:
                raise Error(f"There is an evaluator named {new_name!r} already. Choose another name.")
            return spec

        if new_name != name:
            self._catalog.update(new_name, taken_over)
            self.remove(name)

    def remove(self, name: str) -> None:
        """Take an evaluator off the list. Runs and gates hold their own copies, and do not change."""
        self._catalog.put(self._entry(name).name, dict(_REMOVED))

    def _entry(self, name: str) -> Entry:
        if name not in self:
            raise not_found("This workspace", "evaluator", name, self.names)
        return self._catalog.get(name)

    def _latest(self) -> list[Entry]:
        return [entry for entry in self._catalog.latest() if entry.body != _REMOVED]

    def __getitem__(self, name: str) -> Evaluator:
        return from_spec(self._entry(name).body)

    @property
    def names(self) -> list[str]:
        """Every name, in order."""
        return [entry.name for entry in self._latest()]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        entry = self._catalog.find(name) if isinstance(name, str) else None
        return entry is not None and entry.body != _REMOVED

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        lines = [f"{entry.name}: {from_spec(entry.body).describe()}" for entry in self._latest()]
        return "\n".join(lines) or "No evaluators yet. Add one with ws.evaluators.add(name, evaluator)."
