import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..display.blocks import show
from ..errors import InvalidRequest, require_extra
from .options import ModelOptions, Overwrite, with_model_options

Columns = list[str] | None


def with_ray_address(arguments: list[str]) -> list[str]:
    """Typer has no flags with an optional value, so give a bare --ray its default."""
    following = [*arguments[1:], ""]
    return [
        "--ray=local"
        if word == "--ray" and not (":" in after or after in ("auto", "local"))
        else word
        for word, after in zip(arguments, following, strict=False)
    ]


@with_model_options()
def batch(
    options: ModelOptions,
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="JSON lines, CSV, TSV, Excel, Parquet, a folder, or -."),
    ],
    output: Annotated[Path, Option("--output", "-o", help=".jsonl, .csv, .tsv or .parquet")],
    questions: Annotated[Path | None, Option("--questions", "-q", help="JSON or YAML.")] = None,
    state_column: Annotated[
        Columns, Option(help="The text's column. With several or none, the state is JSON.")
    ] = None,
    image_column: Annotated[Columns, Option(help="A column that names a picture.")] = None,
    sheet: Annotated[str | None, Option(help="Which Excel sheet, if there are several.")] = None,
    encoding: Annotated[
        str | None, Option(help="Of CSV or TSV, if not UTF-8: cp1252, utf-16, ...")
    ] = None,
    input_format: Annotated[
        str | None, Option("--format", help="The input's, if its name does not say. [stdin: jsonl]")
    ] = None,
    min_probability: Annotated[
        float | None, Option(min=0, max=1, help="Mark answers less likely than this for review.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Finish a run that was stopped.")] = False,
    overwrite: Overwrite = False,
    ray: Annotated[
        str | None, Option(metavar="[ADDRESS]", help="Run on Ray; with no address, a local one.")
    ] = None,
    ray_workers: Annotated[int | None, Option(min=1, help="[default: one a machine]")] = None,
) -> None:
    """Ask the same questions of every row of a file. Exits with 1 if any row failed."""
    from ..batch.results import Settings
    from ..batch.run import run_batch
    from ..files.rows import FORMATS, RowSource
    from ..files.text import STDIN, UTF_8, read_questions

    if ray:
        require_extra("ray", "ray")
    kind = (input_format or ("jsonl" if source == STDIN else source.suffix)).lower().lstrip(".")
    if source.is_dir():
        kind = "folder"
    elif source != STDIN and not source.exists():
        raise InvalidRequest(f"{source} does not exist")
    elif kind not in FORMATS:
        raise InvalidRequest(
            f"save {source} as, or name with --format, one of: {', '.join(FORMATS)}"
        )
    if not (questions or "json" in kind):
        raise InvalidRequest("name the questions to ask with --questions FILE")
    try:
        "".encode(encoding or UTF_8)
    except LookupError:
        raise InvalidRequest(f"there is no text encoding {encoding!r}") from None
    asked = read_questions(questions) if questions else None
    settings = Settings(options.arguments(), min_probability, ray, ray_workers)
    with ExitStack() as stack:
        path = source
        if source == STDIN or source.is_fifo():  # the input is read more than once
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "stdin")
            piped = sys.stdin.buffer if source == STDIN else stack.enter_context(source.open("rb"))
            with path.open("wb") as copy:
                shutil.copyfileobj(piped, copy)
        columns = state_column or [], image_column or []
        rows = RowSource(
            path, kind, asked, *columns, sheet, encoding or UTF_8, source.parent, output
        )
        try:
            counts = run_batch(rows, output, settings, resume, overwrite)
        except KeyboardInterrupt:
            show(["\nStopped. Finished rows are kept; go on with --resume."], stderr=True)
            raise
    summary = "rows {rows:,}, errors {errors:,}".format_map(counts)
    if min_probability is not None:
        summary += f", to review {counts['review']:,}"
    show([f"{output}: {summary}"], stderr=True)
    raise Exit(1 if counts["errors"] else 0)
