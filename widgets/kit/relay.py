"""The one channel by which a panel hears of edits and clicks, in the order in which the user made them."""

import contextvars
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Final

import anywidget
import traitlets
from ipywidgets.comm import get_comm_manager

from orceval_nb.views.markup import asset

from .clickable import Clickable
from .controls import Widget, visible_within, within
from .notice import Notice
from .rendering import static

DRAWING: Final = threading.RLock()
"""Held by whatever changes a panel: clicks, progress and finished work come on different threads."""

STOP: Final = "oe-stop"
"""The class of a button that the page sends past the relay, and past a running cell."""

UPLOADING: Final = "oe-uploading"
"""The class of a widget that has only a part of its file. No primary button works while one is in sight."""

_IN_ORDER: Final = ThreadPoolExecutor(1, "orceval-clicks")
_PATIENCE_SECONDS: Final = 1
_CLICKS: Final = {"event", "key", "point", "question"}


class Relay(anywidget.AnyWidget):
    """A panel's first child. It brings the stylesheet, and carries the messages of all that the panel holds.

    So any input and any button in a panel act on what was on screen, with nothing to opt in to.
    """

    _esm = static("theme.js") + static("relay.js")
    _css = asset("theme.css") + static("controls.css") + static("panels.css")
    panel = traitlets.Unicode().tag(sync=True)
    lost = traitlets.Int().tag(sync=True)
    """How many edits came too late for their input. A click that was made in ignorance of one is refused."""

    def __init__(self, notice: Notice) -> None:
        super().__init__(_dom_classes=["oe-hidden"])
        self._notice = notice
        self._root: Widget = None
        self._latest: Future[None] | None = None
        self._last_click: object = None
        self.on_msg(lambda _, message, buffers: self.receive(message, buffers))
        get_comm_manager().register_target("orceval.stop", _pass_on_stop)

    def serve(self, panel: Widget) -> None:
        """Carry the messages of this panel."""
        self._root, self.panel = panel, panel.model_id

    @property
    def is_behind(self) -> bool:
        """Whether a message has yet to be dealt with."""
        return self._latest is not None and not self._latest.done()

    def receive(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        """Deal with a message after those before it."""
        was_behind = self.is_behind
        # The context tells the page which of its messages an echo answers.
        self._latest = _IN_ORDER.submit(contextvars.copy_context().run, self._deliver, message, buffers)
        # A cell that is run next should see what a click did, but the kernel must stay free to hear a Stop.
        wait([self._latest], 0 if was_behind else _PATIENCE_SECONDS)

    def _find(self, model_id: str) -> Widget:
        return next((each for each in within(self._root) if each.comm and each.model_id == model_id), None)

    def _deliver(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        with DRAWING:
            try:
                if message["method"] == "update":
                    self._edit(message)
                else:
                    self._pass_on(message, buffers)
            except Exception as fault:
                self._notice.fail(fault)

    def _edit(self, message: dict[str, Any]) -> None:
        widget, state, labels = self._find(message["to"]), message["state"], message.get("labels")
        self._last_click = None
        if widget is None or not set(labels or ()) <= set(getattr(widget, "_options_labels", ())):
            self.lost += 1
            self._notice.remark("The page changed before your last edit arrived. Check it, and go on.")
            if widget is not None:
                widget.send_state("index")
            return
        if labels:
            state = state | {"index": _place_of(labels, state["index"], widget._options_labels)}
        widget.set_state(state)

    def _pass_on(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        widget, content = self._find(message["to"]), message["content"]
        if _CLICKS & content.keys():
            click = (message["to"], content)
            if message["lost"] != self.lost or not self._is_offered(widget, content):
                if click != self._last_click:  # Else it is a double click, and the first was taken.
                    self._notice.remark("The page changed before your click arrived, so it did nothing.")
                return
            if "oe-primary" in widget._dom_classes and self._is_uploading():
                self._notice.remark("Your click did nothing: the file was still being uploaded.")
                return
            self._last_click = click
            self._notice.remark()
        if widget is not None:
            widget._handle_custom_msg(content, buffers)

    def _is_uploading(self) -> bool:
        return any(UPLOADING in each._dom_classes for each in visible_within(self._root))

    def _is_offered(self, widget: Widget, content: dict[str, Any]) -> bool:
        if widget not in visible_within(self._root) or getattr(widget, "disabled", False):
            return False
        return not isinstance(widget, Clickable) or widget.offers(content["key"])


def _pass_on_stop(_: object, message: dict[str, Any]) -> None:
    """Hand a Stop to its widget. It opens a comm of its own on a subshell, which no cell holds up."""
    if to := get_comm_manager().get_comm(message["content"]["data"]["to"]):
        to.handle_msg(message)


def _place_of(labels: list[str], index: int | list[int], options: tuple[str, ...]) -> int | list[int]:
    """Where the chosen labels are now. Two options may share a label, so the old place comes first."""
    before = index if isinstance(index, list) else [index]
    places = [
        place if options[place : place + 1] == (label,) else options.index(label)
        for place, label in zip(before, labels, strict=True)
    ]
    return places if isinstance(index, list) else places[0]
