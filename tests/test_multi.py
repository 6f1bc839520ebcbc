"""Questions where any number of options apply, through each interface."""

import json

import pytest

from d1gguf import InvalidRequest, Multi, Noul, RequestTooLarge
from d1gguf.parity import read_cases
from d1gguf.request.questions import parse_questions

from .helpers import REFUND, Q, assert_same, read_lines

TOPICS = "Is the customer asking for {option}?"
FILE = (
    f"topics:\n  type: multi\n  instructions: {TOPICS}\n  criteria: {{refund: a refund, app: }}\n"
)


def test_each_option_is_a_noul(exact):
    reply = exact.system_one(REFUND, {"t": Multi(TOPICS, ["a_refund", "help"])})
    apart = {"t.a_refund": Noul(TOPICS.format(option="a refund"))}
    assert_same(
        reply, exact.system_one(REFUND, {**apart, "t.help": Noul(TOPICS.format(option="help"))})
    )


def test_a_clashing_id_and_a_blown_up_request_are_refused():
    with pytest.raises(InvalidRequest, match=r"t\.a: is also"):
        parse_questions({"t": Multi("?", ["a"]), "t.a": Q})
    with pytest.raises(RequestTooLarge, match="each option"):
        parse_questions({"t": Multi("{option}" * 100_000, ["a" * 100_000])})


def test_ask_shows_the_options_together_and_can_expect_one(run):
    flags = ["ask", "-m", "demo", "-s", REFUND, "--multi", f"{TOPICS} | a refund | zq"]
    shown = run(*flags, "--expect", "a refund")
    assert shown.code == 0 and shown.out.count("->") == 1 and "->  a refund" in shown.out
    assert run(*flags, "--expect", "none").code == 1


def test_a_sheets_labels_are_read_and_kept_from_the_model(run, tmp_path):
    (tmp_path / "q.yaml").write_text(FILE)
    sheet = tmp_path / "a.csv"
    sheet.write_text('text,Topics\na,"App; refund"\nb,refund\nc,none\nd,\ne,"[\'app\']"\n')
    cases = read_cases(sheet, questions=tmp_path / "q.yaml")
    assert [list(case.labels.values()) for case in cases] == [[0, 0], [0, 1], [1, 1], [], [1, 0]]
    assert json.loads(cases[0].request.state) == {"text": "a"}
    flags = ["-m", "demo", "-q", "q.yaml", "--min-probability", "topics=1"]
    assert run("batch", sheet, "-o", "out.jsonl", *flags).code == 0
    assert read_lines(tmp_path / "out.jsonl")[0]["review"] == ["topics.refund", "topics.app"]
    sheet.write_text("text,topics\na,refund; ap\n")
    with pytest.raises(InvalidRequest, match="line 2: the label 'ap' is not one of refund, app"):
        read_cases(sheet, questions=tmp_path / "q.yaml")
