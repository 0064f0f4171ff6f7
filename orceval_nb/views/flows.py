"""A flow as a diagram, and what differs between two flows."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from markupsafe import Markup

from orceval_nb.core import wording
from orceval_nb.core.values import Json, shown
from orceval_nb.core.wording import counted
from orceval_nb.functions.agents import agent_of
from orceval_nb.targets import LLM, Agent, Code, Flow, Loop, Step, Subflow, Switch, Target
from orceval_nb.targets.changes import Change
from orceval_nb.targets.conversation import ChatFlow
from orceval_nb.views.blocks import Folds, Header, Line, Pill, Table
from orceval_nb.views.diffs import from_difference, side_by_side
from orceval_nb.views.markup import brief, macro, stack, themed
from orceval_nb.views.traces import KIND_TONES

_NAMED: Final = ("setting", "reads")


class _Node(NamedTuple):
    kind: str
    name: str
    lines: Sequence[str]
    lanes: Sequence[tuple[str, Sequence["_Node"]]] = ()
    enabled: bool = True

    @property
    def tone(self) -> str:
        return KIND_TONES.get(self.kind, "neutral")


def diagram(target: Target) -> Markup:
    """The steps from input to output. A step that holds others draws them inside itself."""
    if isinstance(target, Flow):
        version = "draft" if target.version is None else f"v{target.version}"
        header = Header(target.name, version, [counted(len(target.places()), "step")])
        nodes = list(map(_node, target.steps))
        if isinstance(target, ChatFlow):
            user = target.user and f"simulated by {target.user.model}, for {target.max_turns} turns at most"
            nodes = [
                _Node(target.kind, "user", [user or "as each case's script says"], [("each turn", nodes)])
            ]
    else:
        header = Header(target.name, str(target.version or ""))
        queue = target.spec().get("task_queue")
        worker = f"task queue {queue}" if queue else "runs in this process"
        nodes = [
            _Node(f"Temporal {target.kind}", target.name, [worker, "Its steps are read from each history."])
        ]
    return stack([header, macro("flow.html", "diagram", nodes)])


def diagram_html(target: Target) -> str:
    """The diagram with its stylesheet, for a notebook."""
    return themed(diagram(target))


def _node(step: Step) -> _Node:
    lines = []
    match step:
        case LLM() | Agent():
            lines = [step.model, f"“{brief(step.prompt, 70)}”"]
        case Code():
            agent = agent_of(step.fn.loaded())
            lines = [f"{step.fn.name}()" if agent is None else f"{type(agent).__name__} {step.fn.name}"]
            lines += [f"{name}={shown(value, 40)}" for name, value in step.params.items()]
            lines += [f"{asked} → {model}" for asked, model in step.models.items()]
            lines += [f"{name}() · read-only" for name in step.readonly]
            lines += [f"{name}() · sample {brief(sample, 40)}" for name, sample in step.samples.items()]
        case Switch():
            lines = [f"on {step.on}"]
        case Loop():
            lines = [f"over {step.over}"]
        case Subflow():
            lines = [f"flow {step.flow.name}"]
    lines += [f"{tool.name}() · {'read-only' if tool.readonly else 'writes'}" for tool in step.used_tools()]
    lanes = [(label, list(map(_node, steps))) for label, steps in step.branches().items()]
    return _Node(step.kind, step.name, lines, lanes, step.enabled)


def flow_changes(changes: Sequence[Change]) -> Folds | None:
    """A line for each difference, which unfolds into both sides."""
    if not changes:
        return None
    rows: list[Line] = []
    details = []
    for change in changes:
        step, what, (name, before, after) = change.step, change.what, sides_of(change)
        sides = [name + _in_words(side) for side in from_difference(before, after)]
        rows.append((Pill(what if what in ("added", "removed") else "changed", what), step, *sides))
        details.append(side_by_side(before, after, ("Before", "After"), ("info", "info")))
    return Folds(Table("What changed in the flow", ("Change", "Step", "Before", "After"), rows), details)


def sides_of(change: Change) -> tuple[str, Json, Json]:
    """A change as a label, where it is of `{name: value}`, and its two values."""
    if change.what not in _NAMED:
        return "", change.before, change.after
    [name] = change.before
    return f"{name}: ", change.before[name], change.after[name]


def _in_words(value: Json) -> str:
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ", ".join(value) or None
    return wording.DASH if value is None else brief(value)
