"""What a model runs on: the settings that users give, and what follows from them here."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from .. import __version__
from ..display.notices import say_once
from ..errors import InvalidRequest, ModelError
from ..kernels.targets import TARGETS
from ..machine import hardware, platforms
from ..models import ModelFiles, NameOrPath, resolve, sha256_of
from ..native import library
from ..native.compatibility import check_settings, foreign_build
from ..native.model import Model
from ..plan import CpuPlanner, GpuPlanner, Planner
from . import pass_cost

if TYPE_CHECKING:
    from ..kernels.loader import Kernels

LLAMA_KERNELS = "llama.cpp"
MAX_CACHE_BYTES = 560 << 20  # holds the longest trunk of d1-3B
WORKING_BYTES = 1 << 30  # the largest context and the interpreter

Device = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class Build:
    """The installed llama.cpp."""

    llama_cpp_python: str
    gpus: list[str]
    cpu_features: list[str]
    foreign: str | None
    """How it differs from the pinned one, if it does."""


def installed_build() -> Build:
    gpus = [f"{gpu.name} ({gpu.description})" for gpu in library.gpus()]
    return Build(library.VERSION, gpus, library.cpu_features(), foreign_build())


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

    @property
    def has_own_kernels(self) -> bool:
        return self.kernel.startswith("Numba")

    def __str__(self) -> str:
        return (
            f"{self.device}, {self.kernel} kernel, {self.threads} thread{'s' * (self.threads > 1)}"
        )


def choose_device(device: Device) -> str:
    if device not in ("auto", "cpu", "gpu"):
        raise InvalidRequest(f"device must be auto, cpu or gpu, not {device!r}")
    on_cpu = device == "cpu" or (device == "auto" and platforms.is_x86_mac())
    gpus = [] if on_cpu else installed_build().gpus
    if device == "gpu" and not gpus:
        machine = platforms.detect()
        backend = "vulkan" if machine.backend == "cpu" else machine.backend
        raise ModelError(
            "a GPU was asked for, but this build of llama-cpp-python finds none. "
            f"Rebuild it with:\n  {machine.rebuild_command(backend)}"
        )
    return ", ".join(gpus) or "CPU"


def find_files(model: NameOrPath, mmproj: NameOrPath | None, device: Device) -> ModelFiles:
    """llama.cpp has no BF16 kernel for Arm processors, so there the default projector is F16."""
    on_arm_cpu = platforms.is_arm() and choose_device(device) == "CPU"
    return resolve(model, mmproj, "F16" if on_arm_cpu else "BF16")


def check_build(reads_graph: bool) -> None:
    """Another llama.cpp may run, but only with its graphs left alone."""
    check_settings()
    if (difference := foreign_build()) and reads_graph:
        raise ModelError(f"{difference}, so its graph cannot be read, as a fit or quantize needs")
    if difference:
        say_once(f"{difference}, so d1gguf leaves its passes unedited, which is slower.")


def choose_kernels(kernel: str, device: str) -> "Kernels | None":
    """Ours for the best instruction set that can run here, or None for llama.cpp's own."""
    if kernel not in (names := ("auto", LLAMA_KERNELS, *TARGETS)):
        raise InvalidRequest(f"kernel must be one of {', '.join(names)}, not {kernel!r}")
    if (
        kernel != LLAMA_KERNELS
        and device == "CPU"
        and platforms.has_kernels()
        and not foreign_build()
    ):
        from ..kernels import loader

        for target in loader.runnable_targets():
            if kernel in ("auto", target.name):
                return loader.load_kernels(target)
    if kernel in TARGETS:
        raise ModelError(f"the {kernel} kernel cannot run on this machine's {device}")
    return None


def choose_runtime(
    device: str,
    kernels: "Kernels | None",
    weights_bytes: int,
    threads: int | None,
    cache_bytes: int | None,
) -> Runtime:
    if cache_bytes is None:  # half of the memory that the weights and the largest context leave
        spare = hardware.available_memory() - weights_bytes - WORKING_BYTES
        cache_bytes = max(32 << 20, min(MAX_CACHE_BYTES, spare // 2))
    if kernels:
        kernel = f"Numba {kernels.target.name}"
    else:
        kernel = "GPU" if device != "CPU" else "tiled" if library.has_tiled_kernel() else "repacked"
    return Runtime(device, kernel, threads or hardware.usable_cores(), cache_bytes, library.VERSION)


def choose_planner(model: Model, files: ModelFiles, runtime: Runtime) -> Planner:
    if not model.is_edited:
        measured = pass_cost.stored(runtime.device, files.model)
        return GpuPlanner(measured) if measured else GpuPlanner()
    planner = CpuPlanner(model.shape.conv_lookback, model.shape.tail)
    # Our kernels read the weights once a pass, however long it is, and mostly while multiplying.
    own = replace(planner, pass_cost=12, trunk_pass_tokens=504)
    return own if runtime.has_own_kernels else planner


def computed_by(files: ModelFiles, runtime: Runtime) -> str:
    """All that a saved trunk depends on, beside its tokens."""
    hashes = sha256_of(files.model), files.projector_sha256()
    return ascii([*hashes, runtime.device, runtime.kernel, runtime.llama_cpp_python, __version__])
