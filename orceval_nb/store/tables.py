"""Records to Parquet and back. A record's class is the one statement of its table's columns."""

import functools
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl
from msgspec import Struct, inspect

from orceval_nb.store.files import Damaged, scratch_beside

Record = TypeVar("Record", bound=Struct)

_PLAIN: dict[type[inspect.Type], pl.DataType] = {
    inspect.BoolType: pl.Boolean(),
    inspect.IntType: pl.Int64(),
    inspect.FloatType: pl.Float64(),
    inspect.StrType: pl.String(),
}
# One row is read by decoding its whole group, so groups are kept small in rows and in bytes.
_GROUP_ROWS = 16_384
_GROUP_BYTES = 8_000_000


@functools.cache
def schema_of(record: type[Struct]) -> pl.Schema:
    """The columns of a table of these records."""
    return pl.Schema(
        {field.name: _type_of(inspect.type_info(field.type)) for field in msgspec.structs.fields(record)}
    )


def _type_of(info: inspect.Type) -> pl.DataType:
    if isinstance(info, inspect.UnionType):
        return _type_of(next(part for part in info.types if not isinstance(part, inspect.NoneType)))
    if isinstance(info, inspect.ListType | inspect.VarTupleType):
        return pl.List(_type_of(info.item_type))
    if isinstance(info, inspect.StructType):
        return pl.Struct(schema_of(info.cls))
    return _PLAIN[type(info)]


def frame_of(lines: bytes, record: type[Struct]) -> pl.DataFrame:
    """Records given as lines of JSON, which is by far the quickest way to nested columns."""
    schema = schema_of(record)
    return pl.read_ndjson(lines, schema=schema) if lines else pl.DataFrame(schema=schema)


def records_of(table: pl.LazyFrame, record: type[Record]) -> Iterator[Record]:
    """The records of a table, a batch at a time."""
    decoder = msgspec.json.Decoder(record)
    for batch in table.collect_batches(chunk_size=2000):
        lines = io.BytesIO()
        batch.write_ndjson(lines)
        yield from decoder.decode_lines(lines.getbuffer())


def write_table(table: pl.LazyFrame, folder: Path, stem: str, row_bytes: int) -> Path:
    """Write `<stem>-<checksum>.parquet`, whole or not at all. `row_bytes` is the size of a usual row."""
    with scratch_beside(folder / f"{stem}.parquet") as scratch:
        try:
            group_rows = max(1, min(_GROUP_ROWS, _GROUP_BYTES // max(row_bytes, 1)))
            table.sink_parquet(scratch, row_group_size=group_rows, sync_on_close="data")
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
