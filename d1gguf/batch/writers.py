"""The finished journal, written in the format that the output's extension names."""

import csv
import json
import re
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest, require_extra
from ..files.rows import RowSource
from ..files.stored import replacing
from .results import ERROR_COLUMN, flatten
from .survey import Survey

JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (*JSON_LINES, ".csv", ".tsv", ".parquet")
_ROW_GROUP = 4096
# Spreadsheets in many locales split at semicolons too, so a formula may also start after one.
_FORMULA_START = re.compile(r"(^|;)(?=\s*[=+\-@])")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")


def is_tabular(output: Path) -> bool:
    suffix = output.suffix.lower()
    if suffix not in SUFFIXES:
        raise InvalidRequest(f"the output's name must end in one of: {', '.join(SUFFIXES)}")
    if suffix == ".parquet":
        require_extra("tables", "pyarrow")
    return suffix not in JSON_LINES


def write_output(output: Path, journal: Path, source: RowSource, found: Survey) -> None:
    suffix = output.suffix.lower()
    columns = dict.fromkeys(found.input_columns, str) | found.added_columns
    with replacing(output) as draft:
        if suffix in JSON_LINES:
            shutil.copyfile(journal, draft)
        elif suffix == ".parquet":
            _write_parquet(draft, columns, _joined(journal, source), source)
        else:
            _write_delimited(draft, columns, _joined(journal, source), suffix)


def _joined(journal: Path, source: RowSource) -> Iterator[dict[str, Any]]:
    with journal.open("rb") as lines:
        for row, line in zip(source.rows(), lines, strict=True):
            record = json.loads(line)
            cells = {"id": record["id"], **flatten(record), **row.cells}
            yield cells | ({ERROR_COLUMN: record["error"]} if "error" in record else {})


def _write_delimited(
    path: Path, columns: dict[str, type], rows: Iterator[dict[str, Any]], suffix: str
) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t" if suffix == ".tsv" else ",")
        writer.writerow(map(_inert, columns))
        writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)


def _inert(value: Any) -> str:
    text = _as_text(value) or ""
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", text)


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, dict | list | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return str(value).encode(errors="backslashreplace").decode()


def _write_parquet(
    path: Path, columns: dict[str, type], rows: Iterator[dict[str, Any]], source: RowSource
) -> None:
    import pyarrow
    from pyarrow import parquet

    arrow = {str: pyarrow.string(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    types = {name: arrow[kind] for name, kind in columns.items()}
    if source.format == "parquet":  # its columns come first, and keep their types
        types |= zip(columns, parquet.read_schema(source.path).types, strict=False)
    with parquet.ParquetWriter(path, pyarrow.schema(types)) as writer:
        while group := list(islice(rows, _ROW_GROUP)):
            data = {name: [row.get(name) for row in group] for name in types}
            data |= {n: list(map(_as_text, data[n])) for n in types if types[n] == arrow[str]}
            writer.write_table(pyarrow.table(data, writer.schema))
