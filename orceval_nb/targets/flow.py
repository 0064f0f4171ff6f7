"""A flow: a workflow described as data."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from orceval_nb.core.config import Model
from orceval_nb.core.errors import Error, listed, not_found
from orceval_nb.core.overrides import Models, Overrides
from orceval_nb.core.swaps import EVERY_MODEL, StepSwaps, by_key
from orceval_nb.core.values import Json, fingerprint, to_json
from orceval_nb.paths.expressions import Reference, no_such_step, references
from orceval_nb.targets.base import Place
from orceval_nb.targets.params import located, parameters_of, with_settings
from orceval_nb.targets.prompted import Prompted
from orceval_nb.targets.specs import NOT_BEHAVIOUR, fields_in, spec_of
from orceval_nb.targets.steps import Code, Loop, Rebuild, Step, Steps

_ByStep = str | Mapping[str, str] | None


class Flow(Model):
    """Steps that run in order, as one Temporal workflow. Its output is that of the last step that ran."""

    kind: ClassVar[str] = "flow"

    name: str = Field(kw_only=False, min_length=1)
    steps: Steps = Field(kw_only=False)
    version: int | None = None
    """The published version that this flow equals. The workspace fills it in."""
    pinned: bool = Field(default=False, repr=False)
    """Whether it was asked for as that version, and so never picks up redefined functions."""

    if TYPE_CHECKING:  # What is accepted is wider than what is kept.

        def __init__(self, name: str, steps: Sequence[Step] | Step, **settings: Any) -> None: ...

    @model_validator(mode="after")
    def _names_are_unambiguous(self) -> Self:
        if not self.steps:
            raise Error(f"Flow {self.name!r} needs at least one step.")
        counts = Counter(alias for step in own_steps(self.steps) for alias in step.aliases)
        if repeated := [alias for alias, count in counts.items() if count > 1]:
            raise Error(
                f"In flow {self.name!r}, more than one step has the name or id {listed(repeated)}. "
                "Give each its own."
            )
        return self

    @classmethod
    def from_spec(cls, spec: dict[str, Json]) -> Self:
        """The flow that `spec()` described. No function is imported."""
        return cls(**fields_in(spec))

    def spec(self) -> dict[str, Json]:
        """The stored form."""
        stored: dict[str, Json] = spec_of(self)
        return stored

    @property
    def fingerprint(self) -> str:
        """A hash of everything that can change what the flow does."""
        return fingerprint(spec_of(self, NOT_BEHAVIOUR))

    def changed(self, **changes: Any) -> Self:
        """A checked copy with some settings changed. It is a draft."""
        return super().changed(**{"version": None, "pinned": False} | changes)

    def places(self) -> list[Place]:
        """Every step at any depth, in the order in which they are written."""
        found = list(_places(self.steps, None, "", ("", ""), active=True))
        counts = Counter(alias for place in found for alias in place.step.aliases)
        return [_with_short_aliases(place, counts) for place in found]

    def step_names(self) -> set[str]:
        """Everything by which a step can be referred to: names, ids and former names."""
        return {alias for place in self.places() for alias in place.aliases}

    def models(self) -> dict[str, str]:
        """The model of each enabled LLM and Agent step."""
        return {
            place.name: place.step.model
            for place in self.places()
            if place.active and isinstance(place.step, Prompted)
        }

    def parameters(self) -> dict[str, Json]:
        """What `params=` can vary, with the values now: functions' keywords and steps' usual settings."""
        return parameters_of(self.places())

    def refreshed(self) -> Self:
        """The flow with redefined functions picked up. A published version stays as it is."""
        if self.pinned:
            return self
        fresh = self.changed(steps=[step.refreshed() for step in self.steps])
        return self if fresh.fingerprint == self.fingerprint else fresh

    def describe(self) -> str:
        """Its version, or the start of a draft's fingerprint."""
        return f"version {self.version}" if self.version else f"unpublished draft {self.fingerprint[:8]}"

    def with_overrides(self, overrides: Overrides) -> Self:
        """A copy whose steps have the run's models, prompts and params."""
        models, swapped = overrides.models, self.models_swapped_at_run_time(overrides)
        if isinstance(models, dict):
            models = {key: model for key, model in models.items() if key not in (swapped or ())}
        elif swapped and not self.models():
            models = None
        flow = self.overridden(models, overrides.prompts)
        return flow._with_params(overrides.params, models, overrides.prompts) if overrides.params else flow

    def _with_params(self, params: Mapping[str, Json], models: _ByStep, prompts: _ByStep) -> Self:
        places = {place.id: place for place in self.places()}
        by_step, chosen = located(list(places.values()), params), {}
        for field, given in {"model": models, "prompt": prompts}.items():
            for step_id in self._override_by_step(field, given):
                if field in by_step.get(step_id, ()):
                    raise Error(f"Both params= and {field}s= set step {places[step_id].name!r}. Keep one.")
        for step_id, settings in by_step.items():
            if isinstance(places[step_id].step, Prompted) and isinstance(settings.get("model"), str):
                chosen[step_id] = settings["model"]
        order = iter(places.values())

        def change(step: Step) -> Step:
            place = next(order)
            return with_settings(place, step, by_step.get(place.id, {}), in_loop=self.in_loop(place))

        flow = self.overridden(chosen).mapped(change)
        for place in flow.places():
            if not place.active and by_step.get(place.id, {}).keys() - {"enabled"}:
                raise Error(f"params= would have no effect: step {place.name!r} is disabled.")
        flow.check()
        return flow

    def in_loop(self, place: Place) -> bool:
        """Whether a step sees a Loop's item and index."""
        holder = (
            next((each for each in self.places() if each.id == place.parent), None) if place.parent else None
        )
        if holder is None or isinstance(holder.step, Subflow):
            return False
        return isinstance(holder.step, Loop) or self.in_loop(holder)

    def models_swapped_at_run_time(self, overrides: Overrides) -> Models:
        """The models for the calls of its Code steps and tools. LLM and Agent steps hold their own."""
        active = (place for place in self.places() if place.active)
        code = [place for place in active if isinstance(place.step, Code) or place.step.used_tools()]
        if not code or not isinstance(overrides.models, dict):
            return overrides.models if code else None
        steps = {alias for place in code if not isinstance(place.step, Prompted) for alias in place.aliases}
        given = overrides.models.items()
        return {key: model for key, model in given if key in steps or self._names_a_model(key)} or None

    def _names_a_model(self, key: str) -> bool:
        """Whether a key of `models=` is taken for a model that code asks for, and not for a step.

        Beside LLM steps, a model whose name is a plain word needs its provider's prefix.
        """
        steps = self.step_names()
        if key in steps or key == EVERY_MODEL:
            return False
        # A mistyped step is refused before any spend. Beside LLM steps, either sign of one is enough.
        signs = (not re.search(r"[-/:\d]", key), bool(get_close_matches(key, steps, 1, 0.8)))
        return not (any(signs) if self.models() else all(signs))

    def swaps_in(self, place: Place, swapped: Models) -> StepSwaps:
        """Those of the models swapped at run time that apply to one step's code or tools."""
        models, steps = by_key(swapped), self.step_names()
        own = [key for key in models if key in place.aliases or key == EVERY_MODEL]
        if len(own) > 1:
            raise Error(f"models= names it twice, as {listed(own)}.")
        named = {key: model for key, model in models.items() if key in own or key not in steps}
        written = place.step.models if isinstance(place.step, Code) else {}
        beneath = StepSwaps(written, EVERY_MODEL if EVERY_MODEL in written else None) if written else None
        return StepSwaps(named, own[0] if own else None, beneath)

    def unsafe_to_repeat(self, tool: str) -> bool:
        """Whether it has a tool of this name that is neither readonly nor idempotent."""
        tools = (each for place in self.places() for each in place.step.used_tools())
        return any(each.name == tool and not (each.readonly or each.idempotent) for each in tools)

    def shows_code_changes(self) -> bool:
        """True: its functions are fingerprinted."""
        return True

    def check(self) -> None:
        """Refuse a flow in which nothing would run, or an expression could never resolve."""
        if not any(step.enabled for step in self.steps):
            raise Error(f"Every step of flow {self.name!r} is disabled, so it has no output.")
        self._check(self.steps, set(), ("input", "steps"))

    def _check(self, steps: tuple[Step, ...], earlier: set[str], roots: tuple[str, ...]) -> set[str]:
        earlier = set(earlier)
        for step in steps:
            if not step.enabled:
                continue
            for reference in references(step.templates()):
                if reference.root not in roots:
                    raise Error(f"Step {step.name!r}: {reference.unknown_root(roots)}")
                if reference.step is not None and reference.step not in earlier:
                    raise self._unreachable(step, reference)
            if isinstance(step, Subflow):
                step.flow.check()
            elif isinstance(step, Loop):
                self._check(step.steps, earlier | {*step.aliases}, ("input", "steps", "item", "index"))
            else:
                earlier = earlier.union(
                    *(self._check(held, earlier, roots) for held in step.branches().values())
                )
            earlier.update(step.aliases)
        return earlier

    def _unreachable(self, user: Step, reference: Reference) -> Error:
        place = f"Step {user.name!r} uses {reference.text}, but"
        own = list(own_steps(self.steps))
        for step in own:
            if reference.step in step.aliases and not step.enabled:
                return Error(f"{place} {step.name!r} is disabled. Enable it, or disable {user.name!r} too.")
            if reference.step in step.aliases:
                return Error(
                    f"{place} {step.name!r} does not run before it, or is inside another branch or a loop."
                )
        return no_such_step(f"{place} flow {self.name!r}", str(reference.step), [step.name for step in own])

    def overridden(self, models: _ByStep = None, prompts: _ByStep = None) -> Self:
        """A copy with other models or prompts: one for every LLM and Agent step, or `{step: value}`."""
        if isinstance(prompts, str) and len(self.models()) > 1:
            raise Error(
                f"Say which step the prompt is for: prompts={{step: ...}}, of {listed(self.models())}."
            )
        updates: dict[str, dict[str, Any]] = {}
        for field, given in {"model": models, "prompt": prompts}.items():
            for step_id, value in self._override_by_step(field, given).items():
                updates.setdefault(step_id, {})[field] = value
        if not updates:
            return self
        for place in self.places():
            step, model = place.step, updates.get(place.id, {}).get("model")
            if not isinstance(step, Prompted) or model in (None, step.model):
                continue
            if "base_model" in step.settings:  # It would price the new model as the old one.
                updates[place.id]["settings"] = {k: v for k, v in step.settings.items() if k != "base_model"}
            if step.settings.get("deployment_id"):
                raise Error(
                    f"models= would have no effect: in step {place.name!r}, deployment_id= decides which "
                    'model answers. Take that out, and write model="azure/<deployment>".'
                )
        ids = iter(place.id for place in self.places())
        flow = self.mapped(lambda step: step.changed(**new) if (new := updates.get(next(ids))) else step)
        flow.check()
        return flow

    def _override_by_step(self, field: str, given: _ByStep) -> dict[str, str]:
        prompted = [place for place in self.places() if place.active and isinstance(place.step, Prompted)]
        if isinstance(given, str):
            if not prompted:
                raise Error(f"{field}s= would have no effect: flow {self.name!r} has no LLM or Agent step.")
            return {place.id: given for place in prompted}
        if given is not None and not isinstance(given, Mapping):
            raise Error(f"{field}s= takes one text or {{step: text}}, not a {type(given).__name__}.")
        ids = {alias: place.id for place in prompted for alias in place.aliases}
        by_step: dict[str, str] = {}
        for name, value in (given or {}).items():
            if name not in ids:
                place = f"{field}s= would have no effect: flow {self.name!r}"
                raise not_found(place, "enabled LLM or Agent step", name, self.models())
            if by_step.setdefault(ids[name], value) != value:
                raise Error(f"{field}s= names step {name!r} twice, by its name and by an earlier one.")
        return by_step

    def mapped(self, change: Callable[[Step], Step]) -> Self:
        """A copy in which every step has been through `change`, in the order of `places()`."""

        def rebuild(steps: tuple[Step, ...]) -> tuple[Step, ...]:
            return tuple(change(step).with_branches(rebuild) for step in steps)

        return self.model_copy(update={"steps": rebuild(self.steps)})

    def _repr_html_(self) -> str:
        from orceval_nb.views.flows import diagram_html

        return diagram_html(self)


class Subflow(Step):
    """Runs another flow, whose steps see only its own input and each other. Its output is that flow's."""

    kind = "subflow"

    flow: Flow = Field(kw_only=False)
    input: Json = "{{input}}"
    """The other flow's input: any JSON value, which may hold expressions."""

    @field_validator("flow", mode="before")
    @classmethod
    def _flow_from_spec(cls, flow: object) -> object:
        if isinstance(flow, Flow) and flow.kind != Flow.kind:
            raise ValueError("a conversation cannot be a step. Put oe.Conversation round the whole flow.")
        return Flow.from_spec(flow) if isinstance(flow, dict) else flow

    @field_validator("input")
    @classmethod
    def _plain_input(cls, value: object) -> Json:
        return to_json(value, "The value of input=")

    def templates(self) -> Json:
        return self.input

    def branches(self) -> dict[str, tuple[Step, ...]]:
        return {self.flow.name: self.flow.steps}

    def with_branches(self, rebuild: Rebuild) -> Self:
        flow = self.flow.model_copy(update={"steps": rebuild(self.flow.steps)})
        return self.model_copy(update={"flow": flow})

    def refreshed(self) -> Self:
        return self.model_copy(update={"flow": self.flow.refreshed()})


def own_steps(steps: tuple[Step, ...]) -> Iterator[Step]:
    """These steps and those nested in them, except a subflow's, which have their own namespace."""
    for step in steps:
        yield step
        if not isinstance(step, Subflow):
            for held in step.branches().values():
                yield from own_steps(held)


def _places(
    steps: tuple[Step, ...], parent: str | None, branch: str, prefixes: tuple[str, str], *, active: bool
) -> Iterator[Place]:
    for step in steps:
        step_id, name = prefixes[0] + step.id, prefixes[1] + step.name
        former_names = tuple(prefixes[1] + former for former in step.former_names)
        yield Place(step, step_id, name, former_names, parent, branch, active and step.enabled)
        inner = (f"{step_id}/", f"{name}/") if isinstance(step, Subflow) else prefixes
        for label, held in step.branches().items():
            yield from _places(held, step_id, label, inner, active=active and step.enabled)


def _with_short_aliases(place: Place, counts: Counter[str]) -> Place:
    """Give a subflow's steps their short names as aliases, where no other step has those."""
    if place.name == place.step.name:
        return place
    short = [alias for alias in place.step.aliases if counts[alias] == 1]
    name, *others = [*short, place.name] if place.step.name in short else [place.name, *short]
    return place._replace(name=name, former_names=(*others, *place.former_names))
