from pathlib import Path
from typing import Annotated

from typer import Option

from ..display.blocks import show
from .inputs import CaseOptions
from .options import (
    AnswersRecord,
    AsJson,
    LabelledCases,
    ModelOptions,
    Overwrite,
    print_json,
    with_options,
)


@with_options("calibration", "fit")
def calibrate(
    cases: LabelledCases,
    output: Annotated[Path, Option("--output", "-o", help="The file for --calibration.")],
    inputs: CaseOptions,
    options: ModelOptions,
    record: AnswersRecord = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit temperatures to labelled cases, and keep those that help on held-out ones."""
    from ..parity import run_calibration
    from ..parity.labelled.sections import describe_calibration

    result = run_calibration(
        inputs.read(cases), output, record=record, overwrite=overwrite, **options.arguments()
    )
    if as_json:
        print_json(result)
    else:
        show([*describe_calibration(result), f"\nWrote {output}, for --calibration."])
