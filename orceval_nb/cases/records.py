"""A case as a plain record: the form in which it is exported and compared."""

from typing import Any

from orceval_nb.cases.case import Case
from orceval_nb.core.equality import typed
from orceval_nb.core.values import ABSENT, Cell, Json, cell_marks, fingerprint
from orceval_nb.evaluators.numerals import read_number


def to_record(case: Case) -> dict[str, Json]:
    """The case as JSON, without the fields that have their defaults. `read_cases` reads it back."""
    record: dict[str, Json] = {"id": case.id, "input": case.input}
    if case.expected is not ABSENT:
        record["expected"] = case.expected
    if case.expected_calls is not None:
        record["expected_calls"] = case.expected_calls
    if not case.enabled:
        record["enabled"] = False
    optional = {
        "expected_cells": _is_loose(case.expected) and cell_marks(case.expected),
        "events": list(case.events),
        "tags": list(case.tags),
        "critical": case.critical,
        "metrics": [metric.spec() for metric in case.metrics],
        "metrics_only": case.metrics_only,
        "recorded_calls": list(case.recorded_calls),
        "metadata": case.metadata,
        "case_origin": case.origin,
    }
    return record | {name: value for name, value in optional.items() if value}


def spells_value(text: str) -> bool:
    """Whether checks read the text differently when it is a Cell, as they do 42, TRUE and $5."""
    cell = Cell(text)
    return typed(cell) is not cell or (any(map(str.isdigit, text)) and read_number(text) is not None)


def _is_loose(value: Any) -> bool:
    """Whether a value holds a Cell that spells something other than text."""
    if isinstance(value, dict | list):
        return any(map(_is_loose, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Cell) and spells_value(value)


def changed_fields(before: Case, after: Case) -> list[str]:
    """The fields in which two cases differ. Unlike `==`, this tells true from 1."""
    old, new = to_record(before), to_record(after)
    fields = {"expected_cells": "expected", "case_origin": "origin"}
    changed = {
        fields.get(key, key)
        for key in old.keys() | new.keys()
        if key not in old or key not in new or fingerprint(old[key]) != fingerprint(new[key])
    }
    return sorted(changed)
