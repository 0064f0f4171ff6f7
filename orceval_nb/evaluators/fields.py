"""Scoring a structured output field by field."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from msgspec import structs
from pydantic import Field, field_validator

from orceval_nb.core.equality import composed_keys, same, typed
from orceval_nb.core.errors import Error, Halt, not_found
from orceval_nb.core.trace import Usage
from orceval_nb.core.values import ABSENT, Json, dumps, shown
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.base import Comparing, Evaluator, Texts
from orceval_nb.evaluators.combined import evaluator_of
from orceval_nb.evaluators.structure import Difference, summary_of
from orceval_nb.evaluators.subject import Subject, wrong_type
from orceval_nb.paths.json_text import json_in
from orceval_nb.paths.jsonpath import Location, path_to

OUTCOMES = ("right", "wrong", "missing", "invented")
"""A verdict's `details` has, for each field, how many of its values had each of these."""

_KINDS = {"wrong": "changed", "missing": "missing", "invented": "extra"}
_MOST_PAIRS = 250_000
_ROUNDING = 1e-12
_ITEMS = re.compile(r"^\$|\[\*\](?=\.)")


class Fields(Comparing):
    """Scores each field as right, wrong, missing or invented. Items of a list are matched in any order."""

    kind: ClassVar[str] = "fields"

    checks: dict[str, Evaluator] = Field(default_factory=dict)
    """The check of a field, by a name such as total or lines[*].price. Any other field must be equal.

    `tags` names the whole list, and `tags[*]` each item.
    """
    threshold: float = Field(default=1.0, ge=0, le=1)
    """The lowest F1 that passes. At 1, every field must be right."""
    ignore: Texts = Field(default_factory=list)
    """The names of fields to leave out on both sides."""

    def zero_scores(self) -> Sequence[str]:
        return ("precision", "recall", "f1")

    def tallies(self) -> bool:
        return True

    async def compare(self, actual: Json, expected: Json, subject: Subject) -> Verdict:
        expected = _structure(expected)
        found = json_in(actual) if isinstance(actual, str) else actual
        fits = type(found) is type(expected)
        scoring = _Scoring(self, subject)
        try:
            marks = await scoring.marks(found if fits else None, expected, ())
        except Halt:
            raise
        except Error as ungraded:
            return Verdict("error", None, str(ungraded), usage=scoring.usage)
        counts: dict[str, list[int]] = {}
        for mark in marks:
            counts.setdefault(_name(mark.at), [0] * len(OUTCOMES))[OUTCOMES.index(mark.outcome)] += 1
        right, wrong, missing, invented = (sum(mark.outcome == each for mark in marks) for each in OUTCOMES)
        given, wanted = right + wrong + invented, right + wrong + missing
        shares = {"precision": (right, given), "recall": (right, wanted), "f1": (2 * right, given + wanted)}
        scores = {
            name: part / whole if whole else float(fits and not marks)
            for name, (part, whole) in shares.items()
        }
        faults = summary_of([mark.difference() for mark in marks if mark.outcome != "right"])
        reason = f"{right} of {len(marks)} fields are right{f': {faults}' if faults else ''}"
        if not fits:
            reason = str(wrong_type("an object" if isinstance(expected, dict) else "a list", actual))
        verdict = Verdict.of(
            fits and scores["f1"] >= self.threshold - _ROUNDING, reason, scores["f1"], scores
        )
        return structs.replace(verdict, details=counts, usage=scoring.usage, unfit=not fits)

    def check_expected(self, expected: Json) -> None:
        if expected is not ABSENT:
            _structure(expected)

    def check_cases(self, cases: Sequence[Any]) -> None:
        expectations = [
            each for case in cases if self.checks for each in self.prepared.expectations(case.expected)
        ]
        names = {_name(at) for each in expectations for at in _places(_structure(each), ())}
        for name in self.checks if names else ():
            if _key(name) not in map(_key, names):
                raise not_found("The expected output", "field", name, sorted(names))

    def parts(self) -> Iterator[Evaluator]:
        yield self
        for each in self.checks.values():
            yield from each.parts()

    def preflight(self) -> None:
        for each in self.checks.values():
            each.preflight()

    def refreshed(self) -> Evaluator:
        return self.changed(checks={name: each.refreshed() for name, each in self.checks.items()})

    def models(self) -> set[str]:
        return {model for each in self.checks.values() for model in each.models()}

    def _identity(self) -> dict[str, Json]:
        return self.spec() | {"checks": {name: each.fingerprint for name, each in self.checks.items()}}

    def _arguments(self) -> list[str]:
        checks = ", ".join(f"{dumps(name)}: {each.describe()}" for name, each in self.checks.items())
        return [
            f"checks={{{checks}}}" if each.startswith("checks=") else each for each in super()._arguments()
        ]

    @field_validator("checks", mode="before")
    @classmethod
    def _are_evaluators(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        checks = {name: evaluator_of(each) for name, each in given.items()}
        for name, each in checks.items():
            if each.step or not each.decides:
                raise ValueError(f"the check of {name!r} must decide on that field: drop step= and decides=.")
        return checks

    @field_validator("ignore")
    @classmethod
    def _leaves_something(cls, names: list[str]) -> list[str]:
        if not all(map(_key, names)):
            raise ValueError("that is the whole value, so nothing would be compared.")
        return names


class _Mark(NamedTuple):
    at: Location
    outcome: str
    actual: Json
    expected: Json

    def difference(self) -> Difference:
        return Difference(path_to(self.at), _KINDS[self.outcome], self.actual, self.expected)  # type: ignore[arg-type]


class _Scoring:
    """The marks of one output. Null, and a key that is left out, both mean that there is no value."""

    def __init__(self, fields: Fields, subject: Subject) -> None:
        self._checks = {_key(name): each for name, each in fields.checks.items()}
        self._ignored = set(map(_key, fields.ignore))
        self._subject = subject
        self._known: dict[tuple[str, str], bool] = {}
        self.usage: Usage | None = None

    async def marks(self, actual: Json, expected: Json, at: Location, *, free: bool = False) -> list[_Mark]:
        """A mark for each value. With `free`, equality stands in for a check that calls a model."""
        key = _key(_name(at))
        if isinstance(inner := typed(expected), dict | list | None) and not isinstance(actual, str):
            expected = inner
        if key in self._ignored or (actual is None and expected is None):
            return []
        check = self._checks.get(key)
        shapes = {type(each) for each in (actual, expected) if each is not None}
        if shapes == {list} and check is None:
            return await self._of_lists(actual or [], expected or [], at, free)
        if shapes == {dict} and check is None:
            actual, expected = composed_keys(actual or {}), composed_keys(expected or {})
            marks = []
            for name in expected | actual:
                marks += await self.marks(actual.get(name), expected.get(name), (*at, name), free=free)
            return marks
        if actual is None or expected is None:
            return [_Mark(at, "missing" if actual is None else "invented", actual, expected)]
        if check is None and shapes & {dict, list}:  # Each of the values that one side holds counts.
            marks = [*await self.marks(None, expected, at), *await self.marks(actual, None, at)]
            return marks or [_Mark(at, "wrong", actual, expected)]
        if check is None or (free and check.models()):
            is_right = same(actual, expected)
        else:
            is_right = await self._passes(check, actual, expected, at)
        return [_Mark(at, "right" if is_right else "wrong", actual, expected)]

    async def _of_lists(
        self, actual: list[Json], expected: list[Json], at: Location, free: bool
    ) -> list[_Mark]:
        partners = await self._partners(actual, expected, at)
        marks = []
        for index, wanted in enumerate(expected):
            if index in partners:
                marks += await self.marks(actual[partners[index]], wanted, (*at, index), free=free)
            else:
                marks += await self._unmatched("missing", wanted, (*at, index))
        for index in sorted(set(range(len(actual))).difference(partners.values())):
            marks += await self._unmatched("invented", actual[index], (*at, index))
        return marks

    async def _unmatched(self, outcome: str, item: Json, at: Location) -> list[_Mark]:
        """The marks of an item that only one side has. It counts even if it holds no value."""
        actual, expected = (None, item) if outcome == "missing" else (item, None)
        marks = await self.marks(actual, expected, at)
        return marks or ([] if _key(_name(at)) in self._ignored else [_Mark(at, outcome, actual, expected)])

    async def _partners(self, actual: list[Json], expected: list[Json], at: Location) -> dict[int, int]:
        """The item found for each expected one, so that the most fields are right."""
        from scipy.optimize import linear_sum_assignment

        if len(actual) * len(expected) > _MOST_PAIRS:
            raise Error(
                f"{path_to(at)} has {len(actual):,} items against {len(expected):,}, which are too many to "
                "match; the limit is 500 each. Sort them, and compare them with oe.Json()."
            )
        if not (actual and expected):
            return {}
        # In a fixed order, so that the order of the output cannot settle a tie.
        order = sorted(range(len(actual)), key=lambda index: dumps(actual[index]))
        # Items with no field but one that a model checks can be matched only by asking it.
        free = all(isinstance(each, dict) and len(each) > 1 for each in expected)
        rights = []
        for row, wanted in enumerate(expected):
            tries = [await self.marks(actual[index], wanted, (*at, row), free=free) for index in order]
            rights.append([sum(mark.outcome == "right" for mark in marks) for marks in tries])
            await asyncio.sleep(0)  # Other rows share this loop.
        rows, columns = linear_sum_assignment(rights, maximize=True)
        return {int(row): order[column] for row, column in zip(rows, columns, strict=True)}

    async def _passes(self, check: Evaluator, actual: Json, expected: Json, at: Location) -> bool:
        if (pair := (_name(at), dumps([actual, expected]))) not in self._known:
            check.prepared.check_expected(expected)
            subject = structs.replace(self._subject, output=actual, expected=expected)
            verdict = await check.prepared.run(subject, check.display_name)
            self.usage = Usage.total([self.usage, verdict.usage])
            if verdict.status not in ("pass", "fail"):
                raise Error(f"{path_to(at)} could not be checked: {verdict.reason}")
            self._known[pair] = verdict.status == "pass"
        return self._known[pair]


def _structure(expected: Json) -> Json:
    value = json_in(expected) if isinstance(expected, str) else expected
    if not isinstance(value, dict | list):
        raise Error(
            f"Fields expects an object or a list, not {shown(expected, 80)}. Use oe.Equals() for one value."
        )
    return value


def _places(value: Json, at: Location) -> Iterator[Location]:
    if isinstance(value := typed(value), dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*at, key)
            yield from _places(part, (*at, key))


def _name(at: Location) -> str:
    """The field that a value belongs to, such as lines[*].price."""
    return "".join("[*]" if isinstance(part, int) else f".{part}" for part in at).removeprefix(".")


def _key(name: str) -> str:
    """One spelling for $.lines[*].price and lines.price."""
    return _ITEMS.sub("", name).removeprefix(".")
