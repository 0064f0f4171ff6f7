"""What every kind of source is read into, and the limits that hold for all of them."""

import sys
import traceback
import warnings
from collections.abc import Mapping, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, Final, Literal

from msgspec import Struct

from orceval_nb.cases.readers.names import plain
from orceval_nb.core.errors import Error, not_found
from orceval_nb.core.values import ABSENT

MAX_BYTES: Final = 1 << 30
MAX_ROWS: Final = 2_000_000
MAX_COLUMNS: Final = 1_000
MAX_CELLS: Final = 50_000_000
MOST_EXACT_FLOAT: Final = 10**15
"""A spreadsheet keeps 15 digits of a number."""


class DatasetWarning(UserWarning):
    """Something was done to a dataset that its owner should know of, such as skipping a title line."""


class Numeral(float):
    """A number that remembers how it was typed, because `1.10` may be a version and `1e5` a code."""

    text: str

    def __init__(self, text: str) -> None:
        self.text = text


class Layout(Struct, frozen=True):
    """What the user has said of a source's layout. See `Datasets.add`."""

    asked: Sequence[str] = ()
    """The columns that were named."""
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None
    ignore: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.header is not None and (type(self.header) is not int or self.header < 1):
            raise Error(f"header= is a row's number, and the first row is 1. It cannot be {self.header!r}.")

    def kept(self, place: str, names: Sequence[str]) -> list[str]:
        """The columns that are not left out."""
        ignored = self.ignore if isinstance(self.ignore, list | tuple) else [self.ignore]
        left_out = [columns_named(place, str(name), names) for name in ignored if name is not None]
        return [name for name in names if not any(name in found for found in left_out)]


def columns_named(place: str, name: str, names: Sequence[str]) -> list[str]:
    """The column of exactly this name, or else those that are spelt alike."""
    found = [name] if name in names else [each for each in names if plain(each) == plain(name)]
    if not found:
        raise not_found(place, "column", name, names)
    return found


class SourceTable(Struct):
    """Columns of equal length, with ABSENT where a row has no value."""

    place: str
    columns: dict[str, list[Any]]
    numbers: Sequence[int]
    """Where each row is in its source."""
    unit: str = "row"
    kind: Literal["records", "frame", "sheet"] = "records"
    """Records have exact types. In a frame, empty text is a blank. A sheet's text may also spell a value."""
    folder: Path | None = None
    """Where a file's table is, and so the files that it names."""
    zipped_with: frozenset[str] = frozenset()
    """The paths from there of the other files of its zip."""

    def at(self, index: int) -> str:
        """The place of a row, for a message."""
        return f"{self.place}, {self.unit} {self.numbers[index]}"

    def filled(self, name: str) -> list[Any]:
        """A column with ABSENT for its blank cells."""
        if self.kind == "records":
            return self.columns[name]
        return [ABSENT if isinstance(v, str) and not v.strip() else v for v in self.columns[name]]


def zipped(columns: Mapping[str, Sequence[Any]], length: int) -> list[dict[str, Any]]:
    """Columns as one dict a row, without what is ABSENT."""
    records: list[dict[str, Any]] = [{} for _ in range(length)]
    for name, values in columns.items():
        for record, value in zip(records, values, strict=True):
            if value is not ABSENT:
                record[name] = value
    return records


def table_of(place: str, records: Sequence[Any], numbers: Sequence[int], unit: str = "row") -> SourceTable:
    """A table of dicts. A list without any dict is a list of inputs."""
    is_record = {kind: issubclass(kind, Mapping) for kind in set(map(type, records))}
    if records and not any(is_record.values()):
        records = [{"input": value} for value in records]
    elif not all(is_record.values()):
        index = next(index for index, record in enumerate(records) if not is_record[type(record)])
        raise Error(
            f"{place}, {unit} {numbers[index]} is {records[index]!r:.80}, but the other rows are objects "
            'such as {"input": ..., "expected": ...}.'
        )
    names = dict.fromkeys(chain.from_iterable(records))
    check_shape(place, len(records), len(names))
    check_names(place, [str(name) for name in names])
    columns = {str(name): [record.get(name, ABSENT) for record in records] for name in names}
    for column in columns.values():
        # NaN is how the rows of a frame, such as those of to_dict("records"), say that a cell is blank.
        if float in map(type, column):
            column[:] = [ABSENT if type(value) is float and value != value else value for value in column]
    return SourceTable(place, columns, numbers, unit)


def check_shape(place: str, rows: int, columns: int, cells: int = 0) -> None:
    """Refuses a table that is past the limits."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (cells or rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise Error(f"{place} has {count:,} {unit}, and the limit is {limit:,}. Split or trim it.")


def check_bytes(place: str, size: int) -> None:
    """Refuses a file that is past the limit, before it is read."""
    if size > MAX_BYTES:
        raise Error(
            f"{place} holds at least {size >> 20:,} MB, and the limit is {MAX_BYTES >> 20:,} MB. Split it."
        )


def check_names(place: str, names: Sequence[str]) -> None:
    """Refuses two columns of one name, since one would hide the other."""
    seen = set()
    for name in names:
        if name in seen:
            raise Error(f"{place} has two columns named {name!r}. Rename or remove one.")
        seen.add(name)


def warn_of_trimming(place: str, remedy: str) -> None:
    """Warn that spaces around cells were removed. They are mostly slips, but a case can be about them."""
    warn(f"{place} is the first with spaces around a cell. Such spaces were removed; to keep them, {remedy}.")


def warn(message: str) -> None:
    """Issue a DatasetWarning that points at the user's own line of code."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = takewhile(lambda module: module.startswith(("orceval_nb.", "contextlib")), modules)
    warnings.warn(message, DatasetWarning, stacklevel=1 + len(list(ours)))
