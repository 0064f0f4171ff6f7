"""The signals and updates that a case sends to its workflow."""

from collections.abc import Sequence
from typing import Final, TypedDict

from orceval_nb.core.errors import Error, listed
from orceval_nb.core.values import Json, fingerprint, shown, to_json

FLAGS: Final = {"signal": "quiet", "update": "fails"}
"""The one optional setting of each kind."""

_FORM: Final = 'Write {"signal": "name", "args": [...]} or {"update": "name", "args": [...]}.'


class Event(TypedDict, total=False):
    """One message to a running workflow. It names a signal or an update, and never both."""

    signal: str
    update: str
    args: list[Json]
    fails: bool
    """Whether the workflow should reject or fail this update."""
    quiet: bool
    """Whether this signal only sets state, so that no history can show that its handler ran."""


def as_events(given: object) -> list[Event]:
    """A checked JSON copy of a list of events."""
    events = to_json(given, "A case's events")
    if not isinstance(events, list):
        raise Error(f"A case's events are a list, not {shown(events, 80)}. {_FORM}")
    for number, event in enumerate(events, 1):
        if fault := _fault(event):
            raise Error(f"Event {number}, {shown(event, 80)}, {fault}. {_FORM}")
    return events


def _fault(event: Json) -> str | None:
    if not isinstance(event, dict) or ("signal" in event) == ("update" in event):
        return "must name one signal or one update"
    kind = "signal" if "signal" in event else "update"
    flag = FLAGS[kind]
    if unknown := event.keys() - {kind, "args", flag}:
        return f"cannot have {listed(sorted(unknown))}"
    if not isinstance(event[kind], str) or not event[kind].strip():
        return f"needs the {kind}'s name as text"
    if not isinstance(event.get("args", []), list):
        return "needs its args in a list, even if there is one"
    return None if isinstance(event.get(flag, False), bool) else f"needs true or false for {flag}"


def kind_and_name(event: Event) -> tuple[str, str]:
    """Whether it is a signal or an update, and its handler's name."""
    return ("signal", event["signal"]) if "signal" in event else ("update", event["update"])


def is_flagged(event: Event) -> bool:
    """Whether it is a quiet signal, or an update that should fail."""
    return event.get("quiet", False) or event.get("fails", False)


def input_fingerprint(input: Json, events: Sequence[Event]) -> str:
    """A hash of all that a target is sent. With no events it is that of the input."""
    if not events:
        return fingerprint(input)
    sent = [[*kind_and_name(event), event.get("args", []), is_flagged(event)] for event in events]
    return fingerprint({"orceval input": input, "orceval events": sent})
