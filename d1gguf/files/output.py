"""Rows with added columns, written in the format that the output's extension names."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest, require_extra
from .rows import Row
from .tables.parquet import ArrowRow

JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (*JSON_LINES, ".csv", ".tsv", ".xlsx", ".parquet")
_GROUP_ROWS, _GROUP_BYTES = 4096, 16 << 20
# Spreadsheets in many locales split at semicolons too, so a formula may also start after one.
_FORMULA_START = re.compile(r"(^|;)(?=\s*[=+\-@])")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)?|[.,]\d+)([eE][+-]?\d+)?")


class Share(float):
    """The type of a column of probabilities."""


@dataclass(frozen=True)
class Columns:
    own: list[str]
    added: dict[str, type]
    is_ascii: bool


@dataclass(frozen=True)
class OutputRow:
    row: Row
    added: dict[str, Any]
    marked: Collection[str] = ()
    """The added cells that a person should look at."""

    @property
    def cells(self) -> dict[str, Any]:
        return {**self.added, **self.row.cells}


def is_tabular(output: Path) -> bool:
    suffix = output.suffix.lower()
    if suffix not in SUFFIXES:
        raise InvalidRequest(f"the output's name must end in one of: {', '.join(SUFFIXES)}")
    if suffix in (".parquet", ".xlsx"):
        require_extra("tables", "pyarrow", "xlsxwriter")
    return suffix not in JSON_LINES


def write_rows(path: Path, suffix: str, columns: Columns, rows: Iterable[OutputRow]) -> None:
    """JSON lines hold only what is added."""
    if suffix in JSON_LINES:
        with path.open("wb") as stream:
            stream.writelines(json_line(row.added) for row in rows)
    elif suffix == ".parquet":
        _write_parquet(path, columns, rows)
    elif suffix == ".xlsx":
        from .workbook import write_workbook

        write_workbook(path, columns, rows)
    else:
        _write_delimited(path, "\t" if suffix == ".tsv" else ",", columns, rows)


def json_line(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _write_delimited(
    path: Path, delimiter: str, columns: Columns, rows: Iterable[OutputRow]
) -> None:
    names = [*columns.own, *columns.added]
    # Excel shows accents only after a BOM, which other programs take for part of the first name.
    encoding = "utf-8" if columns.is_ascii or delimiter == "\t" else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as stream:
        writer = csv.writer(stream, delimiter=delimiter)
        writer.writerow(map(_inert, names))
        writer.writerows(map(_inert, map(row.cells.get, names)) for row in rows)


def _inert(value: Any) -> str:
    text = as_text(value) or ""
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", text)


def as_text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, dict | list | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="backslashreplace").decode()


def _write_parquet(path: Path, columns: Columns, rows: Iterable[OutputRow]) -> None:
    from pyarrow import parquet

    tables = (_arrow_table(group, columns) for group in _groups(rows))
    first = next(tables, None) or _arrow_table([], columns)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _groups(rows: Iterable[OutputRow]) -> Iterator[list[OutputRow]]:
    group, size = [], 0
    for item in rows:
        group.append(item)
        size += sum(len(str(cell)) for cell in item.row.cells.values())
        if len(group) == _GROUP_ROWS or size > _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _arrow_table(group: list[OutputRow], columns: Columns) -> Any:
    import pyarrow

    rows, originals, data = (
        [item.cells for item in group],
        [item.row.original for item in group],
        {},
    )
    if originals and isinstance(originals[0], ArrowRow):  # passed on, never converted
        runs = (list(run) for _, run in groupby(originals, key=lambda row: id(row.batch)))
        pieces = [run[0].batch.take([row.place for row in run]) for run in runs]
        data = dict(zip(columns.own, pyarrow.Table.from_batches(pieces).columns, strict=True))
    for name, kind in (dict.fromkeys(columns.own, str) | columns.added).items():
        if name not in data:
            values = [as_text(row.get(name)) if kind is str else row.get(name) for row in rows]
            arrow = {str: pyarrow.string(), bool: pyarrow.bool_()}.get(kind, pyarrow.float64())
            data[name] = pyarrow.array(values, arrow)
    return pyarrow.table(data)
