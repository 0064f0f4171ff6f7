"""Comparing JSON field by field."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from pydantic import Field, field_validator
from rapidfuzz.distance import Prefix

from orceval_nb.core import values
from orceval_nb.core.equality import composed_keys, same, type_name, typed
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, shown
from orceval_nb.core.verdict import Verdict
from orceval_nb.evaluators.base import Comparing, Outcome, Texts
from orceval_nb.evaluators.pairing import pair_unordered
from orceval_nb.evaluators.subject import wrong_type
from orceval_nb.evaluators.user_code import TIMEOUT, within
from orceval_nb.paths.json_text import json_in, parse_json
from orceval_nb.paths.jsonpath import Location, parse_path, path_to

_MOST_SHOWN = 5
_LEAD_IN = 40


class Difference(NamedTuple):
    """One place where a value is not as expected. The side that has nothing there is ABSENT."""

    path: str
    kind: Literal["missing", "extra", "changed"]
    actual: values.Json
    expected: values.Json

    def __str__(self) -> str:
        if self.kind == "missing":
            return f"{self.path} is missing: expected {shown(self.expected)}"
        if self.kind == "extra":
            return f"{self.path} is extra: got {shown(self.actual)}"
        actual, expected = self.actual, self.expected
        if isinstance(actual, str) and isinstance(expected, str) and len(actual) > 3 * _LEAD_IN:
            # Cut from the start, two long texts would look alike.
            start = Prefix.similarity(actual, expected) - _LEAD_IN
            if start > _LEAD_IN:
                actual, expected = f"…{actual[start:]}", f"…{expected[start:]}"
        return (
            f"{'' if self.path == '$' else f'{self.path}: '}expected {shown(expected)}, got {shown(actual)}"
        )


@dataclass(frozen=True)
class Matcher:
    """Compares two JSON values under one set of options."""

    subset: bool = False
    ordered: bool = True

    def fits(self, actual: values.Json, expected: values.Json) -> bool:
        """Whether there is no difference."""
        if self.ordered and not self.subset:
            return same(actual, expected)
        return next(self._walk(actual, expected, ()), None) is None

    def differences(self, actual: values.Json, expected: values.Json) -> list[Difference]:
        """Every difference."""
        return [
            Difference(
                path_to(at),
                "missing" if got is ABSENT else "extra" if wanted is ABSENT else "changed",
                got,
                wanted,
            )
            for at, got, wanted in self._walk(actual, expected, ())
        ]

    def _walk(
        self, actual: values.Json, expected: values.Json, at: Location
    ) -> Iterator[tuple[Location, values.Json, values.Json]]:
        if not isinstance(actual, str):
            expected = typed(expected)
        if isinstance(actual, dict) and isinstance(expected, dict):
            if not expected.keys() <= actual.keys():
                actual, expected = composed_keys(actual), composed_keys(expected)
            for key in expected if self.subset else expected | actual:
                yield from self._walk(actual.get(key, ABSENT), expected.get(key, ABSENT), (*at, key))
        elif isinstance(actual, list) and isinstance(expected, list):
            yield from self._walk_lists(actual, expected, at)
        elif not same(actual, expected):
            yield at, actual, expected

    def _walk_lists(
        self, actual: list[values.Json], expected: list[values.Json], at: Location
    ) -> Iterator[tuple[Location, values.Json, values.Json]]:
        pairs = {} if self.ordered else dict(pair_unordered(actual, expected, self.fits))
        missing = [index for index in range(len(expected)) if index not in pairs]
        extra = sorted(set(range(len(actual))) - set(pairs.values()))
        compared = min(len(missing), len(extra)) if self.ordered else 0
        for index in range(compared):
            yield from self._walk(actual[index], expected[index], (*at, index))
        yield from (((*at, index), ABSENT, expected[index]) for index in missing[compared:])
        yield from (((*at, index), actual[index], ABSENT) for index in extra[compared:])


def differences(actual: values.Json, expected: values.Json) -> list[Difference]:
    """Where the two differ, by the rules of Equals."""
    return Matcher().differences(actual, expected)


def summary_of(found: list[Difference]) -> str:
    """The first few differences, in one line."""
    more = f"; and {len(found) - _MOST_SHOWN} more" if len(found) > _MOST_SHOWN else ""
    return "; ".join(map(str, found[:_MOST_SHOWN])) + more


class Json(Comparing):
    """Compares field by field, and says which differ. Text that holds JSON, fenced or not, is read first."""

    kind: ClassVar[str] = "json"

    subset: bool = False
    """Allow extra keys at any depth. Lists must still be of the same length."""
    ordered: bool = True
    """Whether the order of list items counts."""
    ignore: Texts = Field(default_factory=list)
    """JSONPaths to leave out on both sides, such as $..id."""

    def compare(self, actual: values.Json, expected: values.Json) -> Outcome:
        if self.ordered:
            return self._verdict(actual, expected)
        # Pairing long lists takes a while.
        return within(TIMEOUT, "Json", lambda: self._verdict(actual, expected))

    def _verdict(self, actual: values.Json, expected: values.Json) -> Verdict:
        if isinstance(expected, str) and isinstance(parsed := parse_json(expected), dict | list):
            expected = parsed
        if isinstance(actual, str) and not isinstance(expected, str):
            if (inner := json_in(actual)) is ABSENT:
                raise wrong_type("one JSON value", actual)
            actual = inner
        if not isinstance(actual, str):
            expected = typed(expected)
        if expected is not None and type_name(actual) != type_name(expected):
            raise wrong_type(f"{type_name(expected)}, {shown(expected)}", actual)
        matcher = Matcher(self.subset, self.ordered)
        found = matcher.differences(self._without_ignored(actual), self._without_ignored(expected))
        return Verdict.of(not found, summary_of(found) or "matches the expected value")

    def _without_ignored(self, value: values.Json) -> values.Json:
        ignored = {location for path in self.ignore for location in parse_path(path).locations(value)}
        return _without(value, ignored, ()) if ignored else value

    @field_validator("ignore")
    @classmethod
    def _paths_parse(cls, paths: list[str]) -> list[str]:
        for path in paths:
            if parse_path(path).locations(None):
                raise Error(f"Json cannot ignore {path}, the whole value: nothing would be compared.")
        return paths


def _without(value: values.Json, ignored: set[Location], at: Location) -> values.Json:
    if not isinstance(value, dict | list):
        return value
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {key: _without(part, ignored, (*at, key)) for key, part in parts if (*at, key) not in ignored}
    return kept if isinstance(value, dict) else list(kept.values())
