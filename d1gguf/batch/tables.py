"""CSV, TSV, Excel and Parquet files as a header and rows of cells."""

import csv
import datetime
import re
import zipfile
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest, require_extra
from ..notices import say_once
from ..reading import MAX_DOCUMENT_CHARACTERS, open_text
from ..schema import unique_keys

SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
UNNAMED = "column {}"
_VALUE = re.compile(r"\s*-?\d[\d.,:/ T-]*")  # a number or a date
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10
MAX_UNPACKED_BYTES = 4 << 30

Cells = Sequence[Any]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Iterator[Cells]


def column_key(name: str) -> str:
    """A column's name as it is matched, and as a JSON state spells it."""
    return " ".join(name.split()).lower()


def read_delimited(path: Path, wanted: Sequence[str], usual: str, encoding: str) -> Table:
    def quoted(separator: str) -> bool:
        return separator != "\t" or not plain_tabs

    def fit(separator: str) -> tuple[bool, float]:
        """Whether a row names the wanted columns, and the share of rows that split alike."""
        sample: list[Cells] = []
        with (
            closing(_delimited_rows(path, encoding, separator, quoted(separator))) as rows,
            suppress(InvalidRequest),
        ):
            sample.extend(islice(rows, SAMPLE_ROWS))
        named = _row_naming(sample, wanted)
        widths = [len(row) for row in sample[named:]]
        [(width, count)] = Counter(widths[::-1]).most_common(1) or [(1, 0)]
        if widths and widths[0] > 1:
            width = max(width, 2)  # a header that splits is a table, however ragged its rows
        elif widths:  # a title over a table, or the header of one column of text
            table = list(dropwhile(lambda cells: cells != width, widths))
            width = width if named is None and count >= 0.8 * len(table) else 1
        return named is not None, count / len(widths) if width > 1 else 0

    plain_tabs = usual == "\t" and _is_unquoted_tsv(path, encoding)
    # Of equal fits the first wins, so a file that nothing splits evenly is one column.
    separator = max(_NO_SEPARATOR + usual + SEPARATORS, key=fit)
    return _table(path, _delimited_rows(path, encoding, separator, quoted(separator)), wanted)


def _is_unquoted_tsv(path: Path, encoding: str) -> bool:
    """Many programs write TSV with no quoting. It shows in quotes that fail and rows that agree."""
    with suppress(InvalidRequest):
        deque(_delimited_rows(path, encoding, "\t", quoted=True), maxlen=0)
        return False
    return len(set(map(len, _delimited_rows(path, encoding, "\t", quoted=False)))) == 1


def _delimited_rows(path: Path, encoding: str, separator: str, quoted: bool) -> Any:
    csv.field_size_limit(MAX_DOCUMENT_CHARACTERS)
    with open_text(path, encoding) as stream:
        first = stream.readline()
        hinted = re.fullmatch(r"sep=.\n", first)  # Excel's hint, which is not a row
        spaced = first.count(separator + " ") == first.count(separator) > 0  # as in "id, text"
        lines = chain([""] if hinted else [first], stream)
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=True
        )
        line = 1
        try:
            for row in reader:
                if separator == "\t" and any(_holds_rows(cell, len(row)) for cell in row):
                    raise csv.Error("a quoted cell has swallowed the rows after it")
                if any(map(str.strip, row)):
                    yield row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InvalidRequest(
                f"{path} line {line}: {error}; check its quotation marks"
            ) from None


def _holds_rows(cell: str, width: int) -> bool:
    return cell.count("\t") == cell.count("\n") * (width - 1) > 0


def read_excel(path: Path, wanted: Sequence[str], sheet: str | None) -> Table:
    return _table(path, _excel_rows(path, sheet), wanted)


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


def read_parquet(path: Path) -> Table:
    rows = _parquet_rows(path)
    return Table(_checked_header(path, next(rows)), rows)


def _parquet_rows(path: Path) -> Iterator[Cells]:
    require_extra("tables", "pyarrow")
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file.schema_arrow.names
            for batch in file.iter_batches(256):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
    except (pyarrow.ArrowException, ValueError) as error:
        raise InvalidRequest(f"cannot read {path} as Parquet: {error}") from None


def _table(path: Path, rows: Iterator[Cells], wanted: Sequence[str]) -> Table:
    """Find the header, which title rows may precede."""
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        raise InvalidRequest(f"{path} is empty")
    start = _row_naming(sample, wanted)
    guessed = start is None
    if start is None:
        start = _guess_header(path, sample)
    # Columns at the end may have cells but no name.
    width = min(len(sample[start]), max(map(_used_width, sample[start:])))
    header = _checked_header(path, sample[start][:width])
    if guessed:
        say_once(f"Reading {path.name} with the columns: {', '.join(header)[:200]}")
    return Table(header, chain(sample[start + 1 :], rows))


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
            "make the first row name every column and put quotation marks around cells that "
            "contain the separator"
        )
    return start


def _row_naming(sample: Iterable[Cells], wanted: Sequence[str]) -> int | None:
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


def _checked_header(path: Path, cells: Cells) -> list[str]:
    header = [cell.strip() or UNNAMED.format(index) for index, cell in enumerate(cells, 1)]
    try:
        unique_keys((column_key(name), None) for name in header)
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: the column {error}") from None
    return header
