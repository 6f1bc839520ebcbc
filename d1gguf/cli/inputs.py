"""The options of commands that read rows from a file."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ..display.notices import say_once
from ..errors import InvalidRequest

if TYPE_CHECKING:
    from ..parity.cases import Cases

Columns = list[str] | None


@dataclass(frozen=True)
class InputOptions:
    questions: Annotated[list[Path] | None, Option("--questions", "-q", help="JSON or YAML.")] = (
        None
    )
    state_column: Annotated[
        Columns, Option(help="The text's column. With several or none, the state is JSON.")
    ] = None
    image_column: Annotated[Columns, Option(help="A column that names a picture.")] = None
    id_column: Annotated[str | None, Option(help="The column of row ids. [default: id]")] = None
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
        str | None, Option(help="Of a text file, if not UTF-8: cp1252, utf-16, ...")
    ] = None
    input_format: Annotated[
        str | None,
        Option("--format", help="If its name does not say: csv, lines, ... [stdin: jsonl]"),
    ] = None

    def keywords(self, questions: Path | None = None) -> dict[str, Any]:
        """For `open_rows`, with one of the question files."""
        if questions is None and self.questions:
            *ignored, questions = self.questions
            if ignored:
                say_once(f"Only the last --questions file counts here: {questions}")
        return {**asdict(self), "questions": questions}


@dataclass(frozen=True)
class CaseOptions(InputOptions):
    label: Annotated[
        list[str] | None,
        Option(metavar="QUESTION=COLUMN", help="[default: the column named like the question]"),
    ] = None

    def read(self, path: Path, questions: Path | None = None) -> "Cases":
        from ..parity import read_cases
        from ..request.values import unique_keys

        pairs = [given.partition("=") for given in self.label or ()]
        if not all(name.strip() and column.strip() for name, _, column in pairs):
            raise InvalidRequest("--label takes QUESTION=COLUMN")
        label = unique_keys((name.strip(), column) for name, _, column in pairs)
        keywords = self.keywords(questions)
        keywords["label"] = label
        return read_cases(path, **keywords)
