"""Reads RFC 9535 JSONPath into jsonpath-ng's selectors.

jsonpath-ng's own parser refuses ordinary keys such as `$.café`, misreads escapes, and gives the patterns
in its filters no time limit. So the reading and the filters are here, and the selecting is the library's.
"""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from jsonpath_ng import DatumInContext, Descendants, Index, Root, Slice, This, Wildcard

from orceval_nb.core.equality import is_number, same
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Json, loads, shown
from orceval_nb.paths import patterns

_LONGEST = 2000
_MOST_MATCHES = 1_000_000
_SPACE = r"[ \t\r\n]*"
_NAME = r"[\w\x80-\U0010ffff][\w\x80-\U0010ffff-]*"
_INTEGER = r"0|-?[1-9][0-9]*"
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""

Datum = Any
Selector = Callable[[Datum], list[Datum]]
Formula = Callable[[Datum], Any]
"""Part of a filter: from the current node to a value, ABSENT, or the outcome of a test."""


class Query(NamedTuple):
    """Segments to follow in turn."""

    segments: list[Selector]
    singular: bool
    first_key: str | None
    listing: int = 0
    """How many segments list the items. Each of the rest finds one part of an item, or none."""

    def matches(self, start: Json | Datum) -> list[Datum]:
        found = [DatumInContext.wrap(start)]
        for segment in self.segments:
            found = [match for datum in found for match in segment(datum)]
            if len(found) > _MOST_MATCHES:
                raise Error(f"The path has more than {_MOST_MATCHES:,} matches. Narrow it.")
        return found

    def per_item(self, value: Json) -> list[Json]:
        items, part = (
            self._replace(segments=each)
            for each in (self.segments[: self.listing], self.segments[self.listing :])
        )
        return [next((match.value for match in part.matches(item)), None) for item in items.matches(value)]

    def locations(self, value: Json) -> list[tuple[str | int, ...]]:
        return [_location(match) for match in self.matches(value)]


def _location(datum: Datum) -> tuple[str | int, ...]:
    if datum.context is None:
        return ()
    if isinstance(datum.path, Index):
        return (*_location(datum.context), datum.path.indices[0] % len(datum.context.value))
    return (*_location(datum.context), *getattr(datum.path, "fields", ()))


class _Term(NamedTuple):
    """An operand, in each of the roles that the RFC's types allow it."""

    value: Formula | None = None
    test: Formula | None = None
    nodes: Formula | None = None


def read_path(text: str, json_in: Callable[[str], Json]) -> Query:
    """The query that `text` spells. The leading `$.` may be left out."""
    if len(text) > _LONGEST:
        raise Error(f"The path {shown(text)} is longer than {_LONGEST} characters.")
    reader = _PathParser(
        text if text.startswith("$") else f"${'' if text[:1] in '.[' else '.'}{text}", json_in
    )
    if not text:
        reader.refuse("a path such as $.total")
    try:
        reader.need(r"\$", "$")
        query = reader.query()
    except RecursionError:
        raise Error(f"The path {shown(text)} is nested too deeply.") from None
    reader.need(r"\Z", "a dot or a bracket; write a key with spaces or signs as $['my key']")
    return query


class _PathParser:
    def __init__(self, text: str, json_in: Callable[[str], Json]) -> None:
        self.text, self.at, self.json_in = text, 0, json_in

    def take(self, pattern: str, spaced: bool = False) -> str | None:
        found = re.compile(f"{_SPACE if spaced else ''}({pattern})").match(self.text, self.at)
        if found is None:
            return None
        self.at = found.end()
        return found[1]

    def need(self, pattern: str, what: str, spaced: bool = False) -> str:
        found = self.take(pattern, spaced)
        return self.refuse(what) if found is None else found

    def refuse(self, what: str) -> NoReturn:
        raise Error(
            f"{shown(self.text)} is not a valid JSONPath: at character {self.at + 1} it needs {what}."
        )

    def query(self) -> Query:
        segments: list[Selector] = []
        listing, first_key = 0, None
        while opening := self.take(r"\.\.\[|\.\.|\.?\[|\.", spaced=True):
            selectors = self.bracket() if opening.endswith("[") else [self.dotted()]
            deep = opening.startswith("..")
            if deep or len(selectors) > 1 or not isinstance(selectors[0], _Key | Index | _Length):
                listing = len(segments) + 1
            if not listing and not segments and isinstance(selectors[0], _Key):
                first_key = selectors[0].name
            node = selectors[0] if len(selectors) == 1 else _Several(selectors)
            select = (Descendants(This(), node) if deep else node).find
            segments.append(select if isinstance(node, _Length) else self.entering_text(select))
        return Query(segments, not listing, first_key, listing)

    def entering_text(self, select: Selector) -> Selector:
        json_in = self.json_in

        def segment(datum: Datum) -> list[Datum]:
            if isinstance(datum.value, str) and isinstance(inner := json_in(datum.value), dict | list):
                datum = DatumInContext(inner, datum.path, datum.context)
            return select(datum)

        return segment

    def dotted(self) -> Any:
        if self.take(r"\*"):
            return Wildcard()
        if self.take("`len`"):
            return _Length()
        key = self.string()
        return _Key(self.need(_NAME, "a key") if key is None else key)

    def bracket(self) -> list[Any]:
        selectors = [self.selector()]
        while self.need(r"[,\]]", "a comma or ]", spaced=True) == ",":
            selectors.append(self.selector())
        return selectors

    def selector(self) -> Any:
        self.take(_SPACE)
        if (key := self.string()) is not None:
            return _Key(key)
        if self.take(r"\*"):
            return Wildcard()
        if self.take(r"\?"):
            return _Filter(self.either())
        start = self.integer()
        if not self.take(":", spaced=True):
            return self.refuse("a quoted key, an index, a slice, * or ?") if start is None else Index(start)
        end = self.integer()
        step = self.integer() if self.take(":", spaced=True) else None
        return Slice(start, end, 1 if step is None else step)

    def integer(self) -> int | None:
        digits = self.take(_INTEGER, spaced=True)
        if digits and abs(int(digits)) >= 2**53:
            self.refuse("a smaller number")
        return int(digits) if digits else None

    def string(self) -> str | None:
        if (quoted := self.take(_STRING)) is None:
            return None
        if quoted[0] == "'":
            swaps = {"\\'": "'", '"': '\\"', '\\"': "\\?"}
            quoted = '"' + re.sub(r'\\.|"', lambda part: swaps.get(part[0], part[0]), quoted[1:-1]) + '"'
        try:
            return str(loads(quoted))
        except ValueError:
            self.refuse("valid escapes in the text before it; a backslash is written \\\\")

    def either(self) -> Formula:
        options = [self.both()]
        while self.take(r"\|\|", spaced=True):
            options.append(self.both())
        return lambda datum: any(option(datum) for option in options)

    def both(self) -> Formula:
        conditions = [self.condition()]
        while self.take("&&", spaced=True):
            conditions.append(self.condition())
        return lambda datum: all(condition(datum) for condition in conditions)

    def condition(self) -> Formula:
        negated = bool(self.take("!", spaced=True))
        if self.take(r"\(", spaced=True):
            test = self.either()
            self.need(r"\)", ")", spaced=True)
        else:
            term = self.term()
            if not negated and (operator := self.take("[=!<>]=|=~|[<>]", spaced=True)):
                left, right, holds = self.value_of(term), self.value_of(self.term()), _OPERATORS[operator]
                return lambda datum: holds(left(datum), right(datum))
            test = term.test or self.refuse("a comparison such as ==")
        return lambda datum: bool(test(datum)) != negated

    def value_of(self, term: _Term) -> Formula:
        return term.value or self.refuse("a single value before it")

    def term(self) -> _Term:
        if origin := self.take("[@$]", spaced=True):
            query, start = self.query(), (This() if origin == "@" else Root()).find

            def nodes(datum: Datum) -> list[Datum]:
                return query.matches(start(datum)[0])

            return _Term((lambda datum: _only(nodes(datum))) if query.singular else None, nodes, nodes)
        if name := self.take(r"(?:length|count|value|match|search)\(", spaced=True):
            term = self.function(name[:-1])
            self.need(r"\)", ")", spaced=True)
            return term
        self.take(_SPACE)
        literal: Json = self.string()
        if literal is None:
            word = self.need(f"true|false|null|{_NUMBER}", "@, $, quoted text, a number or a function")
            literal = json.loads(word)
        return _Term(value=lambda _: literal)

    def function(self, name: str) -> _Term:
        argument = self.term()
        if name in ("count", "value"):
            nodes, reduce = (
                argument.nodes or self.refuse("a path before it"),
                len if name == "count" else _only,
            )
            return _Term(value=lambda datum: reduce(nodes(datum)))
        subject = self.value_of(argument)
        if name == "length":
            return _Term(value=lambda datum: _length(subject(datum)))
        self.need(",", "a comma and a pattern", spaced=True)
        pattern = self.value_of(self.term())
        return _Term(test=lambda datum: _like(subject(datum), pattern(datum), whole=name == "match"))


class _Key(NamedTuple):
    """Selects one member of an object. jsonpath-ng's `Fields` would take a key named * for the wildcard."""

    name: str

    @property
    def fields(self) -> tuple[str]:
        """The key, as the paths of the library's own matches give it."""
        return (self.name,)

    def find(self, datum: Datum) -> list[Datum]:
        if isinstance(datum.value, dict) and self.name in datum.value:
            return [DatumInContext(datum.value[self.name], self, datum)]
        return []


class _Several(NamedTuple):
    selectors: list[Any]

    def find(self, datum: Datum) -> list[Datum]:
        return [match for selector in self.selectors for match in selector.find(datum)]


class _Filter(NamedTuple):
    test: Formula

    def find(self, datum: Datum) -> list[Datum]:
        return [child for child in Wildcard().find(datum) if self.test(child)]


class _Length:
    def find(self, datum: Datum) -> list[Datum]:
        length = _length(datum.value)
        return [] if length is ABSENT else [DatumInContext(length, _Key("`len`"), datum)]


def _only(nodes: list[Datum]) -> Json:
    return nodes[0].value if len(nodes) == 1 else ABSENT


def _length(value: Json) -> Json:
    return len(value) if isinstance(value, str | list | dict) else ABSENT


def _like(text: Json, pattern: Json, whole: bool = False) -> bool:
    if not (isinstance(text, str) and isinstance(pattern, str)):
        return False
    # In the RFC's patterns a dot matches neither kind of line break.
    pattern = re.sub(r"(\\.|\[(?:\\.|[^\]\\])*+\]?)|\.", lambda part: part[1] or r"[^\r\n]", pattern)
    return patterns.matches(patterns.compiled(pattern), text, whole)


def _less(left: Json, right: Json) -> bool:
    ordered = (is_number(left) and is_number(right)) or (isinstance(left, str) and isinstance(right, str))
    return ordered and bool(left < right)


_OPERATORS: dict[str, Callable[[Json, Json], bool]] = {
    "==": same,
    "!=": lambda left, right: not same(left, right),
    "<": _less,
    ">": lambda left, right: _less(right, left),
    "<=": lambda left, right: _less(left, right) or same(left, right),
    ">=": lambda left, right: _less(right, left) or same(left, right),
    "=~": _like,
}
