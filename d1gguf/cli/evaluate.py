from typing import Annotated

from typer import Option

from ..display.blocks import show
from .options import AsJson, LabelledCases, ModelOptions, print_json, with_options


@with_options()
def evaluate(
    options: ModelOptions,
    cases: LabelledCases,
    reorder: Annotated[
        bool, Option("--reorder", help="Also measure how answers move with the options' order.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Measure accuracy, calibration and coverage on labelled cases."""
    from ..parity.evaluation import describe, run_eval

    result = run_eval(cases, reorder=reorder, **options.arguments())
    if as_json:
        print_json(result)
    else:
        show(describe(result))
