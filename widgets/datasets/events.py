"""The signals and updates that a case sends to its workflow."""

from collections.abc import Sequence
from typing import Any, Final

import ipywidgets

from orceval_nb.core.errors import Error
from orceval_nb.core.events import FLAGS, Event, is_flagged, kind_and_name
from orceval_nb.core.values import ABSENT, shown

from ..kit.cards import CardKind, Cards
from ..kit.inputs import Input, OnChange, ValueInput, choice
from ..kit.panel import Panel

_KINDS: Final = {
    "Signal": ("signal", False),
    "Signal that only sets state": ("signal", True),
    "Update": ("update", False),
    "Update that should be rejected": ("update", True),
}


def _inputs(event: Event, on_change: OnChange) -> dict[str, Input]:
    kind, name = kind_and_name(event)
    return {
        "kind": choice("Sent as", _KINDS, (kind, is_flagged(event)), on_change),
        "name": Input("Its name", ipywidgets.Text(name, placeholder="approve"), name, on_change, str.strip),
        "args": ValueInput(
            "Its arguments",
            event.get("args", ABSENT),
            on_change,
            modes=("none", "json"),
            placeholder='A list, such as [true, "Ana"]',
        ),
    }


def _event(_: object, held: dict[str, Any]) -> dict[str, Any]:
    (kind, flag), args = held["kind"], held["args"]
    if not held["name"]:
        raise Error(f"Give the {kind} the name of its handler in the workflow.")
    if args is not ABSENT and not isinstance(args, list):
        raise Error(f"The arguments of {held['name']} are a list, even if there is one: [{shown(args, 40)}].")
    return (
        {kind: held["name"]}
        | ({} if args is ABSENT else {"args": args})
        | ({FLAGS[kind]: True} if flag else {})
    )


def _summary(event: Event) -> str:
    arguments = ", ".join(shown(each, 60) for each in event.get("args", []))
    return f"{kind_and_name(event)[1]}({arguments})" + ", rejected" * event.get("fails", False)


_EVENT: Final = CardKind(_inputs, _event, lambda events: kind_and_name(events[-1])[0], _summary)


def event_cards(panel: Panel, events: Sequence[Event], on_change: OnChange) -> Cards:
    """A card for each event, in the order in which they are sent."""
    return Cards(panel, _EVENT, events, on_change, "Add a signal or update", {"signal": ""})
