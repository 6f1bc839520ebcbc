from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..display.blocks import show
from ..errors import require_extra
from ..models import DEFAULT_MODEL
from .inputs import CaseOptions
from .options import (
    CACHE_OPTIONS,
    MODEL_HELP,
    MaxDrift,
    MinAgreement,
    ModelOptions,
    Reference,
    with_options,
)


@with_options("model", *CACHE_OPTIONS, "calibration", "rotations", "max_pixels")
def parity(
    options: ModelOptions,
    inputs: CaseOptions,
    cases: Annotated[
        Path | None, Argument(help="A table or JSON lines. [default: built-in]")
    ] = None,
    out: Annotated[Path, Option("--out", "-o", help="The report's folder.")] = Path("parity"),
    model: Annotated[
        list[str] | None,
        Option("--model", "-m", envvar="D1GGUF_MODEL", help=f"{MODEL_HELP} Repeatable."),
    ] = None,
    reference: Reference = None,
    record: Annotated[
        Path | None, Option(help="Where reference results are kept. [default: in --out]")
    ] = None,
    float32: Annotated[bool, Option("--float32", help="Run the reference in float32.")] = False,
    noise_floor: Annotated[
        bool, Option("--noise-floor", help="Also compare PyTorch's BF16 with its float32.")
    ] = False,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run the checkpoint's own system_one.")
    ] = False,
    max_drift: MaxDrift = None,
    min_agreement: MinAgreement = None,
) -> None:
    """Report what quantization costs. With limits, exits with 1 unless shown to be within them."""
    require_extra("report" if record or reference else "parity", "scipy")
    from ..parity import run_parity
    from ..parity.sections import summary

    report = run_parity(
        inputs.read(cases) if cases else None,
        out,
        model or DEFAULT_MODEL,
        mmproj=options.mmproj,
        device=options.device.value,
        threads=options.threads,
        kernel=options.kernel,
        fit=options.fit,
        reference=reference,
        record=record,
        float32=float32,
        noise_floor=noise_floor,
        trust_remote_code=trust_remote_code,
        max_drift=max_drift,
        min_agreement=min_agreement,
    )
    show([*summary(report), f"\nThe full report is {out / 'report.html'}"])
    raise Exit(0 if report["passed"] else 1)
