"""What a build needs from the system, checked before anything is changed."""

import importlib.util
import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path

from d1gguf.machine.platforms import ROSETTA_ADVICE, Platform, output_of

_NO_COMPILER = {
    "Darwin": "run: xcode-select --install",
    "Windows": "install Visual Studio's C++ build tools, or see docs/install.md for a wheel",
}


def compiler() -> list[str]:
    """The words of its version, or none. A Mac has a `c++` that only offers to install one."""
    if platform.system() == "Windows":
        folder = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer")
        wanted = ["-products", "*", "-requires", "Microsoft.VisualStudio.Component.VC.Tools.*"]
        if found := output_of(folder / "vswhere.exe", *wanted, "-property", "installationVersion"):
            return found
    return output_of(*os.environ.get("CXX", "").split() or ["c++"], "--version")


def problems(machine: Platform, backend: str, chosen: bool) -> Iterator[str]:
    """`chosen` says that the user named the backend."""
    if machine.under_rosetta and not chosen:
        yield ROSETTA_ADVICE
    if not importlib.util.find_spec("ensurepip"):
        yield "Python's venv module is incomplete; run: sudo apt-get install python3-venv"
    if not compiler():
        advice = _NO_COMPILER.get(platform.system(), "on Debian, install build-essential")
        yield f"there is no C++ compiler; {advice}"
    if backend == "metal" and machine.backend != "metal":
        yield "Metal needs Apple silicon and an arm64 Python"
    if backend == "vulkan" and not (shutil.which("glslc") or os.environ.get("VULKAN_SDK")):
        yield "the Vulkan SDK is missing; it needs glslc and the Vulkan and SPIR-V headers"
    if backend == "cuda":
        yield from _cuda_problems(machine)


def _cuda_problems(machine: Platform) -> Iterator[str]:
    instead = "or pass --backend cpu"
    if not machine.cuda_architectures:
        yield "no NVIDIA GPU was found; check that nvidia-smi lists one"
    elif not machine.cuda_compiler:
        toolkit = "nvidia-jetpack with apt" if machine.is_jetson else "the CUDA toolkit"
        yield f"the CUDA compiler, nvcc, is missing; install {toolkit}, {instead}"
    else:
        known = output_of(machine.cuda_compiler, "--list-gpu-code")
        for number in machine.cuda_architectures:
            if f"sm_{number}" not in known:
                problem = f"{machine.cuda_compiler} cannot compile for this GPU (sm_{number})"
                yield f"{problem}; install a CUDA toolkit that can, {instead}"
