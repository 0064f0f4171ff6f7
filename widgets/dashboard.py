"""The shell that holds every panel."""

import threading
from typing import TYPE_CHECKING, Any, Final, Self

from IPython.display import display

from .kit.clickable import Tabs
from .kit.controls import HStack, Stack, set_visible
from .kit.panel import DRAWING, PLACES, Panel
from .kit.rendering import render
from .status import StatusBanner
from .welcome import Welcome

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

GROUPS: Final = {
    "Build tests": ("datasets", "evaluators", "executions"),
    "Run tests": ("runs", "launch", "batch"),
    "Improve and ship": ("studies", "gates"),
    "Assistant": ("assistant",),
}
"""The places, by the job that the user has in hand."""

_RUNS_SAVED: Final = 10


class Dashboard(Panel):
    """The whole workbench. `panel` is the one that is open, and `selection` is what is open in it.

    `go("runs", run=run)` opens something from Python.
    """

    def __init__(self, ws: "Workspace") -> None:
        super().__init__(ws)
        self.panels: dict[str, Panel] = {}
        self._place = "runs"
        self._saved: dict[str, str] | None = None
        self._last_in = {group: places[0] for group, places in GROUPS.items()}
        self.groups = Tabs({group: group for group in GROUPS}, lambda key: self._pick_tab(self._last_in[key]))
        self.tabs = Tabs({}, self._pick_tab, segmented=True).add_class("oe-places")
        self.status = StatusBanner(self)
        self._welcome = Welcome(self)
        self._pages = Stack()
        bar = HStack(render("runs.html", "brand", ws.path.name), self.groups, self.tabs, classes="oe-top")
        self.body.show(bar, Stack(self.status, self._pages, self._welcome, classes="oe-page"))
        self.add_class("oe-shell")
        self.go("runs")
        # On a thread, since whoever starts work may hold a lock that a click is waiting for.
        self._unwatch = ws.work.watch(lambda: threading.Thread(target=self._notice_work, daemon=True).start())

    def _ipython_display_(self) -> None:
        # Two outputs: JupyterLab does not fall back on a widget's own HTML when its kernel has gone.
        _output(self._repr_mimebundle_())
        self._saved = self._summary()
        _output(self._saved, display_id=self.model_id)

    def _summary(self) -> dict[str, str]:
        runs = self.ws.runs_pl.filter(purpose="evaluation").reverse()
        latest = runs.head(_RUNS_SAVED).rows(named=True)
        return {"text/html": str(render("runs.html", "saved", self.ws.path.name, latest, len(runs)))}

    def _update_summary(self) -> None:
        if self._saved is not None and (summary := self._summary()) != self._saved:
            self._saved = summary
            _output(summary, display_id=self.model_id, update=True)

    def _follow_work(self) -> bool:
        if not (going := self.status.update()):
            self._update_summary()
        return going

    def _show_work(self) -> None:
        with DRAWING, self.showing_errors():
            if not self._closed.is_set() and self.status.update():
                self.follow(self._follow_work)

    def _notice_work(self) -> None:
        """Show work that has just begun, which the list of runs may have to show too."""
        with DRAWING, self.showing_errors():
            if not self._closed.is_set():
                if self._place == "batch" or (self._place == "runs" and not self.selection):
                    self.panel.refresh()
                self._mirror()

    @property
    def panel(self) -> Panel:
        """The panel that is open."""
        return self.panels[self._place]

    def go(self, place: str, **what: Any) -> None:
        """Open runs, launch, batch, datasets, evaluators, executions, studies, gates or assistant."""
        self.guarded(self._go)(place, what)
        group = next(group for group, places in GROUPS.items() if self._place in places)
        self._last_in[group], places = self._place, GROUPS[group]
        self.groups.select(group)
        self.tabs.fill({each: PLACES[each][0] for each in places} if len(places) > 1 else {})
        self.tabs.select(self._place)

    def refresh(self) -> None:
        """Read the workspace again."""
        self.go(self._place)

    def wait(self) -> Self:
        """Wait until all work has ended, wherever it was started, and its end is shown."""
        super().wait()._show_work()
        return super().wait()

    def close(self) -> None:
        """Stop updating, and let go of every widget. Work goes on."""
        with DRAWING:
            self._unwatch()
            super().close()

    def _pick_tab(self, place: str) -> None:
        if place == "assistant" and self._place != place:
            self.go(place, **self.selection)
        elif place == self._place == "runs":
            self.go(place, run=None)
        else:
            self.go(place)

    def _go(self, place: str, what: dict[str, Any]) -> None:
        is_new = place not in self.panels
        if is_new:
            self.panels[place] = self.build(place)
            self.panels[place].observe(lambda _: self._mirror(), "selection")
        self._place, panel = place, self.panels[place]
        for each in self.panels.values():
            set_visible(each, each is panel)
        if not is_new:
            with panel.showing_errors():
                panel.refresh()
        if what:
            panel.guarded(panel.visit)(**what)
            self.groups.reveal()
        # Last, because the page logs errors for parts that a visit closes while they are being drawn.
        self._pages.show(*self.panels.values())
        self.ws.work.refresh()
        self._mirror()
        self._update_summary()

    def _mirror(self) -> None:
        with DRAWING:
            self.selection = self.panel.selection
            self.status.look_at(self._place, self.selection)
            self._welcome.refresh(self._place == "runs" and not self.selection)
            self._show_work()


def _output(bundle: dict[str, Any], **settings: object) -> None:
    display(bundle, raw=True, **settings)  # type: ignore[no-untyped-call]
