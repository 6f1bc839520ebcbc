"""Tables as a header and rows of cells, and how to find a header that titles precede."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...display.notices import say_once
from ...errors import InvalidRequest
from ...request.values import unique_keys
from ..text import UTF_8

UNNAMED = "column {}"
_VALUE = re.compile(r"\s*-?\d[\d.,:/ T-]*")  # a number or a date
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10

Cells = Sequence[Any]


class PlacedCells(list[Any]):
    """A row's cells, with its number as a spreadsheet or an editor would show it."""

    def __init__(self, cells: Iterable[Any], number: int, original: Any = None) -> None:
        super().__init__(cells)
        self.number, self.original = number, original


@dataclass(frozen=True)
class Layout:
    """What the user says of a table. What is left as None is found from the file."""

    sheet: str | None = None
    encoding: str = UTF_8
    delimiter: str | None = None
    header_row: int | None = None
    quotes: bool | None = None
    """Whether quotation marks enclose cells, or are only text."""


@dataclass(frozen=True)
class TableRows:
    header: list[str]
    rows: Iterator[Cells]


def column_key(name: str) -> str:
    """A column's name as it is matched, and as a JSON state spells it."""
    return " ".join(name.split()).lower()


def find_header(
    path: Path, rows: Iterator[Cells], wanted: Sequence[str], layout: Layout
) -> TableRows:
    """With a `header_row`, the rows must begin there."""
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        raise InvalidRequest(f"{path} is empty")
    start = 0 if layout.header_row else row_naming(sample, wanted)
    guessed = start is None
    if start is None:
        start = _guess_header(path, sample)
    # Columns at the end may have cells but no name.
    width = min(len(sample[start]), max(map(_used_width, sample[start:])))
    header = checked_header(path, sample[start][:width])
    if guessed:
        say_once(f"Reading {path.name} with the columns: {', '.join(header)[:200]}")
    return TableRows(header, chain(sample[start + 1 :], rows))


def _guess_header(path: Path, sample: list[Cells]) -> int:
    """The first row that spans the table, if it reads as names and those above it as titles."""
    [(width, _)] = Counter(map(_used_width, sample[::-1])).most_common(1)
    start = next((i for i, row in enumerate(sample[:MAX_TITLE_ROWS]) if _covers(row, width)), 0)
    above = [[cell for cell in row if cell.strip()] for row in sample[:start]]
    titled = all(len(cells) == 1 or cells[0].endswith(":") for cells in above)
    names = not any(map(_VALUE.fullmatch, sample[start])) and not (
        start and _is_prose(sample[start])
    )
    if not (titled and names):
        raise InvalidRequest(
            f"{path}: cannot tell which row is the header. Name a column with --state-column, or "
            "the row with --header-row, and put quotation marks around cells that contain the "
            "separator"
        )
    return start


def row_naming(sample: Iterable[Cells], wanted: Sequence[str]) -> int | None:
    keys = set(map(column_key, wanted))
    rows = enumerate(islice(sample, MAX_TITLE_ROWS))
    return next((i for i, row in rows if keys and keys <= set(map(column_key, row))), None)


def _used_width(row: Cells) -> int:
    return max(index for index, cell in enumerate(row, 1) if cell.strip())


def _covers(row: Cells, width: int) -> bool:
    return _used_width(row) >= width and 2 * sum(bool(cell.strip()) for cell in row) >= width


def _is_prose(row: Cells) -> bool:
    """The pieces of a sentence that was split at its punctuation, rather than column names."""
    return any(cell.startswith(" ") or cell.endswith((".", "!")) or len(cell) > 120 for cell in row)


def checked_header(path: Path, cells: Cells) -> list[str]:
    header = [cell.strip() or UNNAMED.format(index) for index, cell in enumerate(cells, 1)]
    try:
        unique_keys((column_key(name), None) for name in header)
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: the column {error}") from None
    return header
