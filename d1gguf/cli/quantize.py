from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..display.blocks import show
from ..errors import InvalidRequest
from .inputs import CaseOptions
from .options import (
    ANSWER_OPTIONS,
    CACHE_OPTIONS,
    MaxDrift,
    MinAgreement,
    ModelOptions,
    Overwrite,
    with_options,
)


@with_options("model", *CACHE_OPTIONS, *ANSWER_OPTIONS)
def quantize(
    options: ModelOptions,
    inputs: CaseOptions,
    source: Annotated[str, Argument(help="BF16, an unquantized GGUF, or a checkpoint folder.")],
    cases: Annotated[Path, Option(help="A table or JSON lines; labels are optional.")],
    out: Annotated[Path, Option("--out", "-o", help="The folder for the file and its report.")],
    max_drift: MaxDrift = None,
    min_agreement: MinAgreement = None,
    max_size: Annotated[
        str | None, Option(help="Make the closest file that fits this, such as 2GB or 1800MB.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Make the smallest file that keeps your decisions. Exits with 1 if none is shown to."""
    from ..quantize import run_quantize

    report = run_quantize(
        source,
        inputs.read(cases),
        out,
        mmproj=options.mmproj,
        max_drift=max_drift,
        min_agreement=min_agreement,
        max_size=None if max_size is None else _bytes(max_size),
        overwrite=overwrite,
        device=options.device.value,
        threads=options.threads,
        kernel=options.kernel,
    )
    if "files" in report:
        from ..parity.sections import summary

        left = " and ".join(filter(None, [report["output"], report["projector"]]))
        ending = (
            f"Wrote {left}."
            if left
            else "No file was chosen. With other limits, a run goes on from this one's work."
        )
        show([*summary(report), f"\n{ending} The full report is {out / 'report.html'}"])
    else:
        show([report["verdict"]])
    raise Exit(0 if report["passed"] else 1)


def _bytes(size: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    with suppress(ValidationError):
        if size.strip().lower().endswith("b") and (
            count := TypeAdapter(ByteSize).validate_python(size)
        ):
            return int(count)
    raise InvalidRequest(f"--max-size is a size with its unit, such as 2GB or 1800MB, not {size!r}")
