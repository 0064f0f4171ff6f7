"""What differs between two targets."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Final, Literal, NamedTuple

from orceval_nb.core.values import Json
from orceval_nb.functions import Function
from orceval_nb.functions.shallow import as_shallow, is_shallow
from orceval_nb.functions.versions import definitions
from orceval_nb.targets.base import Place, Target
from orceval_nb.targets.flow import Flow
from orceval_nb.targets.identity import own_settings, with_identities
from orceval_nb.targets.kinds import target_from_spec
from orceval_nb.targets.specs import NOT_BEHAVIOUR, spec_of
from orceval_nb.targets.steps import Code
from orceval_nb.targets.tools import Tool

What = Literal[
    "added", "removed", "renamed", "moved", "prompt", "model", "code", "reads", "tool", "setting", "enabled"
]

_OWN_KIND: Final[dict[str, What]] = {
    "prompt": "prompt",
    "system": "prompt",
    "model": "model",
    "enabled": "enabled",
}


class Change(NamedTuple):
    """One difference. A `setting`, `tool` or `reads` holds `{name: value}` a side, and `code` source."""

    step: str
    what: What
    before: Json
    after: Json


def changes(before: Target, after: Target) -> list[Change]:
    """The differences, in the order of the later target's steps. Steps are matched by identity."""
    if is_shallow(before.spec()) or is_shallow(after.spec()):
        before, after = (target_from_spec(as_shallow(target.spec())) for target in (before, after))
    if not (isinstance(before, Flow) and isinstance(after, Flow)):
        if before.fingerprint == after.fingerprint:
            return []
        if before.kind != after.kind:
            return [
                Change(before.name, "removed", "target", None),
                Change(after.name, "added", None, "target"),
            ]
        return list(_workflow_changes(before, after))
    old = {place.id: place for place in before.places()}
    new = {place.id: place for place in with_identities(after, before).places()}
    moved = _moved(old, new)
    found = []
    for step_id, place in new.items():
        if step_id not in old:
            found.append(Change(place.name, "added", None, place.step.kind))
            continue
        if step_id in moved:
            found.append(Change(place.name, "moved", _position(old[step_id], old), _position(place, new)))
        found.extend(_within(old[step_id], place))
    removed = [place for step_id, place in old.items() if step_id not in new]
    return found + [Change(place.name, "removed", place.step.kind, None) for place in removed]


def _workflow_changes(before: Target, after: Target) -> Iterator[Change]:
    """The classes and activities that changed, by name, and then the settings."""
    reads = list(_read_changes(after.name, before, after))
    old, new = ({each.qualname: each for each in definitions(target)} for target in (before, after))
    for name in new | old:
        was, now = old.get(name), new.get(name)
        if was is None or now is None:
            yield Change(name, "added" if now else "removed", was and was.noun, now and now.noun)
        elif isinstance(was, Function) and isinstance(now, Function) and was.source != now.source:
            yield Change(name, "code", was.source, now.source)
        elif was.fingerprint != now.fingerprint and not reads:
            yield Change(name, "code", *(f"fingerprint {each.fingerprint}" for each in (was, now)))
    yield from reads
    code = ["activities", "workflows"]
    settings = (spec_of(target, code) | {"workflow": target.name} for target in (before, after))
    yield from _settings(after.name, *settings)


def _moved(old: dict[str, Place], new: dict[str, Place]) -> set[str]:
    """The steps that have another holder, and a few whose moving explains the new order of the rest."""
    shared = old.keys() & new.keys()
    held_alike = {step_id for step_id in shared if _holder(old[step_id], old) == _holder(new[step_id], new)}
    stayed = set()
    for holder in {_holder(new[step_id], new) for step_id in held_alike}:
        was, now = (
            [
                place.id
                for place in places.values()
                if place.id in held_alike and _holder(place, places) == holder
            ]
            for places in (old, new)
        )
        for start, _, size in SequenceMatcher(None, was, now, autojunk=False).get_matching_blocks():
            stayed.update(was[start : start + size])
    return shared - stayed


def _holder(place: Place, places: dict[str, Place]) -> tuple[str | None, str]:
    in_switch = place.parent is not None and places[place.parent].step.kind == "switch"
    return place.parent, place.branch if in_switch else ""


def _position(place: Place, places: dict[str, Place]) -> str:
    siblings = [other.id for other in places.values() if _holder(other, places) == _holder(place, places)]
    inside = f" of {places[place.parent].name} ({place.branch})" if place.parent else ""
    return f"step {siblings.index(place.id) + 1}{inside}"


def _within(was: Place, now: Place) -> Iterator[Change]:
    before, after = was.step, now.step
    if before.name != after.name:
        yield Change(now.name, "renamed", before.name, after.name)
    if before.kind != after.kind:
        yield Change(now.name, "setting", {"kind": before.kind}, {"kind": after.kind})
        return
    reads = list(_read_changes(now.name, before.functions(), after.functions()))
    if (
        isinstance(before, Code)
        and isinstance(after, Code)
        and _differ(before.fn, after.fn)
        and (not reads or before.fn.source != after.fn.source)
    ):
        yield Change(now.name, "code", *_sources(before.fn, after.fn))
    yield from reads
    old_tools, new_tools = ({tool.name: tool for tool in step.used_tools()} for step in (before, after))
    for name in old_tools | new_tools:
        if _differ(old_tools.get(name), new_tools.get(name)):
            yield Change(now.name, "tool", *_tools(name, old_tools.get(name), new_tools.get(name)))
    old, new = own_settings(before), own_settings(after)
    for settings in old, new:
        for name in "fn", "tool", "tools":
            settings.pop(name, None)
        settings |= settings.pop("settings", {}) | settings.pop("params", {})
    if isinstance(before, Code) and isinstance(after, Code) and before.fn == after.fn:
        defaults = before.defaults | after.defaults
        old, new = defaults | old, defaults | new
    yield from _settings(now.name, old, new)


def _read_changes(step: str, before: object, after: object) -> Iterator[Change]:
    """The globals, helpers and files that changed, each as `{name: text}`."""
    earlier = {each.qualname: each for each in definitions(before) if not each.is_shallow}
    found: dict[str, Change] = {}
    for now in definitions(after):
        if (was := earlier.get(now.qualname)) and not now.is_shallow:
            for name in now.reads.changed_since(was.reads):
                if name != f"{now.qualname}()" or not isinstance(now, Function):
                    old, new = ({name: each.reads.source.get(name)} for each in (was, now))
                    found[name] = Change(step, "reads", old, new)
    return iter(found.values())


def _settings(step: str, old: dict[str, Json], new: dict[str, Json]) -> Iterator[Change]:
    for name in old | new:
        before, after = old.get(name), new.get(name)
        if before != after and name in _OWN_KIND:
            yield Change(step, _OWN_KIND[name], before, after)
        elif before != after:
            yield Change(step, "setting", {name: before}, {name: after})


def _differ(before: object, after: object) -> bool:
    return bool(spec_of(before, NOT_BEHAVIOUR) != spec_of(after, NOT_BEHAVIOUR))


def _sources(before: Function, after: Function) -> tuple[str, str]:
    if before.source != after.source:
        return before.source, after.source
    # The same text can differ in its module, or in values that it has captured.
    was, now = (f"{fn.source}\n# in {fn.module}, fingerprint {fn.fingerprint}" for fn in (before, after))
    return was, now


def _tools(name: str, before: Tool | None, after: Tool | None) -> tuple[Json, Json]:
    if before is None or after is None:
        return before and name, after and name
    if _differ(before.function, after.function):
        was, now = ({"source": source} for source in _sources(before.function, after.function))
    else:
        was, now = {}, {}
    old, new = spec_of(before, ["function"]), spec_of(after, ["function"])
    for field in old | new:
        if old.get(field) != new.get(field):
            was[field], now[field] = old.get(field), new.get(field)
    return {name: was}, {name: now}
