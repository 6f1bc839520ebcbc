from pathlib import Path
from typing import Annotated

from typer import Exit, Option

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


@with_options()
def evaluate(
    cases: LabelledCases,
    inputs: CaseOptions,
    options: ModelOptions,
    target_precision: Annotated[
        float | None, Option(min=0, max=1, help="Find the threshold that gives this share right.")
    ] = None,
    min_accuracy: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 1 unless each question shows this.")
    ] = None,
    wrong: Annotated[Path | None, Option(help="Write the wrong rows to this table.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="Write a report here.")] = None,
    reorder: Annotated[
        bool, Option("--reorder", help="Also measure how answers move with the options' order.")
    ] = False,
    record: AnswersRecord = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Measure each question on labelled cases. Several -q files are compared as wordings."""
    from ..parity import run_eval
    from ..parity.labelled.sections import describe_eval

    first, *wordings = [inputs.read(cases, file) for file in inputs.questions or [None]]  # type: ignore[list-item]
    result = run_eval(
        first,
        wordings=wordings,
        reorder=reorder,
        target_precision=target_precision,
        min_accuracy=min_accuracy,
        wrong=wrong,
        out=out,
        record=record,
        overwrite=overwrite,
        **options.arguments(),
    )
    if as_json:
        print_json(result)
    else:
        written = " and ".join(str(path) for path in (wrong, out and out / "report.html") if path)
        show([*describe_eval(result), *[f"\nWrote {written}."] * bool(written)])
    raise Exit(0 if result["passed"] else 1)
