"""From a file's name and what the user says about it, to its rows."""

import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest
from ..request.questions import parse_questions
from .requests import read_questions
from .rows import FORMATS, LINE_FORMATS, RowSource
from .tables.header import Layout
from .text import STDIN, UTF_8, is_pipe

Names = str | Sequence[str] | None
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|"}


@contextmanager
def open_rows(
    source: Path,
    *,
    questions: Any = None,
    state_column: Names = None,
    image_column: Names = None,
    id_column: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    delimiter: str | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    input_format: str | None = None,
    label_columns: Sequence[str] = (),
    outputs: Collection[Path] = (),
    read_once: bool = False,
) -> Iterator[RowSource]:
    """The keywords are the command line's flags. `questions` is a map of them, or its file."""
    kind = _format_of(source, input_format)
    layout = Layout(
        sheet, _checked_encoding(encoding), _checked_delimiter(delimiter), header_row, quotes
    )
    if isinstance(questions, str | os.PathLike):
        questions = read_questions(Path(questions))
    if questions is None and "json" not in kind:
        raise InvalidRequest("name the questions to ask with --questions FILE")
    with ExitStack() as stack:
        path = source
        if is_pipe(source) and not (read_once and kind in LINE_FORMATS):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "stdin")
            piped = sys.stdin.buffer if source == STDIN else stack.enter_context(source.open("rb"))
            with path.open("wb") as copy:
                shutil.copyfileobj(piped, copy)
        yield RowSource(
            path,
            kind,
            None if questions is None else parse_questions(questions),
            _listed(state_column),
            _listed(image_column),
            layout,
            source.parent,
            [output.parent.resolve() / output.name for output in outputs],
            id_column,
            label_columns,
            read_once,
        )


def _listed(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()


def _format_of(source: Path, named: str | None) -> str:
    if source.is_dir():
        return "folder"
    if source != STDIN and not source.exists():
        raise InvalidRequest(f"{source} does not exist")
    kind = (named or ("jsonl" if source == STDIN else source.suffix)).lower().lstrip(".")
    if kind not in FORMATS:
        raise InvalidRequest(
            f"save {source} as, or name with --format, one of: {', '.join(FORMATS)}"
        )
    return kind


def _checked_encoding(encoding: str | None) -> str:
    try:
        "".encode(encoding or UTF_8)
    except LookupError:
        raise InvalidRequest(f"there is no text encoding {encoding!r}") from None
    return encoding or UTF_8


def _checked_delimiter(given: str | None) -> str | None:
    delimiter = given and _DELIMITERS.get(given.lower(), given)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InvalidRequest(f"--delimiter is one character or `tab`, not {delimiter!r}")
    return delimiter
