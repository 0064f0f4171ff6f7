"""What a run would cost, worked out again whenever its settings change."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from orceval_nb.errors import Error
from orceval_nb.keys import scrub
from orceval_nb.values import clip
from orceval_nb.views.blocks import Pill

from .controls import Html, Row
from .panel import Panel
from .rendering import render

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

_TRIAL: Final = 5


class ForecastPanel(Panel):
    """`arguments()` gives those of `ws.evaluate`. What would refuse the run is shown in the cost's place."""

    def __init__(self, ws: "Workspace", arguments: Callable[[], dict[str, Any]]) -> None:
        super().__init__(ws)
        self._arguments = arguments
        self._wanted: int | None = None
        self._result = Html(classes="oe-grow")
        hint = f"Measure the cost on a dry run of {_TRIAL} cases, which is paid for"
        self.body.show(Row(self._result, self.button("Trial", lambda: self.refresh(_TRIAL), "plain", hint)))

    def refresh(self, trial: int = 0) -> None:
        """Work it out again. Changes that come meanwhile are worked out together, afterwards."""
        self._wanted = trial
        if self.busy:
            return
        self._wanted = None
        try:
            arguments = self._arguments()
        except Error as fault:
            self._result.show(_refusal(fault))
            return
        self.start(
            f"Trying {trial} cases" if trial else "", lambda: self._forecast(arguments, trial), self._show
        )

    def _forecast(self, arguments: dict[str, Any], trial: int) -> object:
        try:
            return render("runs.html", "forecast", self.ws.forecast(**arguments, trial=trial))
        except Error as fault:
            return _refusal(fault)

    def _show(self, result: object) -> None:
        if self._wanted is None:
            self._result.show(result)
        else:
            self.refresh(self._wanted)


def _refusal(fault: Error) -> object:
    return render("runs.html", "refusal", Pill("warn", "Not ready"), scrub(clip(str(fault), 500)))
