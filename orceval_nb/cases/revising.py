"""New cases from old: adding without repeats, splitting, and carrying edits over to a changed source."""

from collections.abc import Sequence
from typing import Any

from orceval_nb import evaluators
from orceval_nb.cases.case import Case, id_for
from orceval_nb.cases.records import changed_fields, to_record
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, fingerprint


def admitted(
    incoming: Sequence[Case], cases: Sequence[Case], added: dict[str, str]
) -> tuple[list[Case], dict[str, str]]:
    """Drop the cases that the dataset has already, and give the rest ids. Returns them and the new `added`.

    `added` maps the dedupe key that each case had when it was added to its id, so that adding it again
    does nothing even after it has been edited.
    """
    by_id = {case.id: case for case in cases}
    by_execution = {execution_of(case): case for case in cases if execution_of(case)}
    present = {_dedupe_key(case, named=False) for case in cases}
    added = {key: name for key, name in added.items() if name in by_id}
    new: list[Case] = []
    occurrences: dict[str, int] = {}
    for candidate in incoming:
        key = _dedupe_key(candidate, named=True)
        existing = by_id.get(candidate.id) if candidate.id else by_execution.get(execution_of(candidate))
        if key in added or key in present or (existing and _dedupe_key(existing, named=True) == key):
            continue
        if existing:
            raise Error(
                f"The dataset already has this case as {existing.id!r}, with other content. Change it with "
                f"dataset.edit({existing.id!r}, ...), or give the new one an id of its own."
            )
        name = added[key] = candidate.id or id_for(candidate, by_id, occurrences)
        by_id[name] = candidate.changed(id=name)
        new.append(by_id[name])
    return new, added


def execution_of(case: Case) -> tuple[str, str] | None:
    """A captured case's workflow id and input, since an id can be used again and a case edited."""
    workflow_id = case.origin.get("workflow_id") if case.origin else None
    return (str(workflow_id), case.input_hash) if workflow_id else None


def edited(case: Case, **changes: Any) -> Case:
    """A case with some fields changed. Its origin remembers the input that its output was for."""
    new = case.changed(**changes)
    if new.origin and "origin" not in changes and new.input_hash != case.input_hash:
        return new.changed(origin={"input_hash": case.input_hash} | new.origin)
    return new


def _dedupe_key(case: Case, named: bool) -> str:
    """A hash that duplicates share. It omits the origin and tool results, which each capture changes."""
    record = to_record(case) | {"case_origin": None, "id": case.id if named else None}
    record["recorded_calls"] = [[call["name"], call.get("arguments")] for call in case.recorded_calls]
    return fingerprint(record)


def one_case_a_check(case: Case) -> list[Case]:
    """Split a case into one for each check: its expected output, its expected calls and each metric."""
    metrics = list(case.metrics)
    checks_calls = case.expected_calls is not None and not case.metrics_only
    if checks_calls and not any(isinstance(metric, evaluators.Calls) for metric in metrics):
        metrics.insert(0, evaluators.Calls())
    parts = [case.changed(metrics=[metric], metrics_only=True) for metric in metrics]
    # The evaluation's own evaluators must still apply to one of the parts.
    if not case.metrics_only and case.expected is not ABSENT:
        parts.insert(0, case.changed(metrics=(), expected_calls=None))
    elif not case.metrics_only and parts:
        parts[0] = parts[0].changed(metrics_only=False)
    if len(parts) < 2:
        raise Error(
            f"The case {case.id!r} checks only one thing, so there is nothing to split. Duplicate it."
        )
    return parts


def merged(
    source: Sequence[Case], current: Sequence[Case], new: Sequence[Case]
) -> tuple[list[Case], list[str]]:
    """Three-way merge: carry the edits from `source` to `current` over to `new`.

    Returns the cases, and a note on each edit. Where both changed one field, the new source wins.
    """
    new_ids = _new_ids(source, current, new)
    before, ours = _by_id(source, new_ids), _by_id(current, new_ids)
    cases, lost, kept = [], [], []
    for case in new:
        old, mine = before.get(case.id), ours.pop(case.id, None)
        if mine is None and old is not None:
            kept.append(f"{case.id!r} stays deleted")
            continue
        if mine is not None:
            differences = changed_fields(mine, case)
            edits = (
                [name for name in changed_fields(old, mine) if name in differences] if old else differences
            )
            clashes = [name for name in edits if not old or name in changed_fields(old, case)]
            carried = {name: getattr(mine, name) for name in edits if name not in clashes}
            if carried.get("metrics_only", case.metrics_only) and not carried.get("metrics", case.metrics):
                clashes, carried = edits, {}
            if clashes:
                lost.append(f"the source REPLACED the edited {', '.join(clashes)} of {case.id!r}")
            if carried:
                kept.append(f"{case.id!r} keeps its edited {', '.join(carried)}")
                case = case.changed(**carried)
        cases.append(case)
    for mine in ours.values():
        old = before.get(mine.id)
        if old is None or changed_fields(old, mine):
            kept.append(f"{mine.id!r} is not in the source, and stays")
            cases.append(mine)
    return cases, lost + kept


def _new_ids(source: Sequence[Case], current: Sequence[Case], new: Sequence[Case]) -> dict[str | None, Any]:
    """The id that each case has come back under, as when a file gains or loses its column of ids."""
    known, staying = {case.id for case in (*source, *current)}, {case.id for case in new}
    arrivals: dict[str, list[str | None]] = {}
    for case in reversed(new):
        if case.id not in known:
            arrivals.setdefault(case.input_hash, []).append(case.id)
    gone = (case for case in source if case.id not in staying)
    return {case.id: ids.pop() for case in gone if (ids := arrivals.get(case.input_hash))}


def _by_id(cases: Sequence[Case], new_ids: dict[str | None, Any]) -> dict[str | None, Case]:
    renamed = (case.changed(id=new_ids[case.id]) if case.id in new_ids else case for case in cases)
    return {case.id: case for case in renamed}
