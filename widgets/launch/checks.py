"""The evaluators to tick, for a new run or for grading one again."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Final

from orceval_nb.core.values import clip
from orceval_nb.evaluators import Evaluator

from ..kit.clickable import Checklist
from ..kit.inputs import OnChange

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

NO_EVALUATOR: Final = "With no evaluator, the output must equal the case's expected value."


class EvaluatorList(Checklist):
    """The stored evaluators, and those of a run that are not among them."""

    def __init__(self, ws: "Workspace", on_change: OnChange) -> None:
        super().__init__(on_change)
        self._ws = ws
        self._copied: Sequence[Evaluator] = ()
        self._evaluators: dict[str, Evaluator] = {}

    @property
    def chosen(self) -> list[Evaluator]:
        """Those that are ticked, with functions as their cells now define them."""
        return [self._evaluators[key].refreshed() for key in self.ticked]

    def copy(self, evaluators: Sequence[Evaluator]) -> None:
        """Tick just these, which a run had."""
        self._copied = evaluators
        self._offer(None)

    def refresh(self) -> None:
        """Read the stored ones again."""
        self._offer(self.ticked)

    def _offer(self, ticked: Collection[str] | None) -> None:
        stored = {name: self._ws.evaluators[name] for name in self._ws.evaluators}
        items = {f"stored {name}": (name, each) for name, each in stored.items()}
        names = {each.fingerprint: name for name, each in stored.items()}
        copied = []
        for place, each in enumerate(self._copied):
            name = names.pop(each.fingerprint, None)
            copied.append(f"copied {place}" if name is None else f"stored {name}")
            is_older = each.display_name in stored
            items.setdefault(copied[-1], (each.display_name + ", as the run had it" * is_older, each))
        self._evaluators = {key: each for key, (_, each) in items.items()}
        shown = {key: (clip(name, 60), clip(each.describe(), 200)) for key, (name, each) in items.items()}
        self.fill(shown, copied if ticked is None else ticked)
