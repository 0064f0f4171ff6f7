"""What every panel has: a place for errors and questions, work off the kernel's thread, and a selection."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Final, Literal, ParamSpec, Self, TypeVar

import ipywidgets
import traitlets

from orceval_nb.core.errors import Damaged, Outdated, not_found
from orceval_nb.views.markup import ROOT_CLASSES

from .controls import Stack, Widget, set_visible, visible_within
from .notice import Action, Notice, WayOn
from .relay import DRAWING as DRAWING
from .relay import STOP, Relay
from .removed import removed

if TYPE_CHECKING:
    from orceval_nb.workspace import Workspace

P = ParamSpec("P")
T = TypeVar("T")
PanelT = TypeVar("PanelT", bound="Panel")

PLACES: Final = {
    "runs": ("Runs", "RunsPanel"),
    "launch": ("Launch", "LaunchPanel"),
    "batch": ("Run all", "BatchPanel"),
    "datasets": ("Datasets", "DatasetsPanel"),
    "evaluators": ("Evaluators", "EvaluatorsPanel"),
    "executions": ("Executions", "ExecutionsPanel"),
    "studies": ("Studies", "StudiesPanel"),
    "gates": ("Gates", "GatesPanel"),
    "assistant": ("Assistant", "AssistantPanel"),
}
"""Where a panel can send its user: each place's title and class."""

LIVE_WARNING: Final = "Tools that write will really run, for every row. That cannot be undone."

_TICK_SECONDS: Final = 0.5


class Panel(Stack):
    """A part of the workbench, which works alone or inside the dashboard.

    `selection` is what is open in it, such as {"run": ..., "case_id": ...}. `error` is the message that it
    shows, if any, and `text` is all that can be read in it.
    """

    selection: "traitlets.Dict[str, Any]" = traitlets.Dict()

    def __init__(self, ws: "Workspace") -> None:
        self.ws = ws
        self.parent: Panel | None = None
        self.notice = Notice(self.answer)
        self.relay = Relay(self.notice)
        self.body = Stack()
        self._detour = Stack()
        self._work_label: str | None = None
        self._reads: list[Action] = []
        self._stops: list[Action] = []
        self._ask_again: WayOn | None = None
        self._followed: set[Callable[[], bool]] = set()
        self._closed = threading.Event()
        super().__init__(self.relay, self.notice, self.body, self._detour, classes=" ".join(ROOT_CLASSES))
        self.relay.serve(self)
        set_visible(self._detour, False)

    def __repr__(self) -> str:
        return f"{type(self).__name__}: run this cell in JupyterLab to use it."

    @property
    def error(self) -> str | None:
        """The error that it shows, if any."""
        return self.notice.error

    @property
    def busy(self) -> bool:
        """Whether work that `start` began is going on."""
        return self._work_label is not None or bool(self._reads)

    def back_to_list(self) -> None:
        """Close what is open, and list what there is. It must take what is gone out of `selection`.

        A panel that defines this has it called, with a message, once the dataset, evaluator, run, baseline
        or study in its `selection` has been removed elsewhere. That covers the panels that it adopted.
        """

    def refresh(self) -> None:
        """Read the workspace again. What was typed is kept."""

    def visit(self, **what: Any) -> None:
        """Bring something into view, such as a run or a dataset's case."""

    def select(self, **what: Any) -> None:
        """Set `selection`, leaving out what is None."""
        self.selection = {name: value for name, value in what.items() if value is not None}

    def adopt(self, child: PanelT) -> PanelT:
        """Make a panel part of this one, so that its `go` leads where this one's does."""
        child.parent = self
        return child

    def go(self, place: str, **what: Any) -> None:
        """Open something in another panel: in the dashboard if there is one, and else here."""
        if self.parent is not None:
            self.parent.go(place, **what)
            return
        panel = self.build(place)
        panel.guarded(panel.visit)(**what)
        self.cover(panel)

    def cover(self, panel: "Panel") -> None:
        """Show another panel in place of this one, until Back is pressed."""
        self._detour.show(self.button("← Back", self._come_back, "quiet"), panel)
        set_visible(self._detour, True)
        set_visible(self.body, False)

    def build(self, place: str) -> "Panel":
        """A new panel for one of `PLACES`."""
        if place not in PLACES:
            raise not_found("The workbench", "panel", place, PLACES)
        panel: Panel = getattr(sys.modules["orceval_nb.widgets"], PLACES[place][1])(self.ws)
        return self.adopt(panel)

    def _come_back(self) -> None:
        self._detour.show()
        set_visible(self._detour, False)
        set_visible(self.body, True)
        self.refresh()

    def tell(self, status: str, title: str, text: str = "", way_on: WayOn | None = None) -> None:
        """Show a message at the top, until the next action. `status` is good, bad, warn or info."""
        self.notice.tell(status, title, text, way_on)

    def confirm(
        self, title: str, text: str, label: str, action: Action, items: Sequence[object] = ()
    ) -> None:
        """Ask first, listing any `items`. `action` is called, once, if the user presses `label`."""
        self._ask_again = None
        self.notice.ask(title, text, items, WayOn(label, action))

    def confirm_plan(
        self,
        title: str,
        plan: Callable[[], T],
        items: Callable[[T], Sequence[object]],
        action: Callable[[T], object],
        *,
        text: str = LIVE_WARNING,
        label: str = "Yes, run live",
    ) -> None:
        """Ask before anything live or paid: list the `items` of `plan()`, and give `action` that very plan.

        The API call in `action` raises `Outdated` if the plan no longer holds, and the user can look again.
        """

        def ask() -> None:
            listed = plan()
            self.confirm(title, text, label, lambda: action(listed), items(listed))
            self._ask_again = WayOn("Look again", ask)

        ask()

    def confirm_if_live(self, live: bool, what: str, action: Action, items: Sequence[object] = ()) -> None:
        """Call an action that runs `what`: at once if it is dry, and once the user agrees if it is live."""
        if live:
            self.confirm(f"Run {what} live?", LIVE_WARNING, "Yes, run live", action, items)
        else:
            action()

    def answer(self, yes: bool) -> None:
        """Answer the question that is being asked, take a message's way on, or dismiss it."""
        with DRAWING:
            action = self.notice.action
            self.notice.clear()
            if yes and action:
                self.guarded(action)()

    @contextlib.contextmanager
    def showing_errors(self) -> Iterator[None]:
        """Show what is raised inside, which would otherwise be lost in the kernel's log."""
        try:
            yield
        except Exception as fault:
            self._show_fault(fault)
        else:
            self._leave_removed()

    def _show_fault(self, fault: Exception) -> None:
        with DRAWING:
            if not self._leave_removed():
                way_on = self._ask_again if isinstance(fault, Outdated) else None
                if isinstance(fault, Damaged):
                    way_on = WayOn("Find the damaged runs", lambda: self.go("runs", damaged=True))
                self.notice.fail(fault, way_on)

    def _leave_removed(self) -> bool:
        if type(self).back_to_list is Panel.back_to_list:
            return self.parent is not None and self.parent._leave_removed()
        with DRAWING:
            if (gone := removed(self.ws, self.selection)) is not None:
                self.selection = {}
                self.back_to_list()
                self.tell("info", f"{gone} is no longer here", "It was deleted or renamed elsewhere.")
        return gone is not None

    def guarded(self, action: Callable[P, object]) -> Callable[P, None]:
        """A callback that clears the last message or question, and shows any error of its own."""

        def call(*values: P.args, **named: P.kwargs) -> None:
            with DRAWING, self.showing_errors():
                if not self._stops:
                    self.notice.remark()
                if not self.notice.is_progress:
                    self.notice.clear()
                if not self._leave_removed():
                    action(*values, **named)

        return call

    def button(
        self,
        label: str,
        action: Callable[[], object],
        kind: Literal["plain", "primary", "danger", "quiet"] = "plain",
        tooltip: str = "",
    ) -> Widget:
        """A button whose action is guarded. A double click counts as one, but on a quiet button."""
        made = ipywidgets.Button(description=label, tooltip=tooltip, _dom_classes=[f"oe-{kind}"])
        made.on_click(lambda _: self.guarded(action)())
        return made

    def stop_button(self, label: str, stop: Action, then: Action | None = None) -> Widget:
        """A button that calls `self.stop(stop, then)`, ahead of waiting clicks and a running cell."""
        made = ipywidgets.Button(description=label, _dom_classes=["oe-plain", STOP])
        made.on_click(lambda _: self.stop(stop, then))
        return made

    def stop(self, stop: Action, then: Action | None = None) -> None:
        """Call `stop`, such as `run.cancel`, at once, whatever else is going on. It must draw nothing.

        `then` draws afterwards, and is `refresh` by default.
        """

        def finish() -> None:
            self._work_then_draw(stop, lambda _: (then or self.refresh)(), self.notice.remark)
            self._stops.remove(stop)

        self._stops.append(stop)
        self.notice.remark("Stopping", is_progress=True)
        threading.Thread(target=finish, daemon=True).start()

    def watch(self, control: Widget, action: Callable[[], object]) -> Widget:
        """Call `action`, guarded, whenever an input's value changes. The input is returned."""
        control.observe(lambda _: self.guarded(action)(), "value")
        return control

    def start(self, label: str, work: Callable[[], T], then: Callable[[T], object] | None = None) -> None:
        """Do slow work on a thread, with `label` shown meanwhile, and give `then` its result.

        Read the inputs first, not in `work`. One labelled work goes on at a time, and the user is told of
        another that is refused. Work with no label only reads: it holds up no click, and the latest waits
        for the one before.
        """
        with DRAWING:
            if not label:
                self._reads[1:] = [lambda: self._work_then_draw(work, then, self._next_read)]
                if len(self._reads) == 1:
                    threading.Thread(target=self._reads[0], daemon=True).start()
            elif self._work_label is None:
                self._work_label = label
                self.notice.progress(label)
                self.add_class("oe-busy")
                threading.Thread(
                    target=self._work_then_draw, args=(work, then, self._end_work), daemon=True
                ).start()
            else:
                self.notice.remark(
                    f"Your click did nothing: the one before was still {self._work_label.lower()}."
                )

    def _next_read(self) -> None:
        del self._reads[0]
        if self._reads:
            threading.Thread(target=self._reads[0], daemon=True).start()

    def _end_work(self) -> None:
        self._work_label = None
        self.remove_class("oe-busy")
        if self.notice.is_progress:
            self.notice.clear()

    def _work_then_draw(
        self, work: Callable[[], T], then: Callable[[T], object] | None, tidy: Action
    ) -> None:
        results = []
        try:
            results.append(work())
        except Exception as fault:
            self._show_fault(fault)
        finally:
            with DRAWING, self.showing_errors():
                tidy()
                if results and then and not self._closed.is_set():
                    then(results[0])

    def follow(self, update: Callable[[], bool]) -> None:
        """Call `update` twice a second, on a thread, until it returns False or the panel closes."""

        def tick() -> None:
            going = True
            while going and not self._closed.wait(_TICK_SECONDS):
                with DRAWING:
                    going = False
                    with self.showing_errors():
                        going = update()
                    if not going:
                        self._followed.remove(update)

        with DRAWING:
            if update not in self._followed:
                self._followed.add(update)
                threading.Thread(target=tick, daemon=True).start()

    def wait(self) -> Self:
        """Wait until this panel and those inside it have finished their work and show its end."""
        while self._is_at_work():
            time.sleep(0.02)
        return self

    def _is_at_work(self) -> bool:
        with DRAWING:
            return any(
                each.busy or each._followed or each._stops or each.relay.is_behind
                for each in visible_within(self)
                if isinstance(each, Panel) and not each._closed.is_set()
            )

    def press(self, label: str, *, wait: bool = True) -> Self:
        """Click the first visible, enabled button of that label, and wait for what it starts."""
        buttons = [each for each in visible_within(self) if isinstance(each, ipywidgets.Button)]
        enabled = {each.description: each for each in reversed(buttons) if not each.disabled}
        if label not in enabled:
            raise not_found("The panel", "button", label, enabled)
        enabled[label].click()
        return self.wait() if wait else self

    @property
    def text(self) -> str:
        """All that can be read in the panel now, but for its buttons and inputs."""
        shown = (each for each in visible_within(self) if not isinstance(each, Panel))
        return " ".join(filter(None, (getattr(each, "text", "") for each in shown)))

    def close(self) -> None:
        """Stop updating, and let go of every widget. Runs that were started here go on."""
        self._closed.set()
        super().close()
