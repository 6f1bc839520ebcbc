"""Any supported input as rows, each with the request that it stands for."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest
from ..request.schema import Question, Request, check_content, parse_request
from . import text as reading
from .tables import header as tables
from .tables.delimited import read_delimited
from .tables.excel import read_excel
from .tables.header import column_key
from .tables.parquet import read_parquet

FORMATS = ("jsonl", "ndjson", "json", "csv", "tsv", "xlsx", "xlsm", "parquet")
PICTURE_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
TEXT_SUFFIXES = {".txt", ".md", ".log", ".json"}
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", ".job.json")
_REQUEST_FIELDS = {"id", "state", "questions", "images", "expected", "labels", "tags", "model"}


@dataclass(frozen=True)
class Row:
    id: Any
    cells: Mapping[str, Any]
    """The input's own columns, which tabular output keeps."""
    request: Request | InvalidRequest

    def checked_request(self) -> Request:
        if isinstance(self.request, InvalidRequest):
            raise self.request
        return self.request


@dataclass(frozen=True)
class RowSource:
    path: Path
    format: str
    questions: dict[str, Question] | None = None
    state_columns: Sequence[str] = ()
    image_columns: Sequence[str] = ()
    sheet: str | None = None
    encoding: str = reading.UTF_8
    folder: Path = field(default_factory=Path)
    """Where relative picture paths start."""
    output: Path | None = None
    """Its files are not input, even if they lie in the input folder."""

    def rows(self) -> Iterator[Row]:
        if self.format == "folder":
            return map(self._file_row, self._files)
        if self.format in ("jsonl", "ndjson"):
            lines = enumerate(reading.numbered_lines(self.path), 1)
            return (self._line_row(number, *line) for number, line in lines)
        if self.format == "json":
            if not isinstance(values := reading.read_document(self.path), list):
                raise InvalidRequest(f"{self.path}: expected a JSON list with one item a row")
            return (self._value_row(number, value) for number, value in enumerate(values, 1))
        return self._table_rows()

    def _table_rows(self) -> Iterator[Row]:
        wanted = [*self.state_columns, *self.image_columns]
        if self.format == "parquet":
            table = read_parquet(self.path)
        elif self.format in ("xlsx", "xlsm"):
            table = read_excel(self.path, wanted, self.sheet)
        else:
            table = read_delimited(
                self.path, wanted, "\t" if self.format == "tsv" else ",", self.encoding
            )
        keys = [column_key(name) for name in table.header]
        for name in wanted:
            _require_column(name, keys, self.path)
        for number, cells in enumerate(table.rows, 1):
            padded = [*cells, *[""] * len(keys)]
            record = {  # without the blank margins and gaps of a spreadsheet
                key: cell
                for place, (key, cell) in enumerate(zip(keys, padded, strict=False), 1)
                if cell != "" or key != tables.UNNAMED.format(place)
            }
            row = self._record_row(number, record)
            row = replace(row, cells=dict(zip(table.header, padded, strict=False)))
            if any(map(str.strip, cells[len(keys) :])):
                problem = f"the row has {len(cells)} cells and the header {len(keys)}"
                problem += f"; left over: {', '.join(cells[len(keys) :])}"
                row = replace(row, request=InvalidRequest(problem))
            yield row

    def _line_row(self, number: int, line_number: int, line: str) -> Row:
        try:
            with reading.naming(f"line {line_number}"):
                return self._value_row(number, reading.parse_json(line))
        except InvalidRequest as error:
            return Row(number, {}, error)

    def _value_row(self, number: int, value: Any) -> Row:
        try:  # the row's other fields are kept too, and may hold pictures
            check_content(value, (), reading.MAX_DOCUMENT_CHARACTERS)
        except InvalidRequest as error:
            return Row(number, {}, error)
        record = value if isinstance(value, dict) else {"state": value}
        keys = set(map(column_key, record))
        # A record of an address also has a `state`, so other fields make it no request.
        complete = "state" in keys and (
            "questions" in keys or any(map(reading.names_pictures, keys - {"file"}))
        )
        is_request = complete or (keys & {"state", "images"} and keys <= _REQUEST_FIELDS)
        if self.state_columns or self.image_columns or not is_request:
            return self._record_row(number, record)
        cells = {key: item for key, item in record.items() if column_key(key) != "questions"}
        try:
            fields = {"questions": self.questions, **reading.request_fields(record)}
            if fields["questions"] is None:
                raise InvalidRequest("the row has no questions, and --questions was not given")
            return Row(_id_of(record, number), cells, reading.request_from(fields, self.folder))
        except InvalidRequest as error:
            return Row(_id_of(record, number), cells, error)

    def _record_row(self, number: int, record: dict[str, Any]) -> Row:
        names = {column_key(name): name for name in record}
        try:
            chosen, pictures = (
                [names[_require_column(name, names, "the row")] for name in wanted]
                for wanted in (self.state_columns, self.image_columns)
            )
            cells = (record[n] if isinstance(record[n], list) else [record[n]] for n in pictures)
            images = [self._picture(cell) for listed in cells for cell in listed if cell]
            columns = chosen or [n for n in record if n not in (names.get("id"), *pictures)]
            state: Any = {name: _plain(record[name]) for name in columns}
            if not chosen and (stray := [n for n in columns if self._is_picture(state[n])]):
                advice = "pass it to --image-column, or choose the text with --state-column"
                raise InvalidRequest(f"the column {stray[0]!r} names a picture; {advice}")
            if all(value is None or not str(value).strip() for value in state.values()):
                state = None
            elif len(chosen) == 1:
                state = state[chosen[0]]
            return Row(_id_of(record, number), record, self._request(state, images))
        except InvalidRequest as error:
            return Row(_id_of(record, number), record, error)

    def _is_picture(self, cell: Any) -> bool:
        named = isinstance(cell, str) and cell.lower().endswith(tuple(PICTURE_SUFFIXES))
        return named and os.path.isfile(self.folder / cell)  # noqa: PTH113 (it never raises)

    def _picture(self, cell: Any) -> bytes | Path:
        if isinstance(cell, dict):  # as Hugging Face data sets store pictures
            cell = cell.get("bytes") or cell.get("path")
        return cell if isinstance(cell, bytes) else reading.picture_source(cell, self.folder)

    def _request(self, state: Any, images: Sequence[Any]) -> Request:
        if state in (None, "") and not images:
            raise InvalidRequest("there is no text and no picture to decide on")
        if self.questions is None:
            raise InvalidRequest("the row has no questions, and --questions was not given")
        return parse_request(state, self.questions, images)

    @cached_property
    def _files(self) -> list[Path]:
        """Listed once, so that every pass over a folder that is being filled sees the same rows."""

        def shown(names: Iterable[str]) -> list[str]:
            return sorted(n for n in names if n[0] != "." and not n.lower().endswith(_LITTER))

        def fail(error: OSError) -> None:
            raise error

        paths: list[Path] = []
        for folder, subfolders, names in os.walk(self.path, onerror=fail):
            subfolders[:] = shown(subfolders)
            paths += (Path(folder, name) for name in shown(names))
        ours = (str(self.output.resolve()),) if self.output else ()
        return [path for path in paths if not str(path.resolve()).startswith(ours)]

    def _file_row(self, path: Path) -> Row:
        name, suffix = path.relative_to(self.path).as_posix(), path.suffix.lower()
        try:
            if suffix in PICTURE_SUFFIXES:
                return Row(name, {}, self._request(None, [path]))
            if suffix in TEXT_SUFFIXES:
                return Row(name, {}, self._request(reading.read_state(path), []))
            known = " ".join(sorted(PICTURE_SUFFIXES | TEXT_SUFFIXES))
            raise InvalidRequest(f"not a picture or text file ({known})")
        except InvalidRequest as error:
            return Row(name, {}, error)


def _require_column(name: str, keys: Iterable[str], where: object) -> str:
    if column_key(name) not in keys:
        raise InvalidRequest(f"{where} has no column {name!r}, only: {', '.join(keys)[:500]}")
    return column_key(name)


def _id_of(record: Mapping[str, Any], number: int) -> Any:
    given = next((_plain(v) for name, v in record.items() if column_key(name) == "id"), None)
    return number if given in (None, "") else given


def _plain(value: Any) -> Any:
    """A Parquet cell as a JSON value: dates and decimals become text, and NaN is missing."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str) else json.loads(json.dumps(value, default=str))
