"""An input for numbers by name, such as a gate's lowest scores."""

from typing import Any

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT

from .controls import HStack, Widget, number_in
from .inputs import Input, OnChange


class ScoresInput(Input):
    """Lines of a score's name and a number, with an empty one always at the end. `lines` has their boxes."""

    def __init__(self, label: str, scores: Any, on_change: OnChange) -> None:
        self.lines: list[tuple[Widget, Widget]] = []
        self._rows: list[HStack] = []
        super().__init__(label, ipywidgets.Label(), scores, on_change)
        self.control.value = label
        self.control.add_class("oe-field-label")
        self.add_class("oe-value")
        for name, number in ({} if scores is ABSENT else scores or {}).items():
            self._add_line(name, str(number))
        self._add_line()
        self._start = self._state()

    def _add_line(self, name: str = "", number: str = "") -> None:
        line = (
            ipywidgets.Text(name, description="Score", placeholder="A score, such as recall").add_class(
                "oe-grow"
            ),
            ipywidgets.Text(number, description="At least", placeholder="At least").add_class("oe-short"),
        )
        for box in line:
            box.observe(lambda _: self._typed(), "value")
        self.lines.append(line)
        self._rows.append(HStack(*line))
        self.show(self.control, *self._rows)

    def _typed(self) -> None:
        if any(box.value for box in self.lines[-1]):
            self._add_line()
        self._on_change()

    def _changed(self) -> None:
        """Only the lines are edited, and not the label."""

    def _state(self) -> list[tuple[str, str]]:
        typed = [(name.value.strip(), number.value.strip()) for name, number in self.lines]
        return [line for line in typed if any(line)]

    def read(self) -> Any:
        """The numbers by name, or ABSENT if there are none."""
        scores = {}
        for name, number in self._state():
            if not (name and number):
                raise Error(f"{self.label}: {name or number!r} needs both a name and a number.")
            if name in scores:
                raise Error(f"{self.label} has {name!r} twice. Keep one.")
            scores[name] = number_in(number, f"The lowest {name}")
        return scores or ABSENT
