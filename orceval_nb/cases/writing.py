"""Cases as files that read back unchanged."""

import csv
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orceval_nb.cases.case import Case
from orceval_nb.cases.files import EXPORTED, copy_files
from orceval_nb.cases.readers.cells import is_python_collection, is_wrapped_chat
from orceval_nb.cases.readers.names import is_free
from orceval_nb.cases.readers.sources import SUFFIXES
from orceval_nb.cases.records import spells_value, to_record
from orceval_nb.core.blobs import BlobFolder
from orceval_nb.core.errors import Error, listed
from orceval_nb.core.files import written_whole
from orceval_nb.core.values import ABSENT, Cell, Json, dumps, encode

_ORDER = ("id", "input", "expected", "expected_cells", "expected_calls", "tags", "critical", "enabled")
_FLAGS = {"critical": False, "enabled": True, "metrics_only": False}
_ALWAYS_JSON = (
    "expected_cells",
    "expected_calls",
    "recorded_calls",
    "metrics",
    "case_origin",
    "tags",
    "events",
)
# What a spreadsheet would run as a formula, or a reader would trim, convert or take for JSON.
_FRAGILE = re.compile(
    r"\A(?:[=+@\s]|<r>|-(?![\d.]+\Z)|\Z)|\s\Z|[\x00-\x08\x0b-\x1f\ufffe\uffff]|_x[0-9a-fA-F]{4}_"
)
_UNSAFE_IN_XML = re.compile(r"[\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")


def write_cases(cases: Sequence[Case], path: str | os.PathLike[str]) -> None:
    """Write cases in the format that the suffix names. The file appears whole or not at all."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise Error(f"{path.name} is not a kind of file that can be written: {listed(SUFFIXES)}.")
    copy_files(cases, BlobFolder(path.parent, EXPORTED))
    with written_whole(path) as scratch:
        _write([to_record(case) for case in cases], scratch, suffix)


def _write(records: list[dict[str, Json]], path: Path, suffix: str) -> None:
    if suffix not in (".csv", ".tsv", ".xlsx", ".parquet") and any(
        is_wrapped_chat(r["input"]) for r in records
    ):
        records = [{"input:json": dumps(record.pop("input")), **record} for record in records]
    if suffix in (".jsonl", ".ndjson"):
        path.write_bytes(b"".join(encode(record) + b"\n" for record in records))
    elif suffix == ".json":
        path.write_bytes(b"[\n" + b",\n".join(map(encode, records)) + b"\n]\n")
    elif suffix in (".yaml", ".yml"):
        from orceval_nb.cases.readers.yaml_files import write_yaml

        write_yaml(records, path)
    elif suffix == ".parquet":
        import polars as pl

        pl.DataFrame(_columns(records, sheet=False)).write_parquet(path)
    elif suffix == ".xlsx":
        from orceval_nb.cases.readers.workbooks import write_workbook

        write_workbook(_columns(records, sheet=True), path)
    else:
        columns = _columns(records, sheet=True)
        # Excel needs the byte-order mark to know that the file is UTF-8.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
            writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))


def _columns(records: list[dict[str, Json]], sheet: bool) -> dict[str, list[Any]]:
    """Text columns. One whose values would not all survive as plain text is JSON, and named `name:json`."""
    records = [_flat(record) for record in records]
    found = dict.fromkeys(["id", "input", *(name for record in records for name in record)])
    columns: dict[str, list[Any]] = {}
    for name in [name for name in _ORDER if name in found] + [name for name in found if name not in _ORDER]:
        values = [record.get(name, _FLAGS.get(name, ABSENT)) for record in records]
        present = [value for value in values if value is not ABSENT]
        if name == "expected_cells" and sheet and "expected" in columns:
            continue
        if name == "tags" and all(_is_plain_tag(tag) for tags in present for tag in tags):
            columns[name] = [None if tags is ABSENT else ", ".join(tags) for tags in values]
        elif name not in _ALWAYS_JSON and _are_plain(present, name == "expected", sheet):
            columns[name] = [None if value is ABSENT else str(value) for value in values]
        else:
            heading = name if name in _ALWAYS_JSON or name in _FLAGS else f"{name}:json"
            columns[heading] = [None if value is ABSENT else _json(value) for value in values]
    return columns


def _flat(record: dict[str, Json]) -> dict[str, Json]:
    """The record with its metadata as columns, as far as they cannot be taken for something else."""
    metadata: dict[str, Json] = record.pop("metadata", {})
    if all(map(is_free, metadata)):
        return record | metadata
    return record | {"metadata": metadata}


def _are_plain(values: list[Json], expected: bool, sheet: bool) -> bool:
    if not all(isinstance(value, str) and not _FRAGILE.search(value) for value in values):
        return False
    if any(map(is_python_collection, values)):
        return False
    if not sheet:
        return True
    if expected:
        return all(isinstance(value, Cell) or not spells_value(value) for value in values)
    return not all(value[0] in "{[" for value in values)


def _is_plain_tag(tag: str) -> bool:
    return not _FRAGILE.search(tag) and not re.search(r"[,;|\[]", tag)


def _json(value: Json) -> str:
    return _UNSAFE_IN_XML.sub(lambda found: f"\\u{ord(found[0]):04x}", dumps(value))
