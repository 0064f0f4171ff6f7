"""Tables as CSV and XLSX, in which text is never a formula."""

import functools
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import polars as pl
import polars.selectors as cs
import xlsxwriter

from orceval_nb.core.errors import Error
from orceval_nb.views.sheet_columns import heading, number_format, worded
from orceval_nb.views.summary_sheet import SummaryLine

_MOST_ROWS: Final = 1_048_575
_MOST_UNITS: Final = 32_767
_CUT: Final = "… [cut to fit a cell]"
_MOST_WIDTH: Final = 48
_PAGE_WIDTH: Final = 190
_LABEL_WIDTH, _TEXT_WIDTH = 24, 80
_FONT_SIZE: Final = 10
_FONT_SIZES: Final = {"title": 15, "answer": 13}
_BOLD: Final = 0.9
"""How much of a line of plain text fits in bold."""
_MOST_POINTS: Final = 409
_OPTIONS: Final = {
    "constant_memory": True,
    "use_zip64": True,
    "default_format_properties": {"font_name": "Arial", "font_size": _FONT_SIZE},
}
_CELL: Final[dict[str, object]] = {"text_wrap": True, "valign": "top"}
_STYLES: Final[dict[str, dict[str, object]]] = {
    "title": {"bold": True},
    "answer": {"bold": True},
    "heading": {"bold": True, "bg_color": "#F1F2F5", "bottom": 1},
    "text": {},
}
_TINTS: Final = {
    "good": "#E4F4EC",
    "bad": "#FCE9EA",
    "warn": "#FBF1E2",
    "info": "#EBEDFD",
    "neutral": "#F1F2F5",
}


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """Write a table as CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    text = cs.string()
    formula = text.str.contains(r"^(\s*[=+\-@]|[\t\r])") & ~text.str.contains(r"^-[0-9]+(\.[0-9]+)?$")
    _flat(table).with_columns(pl.when(formula).then("'" + text).otherwise(text).name.keep()).write_csv(path)


def write_xlsx(summary: Iterable[SummaryLine], sheets: Mapping[str, pl.DataFrame], path: Path) -> None:
    """Write a workbook: the summary, and then a sheet for each table, with a frozen header and filters."""
    for name, table in sheets.items():
        if len(table) > _MOST_ROWS:
            raise Error(
                f"{name} has {len(table):,} rows, and a sheet holds {_MOST_ROWS:,}. Use .csv or .parquet."
            )
    with (
        path.open("wb") as file,
        xlsxwriter.Workbook(file, _OPTIONS) as book,
    ):
        _write_summary(book, summary)
        for name, table in sheets.items():
            _write_table(book, name, worded(_flat(table)))


def _add_sheet(book: Any, name: str) -> Any:
    sheet = book.add_worksheet(name)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    sheet.set_margins(left=0.5, right=0.5, top=0.5, bottom=0.7)
    sheet.set_footer("&L&A&RPage &P of &N")
    return sheet


def _write_summary(book: Any, lines: Iterable[SummaryLine]) -> None:
    sheet = _add_sheet(book, "Summary")
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)
    sheet.set_column(0, 0, _LABEL_WIDTH)
    sheet.set_column(1, 1, _TEXT_WIDTH)
    for place, line in enumerate(lines):
        style = _CELL | _STYLES[line.style] | ({"bg_color": _TINTS[line.tone]} if line.tone else {})
        size = _FONT_SIZES.get(line.style, _FONT_SIZE)
        style |= {"font_size": size}
        scale = _FONT_SIZE / size * (1 if line.style == "text" else _BOLD)
        needed = max(_lines(line.label, _LABEL_WIDTH * scale * _BOLD), _lines(line.text, _TEXT_WIDTH * scale))
        sheet.set_row(place, _height(needed, size))
        _write_text(sheet, place, 0, line.label, book.add_format(style | {"bold": True}))
        _write_text(sheet, place, 1, line.text, book.add_format(style))


def _write_table(book: Any, name: str, table: pl.DataFrame) -> None:
    sheet, printed_width, widths = _add_sheet(book, name), 0, list(map(_width, table))
    headed = (
        _lines(heading(name), (width - 1) * _BOLD) for name, width in zip(table.columns, widths, strict=True)
    )
    sheet.set_row(0, _height(max(headed)))
    for place, (column, width) in enumerate(zip(table, widths, strict=True)):
        side = {"align": "right"} if column.dtype.is_numeric() else {"align": "left", "indent": 1}
        style = _CELL | side | {"num_format": number_format(column)}
        is_empty = len(column) == column.null_count() > 0
        sheet.set_column(place, place, width, book.add_format(style), {"hidden": is_empty})
        _write_text(sheet, 0, place, heading(column.name), book.add_format(_CELL | _STYLES["heading"] | side))
        printed_width += 0 if is_empty else width
    writers = [_writer(sheet, column) for column in table]
    for line, (values, needed) in enumerate(
        zip(table.iter_rows(), _row_lines(table, widths), strict=True), start=1
    ):
        if needed > 1:
            sheet.set_row(line, _height(needed))
        for place, value in enumerate(values):
            if value is not None:
                writers[place](line, place, value)
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(table), table.width - 1)
    sheet.set_landscape()
    sheet.hide_gridlines(0)
    sheet.fit_to_pages(math.ceil(printed_width / _PAGE_WIDTH), 0)
    sheet.repeat_rows(0)
    sheet.repeat_columns(0)


def _writer(sheet: Any, column: pl.Series) -> Callable[[int, int, Any], object]:
    """The most direct way to write a column's cells, of which a report can have millions."""
    write: Callable[[int, int, Any], object] = (
        sheet.write_number if column.dtype.is_numeric() else sheet.write
    )
    if column.dtype == pl.String:
        needs_care = (column.str.len_bytes() > _MOST_UNITS) | column.str.starts_with("<r>")
        write = functools.partial(_write_text, sheet) if needs_care.any() else sheet.write_string
    return write


def _width(column: pl.Series) -> int:
    """In characters. Longer text wraps, but a number that does not fit would show as ###."""
    if column.dtype.is_numeric():
        largest = column.to_frame().select(pl.first().abs().max()).item() or 0
        widest = len(f"{largest:,.0f}") + (7 if column.dtype.is_float() else 0)
    else:
        widest = column.to_frame().select(_length(pl.first().cast(pl.String)).max()).item() or 0
    return min(max(int(widest), *map(len, heading(column.name).split())) + 4, _MOST_WIDTH)


def _length(text: pl.Expr) -> pl.Expr:
    """In digits' widths, roughly. A Chinese character has three bytes, and takes two."""
    return (text.str.len_chars() + text.str.len_bytes()) / 2


def _row_lines(table: pl.DataFrame, widths: Sequence[int]) -> pl.Series:
    """About how many lines each row's text takes."""
    each = (
        pl.col(column.name)
        .str.split("\n")
        .list.eval((_length(pl.element()) / (width - 4)).ceil().clip(1))
        .list.sum()
        for column, width in zip(table, widths, strict=True)
        if column.dtype == pl.String
    )
    return table.select(pl.max_horizontal(pl.repeat(1, pl.len()), *each)).to_series()


def _lines(text: str, width: float) -> int:
    wide = (len(text.encode()) - len(text)) // 2
    return max(1, len(textwrap.wrap(text + " x" * (wide // 2), int(width) - 2)))


def _height(lines: float, font_size: int = _FONT_SIZE) -> float:
    """In points. LibreOffice does not fit a row to its wrapped text when it opens a workbook."""
    return min(1.3 * font_size * lines + 4, _MOST_POINTS)


def _flat(table: pl.DataFrame) -> pl.DataFrame:
    return table.drop(cs.ends_with("_is_json")).with_columns(
        cs.list().cast(pl.List(pl.String)).list.join(", "), (cs.enum() | cs.categorical()).cast(pl.String)
    )


def _write_text(sheet: Any, line: int, place: int, text: str, *style: Any) -> Any:
    units = text[: _MOST_UNITS + 1].encode("utf-16-le")
    if len(units) > 2 * _MOST_UNITS:
        text = units[: 2 * (_MOST_UNITS - len(_CUT))].decode("utf-16-le", errors="ignore") + _CUT
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter takes such text for rich-text XML of its own, and would write it unescaped.
        return sheet.write_rich_string(line, place, text[0], text[1], text[2:], *filter(None, style))
    return sheet.write_string(line, place, text, *style)
