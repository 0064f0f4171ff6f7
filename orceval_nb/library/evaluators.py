"""Evaluators that are stored by name, to use on any flow."""

from collections.abc import Callable, Iterator
from typing import Any

from orceval_nb.evaluators import Evaluator, as_evaluator, from_spec
from orceval_nb.store.folder import Store


class Evaluators:
    """`ws.evaluators`: add(name, evaluator), and [name] to get one back."""

    def __init__(self, store: Store) -> None:
        self._catalog = store.catalog("evaluator")

    def add(self, name: str, evaluator: Evaluator | Callable[..., Any]) -> Evaluator:
        """Store an evaluator or a function. A changed one becomes a new version; earlier runs keep theirs."""
        made = as_evaluator(evaluator)
        self._catalog.put(name, made.spec())
        return made

    def __getitem__(self, name: str) -> Evaluator:
        return from_spec(self._catalog.get(name).body)

    @property
    def names(self) -> list[str]:
        """Every name, in order."""
        return self._catalog.names()

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._catalog.versions(name))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        lines = [f"{entry.name}: {from_spec(entry.body).describe()}" for entry in self._catalog.latest()]
        return "\n".join(lines) or "No evaluators yet. Add one with ws.evaluators.add(name, evaluator)."
