"""What each key of `params=` means in a flow: a function's keyword, or `step.setting`."""

import contextlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

from orceval_nb.core.errors import Error, listed, not_found
from orceval_nb.core.overrides import param_label
from orceval_nb.core.values import ABSENT, Json
from orceval_nb.functions.keywords import keywords_of, notices
from orceval_nb.targets.base import Place, Target
from orceval_nb.targets.prompted import Prompted
from orceval_nb.targets.steps import Call, Code, Step

# These say what a step is and what it may do, and so are no setting of it.
_FIXED: Final = {"name", "id", "former_names", "fn", "readonly", "samples", "params", "defaults", "models"}
_FIXED.update({"tool", "tools", "settings", "steps", "cases", "default", "flow"})
_GIVEN_BY_THE_FLOW: Final = ("steps", "item", "index")
_USUAL_SETTINGS: Final = ("temperature", "top_p", "max_tokens", "reasoning_effort", "seed")
_WORTH_VARYING: Final = ("prompt", "system", "max_turns")


def parameters_of(places: Sequence[Place]) -> dict[str, Json]:
    """The keys that `params=` is usually given, each with its value now or ABSENT. Nothing is imported."""
    found = {}
    for place in (place for place in places if place.active):
        is_alone = len(places) == 1 and isinstance(place.step, Code)
        for name, value in _own_parameters(place.step).items():
            found[name if is_alone else f"{place.name}.{name}"] = value
    return found


def _own_parameters(step: Step) -> dict[str, Json]:
    if isinstance(step, Prompted):
        fields = {name: getattr(step, name) for name in _WORTH_VARYING if hasattr(step, name)}
        values = fields | {name: step.settings.get(name) for name in _USUAL_SETTINGS}
        return {name: ABSENT if value is None else value for name, value in values.items()}
    if isinstance(step, Code) and (step.fn.loaded() is not None or step.fn.module in sys.modules):
        with contextlib.suppress(Error):  # Its code is gone, which a run will say.
            given = (_keywords(step) | step.params).items()
            return {
                name: value
                for name, value in given
                if name not in _GIVEN_BY_THE_FLOW and notices(step.fn.resolve(), name)
            }
    return dict(_arguments(step)) if isinstance(step, Call) else {}


def located(places: Sequence[Place], params: Mapping[str, Json]) -> dict[str, dict[str, Json]]:
    """The params as `{step id: {setting: value}}`. A key that fits no step, or several, is refused."""
    by_step: dict[str, dict[str, Json]] = {}
    for key, value in params.items():
        step, _, setting = key.rpartition(".")
        place = _named(places, step, key) if step else _taker(places, key)
        if setting in by_step.setdefault(place.id, {}):
            raise Error(f"params= names {setting!r} of step {place.name!r} twice. Keep only one.")
        by_step[place.id][setting] = value
    return by_step


def _named(places: Sequence[Place], step: str, key: str) -> Place:
    for place in places:
        if step in place.aliases:
            return place
    raise not_found(f"params[{key!r}] would have no effect: the flow", "step", step, (p.name for p in places))


def _taker(places: Sequence[Place], key: str) -> Place:
    """The one step whose function has this keyword, or else the flow's only step."""
    active = [place for place in places if place.active]
    takers = [place for place in active if _takes(place.step, key)]
    if len(takers) > 1:
        names = [f"{place.name}.{key}" for place in takers]
        raise Error(f"params[{key!r}] fits several steps. Name those that you mean: {listed(names)}.")
    if not takers and len(places) > 1:
        known = dict.fromkeys(name for place in active for name in _keywords(place.step))
        unknown = not_found(f"params[{key!r}] would have no effect: the flow", "keyword", key, known)
        raise Error(f"{unknown} For a step's setting, write '<step>.{key}'.")
    return (takers or places)[0]


def _keywords(step: Step) -> dict[str, Json]:
    if isinstance(step, Code):
        own = keywords_of(step.fn.resolve())
        return {name: value for name, value in own.items() if name != "steps"}
    if isinstance(step, Call):
        described = step.tool.parameters["properties"]
        return {name: schema.get("default", ABSENT) for name, schema in described.items()}
    return {}


def _takes(step: Step, name: str) -> bool:
    return name in _keywords(step) or (isinstance(step, Code) and notices(step.fn.resolve(), name))


def with_settings(place: Place, step: Step, settings: Mapping[str, Json], *, in_loop: bool) -> Step:
    """The step with these settings. One that it would not notice is refused."""
    for name, value in settings.items():
        try:
            if name in _GIVEN_BY_THE_FLOW[: None if in_loop else 1] and isinstance(step, Code):
                raise Error(f"the flow itself gives the function its {name}.")
            step = step.changed(**_fields(step, name, value))
        except Error as refusal:
            raise Error(f"params= cannot set {name!r} of step {place.name!r}: {refusal}") from None
    return step


def _fields(step: Step, name: str, value: Json) -> dict[str, Any]:
    """The fields of a step that change when one setting does."""
    if isinstance(step, Code) and _takes(step, name):
        if not notices(step.fn.resolve(), name):
            raise Error(f"{step.fn.name}() never reads it, so it would have no effect.")
        own = _keywords(step).get(name, ABSENT)
        defaults = step.defaults | ({} if own is ABSENT else {name: own})
        return {"params": step.params | {name: value}, "defaults": defaults}
    if isinstance(step, Call) and _takes(step, name):
        if isinstance(step.arguments, str):
            raise Error(f"its arguments all come from {step.arguments}. Give them one by one, as a dict.")
        return {"arguments": step.arguments | {name: value}}
    fields, field = type(step).model_fields.keys() - _FIXED, _field_of(name)
    if field in fields:
        return {field: value}
    if isinstance(step, Prompted) and name not in type(step).model_fields:
        others = {other: kept for other, kept in step.settings.items() if other != name}
        step.changed(settings={name: value})  # Even with None, the name must be a setting's.
        return {"settings": others if value is None else others | {name: value}}
    if isinstance(step, Code):
        unknown = not_found(f"it would have no effect, as {step.fn.name}()", "keyword", name, _keywords(step))
        raise Error(f"{unknown} Give a function a parameter of that name, and use it there.")
    raise not_found("it", "setting", name, [*_keywords(step), *sorted(fields)])


def _field_of(name: str) -> str:
    return "reply_schema" if name == "schema" else name


def place_of(target: Target, key: str) -> Place | None:
    """The step that has a key's setting, going by the stored form alone."""
    step, _, setting = key.rpartition(".")
    places = target.places()
    if step or len(places) == 1:
        return next((place for place in places if not step or step in place.aliases), None)
    return next((place for place in places if place.active and setting in _arguments(place.step)), None)


def _arguments(step: Step) -> Mapping[str, Json]:
    if isinstance(step, Call) and isinstance(step.arguments, dict):
        return _keywords(step) | step.arguments
    return step.params if isinstance(step, Code) else {}


def value_in(target: Target, key: str, beside: Iterable[Target] = ()) -> Json:
    """A key's value in a target, or ABSENT. A function's default is known from a target `beside` it."""
    setting = key.rpartition(".")[2]
    if place := place_of(target, key):
        step, field = place.step, _field_of(setting)
        own = {field: getattr(step, field)} if field in type(step).model_fields.keys() - _FIXED else {}
        values = {**own, **(step.settings if isinstance(step, Prompted) else _arguments(step))}
        if (value := values.get(field, ABSENT)) is not ABSENT:
            return value
    functions = [place.step.fn for place in target.places() if isinstance(place.step, Code)]
    for other in beside:
        if (place := place_of(other, key)) and isinstance(place.step, Code) and place.step.fn in functions:
            return place.step.defaults.get(setting, ABSENT)
    return ABSENT


def moved(keys: Iterable[str], before: Target, after: Target) -> list[str]:
    """Each of these params that differs between two targets, as "k: 3 → 1"."""
    values = ((key, value_in(before, key, [after]), value_in(after, key, [before])) for key in keys)
    return [param_label(key, was, now) for key, was, now in values if was != now]
