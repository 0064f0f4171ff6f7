"""An execution: its steps and model calls on a timeline, and its tool calls."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final, NamedTuple

from markupsafe import Markup

from orceval_nb.core import wording
from orceval_nb.core.trace import ModelCall, StepTrace, ToolCall, Trace, Usage
from orceval_nb.core.values import ABSENT, clip
from orceval_nb.views import chats
from orceval_nb.views.attachments import previews
from orceval_nb.views.blocks import Banner, Header, Pill, Stat, Stats, Table
from orceval_nb.views.conversations import conversation
from orceval_nb.views.diffs import pane, side_by_side
from orceval_nb.views.markup import brief, macro, stack

KIND_TONES: Final = {
    "llm": "info",
    "agent": "info",
    "call": "tool",
    "activity": "tool",
    "local_activity": "tool",
}
MOST_CALLS: Final = 50
_MOST_STEPS: Final = 60
_ANSWERED_BY: Final = {"tool": "the tool", "recording": "a recording", "sample": "its sample"}


class _TimelineLine(NamedTuple):
    name: str
    label: str
    status: str
    error: str | None
    usage: Usage | None
    started_ms: float | None
    duration_ms: float | None
    depth: int
    tone: str
    body: Markup
    model: str | None = None
    bar: tuple[float, float] | None = None


def trace_detail(trace: Trace) -> Markup:
    """An execution: its figures, input and output, steps and tool calls."""
    stats = [
        Stat("Latency", wording.duration(trace.latency_ms)),
        Stat("Steps", wording.count(len(trace.steps))),
    ]
    if trace.tool_calls is not None:
        stats.append(Stat("Tool calls", wording.count(len(trace.tool_calls))))
    if trace.usage:
        stats.append(Stat("Tokens", wording.or_unknown(wording.count, trace.total_tokens)))
        stats.append(Stat("Cost", wording.or_unknown(wording.money, trace.cost_usd)))
    output = trace.output if trace.status == "completed" else ABSENT
    chat = conversation(trace)
    parts = [
        Header(
            trace.target or "Execution",
            labels=[Pill(trace.status)],
            aside=trace.workflow_id or "",
            url=trace.url,
        ),
        Banner("error", "Error", clip(trace.error, 2000)) if trace.error else None,
        Stats(stats),
        pane("The simulated user", trace.input, 1500) if chat and trace.user_calls else None,
        chat or side_by_side(trace.input, output, ("Input", "Output"), tones=None),
        timeline(trace),
        None if chat else call_table(trace.tool_calls or ()),
    ]
    return stack(parts)


def timeline(trace: Trace, most: int = _MOST_STEPS) -> Markup | None:
    """A timeline of the steps and their model calls, which unfold into an input and output, or a chat.

    If there are too many to show, the failed steps are kept, and the first and last calls.
    """
    ranked = sorted(range(len(trace.steps)), key=lambda place: trace.steps[place].status == "completed")
    kept = set(ranked[:most])
    calls = _call_lines(trace.model_calls, most)
    under: dict[int | None, list[_TimelineLine]] = defaultdict(list)
    for call, line in calls:
        under[_pass_of(call, trace.steps)].append(line)
    depths: dict[str | None, int] = {}
    lines = []
    for place, step in enumerate(trace.steps):
        depth = depths[step.id] = depths.get(step.parent, -1) + 1
        if place in kept:
            lines += [_step_line(step, depth), *(line._replace(depth=depth + 1) for line in under[place])]
    lines += under[None]
    steps_note = wording.part_of(len(kept), len(trace.steps))
    return _drawn(
        "Steps", lines, wording.joined(steps_note, _calls_note(len(lines) - len(kept), trace.model_calls))
    )


def check_calls(calls: Sequence[ModelCall], most: int = _MOST_STEPS) -> Markup | None:
    """The model calls that judges and other checks made, each unfolding into a chat."""
    lines = [
        # Each check has a clock of its own, so only lengths can be compared.
        line._replace(
            name=call.evaluator or line.name, label=wording.joined(line.name, line.label), started_ms=0
        )
        for call, line in _call_lines(calls, most)
    ]
    return _drawn("Model calls of the checks", lines, _calls_note(len(lines), calls))


def call_detail(call: ModelCall) -> Markup:
    """One model call: its error, its messages and reply, and the files in them."""
    error = Banner("error", "Error", clip(call.error, 1000)) if call.error else None
    said = macro("trace.html", "chat", chats.chat(call, None))
    return stack([error, said, previews(call.messages)])


def _calls_note(shown: int, calls: Sequence[ModelCall]) -> str:
    return f"{shown} of {wording.counted(len(calls), 'model call')} shown" if shown < len(calls) else ""


def _drawn(title: str, lines: list[_TimelineLine], note: str) -> Markup | None:
    timed = {
        place: (line.started_ms, line.duration_ms)
        for place, line in enumerate(lines)
        if line.started_ms is not None and line.duration_ms is not None
    }
    start = min((began for began, _ in timed.values()), default=0)
    span = max((began + length - start for began, length in timed.values()), default=0) or 1
    for place, (began, length) in timed.items():
        lines[place] = lines[place]._replace(bar=(100 * (began - start) / span, 100 * length / span))
    return macro("trace.html", "timeline", title, lines, note) if lines else None


def _step_line(step: StepTrace, depth: int) -> _TimelineLine:
    output = step.output if step.status == "completed" else ABSENT
    return _TimelineLine(
        name=step.name,
        label=step.kind.replace("_", " ") + (f", attempt {step.attempt}" if (step.attempt or 1) > 1 else ""),
        status=step.status,
        error=step.error,
        usage=step.usage,
        started_ms=step.started_ms,
        duration_ms=step.duration_ms,
        depth=depth,
        tone="bad" if step.error else KIND_TONES.get(step.kind, "neutral"),
        body=side_by_side(step.input, output, ("Input", "Output"), tones=None, width=1000),
        model=step.model,
    )


def _call_lines(calls: Sequence[ModelCall], most: int) -> list[tuple[ModelCall, _TimelineLine]]:
    shown = calls if len(calls) <= most else [*calls[: most // 2], *calls[len(calls) - most + most // 2 :]]
    return [(call, _call_line(call, earlier)) for call, earlier in zip(shown, [None, *shown], strict=False)]


def _call_line(call: ModelCall, earlier: ModelCall | None) -> _TimelineLine:
    return _TimelineLine(
        name=call.model or "model",
        label=wording.joined("reused" if call.reused else "", chats.gist(call)),
        status="failed" if call.error else "completed",
        error=call.error,
        usage=call.usage,
        started_ms=call.started_ms,
        duration_ms=call.latency_ms,
        depth=0,
        tone="bad" if call.error else "info",
        body=macro("trace.html", "chat", chats.chat(call, earlier)),
    )


def _pass_of(call: ModelCall, steps: Sequence[StepTrace]) -> int | None:
    """The place of the pass that made a call. A step in a loop has several."""
    passes = [place for place, step in enumerate(steps) if step.id == call.step_id]
    begun = [place for place in passes if (steps[place].started_ms or 0) <= (call.started_ms or 0)]
    return begun[-1] if begun else next(iter(passes), None)


def call_table(calls: Sequence[ToolCall]) -> Table | None:
    """The tool calls that were made, and what answered each."""
    if not calls:
        return None
    rows = [
        (
            call["name"],
            brief(call.get("arguments", ABSENT), 300),
            answer_of(call),
            _ANSWERED_BY.get(call.get("answered_by", ""), wording.DASH),
        )
        for call in calls[:MOST_CALLS]
    ]
    columns = ("Tool", "Arguments", "Result", "Answered by")
    return Table(
        "Tool calls",
        columns,
        rows,
        wording.part_of(len(rows), len(calls)),
        ("wrap", "data", "data", "nowrap"),
    )


def answer_of(call: ToolCall) -> str:
    """A call's result, or its error, on one line."""
    return (
        f"Error: {brief(call['error'], 300)}" if "error" in call else brief(call.get("result", ABSENT), 300)
    )
