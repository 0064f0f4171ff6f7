"""Deciding what each column of a table is for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from orceval_nb.cases.readers.names import (
    LABELS,
    USUAL,
    holds_assertions,
    is_usual,
    plain,
    resembles_expectation,
    resembles_expected_calls,
    resembles_truth,
)
from orceval_nb.cases.readers.table import SourceTable, columns_named
from orceval_nb.core.errors import Error, listed, not_found
from orceval_nb.core.values import ABSENT

Columns = str | Sequence[str] | None
"""One column, several, or None to go by the usual names."""

Choice = str | dict[str, str]
"""One column, or the column for each key of a dict."""

_EVENT_KEY = re.compile(r"""["'](signal|update|args)["']\s*:""")
_HAVE_PARTS = ("input", "expected", "tags")
"""The roles that columns such as input.city make up together."""


class Roles:
    """The columns that play each role. Those that play none are kept as metadata."""

    def __init__(self, table: SourceTable, asked: Mapping[str, Columns], files: Sequence[str] = ()) -> None:
        self._table = table
        self.assertions = [name for name in table.columns if holds_assertions(name)]
        self.rest = {name: plain(name) for name in table.columns if name not in self.assertions}
        self.chosen: dict[str, Choice] = {}
        for role, columns in asked.items():
            if columns is not None:
                self._take(role, self._named(role, columns))
        for role in USUAL:
            if asked.get(role) is None and role not in ("input", "expected", "events"):
                self._take(role, self._usual(role))
        self._take("events", self._events())
        if asked.get("input") is None:
            self._take("input", self._variables() or self._usual("input") or self._prefixed("input"))
            self._add_to_input([name for name in files if name in self.rest and not is_usual(name)])
        if "input" not in self.chosen:
            raise self._unclear("none of its columns has a usual name for the input", "input")
        for name in filter(resembles_expected_calls, self.rest):
            raise self._unclear(f"{name!r} would not be checked, since tool calls go in 'expected_calls'", "")
        if asked.get("expected") is None:
            self._take("expected", self._expected(guessed_input=asked.get("input") is None))
            self._refuse_misspellings()
            self._refuse_rival_truth()
        for name in self.rest.keys() & files:
            raise self._unclear(
                f"the files in {name!r} are not in the input, so nothing would see them", "input"
            )

    def _add_to_input(self, names: list[str]) -> None:
        if names:
            chosen = self.chosen.get("input", {})
            parts = {chosen: chosen} if isinstance(chosen, str) else chosen
            self._take("input", _one_or_all(parts | {name: name for name in names}))

    def _take(self, role: str, choice: Choice | None) -> None:
        if choice:
            self.chosen[role] = choice
            for name in names_in(choice):
                self.rest.pop(name, None)

    def _named(self, role: str, columns: str | Sequence[str]) -> Choice | None:
        several = isinstance(columns, list | tuple)
        if several and len(columns) > 1 and role in ("id", "critical"):
            raise Error(f"{role}= names one column, not {listed(columns)}.")
        found = {str(name): self._column(str(name)) for name in (columns if several else [columns])}
        # Assertions become metrics whatever they are called here: as text they would never match.
        found = {key: name for key, name in found.items() if name not in self.assertions}
        return found if several and role not in ("id", "critical") else next(iter(found.values()), None)

    def _column(self, name: str) -> str:
        alike = columns_named(self._table.place, name, list(self._table.columns))
        if len(alike) != 1:
            raise not_found(self._table.place, "column", name, self._table.columns)
        return alike[0]

    def _usual(self, role: str) -> Choice | None:
        for tier in USUAL[role]:
            found = [name for name, spelt in self.rest.items() if spelt in tier]
            if len(found) > 1:
                raise self._unclear(f"{listed(found)} could each be its {role}", role)
            if found:
                return found[0]
            if role in _HAVE_PARTS and (dotted := self._starting(f"{role}.", f"{role}s.")):
                return dotted
        return None

    def _events(self) -> Choice | None:
        """The column of signals and updates. Other things are called events too, and stay metadata."""
        found = [
            name
            for name, spelt in self.rest.items()
            if spelt == "events" and any(_EVENT_KEY.search(str(cell)) for cell in self._table.filled(name))
        ]
        if len(found) > 1:
            raise self._unclear(f"{listed(found)} could each be its events", "events")
        return found[0] if found else None

    def _starting(self, *prefixes: str) -> dict[str, str]:
        return {
            name.strip()[len(prefix) :]: name
            for name, spelt in self.rest.items()
            for prefix in prefixes
            if spelt.startswith(prefix)
        }

    def _prefixed(self, word: str) -> Choice | None:
        found = self._starting(f"{word}_")
        return _one_or_all({key: name for key, name in found.items() if key != "tokens"})

    def _variables(self) -> Choice | None:
        """The input columns of a promptfoo CSV: all that do not start with two underscores."""
        if not any(name.startswith("__") for name in self.assertions):
            return None
        return _one_or_all({name: name for name in self.rest if not name.startswith("__")})

    def _expected(self, guessed_input: bool) -> Choice | None:
        if usual := self._usual("expected") or self._prefixed("expected"):
            return usual
        # A bare `output` column is never taken: it may be what a model said, which would pass against itself.
        input_name = plain(names_in(self.chosen["input"])[0]) if guessed_input else ""
        if input_name.startswith("input_"):
            return self._prefixed("output")
        partners = {"text": LABELS, "inputs": ("outputs",)}.get(input_name, ())
        return _one_or_all({spelt: name for name, spelt in self.rest.items() if spelt in partners})

    def _refuse_rival_truth(self) -> None:
        """Refuse to expect a column such as `answer` beside one such as `gold_answer`."""
        taken = names_in(self.chosen.get("expected", {}))
        if all(plain(name) in USUAL["expected"][0] or plain(name).startswith("expected") for name in taken):
            return
        if rivals := list(filter(resembles_truth, self.rest)):
            cause = f"{listed(taken)} may be what a model said, and {listed(rivals)} the truth"
            raise self._unclear(cause, "expected")

    def _refuse_misspellings(self) -> None:
        suspects = [name for name in self.rest if resembles_expectation(name)]
        if not suspects:
            return
        expectations = [self._table.filled(name) for name in names_in(self.chosen.get("expected", {}))]
        for name in suspects:
            for index, value in enumerate(self._table.filled(name)):
                if value is not ABSENT and all(column[index] is ABSENT for column in expectations):
                    if expectations and self.rest[name] in USUAL["expected"][1]:
                        break
                    raise Error(
                        f"{self._table.at(index)} has {name!r} but no 'expected', so it would go unchecked. "
                        f"The columns are {listed(self._table.columns)}. Correct the name, or pass "
                        f"expected={name!r} (expected=[] if nothing is expected)."
                    )

    def _unclear(self, cause: str, role: str) -> Error:
        remedy = (
            f'Say which with {role}="..."'
            if role in ("input", "expected", "id", "tags", "critical")
            else "Rename it, or leave it out with ignore="
        )
        is_title = role == "input" and self._table.kind == "sheet"
        return Error(
            f"{self._table.place}: {cause}. Its columns are {listed(self._table.columns)}. {remedy}."
            + (" If those are not its column names, number their row with header=." if is_title else "")
        )


def names_asked(options: Mapping[str, Any]) -> list[str]:
    """The column names in options such as input= and expected=."""
    asked = filter(None, map(options.get, ("input", "expected", "id", "tags", "critical")))
    return [str(name) for each in asked for name in (each if isinstance(each, list | tuple) else [each])]


def names_in(choice: Choice) -> list[str]:
    """The columns of a choice."""
    return [choice] if isinstance(choice, str) else list(choice.values())


def _one_or_all(found: dict[str, str]) -> Choice | None:
    return next(iter(found.values())) if len(found) == 1 else found or None
