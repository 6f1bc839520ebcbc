"""/v1/decisions, through the openai package."""

import openai
import pytest
from openai.types import Decision

from .helpers import KEY, QUESTIONS, REFUND, TEAMS, as_base64, encoded, noise, text

LEVELS = QUESTIONS["urgency"]["criteria"]
ASKED = [
    {"type": "predicate", "instructions": QUESTIONS["refund"]["instructions"], "name": "same"},
    {
        "type": "choice",
        "name": "same",
        "instructions": [{"type": "input_text", "text": QUESTIONS["team"]["instructions"]}],
        "choices": [{"value": team, "description": about} for team, about in TEAMS.items()],
    },
    {
        "type": "score",
        "instructions": QUESTIONS["urgency"]["instructions"],
        "levels": [{"label": level} for level in LEVELS],
    },
]
PICTURES = [encoded(noise((64, 64), seed)) for seed in (0, 1)]
FIRST, SECOND = (
    {"type": "input_image", "image_url": f"data:image/png;base64,{as_base64(picture)}"}
    for picture in PICTURES
)
WORDS = {"type": "input_text", "text": REFUND}
CALL = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}


def user(*parts):
    return {"role": "user", "content": list(parts)}


@pytest.fixture
def create(keyed_server):
    def call(given, questions=ASKED, key=KEY):
        with openai.OpenAI(api_key=key, base_url=f"{keyed_server.url}/v1", max_retries=0) as client:
            raw = client.decisions.with_raw_response.create(
                model="any", input=given, questions=questions
            )
        assert raw.request_id
        return Decision.model_validate_json(raw.text, strict=True)

    return call


@pytest.mark.parametrize(
    ("given", "state", "pictures"),
    [
        (REFUND, REFUND, 0),
        ([user({"type": "input_json", "data": {"late": True}})], {"late": True}, 0),
        ([user(FIRST)], None, 1),
        ([user(FIRST, WORDS)], REFUND, 1),
        ([user(FIRST, WORDS, SECOND)], f"[picture 1]\n{REFUND}\n[picture 2]", 2),
        (
            [
                {"role": "system", "content": "Be kind."},
                CALL,
                {"type": "function_call_output", "call_id": "c", "output": [FIRST]},
                {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
            ],
            [
                {"role": "system", "content": "Be kind."},
                CALL,
                {"type": "function_call_output", "call_id": "c", "output": "[picture 1]"},
                {"role": "assistant", "content": "No."},
            ],
            1,
        ),
    ],
    ids=["text", "json", "picture", "both", "interleaved", "transcript"],
)
def test_answers_are_those_of_systemone(create, exact, given, state, pictures):
    decision, reply = create(given), exact.system_one(state, QUESTIONS, PICTURES[:pictures])
    (refund, team, urgency), expected = decision.answers, reply["answers"]
    assert [answer.name for answer in decision.answers] == ["same", "same", None]
    assert refund.probability == pytest.approx(expected["refund"]["noul"], abs=1e-4)
    shares = {option.value: option.probability for option in team.probabilities}
    assert shares == pytest.approx(expected["team"]["probabilities"], abs=1e-4)
    assert team.choice == expected["team"]["choice"]
    assert urgency.score == pytest.approx(expected["urgency"]["score"], abs=1e-3)
    assert [(level.value, level.label) for level in urgency.probabilities] == [*enumerate(LEVELS)]
    assert decision.usage.total_tokens == reply["usage"]["input_tokens"]


def test_a_boolean_and_its_text_are_two_choices(create):
    choices = [
        {"value": "true", "description": TEAMS["technical"]},
        {"value": True, "description": TEAMS["billing"]},
    ]
    [answer] = create(REFUND, [{**ASKED[1], "choices": choices}]).answers
    assert answer.choice is True and [p.value for p in answer.probabilities] == ["true", True]


def test_usage_counts_what_the_cache_took_and_gave(create):
    first, second = (create(text(500, 77)).usage.input_tokens_details for _ in range(2))
    assert first.cached_tokens + first.cache_write_tokens == second.cached_tokens > 490
    assert first.cache_write_tokens > 450 and second.cache_write_tokens == 0


@pytest.mark.parametrize(
    ("given", "questions", "param", "cause"),
    [
        ([user({**FIRST, "image_url": "http://127.0.0.1/a.png"})], ASKED, "input", "no link"),
        ([user({"type": "input_audio"})], ASKED, "input[0].content[0]", "input_audio"),
        ([user({**FIRST, "image_url": "data:image/png;base64,AAAA"})], ASKED, "input", "be read"),
        ("x", [], "questions", "at least 1"),
        ("x", [{**ASKED[0], "instructions": [FIRST]}], "questions[0].instructions", "`input`"),
        ("x", [ASKED[0], {**ASKED[2], "levels": [{"label": "a"}]}], "questions[1].levels", "2"),
        ("x", [{**ASKED[1], "choices": [{"value": "a"}] * 2}], "questions[0].choices", "twice"),
        (" the" * 33_000, ASKED, None, "32,768"),
    ],
    ids=range(8),
)
def test_errors_are_in_openais_shape(create, given, questions, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refused:
        create(given, questions)
    assert (refused.value.param, refused.value.type) == (param, "invalid_request_error")


def test_a_wrong_key_is_openais_own_error(create):
    with pytest.raises(openai.AuthenticationError) as refused:
        create("x", key="wrong")
    assert refused.value.code == "invalid_api_key"
