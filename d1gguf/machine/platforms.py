"""Which kind of machine this is, and the settings that build llama.cpp for it.

Standard library only: the installer imports this file before anything is installed.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

LLAMA_PIN = "llama-cpp-python==0.3.38"
BACKENDS = ("cpu", "cuda", "metal", "vulkan")
ROSETTA_ADVICE = (
    "This is an x86 Python under Rosetta, which is much slower. Install an arm64 one and run, "
    "in your d1gguf clone:\narch -arm64 /opt/homebrew/bin/python3 scripts/install.py --clear"
)
_JETSONS = {
    "tegra234": ("Jetson Orin", "87"),
    "tegra264": ("Jetson Thor", "110"),
    "tegra194": ("Jetson Xavier", "72"),
}


@dataclass(frozen=True)
class Platform:
    name: str
    backend: str = "cpu"
    cuda_architectures: tuple[str, ...] = ()
    cuda_compiler: Path | None = None
    under_rosetta: bool = False

    @property
    def is_jetson(self) -> bool:
        return self.name.startswith("Jetson")

    def build_environment(self, backend: str) -> dict[str, str]:
        flags = [] if backend == "cpu" else [f"-DGGML_{backend.upper()}=ON"]
        settings = {}
        if backend == "cuda":
            flags.append("-DGGML_CUDA_FA_QUANTS=f16-f16")  # the only kind of keys that we use
            if targets := ";".join(f"{number}-real" for number in self.cuda_architectures):
                flags.append(f"-DCMAKE_CUDA_ARCHITECTURES={targets}")
            if self.cuda_compiler:
                settings["CUDACXX"] = str(self.cuda_compiler)
        return {"CMAKE_ARGS": " ".join(flags), **settings} if flags else {}

    def rebuild_command(self, backend: str | None = None) -> str:
        """For this interpreter. With no cache, or pip would reuse the wheel that it built."""
        settings = self.build_environment(backend or self.backend).items()
        pip = f"-m pip install --force-reinstall --no-deps --no-cache-dir {LLAMA_PIN}"
        if platform.system() == "Windows":
            return "".join(f"$env:{k}='{v}'; " for k, v in settings) + f"& '{sys.executable}' {pip}"
        # A set SOURCE_DATE_EPOCH turns off AVX2 and all tuning for this processor.
        words = ["env", "-u", "SOURCE_DATE_EPOCH", *(f"{k}={v}" for k, v in settings)]
        return f"{shlex.join([*words, sys.executable])} {pip}"


def detect(root: Path = Path("/")) -> Platform:
    board = root / "proc/device-tree/compatible"
    compatible = board.read_text() if board.exists() else ""
    # JetPack and NVIDIA's own packages leave the compiler off the PATH.
    places = os.environ.get("CUDACXX", ""), str(root / "usr/local/cuda/bin/nvcc"), "nvcc"
    nvcc = next(filter(None, map(shutil.which, places)), None)
    compiler = Path(nvcc) if nvcc else None
    for chip, (name, architecture) in _JETSONS.items():
        if f"nvidia,{chip}" in compatible:
            return Platform(name, "cuda", (architecture,), compiler)
    if platform.system() == "Darwin":
        if is_arm():
            return Platform("Apple silicon", "metal")
        if output_of("sysctl", "-n", "sysctl.proc_translated") == ["1"]:
            return Platform("Apple silicon, under Rosetta", under_rosetta=True)
    capabilities = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    if architectures := sorted({c.replace(".", "") for c in capabilities if c[0].isdigit()}):
        return Platform("NVIDIA GPU", "cuda", tuple(architectures), compiler)
    return Platform(f"{platform.system()} {platform.machine()}", cuda_compiler=compiler)


def is_arm() -> bool:
    return platform.machine().lower() in ("arm64", "aarch64")


def is_x86_mac() -> bool:
    """llama-cpp-python builds Metal for it too, though llama.cpp's is made for Apple's GPUs."""
    return platform.system() == "Darwin" and not is_arm()


def has_kernels() -> bool:
    """Whether d1gguf's own kernels are installed here. pyproject.toml has the same rule."""
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    return is_x86 and sys.platform != "darwin" and sys.version_info < (3, 16)


def output_of(program: str | Path, *arguments: str) -> list[str]:
    """The words that it prints, or none if it is missing or fails."""
    if not shutil.which(program):
        return []
    result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    return result.stdout.split() if result.returncode == 0 else []
