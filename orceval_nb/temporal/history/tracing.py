"""The calls of a workflow's runs and children, turned into a Trace."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec import structs

from orceval_nb.core.chat import IN_A_TURN, TURN
from orceval_nb.core.events import Event
from orceval_nb.core.trace import DRY_RUN, StepTrace, ToolCall, Trace, Usage
from orceval_nb.llm import Prices
from orceval_nb.temporal.history.agent_activities import PLUMBING, wrapped_tool_call
from orceval_nb.temporal.history.decoding import one_or_many
from orceval_nb.temporal.history.events import HistoryCall
from orceval_nb.temporal.history.model_results import requested_calls, usage_in
from orceval_nb.temporal.history.spans import Spans
from orceval_nb.temporal.protocol import Parameters, call_arguments


def every_call(workflow: HistoryCall) -> Iterator[HistoryCall]:
    """The calls that a workflow and its children made, in the order of the steps."""
    for call in workflow.calls:
        yield call
        yield from every_call(call)


def traced(workflow: HistoryCall, spans: Spans, prices: Prices, parameters: Parameters) -> Trace:
    """The trace of a workflow. `parameters` names the arguments of those activities whose names are known."""
    tracer = _Tracer(workflow.scheduled or 0, prices, parameters, _lost_calls(workflow))
    steps, own_usage = tracer.steps_of(workflow, None), tracer.usage_of(workflow)[0]
    refusal = next((call.refusal for call in every_call(workflow) if call.refusal), None)
    # A refused call that never began lacked an answer. One that began kept failing by itself.
    records = (call.guard_record for call in every_call(workflow))
    lacked_answer = any(record and record.refusal and not record.activity_id for record in records)
    status = "failed" if refusal and workflow.status == "completed" else workflow.status
    error = refusal or workflow.error or (None if status == "completed" else "It has not finished.")
    latency, wait, overhead = (None, None, None)
    if workflow.scheduled and workflow.closed:
        latency, wait, overhead = spans.split(workflow.scheduled, workflow.closed)
    return Trace(
        input=one_or_many(workflow.arguments or []),
        output=workflow.result,
        status=status,
        error=error,
        outage=DRY_RUN if lacked_answer else None,
        steps=tuple(steps),
        tool_calls=tracer.tool_calls,
        usage=Usage.total([own_usage, *(step.usage for step in steps)]),
        known_cost_usd=known_part(steps, own_usage),
        latency_ms=latency,
        wait_ms=wait,
        overhead_ms=overhead,
        target=workflow.name,
        started_at=datetime.fromtimestamp(workflow.scheduled, UTC) if workflow.scheduled else None,
        events=events_of(workflow) or (),
    )


def known_part(steps: Sequence[StepTrace], own_usage: Usage | None = None) -> float | None:
    """Where an attempt that nobody saw leaves a cost unknown, the cost of the rest."""
    known = Usage.total([own_usage, *(step.known_usage for step in steps)])
    return known.cost_usd if known and any(step.is_partial for step in steps) else None


def _lost_calls(workflow: HistoryCall) -> set[HistoryCall]:
    """The activities that call a model and of which an attempt gave no result, and so told no cost."""
    ran = [
        call
        for call in every_call(workflow)
        if call.kind.endswith("activity")
        and (not call.guard_record or call.guard_record.answered_by == "tool")
    ]
    if not (lost := list(filter(_lost_an_attempt, ran))):
        return set()
    reporting = list(filter(_reports_usage, ran))
    names, asked = {call.name for call in reporting}, [call.arguments for call in reporting if call.arguments]
    # A total does not say which activities add to it.
    calls = [workflow, *every_call(workflow)]
    totals = [call for call in calls if _reports_usage(call) and not _steps_report_usage(call)]
    in_a_total = {call for total in totals for call in every_call(total)}
    # One that failed on what a model was asked is taken for a model that has a fallback.
    fell_back = {call for call in lost if call.status != "completed" and call.arguments in asked}
    return {call for call in lost if call.name in names or call in in_a_total} | fell_back


def _lost_an_attempt(call: HistoryCall) -> bool:
    # An activity that returns a raw reply makes one call, and a refusal of that costs nothing.
    was_free = call.was_rate_limited and requested_calls(call.result, call.arguments) is not None
    return call.status != "completed" or (call.attempt or 1) > 1 + was_free


def events_of(workflow: HistoryCall) -> list[Event]:
    """What a workflow was sent from outside. Its own children would send their signals again."""
    children = {call.workflow_id for call in every_call(workflow) if call.workflow_id}
    events = []
    for each in workflow.received:
        if each.kind == "update":
            events.append(Event(update=each.name, args=each.arguments or []))
            if each.status == "failed" or (each.status, workflow.status) == ("unfinished", "completed"):
                events[-1]["fails"] = True
        elif each.sender not in children:
            events.append(Event(signal=each.name, args=each.arguments or []))
    return events


class _Tracer:
    def __init__(self, start: float, prices: Prices, parameters: Parameters, lost: set[HistoryCall]) -> None:
        self.tool_calls: list[ToolCall] = []
        self._start = start
        self._prices = prices
        self._parameters = parameters
        self._lost = lost
        self._requested: list[ToolCall] = []

    def steps_of(self, workflow: HistoryCall, parent: str | None) -> list[StepTrace]:
        steps = []
        for call in workflow.calls:
            # An activity's own id is a sequence number, which says nothing about which step it is.
            step_id = f"{parent}/{call.name}" if parent else call.name
            # An update's result may repeat what its activities used.
            repeats = call.kind in ("update", TURN) and _calls_report_usage(workflow)
            usage, model = (None, None) if repeats else self.usage_of(call)
            began = call.started or call.scheduled
            source = call.guard_record.answered_by if call.guard_record else "tool"
            step = StepTrace(
                id=step_id,
                name=call.name,
                kind=call.kind,
                status=call.status,
                input=one_or_many(call.arguments or []),
                output=call.result,
                error=call.error,
                parent=parent,
                former_names=_outside_its_turn(step_id, call.name),
                started_ms=_ms(self._start, began),
                duration_ms=_ms(began, call.closed),
                attempt=call.attempt,
                model=model,
                usage=usage,
                answered_by=None if source == "tool" else source,
            )
            if call in self._lost:
                step = structs.replace(step, usage=Usage(), is_partial=True, last_usage=usage)
            if call.kind not in ("child_workflow", "update", TURN):
                self._add_calls(call, step)
            steps += [step, *self.steps_of(call, step_id)]
        return steps

    def usage_of(self, call: HistoryCall) -> tuple[Usage | None, str | None]:
        """A call's own usage and model. A recorded answer cost nothing, and a parent repeats its steps'."""
        if call.guard_record and call.guard_record.answered_by != "tool":
            return None, None
        if _steps_report_usage(call):
            return None, None
        model = call.guard_record.model if call.guard_record else None
        if model is None:
            named = dict(zip(self._parameters.get(call.name, ()), call.arguments or (), strict=False))
            return usage_in(call.result, [*(call.arguments or []), named], None, self._prices)
        return usage_in(call.result, call.arguments or [], model, self._prices)[0], model

    def _add_calls(self, call: HistoryCall, step: StepTrace) -> None:
        # A model's raw reply is no tool call. Those that it asks for are, even if no activity makes them.
        requests = requested_calls(call.result, call.arguments)
        if requests is not None or PLUMBING.fullmatch(call.name):
            for request in requests or ():
                if "answered_by" in request and call.guard_record:
                    request["answered_by"] = call.guard_record.answered_by
                self._add_request(request, step)
            return
        wrapped = wrapped_tool_call(call.name, call.arguments)
        made = self._take_request(wrapped["name"] if wrapped else call.name)
        if made is None:
            made = ToolCall(name=call.name, step_id=step.id)
            if wrapped:
                made.update(wrapped)
            elif call.arguments is not None:
                made["arguments"] = call_arguments(call.arguments, self._parameters.get(call.name))
            self.tool_calls.append(made)
        if call.status == "completed":
            made["result"] = call.result
        elif call.error:
            made["error"] = call.error
        if not call.refusal:
            made["answered_by"] = call.guard_record.answered_by if call.guard_record else "tool"
        if step.duration_ms is not None:
            made["duration_ms"] = step.duration_ms

    def _add_request(self, request: ToolCall, step: StepTrace) -> None:
        request["step_id"] = step.id
        if "answered_by" not in request:
            self._requested.append(request)
        elif approved := self._take_request(request["name"]):
            approved.update(request)
            return
        self.tool_calls.append(request)

    def _take_request(self, name: str) -> ToolCall | None:
        position = next((at for at, request in enumerate(self._requested) if request["name"] == name), None)
        return None if position is None else self._requested.pop(position)


def _outside_its_turn(step_id: str, name: str) -> tuple[str, ...]:
    """The id that a step inside a child would have with no conversation, to which it still answers."""
    found = IN_A_TURN.fullmatch(step_id)
    return (found[2],) if found and found[2] not in (None, name) else ()


def _reports_usage(call: HistoryCall) -> bool:
    return bool(usage_in(call.result, [], None, {})[0])


def _steps_report_usage(call: HistoryCall) -> bool:
    return any(map(_reports_usage, every_call(call)))


def _calls_report_usage(workflow: HistoryCall) -> bool:
    return any(_reports_usage(call) for call in every_call(workflow) if call.kind not in ("update", TURN))


def _ms(start: float | None, end: float | None) -> float | None:
    return round((end - start) * 1000, 3) if start and end else None
