"""Runs that redo only what changed, and output for people."""

import csv
import datetime
import json
from pathlib import Path
from unittest.mock import patch

import openpyxl
import pytest

from d1gguf import D1

from .helpers import QUESTIONS, REFUND, Q, assert_same, read_lines, text

STATES = [text(5, n) for n in range(8)]


@pytest.fixture
def decide(run, f32):
    """Runs a batch over these states, and returns what the model was asked."""

    def call(states, questions, *flags, output="out.jsonl"):
        Path("q.json").write_text(json.dumps(questions))
        with Path("in.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["ticket", "text"], *enumerate(states, 100)])
        command = ["batch", "in.csv", "-q", "q.json", "--state-column", "text", "-o", output]
        with patch.object(D1, "prepare", autospec=True, side_effect=D1.prepare) as prepare:
            call.result = run(*command, "--id-column", "Ticket", *f32.flags, *flags)
        return {
            (c.args[1].state, name) for c in prepare.call_args_list for name in c.args[1].questions
        }

    return call


def test_only_new_rows_and_questions_are_decided(decide, alone):
    decide(STATES[:6], QUESTIONS)
    states, questions = [*STATES[:0:-1], STATES[3]], {**QUESTIONS, "refund": Q}
    asked = decide(states, questions, "--update")
    assert asked == {(s, "refund") for s in states} | {
        (s, n) for s in STATES[6:] for n in questions
    }
    rows = read_lines("out.jsonl")
    assert [row["id"] for row in rows] == [str(100 + n) for n in range(len(states))]
    for state, row in zip(states, rows, strict=True):
        assert list(row["answers"]) == list(questions)
        assert_same(row, alone(state, questions))
    assert decide(states, {"renamed": Q}, "--update") == set()
    assert json.loads(Path("out.jsonl.job.json").read_text())["summary"]["rows"] == len(states)
    assert len(decide(states, {"renamed": Q}, "--update", "--rotations", 2)) == len(set(states))


def test_an_update_keeps_an_output_that_a_person_edited(decide):
    decide(STATES, QUESTIONS, "--update", output="out.csv")
    Path("out.csv.partial").touch()  # as an update that was stopped at once leaves it
    Path("out.csv").write_text(edited := Path("out.csv").read_text() + "checked by me\n")
    decide(STATES, QUESTIONS, "--update", output="out.csv")
    assert "has been edited" in decide.result.err and Path("out.csv").read_text() == edited
    assert decide(STATES, QUESTIONS, "--update", "--overwrite", output="out.csv") == set()
    assert decide.result.code == 0


def test_a_stopped_update_loses_no_earlier_answer(decide):
    decide(STATES[:6], QUESTIONS)
    decide(STATES, QUESTIONS, "--update", "--fit", "q.json")
    assert "not a d1gguf fit file" in decide.result.err
    with patch.object(D1, "submit", side_effect=OSError("full")):
        decide(STATES, QUESTIONS, "--update")
    assert len(read_lines("out.jsonl")) == 6
    assert {state for state, _ in decide(STATES, QUESTIONS, "--update")} == set(STATES[6:])


def test_each_question_and_answer_can_have_its_own_threshold(decide):
    flags = [f"--min-probability={given}" for given in (1, "team=0", "refund.yes=0")]
    decide([REFUND, "The app is frozen."], QUESTIONS, *flags)
    assert [row["review"] for row in read_lines("out.jsonl")] == [
        ["urgency"],
        ["refund", "urgency"],
    ]
    decide([REFUND], QUESTIONS, "--min-probability", "teem=0.5", "--overwrite")
    assert "'teem', which is not asked" in decide.result.err


def test_a_csv_has_the_chosen_columns_and_a_bom_only_for_accents(decide):
    decide(["é"], {"q": Q}, "--columns", "answer, Probability", output="a.csv")
    assert (
        Path("a.csv")
        .read_text("utf-8")
        .startswith("\ufeffticket,text,q.answer,q.probability,d1.error\n")
    )
    decide(["e"], {"q": Q}, output="b.csv")
    assert Path("b.csv").read_bytes().startswith(b"ticket,")


def test_a_workbook_keeps_cells_as_they_are_and_marks_what_to_review(run):
    cells = [datetime.datetime(2026, 5, 1), 7, 0.25, "=1+1", "<r>é</r>", "http://a.test", "007"]
    book = openpyxl.Workbook()
    book.active.append(["text", *"abcdefg"])
    for state in (REFUND, None):
        book.active.append([state, *cells])
        book.active.cell(book.active.max_row, 5).data_type = "s"
        book.active.cell(book.active.max_row, 3).number_format = "000"
    book.save("in.xlsx")
    Path("q.json").write_text(json.dumps({"q": QUESTIONS["refund"]}))
    flags = ["-q", "q.json", "--state-column", "text", "--min-probability", 0.5, "-m", "demo"]
    assert run("batch", "in.xlsx", *flags, "-o", "out.xlsx").code == 1
    written = openpyxl.load_workbook("out.xlsx").active
    header, first, second = written.iter_rows()
    assert [cell.value for cell in first[:8]] == [cell.value for cell in book.active[2]]
    assert (first[2].number_format, first[4].data_type, first[6].hyperlink) == ("000", "s", None)
    share = [cell.value for cell in header].index("q.probability")
    assert first[share].value > 0.9 and first[share].number_format == "0.0%"
    assert [row[share].fill.fill_type for row in (first, second)] == [None, "solid"]
    assert written.freeze_panes == "A2"
