"""Is the build right for this machine, does the model fit, and are its answers sound?"""

import platform
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal

from .. import __version__, models
from ..api import D1, Build, Device, card, installed_build
from ..errors import D1Error
from ..machine import hardware, platforms
from ..request.reply import Reply, distribution
from ..request.schema import MAX_PATH_TOKENS

# Quantized kernels round activations, so another batch shape or device moves answers a little.
QUANTIZED_TOLERANCE, FLOAT32_TOLERANCE = 0.1, 2e-3
HALF_PRECISION_TOLERANCE = 0.02  # a GPU may compute float32 weights so
OBVIOUS = 0.75
_KNOWN = {
    card.STATE: {"refund": "yes", "team": "billing"},
    "The app crashes when I open settings.": {"refund": "no", "team": "technical"},
    "The card is late and the app charged me.": {},  # only a doubtful answer shows a small error
}


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "info", "failed"]
    detail: str

    def __str__(self) -> str:
        return f"{self.status:<7}{self.check}: {self.detail}"


def examine(
    model: str, mmproj: str | None, device: Device, threads: int | None, kernel: str
) -> dict[str, Any]:
    machine, build = platforms.detect(), installed_build()
    findings = [
        _backend(build, machine, device),
        _processor(build, machine),
        _source(build),
        *_locked_files(),
    ]
    locked = models.official(model)
    if locked and not models.cached_path(locked):
        advice = "not downloaded; run `d1gguf pull`, or check the build with --model demo"
        findings.append(Finding("model", "failed", f"{locked.name} is {advice}"))
    else:
        try:
            findings += _model_checks(
                partial(
                    D1.load, model, mmproj=mmproj, device=device, threads=threads, kernel=kernel
                )
            )
        except D1Error as error:
            findings.append(Finding("model", "failed", str(error)))
    return {
        "ok": all(finding.status != "failed" for finding in findings),
        "d1gguf": __version__,
        "llama_cpp_python": build.llama_cpp_python,
        "python": platform.python_version(),
        "system": platform.platform(),
        "machine": machine.name,
        "findings": [asdict(finding) for finding in findings],
    }


def _backend(build: Build, machine: platforms.Platform, device: Device) -> Finding:
    if machine.under_rosetta:
        return Finding("backend", "info" if device == "cpu" else "failed", platforms.ROSETTA_ADVICE)
    if build.gpus and (device == "gpu" or not platforms.is_x86_mac()):
        return Finding("backend", "ok", ", ".join(build.gpus))
    if machine.backend != "cpu" and device != "cpu":
        problem = f"{machine.name} found, but llama.cpp sees no GPU and runs on the CPU."
        return Finding("backend", "failed", f"{problem} Fix it with:\n{machine.rebuild_command()}")
    return Finding("backend", "ok", "CPU only")


def _processor(build: Build, machine: platforms.Platform) -> Finding:
    features = build.cpu_features
    detail = f"{hardware.usable_cores()} usable cores; built for {' '.join(features)}"
    if hardware.has_avx2() and "AVX2" not in features and not machine.under_rosetta:
        fix = machine.rebuild_command()
        return Finding("processor", "failed", f"{detail}, without its AVX2. Fix it with:\n{fix}")
    return Finding("processor", "ok", detail)


def _source(build: Build) -> Finding:
    if build.foreign:
        return Finding("llama.cpp", "info", f"{build.foreign}; passes run unedited, and slower")
    return Finding("llama.cpp", "ok", "the pinned source")


def _locked_files() -> Iterator[Finding]:
    absent = []
    for file in models.locked_files("gguf").values():
        if not (path := models.cached_path(file)):
            absent.append(file.name)
        elif models.sha256_of(path) == file.sha256:
            yield Finding("locked files", "ok", f"{file.name} matches models.lock")
        else:
            yield Finding("locked files", "failed", f"{file.name} is damaged; run `d1gguf pull`")
    if absent:
        yield Finding("locked files", "info", f"not downloaded: {', '.join(absent)}")


def _model_checks(load: Callable[..., D1]) -> Iterator[Finding]:
    free = hardware.available_memory()
    requests = [(state, card.QUESTIONS) for state in _KNOWN]
    with load(cache_bytes=0) as model:
        tolerance = HALF_PRECISION_TOLERANCE if model.runtime.on_gpu else FLOAT32_TOLERANCE
        tolerance = tolerance if model.is_float32 else QUANTIZED_TOLERANCE
        yield Finding("model", "ok", f"{model.files.name} on {model.runtime}")
        yield _memory(model, free)
        together = model.system_one_batch(requests)
        gap = max(
            _largest_gap(model.system_one(state, {key: question}), reply)
            for state, reply in zip(_KNOWN, together, strict=True)
            for key, question in card.QUESTIONS.items()
        )
        yield _compared("tree against separate prompts", gap, tolerance)
        official = models.official_name(model.files.model)
        yield _known_answers(model.files.is_demo or bool(official), together)
        yield _recorded_outputs(model, official)
    runtime = model.runtime
    for check, applies, settings in (
        ("GPU against CPU", runtime.on_gpu, {"device": "cpu"}),
        ("our kernel against llama.cpp's", runtime.has_own_kernels, {"kernel": "llama.cpp"}),
    ):
        if applies:
            with load(**settings) as other:
                gap = max(map(_largest_gap, other.system_one_batch(requests), together))
            yield _compared(check, gap, tolerance)
        else:
            yield Finding(check, "info", "not checked: not in use")


def _memory(model: D1, free: int) -> Finding:
    files = model.files
    text = files.model.stat().st_size + model.context_bytes(4096)
    most = files.size + model.context_bytes(MAX_PATH_TOKENS)
    detail = (
        f"{free / 1e9:.1f} GB free; short text needs {text / 1e9:.1f} GB, "
        f"pictures with the longest state {most / 1e9:.1f} GB"
    )
    return Finding("memory", "ok" if free >= most else "info" if free >= text else "failed", detail)


def _largest_gap(part: Reply, whole: Reply) -> float:
    return max(
        abs(probability - distribution(whole["answers"][key])[label])
        for key, answer in part["answers"].items()
        for label, probability in distribution(answer).items()
    )


def _compared(check: str, gap: float, tolerance: float) -> Finding:
    detail = f"largest difference in probability {gap:.2g} (limit {tolerance})"
    return Finding(check, "ok" if gap <= tolerance else "failed", detail)


def _recorded_outputs(model: D1, official: str | None) -> Finding:
    if not official:
        return Finding("recorded d1-3B outputs", "info", "not checked: not an official file")
    agrees, detail = card.compare(model, official)
    return Finding("recorded d1-3B outputs", "ok" if agrees else "failed", detail)


def _known_answers(is_known: bool, replies: list[Reply]) -> Finding:
    if not is_known:
        return Finding("known answers", "info", "not checked: not an official file or the demo")
    lowest = min(
        distribution(reply["answers"][key])[label]
        for reply, expected in zip(replies, _KNOWN.values(), strict=True)
        for key, label in expected.items()
    )
    detail = f"the least likely obvious answer has probability {lowest:.3f} (limit {OBVIOUS})"
    return Finding("known answers", "ok" if lowest >= OBVIOUS else "failed", detail)
