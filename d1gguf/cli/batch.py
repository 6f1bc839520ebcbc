import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option
from typer.core import TyperCommand

from ..display.blocks import show
from ..errors import InvalidRequest, require_extra
from .inputs import InputOptions
from .options import ModelOptions, Overwrite, with_options

if TYPE_CHECKING:
    from ..batch.results import Settings


class BatchCommand(TyperCommand):
    """Typer has no flag whose value is optional, and the address after --ray is."""

    def make_parser(self, ctx: Any) -> Any:
        parser: Any = super().make_parser(ctx)
        take_value = parser._get_value_from_state  # noqa: SLF001

        def take_value_or_default(flag: str, option: Any, state: Any) -> Any:
            following = state.rargs[0] if state.rargs else ""
            if flag == "--ray" and not (":" in following or following in ("auto", "local")):
                return "local"
            return take_value(flag, option, state)

        parser._get_value_from_state = take_value_or_default  # noqa: SLF001
        return parser


@with_options()
def batch(
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="JSON lines, CSV, TSV, Excel, Parquet, a folder, or -."),
    ],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help=".jsonl, .csv, .tsv, .xlsx, .parquet, or - for JSON lines as they come.",
        ),
    ],
    inputs: InputOptions,
    options: ModelOptions,
    min_probability: Annotated[
        list[str] | None,
        Option(metavar="[QUESTION=]P", help="Mark answers less likely than this for review."),
    ] = None,
    columns: Annotated[
        str | None,
        Option(
            help="What to add for each question, of answer,probability,review,score,level,fit,p."
        ),
    ] = None,
    update: Annotated[
        bool, Option("--update", help="Decide only the rows and questions that are new or changed.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Finish a run that was stopped.")] = False,
    overwrite: Overwrite = False,
    ray: Annotated[
        str | None, Option(metavar="[ADDRESS]", help="Run on Ray; with no address, a local one.")
    ] = None,
    ray_workers: Annotated[int | None, Option(min=1, help="[default: one a machine]")] = None,
) -> None:
    """Ask the same questions of every row of a file. Exits with 1 if any row failed."""
    from ..batch.results import PARTS, Settings
    from ..batch.thresholds import Thresholds

    if ray:
        require_extra("ray", "ray")
    parts = PARTS if columns is None else [part.strip().lower() for part in columns.split(",")]
    if unknown := set(parts) - set(PARTS):
        raise InvalidRequest(f"--columns has no {min(unknown)!r}, only: {', '.join(PARTS)}")
    if columns and "review" in parts and not min_probability:
        raise InvalidRequest("the review column needs --min-probability")
    thresholds = Thresholds(min_probability) if min_probability else None
    settings = Settings(options.arguments(), thresholds, ray, ray_workers, parts)
    if str(output) != "-":
        counts = _to_file(source, output, inputs, settings, resume, update, overwrite)
    elif resume or update or ray or columns:
        raise InvalidRequest("--resume, --update, --ray and --columns need a file as the output")
    else:
        counts = _to_stdout(source, inputs, settings)
    summary = "rows {rows:,}, errors {errors:,}"
    summary += ", to review {review:,}" * bool(thresholds) + ", decided now {decided:,}" * update
    summary += "; a failed row's error field or column says why" * bool(counts["errors"])
    show([f"{output}: {summary.format_map(counts)}".removeprefix("-: ")], stderr=True)
    raise Exit(1 if counts["errors"] else 0)


def _to_file(
    source: Path,
    output: Path,
    inputs: InputOptions,
    settings: "Settings",
    resume: bool,
    update: bool,
    overwrite: bool,
) -> Mapping[str, int]:
    from ..batch.journal import files_of
    from ..batch.run import run_batch
    from ..files.opening import open_rows
    from ..files.stored import refuse_input_as_output

    refuse_input_as_output(output, source, *inputs.questions or ())
    with open_rows(source, **inputs.keywords(), outputs=files_of(output)) as rows:
        try:
            return run_batch(
                rows, output, settings, resume=resume, update=update, overwrite=overwrite
            )
        except KeyboardInterrupt:
            show(["\nStopped. Finished rows are kept; go on with --resume."], stderr=True)
            raise


def _to_stdout(source: Path, inputs: InputOptions, settings: "Settings") -> Mapping[str, int]:
    from ..batch.piped import run_piped
    from ..files.opening import open_rows

    with open_rows(source, **inputs.keywords(), read_once=True) as rows:
        return run_piped(rows, sys.stdout.buffer, settings)
