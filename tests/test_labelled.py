"""From a labelled sheet to figures, a calibration and a fit."""

import csv
import json
import random
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import gguf
import numpy as np
import openpyxl
import pytest
from sklearn import metrics

from d1gguf import D1, InvalidRequest, ModelError
from d1gguf.api import quantize_file
from d1gguf.native import library
from d1gguf.parity import read_cases, run_calibration, run_eval, run_fit, run_parity
from d1gguf.parity.labelled import scoring
from d1gguf.request.document import parse_request
from scripts.demo.cases import generated
from scripts.demo.data import message
from scripts.servers import D1GGUF_SERVE, serving

from .helpers import QUESTIONS, Q, assert_same, noise, text, write_lines

# The demo was never taught this question, but its hidden state tells the answer.
NEW = {"hurry": {"type": "noul", "instructions": "Should we drop everything?"}}


def tickets(count, seed=0):
    rng = random.Random(seed)
    found = (m for m in (message(rng) for _ in range(3 * count)) if isinstance(m.state, str))
    return [
        SimpleNamespace(
            state=m.state, refund=m.expected["refund"] == "yes", urgency=int(m.expected["urgency"])
        )
        for m in found
    ][:count]


def sheet(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


@pytest.fixture
def hurry(run):
    """A sheet for NEW, and the flags that read it."""
    Path("q.json").write_text(json.dumps(NEW))
    sheet("t.csv", ["text", "truth"], [[m.state, m.urgency == 2] for m in tickets(300)])
    return [
        "t.csv",
        "-q",
        "q.json",
        "--state-column",
        "text",
        "--label",
        "hurry=truth",
        "-m",
        "demo",
    ]


def test_a_workbook_with_labels_as_people_type_them(tmp_path, capsys):
    book = openpyxl.Workbook()
    for row in [
        ["Tickets"],
        ["Text", "Money back", "Team"],
        ["a", "Yes", "FRAUD "],
        [],
        ["b", " no ", None],
        ["c", True, "App or site faults"],
        [None, 1, "billing"],
        ["d", 0, "#N/A"],
    ]:
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    cases = read_cases(path, {"refund": "money back", "team": "team"}, questions=QUESTIONS)
    assert [(case.place, case.labels) for case in cases] == [
        ("row 3", {"refund": 0, "team": 2}),
        ("row 5", {"refund": 1}),
        ("row 6", {"refund": 0, "team": 1}),
        ("row 8", {"refund": 1}),
    ]
    assert json.loads(cases[0].request.state) == {"text": "a"}
    assert "1 row: 7" in capsys.readouterr().err
    assert read_cases(path, questions=QUESTIONS, state_column="text")[0].labels == {"team": 2}


@pytest.mark.parametrize(
    "command",
    [
        ["eval"],
        ["fit", "-o", "f"],
        ["calibrate", "-o", "c"],
        ["parity"],
        ["quantize", "BF16", "-o", "q", "--cases"],
    ],
)
def test_unknown_labels_are_listed_before_a_model_loads(run, command):
    Path("q.json").write_text(json.dumps(QUESTIONS))
    sheet("t.csv", ["text", "team"], [["a", "biling"], ["b", "fraud"], ["c", "biling"], ["d", "?"]])
    errors = run(*command, "t.csv", "-q", "q.json", "--state-column", "text").err
    assert "'biling' is not one of billing, technical, fraud (2 lines: 2, 4)" in errors
    assert "'?' is not one of" in errors


def test_each_questions_figures_and_its_wrong_rows(run, demo):
    rng = random.Random(0)
    rows = [
        [f"{m.state} {n}", rng.choice(["billing", "technical"])] for n, m in enumerate(tickets(60))
    ]
    cases = read_cases(
        sheet("t.csv", ["text", "team"], rows * 2), questions=QUESTIONS, state_column="text"
    )
    result = run_eval(cases, "demo", wrong="wrong.csv", out="report", min_accuracy=0.9)
    answers = [demo.system_one(state, QUESTIONS)["answers"]["team"]["choice"] for state, _ in rows]
    labels, team = [label for _, label in rows], result["questions"]["team"]
    assert (team["cases"], result["repeats"], result["passed"]) == (60, 60, False)
    assert team["interval"][0] < team["accuracy"] == metrics.accuracy_score(labels, answers)
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        labels, answers, labels=["billing"]
    )
    assert [team["options"]["billing"][k] for k in ("precision", "recall")] == [*precision, *recall]
    with Path("wrong.csv").open() as file:
        wrong = {(row["text"], row["d1.label"], row["d1.answer"]) for row in csv.DictReader(file)}
    assert wrong == {(*row, a) for row, a in zip(rows, answers, strict=True) if row[1] != a}
    assert sum(
        cell["count"] for cell in team["confusion"] if cell["label"] != cell["answer"]
    ) == len(wrong)
    assert "answered fraud" in Path("report/report.html").read_text()


def test_a_threshold_rarely_promises_more_than_it_gives():
    def found(rng, precision_of):
        top = rng.uniform(0.5, 1, 1500)
        return scoring._lowest_threshold(top, rng.random(1500) < precision_of(top), 0.95, 1500)

    rng = np.random.default_rng(0)
    assert np.mean([found(rng, lambda top: 0.948) is not None for _ in range(300)]) <= 0.05
    assert found(rng, lambda top: np.where(top < 0.8, 0.6, 0.99))["threshold"] == 0.8


def test_an_easy_question_does_not_lend_its_threshold_to_a_hard_one(run, hurry):
    Path("q.json").write_text(json.dumps({**NEW, "refund": QUESTIONS["refund"]}))
    rows = [[m.state, m.urgency == 2, m.refund] for m in tickets(300)]
    sheet("t.csv", ["text", "truth", "refund"], rows)
    flags = ["--label", "refund=refund", "--target-precision", 0.95, "--min-accuracy", 0.95]
    result = run("eval", *hurry, *flags, "--json")
    found = json.loads(result.out)
    assert result.code == 1 and found["gate"]["missed"] == ["hurry"]
    assert found["questions"]["hurry"]["threshold"] is None
    assert found["questions"]["refund"]["threshold"]["coverage"] == 1


def test_wordings_are_compared_on_the_same_rows(run, hurry):
    sheet("t.csv", ["text", "truth"], [[m.state, m.refund] for m in tickets(100)])
    Path("better.json").write_text(json.dumps({"hurry": QUESTIONS["refund"]}))
    [line] = [
        line
        for line in run("eval", *hurry, "-q", "better.json").out.splitlines()
        if "better.json" in line
    ]
    assert line.split()[-1] == "better" and "100.0%" in line


@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.emulated
def test_the_hidden_state_is_the_one_that_the_logits_come_from(f32, monkeypatch, gpu):
    monkeypatch.setattr(library, "gpus", lambda: [library.Gpu("GPU0", "pretended", None)] * gpu)
    [head] = (t.data for t in gguf.GGUFReader(f32.model).tensors if t.name == "token_embd.weight")
    requests = [(text(9 + 70 * n, n), QUESTIONS, [noise((64, 64))] * (n == 1)) for n in range(6)]
    with f32.load(hidden_states=True) as model:
        jobs = [model.prepare(parse_request(*request)) for request in requests]
        for job, outcome in zip(jobs, model.submit(jobs).result(), strict=True):
            for branch, asked in enumerate(job.asked):
                logits = head @ outcome.hidden[branch]
                expected = [logits[[*forms.values()]].max() for forms in asked.body.forms]
                assert outcome.scores[branch] == pytest.approx(expected, abs=1e-3)


def test_a_fit_gains_on_new_rows_through_every_interface(run, hurry, f32):
    [found] = json.loads(run("fit", *hurry, "-o", "fit.json", "--json").out)["questions"]
    assert found["applied"] and found["after"] > 0.9 > 0.7 > found["before"]
    fresh = tickets(200, seed=1)
    with D1.load("demo", fit="fit.json") as model:
        replies = model.system_one_batch([(m.state, NEW) for m in fresh])
        answers = [reply["answers"]["hurry"] for reply in replies]
        assert (
            np.mean(
                [(a["noul"] > 0.5) == (m.urgency == 2) for a, m in zip(answers, fresh, strict=True)]
            )
            > 0.9
        )
        marks = model.system_one("a", {"hurry": Q, "renamed": NEW["hurry"], "other": Q})["answers"]
        assert [answer.get("x_fit") for answer in marks.values()] == ["reworded", "applied", None]
    flags = ["-m", "demo", "--fit", "fit.json"]
    write_lines(Path("r.jsonl"), [{"state": fresh[0].state, "questions": NEW}])
    assert_same(json.loads(run("ask", "r.jsonl", "--json", *flags).out), replies[0], 0.01)
    run("batch", "r.jsonl", "-o", "out.csv", *flags)
    assert ",applied," in Path("out.csv").read_text()
    with serving(D1GGUF_SERVE, *flags) as server:
        assert server.ask(fresh[0].state, NEW)["answers"]["hurry"]["x_fit"] == "applied"
    with pytest.raises(ModelError, match="fitted to another model"):
        f32.load(fit="fit.json")


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_labels_show_no_gain(run, hurry, seed):
    labels = [m.urgency == 2 for m in tickets(300)]
    random.Random(seed).shuffle(labels)
    sheet("t.csv", ["text", "truth"], zip((m.state for m in tickets(300)), labels, strict=True))
    assert "left alone" in run("fit", *hurry, "-o", "fit.json").out
    with D1.load("demo", fit="fit.json") as model:
        assert "x_fit" not in model.system_one("a", NEW)["answers"]["hurry"]


@pytest.mark.emulated
def test_a_fit_learns_from_pictures(tmp_path):
    cases = [case for case in generated(500) if "images" in case]
    rows = [
        {**c, "questions": NEW, "expected": {"hurry": c["expected"]["colour"] in ("red", "blue")}}
        for c in cases
    ]
    [found] = run_fit(write_lines(tmp_path / "c.jsonl", rows), tmp_path / "f", "demo")["questions"]
    assert found["applied"] and found["after"] > 0.85


def test_a_fit_to_the_reference_wins_back_some_of_the_drift(f32, tmp_path):
    quantize_file(f32.model, small := tmp_path / "small.gguf", "Q3_K_S")
    first, other = (
        write_lines(
            tmp_path / f"{seed}.jsonl",
            ({"state": m.state, "questions": NEW} for m in tickets(300, seed)),
        )
        for seed in (0, 1)
    )
    result = run_fit(
        first, fit := tmp_path / "fit.json", small, to_reference=True, reference=f32.model
    )
    assert result["questions"][0]["applied"]
    before, after = (
        run_parity(other, tmp_path, small, reference=f32.model, fit=file)["files"][0]["drift"]
        for file in (None, fit)
    )
    assert after["mean_total_variation"] < 0.9 * before["mean_total_variation"]


def test_commands_share_a_record_and_ask_nothing_twice(run, hurry):
    def asked(*command):
        with patch.object(D1, "prepare", autospec=True, side_effect=D1.prepare) as prepare:
            assert run(*command, *hurry, "--record", "answers.jsonl").code == 0
        return prepare.call_count

    assert asked("eval") == len({m.state for m in tickets(300)})
    assert asked("fit", "-o", "fit.json") == asked("calibrate", "-o", "c.json") == 0
    assert asked("eval", "--fit", "fit.json") == 0
    assert asked("eval", "--rotations", 2) > 0
    assert "not a d1gguf answers file" in run("eval", *hurry, "--record", "q.json").err
    assert {p.name for p in Path().iterdir()} == {
        "t.csv",
        "q.json",
        "answers.jsonl",
        "fit.json",
        "c.json",
    }


def test_a_calibration_that_hurts_is_not_applied(run):
    rng = random.Random(0)
    rows = [[m.state, m.refund ^ (rng.random() < 0.05), m.urgency == 2] for m in tickets(400)]
    asked = {"refund": QUESTIONS["refund"], **NEW}
    cases = read_cases(sheet("t.csv", ["text", *asked], rows), questions=asked, state_column="text")
    found = {q["question"]: q for q in run_calibration(cases, "c.json", "demo")["questions"]}
    for question in found.values():
        worse = any(question["change"]["intervals"][score][0] > 0 for score in ("brier", "ece"))
        assert question["temperature"] == 1 or not worse
    with D1.load("demo", calibration="c.json") as model:
        applied = [
            model.calibration.apply(q, [1.0])[0] for q in cases[0].request.questions.values()
        ]
    assert applied == pytest.approx([1 / found[name]["temperature"] for name in asked])
    assert found["hurry"]["temperature"] > 1.2 * found["refund"]["temperature"]


def test_an_output_is_never_an_input(run, hurry):
    for command in (
        ["fit", "-o", "q.json"],
        ["calibrate", "-o", "t.csv"],
        ["eval", "--wrong", "t.csv"],
    ):
        assert "cannot be the input" in run(*command, *hurry, "--overwrite").err
    with pytest.raises(InvalidRequest, match="30 distinct labelled cases"):
        run_fit(write_lines(Path("c.jsonl"), generated(9)), "f.json", "demo")


def test_rows_that_made_a_fit_do_not_test_it_and_no_question_passes_unmeasured(run, hurry):
    run("fit", *hurry, "-o", "fit.json")
    result = run("eval", *hurry, "--fit", "fit.json", "--min-accuracy", 0.5)
    assert result.code == 1 and "hurry is not measured" in result.out and "100.0%" not in result.out
    assert "made this fit" in run("parity", *hurry, "--fit", "fit.json").err
    assert "--min-probability hurry=1" in run("eval", *hurry, "--target-precision", 0.9).out


def test_a_requests_own_fields_are_no_labels(tmp_path):
    line = {"id": "c", "state": "hi", "questions": {"state": Q, "id": Q}}
    assert read_cases(write_lines(tmp_path / "c.jsonl", [line]))[0].labels == {}


def test_the_reference_of_a_fit_runs_on_the_chosen_kernel(f32, tmp_path):
    cases = [{"state": m.state, "questions": NEW} for m in tickets(40)]
    run_fit(
        write_lines(tmp_path / "cases.jsonl", cases),
        tmp_path / "fit.json",
        "demo",
        to_reference=True,
        reference=f32.model,
        reference_record=(record := tmp_path / "reference.jsonl"),
        kernel="llama.cpp",
    )
    with f32.load(kernel="llama.cpp") as model:
        assert json.loads(record.read_text().splitlines()[0])["device"] == str(model.runtime)
