"""Files that version 1 of each format wrote. Every later release must still open them."""

import json
import shutil
from pathlib import Path

import pytest

from d1gguf import D1
from d1gguf.parity import run_parity
from scripts.servers import D1GGUF_SERVE, serving

from .helpers import QUESTIONS, ROOT, assert_same, read_lines, write_lines


@pytest.fixture(autouse=True)
def stored(run, tmp_path):
    shutil.copytree(ROOT / "tests/data/version-1", tmp_path, dirs_exist_ok=True)


def test_a_reference_record(run):
    before = Path("reference.jsonl").read_bytes()
    flags = ["--record", "reference.jsonl", "--float32", "--max-drift", 0.9]
    assert run("parity", "cases.jsonl", "-m", "demo", *flags).code == 0
    assert Path("reference.jsonl").read_bytes() == before


def test_an_unfinished_batch(run):
    first, _ = read_lines("out.jsonl")
    Path("out.jsonl").unlink()
    write_lines(Path("out.jsonl.partial"), [first])
    assert run("batch", "cases.jsonl", "-m", "demo", "-o", "out.jsonl", "--resume").code == 0
    assert [record["id"] for record in read_lines("out.jsonl")] == ["generated-1", "generated-2"]


def test_a_calibration_and_rotations_apply_on_every_interface(run, demo):
    fitted = json.loads(Path("calibration.json").read_text())
    with D1.load("demo", calibration="calibration.json") as model:
        assert model.calibration.temperatures == fitted["temperatures"]
    changes = {"rotations": 3, "temperatures": dict.fromkeys(fitted["temperatures"], 9)}
    Path("calibration.json").write_text(json.dumps(fitted | changes))
    with D1.load("demo", calibration="calibration.json", rotations=3) as model:
        expected = model.system_one("ok", QUESTIONS)
    with pytest.raises(AssertionError):
        assert_same(demo.system_one("ok", QUESTIONS), expected, 0.05)
    flags = ["-m", "demo", "--calibration", "calibration.json", "--rotations", 3]
    write_lines(Path("in.jsonl"), [{"state": "ok", "questions": QUESTIONS}])
    run("batch", "in.jsonl", "-o", "new.jsonl", *flags)
    assert_same(read_lines("new.jsonl")[0], expected)
    assert_same(json.loads(run("ask", "in.jsonl", "--json", *flags).out), expected)
    with serving(D1GGUF_SERVE, *flags) as server:
        assert_same(server.ask("ok", QUESTIONS), expected)


def test_an_unfinished_batch_keeps_its_answers_on_their_own_rows(run):
    _, second = read_lines("out.jsonl")
    second["answers"]["refund"]["noul"] = 0.125
    Path("out.jsonl").unlink()
    write_lines(Path("out.jsonl.partial"), [second])
    assert run("batch", "cases.jsonl", "-m", "demo", "-o", "out.jsonl", "--resume").code == 0
    first, kept = read_lines("out.jsonl")
    assert kept == second and first["answers"]["refund"]["noul"] < 0.01


def test_a_finished_batch_is_left_as_it_is(run):
    before = Path("out.jsonl").read_bytes()
    assert "rows 2" in run("batch", "cases.jsonl", "-m", "demo", "-o", "out.jsonl", "--resume").err
    assert Path("out.jsonl").read_bytes() == before


def test_a_reference_record_is_checked_line_by_line(run):
    def drift(lines):
        write_lines(Path("reference.jsonl"), [header, *lines])
        report = run_parity("cases.jsonl", "out", "demo", record="reference.jsonl", float32=True)
        return report["files"][0]["drift"]["mean_total_variation"]

    header, first, second = read_lines("reference.jsonl")
    expected = drift([first, second])
    short, not_a_number = (
        {**first["probabilities"], "refund": p} for p in ([1], [float("nan"), 1])
    )
    for lines in (
        [second, first],
        [{**first, "probabilities": short}, second],
        [{**first, "probabilities": not_a_number}, second],
    ):
        assert drift(lines) == pytest.approx(expected, abs=1e-4)
