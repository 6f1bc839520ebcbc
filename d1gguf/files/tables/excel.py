"""One sheet of an Excel workbook, as text cells."""

import datetime
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...errors import InvalidRequest, require_extra
from .header import Cells, TableRows, find_header

MAX_UNPACKED_BYTES = 4 << 30


def read_excel(path: Path, wanted: Sequence[str], sheet: str | None) -> TableRows:
    return find_header(path, _excel_rows(path, sheet), wanted)


def _excel_rows(path: Path, name: str | None) -> Iterator[Cells]:
    require_extra("tables", "openpyxl")
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
        with path.open("rb") as file:  # given a name, openpyxl would insist on its extension
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield from _sheet_rows(_choose_sheet(path, book.worksheets, name))
    except InvalidRequest:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, XML or cell layers
        raise InvalidRequest(f"cannot read {path} as an Excel workbook: {error}") from None


def _choose_sheet(path: Path, sheets: list[Any], name: str | None) -> Any:
    filled = [s for s in sheets if s.sheet_state == "visible" and any(_sheet_rows(s))] or sheets[:1]
    chosen = [s for s in sheets if s.title.lower() == name.lower()] if name else filled
    if len(chosen) != 1:
        titles = ", ".join(sheet.title for sheet in filled)
        raise InvalidRequest(f"choose one of the sheets of {path} with --sheet: {titles}")
    return chosen[0]


def _sheet_rows(sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows off
    rows = ([_shown(cell) for cell in row] for row in sheet.iter_rows())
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
    return "" if value is None else str(value).replace("\r\n", "\n")
