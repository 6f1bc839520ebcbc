import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import gguf
import numpy as np
import pytest

from d1gguf import D1, InvalidRequest, ModelError
from d1gguf.files.stored import locked
from d1gguf.parity import run_calibration, run_eval, run_parity
from d1gguf.parity.cases import BUILT_IN, read_cases
from d1gguf.parity.pytorch import PyTorchModel
from scripts.demo.cases import generated

from .helpers import (
    CHECKPOINT,
    QUESTIONS,
    ROOT,
    Q,
    altered,
    noise,
    probabilities,
    read_lines,
    write_lines,
)

FEW = [{"id": n, "state": f"Refund number {n}.", "questions": {"q": Q}} for n in range(4)]


@pytest.fixture(scope="module")
def float32_run(f32, tmp_path_factory):
    out = tmp_path_factory.mktemp("parity")
    options = {"mmproj": f32.mmproj, "reference": CHECKPOINT, "float32": True}
    return run_parity(None, out, [f32.model, "demo"], **options), out / "reference-float32.jsonl"


def test_float32_has_no_drift_and_quantization_has_some(float32_run):
    report, record = float32_run
    exact, quantized = report["files"]
    assert (
        exact["drift"]["mean_total_variation"] < 1e-4 < quantized["drift"]["mean_total_variation"]
    )
    assert exact["drift"]["agreement"] == 1 and not exact["token_mismatches"]
    assert exact["splits"]["input"].keys() == {"text", "picture"}
    assert exact["tensor_types"].keys() == {"F32"} and "Q4_K" in quantized["tensor_types"]
    assert (
        report["recommended"] is None and exact["more_cases"] == 299 - report["cases"]["distinct"]
    )
    assert "not enough to show any file" in record.with_name("report.md").read_text()
    assert json.loads(record.with_name("report.json").read_text()) == report
    assert record.with_name("report.html").read_text().count("data:image/png") == 3


def test_a_damaged_model_fails_the_gate(run, f32, float32_run, tmp_path):
    def damage(name, data):
        return np.roll(data, 1, axis=0) if name == "blk.3.attn_v.weight" else data

    damaged = altered(f32.model, tmp_path / "damaged.gguf", change=damage)
    gate = ["parity", "--record", float32_run[1], "--float32", "--mmproj", f32.mmproj]
    assert run(*gate, "-m", f32.model, "--max-drift", 0.06, "--min-agreement", 0.94).code == 0
    result = run(*gate, "-m", f32.model, "--max-drift", 0.06)
    assert result.code == 0 and "drift at most 0.06 and agreement at least 99%" in result.out
    assert "Deploy" not in result.out and run(*gate, "-m", f32.model, "--max-drift", 0.01).code == 1
    for limit in (["--max-drift", 0.01], ["--min-agreement", 0.99]):
        result = run(*gate, "-m", damaged, *limit)
        assert result.code == 1 and "The gate fails: damaged is outside" in result.out
        assert "No file is shown" in (tmp_path / "parity/report.md").read_text()


def test_other_token_ids_are_not_reported_as_drift(f32, float32_run, tmp_path):
    tokens = gguf.GGUFReader(f32.model).fields["tokenizer.ggml.tokens"].contents()
    a, b = tokens.index("Ġrefund"), tokens.index("Ġparcel")
    tokens[a], tokens[b] = tokens[b], tokens[a]
    swapped = altered(f32.model, tmp_path / "swapped.gguf", {"tokenizer.ggml.tokens": tokens})
    options = {"mmproj": f32.mmproj, "record": float32_run[1], "float32": True, "max_drift": 1}
    report = run_parity(None, tmp_path, swapped, **options)
    [file] = report["files"]
    assert file["token_mismatches"] and file["drift"]["mean_total_variation"] < 1e-4
    assert not report["passed"]


def test_a_record_serves_without_pytorch(float32_run, tmp_path):
    flags = ["parity", "-m", "demo", "--float32", "--record", float32_run[1], "--out", tmp_path]
    command = [sys.executable, "-X", "importtime", "-m", "d1gguf", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "demo is not shown" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "llama_cpp" in imported and "torch" not in imported


def test_a_record_resumes_and_refuses_other_cases_or_weights(tmp_path):
    cases = write_lines(tmp_path / "cases.jsonl", FEW)
    report = run_parity(cases, tmp_path, "demo", noise_floor=True)
    assert report["verdict"].startswith("No file is shown") and report["recommended"] is None
    assert 0 < report["noise_floor"]["mean_total_variation"] < 0.1
    record = tmp_path / "reference-bfloat16.jsonl"
    whole = read_lines(record)
    record.write_bytes(b"".join(record.read_bytes().splitlines(True)[:4])[:-20])
    with patch.object(
        PyTorchModel, "answer", autospec=True, side_effect=PyTorchModel.answer
    ) as answer:
        run_parity(cases, tmp_path, "demo")
    assert answer.call_count == 2
    assert [row.get("probabilities") for row in read_lines(record)] == [
        row.get("probabilities") for row in whole
    ]
    (tmp_path / "other").mkdir()
    (tmp_path / "other/model.safetensors").write_bytes(b"other")
    with pytest.raises(InvalidRequest, match="other weights"):
        run_parity(cases, tmp_path, "demo", reference=tmp_path / "other")
    with pytest.raises(InvalidRequest, match="other cases"):
        run_parity(write_lines(cases, FEW[1:]), tmp_path, "demo")


def test_remote_code_runs_only_when_trusted(f32, tmp_path):
    folder = shutil.copytree(CHECKPOINT, tmp_path / "remote")
    shutil.copy(ROOT / "tests/data/modeling_d1.py", folder)
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModel": "modeling_d1.D1Model"}
    (folder / "config.json").write_text(json.dumps(config))
    cases = write_lines(tmp_path / "cases.jsonl", FEW)
    for trusted in (False, True):
        options = {"reference": folder, "float32": True, "trust_remote_code": trusted}
        [file] = run_parity(cases, tmp_path / str(trusted), f32.model, **options)["files"]
        assert (folder / "ran").exists() == trusted
        assert file["drift"]["decisions"] == 4 and file["drift"]["largest_difference"] < 1e-3


def test_user_text_stays_text_in_reports(tmp_path):
    hostile = "<script>alert(1)</script> ``` | [a](b) $x^$"
    asked = {hostile: {"instructions": hostile, "criteria": [hostile, "other"]}}
    cases = write_lines(
        tmp_path / "c.jsonl", [{"id": hostile, "state": hostile, "questions": asked}]
    )
    run_parity(cases, tmp_path, "demo")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    prose = (tmp_path / "report.md").read_text().split("````")[::2]
    assert len(prose) == 2 and not any("<script>" in part or "[a](b)" in part for part in prose)


def test_another_programs_report_is_not_replaced(tmp_path):
    (tmp_path / "report.md").write_text("my notes")
    with pytest.raises(InvalidRequest, match="no parity report"):
        run_parity(None, tmp_path, "demo")


def test_malformed_cases_are_reported_by_line_before_any_model_loads(run, tmp_path):
    good = FEW[0]
    rows = [
        good,
        {**good, "id": 1, "expected": {"q": "maybe"}},
        good,
        {**good, "images": ["x.png"]},
    ]
    write_lines(path := tmp_path / "c.jsonl", rows)
    path.write_text(path.read_text() + "\n{broken\n")
    for command in (["parity"], ["eval"], ["calibrate", "-o", "c.json"]):
        errors = run(*command, path).err
        for message in [
            "'maybe' is not one of yes, no (1 line: 2)",
            "line 3: the id",
            "line 4: images.0",
            "line 6: not",
        ]:
            assert message in errors


def test_labels_as_people_write_them(tmp_path):
    spellings = [
        {"refund": False, "team": "fraud", "urgency": 1},
        {"refund": "No", "team": "Fraud ", "urgency": "today"},
        {"refund": 0, "team": "FRAUD", "urgency": 1.0},
    ]
    rows = [{"State": "x", "Questions": QUESTIONS, "labels": labels} for labels in spellings]
    for case in read_cases(write_lines(tmp_path / "c.jsonl", rows)):
        assert case.labels == {"refund": 1, "team": 2, "urgency": 1}


def test_star_ratings_are_read_as_written(tmp_path):
    asked = {"q": {"type": "score", "criteria": ["1", "2", "3", "4", "5"]}}
    rows = [{"state": "x", "questions": asked, "expected": {"q": stars}} for stars in ("1", 4, 5)]
    assert [case.labels["q"] for case in read_cases(write_lines(tmp_path / "c", rows))] == [0, 3, 4]


def test_eval_on_held_out_cases(run):
    result = run_eval(BUILT_IN, "demo", reorder=True)
    assert result["labelled"]["accuracy"] > 0.95
    assert 0 < result["reordered"]["mean_total_variation"] < 0.3  # unrestored order would be 0.6
    assert "precision" in run("eval", BUILT_IN, "-m", "demo", "--reorder").out


def test_calibration_helps_and_is_tied_to_its_model(run, f32, demo, tmp_path):
    cases = list(generated(100))
    for case in cases[::4]:  # wrong labels make the demo overconfident
        case["expected"] = {"refund": "yes", "angry": "yes"} if "images" not in case else {}
    path, file = write_lines(tmp_path / "c.jsonl", cases), tmp_path / "calibration.json"
    result = run_calibration(path, file, "demo")
    assert result["temperatures"]["noul"] > 1.5 and result["change"]["log_loss"] < 0
    sharp = probabilities(demo.system_one("ok", {"q": Q})) ** (1 / result["temperatures"]["noul"])
    asked = run(
        "ask",
        "-m",
        "demo",
        "-s",
        "ok",
        "--noul",
        Q["instructions"],
        "--json",
        "--calibration",
        file,
    )
    np.testing.assert_allclose(probabilities(json.loads(asked.out)), sharp / sharp.sum(), atol=0.01)
    assert "exists" in run("calibrate", path, "-o", file, "-m", "demo").err
    assert (
        "on held-out cases" in run("calibrate", path, "-o", file, "-m", "demo", "--overwrite").out
    )
    with pytest.raises(ModelError, match="fitted to another model"):
        f32.load(calibration=file)
    with pytest.raises(ModelError, match="--rotations 1"):
        D1.load("demo", calibration=file, rotations=3)
    file.write_text(file.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(InvalidRequest, match="upgrade d1gguf"):
        D1.load("demo", calibration=file)


@pytest.mark.parametrize("name", ["banking77_choice.jsonl", "nlupp_noul.jsonl"])
def test_public_labelled_files_run_through(shared, tmp_path, name):
    path = shared / "labelled" / name
    assert len(read_cases(path)) >= 500
    sample = write_lines(tmp_path / name, read_lines(path)[:30])
    [file] = run_parity(sample, tmp_path, "demo", float32=True)["files"]
    assert not file["token_mismatches"] and file["labelled"]["model"]["cases"] == 30


def test_two_runs_cannot_share_a_folder(tmp_path):
    with locked(tmp_path / "report.json"), pytest.raises(InvalidRequest, match="another run"):
        run_parity(None, tmp_path, "demo")


def test_no_command_writes_over_its_input(run, tmp_path):
    before = Path(shutil.copy(BUILT_IN, tmp_path / "c.jsonl")).read_bytes()
    assert "cannot be the input" in run("calibrate", "c.jsonl", "-o", "c.jsonl", "--overwrite").err
    assert (tmp_path / "c.jsonl").read_bytes() == before


def test_an_unquantized_gguf_is_a_reference_with_no_pytorch(f32, float32_run, tmp_path):
    flags = ["parity", "-m", "demo", "--reference", f32.model, "--out", tmp_path]
    command = [sys.executable, "-X", "importtime", "-m", "d1gguf", *flags]
    assert (
        " torch" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )
    [file] = json.loads((tmp_path / "report.json").read_text())["files"]
    against_pytorch = float32_run[0]["files"][1]["drift"]["mean_total_variation"]
    assert file["drift"]["mean_total_variation"] == pytest.approx(against_pytorch, rel=0.2)
    with pytest.raises(InvalidRequest, match="has Q4_K tensors"):
        run_parity(None, tmp_path, "demo", reference="demo")


def test_every_changed_answer_is_listed_in_words(f32, tmp_path):
    def negated(name, data):
        return -data if name == "token_embd_norm.weight" else data

    opposite = altered(f32.model, tmp_path / "demographics.gguf", {"general.name": "Mine"}, negated)
    noise((64, 64)).save(tmp_path / "a.png")
    asked = {"stars": {"type": "score", "instructions": "How many?", "criteria": ["1", "2", "3"]}}
    rows = [{"state": f"Note {n}", "questions": asked, "images": ["a.png"]} for n in range(9)]
    cases = write_lines(tmp_path / "c.jsonl", rows)
    [file] = run_parity(cases, tmp_path, opposite, mmproj=f32.mmproj, reference=f32.model)["files"]
    assert len(file["changed"]) == file["questions"]["stars"]["changed"] == 9
    page = (tmp_path / "report.html").read_text()
    for item in file["changed"]:
        assert {item["reference_answer"], item["model_answer"]} < {"1", "2", "3"}
        assert "Case {id}, stars: {reference_answer} became {model_answer}".format_map(item) in page
        assert item["state"] in page and (tmp_path / item["picture_files"][0]).is_file()
    assert page.count("data:image/jpeg") == page.count("Question: How many?") == 9
    assert "demographics.gguf" in page and "toy" not in page


@pytest.mark.parametrize(
    ("levels", "label", "index"),
    [([1.0, 2.0, 3.0], 2.0, 1), (["-2", "-1", "+1"], 1, 2), (["-2", "-1", "+1"], "-1", 1)],
)
def test_a_label_names_the_level_that_reads_so(tmp_path, levels, label, index):
    row = {"state": "x", "questions": {"q": {"type": "score", "criteria": levels, "label": label}}}
    (path := tmp_path / "c.jsonl").write_text("# my cases\n" + json.dumps(row))
    assert [case.labels for case in read_cases(path)] == [{"q": index}]
