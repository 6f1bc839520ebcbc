"""Rows as an Excel workbook for people, written a row at a time."""

import datetime
import math
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import xlsxwriter

from ..errors import InvalidRequest
from .output import Columns, OutputRow, Share, as_text
from .tables.parquet import ArrowRow

_EXACT_INTEGERS = 10**15  # Excel keeps 15 digits
_REVIEW_COLOUR = "#FFE699"
_NUMBERS: dict[type, str] = {Share: "0.0%", float: "0.00"}
_MOMENTS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
}


def write_workbook(path: Path, columns: Columns, rows: Iterable[OutputRow]) -> None:
    names = [*columns.own, *columns.added]
    shown_as = {name: _NUMBERS.get(kind) for name, kind in columns.added.items()}
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch,
        xlsxwriter.Workbook(
            path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        ) as book,
    ):

        @cache
        def style(number_format: str | None, marked: bool) -> Any:
            return book.add_format(
                {"num_format": number_format or "General"}
                | ({"bg_color": _REVIEW_COLOUR} if marked else {})
            )

        sheet, bold, number = book.add_worksheet("Decisions"), book.add_format({"bold": True}), 0
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(names):
            sheet.set_column(column, column, max(18, min(len(name) + 4, 40)))
            sheet.write_string(0, column, as_text(name), bold)
        for number, item in enumerate(rows, 1):
            cells, original = item.cells, item.row.original
            typed = (
                original
                if isinstance(original, tuple) and not isinstance(original, ArrowRow)
                else ()
            )
            for column, name in enumerate(names):
                value, number_format = cells.get(name), shown_as.get(name)
                if column < min(len(typed), len(columns.own)) and not isinstance(
                    typed[column].value, str
                ):
                    value, number_format = typed[column].value, typed[column].number_format
                cell_style = style(number_format or _MOMENTS.get(type(value)), name in item.marked)
                if _write_cell(sheet, number, column, value, cell_style):
                    raise InvalidRequest(f"Excel cannot hold the cell {name!r} of row {number:,}")
        sheet.autofilter(0, 0, number, len(names) - 1)


def _write_cell(sheet: Any, row: int, column: int, value: Any, style: Any) -> Any:
    """Text is always written as text, so none becomes a formula or a link. Returns 0 if it fits."""
    if value is None or value == "":
        return sheet.write_blank(row, column, None, style)
    if isinstance(value, bool):
        return sheet.write_boolean(row, column, value, style)
    exact = isinstance(value, int) and abs(value) < _EXACT_INTEGERS
    if exact or (isinstance(value, float) and math.isfinite(value)):
        return sheet.write_number(row, column, value, style)
    is_moment = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    if is_moment and getattr(value, "year", 1900) >= 1900 and not getattr(value, "tzinfo", None):
        return sheet.write_datetime(row, column, value, style)
    text = as_text(value) or ""
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own XML
        return sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], style)
    return sheet.write_string(row, column, text, style)
