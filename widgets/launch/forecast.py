"""What a run would cost, worked out again whenever its settings change."""

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Final

from orceval_nb.core.errors import Error, listed
from orceval_nb.core.values import Json, clip
from orceval_nb.views.blocks import Pill

from ..kit.controls import HStack, Html, set_visible
from ..kit.notice import message_of
from ..kit.panel import Panel
from ..kit.rendering import render

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

_TRIAL: Final = 5


class ForecastPanel(Panel):
    """Shows the forecast cost of `ws.evaluate(**arguments())`, or the error that would refuse the run.

    A forecast loads the run's checks. One that names a module which is not imported yet waits for a click,
    since looking at a workspace must not run code from it.
    """

    def __init__(self, ws: "Workspace", arguments: Callable[[], dict[str, Any]]) -> None:
        super().__init__(ws)
        self._arguments = arguments
        self._wanted: Callable[[], None] | None = None
        self._result = Html(classes="oe-grow")
        hint = f"Measure the cost on a dry run of {_TRIAL} cases, which is paid for"
        self._load = self.button("Forecast", lambda: self.refresh(may_import=True))
        trial = self.button("Trial", lambda: self.refresh(_TRIAL, may_import=True), "plain", hint)
        set_visible(self._load, False)
        self.body.show(HStack(self._result, self._load, trial))

    def refresh(self, trial: int = 0, *, may_import: bool = False) -> None:
        """Update the forecast. Changes that come meanwhile are handled together, afterwards."""
        self._wanted = lambda: self.refresh(trial, may_import=may_import)
        if self.busy:
            return
        self._wanted = None
        try:
            arguments = self._arguments()
        except Error as fault:
            self._result.show(_refusal(fault))
            return
        label = f"Trying {trial} cases" if trial else ""
        self.start(label, lambda: self._forecast(arguments, trial, may_import), self._show)

    def _forecast(self, arguments: dict[str, Any], trial: int, may_import: bool) -> tuple[object, bool]:
        """What to show, and whether the forecast waits for a click."""
        try:
            if not may_import and (modules := self._unloaded(arguments)):
                return render("runs.html", "unloaded", clip(listed(modules), 200)), True
            return render("runs.html", "forecast", self.ws.forecast(**arguments, trial=trial)), False
        except Error as fault:
            return _refusal(fault), False

    def _unloaded(self, arguments: dict[str, Any]) -> list[str]:
        metrics = {metric for case in self.ws.datasets[arguments["dataset"]] for metric in case.metrics}
        specs = [each.spec() for each in (arguments["target"], *arguments["evaluators"], *metrics)]
        return sorted(set(_modules_in(specs)).difference(sys.modules.copy()))

    def _show(self, outcome: tuple[object, bool]) -> None:
        if self._wanted is None:
            self._result.show(outcome[0])
            set_visible(self._load, outcome[1])
        else:
            self._wanted()


def _modules_in(spec: Json) -> Iterator[str]:
    """The module of each function and class in a stored form."""
    if isinstance(spec, dict):
        if spec.keys() >= {"module", "qualname"}:
            yield str(spec["module"])
        spec = list(spec.values())
    for part in spec if isinstance(spec, list | tuple) else ():
        yield from _modules_in(part)


def _refusal(fault: Error) -> object:
    return render("runs.html", "refusal", Pill("warn", "Not ready"), clip(message_of(fault), 500))
