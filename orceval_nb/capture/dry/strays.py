"""Guards a call that belongs to no row, and so may be for any of those that are running."""

from collections.abc import Sequence
from typing import NoReturn

from orceval_nb.capture.dry.guard import ToolGuard, Withheld
from orceval_nb.targets.permissions import Permit


class StrayGuard(ToolGuard):
    """Lets through every reply but one that asks for a tool which any row takes for a write."""

    def __init__(self, guards: Sequence[ToolGuard], advice: str) -> None:
        self._guards, self._advice = guards, advice
        readonly = set.intersection(*(guard.readonly for guard in guards))
        super().__init__(Permit(writes=False, live=all(guard.live for guard in guards)), readonly)
        self.real_tools = frozenset().union(*(guard.real_tools for guard in guards))

    def refuse(self, why: str) -> NoReturn:
        why = f"a dry run held back a model's call that may lead to a write. {self._advice}"
        for guard in self._guards:
            if not guard.has_ended:
                guard.refusal = guard.refusal or why
        raise Withheld(why)

    def before_write(self) -> None:
        for guard in self._guards:
            if not (guard.wrote or guard.has_ended):
                guard.before_write()
