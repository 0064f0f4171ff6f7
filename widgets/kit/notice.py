"""The top of a panel, where its messages, errors and questions go."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

from markupsafe import Markup

from orceval_nb.core import secrets
from orceval_nb.core.errors import Error, describe
from orceval_nb.core.spelling import plainly
from orceval_nb.core.values import clip

from .clickable import Clickable
from .rendering import render

Action = Callable[[], object]

_LONGEST: Final = 2000


class WayOn(NamedTuple):
    """A button under a message."""

    label: str
    action: Action


class Obstacle(Error):
    """An error that is shown with a button, as in `raise Obstacle("No model.", WayOn("Choose one", ...))`."""

    def __init__(self, message: str, way_on: WayOn) -> None:
        super().__init__(message)
        self.way_on = way_on


@contextlib.contextmanager
def offering(label: str, action: Action, when: type[Error] = Error) -> Iterator[None]:
    """Give a button to an error of the API that is raised inside, even in `Panel.start`'s work."""
    try:
        yield
    except when as fault:
        raise Obstacle(str(fault), WayOn(label, action)) from fault


def message_of(fault: BaseException) -> str:
    """An error as a screen shows it: without keys, and if it is ours, without Python."""
    text = secrets.scrub(describe(fault))
    return clip(plainly(text) if isinstance(fault, Error) else text, _LONGEST)


class Notice(Clickable):
    """One message or question at a time. Each has a number, so that a late yes approves no later one.

    `on_answer` is told whether the user pressed its button or dismissed it. `error` is what it shows, if
    that is an error.
    """

    def __init__(self, on_answer: Callable[[bool], object]) -> None:
        super().__init__(self._answered, "oe-notice")
        self.error: str | None = None
        self.action: Action | None = None
        self.is_progress = False
        self._on_answer, self._number = on_answer, 0
        self._posted = self._remark = Markup()
        self._showing = threading.Lock()

    def clear(self) -> None:
        """Take the message away. A question lapses."""
        self._post(None)

    def tell(self, status: str, title: str, text: str = "", way_on: WayOn | None = None) -> None:
        """Show a message."""
        self._post("notice", status, title, text, way_on and way_on.label, action=way_on and way_on.action)

    def fail(self, fault: Exception, way_on: WayOn | None = None) -> None:
        """Show an error."""
        title = "That did not work" if isinstance(fault, Error) else "Unexpected error"
        message = message_of(fault)
        self.tell("bad", title, message, fault.way_on if isinstance(fault, Obstacle) else way_on)
        self.error = message

    def ask(self, title: str, text: str, items: Sequence[object], yes: WayOn) -> None:
        """Show a question."""
        self._post("question", title, text, items, yes.label, action=yes.action)

    def progress(self, label: str) -> None:
        """Show that work is going on."""
        self._post("progress", label)
        self.is_progress = True

    def remark(self, text: str = "", *, is_progress: bool = False) -> None:
        """Add a line above the message, which stays as it is. With no text, take the line away."""
        self._remark = (
            render("controls.html", "working" if is_progress else "remark", text) if text else Markup()
        )
        self._draw(reveal=bool(text))

    def _post(self, macro: str | None, *values: object, action: Action | None = None) -> None:
        self._number += 1
        self.error, self.action, self.is_progress = None, action, False
        self._posted = render("controls.html", macro, self._number, *values) if macro else Markup()
        self._draw(reveal=bool(macro))

    def _draw(self, *, reveal: bool) -> None:
        with self._showing:  # A Stop writes here without waiting for its turn to draw.
            self.show(self._remark + self._posted)
        if reveal:
            self.reveal()

    def _answered(self, key: str) -> None:
        if key in (f"yes {self._number}", f"no {self._number}"):
            self._on_answer(key.startswith("yes"))
        else:
            self.remark()
