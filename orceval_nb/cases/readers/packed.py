"""Measuring a compressed file before it is read, since a small one can hold more than memory does."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final
from xml.etree.ElementTree import Element, fromstring, iterparse

from orceval_nb.cases.readers.table import check_bytes, check_shape
from orceval_nb.core.errors import Error

Position = tuple[int, int]
"""A cell's row and column, from 0."""

_MOST_RATIO: Final = 100
_ANY_RATIO_UP_TO: Final = 32 << 20


def check_ratio(path: Path, unzipped: int) -> None:
    """Refuses a compressed file that holds this many bytes, if they are past the limits."""
    check_bytes(f"{path.name}, unzipped,", unzipped)
    if unzipped > _ANY_RATIO_UP_TO and unzipped > _MOST_RATIO * path.stat().st_size:
        raise Error(
            f"{path.name} unzips to over {_MOST_RATIO} times its size, which is the limit. "
            "If that is as it should be, unzip it first."
        )


def gunzipped(path: Path) -> bytes:
    """The content of a .gz file."""
    content = bytearray()
    try:
        with gzip.open(path) as file:
            while piece := file.read(1 << 20):
                content += piece
                check_ratio(path, len(content))
    except (gzip.BadGzipFile, EOFError, zlib.error) as fault:
        raise Error(f"{path.name} is not a readable .gz file: {fault}.") from None
    return bytes(content)


def check_parquet(path: Path) -> None:
    """Refuses a Parquet file whose values are past the limits, each counted as often as it occurs."""
    import pyarrow.parquet as pq

    place, about = f"{path.name}, unpacked,", pq.read_metadata(path)
    check_shape(path.name, about.num_rows, len(about.schema.to_arrow_schema()))
    groups = [about.row_group(group) for group in range(about.num_row_groups)]
    chunks = [(column, group.column(column)) for group in groups for column in range(about.num_columns)]
    check_bytes(place, sum(chunk.total_uncompressed_size for _, chunk in chunks))
    check_shape(place, 0, 0, cells=sum(chunk.num_values for _, chunk in chunks))
    size = sum(chunk.num_values * max(about.schema.column(column).length, 0) for column, chunk in chunks)
    check_bytes(place, size)
    # Text is read as a dictionary, which holds each value once. Text stored as differences cannot be.
    texts = {chunk.path_in_schema for _, chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    deltas = {chunk.path_in_schema for _, chunk in chunks if "DELTA_" in "".join(chunk.encodings)} & texts
    with pq.ParquetFile(path, read_dictionary=list(texts - deltas)) as file:
        for columns, rows in ((texts - deltas, 65_536), (deltas, 16)):
            for group in range(len(groups) if columns else 0):
                for batch in file.iter_batches(rows, [group], list(columns)):
                    size += sum(map(_text_bytes, batch.columns))
                    check_bytes(place, size)


def _text_bytes(array: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _text_bytes(array.values)
    if pa.types.is_dictionary(array.type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return int(array.nbytes)


def inspect_workbook(path: Path) -> dict[str, dict[Position, str | float]]:
    """The cells of each sheet that calamine may misread. A workbook past the limits is refused.

    It gives the name of a cell whose formula was never calculated, and the value of a negative number.
    """
    with zipfile.ZipFile(path) as archive:
        place = f"{path.name}, unzipped,"
        check_bytes(place, sum(part.file_size for part in archive.infolist()))
        parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

        def elements(part: str, tag: str) -> Iterator[Element]:
            with archive.open(parts[part.lower()]) as file:
                for _, element in iterparse(file):
                    if element.tag.endswith(f"}}{tag}"):
                        yield element
                        element.clear()

        shared = elements("xl/sharedStrings.xml", "si") if "xl/sharedstrings.xml" in parts else ()
        lengths = [sum(map(len, text.itertext())) for text in shared]
        targets = {
            link.get("Id"): "xl/" + link.attrib["Target"].removeprefix("/").removeprefix("xl/")
            for link in elements("xl/_rels/workbook.xml.rels", "Relationship")
        }
        book = fromstring(archive.read(parts["xl/workbook.xml"]))
        # A program that cannot calculate stores 0 for each formula, and asks whoever opens the file to do it.
        is_stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
        doubtful: dict[str, dict[Position, str | float]] = {}
        size = 0
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            found = doubtful[sheet.attrib["name"]] = {}
            height = width = 0
            for (row, column), cell, value, is_formula in _cells(elements(targets[link], "row")):
                height, width = max(height, row + 1), max(width, column + 1)
                if cell.get("t") == "s" and value:
                    size += lengths[int(value)]
                if is_formula and (value in ("", "0") if is_stale else not value and cell.get("t") != "str"):
                    found[row, column] = cell.get("r", f"R{row + 1}C{column + 1}")
                elif value.startswith("-") and cell.get("t", "n") == "n" and cell.get("s"):
                    found[row, column] = float(value)
            check_shape(f"A sheet of {path.name}", height, width)
            check_bytes(place, size)
    return doubtful


def _cells(rows: Iterator[Element]) -> Iterator[tuple[Position, Element, str, bool]]:
    """Each filled cell, with its stored value and whether it is a formula."""
    number = 0
    for row in rows:
        number, column, namespace = int(row.get("r", number + 1)), 0, row.tag.removesuffix("row")
        for cell in row:
            column += 1
            if name := re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", "").upper()):
                number, column = int(name[2]), 0
                for letter in name[1]:
                    column = column * 26 + ord(letter) - ord("@")
            if len(cell):
                value = cell.findtext(f"{namespace}v", "")
                yield (number - 1, column - 1), cell, value, cell.find(f"{namespace}f") is not None
