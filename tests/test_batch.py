import csv
import datetime
import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import psutil
import pyarrow
import pytest
from pyarrow import parquet

from d1gguf.batch import run as running
from d1gguf.files.record import Record
from d1gguf.machine import hardware

from .helpers import (
    COMMAND,
    QUESTIONS,
    REFUND,
    assert_same,
    noise,
    read_lines,
    text,
    wait_for,
    write_lines,
)

posix = pytest.mark.skipif(os.name == "nt", reason="uses POSIX signals and limits")
STATES = [text(3 + n % 17, n) for n in range(900)]


@pytest.fixture
def job(run, tmp_path, f32):
    """The arguments of a job over STATES, less its output."""
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    write_lines(tmp_path / "in.jsonl", STATES)
    return ["batch", "in.jsonl", "--questions", "q.json", *f32.flags]


def rows_done():
    partial = Path("out.jsonl.partial")
    return partial.read_bytes().count(b"\n") if partial.exists() else 0


def assert_complete(alone):
    records = read_lines("out.jsonl")
    assert [record["id"] for record in records] == list(range(1, len(STATES) + 1))
    for state, record in list(zip(STATES, records, strict=True))[::37]:
        assert list(record) == ["id", "answers", "usage"]
        assert_same(record, alone(state, QUESTIONS))
    assert sorted(path.name for path in Path().glob("*out*")) == ["out.jsonl", "out.jsonl.job.json"]


@posix
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_resume_after_a_signal(run, job, alone, stop):
    with subprocess.Popen([*COMMAND, *job, "-o", "out.jsonl"], stderr=subprocess.PIPE) as process:
        wait_for(rows_done)
        assert "another run is writing" in run(*job, "-o", "out.jsonl", "--resume").err
        process.send_signal(getattr(signal, stop))
        assert b"Traceback" not in process.stderr.read()
    assert rows_done() < len(STATES) and not Path("out.jsonl").exists()
    assert "pass --resume" in run(*job, "-o", "out.jsonl").err
    assert run(*job, "-o", "out.jsonl", "--resume").code == 0
    assert_complete(alone)


def stop_at_full_disk(job):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    command = [*COMMAND, *job, "-o", "out.jsonl"]
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert result.returncode == 2 and "go on with --resume" in result.stderr
    assert Path("out.jsonl.partial").stat().st_size == 50_000


@posix
def test_resume_after_a_full_disk_and_only_of_the_same_job(run, job, alone):
    stop_at_full_disk(job)
    resume = [*job, "-o", "out.jsonl", "--resume"]
    assert "the model changed" in run(*resume, "--model", "demo").err
    for name, old, new, what in [
        ("q.json", "Today", "Now", "questions"),
        ("in.jsonl", "zq", "qz", "input"),
    ]:
        original = Path(name).read_text()
        Path(name).write_text(original.replace(old, new))
        assert f"the {what} changed" in run(*resume).err
        Path(name).write_text(original)
    for _ in range(2):
        assert run(*resume).code == 0
        assert_complete(alone)


def test_an_existing_output_is_replaced_only_when_asked(run, job):
    write_lines(Path("in.jsonl"), STATES[:2])
    Path("out.jsonl").write_text("precious")
    for flags in ([], ["--resume"], ["--overwrite", "--device", "cpu", "--threads", 0]):
        assert run(*job, "-o", "out.jsonl", *flags).code == 2
        assert Path("out.jsonl").read_text() == "precious"
    assert "cannot be the input" in run(*job, "-o", "in.jsonl", "--overwrite").err
    assert run(*job, "-o", "out.jsonl", "--overwrite").code == 0
    assert len(read_lines("out.jsonl")) == 2


def test_an_output_that_appears_during_the_run_is_kept(run, job, monkeypatch):
    write_lines(Path("in.jsonl"), STATES[:2])
    add = Record.add
    monkeypatch.setattr(Record, "add", lambda *a: (add(*a), Path("o.csv").write_text("new")))
    assert run(*job, "-o", "o.csv").code == 2
    assert Path("o.csv").read_text() == "new"


def test_bad_rows_become_error_records(run, job):
    rows = ["fine", {"state": "x", "images": ["gone.png"]}, " the" * 33_000, {"text": " "}, "fine"]
    Path("in.jsonl").write_text("{broken\n" + write_lines(Path("in.jsonl"), rows).read_text())
    result = run(*job, "-o", "out.jsonl")
    assert result.code == 1 and "rows 6, errors 4" in result.err
    errors = [record.get("error", "") for record in read_lines("out.jsonl")]
    assert errors[1] == errors[5] == ""
    for index, cause in {0: "line 1", 2: "gone.png", 3: "32,768", 4: "no text"}.items():
        assert cause in errors[index]


def test_csv_output_keeps_columns_marks_review_and_holds_no_formula(run, job, alone):
    noise((64, 64)).save("a.png")
    Path("in.csv").write_text(f'Text;=sum;Photo\n"{REFUND}";-5;\n=1+1;" @x;+y";a.png\n')
    flags = ["--state-column", "text", "--image-column", "photo", "--min-probability", 0.999]
    assert "to review" in run("batch", "in.csv", *job[2:], *flags, "-o", "out.csv").err
    with Path("out.csv").open() as file:
        first, second = csv.DictReader(file)
    assert list(first)[:5] == ["Text", "'=sum", "Photo", "id", "refund.answer"]
    assert (first["'=sum"], first["team.answer"], first["d1.error"]) == ("-5", "billing", "")
    assert (second["Text"], second["'=sum"]) == ("'=1+1", "' @x;'+y")
    expected = alone("=1+1", QUESTIONS, ["a.png"])["answers"]["urgency"]["score"]
    assert float(second["urgency.score"]) == pytest.approx(expected, abs=1e-3)
    marks = {
        (r[f"{q}.review"], float(r[f"{q}.probability"]) < 0.999)
        for r in (first, second)
        for q in QUESTIONS
    }
    assert marks == {("true", True), ("false", False)}
    Path("more.yaml").write_text("late: {type: noul, instructions: Is it late}")
    assert run("batch", "out.csv", *job[2:], *flags, "-q", "more.yaml", "-o", "more.csv").code == 0
    assert (
        "already has a column" in run("batch", "out.csv", *job[2:], *flags, "-o", "again.csv").err
    )


def test_parquet_output_keeps_types(run, job):
    table = pyarrow.table(
        {"id": [5, 6], "day": [datetime.date(2026, 5, 1), None], "text": [REFUND, None]}
    )
    parquet.write_table(table, "in.parquet")
    assert (
        run("batch", "in.parquet", *job[2:], "--state-column", "text", "-o", "o.parquet").code == 1
    )
    written = parquet.read_table("o.parquet")
    assert written.select(table.column_names) == table
    assert written["team.answer"].to_pylist() == ["billing", None]
    assert written["team.p.fraud"].type == pyarrow.float64()


def test_stdin(job):
    command = [*COMMAND, "batch", "-", *job[2:], "--format", "csv", "-o", "out.jsonl"]
    subprocess.run(command, input=b"id,text\n007,late\n", check=True)
    assert [record["id"] for record in read_lines("out.jsonl")] == ["007"]


@posix
def test_ray_stays_on_loopback_and_survives_a_killed_worker(job, alone):
    command = [*COMMAND, *job, "--ray", "--ray-workers", "2", "-o", "out.jsonl"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: rows_done() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        actors, addresses = [], set()
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                addresses |= {link.laddr.ip for link in child.net_connections()}
                actors += [child] * ("Decider" in " ".join(child.cmdline()))
        actors[0].kill()
        assert rows_done() < len(STATES)
        errors = process.stderr.read()
    assert process.returncode == 0, errors
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert_complete(alone)


def assert_own_answers(alone):
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["state"] for row in rows) == sorted(STATES[:6])
    for row in rows:
        expected = alone(row["state"], QUESTIONS)["answers"]["urgency"]["score"]
        assert float(row["urgency.score"]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("moment", ["decide_missing", "_write"])
def test_an_input_that_is_sorted_during_the_run(run, job, alone, monkeypatch, moment):
    write_lines(Path("in.jsonl"), STATES[:6])
    step = getattr(running, moment)
    with monkeypatch.context() as patched:
        patched.setattr(
            running, moment, lambda *a: (write_lines(Path("in.jsonl"), STATES[5::-1]), step(*a))[1]
        )
        assert "changed during the run" in run(*job, "-o", "out.csv").err
    assert not Path("out.csv").exists()
    assert run(*job, "-o", "out.csv", "--resume").code == 0
    assert_own_answers(alone)


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: lines[:1] + lines[2:],
        lambda lines: [b"\0" * 500, *lines[::-1]],
        lambda lines: [line.replace(b'"score": 0', b'"score": 1') for line in lines],
    ],
    ids=["lost", "NUL bytes", "changed"],
)
def test_damaged_rows_are_decided_again(run, job, alone, monkeypatch, damage):
    write_lines(Path("in.jsonl"), STATES[:6])
    with monkeypatch.context() as patched:
        patched.setattr(running, "write_rows", Mock(side_effect=OSError("full")))
        assert run(*job, "-o", "out.csv").code == 2
    partial = Path("out.csv.partial")
    partial.write_bytes(b"".join(damage(partial.read_bytes().splitlines(True))))
    assert run(*job, "-o", "out.csv", "--resume").code == 0
    assert_own_answers(alone)


@pytest.mark.parametrize(
    "heavy", [text(9000), {"state": "a", "images": ["big.png"]}], ids=["text", "picture"]
)
def test_a_passing_shortage_stops_the_run_and_spoils_no_row(run, job, monkeypatch, heavy):
    noise((2000, 2000)).save("big.png")
    write_lines(Path("in.jsonl"), ["first", heavy, "last"])
    with monkeypatch.context() as patched:
        patched.setattr(hardware, "available_memory", lambda: 25_000_000)
        result = run(*job, "-o", "out.jsonl")
    assert result.code == 2 and "MB is free" in result.err and "--resume" in result.err
    assert run(*job, "-o", "out.jsonl", "--resume").code == 0


def test_rows_with_nothing_to_decide_are_errors_to_review(run, job):
    blanks = [
        {"state": blank, "questions": None} for blank in ("", None, "  ", "#N/A", {"a": ["#REF!"]})
    ]
    write_lines(Path("in.jsonl"), [*blanks, {"state": REFUND, "questions": None}])
    result = run(*job, "-o", "out.csv", "--min-probability", 0.1)
    assert "rows 6, errors 5, to review 5" in result.err
    with Path("out.csv").open() as file:
        assert [row["team.review"] for row in csv.DictReader(file)] == ["true"] * 5 + ["false"]


def test_a_folder_loses_no_file_and_keeps_natural_order(run, job):
    for name in ("f/1.txt", "f/10.txt", "f/2.txt", "f/out.jsonl.notes.txt", "elsewhere/a.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    Path("f/old.csv.job.json").write_text('{"format": "d1gguf-batch"}')
    for link, target in {
        "f/linked": "../elsewhere",
        "f/loop": ".",
        "f/self.txt": "self.txt",
    }.items():
        Path(link).symlink_to(target)
    for flags in ([], ["--overwrite"]):
        assert run("batch", "f", *job[2:], "-o", "f/out.jsonl", *flags).code == 1
        assert [(row["id"], "error" in row) for row in read_lines("f/out.jsonl")] == [
            *((f"{name}.txt", False) for name in (1, 2, 10, "out.jsonl.notes")),
            ("self.txt", True),
            ("linked/a.txt", False),
            ("loop", True),
        ]


def test_cells_pass_through_unchanged(run, job):
    digits = "1" * 400_000 + "x"  # hours, if the formula guard were not linear
    Path("in.csv").write_bytes(f'text,d1.error,n\r\n"a\r\nb",mine,{digits}\r\n,mine,\r\n'.encode())
    assert run("batch", "in.csv", *job[2:], "--state-column", "text", "-o", "out.csv").code == 1
    with Path("out.csv").open(newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["text"], first["n"], second["d1.error"]) == ("a\r\nb", digits, "mine")
    assert "no text" in second["d1.error.2"]


def test_parquet_cells_that_python_cannot_hold(run, job):
    table = pyarrow.table(
        {
            "day": pyarrow.array([3_000_000, None, 1], pyarrow.date32()),
            "at": pyarrow.array([1_000_000_001, 2, None], pyarrow.time64("ns")),
            "days": pyarrow.array([[3_000_000], [], None], pyarrow.list_(pyarrow.date32())),
        }
    )
    parquet.write_table(table, "in.parquet", row_group_size=2)
    for output in ("o.parquet", "o.csv"):
        assert run("batch", "in.parquet", *job[2:], "-o", output).code == 0
    assert parquet.read_table("o.parquet").select(table.column_names) == parquet.read_table(
        "in.parquet"
    )
    assert "10183-09-21,00:00:01.000000001" in Path("o.csv").read_text()


def test_large_parquet_cells_are_not_held_together(run, job):
    rows = range(300)
    table = pyarrow.table({"text": ["a" for _ in rows], "blob": [f"{n:0200000}" for n in rows]})
    parquet.write_table(table, "in.parquet")
    assert (
        run("batch", "in.parquet", *job[2:], "--state-column", "text", "-o", "o.parquet").code == 0
    )
    groups = parquet.read_metadata("o.parquet").to_dict()["row_groups"]
    assert max(group["num_rows"] for group in groups) < 100


@pytest.mark.parametrize(
    ("flags", "address"), [([], "local"), (["head:6379"], "head:6379"), (["auto"], "auto")]
)
def test_the_address_after_ray_is_optional(run, job, monkeypatch, flags, address):
    monkeypatch.setattr(
        running, "run_batch", started := Mock(return_value={"rows": 1, "errors": 0})
    )
    assert run("batch", "--ray", *flags, *job[1:], "-o", "out.jsonl").code == 0
    assert started.call_args.args[2].ray_address == address
