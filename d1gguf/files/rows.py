"""Any supported input as rows, each with the request that it stands for."""

import hashlib
import os
from base64 import b64encode
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..display.notices import say_once
from ..errors import InvalidRequest, naming
from ..request import document, pictures
from ..request.attachments import is_media
from ..request.questions import CheckedQuestions
from ..request.schema import Request, option_groups
from ..request.values import MAX_DOCUMENT_CHARACTERS, check_content, fold_keys
from .columns import holds_labels, id_of, is_blank, plain, require_column
from .folder import Entry, list_folder
from .record import key_of
from .requests import read_state
from .tables import TABLE_FORMATS, read_table
from .tables.header import UNNAMED, Layout, PlacedCells, column_key
from .text import numbered_lines, parse_json, read_document, require_utf_8

LINE_FORMATS = ("jsonl", "ndjson", "lines")
FORMATS = (*LINE_FORMATS, "json", *TABLE_FORMATS)
TEXT_SUFFIXES = (".txt", ".md", ".log", ".json")
_REQUEST_FIELDS = document.FIELDS | {"id", "expected", "labels", "tags", "model"}
_NO_QUESTIONS = "the row has no questions, and --questions was not given"


class NothingToDecide(InvalidRequest):
    def __init__(self, reason: str = "there is no text and no picture to decide on") -> None:
        super().__init__(reason)


@dataclass(frozen=True)
class Row:
    id: Any
    cells: Mapping[str, Any]
    """The input's own columns, which tabular output keeps."""
    request: Request | InvalidRequest
    key: str = ""
    """A hash of the request and its pictures' content. A row with an error has none."""
    subject: str = ""
    """The same without the questions."""
    number: int = 0
    """Its line, or its row in a sheet."""
    original: Any = None
    """As its file's reader holds it: text cannot hold every cell of Parquet or Excel exactly."""

    def checked_request(self) -> Request:
        if isinstance(self.request, InvalidRequest):
            raise self.request
        return self.request


@dataclass(frozen=True)
class RowSource:
    path: Path
    format: str
    questions: CheckedQuestions | None = None
    state_columns: Sequence[str] = ()
    image_columns: Sequence[str] = ()
    layout: Layout = field(default_factory=Layout)
    folder: Path = field(default_factory=Path)
    """Where relative picture paths start."""
    outputs: Collection[Path] = ()
    """Resolved paths that are not input, even if they lie in the input folder."""
    id_column: str | None = None
    label_columns: Sequence[str] = ()
    read_once: bool = False
    """Then nothing looks a row up again, so it needs no key."""
    _picture_hashes: dict[Path, bytes] = field(default_factory=dict)

    def rows(self) -> Iterator[Row]:
        if self.format == "folder":
            return (self._file_row(n, *entry) for n, entry in enumerate(self._files, 1))
        if self.format in LINE_FORMATS:
            lines = enumerate(numbered_lines(self.path, self.layout.encoding), 1)
            return (self._line_row(number, *line) for number, line in lines)
        if self.format == "json":
            if not isinstance(values := read_document(self.path), list):
                raise InvalidRequest(f"{self.path}: expected a JSON list with one item a row")
            return (
                self._value_row(number, value, number) for number, value in enumerate(values, 1)
            )
        return self._table_rows()

    def _row(
        self,
        id_: Any,
        cells: Mapping[str, Any],
        make: Callable[[], Request],
        number: int,
        original: Any = None,
    ) -> Row:
        try:
            request = make()
        except InvalidRequest as error:
            return Row(id_, cells, error, number=number, original=original)
        if self.read_once:
            return Row(id_, cells, request, number=number)
        subject = key_of(request.state, *map(self._picture_hash, request.images))
        asked = self._questions_text if request.questions is self.questions else request.questions
        return Row(id_, cells, request, key_of(subject, str(asked)), subject, number, original)

    @cached_property
    def id_key(self) -> str:
        return column_key(self.id_column or "id")

    @cached_property
    def question_ids(self) -> tuple[str, ...]:
        return (*self.questions, *option_groups(self.questions)) if self.questions else ()

    @cached_property
    def _not_state(self) -> set[str]:
        return {self.id_key, *map(column_key, self.label_columns)}

    @cached_property
    def _questions_text(self) -> str:
        return str(self.questions)

    def _picture_hash(self, picture: Path | bytes) -> bytes:
        if isinstance(picture, bytes):
            return hashlib.sha256(picture).digest()
        if picture not in self._picture_hashes:  # the input is read more than once
            digest = hashlib.sha256(ascii(picture.name).encode())  # an error would show the name
            with suppress(OSError, ValueError):  # deciding the row reports it
                digest.update(picture.read_bytes() if picture.is_file() else b"")
            self._picture_hashes[picture] = digest.digest()
        return self._picture_hashes[picture]

    def _table_rows(self) -> Iterator[Row]:
        wanted = [*self.state_columns, *self.image_columns, *self.label_columns]
        wanted += [self.id_column] if self.id_column else []
        table = read_table(self.path, self.format, wanted, self.layout)
        keys = [column_key(name) for name in table.header]
        spelled = dict(zip(keys, table.header, strict=True))
        for name in wanted:
            require_column(name, keys, self.path)
        for number, cells in enumerate(table.rows, 1):
            padded = [*cells, *[""] * len(keys)]
            record = {  # without the blank margins and gaps of a spreadsheet
                key: cell if self.format == "parquet" else with_plain_line_ends(cell)
                for place, (key, cell) in enumerate(zip(keys, padded, strict=False), 1)
                if cell != "" or key != UNNAMED.format(place)
            }
            kept = dict(zip(table.header, padded, strict=False))
            request = partial(self._from_columns, record, spelled)
            if any(map(str.strip, cells[len(keys) :])):
                request = partial(_refuse_extra_cells, cells, len(keys))
            assert isinstance(cells, PlacedCells)
            yield self._row(
                id_of(record, self.id_key, number), kept, request, cells.number, cells.original
            )

    def _line_row(self, number: int, line_number: int, line: str) -> Row:
        if is_text := self.format == "lines":  # it can hold no id, so blank lines count
            number = line_number
        try:
            with naming(f"line {line_number}"):
                value = _plain_line(line) if is_text else parse_json(line)
                return self._value_row(number, value, line_number)
        except InvalidRequest as error:
            return Row(number, {}, error, number=line_number, original=line)

    def _value_row(self, number: int, value: Any, place: int) -> Row:
        try:  # the row's other fields are kept too, and may hold pictures
            check_content(value, (), MAX_DOCUMENT_CHARACTERS)
        except InvalidRequest as error:
            return Row(number, {}, error, number=place)
        record = value if isinstance(value, dict) else {"state": value}
        keys, id_ = set(map(column_key, record)), id_of(record, self.id_key, number)
        only_pictures = keys & set(document.PICTURE_FIELDS) and keys <= _REQUEST_FIELDS
        if self.state_columns or self.image_columns or not ("state" in keys or only_pictures):
            return self._row(id_, record, partial(self._from_columns, record, {}), place, record)
        if others := sorted(keys - _REQUEST_FIELDS - self._not_state)[:1]:
            say_once(
                f"A line with `state` is a request, so the model does not see {others[0][:80]!r}. "
                "To have it seen, name the fields with --state-column."
            )
        cells = {key: item for key, item in record.items() if column_key(key) != "questions"}
        return self._row(id_, cells, partial(self._from_document, record), place, record)

    def _from_document(self, record: dict[str, Any]) -> Request:
        own = any(v is not None for key, v in record.items() if column_key(key) == "questions")
        if not (own or self.questions):
            raise InvalidRequest(_NO_QUESTIONS)
        request = document.read_request(record, folder=self.folder, questions=self.questions)
        # With questions of its own, a line is a whole request, which may well have no state.
        if not (own or request.images) and is_blank(fold_keys(record).get("state")):
            raise NothingToDecide
        return request

    def _from_columns(self, record: dict[str, Any], spelled: Mapping[str, str]) -> Request:
        """`spelled` has the columns' names as the file has them, where those differ."""
        names = {column_key(name): name for name in record}
        chosen, shown = (
            [names[require_column(name, names, "the row")] for name in wanted]
            for wanted in (self.state_columns, self.image_columns)
        )
        images = [self._picture(cell) for name in shown for cell in _items(record[name]) if cell]
        others = [
            name for key, name in names.items() if key not in self._not_state and name not in shown
        ]
        columns = chosen or [n for n in others if self._is_state(spelled.get(n, n), record[n])]
        state: Any = {name: plain(record[name]) for name in columns}
        if is_blank(state):
            state = None
        elif len(chosen) == 1:
            state = state[chosen[0]]
        return self._request(state, images)

    def _is_state(self, column: str, cell: Any) -> bool:
        """For a column that the user did not choose."""
        if any(map(self._is_picture, _items(cell))):
            advice = "pass it to --image-column, or choose the text with --state-column"
            raise InvalidRequest(f"the column {column!r} names a picture; {advice}")
        if labels := holds_labels(column, self.question_ids):
            say_once(
                f"The column {column[:80]!r} seems to hold answers, so the model does not see it. "
                "Choose the columns with --state-column."
            )
        return not labels

    def _is_picture(self, cell: Any) -> bool:
        if isinstance(cell := _unwrapped(cell), bytes):
            return is_media(b64encode(cell[:60]).decode())
        named = isinstance(cell, str) and cell.lower().endswith(pictures.SUFFIXES)
        return named and os.path.isfile(self.folder / cell)  # noqa: PTH113 (it never raises)

    def _picture(self, cell: Any) -> bytes | Path:
        return document.picture_source(_unwrapped(cell), self.folder, ["images"])

    def _request(self, state: Any, images: Sequence[Any]) -> Request:
        if is_blank(state) and not images:
            raise NothingToDecide
        if self.questions is None:
            raise InvalidRequest(_NO_QUESTIONS)
        return document.parse_request(state, self.questions, images)

    @cached_property
    def _files(self) -> list[Entry]:
        """Listed once, so that every pass over a folder that is being filled sees the same rows."""
        return list(list_folder(self.path, self.outputs))

    def _file_row(self, number: int, path: Path, problem: InvalidRequest | None) -> Row:
        def request() -> Request:
            if problem:
                raise problem
            if path.suffix.lower() in pictures.SUFFIXES:
                return self._request(None, [path])
            if path.suffix.lower() in TEXT_SUFFIXES:
                return self._request(read_state(path), [])
            known = " ".join(sorted(pictures.SUFFIXES + TEXT_SUFFIXES))
            raise InvalidRequest(f"not a picture or text file ({known})")

        return self._row(path.relative_to(self.path).as_posix(), {}, request, number)


def _refuse_extra_cells(cells: Sequence[str], width: int) -> Request:
    left_over = ", ".join(cells[width:])
    raise InvalidRequest(
        f"the row has {len(cells)} cells and the header {width}; left over: {left_over}"
    )


def _plain_line(line: str) -> str:
    if "\0" in line:
        raise InvalidRequest("it has NUL bytes; if the file is UTF-16, pass --encoding utf-16")
    return require_utf_8(line).strip()


def _items(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _unwrapped(cell: Any) -> Any:
    """Hugging Face data sets store a picture as {bytes, path}."""
    return cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell


def with_plain_line_ends(cell: str) -> str:
    return cell.replace("\r\n", "\n").replace("\r", "\n")
