"""Corrects the trace of a history by the calls that its worker reserved."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import structs

from orceval_nb.core.trace import StepTrace, Trace, Usage
from orceval_nb.temporal.reserving import RemoteCall, Spending
from orceval_nb.temporal.workflows.seen import with_wait

# A shorter wait does not excuse an activity that ran out of time.
_SHARE_OF_TIMEOUT = 0.05


def with_spending(trace: Trace, spending: Spending) -> Trace:
    """The trace with what its calls really cost, and with no result that a wait for money may have shaped."""
    if billed := [call for call in spending.calls if call.usage]:
        lost = {step.name for step in trace.steps if step.is_partial} - {call.step for call in spending.calls}
        trace = _with_cost(trace, billed, is_partial=bool(lost))
    trace = with_wait(trace, spending.waited) if spending.waited else trace
    for step in timed_out(trace):
        waited_ms = max((call.waited * 1000 for call in spending.calls if call.step == step.name), default=0)
        if waited_ms > _SHARE_OF_TIMEOUT * (step.duration_ms or math.inf):
            error = (
                f"Activity {step.name!r} timed out, and its model call had waited for money. "
                "Raise budget_usd or lower max_tokens, so that more calls go at once."
            )
            return structs.replace(trace, status="failed", error=error, outage="temporal")
    return trace


def timed_out(trace: Trace) -> list[StepTrace]:
    """The activities whose time ran out. Temporal counts their waits for the ledger."""
    return [step for step in trace.steps if step.kind == "activity" and step.status == "timed_out"]


def _with_cost(trace: Trace, calls: Sequence[RemoteCall], *, is_partial: bool) -> Trace:
    """A result tells nothing of a failed attempt, and may leave out a call, or the tokens that were cached.

    A cost that no result reports stays unknown, since another worker may have added to it.
    """
    if not trace.usage:
        return trace
    parts = [*(call.usage for call in calls), *(step.known_usage for step in _not_reserved(trace, calls))]
    usage = Usage() if is_partial else Usage.total(parts)
    known = sum(part.cost_usd or 0 for part in parts if part)
    # A workflow's own total does not say whose calls it adds up.
    is_total_only = not any(step.known_usage for step in trace.steps if _is_activity(step))
    if is_total_only and (trace.cost_usd or trace.known_cost_usd or 0) > known:
        return trace
    is_whole = usage is not None and usage.cost_usd is not None
    return structs.replace(trace, usage=usage, known_cost_usd=None if is_whole else known or None)


def _not_reserved(trace: Trace, calls: Sequence[RemoteCall]) -> Iterator[StepTrace]:
    """The steps that report a usage for which no call accounts. Among namesakes, those are the dearest."""
    left = Counter({call.activity: call.step for call in calls}.values())
    reserving = [step.id for step in trace.steps if step.name in left]
    costs = ((step.known_usage.cost_usd or 0, step) for step in trace.steps if step.known_usage)
    for _, step in sorted(costs, key=lambda pair: pair[0]):
        if _is_activity(step):
            left[step.name] -= 1
            if left[step.name] < 0:
                yield step
        elif step.kind == "child_workflow" and not any(id.startswith(f"{step.id}/") for id in reserving):
            yield step


def _is_activity(step: StepTrace) -> bool:
    return step.kind.endswith("activity")
