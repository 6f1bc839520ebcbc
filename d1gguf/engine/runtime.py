"""What a model runs on: the settings that users give, and what follows from them here."""

from dataclasses import dataclass
from typing import Literal

from ..errors import InvalidRequest, ModelError
from ..machine import hardware, platforms
from ..native import library

MAX_CACHE_BYTES = 560 << 20  # holds the longest trunk of d1-3B
WORKING_BYTES = 1 << 30  # the largest context and the interpreter

Device = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class Build:
    """The installed llama.cpp."""

    llama_cpp_python: str
    gpus: list[str]
    cpu_features: list[str]


def installed_build() -> Build:
    gpus = [f"{gpu.name} ({gpu.description})" for gpu in library.gpus()]
    return Build(library.VERSION, gpus, library.cpu_features())


@dataclass(frozen=True)
class Runtime:
    """What a loaded model really runs on."""

    device: str
    kernel: str
    threads: int
    cache_bytes: int
    llama_cpp_python: str

    @property
    def on_gpu(self) -> bool:
        return self.device != "CPU"

    def __str__(self) -> str:
        return (
            f"{self.device}, {self.kernel} kernel, {self.threads} thread{'s' * (self.threads > 1)}"
        )


def choose_device(device: Device) -> str:
    if device not in ("auto", "cpu", "gpu"):
        raise InvalidRequest(f"device must be auto, cpu or gpu, not {device!r}")
    gpus = [] if device == "cpu" else installed_build().gpus
    if device == "gpu" and not gpus:
        raise ModelError(
            "a GPU was asked for, but this build of llama-cpp-python finds none. "
            f"Rebuild it with:\n  {platforms.detect().rebuild_command}"
        )
    return ", ".join(gpus) or "CPU"


def choose_runtime(
    device: str, weights_bytes: int, threads: int | None, cache_bytes: int | None
) -> Runtime:
    if cache_bytes is None:  # half of the memory that the weights and the largest context leave
        spare = hardware.available_memory() - weights_bytes - WORKING_BYTES
        cache_bytes = max(32 << 20, min(MAX_CACHE_BYTES, spare // 2))
    kernel = "GPU" if device != "CPU" else "tiled" if library.has_tiled_kernel() else "repacked"
    return Runtime(device, kernel, threads or hardware.usable_cores(), cache_bytes, library.VERSION)
