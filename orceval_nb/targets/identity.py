"""How a step stays the same step from one version of a flow to the next."""

from collections.abc import Mapping
from typing import cast

from orceval_nb.core.values import Json, dumps
from orceval_nb.paths.expressions import references
from orceval_nb.targets.base import Target
from orceval_nb.targets.conversation import ChatFlow, ChatWorkflow
from orceval_nb.targets.flow import Flow, Subflow, own_steps
from orceval_nb.targets.specs import NOT_BEHAVIOUR, spec_of
from orceval_nb.targets.steps import Step, Switch
from orceval_nb.targets.workflow import Workflow


def with_identity_of(target: Target, earlier: Target) -> Target:
    """A target whose steps continue those of an earlier one, where both are flows."""
    are_flows = isinstance(target, Flow) and isinstance(earlier, Flow)
    return with_identities(cast(Flow, target), cast(Flow, earlier)) if are_flows else target


def played_as(target: Target, earlier: Target | None) -> Target:
    """A target as a conversation with an earlier one's user, or a flow as none if that was none."""
    if isinstance(target, Workflow) and isinstance(earlier, ChatWorkflow):
        return earlier.changed(**{name: getattr(target, name) for name in Workflow.model_fields})
    if not (isinstance(target, Flow) and isinstance(earlier, Flow)):
        return target
    if isinstance(earlier, ChatFlow):
        own = {name: getattr(target, name) for name in Flow.model_fields}
        return ChatFlow(**own, user=earlier.user, max_turns=earlier.max_turns)
    return without_chat(target)


def without_chat(target: Target) -> Target:
    """The flow or workflow that a conversation talks to. Any other target is unchanged."""
    if not isinstance(target, ChatFlow | ChatWorkflow):
        return target
    kind = Flow if isinstance(target, Flow) else Workflow
    return kind(**{name: getattr(target, name) for name in kind.model_fields})


def with_identities(flow: Flow, earlier: Flow) -> Flow:
    """The flow, with each step under the id that it had in `earlier`, and answering to its earlier names."""
    steps = list(own_steps(flow.steps))
    previous_steps = _previous_steps(steps, list(own_steps(earlier.steps)))
    # A name that the user has since given to another step means that step.
    taken = {alias for step in steps for alias in step.aliases}

    def inherit(step: Step) -> Step:
        previous = previous_steps.get(step.name)
        if previous is not None:
            free = [alias for alias in previous.aliases if alias not in taken or alias in step.aliases]
            step_id = previous.id if step.id == step.name and previous.id in free else step.id
            names = dict.fromkeys([*step.former_names, *free])
            former_names = tuple(name for name in names if name not in (step.name, step_id))
            step = step.model_copy(update={"id": step_id, "former_names": former_names})
        if not isinstance(step, Subflow):
            return step.with_branches(rebuild)
        if isinstance(previous, Subflow):
            return step.model_copy(update={"flow": with_identities(step.flow, previous.flow)})
        return step

    def rebuild(held: tuple[Step, ...]) -> tuple[Step, ...]:
        return tuple(map(inherit, held))

    return flow.model_copy(update={"steps": rebuild(flow.steps)})


def own_settings(step: Step) -> dict[str, Json]:
    """What a step does, apart from its name and the steps that it holds."""
    settings = spec_of(step, NOT_BEHAVIOUR | {"steps", "cases", "default", "flow"})
    del settings["name"]
    if isinstance(step, Switch):
        settings["cases"] = list(step.cases)
    return cast(dict[str, Json], settings)


def _previous_steps(steps: list[Step], earlier: list[Step]) -> dict[str, Step]:
    """For each step's name, the earlier step that it continues: by a given id, else name, else content."""
    found: dict[str, Step] = {}
    free = {old.id: old for old in earlier}

    def match(step: Step, candidates: list[Step]) -> None:
        if step.name not in found and len(candidates) == 1:
            found[step.name] = free.pop(candidates[0].id)

    for step in steps:
        match(step, [old for old in free.values() if step.id != step.name and step.id in old.aliases])
    for step in steps:
        match(step, [old for old in free.values() if step.name == old.name])
    for step in steps:
        match(step, [old for old in free.values() if step.name in old.aliases])
    ids = {alias: old.id for old in earlier for alias in old.aliases}
    for step in steps:
        ids |= {name: old.id for name, old in found.items()}
        new = [other for other in steps if other.name not in found and other.id == other.name]
        if step in new:
            content = _content(step, ids)
            if [_content(other, ids) for other in new].count(content) == 1:
                match(step, [old for old in free.values() if _content(old, ids) == content])
    return found


def _content(step: Step, ids: Mapping[str, str]) -> str:
    """A step's content for matching. References are by id, so that a rename elsewhere is no change."""
    settings = own_settings(step)
    text = dumps([settings, step.flow.name if isinstance(step, Subflow) else None])
    for reference in references(step.templates()):
        if reference.step and reference.step in ids:
            by_id = dumps([ids[reference.step], *reference.keys[1:]])
            text = text.replace(dumps(reference.text)[1:-1], by_id)
    return text
