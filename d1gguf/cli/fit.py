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
    Reference,
    print_json,
    with_options,
)


@with_options("calibration", "fit")
def fit(
    cases: LabelledCases,
    output: Annotated[Path, Option("--output", "-o", help="The file for --fit.")],
    inputs: CaseOptions,
    options: ModelOptions,
    to_reference: Annotated[
        bool, Option("--to-reference", help="Learn from the unquantized model, with no labels.")
    ] = False,
    reference: Reference = None,
    reference_record: Annotated[
        Path | None, Option(help="Keep the reference's results here, as parity's --record does.")
    ] = None,
    record: AnswersRecord = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Learn a correction for each question, and keep those that gain on held-out cases."""
    from ..parity import run_fit
    from ..parity.labelled.sections import describe_fit

    result = run_fit(
        inputs.read(cases),
        output,
        to_reference=to_reference,
        reference=reference,
        reference_record=reference_record,
        record=record,
        overwrite=overwrite,
        **options.arguments(),
    )
    if as_json:
        print_json(result)
    else:
        show([*describe_fit(result), f"\nWrote {output}, for --fit."])
