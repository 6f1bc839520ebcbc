"""Rows with their results, written in the format that the output's extension names."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest, require_extra
from ..files.rows import Row
from .results import RowResult, flatten
from .survey import Survey

Joined = Iterable[tuple[Row, RowResult]]
JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (*JSON_LINES, ".csv", ".tsv", ".parquet")
_GROUP_ROWS, _GROUP_BYTES = 4096, 16 << 20
# Spreadsheets in many locales split at semicolons too, so a formula may also start after one.
_FORMULA_START = re.compile(r"(^|;)(?=\s*[=+\-@])")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)?|[.,]\d+)([eE][+-]?\d+)?")


def is_tabular(output: Path) -> bool:
    suffix = output.suffix.lower()
    if suffix not in SUFFIXES:
        raise InvalidRequest(f"the output's name must end in one of: {', '.join(SUFFIXES)}")
    if suffix == ".parquet":
        require_extra("tables", "pyarrow")
    return suffix not in JSON_LINES


def write_output(path: Path, suffix: str, joined: Joined, found: Survey) -> None:
    if suffix in JSON_LINES:
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            stream.writelines(json.dumps(r, ensure_ascii=False) + "\n" for _, r in joined)
    elif suffix == ".parquet":
        _write_parquet(path, joined, found)
    else:
        _write_delimited(path, "\t" if suffix == ".tsv" else ",", joined, found)


def _cells(row: Row, result: RowResult, found: Survey) -> dict[str, Any]:
    return {"id": row.id, **flatten(result), found.error_column: result.get("error"), **row.cells}


def _write_delimited(path: Path, delimiter: str, joined: Joined, found: Survey) -> None:
    columns = [*found.input_columns, *found.added_columns]
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, delimiter=delimiter)
        writer.writerow(map(_inert, columns))
        for row, result in joined:
            writer.writerow(map(_inert, map(_cells(row, result, found).get, columns)))


def _inert(value: Any) -> str:
    text = _as_text(value) or ""
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", text)


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, dict | list | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="backslashreplace").decode()


def _write_parquet(path: Path, joined: Joined, found: Survey) -> None:
    from pyarrow import parquet

    tables = (_arrow_table(group, found) for group in _groups(joined))
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _groups(joined: Joined) -> Iterator[list[tuple[Row, RowResult]]]:
    group, size = [], 0
    for row, result in joined:
        group.append((row, result))
        size += sum(len(str(cell)) for cell in row.cells.values())
        if len(group) == _GROUP_ROWS or size > _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _arrow_table(group: list[tuple[Row, RowResult]], found: Survey) -> Any:
    import pyarrow

    arrow = {str: pyarrow.string(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    rows, data = [_cells(row, result, found) for row, result in group], {}
    if group[0][0].original:  # Parquet's own cells are passed on, never converted
        runs = groupby((row.original for row, _ in group), key=lambda place: id(place[0]))
        pieces = [run[0][0].slice(run[0][1], len(run)) for run in (list(r) for _, r in runs)]
        own = pyarrow.Table.from_batches(pieces).columns
        data = dict(zip(found.input_columns, own, strict=True))
    for name, kind in (dict.fromkeys(found.input_columns, str) | found.added_columns).items():
        if name not in data:
            values = [_as_text(row.get(name)) if kind is str else row.get(name) for row in rows]
            data[name] = pyarrow.array(values, arrow[kind])
    return pyarrow.table(data)
