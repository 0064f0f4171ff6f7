"""The Parquet parts that hold a run's rows.

Each save is numbered, and a part is named for the range of saves that it holds. A merged part thereby
replaces those inside its range the moment that it appears, so a crash never doubles or drops a row.
"""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import polars as pl

from orceval_nb.core.errors import Damaged, listed
from orceval_nb.store.records import RowRecord
from orceval_nb.store.tables import frame_of, scan_tables, schema_of, verify, write_table

_NAME = re.compile(r"rows-(\d+)-(\d+)-(?:(\w+)-)?\w{8}\.parquet")


class Part(NamedTuple):
    """The file that holds saves `first` to `last`."""

    first: int
    last: int
    path: Path
    run_id: str | None
    """None in a part that 0.1.0 wrote."""


def _names_in(folder: Path) -> list[re.Match[str]]:
    return [name for name in map(_NAME.fullmatch, os.listdir(folder)) if name]  # noqa: PTH208


def _all_in(folder: Path) -> list[Part]:
    parts = [Part(int(name[1]), int(name[2]), folder / name[0], name[3]) for name in _names_in(folder)]
    return sorted(parts, key=lambda part: (part.first, -part.last))


def refuse_mixed(folder: Path, run_id: str) -> None:
    """Refuse a folder with the rows of two runs, as when git merges two that took the same number."""
    names = _names_in(folder)
    if len({name.group(1, 2) for name in names if name[3] in (None, run_id)}) < len(names):
        raise Damaged(
            folder,
            f"it holds the rows of two runs, as after a merge of two copies of the workspace. Its manifest "
            f"is that of run {run_id}, and its tables are {listed(sorted(name[0] for name in names))}",
        )


def parts_in(folder: Path) -> list[Part]:
    """The current parts, verified and in order."""
    parts: list[Part] = []
    for part in _all_in(folder):
        reached = parts[-1].last if parts else 0
        if part.first > reached + 1:
            raise Damaged(folder, f"the table before {part.path.name} is missing")
        if part.last > reached:
            verify(part.path)
            parts.append(part)
    return parts


def rows_of_run(lines: list[bytes], evaluation: str, version: int) -> pl.LazyFrame:
    """Encoded records as a table. It names its run, so that a file makes sense alone."""
    run = pl.lit(evaluation).alias("evaluation"), pl.lit(version, pl.Int64).alias("version")
    rows = frame_of(lines, RowRecord)
    return rows.with_columns(run).select("evaluation", "version", *rows.columns).lazy()


def scan(parts: list[Part]) -> pl.LazyFrame:
    """The rows of these parts, with today's columns whichever release wrote them."""
    schema = pl.Schema({"evaluation": pl.String(), "version": pl.Int64(), **schema_of(RowRecord)})
    return scan_tables((part.path for part in parts), schema) if parts else pl.LazyFrame(schema=schema)


def write(rows: pl.LazyFrame, folder: Path, run_id: str, first: int, last: int, row_bytes: int) -> Part:
    """Add a part, and remove any that it replaces."""
    written = Part(first, last, write_table(rows, folder, f"rows-{first}-{last}-{run_id}", row_bytes), run_id)
    for part in _all_in(folder):
        if first <= part.first and part.last <= last and part != written:
            # Windows keeps a file that a reader has open. It is ignored, and goes at a later merge.
            with contextlib.suppress(OSError):
                part.path.unlink()
    return written
