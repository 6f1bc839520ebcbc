"""Hardware limits, platform advice and the doctor, against system files laid out in a folder."""

import json
import platform
import shutil
import sys

import psutil
import pytest

from d1gguf import models
from d1gguf.api import installed_build
from d1gguf.diagnostics import doctor
from d1gguf.engine import card
from d1gguf.machine import hardware, platforms
from d1gguf.native import library
from d1gguf.native.context import Context
from d1gguf.request.document import parse_request
from d1gguf.request.reply import distribution

from .helpers import ROOT, spy, system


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


@pytest.mark.parametrize(
    ("name", "machine", "answer", "advice"),
    [
        ("Darwin", "arm64", [], f"CMAKE_ARGS=-DGGML_METAL=ON {sys.executable} -m pip"),
        ("Darwin", "x86_64", ["1"], "arch -arm64"),
        ("Linux", "x86_64", ["8.9", "8.9"], "ARCHITECTURES=89-real"),
        ("Windows", "AMD64", ["12.0"], f"120-real'; & '{sys.executable}' -m pip"),
    ],
)
def test_a_cpu_build_on_a_gpu_machine_gets_its_fix(run, monkeypatch, name, machine, answer, advice):
    monkeypatch.setattr(platform, "system", lambda: name)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "platform", lambda: name)
    monkeypatch.setattr(platforms, "output_of", lambda *_: answer)
    monkeypatch.setattr(shutil, "which", lambda _: None)
    metal = [library.Gpu("MTL0", "built on every Mac", None)] * (advice == "arch -arm64")
    monkeypatch.setattr(library, "gpus", lambda: metal)
    result = run("doctor", "-m", "demo")
    assert result.code == 1 and advice in result.out


def test_the_pin_is_the_same_everywhere():
    from scripts.llama_source import PACKAGE

    pin = f"llama-cpp-python=={library.VERSION}"
    assert pin == platforms.LLAMA_PIN and pin in (ROOT / "pyproject.toml").read_text()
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
def test_gpu_is_compared_with_cpu(run, monkeypatch, pretend_gpu, fault, status):
    evaluate = Context.evaluate

    def scaled(context, *arguments):
        return [
            row * (fault if context._model.on_gpu else 1) for row in evaluate(context, *arguments)
        ]

    monkeypatch.setattr(Context, "evaluate", scaled)
    assert statuses(run, "-m", "demo")["GPU against CPU"] == status


@pytest.mark.skipif(not platforms.has_kernels(), reason="needs an x86 processor with AVX2")
def test_a_build_without_avx2_is_caught_on_a_system_with_no_proc(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "ROOT", tmp_path)
    monkeypatch.setattr(library, "cpu_features", lambda: ["SSE3"])
    finding = doctor._processor(installed_build(), platforms.Platform("GPU", "cuda", ("89",)))
    assert finding.status == "failed" and "89-real" in finding.detail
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


def test_the_shipped_record_is_the_published_one(shared):
    cases = json.loads((shared / "recorded-outputs.json").read_text("utf-8"))["cases"]
    [case] = [case for case in cases if case["name"] == "card_text"]
    asked = parse_request(card.STATE, card.QUESTIONS)
    assert asked == parse_request(case["state"], case["questions"])
    for name, row in json.loads(card.RECORD.read_text())["questions"].items():
        published = case["rows"][name]
        assert (row["ids"], row["option_ids"]) == (published["ids"], published["groups"])
        assert row["probabilities"].keys() == {
            n for n in models.locked_files("gguf") if n[0] == "d"
        }
        for file, shares in row["probabilities"].items():
            runs = {k: v for k, v in published["probabilities"].items() if file[6:-5].lower() in k}
            assert any(shares == pytest.approx(run, abs=1e-6) for run in runs.values())
            assert all(
                shares == pytest.approx(r, abs=card.TOLERANCES[file] / 3) for r in runs.values()
            )


@pytest.mark.parametrize(
    ("field", "change", "said"),
    [
        ("ids", list, "the same token ids"),
        ("ids", lambda ids: [*ids[:7], 1, *ids[7:]], "ids differ for 'team': from position 7"),
        ("option_ids", lambda ids: ids[::-1], "the options' token ids differ"),
        ("probabilities", lambda by_file: {k: v[::-1] for k, v in by_file.items()}, "though"),
    ],
)
def test_the_doctor_names_the_step_that_differs_from_the_record(
    run, demo, tmp_path, monkeypatch, field, change, said
):
    """The demo stands in for an official file, with a record of its own."""
    file, job = "d1-3B-Q4_K_M.gguf", demo.prepare(parse_request(card.STATE, card.QUESTIONS))
    [reply] = demo.evaluate([job])
    rows = {
        asked.name: {
            "ids": job.trunk + branch,
            "option_ids": [list(forms.values()) for forms in asked.body.forms],
            "probabilities": {file: list(distribution(reply["answers"][asked.name]).values())},
        }
        for asked, branch in zip(job.asked, job.branches, strict=True)
    }
    rows["team"][field] = change(rows["team"][field])
    (tmp_path / "card.json").write_text(json.dumps({"questions": rows}))
    monkeypatch.setattr(card, "RECORD", tmp_path / "card.json")
    monkeypatch.setattr(models, "official_name", lambda _: file)
    result = run("doctor", "-m", "demo", "--device", "cpu")
    assert said in result.out and result.code == (change is not list)
    monkeypatch.setattr(hardware, "cache_folder", lambda name: tmp_path / name)
    with spy(card, "compare") as compare:
        for _ in range(2):
            card.check_once(demo, file, demo.runtime)
    assert compare.call_count == (1 if change is list else 2)
