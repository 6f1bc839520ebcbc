"""Hardware limits, platform advice and the doctor, against system files laid out in a folder."""

import json
import platform
import subprocess

import psutil
import pytest

from d1gguf.api import installed_build
from d1gguf.diagnostics import doctor
from d1gguf.machine import hardware, platforms
from d1gguf.native import library
from d1gguf.native.context import Context

from .helpers import ROOT

NVCC = {"usr/local/cuda/bin/nvcc": ""}
# What an Orin Nano Super and an AGX Thor kit show in this file, from published listings.
ORIN = "nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234\0"
THOR = "nvidia,p4071-0000+p3834-0008\0nvidia,p3834-0008\0nvidia,tegra264\0"


def system(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/outer/inner\n",
            "sys/fs/cgroup/outer/inner/cpu.max": "max 100000",
            "sys/fs/cgroup/outer/cpu.max": "350000 100000",
            "sys/fs/cgroup/outer/memory.max": "9000",
            "sys/fs/cgroup/outer/memory.stat": "anon 1000\nfile 7000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n1:cpu,cpuacct:/job\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "9000",
            "sys/fs/cgroup/memory/job/memory.stat": "total_rss 1000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_and_affinity_limits(tmp_path, monkeypatch, files):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(6)), raising=False)
    assert hardware.usable_cores(tmp_path) == 6
    assert hardware.usable_cores(system(tmp_path, files)) == 3
    assert hardware.available_memory(tmp_path) == 8000


def dry_run(root):
    command = ["bash", ROOT / "scripts/install-jetson.sh", "--dry-run", "--root", root]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("compatible", "architecture"), [(ORIN, 87), (THOR, 110)], ids=["Orin", "Thor"]
)
def test_the_jetson_script_picks_the_architecture(tmp_path, compatible, architecture):
    assert "not a Jetson" in dry_run(tmp_path).stderr
    system(tmp_path, {"proc/device-tree/compatible": compatible})
    assert "nvidia-jetpack" in dry_run(tmp_path).stderr
    printed = dry_run(system(tmp_path, NVCC)).stdout
    assert f"-DCMAKE_CUDA_ARCHITECTURES={architecture}-real" in printed and "CUDACXX=" in printed


@pytest.mark.parametrize(
    ("name", "machine", "answer", "advice"),
    [
        ("Darwin", "arm64", [], 'CMAKE_ARGS="-DGGML_METAL=ON" pip'),
        ("Darwin", "x86_64", ["1"], "arch -arm64"),
        ("Linux", "x86_64", ["8.9", "8.9"], "ARCHITECTURES=89-real"),
        ("Windows", "AMD64", ["12.0"], '$env:CMAKE_ARGS="-DGGML_CUDA=ON'),
    ],
)
def test_a_cpu_build_on_a_gpu_machine_gets_its_fix(run, monkeypatch, name, machine, answer, advice):
    monkeypatch.setattr(platform, "system", lambda: name)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "platform", lambda: name)
    monkeypatch.setattr(platforms, "_ask", lambda *_: answer)
    monkeypatch.setattr(library, "gpus", list)
    result = run("doctor", "-m", "demo")
    assert result.code == 1 and advice in result.out


def test_the_pin_is_the_same_everywhere():
    from scripts.llama_source import PACKAGE

    pin = f"llama-cpp-python=={library.VERSION}"
    assert pin in platforms.REINSTALL and pin in (ROOT / "pyproject.toml").read_text()
    assert PACKAGE.endswith(library.VERSION)


def statuses(run, *flags):
    report = json.loads(run("doctor", "--json", *flags).out)
    return {finding["check"]: finding["status"] for finding in report["findings"]}


def test_a_healthy_build_passes(run):
    found = statuses(run, "-m", "demo", "--device", "cpu")
    assert "failed" not in found.values()
    assert found["known answers"] == found["tree against separate prompts"] == "ok"


def test_a_kernel_that_flattens_probabilities_is_caught(run, monkeypatch):
    evaluate = Context.evaluate
    monkeypatch.setattr(Context, "evaluate", lambda *a: [row * 0.02 for row in evaluate(*a)])
    assert statuses(run, "-m", "demo")["known answers"] == "failed"


@pytest.mark.parametrize(("fault", "status"), [(1, "ok"), (0.2, "failed")])
def test_gpu_is_compared_with_cpu(run, monkeypatch, fault, status):
    """A pretended GPU: the engine takes its GPU path, and llama.cpp still computes on the CPU."""
    evaluate = Context.evaluate

    def scaled(context, *arguments):
        return [
            row * (fault if context._model.on_gpu else 1) for row in evaluate(context, *arguments)
        ]

    monkeypatch.setattr(library, "gpus", lambda: [library.Gpu("GPU0", "pretended", None)])
    monkeypatch.setattr(Context, "evaluate", scaled)
    assert statuses(run, "-m", "demo")["GPU against CPU"] == status


def test_a_build_without_avx2_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "ROOT", system(tmp_path, {"proc/cpuinfo": "flags : sse avx2"}))
    monkeypatch.setattr(library, "cpu_features", lambda: ["SSE3"])
    assert doctor._processor(installed_build()).status == "failed"
    assert not library.has_tiled_kernel()


@pytest.mark.skipif(not platforms.has_kernels(), reason="the kernels are for x86")
@pytest.mark.parametrize(("fault", "status"), [(1, "ok"), (0.2, "failed")])
def test_our_kernel_is_compared_with_llama_cpps(run, monkeypatch, fault, status):
    evaluate = Context.evaluate

    def scaled(context, *arguments):
        ours = context._model.substitution
        return [row * (fault if ours else 1) for row in evaluate(context, *arguments)]

    monkeypatch.setattr(Context, "evaluate", scaled)
    assert (
        statuses(run, "-m", "demo", "--device", "cpu")["our kernel against llama.cpp's"] == status
    )
