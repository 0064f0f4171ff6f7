"""Looking at cases before and after they are stored: a file's preview, and a search."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orceval_nb.cases.case import Case
from orceval_nb.cases.readers.archives import opened
from orceval_nb.cases.readers.columns import names_asked
from orceval_nb.cases.readers.reading import read_cases
from orceval_nb.cases.readers.sources import read_table, records_of
from orceval_nb.cases.readers.table import DatasetWarning, Layout
from orceval_nb.core.chat import TURN, is_script
from orceval_nb.core.errors import Error
from orceval_nb.core.values import ABSENT, Json, as_text


class Preview(NamedTuple):
    """A source as it is, and as the cases that it would become."""

    columns: list[str]
    records: list[dict[str, Json]]
    """The first few rows."""
    cases: list[Case]
    """The first few cases, or none if there is a `problem`."""
    total: int
    notes: list[str]
    """What an import would warn of."""
    problem: str | None
    """Why an import would be refused."""
    numbers: Sequence[int] = ()
    """Where each of the `records` is in the file."""


def preview(
    path: Path, rows: int = 5, stored_as: Callable[[list[Case]], list[Case]] = list, **options: Any
) -> Preview:
    """Show the cases of a file with these options, and what `stored_as` makes of them. Nothing is stored."""
    records: list[dict[str, Json]] = []
    cases: list[Case] = []
    numbers: Sequence[int] = ()
    problem = None
    try:
        with noted() as notes, opened(path) as source:
            given = {name: options.get(name) for name in ("encoding", "sheet", "header", "ignore")}
            table = read_table(source, Layout(names_asked(options), **given))
            records, numbers = records_of(table), table.numbers
            cases = stored_as(read_cases(table, **options))
    except Error as refusal:
        notes, problem = [], str(refusal)
    columns = list(dict.fromkeys(name for record in records for name in record))
    total = len(cases or records)
    return Preview(columns, records[:rows], cases[:rows], total, notes, problem, numbers[:rows])


@contextlib.contextmanager
def noted() -> Iterator[list[str]]:
    """Collect the block's dataset warnings in a list, filled when it ends, instead of printing them."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DatasetWarning)
        yield notes
    notes += [str(each.message) for each in caught if each.category is DatasetWarning]


def matching(cases: Iterable[Case], text: str) -> list[Case]:
    """The cases with every word of `text` in their id, input, expected output or tags, in any case."""
    words = text.casefold().split()

    def matches(case: Case) -> bool:
        expected = "" if case.expected is ABSENT else as_text(case.expected)
        about = " ".join([str(case.id), as_text(case.input), expected, *case.tags]).casefold()
        return all(word in about for word in words)

    return list(filter(matches, cases) if words else cases)


def is_conversation(case: Case) -> bool:
    """Whether a case's input reads as the script of a chat. A workflow's arguments are a list too."""
    steps = (case.origin or {}).get("steps")
    if case.events or (
        steps and not any(isinstance(step, dict) and step.get("kind") == TURN for step in steps)
    ):
        return False
    items = case.input["messages"] if isinstance(case.input, dict) and is_script(case.input) else case.input
    if not isinstance(items, list) or not items:
        return False
    return all(isinstance(item, str) or (isinstance(item, dict) and "role" in item) for item in items)
