"""What differs on a GPU, on Arm and with another llama.cpp."""

import _thread
import ctypes
import json
import logging
import os
import platform
import re
import subprocess
import threading
from unittest.mock import patch

import llama_cpp
import pytest
from llama_cpp import mtmd_cpp

from d1gguf import D1, EngineError, ModelError, models
from d1gguf.engine import pass_cost
from d1gguf.engine.runtime import choose_device, find_files
from d1gguf.native import compatibility, library
from d1gguf.native.context import Context, context_bytes
from d1gguf.native.graph.editor import GraphEditor

from . import host_answers
from .helpers import (
    COMMAND,
    EMULATED,
    QUESTIONS,
    assert_same,
    noise,
    probabilities,
    spy,
    text,
    wait_for,
)

FAILURE = 4, b"command buffer 0 failed with status 5\n", None


def log_error():
    """Through llama.cpp's own callback, as Metal does when a command buffer has failed."""
    library._log_callback(*FAILURE)


def log_error_from_a_backends_thread():
    """Such a thread has no Python frame."""
    _thread.start_new_thread(library._log_callback, FAILURE)
    wait_for(lambda: all(library.LoggedErrors._watching.values()))


@pytest.mark.parametrize(
    "log", [pytest.param(log_error, marks=pytest.mark.emulated), log_error_from_a_backends_thread]
)
@pytest.mark.parametrize(
    ("module", "call"),
    [
        (llama_cpp, "llama_synchronize"),
        (llama_cpp, "llama_state_seq_get_data"),
        (mtmd_cpp, "mtmd_encode_chunk"),
    ],
    ids=["pass", "save", "picture"],
)
def test_a_failure_that_is_only_logged_gives_no_answer_and_is_not_cached(
    f32, alone, pretend_gpu, tmp_path, module, call, log
):
    real, request = getattr(module, call), (text(400), QUESTIONS, [noise((64, 64))])
    with f32.load(cache_dir=tmp_path) as model:
        with (
            patch.object(module, call, lambda *arguments: (real(*arguments), log())[0]),
            pytest.raises(EngineError, match="command buffer 0 failed"),
        ):
            model.system_one(*request)
        kept = [type(key) for key in model._executor.cache._entries]
        assert kept == ([] if module is mtmd_cpp else [int])  # the picture, if that went well
        assert not list(tmp_path.glob("*/*"))
        # Metal's backends refuse all work after one failure, so neither is used again.
        assert model._executor.idle_context is None
        assert bool(model._executor.projector()._handle) == (module is not mtmd_cpp)
        assert_same(model.system_one(*request), alone(*request), 1e-3)


def test_another_threads_own_failure_is_not_ours():
    def fail_elsewhere():
        log_error()
        with library.LoggedErrors() as theirs:
            log_error()
        seen.append(str(theirs))

    seen = []
    with library.LoggedErrors() as ours:
        (thread := threading.Thread(target=fail_elsewhere)).start()
        thread.join()
    assert not ours and "status 5" in seen[0]


def context_log(caplog, model, cells):
    with caplog.at_level(logging.DEBUG, "d1gguf.llama"):
        Context(model._executor.model, cells).close()
    return caplog.text


@pytest.mark.parametrize("name", ["MTL0", "CUDA0"])
def test_metal_gets_no_copy_of_the_keys_for_each_sequence(monkeypatch, caplog, name):
    monkeypatch.setattr(library, "gpus", lambda: [library.Gpu(name, "pretended", None)])
    with patch.dict(os.environ), D1.load("demo") as model:
        assert ("disabling kv_rows" in context_log(caplog, model, 512)) == (name == "MTL0")


@pytest.mark.emulated
@pytest.mark.parametrize("listed", [True, False], ids=["listed cells", "every cell, as on Metal"])
def test_the_memory_estimate_covers_what_llama_cpp_reserves(demo, caplog, monkeypatch, listed):
    if not listed:
        monkeypatch.setenv("LLAMA_KV_ROWS_DISABLE", "1")
    sizes = re.findall(r"(\S+ +\w+) buffer size = +([\d.]+) MiB", context_log(caplog, demo, 32_768))
    reserved = sum(float(size) for size in dict(sizes).values()) * 2**20
    assert reserved / 2 < context_bytes(demo._executor.model, 32_768) > reserved


def test_flash_attention_is_asked_for_where_passes_are_packed(caplog):
    with D1.load("demo", device="cpu") as model:
        assert re.search("flash_attn += enabled", context_log(caplog, model, 512))


@pytest.mark.parametrize(
    ("machine", "device", "kind"),
    [("aarch64", "cpu", "F16"), ("aarch64", "auto", "BF16"), ("x86_64", "cpu", "BF16")],
)
def test_an_arm_processor_gets_a_projector_that_it_has_kernels_for(
    monkeypatch, pretend_gpu, demo, machine, device, kind
):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(models, "fetch", lambda file: demo.files.model)
    monkeypatch.setattr(models, "cached_path", lambda file: "mmproj" not in file.name)
    assert find_files("Q4_K_M", None, device)._projector.name == f"mmproj-d1-3B-{kind}.gguf"


@pytest.mark.parametrize("machine", ["x86_64", "arm64"])
def test_an_intel_mac_takes_metal_only_when_asked(monkeypatch, pretend_gpu, machine):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert (choose_device("auto") == "CPU") == (machine == "x86_64")
    assert choose_device("gpu") != "CPU"


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("PINNED_COMMIT", "0123abc", "not 0123abc"), ("_OBJECT_BYTES", -32, "tensors take")],
)
def test_another_llama_cpp_runs_with_its_passes_unedited(
    f32, alone, monkeypatch, capfd, name, value, cause
):
    request = text(40), QUESTIONS, [noise((64, 64))]
    expected = alone(*request)
    monkeypatch.setattr(compatibility, name, value)
    with spy(GraphEditor, "__call__") as edit, f32.load(device="cpu") as model:
        assert_same(model.system_one(*request), expected, 1e-3)
    assert not edit.called and not model.runtime.has_own_kernels
    assert cause in capfd.readouterr().err
    with pytest.raises(ModelError, match="a fit"):
        f32.load(hidden_states=True)


def test_settings_with_another_layout_are_refused(monkeypatch):
    fields = list(llama_cpp.llama_context_params._fields_)
    fields.insert(8, ("added", ctypes.c_int64))
    shifted = type("llama_context_params", (ctypes.Structure,), {"_fields_": fields})
    landmarks = compatibility._LANDMARKS[llama_cpp.llama_context_params]
    monkeypatch.setattr(compatibility, "_LANDMARKS", {shifted: landmarks})
    with pytest.raises(ModelError, match="lays out llama_context_params otherwise"):
        D1.load("demo")


def test_a_library_that_does_not_load_is_a_plain_error(tmp_path):
    elsewhere = os.environ | {"LLAMA_CPP_LIB_PATH": str(tmp_path)}
    result = subprocess.run([*COMMAND, "doctor"], env=elsewhere, capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.startswith("error: llama.cpp does not load")


@pytest.mark.parametrize(("each_token", "tokens"), [(1e-4, 100), (1e-2, 8), (1e-7, 512), (0, 512)])
def test_the_pass_cost_is_a_passs_time_over_a_tokens(demo, monkeypatch, each_token, tokens):
    monkeypatch.setattr(pass_cost, "_seconds", lambda _, size: 0.01 + each_token * size)
    assert pass_cost.measure(demo._executor.model) == tokens


@pytest.mark.emulated
def test_the_planner_uses_what_bench_measured(run, f32, pretend_gpu, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    report = json.loads(run("bench", "-m", "demo", "-w", "one", "--repeats", 1, "--json").out)
    [path] = tmp_path.glob("pass-costs/*")
    assert path.read_text() == str(report["pass_cost"])
    for stored, cost in (("300", 300), ("torn", 64)):
        path.write_text(stored)
        with D1.load("demo") as model, f32.load() as other:
            assert (model._executor.planner.pass_cost, other._executor.planner.pass_cost) == (
                cost,
                64,
            )


@pytest.mark.emulated
@pytest.mark.skipif(not EMULATED, reason="run by scripts/emulate.py")
def test_an_emulated_device_is_in_use_and_answers_as_its_host(f32, demo):
    assert (demo.runtime.on_gpu, demo.runtime.kernel, platform.machine()) == {
        "vulkan": (True, "GPU", "x86_64"),
        "aarch64": (False, "repacked", "aarch64"),
    }[EMULATED]
    recorded = json.loads((f32.model.parent / "answers.json").read_text())
    found = host_answers.answers(f32.model.parent)
    for weights, tolerance in (("float32", 2e-3), ("Q4_K_M", 0.06)):
        pairs = list(zip(found[weights], recorded[weights], strict=True))
        print(weights, max(abs(probabilities(a) - probabilities(b)).max() for a, b in pairs))
        for ours, theirs in pairs:
            assert_same(ours, theirs, tolerance)


@pytest.mark.emulated
@pytest.mark.skipif(EMULATED != "vulkan", reason="run by scripts/emulate.py vulkan")
def test_the_doctor_passes_a_gpu_that_computes_in_half_precision(f32):
    half = {name: value for name, value in os.environ.items() if name != "GGML_VK_DISABLE_F16"}
    for flags in (f32.flags, ["--model", "demo"]):
        printed = subprocess.run(
            [*COMMAND, "doctor", *flags], env=half, capture_output=True, text=True
        )
        print(printed.stdout)
        assert printed.returncode == 0 and "ok     GPU against CPU" in printed.stdout
