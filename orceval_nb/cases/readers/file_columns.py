"""Columns whose cells name files."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from orceval_nb.cases.files import named_file
from orceval_nb.cases.readers import cells
from orceval_nb.cases.readers.columns import Columns, names_asked
from orceval_nb.cases.readers.names import KNOWN, USUAL, plain
from orceval_nb.cases.readers.table import SourceTable, columns_named, warn
from orceval_nb.core.attachments import File, FileRef, is_reference
from orceval_nb.core.errors import Error, listed, not_found
from orceval_nb.core.values import ABSENT


def attach_files(table: SourceTable, files: Columns, folder: Path, digests: dict[str, str]) -> list[str]:
    """Put files in place of their names in some columns, or under keys as in `input.scan`.

    Gives the columns, and notes the digest of each name that it read.
    """

    @functools.cache
    def read(name: str) -> FileRef:
        file = named_file(name, folder)
        digests[name] = file["sha256"]
        return file

    columns = []
    for asked in map(str, files if isinstance(files, list | tuple) else [] if files is None else [files]):
        is_whole = plain(asked) in map(plain, table.columns)
        name, *keys = [asked] if is_whole else asked.split(".")
        for column in columns_named(table.place, name, list(table.columns)):
            values = cells.values(table, column)
            if keys and not any(isinstance(value, dict | list) for value in values):
                raise not_found(table.place, "column", asked, table.columns)
            attached: list[Any] = []
            try:
                attached.extend(_attached(value, keys, read) for value in values)
            except Error as fault:
                raise type(fault)(f"{table.at(len(attached))}, column {asked!r}: {fault}") from None
            blanks = table.columns[column]
            table.columns[column] = [
                old if new is ABSENT else new for new, old in zip(attached, blanks, strict=True)
            ]
            columns.append(column)
    return columns


def columns_naming(table: SourceTable, asked: Mapping[str, Columns]) -> list[str]:
    """The columns with a cell that names a file of the table's zip. An id or a label may look like one."""
    inputs = {name for tier in USUAL["input"] for name in tier}
    taken = set(map(plain, names_asked({**asked, "input": None}))) | KNOWN - inputs
    taken -= set(map(plain, names_asked({"input": asked.get("input")})))
    return [
        name
        for name in table.columns
        if plain(name) not in taken and _paths(table.filled(name)) & table.zipped_with
    ]


def warn_of_unnamed(table: SourceTable, named: Iterable[str]) -> None:
    """Warn of the files of a zip that no case has, since a name left as text shows a model nothing."""
    if unnamed := sorted(table.zipped_with - _paths(named)):
        warn(
            f"{table.place} was zipped with {listed(unnamed)}, which no case has. "
            "To take them, name the columns that list them with files=."
        )


def _paths(values: Iterable[Any]) -> set[str]:
    names = (value.strip() for value in values if isinstance(value, str) and len(value) < 1000)
    return {str(PurePosixPath(name.replace("\\", "/"))) for name in names}


def _attached(value: Any, keys: Sequence[str], read: Callable[[str], FileRef]) -> Any:
    if value is ABSENT or value is None or isinstance(value, File) or is_reference(value):
        return value
    if isinstance(value, list | tuple):
        return [_attached(item, keys, read) for item in value]
    if keys and isinstance(value, dict):
        if keys[0] not in value:
            raise not_found("It", "key", keys[0], value)
        return value | {keys[0]: _attached(value[keys[0]], keys[1:], read)}
    if keys or not isinstance(value, str | Path):
        raise Error(
            f"{value!r:.80} is not the name of a file. Name a key that holds one as in files='input.scan'."
        )
    return read(str(value).strip()) if str(value).strip() else None
