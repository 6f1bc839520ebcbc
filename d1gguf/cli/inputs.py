"""The options of commands that read rows from a file."""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..errors import InvalidRequest

if TYPE_CHECKING:
    from ..files.rows import RowSource
    from ..files.tables.header import Layout

Columns = list[str] | None
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|"}


@dataclass(frozen=True)
class InputOptions:
    questions: Annotated[Path | None, Option("--questions", "-q", help="JSON or YAML.")] = None
    state_column: Annotated[
        Columns, Option(help="The text's column. With several or none, the state is JSON.")
    ] = None
    image_column: Annotated[Columns, Option(help="A column that names a picture.")] = None
    sheet: Annotated[str | None, Option(help="Which Excel sheet, if there are several.")] = None
    header_row: Annotated[
        int | None, Option(min=1, help="The row or line of the column names. [default: found]")
    ] = None
    delimiter: Annotated[
        str | None, Option(help="Of CSV or TSV: one character, or tab. [default: found]")
    ] = None
    quotes: Annotated[
        bool | None,
        Option("--quotes/--no-quotes", help="Whether quotation marks enclose cells, or are text."),
    ] = None
    encoding: Annotated[
        str | None, Option(help="Of CSV or TSV, if not UTF-8: cp1252, utf-16, ...")
    ] = None
    input_format: Annotated[
        str | None, Option("--format", help="The input's, if its name does not say. [stdin: jsonl]")
    ] = None

    @contextmanager
    def opened(self, source: Path, outputs: Collection[Path] = ()) -> Iterator["RowSource"]:
        from ..files.requests import read_questions
        from ..files.rows import RowSource
        from ..files.text import STDIN

        kind, layout = self._format_of(source), self._layout()
        if not (self.questions or "json" in kind):
            raise InvalidRequest("name the questions to ask with --questions FILE")
        asked = read_questions(self.questions) if self.questions else None
        with ExitStack() as stack:
            path = source
            if source == STDIN or source.is_fifo():  # the input is read more than once
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "stdin")
                piped = sys.stdin.buffer
                if source != STDIN:
                    piped = stack.enter_context(source.open("rb"))
                with path.open("wb") as copy:
                    shutil.copyfileobj(piped, copy)
            columns = self.state_column or [], self.image_column or []
            ours = [output.parent.resolve() / output.name for output in outputs]
            yield RowSource(path, kind, asked, *columns, layout, source.parent, ours)

    def _format_of(self, source: Path) -> str:
        from ..files.rows import FORMATS
        from ..files.text import STDIN

        if source.is_dir():
            return "folder"
        if source != STDIN and not source.exists():
            raise InvalidRequest(f"{source} does not exist")
        kind = self.input_format or ("jsonl" if source == STDIN else source.suffix)
        if (kind := kind.lower().lstrip(".")) not in FORMATS:
            known = ", ".join(FORMATS)
            raise InvalidRequest(f"save {source} as, or name with --format, one of: {known}")
        return kind

    def _layout(self) -> "Layout":
        from ..files.tables.header import Layout
        from ..files.text import UTF_8

        try:
            "".encode(self.encoding or UTF_8)
        except LookupError:
            raise InvalidRequest(f"there is no text encoding {self.encoding!r}") from None
        delimiter = self.delimiter and _DELIMITERS.get(self.delimiter.lower(), self.delimiter)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise InvalidRequest(f"--delimiter is one character or `tab`, not {delimiter!r}")
        return Layout(self.sheet, self.encoding or UTF_8, delimiter, self.header_row, self.quotes)
