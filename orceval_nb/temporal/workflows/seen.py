"""The model calls of the activities that run in this process, added to the trace of their history."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import structs
from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from orceval_nb import llm
from orceval_nb.capture.patching import Recording
from orceval_nb.capture.recorder import Recorder, SeenCalls
from orceval_nb.core.chat import TURN
from orceval_nb.core.model_calls import all_missed
from orceval_nb.core.trace import ModelCall, StepTrace, ToolCall, Trace, Usage
from orceval_nb.llm.paying import payers
from orceval_nb.temporal.history.events import HistoryCall
from orceval_nb.temporal.history.model_results import requested_calls
from orceval_nb.temporal.history.tracing import known_part


class ActivityRecorders(Interceptor):
    """Gives each attempt at an activity a recorder, and keeps it until its execution's trace is made."""

    def __init__(self, prices: llm.Prices) -> None:
        self._prices = prices
        self._attempts: dict[str, dict[tuple[str, str, str], list[Recorder]]] = defaultdict(dict)
        """By workflow id, and then by activity name, run and activity id, in the order of their starts."""

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _RecordedActivity(next, self)

    def begin(self) -> Recorder:
        """The recorder of the attempt that is starting."""
        info, recorder = activity.info(), llm.recorder(self._prices)
        key = (info.activity_type, str(info.workflow_run_id), info.activity_id)
        self._attempts[str(info.workflow_id)].setdefault(key, []).append(recorder)
        return recorder

    def added_to(self, trace: Trace, workflow: HistoryCall, workflow_id: str) -> Trace:
        """The trace with what was seen. That replaces what results report of the same calls."""
        found = list(self._seen(workflow, workflow_id))
        watched = {call.name for call, attempts in found if any(each.model_calls for each in attempts)}
        if not watched:
            return trace
        unwatched = {step.name for step in trace.steps if step.known_usage} - watched
        steps: list[StepTrace] = []
        model_calls: list[ModelCall] = []
        tool_calls = None if trace.tool_calls is None else list(trace.tool_calls)
        made = Counter(call["name"] for call in tool_calls or () if "answered_by" in call)
        passes: Counter[str] = Counter()
        for step, (call, attempts) in zip(trace.steps, found, strict=True):
            calls = [each for attempt in attempts for each in attempt.model_calls]
            model_calls += [
                structs.replace(each, step=step.name, step_id=step.id, started_ms=step.started_ms)
                for each in calls
            ]
            duration_ms = step.duration_ms and step.duration_ms + sum(each.reused_ms for each in attempts)
            is_whole = bool(attempts) and step.name not in unwatched
            steps.append(structs.replace(_with_usage(step, calls, is_whole), duration_ms=duration_ms))
            passes[step.id] += 1
            if (returned := requested_calls(call.result, call.arguments)) is not None:
                attempts = _beside_reply(attempts, returned)
            if tool_calls is None or any(attempt.tool_calls is None for attempt in attempts):
                tool_calls = None
                continue
            asked = [each for attempt in attempts for each in attempt.tool_calls or ()]
            places = [at for at, each in enumerate(tool_calls) if each.get("step_id") == step.id]
            own = [at for at in places if tool_calls[at]["name"] == step.name][passes[step.id] - 1 :]
            after = own[0] + 1 if own else len(tool_calls)
            if asked and returned is not None:  # It is no tool, and what it returned came last.
                earlier = passes.keys() - {step.id}
                after = sum(1 for each in tool_calls if each.get("step_id") in earlier)
            tool_calls[after:after] = [each | {"step_id": step.id} for each in _not_among(asked, made)]
        # What a workflow's result reports is a total of its activities' calls.
        calling = {call.step_id or "" for call in model_calls}
        steps = [
            structs.replace(step, usage=None) if any(id.startswith(f"{step.id}/") for id in calling) else step
            for step in steps
        ]
        usage = Usage.total(step.usage for step in steps)
        if payer := payers.get(workflow_id):
            trace = with_wait(trace, payer.waits.seconds)
        if trace.latency_ms:
            reused_ms = sum(each.reused_ms for _, attempts in found for each in attempts)
            trace = structs.replace(trace, latency_ms=trace.latency_ms + reused_ms)
        trace = structs.replace(trace, usage=usage, known_cost_usd=known_part(steps))
        return structs.replace(trace, steps=tuple(steps), model_calls=model_calls, tool_calls=tool_calls)

    def _seen(self, workflow: HistoryCall, workflow_id: str) -> Iterator[tuple[HistoryCall, list[SeenCalls]]]:
        """Each call of a workflow and its children, in the order of the steps, with what its attempts saw."""
        by_name: dict[str, list[list[Recorder]]] = defaultdict(list)
        for (name, _, _), recorders in self._attempts.pop(workflow_id, {}).items():
            by_name[name].append(recorders)
        # A turn only groups the workflow's own calls.
        turns = ([call, *call.calls] if call.kind == TURN else [call] for call in workflow.calls)
        for call in itertools.chain.from_iterable(turns):
            held = call.guard_record is not None and call.guard_record.answered_by != "tool"
            ran = call.kind.endswith("activity") and not held and by_name[call.name]
            yield call, [recorder.close() for recorder in by_name[call.name].pop(0)] if ran else []
            if call.kind != TURN:
                yield from self._seen(call, call.workflow_id or "")


def with_wait(trace: Trace, seconds: float) -> Trace:
    """The trace with some of its latency counted as waiting, which its history cannot tell from work."""
    if not trace.latency_ms:
        return trace
    waited_ms = min(seconds * 1000, trace.latency_ms)
    return structs.replace(
        trace, latency_ms=trace.latency_ms - waited_ms, wait_ms=(trace.wait_ms or 0) + waited_ms
    )


def _with_usage(step: StepTrace, calls: list[ModelCall], is_whole: bool) -> StepTrace:
    usage = _usage(step.known_usage, calls)
    if step.is_partial and not is_whole:
        return structs.replace(step, last_usage=usage)
    return structs.replace(step, usage=usage, is_partial=False, last_usage=None)


def _usage(reported: Usage | None, calls: list[ModelCall]) -> Usage | None:
    used = [call.usage for call in calls if call.usage]
    # A result may name the model as its price is listed, or count the tokens of a local one.
    if reported and len(used) == 1 and None in (used[0].cost_usd, used[0].total_tokens):
        return reported
    return Usage.total(used) or reported


def _beside_reply(attempts: list[SeenCalls], returned: list[ToolCall]) -> list[SeenCalls]:
    """What an activity did besides get the reply that is its result, whose calls the trace has already."""
    others = []
    for seen in attempts:
        if len(seen.model_calls) > 1 or all_missed(seen.model_calls) or (seen.tool_calls and not returned):
            asked = None if seen.tool_calls is None else list(seen.tool_calls)
            for call in reversed(returned):
                if asked and asked[-1]["name"] == call["name"]:
                    asked.pop()
            others.append(seen._replace(tool_calls=asked))
    return others


def _not_among(asked: list[ToolCall], made: Counter[str]) -> Iterator[ToolCall]:
    """The calls that no activity went on to make. Those that one did are in the trace already."""
    for call in asked:
        if "answered_by" not in call and made[call["name"]] > 0:
            made[call["name"]] -= 1
        else:
            yield call


class _RecordedActivity(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, recorders: ActivityRecorders) -> None:
        super().__init__(next)
        self._recorders = recorders

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        with Recording(self._recorders.begin(), is_app=True):
            return await super().execute_activity(input)
