"""The options that commands share."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ..models import DEFAULT_MODEL

if TYPE_CHECKING:
    from ..api import D1

Command = Callable[..., None]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
MaxDrift = Annotated[
    float | None, Option(min=0, max=1, help="The most mean total variation. [verdict: 0.02]")
]
MinAgreement = Annotated[
    float | None, Option(min=0, max=1, help="The least share of equal answers. [verdict: 0.99]")
]
Reference = Annotated[
    str | None, Option(help="A checkpoint folder, an unquantized GGUF, or BF16. [default: d1-3B's]")
]
LabelledCases = Annotated[
    Path, Argument(help="A table, or JSON lines of {state, questions, expected}.")
]
AnswersRecord = Annotated[
    Path | None,
    Option("--record", help="Keep the model's answers here, and use those that it holds."),
]
KERNEL_HELP = "On x86: auto, avx512-vnni, avx-vnni or avx2 for ours, or llama.cpp for its own."
CACHE_OPTIONS = "cache_mb", "cache_dir", "cache_dir_mb"
ANSWER_OPTIONS = "calibration", "fit", "rotations", "max_pixels"
MODEL_HELP = "Q4_K_M, Q8_0, BF16, the toy 'demo', or a GGUF file."


class Device(str, Enum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[
        str, Option("--model", "-m", metavar="NAME|PATH", envvar="D1GGUF_MODEL", help=MODEL_HELP)
    ] = DEFAULT_MODEL
    mmproj: Annotated[
        str | None,
        Option(metavar="NAME|PATH", help="The projector, for pictures: BF16, F16, Q8_0 or a file."),
    ] = None
    device: Annotated[Device, Option(help="auto takes the GPU if the build has one.")] = Device.auto
    kernel: Annotated[str, Option(envvar="D1GGUF_KERNEL", metavar="NAME", help=KERNEL_HELP)] = (
        "auto"
    )
    threads: Annotated[int | None, Option(help="CPU threads. [default: usable cores]")] = None
    cache_mb: Annotated[
        int | None, Option(min=0, help="Trunk cache size; 0 turns it off. [default: by memory]")
    ] = None
    cache_dir: Annotated[
        Path | None,
        Option(
            envvar="D1GGUF_CACHE_DIR", help="Also keep long states' trunks here, for later runs."
        ),
    ] = None
    cache_dir_mb: Annotated[int, Option(min=0, help="How much --cache-dir may hold.")] = 2048
    calibration: Annotated[Path | None, Option(help="A file from `d1gguf calibrate`.")] = None
    fit: Annotated[Path | None, Option(help="A file from `d1gguf fit`.")] = None
    rotations: Annotated[
        int, Option(help="Average each choice over up to this many rotations of its options.")
    ] = 1
    max_pixels: Annotated[
        int | None,
        Option(
            min=4096,
            help="Scale pictures down to this area, such as 65536 for speed. [default: 1048576]",
        ),
    ] = None

    def arguments(self) -> dict[str, Any]:
        """As keywords for `D1.load`."""
        settings = {**asdict(self), "device": self.device.value}
        for name in ("cache", "cache_dir"):
            megabytes = settings.pop(f"{name}_mb")
            settings[f"{name}_bytes"] = None if megabytes is None else megabytes << 20
        return settings

    def load(self) -> "D1":
        from ..api import D1

        return D1.load(**self.arguments())


def with_options(*omitted: str) -> Callable[[Command], Command]:
    """Turn each of a command's dataclass parameters into a flag for each field not omitted."""

    def fields_of(group: Any) -> list[inspect.Parameter]:
        return [f for f in inspect.signature(group).parameters.values() if f.name not in omitted]

    def decorate(command: Command) -> Command:
        declared = inspect.signature(command).parameters.values()
        groups = {
            group: fields_of(group.annotation)
            for group in declared
            if is_dataclass(group.annotation)
        }

        @wraps(command)
        def run(**given: Any) -> None:
            for group, fields in groups.items():
                given[group.name] = group.annotation(**{f.name: given.pop(f.name) for f in fields})
            with _quiet_if_the_reader_leaves():
                command(**given)

        parameters = [p for p in declared if not is_dataclass(p.annotation)]
        parameters += [field for fields in groups.values() for field in fields]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return run

    return decorate


@contextmanager
def _quiet_if_the_reader_leaves() -> Iterator[None]:
    """As after `| head`. Typer would exit with 1, which here is a result."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Exit(141) from None


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))
