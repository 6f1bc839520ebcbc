"""Run the engine's tests on a GPU backend and on Arm, with neither at hand.

    python -m scripts.emulate vulkan     llama.cpp's Vulkan backend, on Mesa's lavapipe
    python -m scripts.emulate aarch64    a Jetson Orin's processor and Python 3.10, under qemu

It runs the tests marked `emulated`, and further arguments go to pytest. They show correctness, and
nothing about speed. It needs Debian on x86-64, and keeps its builds outside the checkout.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution, requires
from pathlib import Path

from .llama_source import CACHE, PACKAGE, compile_target, source_tree

ROOT = Path(__file__).parents[1]
_TEST_PACKAGES = ["diskcache", "httpx", "hypothesis", "openpyxl", "pytest", "scikit-learn"]

Launch = tuple[list[str], dict[str, str]]
"""The command that starts Python, and its variables."""


def vulkan() -> Launch:
    _require({"glslc": "glslc"})  # conda-forge's fails on one shader
    packages = "mesa-lavapipe", "libvulkan-headers", "libvulkan-loader", "spirv-headers"
    prefix = _conda("vulkan", *packages)  # Debian 12's are too old
    return [sys.executable], {
        **_libraries("vulkan", "-DGGML_VULKAN=ON", f"-DCMAKE_PREFIX_PATH={prefix}"),
        "VK_ICD_FILENAMES": str(next(prefix.glob("share/vulkan/icd.d/lvp*"))),
        "LD_PRELOAD": str(prefix / "lib/libstdc++.so.6"),
        "GGML_VK_VISIBLE_DEVICES": "0",  # or a device that is really a processor is left out
        "GGML_VK_DISABLE_F16": "1",  # for exactness; the doctor's test turns it on again
    }


def aarch64() -> Launch:
    compiler = "aarch64-linux-gnu-g++"
    _require({compiler: "g++-aarch64-linux-gnu", "qemu-aarch64-static": "qemu-user-static"})
    prefix = _conda("aarch64", "--platform", "linux-aarch64", "python=3.10", "pip")
    python = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"]
    python.append(str(prefix / "bin/python3.10"))
    site = prefix / "lib/python3.10/site-packages"
    wanted = [
        line.removesuffix("; extra == 'report'")
        for line in requires("d1gguf") or ()
        if not line.startswith("llama") and ("extra ==" not in line or "'report'" in line)
    ]
    install = ["-m", "pip", "install", "--quiet", "--only-binary", ":all:", "--no-compile"]
    subprocess.run([*python, *install, *wanted, *_TEST_PACKAGES], check=True)
    binding = str(distribution("llama-cpp-python").locate_file("llama_cpp"))
    shutil.copytree(binding, site / "llama_cpp", ignore=lambda *_: ["lib"], dirs_exist_ok=True)
    return python, _libraries(
        "aarch64",
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
        f"-DCMAKE_CXX_COMPILER={compiler}",
        "-DGGML_NATIVE=OFF",
        "-DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16",
    )


def _require(programs: dict[str, str]) -> None:
    if missing := [package for name, package in programs.items() if not shutil.which(name)]:
        sys.exit(f"error: run: sudo apt-get install {' '.join(missing)}")


def _conda(name: str, *packages: str) -> Path:
    if not (CACHE / name / "lib").exists():
        if not shutil.which("micromamba"):
            sys.exit("error: this needs micromamba, for packages from conda-forge")
        create = ["micromamba", "create", "-y", "-q", "-p", str(CACHE / name), "-c", "conda-forge"]
        subprocess.run([*create, *packages], check=True)
    return CACHE / name


def _libraries(name: str, *flags: str) -> dict[str, str]:
    build = CACHE / f"{PACKAGE}-{name}"
    if not (build / "bin/libmtmd.so").exists():
        only = "-DLLAMA_BUILD_COMMON=OFF", "-DLLAMA_BUILD_TOOLS=OFF", "-DLLAMA_BUILD_MTMD=ON"
        compile_target(source_tree(), build, "mtmd", *only, *flags)
    return dict.fromkeys(["LLAMA_CPP_LIB_PATH", "MTMD_CPP_LIB"], str(build / "bin"))


def main() -> int:
    targets = {"vulkan": vulkan, "aarch64": aarch64}
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(__doc__)
    python, variables = targets[sys.argv[1]]()
    with tempfile.TemporaryDirectory() as folder:
        # The float32 demo, and this processor's answers with it, to compare with.
        for module in ("scripts.demo.export", "tests.host_answers"):
            made = [sys.executable, "-m", module, folder]
            if (
                done := subprocess.run(made, cwd=ROOT, capture_output=True, check=False)
            ).returncode:
                sys.exit(done.stderr.decode())
        variables |= {"D1GGUF_EMULATED": sys.argv[1], "D1GGUF_TEST_F32": folder}
        # Only these are imported, since others need packages that the Arm Python lacks.
        marked = [
            str(f) for f in ROOT.glob("tests/test_*.py") if b"mark.emulated" in f.read_bytes()
        ]
        tests = ["-m", "emulated", *sorted(marked), *sys.argv[2:]]
        command = [*python, "-m", "pytest", *tests]
        return subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
