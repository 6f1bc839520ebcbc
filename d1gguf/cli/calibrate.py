from pathlib import Path
from typing import Annotated

from typer import Option

from ..display.blocks import show
from .options import AsJson, LabelledCases, ModelOptions, Overwrite, print_json, with_options


@with_options("calibration")
def calibrate(
    options: ModelOptions,
    cases: LabelledCases,
    output: Annotated[Path, Option("--output", "-o", help="The file for --calibration.")],
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit temperatures to labelled cases, and report their gain on held-out ones."""
    from ..parity.fitting import describe, run_calibration

    result = run_calibration(cases, output, overwrite=overwrite, **options.arguments())
    if as_json:
        print_json(result)
    else:
        show([*describe(result), f"\nWrote {output}, for --calibration."])
