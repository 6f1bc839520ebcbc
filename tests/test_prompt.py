import json
from string import ascii_uppercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from d1gguf import Choice, InvalidRequest, Noul, RequestTooLarge, Score
from d1gguf.request import prompt
from d1gguf.request.document import parse_request

from .helpers import Q


def short_tokens(text):
    return hash(text) if text.isascii() and len(text) <= 2 + text.isalpha() else None


def body(question):
    return prompt.render_body(parse_request("", {"q": question}).questions["q"], short_tokens)


def test_recorded_prompts_render_byte_for_byte(shared):
    ids = json.loads((shared / "token-ids.json").read_text())["single_token"]
    cases = json.loads((shared / "recorded-outputs.json").read_text("utf-8"))["cases"]
    assert len(cases) == 14
    for case in cases:
        request = parse_request(case["state"], case["questions"])
        for name, row in case["rows"].items():
            rendered = prompt.render_body(request.questions[name], ids.get)
            whole = prompt.whole_prompt(request.state, rendered, len(case["images"]))
            assert whole == row["prompt"]
            assert [list(forms.values()) for forms in rendered.forms] == row["groups"]


@pytest.mark.parametrize(
    ("state", "shown"),
    [("", ""), (0, "0"), (False, "false"), ({}, "{}"), ({"é": [1]}, '{\n  "é": [\n    1\n  ]\n}')],
)
def test_falsy_values_are_states(state, shown):
    assert prompt.whole_prompt(parse_request(state, {"q": Q}).state, body(Q)) == (
        f"<|startoftext|><|im_start|>user\n{shown}\n\n\nQUESTION:\nIs the parcel late?\n\n"
        "Reply with yes or no only.<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        (Noul("A?", {"true": "t"}), "A?\nYes: t\nNo: None\n\nReply with yes or no only."),
        (Noul(None, {False: ["f"]}), "\nYes: None\nNo: ['f']\n\nReply with yes or no only."),
        (
            {"instructions": {"a": 1}, "criteria": {"x_y": "", "z_z": "u_v"}},
            "{'a': 1}\n\nOptions:\nA x y\nB u_v\n\nReply with the option code only.",
        ),
        (Choice("?", ["y", "n"]), "?\n\nOptions:\ny y\nn n\n\nReply with the option code only."),
        (Score("?", ["a", 7]), "?\n\n0 a\n1 7\n\nReply with a single digit 0-1 only."),
    ],
)
def test_bodies(question, expected):
    assert body(question).text == expected


def test_option_codes():
    def codes(labels):
        return prompt.option_codes(list(labels), short_tokens)

    assert codes(["x", " x", "é", "A"]) == ["x", "A", "B", "C"]
    assert codes(f"o{i}" for i in range(26)) == list(ascii_uppercase)
    assert codes(f"o{i}" for i in range(102))[98:] == ["98", "99", "A", "B"]
    with pytest.raises(InvalidRequest, match="codes for only"):
        codes(f"o{i}" for i in range(900))


@given(st.lists(st.text(max_size=2), min_size=1, max_size=200, unique=True))
def test_codes_are_distinct_single_tokens(labels):
    tokens = [short_tokens(code) for code in prompt.option_codes(labels, short_tokens)]
    assert None not in tokens
    assert len(set(tokens)) == len(labels)


AWKWARD = st.text(" \n\r\ta1.'é\0", max_size=8)


@given(st.none() | AWKWARD, st.lists(AWKWARD.filter(bool), min_size=1, max_size=3))
def test_trunk_and_branch_are_the_ids_of_the_whole_prompt(demo, state, instructions):
    questions = {str(i): Noul(text) for i, text in enumerate(instructions)}
    job = demo.prepare(parse_request(state, questions))
    for asked, branch in zip(job.asked, job.branches, strict=True):
        whole = prompt.whole_prompt(state, asked.body)
        assert job.trunk + branch == demo.tokenize(whole, control=True)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("state", "questions", "message"),
    [
        ("s", {}, "questions: expected a map"),
        ("s", [Q], "questions: expected a map"),
        ("s", {1: Q}, "not a non-empty string"),
        ("s", {"q": "Late?"}, "questions.q: expected an object"),
        ("s", {"q": {"type": "box"}}, "'box' is not noul, choice, score or multi"),
        ("s", {"q": {"type": "noul"}}, "needs instructions or criteria"),
        ("s", {"q": {**Q, "critera": {}}}, "critera: unknown field"),
        ("s", {"q": Noul("?", {"maybe": "x"})}, "criteria.maybe"),
        ("s", {"q": Choice("?")}, "at least 1"),
        ("s", {"q": Choice("?", ["a", "a"])}, "'a' is given twice"),
        ("s", {"q": Score("?", {"0": "a", "1": "b"})}, "questions.q.criteria"),
        ("s", {"q": Score("?", ["low", None])}, "a level is null"),
        ("s", {"q": Noul(10**5000)}, "too many digits"),
        ({"n": [10**5000]}, {"q": Q}, "too many digits"),
        ("s", {"q": Score("?", "ab")}, "questions.q.criteria"),
        ("s", {"q": Score("?", list(range(11)))}, "at most 10"),
        ("\ud800", {"q": Q}, "unpaired surrogate"),
        (object(), {"q": Q}, "state: not text or JSON"),
        (nested(65), {"q": Q}, "nested more than 64"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else "",
)
def test_bad_requests_name_their_cause(state, questions, message):
    with pytest.raises(InvalidRequest, match=message):
        parse_request(state, questions)


def test_a_state_that_multiplies_itself_is_refused():
    state = []
    for _ in range(60):
        state = [state, state]
    with pytest.raises(RequestTooLarge):
        parse_request(state, {"q": Q})
