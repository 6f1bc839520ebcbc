from dataclasses import asdict
from typing import Annotated

from typer import Option

from ..diagnostics.workloads import SHAPES
from ..display.blocks import Table, show
from ..errors import InvalidRequest
from .options import AsJson, ModelOptions, print_json, with_options


@with_options()
def bench(
    options: ModelOptions,
    workload: Annotated[
        list[str] | None,
        Option("--workload", "-w", help=f"{', '.join(SHAPES)}. Repeatable. [default: all]"),
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Runs of each workload.")] = 20,
    seconds: Annotated[float, Option(help="Start no further run of it after this long.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Time this machine and model: latency, decisions a second and memory."""
    from ..api import installed_build
    from ..diagnostics.bench import time_workload
    from ..display.notices import track

    if unknown := set(workload or []) - set(SHAPES):
        raise InvalidRequest(f"no workload {min(unknown)!r}; there are: {', '.join(SHAPES)}")
    pass_cost = None
    if options.device.value != "cpu" and installed_build().gpus:
        with options.load() as model:  # the next load plans with what this one measures
            pass_cost = model.measure_pass_cost() if model.runtime.on_gpu else None
    with options.load() as model:
        names = workload or [
            name for name in SHAPES if name != "image" or model.files.has_projector
        ]
        results = [time_workload(model, n, repeats, seconds) for n in track(names, "workloads")]
    if as_json:
        print_json(
            {
                "model": model.files.name,
                **asdict(model.runtime),
                "pass_cost": pass_cost,
                "results": results,
            }
        )
        return
    header = ["workload", "calls", "p50 ms", "p95 ms", "p99 ms", "decisions/s", "resident MB"]
    rows = [
        [
            result["workload"],
            result["calls"],
            *(f"{result[f'p{rank}_ms']:,.1f}" for rank in (50, 95, 99)),
            f"{result['decisions_per_second']:,.2f}",
            f"{result['resident_bytes'] / 1e6:,.0f}",
        ]
        for result in results
    ]
    show([f"{model.files.name} on {model.runtime}\n", Table(header, rows)])
    if pass_cost:
        show([f"\nA pass costs as much as {pass_cost} tokens here; later runs plan with that."])
