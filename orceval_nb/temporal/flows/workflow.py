"""The one Temporal workflow that interprets every Flow."""

from dataclasses import dataclass, field
from typing import Any, Final

from msgspec import structs
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ApplicationError

from orceval_nb.core.content import as_content
from orceval_nb.core.errors import Error
from orceval_nb.core.model_calls import compacted, without_messages
from orceval_nb.core.trace import StepTrace, Trace, Usage
from orceval_nb.core.values import Json, shown
from orceval_nb.functions.agents import remembering
from orceval_nb.paths.expressions import pieces, render
from orceval_nb.targets import Agent, Call, Code, Loop, Step, Subflow, Switch
from orceval_nb.targets.conversation import ChatFlow
from orceval_nb.targets.outputs import Outputs
from orceval_nb.targets.prompted import Prompted
from orceval_nb.temporal.flows import activities
from orceval_nb.temporal.flows.call_log import CallLog
from orceval_nb.temporal.flows.limits import LONGEST_WAIT, MOST_BYTES, Failure, RowLimits
from orceval_nb.temporal.flows.messages import FLOW_TYPE, Report, Start, packed, unpacked
from orceval_nb.temporal.flows.tools import ToolDispatcher
from orceval_nb.temporal.flows.turns import ChatPlayer
from orceval_nb.temporal.protocol import READINESS_TYPE
from orceval_nb.temporal.server.payloads import too_large

_FAILURE_BYTES: Final = 20_000
"""Room for what surrounds a report in a failure."""


@workflow.defn(name=FLOW_TYPE)
class FlowWorkflow:
    """Executes one row. Its result, or the details of its failure, is a Report."""

    @workflow.run
    async def run(self, start: RawValue) -> RawValue:
        return await _Interpreter(unpacked(start, Start)).run()


@workflow.defn(name=READINESS_TYPE)
class ReadinessWorkflow:
    """Checks that a live worker polls the queue, and gives its reason if it cannot serve a flow."""

    @workflow.run
    async def run(self, flow_ref: RawValue) -> str | None:
        return await workflow.execute_local_activity(
            activities.get_ready,
            flow_ref,
            start_to_close_timeout=LONGEST_WAIT,
            retry_policy=RetryPolicy(maximum_attempts=1),
        )


@dataclass(frozen=True)
class _Scope:
    """The values that a step's expressions can read."""

    input: Json
    prefix: str = ""
    """What the ids of a subflow's steps start with."""
    steps: Outputs = field(default_factory=lambda: Outputs({}, {}))
    loop: dict[str, Json] | None = None

    def render(self, template: Json) -> Json:
        return render(template, self._roots())

    def content(self, template: str) -> Json:
        """A prompt as a message's content, with each file as a part of its own."""
        return as_content(*pieces(template, self._roots()))

    def _roots(self) -> dict[str, Json]:
        return {"input": self.input, "steps": self.steps, **(self.loop or {})}


@dataclass
class _RunningStep:
    """A step's input and reasoning, gathered while it runs."""

    id: str
    input: Json = None
    reasoning: str | None = None


class _Interpreter:
    def __init__(self, start: Start) -> None:
        self._input = start.input
        self._limits = RowLimits(start.flow_ref)
        self._prepared = self._limits.prepared
        self._log = CallLog(self._limits)
        self._tools = ToolDispatcher(self._limits, self._log, start.recorded_calls)
        self._steps: list[StepTrace] = []
        self._given_input: list[int] = []

    async def run(self) -> RawValue:
        try:
            result = self._packed(self._trace(await self._run_flow(), None))
            if excess := self._excess(result):
                raise Failure(excess)
        except Failure as failure:
            trace = self._trace(None, failure)
            if self._excess(details := self._packed(trace)):
                details = packed(Report(_without_values(_without_messages(trace))))
            raise ApplicationError(str(trace.error), details, type=failure.fault) from None
        return result

    async def _run_flow(self) -> Json:
        flow = self._prepared.flow

        async def answer(input: Json) -> Json:
            return await self._run_steps(flow.steps, _Scope(input))

        if not isinstance(flow, ChatFlow):
            return await answer(self._input)
        with remembering(workflow.info().workflow_id):
            return await ChatPlayer(self._limits, self._log, self._steps, answer).play(flow, self._input)

    def _trace(self, output: Json, failure: Failure | None) -> Trace:
        trace = Trace(
            output=output,
            steps=tuple(self._steps),
            tool_calls=self._log.known_tool_calls(),
            model_calls=self._log.model_calls() or (),
            user_calls=compacted(self._log.user_calls) or (),
            usage=Usage.total(step.usage for step in self._steps),
            latency_ms=self._limits.work_ms,
            wait_ms=self._limits.wait_ms,
            may_have_written=self._log.wrote or None,
            swaps_met=tuple(sorted(self._log.swaps_met)),
        )
        if trace.cost_usd is None and self._log.known_cost_usd:
            trace = structs.replace(trace, known_cost_usd=self._log.known_cost_usd)
        if failure:
            trace = structs.replace(
                trace,
                status="timed_out" if failure.fault == "timeout" else "failed",
                error=f"Step {failure.step!r}: {failure}" if failure.step else str(failure),
                latency_ms=None if failure.untimed else trace.latency_ms,
                outage=failure.outage,
            )
        return trace

    def _packed(self, trace: Trace) -> RawValue:
        """A trace's report, without its models' messages if they make it too large."""
        report = packed(Report(trace, self._given_input))
        if trace.model_calls and self._excess(report):
            return packed(Report(_without_messages(trace), self._given_input))
        return report

    def _excess(self, report: RawValue) -> str | None:
        size, limit = report.payload.ByteSize() + _FAILURE_BYTES, self._prepared.settings.payload_limit
        what = "The record of this row's steps"
        if limit and size > limit:
            return too_large(what, size)
        if size > 3 * MOST_BYTES:  # A result can be in it as an output, as an input and as the row's output.
            return f"{what} is {size / 1e6:.0f} MB, over the limit of {3 * MOST_BYTES / 1e6:.0f} MB."
        return None

    async def _run_steps(self, steps: tuple[Step, ...], scope: _Scope) -> Json:
        """Run steps in order, and give the last one's output: the text, for a model without a schema."""
        answer = None
        for step in steps:
            output = await self._run_step(step, scope)
            if step.enabled:
                scope.steps.add(step, output)
                answer = (
                    output["text"] if isinstance(step, Prompted) and step.reply_schema is None else output
                )
        return answer

    async def _run_step(self, step: Step, scope: _Scope) -> Json:
        limits, position = self._limits, len(self._steps)
        place = self._prepared.places[scope.prefix + step.id]
        begun = StepTrace(
            id=place.id,
            name=place.name,
            kind=step.kind,
            status="disabled",
            parent=place.parent,
            former_names=place.former_names,
        )
        self._steps.append(begun)
        running = _RunningStep(place.id)
        worked_ms, started_ms = limits.work_ms, limits.work_ms + limits.wait_ms
        output, failure = None, None
        try:
            limits.count()
            if not step.enabled:
                return None
            output = await self._output(step, scope, running)
        except Error as fault:
            failure = fault if isinstance(fault, Failure) else Failure(str(fault))
            failure.step = failure.step or place.name
        if running.input is self._input:
            self._given_input.append(position)
            running.input = None
        self._steps[position] = structs.replace(
            begun,
            status="failed" if failure else "completed",
            input=running.input,
            output=output,
            error=str(failure) if failure else None,
            started_ms=started_ms,
            duration_ms=None if failure and failure.untimed else limits.work_ms - worked_ms,
            model=step.model if isinstance(step, Prompted) else None,
            usage=self._log.take_usage(place.id),
            reasoning=running.reasoning,
        )
        if failure:
            raise failure
        return output

    async def _output(self, step: Step, scope: _Scope, running: _RunningStep) -> Json:
        match step:
            case Code():
                running.input = scope.loop or scope.input
                seen = packed(scope.input), packed([scope.steps, scope.steps.names])
                outcome = await self._tools.run_code(running.id, scope.loop, *seen)
                self._log.add_code(running.id, outcome)
                await self._limits.account_for(outcome)
                return self._limits.value_of(outcome)
            case Prompted():
                return await self._converse(step, scope, running)
            case Call():
                running.input = scope.render(step.arguments)
                [outcome] = await self._tools.call(running.id, [(step.tool, running.input)])
                return self._limits.value_of(outcome, f"tool {step.tool.name!r} raised ")
            case Switch():
                running.input = scope.render(step.on)
                return await self._run_steps(step.branch_for(running.input), scope)
            case Loop():
                running.input = scope.render(step.over)
                return await self._repeat(step, running.input, scope)
            case Subflow():
                running.input = scope.render(step.input)
                return await self._run_steps(step.flow.steps, _Scope(running.input, f"{running.id}/"))
        raise Failure(f"a step of kind {step.kind!r} cannot be run.")

    async def _repeat(self, step: Loop, items: Json, scope: _Scope) -> list[Json]:
        if not isinstance(items, list):
            raise Failure(f"{step.over} must be a list, but is {shown(items)}.")
        if len(items) > step.max_items:
            raise Failure(
                f"{step.over} has {len(items):,} items, over the limit of max_items={step.max_items}."
            )
        answers = []
        for index, item in enumerate(items):
            loop = {"item": item, "index": index}
            inside = _Scope(scope.input, scope.prefix, Outputs(scope.steps, scope.steps.names), loop)
            inside.steps.add(step, loop)
            answers.append(await self._run_steps(step.steps, inside))
        return answers

    async def _converse(self, step: Prompted, scope: _Scope, running: _RunningStep) -> Json:
        first_messages = _first_messages(step, scope)
        running.input = first_messages[0]["content"] if len(first_messages) == 1 else first_messages
        messages, tools = list(first_messages), {tool.name: tool for tool in step.used_tools()}
        turns = step.max_turns if isinstance(step, Agent) else 1
        for turn in range(1, turns + 1):
            outcome = await self._limits.locally(activities.ask_model, running.id, messages)
            running.reasoning = "\n\n".join(filter(None, [running.reasoning, outcome.reasoning])) or None
            self._log.add(running.id, outcome, messages)
            await self._limits.account_for(outcome)
            reply = self._limits.value_of(outcome)
            if "output" in reply:
                return reply["output"]
            if turn == turns:
                break  # No turn is left to read their results, so these calls are not made.
            requests = [(tools[call["name"]], call["arguments"]) for call in reply["calls"]]
            messages.append(reply["message"])
            results = await self._tools.call(running.id, requests)
            for call, result in zip(reply["calls"], results, strict=True):
                content = as_content({"error": result.error} if result.fault else result.value)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
            self._limits.count()
        raise Failure(f"the model was still calling tools at its turn limit, max_turns={turns}.")


def _first_messages(step: Prompted, scope: _Scope) -> list[dict[str, Any]]:
    messages = [{"role": "system", "content": scope.content(step.system)}] if step.system else []
    history = scope.render(step.history) if step.history else []
    if not _is_chat(history):
        raise Failure(f'history must be a list of {{"role": ..., "content": ...}}, but is {shown(history)}.')
    prompt = scope.render(step.prompt)
    said = (
        prompt if prompt and _is_chat(prompt) else [{"role": "user", "content": scope.content(step.prompt)}]
    )
    return [*messages, *history, *said]


def _is_chat(value: Json) -> bool:
    return isinstance(value, list) and all(
        isinstance(message, dict)
        and message.get("role") in ("system", "developer", "user", "assistant", "tool")
        and ("content" in message or "tool_calls" in message)
        for message in value
    )


def _without_messages(trace: Trace) -> Trace:
    return structs.replace(trace, model_calls=without_messages(trace.model_calls))


def _without_values(trace: Trace) -> Trace:
    steps = tuple(structs.replace(step, input=None, output=None) for step in trace.steps)
    return structs.replace(trace, steps=steps, tool_calls=None)
