"""One sheet of an Excel workbook, as text cells."""

import datetime
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...errors import InvalidRequest, require_extra
from .header import Cells, Layout, PlacedCells, TableRows, find_header, row_naming

MAX_UNPACKED_BYTES = 4 << 30


def read_excel(path: Path, wanted: Sequence[str], layout: Layout) -> TableRows:
    return find_header(path, _excel_rows(path, wanted, layout), wanted, layout)


def _excel_rows(path: Path, wanted: Sequence[str], layout: Layout) -> Iterator[Cells]:
    require_extra("tables", "openpyxl")
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
        with path.open("rb") as file:  # given a name, openpyxl would insist on its extension
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _choose_sheet(path, book.worksheets, wanted, layout)
            yield from _sheet_rows(sheet, layout.header_row)
    except InvalidRequest:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, XML or cell layers
        raise InvalidRequest(f"cannot read {path} as an Excel workbook: {error}") from None


def _choose_sheet(path: Path, sheets: list[Any], wanted: Sequence[str], layout: Layout) -> Any:
    filled = [s for s in sheets if s.sheet_state == "visible" and any(_sheet_rows(s))] or sheets[:1]
    if layout.sheet:
        chosen = [s for s in sheets if s.title.lower() == layout.sheet.lower()]
    else:
        headers = ((s, row_naming(_sheet_rows(s, layout.header_row), wanted)) for s in filled)
        chosen = [sheet for sheet, header in headers if header is not None] or filled
    if len(chosen) != 1:
        titles = ", ".join(sheet.title for sheet in filled)
        raise InvalidRequest(f"choose one of the sheets of {path} with --sheet: {titles}")
    return chosen[0]


def _sheet_rows(sheet: Any, first: int | None = None) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows off
    rows = (
        PlacedCells(map(_shown, row), number, row)
        for number, row in enumerate(sheet.iter_rows(min_row=first), first or 1)
    )
    return (row for row in rows if any(map(str.strip, row)))


def _shown(cell: Any) -> str:
    """A cell as text, as saving the sheet as CSV would give it."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value).replace("_x000D_", "\r")  # as Excel escapes it
