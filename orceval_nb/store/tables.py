"""Records to Parquet and back. A record's class is the one statement of its table's columns."""

import contextlib
import functools
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TypeVar

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.json
from msgspec import Struct, inspect

from orceval_nb.core.errors import Damaged
from orceval_nb.core.files import scratch_beside
from orceval_nb.core.references import needs_hiding
from orceval_nb.core.secrets import HIDDEN
from orceval_nb.store.hiding import hidden

Record = TypeVar("Record", bound=Struct)

_PLAIN: dict[type[inspect.Type], pa.DataType] = {
    inspect.BoolType: pa.bool_(),
    inspect.IntType: pa.int64(),
    inspect.FloatType: pa.float64(),
    inspect.StrType: pa.string(),
    inspect.DateTimeType: pa.timestamp("us", "UTC"),
}
# Arrow's JSON reader is six times as quick as polars' on usual rows, but refuses a line of about a megabyte.
_LONGEST_FOR_ARROW = 500_000
_DECODED_ROWS = 2000
# One row is read by decoding its whole group, so groups are kept small in rows and in bytes.
_GROUP_ROWS = 16_384
_GROUP_BYTES = 8_000_000
# At zstd's lightest level, long texts are written in under half the time, and take a tenth more room.
_LONG_ROW_BYTES = 10_000


@functools.cache
def _columns_of(record: type[Struct]) -> list[tuple[str, pa.DataType]]:
    return [(field.name, field.type) for field in _type_of(inspect.type_info(record))]


@functools.cache
def _optional_in(record: type[Struct]) -> list[str]:
    return [field.name for field in msgspec.structs.fields(record) if field.default is None]


def _type_of(info: inspect.Type) -> pa.DataType:
    if isinstance(info, inspect.UnionType):
        return _type_of(next(part for part in info.types if not isinstance(part, inspect.NoneType)))
    if isinstance(info, inspect.ListType | inspect.VarTupleType):
        return pa.list_(_type_of(info.item_type))
    if isinstance(info, inspect.StructType):
        return pa.struct([(field.name, _type_of(field.type)) for field in info.fields])
    return _PLAIN[type(info)]


@functools.cache
def schema_of(record: type[Struct]) -> pl.Schema:
    """The columns of a record's table."""
    return pl.DataFrame(pa.Table.from_batches([], pa.schema(_columns_of(record)))).schema


def frame_of(lines: list[bytes], record: type[Struct]) -> pl.DataFrame:
    """A table of records that are given as lines of JSON, with their keys hidden."""
    if not lines:
        return schema_of(record).to_frame()
    text = b"\n".join(lines)
    if needs_hiding(text):
        lines = list(map(hidden, lines))
        text = b"\n".join(lines)
    if max(map(len, lines)) > _LONGEST_FOR_ARROW:
        return pl.read_ndjson(text, schema=schema_of(record))
    columns = pyarrow.json.ParseOptions(explicit_schema=pa.schema(_columns_of(record)))
    return pl.DataFrame(pyarrow.json.read_json(pa.BufferReader(text), parse_options=columns))


def scan_tables(paths: Iterable[Path], schema: pl.Schema) -> pl.LazyFrame:
    """Read files as one table. A column or nested field that a file lacks is null, and others are skipped.

    The files are opened now, so that a later merge cannot take them away.
    """
    with contextlib.ExitStack() as files:
        opened: list[IO[bytes]] = [files.enter_context(path.open("rb")) for path in paths]
        return pl.scan_parquet(
            opened,
            schema=schema,
            missing_columns="insert",
            extra_columns="ignore",
            cast_options=pl.ScanCastOptions(missing_struct_fields="insert", extra_struct_fields="ignore"),
        )


def records_of(
    table: pl.LazyFrame, record: type[Record], restore: Callable[[bytes], bytes] | None = None
) -> Iterator[Record]:
    """The records of a table, a batch at a time. Their keys stay hidden unless `restore` puts them back."""
    decoder = msgspec.json.Decoder(record)
    # Left to itself, polars gives at most a group at a time, and groups are bounded in bytes.
    for group in table.collect_batches():
        for batch in group.iter_slices(_DECODED_ROWS):
            lines = io.BytesIO()
            batch.drop(name for name in _optional_in(record) if batch[name].count() == 0).write_ndjson(lines)
            text = lines.getvalue()
            if restore and HIDDEN.encode() in text:
                text = b"\n".join(map(restore, text.splitlines()))
            yield from decoder.decode_lines(text)


def write_table(table: pl.LazyFrame, folder: Path, stem: str, row_bytes: int) -> Path:
    """Write `<stem>-<checksum>.parquet`, whole or not at all. `row_bytes` is the size of a usual row."""
    with scratch_beside(folder / f"{stem}.parquet") as scratch:
        try:
            group_rows = max(1, min(_GROUP_ROWS, _GROUP_BYTES // max(row_bytes, 1)))
            level = 1 if row_bytes > _LONG_ROW_BYTES else None
            table.sink_parquet(
                scratch, compression_level=level, row_group_size=group_rows, sync_on_close="data"
            )
        except pl.exceptions.PolarsError as fault:
            raise OSError(str(fault)) from fault
        return scratch.replace(folder / f"{stem}-{_checksum(scratch)}.parquet")


def verify(path: Path) -> None:
    """Refuse a table whose bytes have changed. Parquet alone might read a flipped bit as another value."""
    stat = path.stat()
    if not _is_intact(path, stat.st_size, stat.st_mtime_ns):
        raise Damaged(path, "its content does not match the checksum in its name")


@functools.lru_cache(maxsize=16_384)
def _is_intact(path: Path, size: int, modified: int) -> bool:
    return path.stem.endswith(_checksum(path))


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"
