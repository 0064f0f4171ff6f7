"""A case's recorded calls, from which tools that write answer in a dry run."""

from collections.abc import Sequence
from typing import Any, Final

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.core.trace import ToolCall
from orceval_nb.core.values import ABSENT, shown
from orceval_nb.targets.recordings import Recordings
from orceval_nb.views.blocks import Banner

from ..kit.cards import CardKind, Cards
from ..kit.controls import HStack, Html, Stack, set_visible
from ..kit.inputs import Input, OnChange, ValueInput
from ..kit.panel import Panel
from ..kit.rendering import render

_MOST_OFFERED: Final = 3


def _inputs(call: dict[str, Any], on_change: OnChange) -> dict[str, Input]:
    name, error = call.get("name", ""), call.get("error", "")
    return {
        "name": Input("Tool or activity", ipywidgets.Text(name), name, on_change, str.strip),
        "arguments": ValueInput(
            "Arguments",
            call.get("arguments", ABSENT),
            on_change,
            modes=("none", "json"),
            placeholder="Any arguments",
        ),
        "result": ValueInput("Its answer", call.get("result", ABSENT), on_change),
        "error": Input("Or the error that it raises", ipywidgets.Text(error), error, on_change, str.strip),
    }


def _call(_: object, held: dict[str, Any]) -> dict[str, Any]:
    if not held["name"]:
        raise Error("A recorded call needs the name of its tool.")
    if (held["result"] is ABSENT) == (not held["error"]):
        raise Error(f"Give the recorded call of {held['name']} either an answer or an error.")
    held["error"] = held["error"] or ABSENT
    return {name: value for name, value in held.items() if value is not ABSENT}


def _arguments(call: Any) -> str:
    return shown(call["arguments"], 90) if "arguments" in call else "any arguments"


def _summary(call: dict[str, Any]) -> str:
    answer = shown(call["result"], 90) if "result" in call else "no answer"
    return f"{_arguments(call)} → " + (f"raises {call['error']}" if call.get("error") else answer)


_CALL: Final = CardKind(_inputs, _call, lambda calls: calls[-1].get("name") or "New", _summary)


class RecordedCalls(Stack):
    """The `calls`, as cards. `missing`, which its owner places, offers to add each that is wanted."""

    def __init__(self, panel: Panel, calls: Sequence[ToolCall], on_change: OnChange) -> None:
        self._panel = panel
        self._offered: list[ToolCall] | None = None
        self.calls = Cards(panel, _CALL, calls, on_change, "Add a recorded call", {})
        self.missing = Stack(classes="oe-tight")
        super().__init__(
            render("editors.html", "section", "Recorded calls"),
            Html(
                "In a dry run, a tool that writes gives the answer that is recorded here.", classes="oe-label"
            ),
            self.calls,
            classes="oe-tight",
        )

    def want(self, refused: Sequence[ToolCall], expected: Sequence[ToolCall]) -> None:
        """Offer to record the calls that a run refused, and those that are expected with other arguments."""
        recordings = Recordings(card.last_read for card in self.calls.cards if card.last_read)
        begun = [card.last_read for card in self.calls.cards]
        wanted = [call for call in recordings.lacking(refused, expected) if call not in begun]
        if wanted != self._offered:
            self._offered = wanted
            self.missing.show(*map(self._offer, wanted[:_MOST_OFFERED]))
            set_visible(self.missing, wanted)

    def add(self, call: ToolCall) -> None:
        """Begin the recording of a call, from the answer that its tool gave to other arguments, if any."""
        alike = (card.last_read for card in self.calls.cards if card.last_read.get("name") == call["name"])
        answer = next(({"result": each["result"]} for each in alike if "result" in each), {})
        card = self.calls.add(
            {key: value for key, value in call.items() if key in ("name", "arguments")} | answer
        )
        if answer:
            card.inputs["result"].status.show("Copied from another call. Correct it for these arguments.")
        card.head.reveal(with_room=True)

    def _offer(self, call: ToolCall) -> HStack:
        text = f"A dry run cannot go past a call with {_arguments(call)}."
        banner = Html(Banner("warn", f"No answer is recorded for {call['name']}", text), classes="oe-grow")
        return HStack(banner, self._panel.button("Record its answer", lambda: self.add(call)))
