import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock, patch

import gguf
import numpy as np
import pytest

from d1gguf import D1
from d1gguf.api import quantize_file
from d1gguf.parity.cases import read_cases
from d1gguf.quantize import recipes, run_quantize, workshop
from d1gguf.quantize.source import open_source
from scripts.demo.cases import generated
from scripts.llama_source import SERVER
from scripts.servers import LLAMA_SERVER, serving

from .helpers import (
    CHECKPOINT,
    QUESTIONS,
    REFUND,
    ROOT,
    assert_same,
    encoded,
    noise,
    probabilities,
    write_lines,
)
from .test_exactness import TEXT_CASES

WIDE = {"max_drift": 0.05, "min_agreement": 0.93}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return open_source(CHECKPOINT, None).unquantized(tmp_path_factory.mktemp("converted"))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("cases") / "cases.jsonl", generated(150))


def test_the_conversion_equals_llama_cpps(converted, tmp_path):
    theirs = tmp_path / "model.gguf", tmp_path / "mmproj.gguf"
    program = (
        "import sys; from pathlib import Path; from scripts.demo.export import convert; "
        "convert(*map(Path, sys.argv[1:]), 'bf16')"
    )
    subprocess.run([sys.executable, "-c", program, CHECKPOINT, *theirs], cwd=ROOT, check=True)

    def contents(path):
        reader = gguf.GGUFReader(path)
        fields = {
            k: f.contents()
            for k, f in reader.fields.items()
            if not k.startswith(("general.", "GGUF."))
        }
        fields.pop("tokenizer.chat_template.systemone", None)  # the same prompt, in other words
        return fields, {
            t.name: (t.tensor_type, list(t.shape), t.data.tobytes()) for t in reader.tensors
        }

    for ours, reference in zip(converted, theirs, strict=True):
        (fields, tensors), (expected_fields, expected_tensors) = contents(ours), contents(reference)
        assert fields == expected_fields
        assert [
            name
            for name in expected_tensors | tensors
            if tensors.get(name) != expected_tensors.get(name)
        ] == []


@pytest.mark.skipif(not SERVER.exists(), reason="llama-server is not built")
def test_llama_server_answers_alike_from_the_result(converted, exact):
    model, projector = converted
    with serving(LLAMA_SERVER, "-m", model, "--mmproj", projector, "-c", 8192) as server:
        for case in [*TEXT_CASES, (None, QUESTIONS, [encoded(noise((64, 64)))])]:
            assert_same(server.ask(*case), exact.system_one(*case), 0.02)


def test_the_importance_matrix_is_the_inputs_mean_square_and_helps(
    converted, cases, exact, tmp_path
):
    requests = [case.request for case in read_cases(cases)]
    with D1.load(converted[0], mmproj=converted[1], device="cpu") as model:
        matrix = model.importance(requests[:60])
    tensors = {t.name: t for t in gguf.GGUFReader(converted[0]).tensors}
    assert {n for n, t in tensors.items() if t.tensor_type.name == "BF16"} - matrix.keys() == {
        "token_embd.weight"
    }
    # A normalised row has a mean square of 1 before the norm's weights.
    assert np.mean(
        matrix["blk.0.ffn_up.weight"] / tensors["blk.0.ffn_norm.weight"].data ** 2
    ) == pytest.approx(1, abs=0.02)

    def error(importance):
        quantize_file(converted[0], tmp_path / "q.gguf", "Q3_K_M", importance)
        held_out = [(r.state, r.questions) for r in requests[60:] if not r.images]
        with D1.load(tmp_path / "q.gguf") as model:
            pairs = zip(
                model.system_one_batch(held_out), exact.system_one_batch(held_out), strict=True
            )
        return np.mean(
            [
                np.mean(np.log((probabilities(a) + 1e-7) / (probabilities(b) + 1e-7)) ** 2)
                for a, b in pairs
            ]
        )

    assert error(matrix) < error(None)


@pytest.mark.parametrize(
    "least_bits", [0, *(recipe.bits - 0.01 for recipe in recipes.LADDER), 5.1, 9]
)
def test_the_search_finds_the_smallest_in_few_tries(least_bits):
    keeps = Mock(side_effect=lambda recipe: recipe.bits >= least_bits)
    choice, *others = recipes.smallest_that_keeps(keeps, lambda recipe: recipe.bits)
    rung = next((r for r in recipes.LADDER if r.bits >= least_bits), recipes.LADDER[-1])
    assert min(least_bits, 8.5) <= choice.bits <= rung.bits
    assert keeps.call_count + len(others) <= recipes.MOST_TRIED
    assert least_bits != 5.1 or choice.name == "Q4_K_M-mixed"


def test_a_run_resumes_and_judges_on_cases_that_it_never_saw(cases, tmp_path, run):
    seen, case_result = {}, workshop.case_result

    def stopping(model, case):
        seen.setdefault(model.files.name, []).append(case.subject)
        if sum(map(len, seen.values())) == 70:
            raise KeyboardInterrupt
        return case_result(model, case)

    made = Mock(side_effect=workshop.quantize_file)
    with patch.multiple(workshop, case_result=stopping, quantize_file=made):
        with pytest.raises(KeyboardInterrupt):
            run_quantize(CHECKPOINT, cases, tmp_path / "out", **WIDE)
        report = run_quantize(CHECKPOINT, cases, tmp_path / "out", **WIDE)
    [file], search = report["files"], set(next(iter(seen.values())))
    assert made.call_count == len(seen) == len(report["search"]) <= recipes.MOST_TRIED
    assert file["status"] == "within" and file["demo"] and file["name"] == report["recommended"]
    assert file["cases_compared"] == len(set(seen[file["name"]]) - search) >= 2 * len(search)
    left = {path.name for path in (tmp_path / "out").iterdir()} - {"pictures"}
    assert left == {
        file["file"],
        "mmproj-checkpoint-BF16.gguf",
        "report.html",
        "report.json",
        "report.md",
    }
    with D1.load(report["output"], mmproj=report["projector"]) as model:
        assert model.system_one(REFUND, QUESTIONS)["answers"]["team"]["choice"] == "billing"
    assert (
        "exists"
        in run("quantize", CHECKPOINT, "--cases", cases, "-o", "out", "--max-size", "9MB").err
    )


def test_a_size_limit_takes_the_closest_file_that_fits(run, converted, cases):
    command = ["quantize", converted[0], "--mmproj", converted[1], "--cases", cases, "-o", "out"]
    assert "nothing fits" in run(*command, "--max-size", "100kB").err
    assert run(*command, "--max-size", "2.1MB").code == 0
    report = json.loads(Path("out/report.json").read_text())
    assert 1.8e6 < Path(report["output"]).stat().st_size <= 2.1e6
    assert (
        min(report["search"], key=lambda c: c["drift"]["mean_total_variation"])["name"]
        in report["output"]
    )


def test_with_nothing_shown_it_says_so_and_leaves_no_file(run, converted, cases):
    command = ["quantize", converted[0], "--mmproj", converted[1], "--cases", cases, "-o", "out"]
    result = run(*command)
    assert (
        result.code == 1
        and "at least 449 distinct cases" in result.out
        and not Path("out").exists()
    )
    result = run(*command, "--max-size", "1.6MB", "--max-drift", 0.0303)
    assert result.code == 1 and "No file was chosen" in result.out
    assert not list(Path("out").glob("*.gguf")) and Path("out/report.html").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("adapter_config.json", b"{}", "merge_and_unload()"),
        ("config.json", b'{"model_type": "llama"}', "of type 'llama'"),
        ("config.json", b'{"model_type": "lfm2_vl"}', "lacks the setting or weight 'text_config'"),
        ("model.safetensors", b"version https://git-lfs", "not a readable safetensors"),
        ("model.safetensors", (CHECKPOINT / "model.safetensors").read_bytes()[:-9], "cut off"),
    ],
    ids=range(5),
)
def test_a_checkpoint_that_cannot_be_used_is_named(run, cases, name, content, cause):
    (Path(shutil.copytree(CHECKPOINT, "tuned")) / name).write_bytes(content)
    result = run("quantize", "tuned", "--cases", cases, "-o", "out", "--max-size", "9MB")
    assert result.code == 2 and cause in result.err
