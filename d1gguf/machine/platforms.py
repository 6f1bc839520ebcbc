"""Which kind of machine this is, and the command that builds llama.cpp for its GPU.

Standard library only: the Jetson install script runs this file before anything is installed.
"""

import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# No cache: pip would reuse the wheel that it built before.
REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python==0.3.38"
_JETSONS = {
    "tegra234": ("Jetson Orin", "87"),
    "tegra264": ("Jetson Thor", "110"),
    "tegra194": ("Jetson Xavier", "72"),
}


@dataclass(frozen=True)
class Platform:
    name: str
    has_gpu: bool
    build_environment: dict[str, str]
    prerequisite: str = ""

    @property
    def rebuild_command(self) -> str:
        form = '$env:{}="{}"; ' if platform.system() == "Windows" else '{}="{}" '
        settings = "".join(form.format(*item) for item in self.build_environment.items())
        return self.prerequisite + settings + REINSTALL


def detect(root: Path = Path("/")) -> Platform:
    board = root / "proc/device-tree/compatible"
    compatible = board.read_text() if board.exists() else ""
    for chip, (name, architecture) in _JETSONS.items():
        if f"nvidia,{chip}" in compatible:
            compiler = {"CUDACXX": "/usr/local/cuda/bin/nvcc"}
            return Platform(name, True, {**_cuda([architecture]), **compiler})
    metal = {"CMAKE_ARGS": "-DGGML_METAL=ON"}
    if platform.system() == "Darwin":
        if platform.machine() == "arm64":
            return Platform("Apple silicon", True, metal)
        if _ask("sysctl", "-n", "sysctl.proc_translated") == ["1"]:
            first = "arch -arm64 /opt/homebrew/bin/python3 -m venv .venv --clear && "
            first += ". .venv/bin/activate && pip install . && "
            return Platform("Apple silicon, with an x86 Python under Rosetta", True, metal, first)
    capabilities = _ask("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    if architectures := sorted({c.replace(".", "") for c in capabilities if c[0].isdigit()}):
        return Platform("NVIDIA GPU", True, _cuda(architectures))
    name = f"{platform.system()} {platform.machine()}"
    return Platform(name, False, {"CMAKE_ARGS": "-DGGML_CUDA=ON"})


def has_kernels() -> bool:
    """Whether d1gguf's own kernels are installed here. pyproject.toml has the same rule."""
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    return is_x86 and sys.platform != "darwin" and sys.version_info < (3, 16)


def _cuda(architectures: list[str]) -> dict[str, str]:
    targets = ";".join(f"{architecture}-real" for architecture in architectures)
    return {"CMAKE_ARGS": f"-DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES={targets}"}


def _ask(program: str, *arguments: str) -> list[str]:
    if not shutil.which(program):
        return []
    result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    return result.stdout.split() if result.returncode == 0 else []


if __name__ == "__main__":
    found = detect(Path(sys.argv[1]))
    print(found.name, found.rebuild_command, sep="\n")
