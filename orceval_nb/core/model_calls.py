"""The stored form of a row's model calls, which holds each message once however many calls repeat it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import structs

from orceval_nb.core.trace import ModelCall, Usage
from orceval_nb.core.values import Json, encode

MISSED = "a model was called by a client that is not seen"
_USUAL_ADVICE = (
    "Call it over HTTP, from this process. If the row only ran another process, and that calls no model, "
    "begin the function with oe.trust_subprocesses()."
)


def missed_call(advice: str, usage: Usage) -> ModelCall:
    """Stands for calls that a step was noticed to make, and that could not be read."""
    return ModelCall(usage=usage, error=f"{MISSED}. {advice}" if advice else MISSED)


def advice_on(call: ModelCall) -> str | None:
    """How to bring a missed call into sight, or None for a call that was seen."""
    if not (call.error and call.error.startswith(MISSED)):
        return None
    return call.error.removeprefix(MISSED).removeprefix(". ") or _USUAL_ADVICE


def all_missed(calls: Sequence[ModelCall]) -> bool:
    """Whether a model was called, but never in sight."""
    return bool(calls) and all(map(advice_on, calls))


def compacted(calls: Iterable[ModelCall]) -> list[ModelCall]:
    """The calls, each with only the messages that no earlier one has, and the `spans` that restore it."""
    positions: dict[tuple[bytes, int], int] = {}
    short = []
    for call in calls:
        added: list[Json] = []
        spans: list[tuple[int, int]] = []
        times: Counter[bytes] = Counter()
        for message in call.messages or ():
            # A message that a chat repeats is stored again, or it would split every later call's span.
            times[text := encode(message)] += 1
            if (key := (text, times[text])) not in positions:
                positions[key] = len(positions)
                added.append(message)
            position = positions[key]
            start = spans.pop()[0] if spans and spans[-1][1] == position else position
            spans.append((start, position + 1))
        short.append(call if call.messages is None else structs.replace(call, messages=added, spans=spans))
    return short


def expanded(calls: Iterable[ModelCall]) -> list[ModelCall]:
    """The calls that `compacted` was given."""
    known: list[Json] = []
    whole = []
    for call in calls:
        if call.spans is not None:
            known += call.messages or ()
            messages = [message for start, stop in call.spans for message in known[start:stop]]
            call = structs.replace(call, messages=messages, spans=None)
        whole.append(call)
    return whole


def reused_usd(calls: Iterable[ModelCall]) -> float:
    """The part of the calls' known cost that was paid for earlier."""
    return sum(call.cost_usd or 0 for call in calls if call.reused)


def without_messages(calls: Iterable[ModelCall]) -> list[ModelCall]:
    """The calls with their figures, but not what was said."""
    return [structs.replace(call, messages=None, reply=None, spans=None, replay=None) for call in calls]
