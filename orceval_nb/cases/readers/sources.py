"""Any file, frame or list as a table."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from orceval_nb.cases.readers.packed import check_parquet, gunzipped
from orceval_nb.cases.readers.sheets import read_delimited
from orceval_nb.cases.readers.table import (
    Layout,
    SourceTable,
    check_bytes,
    check_names,
    check_shape,
    table_of,
    zipped,
)
from orceval_nb.cases.readers.text_files import decoded, read_json
from orceval_nb.core.errors import Error, NotFound, describe, listed
from orceval_nb.core.values import ABSENT, Cell

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pl.DataFrame | pl.LazyFrame | Iterable[Any]"
"""A path, a pandas or polars frame, or a list of dicts, cases or bare inputs."""

SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".parquet")


class Unpacked(NamedTuple):
    """The table of a zip, in a folder that is about to be removed."""

    table: Path
    others: frozenset[str]
    """The paths of its other files from the table's folder, but for those that an export keeps by hash."""


def read_records(
    source: Source,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    header: int | None = None,
    ignore: str | Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """A source's rows as dicts. A sheet's text is a `Cell`. A blank cell or a frame's gap has no key."""
    if (
        (header, ignore) == (None, None)
        and isinstance(source, list)
        and all(type(item) is dict for item in source)
    ):
        return source
    return records_of(read_table(source, Layout(["output"], encoding, sheet, header, ignore)))


def records_of(table: SourceTable) -> list[dict[str, Any]]:
    """A table's rows as dicts, in the form that `read_records` gives."""
    columns = table.columns
    if table.kind == "sheet":
        columns = {name: [Cell(v) if type(v) is str else v for v in table.filled(name)] for name in columns}
    return zipped(columns, len(table.numbers))


def read_table(source: Any, layout: Layout) -> SourceTable:
    """A source's columns, but for those that are left out."""
    if isinstance(source, SourceTable):
        return source
    if isinstance(source, Unpacked):
        table = read_table(source.table, layout)
        table.zipped_with = source.others
        return table
    if isinstance(source, str | os.PathLike):
        table = _read_file(path := Path(source).expanduser(), layout)
        table.folder = path.parent
    else:
        table = _from_memory(source)
    return table if table.kind == "sheet" else laid_out(table, layout)


def laid_out(table: SourceTable, layout: Layout) -> SourceTable:
    """Apply a layout to a table that names its own columns, as all but sheets do."""
    if layout.header:
        raise Error(f"{table.place} names its own columns. header= is for CSV, TSV and XLSX files.")
    table.columns = {name: table.columns[name] for name in layout.kept(table.place, list(table.columns))}
    return table


def _from_memory(source: Any) -> SourceTable:
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "pandas" in libraries and source.ndim == 2:
        return _from_pandas(source)
    if "polars" in libraries and hasattr(source, "lazy"):
        return _from_polars(source.lazy().collect(), "The frame")
    if (
        isinstance(source, Mapping | bytes | set)
        or not isinstance(source, Iterable)
        or hasattr(source, "read")
    ):
        raise Error(
            f"A source is a path, a frame or a list of dicts or cases, not a {type(source).__name__}."
        )
    records = list(source)
    return table_of("The list", records, range(1, len(records) + 1), "item")


def _read_file(path: Path, layout: Layout) -> SourceTable:
    is_zipped = path.suffix.lower() == ".gz"
    name = path.stem if is_zipped else path.name
    suffix = Path(name).suffix.lower()
    try:
        if not path.is_file():
            raise NotFound(f"There is no file {str(path)!r:.200} (the working folder is {Path.cwd()}).")
        if suffix not in SUFFIXES or (is_zipped and suffix in (".parquet", ".xlsx")):
            raise Error(
                f"{path.name} is not a kind of file that can be read: {listed(SUFFIXES)}. "
                "Those that are text may end in .gz."
            )
        check_bytes(path.name, path.stat().st_size)
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix == ".xlsx":
            from orceval_nb.cases.readers.workbooks import read_workbook

            return read_workbook(path, layout)
        text = decoded(gunzipped(path) if is_zipped else path.read_bytes(), name, layout.encoding)
    except OSError as fault:
        raise Error(f"{path.name:.200} cannot be read: {fault.strerror or fault}.") from None
    if suffix in (".csv", ".tsv"):
        return read_delimited(text, name, layout)
    if suffix in (".yaml", ".yml"):
        from orceval_nb.cases.readers.yaml_files import read_yaml

        return read_yaml(text, name)
    return read_json(text, name)


def _read_parquet(path: Path) -> SourceTable:
    import polars as pl
    from pyarrow import ArrowException

    try:
        check_parquet(path)
        return _from_polars(pl.scan_parquet(path, glob=False).collect(), path.name)
    except (pl.exceptions.PolarsError, ArrowException) as fault:
        raise Error(f"{path.name} is not a readable Parquet file: {describe(fault)}") from None


def _from_polars(frame: "pl.DataFrame", place: str) -> SourceTable:
    check_shape(place, *frame.shape)
    columns = {
        column.name: [ABSENT if value is None or value != value else value for value in column.to_list()]
        for column in frame
    }
    return SourceTable(place, columns, range(1, len(frame) + 1), kind="frame")


def _from_pandas(frame: "pd.DataFrame") -> SourceTable:
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    check_shape("The frame", *frame.shape)
    check_names("The frame", [str(name) for name in frame.columns])
    columns = {
        str(name): [
            ABSENT if missing else value
            for value, missing in zip(column.tolist(), column.isna().tolist(), strict=True)
        ]
        for name, column in frame.items()
    }
    return SourceTable("The frame", columns, range(1, len(frame) + 1), kind="frame")
