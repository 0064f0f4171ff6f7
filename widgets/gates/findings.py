"""What a check found, with a way on from each requirement that is not met."""

from collections.abc import Callable
from typing import Final

from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import clip
from orceval_nb.gates.gate import KEPT_RUNS, SAME_SURROUNDINGS, UNWEAKENED, Finding, GateResult
from orceval_nb.views.blocks import Banner, Pill

from ..kit.clickable import Column, SelectTable, action
from ..kit.controls import Html, Stack, set_visible
from ..kit.notice import WayOn
from ..kit.panel import Panel
from ..kit.rendering import render

_COLUMNS: Final = (
    Column("Result", "nowrap", "1%"),
    Column("Requirement", "nowrap", "1%"),
    Column("Detail"),
    Column("Next", "nowrap", "1%"),
)


def version_label(version: object) -> str:
    """A published version as "v2", and a deployment's as it is."""
    return f"v{version}" if str(version).isdecimal() else str(version)


class Findings(Stack):
    """A check's verdict and requirements. A click on a row of `table`, by its place, takes its way on."""

    def __init__(self, panel: Panel, ask_for_reason: Callable[[], object]) -> None:
        self._panel, self._ask_for_reason = panel, ask_for_reason
        self._ways: dict[int, WayOn] = {}
        self._verdict = Html()
        take = panel.guarded(self._take)
        self.table = SelectTable(_COLUMNS, take, on_action=take)
        super().__init__(self._verdict, self.table)

    def draw(self, result: GateResult | None) -> None:
        """Show a check, or none."""
        set_visible(self, result is not None)
        if result is None:
            return
        outcome = "passes" if result else "does not pass"
        title = f"{version_label(result.version)} {outcome} the gates of {result.environment}"
        self._verdict.show(
            Banner("pass" if result else "fail", title, plainly(clip("\n".join(result.notes), 2000)))
        )
        self._ways = {place: self._way_on(result, each) for place, each in enumerate(result.findings)}
        self.table.fill(
            {
                place: (
                    Pill("pass" if each.passed else "fail"),
                    render("runs.html", "two_lines", clip(each.evaluation, 24), each.requirement),
                    plainly(clip(each.detail, 1000)),
                    "" if each.passed else action(self._ways[place].label, str(place)),
                )
                for place, each in enumerate(result.findings)
            }
        )

    def _take(self, place: int | str) -> None:
        self.table.select(None)
        self._ways[int(place)].action()

    def _way_on(self, result: GateResult, finding: Finding) -> WayOn:
        name, go, run = finding.evaluation, self._panel.go, self._panel.ws.run
        if finding.requirement in (UNWEAKENED, KEPT_RUNS):
            return WayOn("Give a reason", self._ask_for_reason)
        if (
            finding.requirement in ("evidence", "no regression", SAME_SURROUNDINGS)
            and name in result.to_run
            and not finding.passed
        ):
            version = result.to_run[name]
            label = "Run it" if version == result.version else f"Run {version_label(version)}"
            return WayOn(label, lambda: self._launch(result, name, version))
        judged = result.evidence.get(name)
        if finding.requirement == "no regression" and (before := result.baselines.get(name)):
            return WayOn("Compare", lambda: go("runs", run=run(name, judged), baseline=run(name, before)))
        return WayOn("Open the run", lambda: go("runs", run=run(name, judged)))

    def _launch(self, result: GateResult, name: str, version: int | str) -> None:
        like = self._panel.ws.gates.pinned_run(result.flow, result.environment, name)
        run = None if like is None else self._panel.ws.run(name, like)
        self._panel.go("launch", run=run, flow=result.flow, version=version, evaluation=name)
