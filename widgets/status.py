"""The list of work in progress, which stays in sight whichever panel is open."""

from collections.abc import Mapping
from typing import Any, Final

from orceval_nb import Work
from orceval_nb.assistant import Question
from orceval_nb.core.secrets import scrub
from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import clip
from orceval_nb.results.batch import Batch
from orceval_nb.results.confirmation import Confirmation
from orceval_nb.results.diff import Diff
from orceval_nb.results.run import Run
from orceval_nb.results.work_list import WorkLine
from orceval_nb.studies.study import Study

from .kit.clickable import Clickable
from .kit.panel import Panel
from .kit.rendering import render

_MOST_ENDED: Final = 4


def on_screen(line: WorkLine) -> WorkLine:
    """A line in the screen's words."""
    return line._replace(text=clip(plainly(scrub(line.text)), 600))


def _page_of(work: Work) -> tuple[str, dict[str, Any]] | None:
    """The place that shows some work, and what to open there."""
    match work:
        case Run():
            return "runs", {"run": work}
        case Batch():
            return "batch", {"batch": work}
        case Study() if version := getattr(work, "version", None):
            return "studies", {"study": work.name, "version": version}
        case Confirmation(comparison=Diff(runs=(run, baseline))):
            return "runs", {"run": run, "baseline": baseline}
        case Question():
            return "assistant", {"question": work}
    return None


def _is_shown(work: Work, place: str, selection: Mapping[str, Any]) -> bool:
    if (page := _page_of(work)) is None or page[0] != place:
        return False
    if isinstance(work, Study):
        return getattr(selection.get("study"), "key", None) == work.key
    return isinstance(work, Question) or all(selection.get(name) == each for name, each in page[1].items())


class StatusBanner(Clickable):
    """A line for all that is in `ws.work`. One that has ended stays until it is seen or dismissed."""

    def __init__(self, panel: Panel) -> None:
        super().__init__(self._act, "oe-stack oe-tight oe-work")
        self._panel, self._list = panel, panel.ws.work
        self._lines: dict[str, WorkLine] = {}
        self._open: tuple[str, Mapping[str, Any]] = ("", {})

    def look_at(self, place: str, selection: Mapping[str, Any]) -> None:
        """Note what the open panel shows."""
        self._open = place, selection

    def update(self) -> bool:
        """Draw the lines, and say whether anything is still running."""
        running: dict[str, WorkLine] = {}
        ended: dict[str, WorkLine] = {}
        lines = self._list.lines()
        for line in lines:
            is_shown = _is_shown(line.work, *self._open)
            if line.status != "running" and is_shown:
                self._list.dismiss(line.work)
            # These pages have their own Stop, and would move under the mouse when the line went.
            elif not (is_shown and isinstance(line.work, Question | Run)):
                (running if line.status == "running" else ended)[line.work.key] = on_screen(line)
        self._lines = running | ended
        shown = running | dict(list(ended.items())[-_MOST_ENDED:])
        with_page = [key for key, line in shown.items() if _page_of(line.work)]
        self.show(
            render("shell.html", "work", shown, with_page, len(self._lines) - len(shown)) if shown else ""
        )
        return any(line.status == "running" for line in lines)

    def _act(self, action: str) -> None:
        verb, _, key = action.partition(" ")
        line = self._lines.get(key)
        if verb == "stop" and line:
            self._panel.stop(line.work.cancel)
        elif verb == "show" and line and (page := _page_of(line.work)):
            self._panel.go(page[0], **page[1])
        elif verb == "dismiss":
            self._panel.guarded(self._dismiss)([line] if line else [])
        elif verb == "clear":
            self._panel.guarded(self._dismiss)(list(self._lines.values()))

    def _dismiss(self, lines: list[WorkLine]) -> None:
        for line in lines:
            self._list.dismiss(line.work)
        self.update()
