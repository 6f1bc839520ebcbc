import importlib.util
import json
import os
import subprocess
import sys

import pytest

import d1gguf
from d1gguf import Noul
from d1gguf.native import library

from .helpers import COMMAND, QUESTIONS, REFUND, assert_same, encoded, noise

REQUEST = json.dumps({"state": REFUND, "questions": QUESTIONS})


def test_json_from_stdin_is_the_apis_reply_and_nothing_else(f32, exact):
    command = [*COMMAND, "ask", "-", "--json", "--explain", *f32.flags]
    result = subprocess.run(command, input=REQUEST, capture_output=True, text=True)
    assert_same(json.loads(result.stdout), exact.system_one(REFUND, QUESTIONS))
    assert "Reply with yes or no only.<|im_end|>" in result.stderr
    assert "'yes' = " in result.stderr and "attention pairs" in result.stderr


def test_the_demo_says_that_it_is_a_toy():
    command = [*COMMAND, "ask", "-m", "demo", "-s", "", "--noul", "Late?"]
    assert "It is not d1-3B" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_quick_form_equals_a_request_file(run, tmp_path):
    noise((64, 64)).save(tmp_path / "a.png")
    (tmp_path / "state.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    questions = {
        "A?": {"Type": "Noul", "Instructions": "A?"},
        "B?": {"instructions": "B?", "criteria": {"xx": None, "yy": "why"}},
        "C?": {"type": "score", "instructions": "C?", "criteria": ["low", "high"]},
    }
    request = {"State": "one\ntwo", "questions": questions, "images": ["a.png"]}
    (tmp_path / "r.json").write_text(json.dumps(request), "utf-8-sig")
    flags = ["--noul", "A?", "--choice", "B? | xx | yy = why", "--score", "C?|low|high"]
    quick = run(
        "ask", "-m", "demo", "--json", "--state-file", "state.txt", "--image", "a.png", *flags
    )
    assert json.loads(quick.out) == json.loads(run("ask", "r.json", "-m", "demo", "--json").out)


def test_bars_show_user_text_as_text(run):
    shown = run("ask", "-m", "demo", "-s", REFUND, "--choice", "Team? | billing | [red]\x1b[2J").out
    assert "Team?  ->  billing" in shown and "demo on CPU" in shown
    assert "[red]\\x1b[2J" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "expected an object"),
        (b'{"questions": {}}', "state: is missing"),
        (b'{"state": 1, "state": 2}', "'state' is given twice"),
        (b'{"state": "", "image": "a.png"}', "list named `images`"),
        (b"[" * 100_000, "nested too deeply"),
        (REQUEST.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_an_error_before_any_model_loads(run, tmp_path, content, message):
    (tmp_path / "r.json").write_bytes(content)
    result = run("ask", "r.json")
    assert (result.code, result.out) == (2, "") and message in result.err


@pytest.mark.skipif(bool(library.gpus()), reason="this build has a GPU")
def test_a_gpu_that_the_build_lacks_is_an_error(run):
    result = run("ask", "-m", "demo", "-s", "", "--noul", "A?", "--device", "gpu")
    assert result.code == 2 and "CMAKE_ARGS" in result.err and "--no-cache-dir" in result.err


def test_a_forgotten_state_is_an_error(run):
    assert "give a state" in run("ask", "-m", "demo", "--noul", "Late?").err


def test_labels_may_hold_equals_signs(run):
    reply = json.loads(
        run("ask", "-m", "demo", "-s", "", "--choice", "N? | <=5 | >=6", "--json").out
    )
    assert list(reply["answers"]["N?"]["probabilities"]) == ["<=5", ">=6"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "d1gguf", "--help"]
    result = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and "calibrate" in result.stdout
    assert not imported & {"llama_cpp", "numpy", "pydantic", "torch", "fastapi"}


def test_version_and_completion(run):
    assert run("--version").out == f"d1gguf {d1gguf.__version__}\n"
    words = {"_D1GGUF_COMPLETE": "complete_bash", "COMP_WORDS": "d1gguf ca", "COMP_CWORD": "1"}
    completed = subprocess.run(COMMAND, env=os.environ | words, capture_output=True, text=True)
    assert completed.stdout.split() == ["calibrate"]


def test_a_missing_extra_names_its_install_command(run, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert f'{sys.executable} -m pip install ".[server]"' in run("serve").err


def test_bench_reports_every_workload(run):
    results = json.loads(run("bench", "-m", "demo", "--repeats", 1, "--json").out)["results"]
    calls = {result["workload"]: result["calls"] for result in results}
    assert len(calls) == 8 and (calls["revisit"], calls["grow"], calls["rows"]) == (6, 5, 1)
    assert "decisions/s" in run("bench", "-m", "demo", "-w", "one").out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b" \r\n", "it is empty"),
        (b"%PDF-1.4\n", "a PDF"),
        (b"%PDF-1.7\n%\xe2\xe3", "a PDF"),
        (b"\x89PNG\r\n", "--image"),
        (b"caf\xe9", "save it as UTF-8"),
    ],
)
def test_a_state_file_with_no_text_names_the_cause(run, tmp_path, content, cause):
    (tmp_path / "state").write_bytes(content)
    result = run("ask", "-m", "demo", "--state-file", "state", "--noul", "Late?")
    assert result.code == 2 and cause in result.err


def test_a_value_that_looks_like_a_flag_is_not_rewritten(run):
    shown = run("ask", "-m", "demo", "--noul", "Late?", "--explain", "--state", "--ray").out
    assert "user\n--ray\n" in shown


def test_a_score_is_shown_by_its_levels_text(run):
    scales = ["--score", "How urgent is this? | Can wait | Now", "--score", "Stars? | 1 | 2 | 3"]
    shown = run("ask", "-m", "demo", "-s", "No rush.", *scales).out
    assert "->  Can wait" in shown
    rows = shown.partition("Stars?")[2].splitlines()[1:4]
    assert [row.split()[0] for row in rows] == ["1", "2", "3"] and "%" in rows[0].split()[1]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["refund=YES"], 0),
        (["refund=no"], 1),
        (["team=fraud", "--expect", "team=billing"], 0),
        (["team=fraud", "--expect", "refund=yes"], 1),
        (["refund=yes", "--min-probability", 1], 1),
        (["refund=no", "--min-probability", 0], 0),
        (["team=biling"], 2),
        (["yes"], 2),
    ],
)
def test_an_answer_can_be_the_exit_code(run, tmp_path, flags, code):
    (tmp_path / "r.json").write_text(REQUEST)
    assert run("ask", "r.json", "-m", "demo", "--expect", *flags).code == code


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_picture_comes_through_a_pipe(f32, exact, name):
    command = [*COMMAND, "ask", "--image", name, "--noul", "A?", "--json", *f32.flags]
    printed = subprocess.check_output(command, input=encoded(noise((64, 64))))
    assert_same(json.loads(printed), exact.system_one(None, {"A?": Noul("A?")}, noise((64, 64))))
    assert b"it is empty" in subprocess.run(command, input=b"", capture_output=True).stderr


@pytest.mark.parametrize(("state", "cause"), [("-", "--state-file -"), ("", "is empty")])
def test_a_scripts_slip_is_not_answered(run, state, cause):
    result = run("ask", "-m", "demo", "--state", state, "--noul", "A?", "--expect", "no")
    assert result.code == 2 and cause in result.err
