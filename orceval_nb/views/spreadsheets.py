"""Tables as CSV and XLSX, in which text is never a formula."""

import math
from collections.abc import Iterable, Mapping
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
_PAGE_WIDTH: Final = 230
_CELL: Final[dict[str, object]] = {"text_wrap": True, "valign": "top"}
_STYLES: Final[dict[str, dict[str, object]]] = {
    "title": {"bold": True, "font_size": 16},
    "answer": {"bold": True, "font_size": 14},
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
        xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book,
    ):
        _write_summary(book, summary)
        for name, table in sheets.items():
            _write_table(book, name, worded(_flat(table)))


def _add_sheet(book: Any, name: str) -> Any:
    sheet = book.add_worksheet(name)
    sheet.add_write_handler(str, _write_text)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    sheet.set_margins(left=0.5, right=0.5, top=0.5, bottom=0.7)
    sheet.set_footer("&L&A&RPage &P of &N")
    return sheet


def _write_summary(book: Any, lines: Iterable[SummaryLine]) -> None:
    # No cell is merged and no height is set, since only then does a reader fit each row to its text.
    sheet = _add_sheet(book, "Summary")
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)
    sheet.set_column(0, 0, 24)
    sheet.set_column(1, 1, 88)
    for place, line in enumerate(lines):
        style = _CELL | _STYLES[line.style] | ({"bg_color": _TINTS[line.tone]} if line.tone else {})
        sheet.write(place, 0, line.label, book.add_format(style | {"bold": True}))
        sheet.write(place, 1, line.text, book.add_format(style))


def _write_table(book: Any, name: str, table: pl.DataFrame) -> None:
    sheet, printed_width = _add_sheet(book, name), 0
    for place, column in enumerate(table):
        side = {"align": "right"} if column.dtype.is_numeric() else {"align": "left", "indent": 1}
        style = _CELL | side | {"num_format": number_format(column)}
        is_empty, width = len(column) == column.null_count() > 0, _width(column)
        sheet.set_column(place, place, width, book.add_format(style), {"hidden": is_empty})
        sheet.write(0, place, heading(column.name), book.add_format(_CELL | _STYLES["heading"] | side))
        printed_width += 0 if is_empty else width
    for line, values in enumerate(table.iter_rows(), start=1):
        sheet.write_row(line, 0, values)
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(table), table.width - 1)
    sheet.set_landscape()
    sheet.hide_gridlines(0)
    sheet.fit_to_pages(math.ceil(printed_width / _PAGE_WIDTH), 0)
    sheet.repeat_rows(0)
    sheet.repeat_columns(0)


def _width(column: pl.Series) -> int:
    """In characters. Longer text wraps, but a number that does not fit would show as ###."""
    if column.dtype.is_numeric():
        largest = column.cast(pl.Float64).abs().fill_null(0).sort().last() or 0
        widest = len(f"{largest:,.0f}") + (7 if column.dtype.is_float() else 0)
    else:
        widest = max((len(str(value)) for value in column.drop_nulls().head(100)), default=0)
    return min(max(widest, *map(len, heading(column.name).split())) + 4, _MOST_WIDTH)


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
        return sheet.write_rich_string(line, place, text[0], text[1], text[2:], *style)
    return sheet.write_string(line, place, text, *style)
