from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option
from typer.core import TyperCommand

from ..display.blocks import show
from ..errors import require_extra
from .inputs import InputOptions
from .options import ModelOptions, Overwrite, with_options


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
    output: Annotated[Path, Option("--output", "-o", help=".jsonl, .csv, .tsv or .parquet")],
    inputs: InputOptions,
    options: ModelOptions,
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
    from ..batch.journal import files_of
    from ..batch.results import Settings
    from ..batch.run import run_batch
    from ..files.stored import refuse_input_as_output

    if ray:
        require_extra("ray", "ray")
    refuse_input_as_output(output, source, inputs.questions)
    settings = Settings(options.arguments(), min_probability, ray, ray_workers)
    with inputs.opened(source, files_of(output)) as rows:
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
