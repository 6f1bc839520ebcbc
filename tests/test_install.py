"""The installer, with stand-ins for a board's files, its tools and pip."""

import os
import subprocess
import sys

import pytest

from d1gguf.machine import platforms
from scripts.installer import run as installer
from scripts.installer import tools, wheel

from .helpers import ROOT, system

# What an Orin Nano Super and an AGX Thor kit show in this file, from published listings.
ORIN = "nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234\0"
THOR = "nvidia,p4071-0000+p3834-0008\0nvidia,p3834-0008\0nvidia,tegra264\0"
BOARD = "proc/device-tree/compatible"
NVCC = {"usr/local/cuda/bin/nvcc": "#!/bin/sh\necho sm_87 sm_89 sm_110"}
COMPILER = {"bin/c++": "#!/bin/sh\necho 12.2"}
PIP = f"""#!{sys.executable}
import os, pathlib, sys
with open(os.environ["CALLS"], "a") as calls:
    print(*sys.argv[1:], *map(os.environ.get, ["CMAKE_ARGS", "SOURCE_DATE_EPOCH"]), file=calls)
print("[1/2] Building")
if "wheel" in sys.argv:
    pathlib.Path(sys.argv[-1], "llama.whl").touch()
    if os.environ.get("BREAK") and "--verbose" in sys.argv:
        sys.exit("ggml.c:1: error: broken")
"""


def card(capability):
    return {"bin/nvidia-smi": f"#!/bin/sh\necho {capability}"}


def dry_run(root, *flags):
    places = "--root", root, "--venv", root / "venv"
    command = [sys.executable, "-S", ROOT / "scripts/install.py", "--dry-run", *places, *flags]
    bare = {"PATH": str(root / "bin"), "XDG_CACHE_HOME": str(root / "cache")}
    return subprocess.run(command, env=bare, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ({BOARD: ORIN, **NVCC}, [], ["=87-real", "CUDACXX=", "PARALLEL_LEVEL=3", "--device gpu"]),
        ({BOARD: THOR, **NVCC}, [], ["=110-real"]),
        (
            {**card("8.9"), **NVCC},
            ["--extras", "Server, mcp", "--extras", "ray"],
            ["=89-real", "[server,mcp,ray]"],
        ),
        (card("8.9"), ["--backend", "cpu"], ["CMAKE_ARGS='' ", "--device cpu"]),
        ({"bin/glslc": ""}, ["--backend", "vulkan"], ["-DGGML_VULKAN=ON"]),
        ({}, [], ["CMAKE_ARGS='' ", "lean.cmake"]),
    ],
)
def test_the_backend_fits_the_machine(tmp_path, files, flags, expected):
    printed = dry_run(system(tmp_path, COMPILER | files), *flags).stdout
    assert [part for part in expected if part not in printed] == []
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("files", "flags", "cause"),
    [
        ({}, [], "no C++ compiler"),
        ({**COMPILER, BOARD: ORIN}, [], "nvidia-jetpack"),
        (COMPILER | card("8.9"), [], "the CUDA toolkit"),
        (COMPILER | card("12.0") | NVCC, [], "sm_120"),
        (COMPILER, ["--backend", "cuda"], "no NVIDIA GPU"),
        (COMPILER, ["--backend", "vulkan"], "Vulkan SDK"),
        (COMPILER, ["--venv", ROOT / "docs", "--clear"], "holds other files"),
        (COMPILER, ["--extras", "serve"], "no extra 'serve'"),
    ],
)
def test_what_is_missing_is_named_before_any_step(tmp_path, files, flags, cause):
    result = dry_run(system(tmp_path, files), *flags)
    assert result.returncode == 2 and cause in result.stderr and "\n+ " not in result.stdout


def test_rosetta_is_refused_unless_the_backend_is_named():
    machine = platforms.Platform("Mac", under_rosetta=True)
    assert list(tools.problems(machine, "cpu", chosen=False)) == [platforms.ROSETTA_ADVICE]
    assert list(tools.problems(machine, "cpu", chosen=True)) == []


def test_the_jetson_command_still_installs_the_server(tmp_path):
    root = system(tmp_path, {BOARD: ORIN, **NVCC})
    command = [ROOT / "scripts/install-jetson.sh", "--dry-run", "--root", root]
    assert "[server]" in subprocess.check_output(command, text=True)


def test_a_wheel_is_reused_only_for_its_own_backend_and_only_whole(tmp_path, monkeypatch, capfd):
    system(tmp_path, {"venv/bin/python": PIP, "venv/pyvenv.cfg": "", **NVCC, **card("8.9")})
    monkeypatch.setattr(wheel, "CACHE", tmp_path / "wheels")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CALLS", str(calls := tmp_path / "calls"))
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")

    places = "--root", str(tmp_path), "--venv", str(tmp_path / "venv")

    def install(backend, code=0):
        calls.write_text("")
        monkeypatch.setattr(sys, "argv", ["", *places, *["--backend", backend] * bool(backend)])
        assert installer.main() == code
        return calls.read_text()

    monkeypatch.setenv("BREAK", "1")
    assert "doctor" not in install("cpu", code=2) and "error: broken" in capfd.readouterr().err
    monkeypatch.delenv("BREAK")
    assert "wheel --verbose" in install("cpu")
    on_cuda = install("cuda")
    assert "89-real None" in on_cuda and "wheels/cuda-" in on_cuda and "doctor" in on_cuda
    again = install("cpu")
    assert "wheel --verbose" not in again and "wheels/cpu-" in again
    assert "wheels/cpu-" in install(None)  # as it was chosen, though there is a card
