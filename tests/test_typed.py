import itertools
from collections.abc import Sequence
from enum import Enum, IntEnum
from typing import Annotated, Literal

import pandas
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel, Field, create_model
from typing_extensions import TypeAliasType

from d1gguf import Decision, InvalidRequest, Levels, Noul, Options, Reply, Score
from d1gguf.request.reply import make_answer
from d1gguf.typed import Form

from .helpers import QUESTIONS, REFUND, TEAMS


class Team(Enum):
    TECHNICAL = "technical"
    BILLING = "billing"


class Urgency(IntEnum):
    HIGH = 30
    LOW = 10
    MEDIUM = 20


class Ticket(BaseModel):
    refund: bool = Field(description="Is the customer asking for a refund?", alias="wantsRefund")
    team: Team = Field(description="Which team should handle this?")
    topic: Literal["shipping", "billing"] = Field(description="What is this about?")
    urgency: Urgency = Field(description="How urgent is this?")
    level: Annotated[int, Levels("low", "medium", "high")] = Field(description="Rate the urgency.")


def test_fields_become_questions_and_answers_become_values(demo):
    decision = demo.decide(REFUND + " This is urgent.", Ticket)
    assert decision.value == Ticket(
        wantsRefund=True, team=Team.BILLING, topic="billing", urgency=Urgency.HIGH, level=2
    )
    assert decision.probabilities["refund"][True] > 0.9
    assert list(decision.probabilities["urgency"]) == [Urgency.LOW, Urgency.MEDIUM, Urgency.HIGH]


def test_an_endless_input_is_read_lazily(demo):
    states = itertools.cycle([REFUND, "The app is frozen."])
    decisions = itertools.islice(demo.decide_iter(states, Ticket), 4)
    assert [decision.value.team for decision in decisions] == [Team.BILLING, Team.TECHNICAL] * 2


def test_pandas_mistakes_are_refused(demo):
    frame = pandas.DataFrame({"text": [REFUND, float("nan")]})
    with pytest.raises(InvalidRequest, match="one column"):
        demo.decide_iter(frame, Ticket)
    with pytest.raises(InvalidRequest, match=r"requests\.1\.state: is NaN"):
        list(demo.decide_iter(frame["text"], Ticket))


@pytest.mark.parametrize("kind", [str, int, str | None, list[str], dict[str, bool]])
def test_a_field_that_needs_generated_text_is_refused(demo, kind):
    with pytest.raises(InvalidRequest, match="summary: d1 cannot write"):
        demo.decide("x", create_model("Bad", summary=(kind, ...)))


class Parcel(BaseModel):
    late: bool
    note: str = "none yet"


class Case(BaseModel):
    teams: Annotated[list[Team], Options({Team.BILLING: "Money"})] = Field(description="Who?")
    team: Annotated[str, Options(TEAMS)] | None
    mood: Annotated[Literal["up"], Field(description="Glad")] | Literal["down"]
    paid: bool | None
    level: Annotated[int, Levels("low", "high")] | None
    urgency: Annotated[Urgency, Options(high="Now")]
    parcel: Parcel
    gift: Parcel | None = Field(description="A gift?")
    earlier: "Case | None" = None
    tags: list[str] = ["new"]


def test_lists_optionals_descriptions_and_nested_classes_are_asked():
    asked = Form(Case).questions
    assert asked["teams.billing"].instructions == "Who?\nDoes this option apply: Money?"
    assert asked["team"].criteria == {**TEAMS, "none_of_these": None}
    assert asked["mood"].criteria == {"up": "Glad", "down": None}
    assert list(asked["paid"].criteria) == ["yes", "no", "none_of_these"]
    assert asked["urgency"] == Score("Urgency?", ["low", "medium", "Now"])
    assert (asked["parcel.late"], asked["gift"]) == (Noul("About: Parcel\nLate?"), Noul("A gift?"))
    assert asked["gift.late"] == Noul("About: A gift?\nLate?")
    assert len(asked) == 10


@pytest.mark.parametrize("first", [True, False])
def test_their_answers_become_values(first):
    def answer(question):
        count = len(question.criteria or "no")
        return make_answer(
            question, [float(n == (0 if first else count - 1)) for n in range(count)]
        )

    form = Form(Case)
    decision = form.fill(
        {"answers": {k: answer(q) for k, q in form.questions.items()}, "usage": {}}
    )
    if first:
        chosen = {"teams": [*Team], "team": "billing", "mood": "up", "paid": True, "level": 0}
        chosen |= {"urgency": Urgency.LOW, "gift": Parcel(late=True)}
    else:
        chosen = {"teams": [], "mood": "down", "urgency": Urgency.HIGH}
        chosen |= dict.fromkeys(["team", "paid", "level", "gift"])
    assert decision.value == Case(**chosen, parcel=Parcel(late=first))
    assert decision.probabilities["teams"] == dict.fromkeys(Team, first)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (TypeAliasType("Alias", Literal["billing", "zq"]), "billing"),
        (Annotated[Team, Field(description="Which team?")] | None, Team.BILLING),
        (Sequence[Team], [*Team]),
        (tuple[Team, ...], (*Team,)),
        (set[Team], {*Team}),
    ],
)
def test_a_field_with_a_default_is_still_asked_however_its_type_is_spelled(kind, value):
    form = Form(create_model("Strict", __config__={"strict": True}, which_team=(kind, None)))
    assert all(q.instructions.startswith("Which team?") for q in form.questions.values())
    shares = {
        k: [float(o == "billing") for o in q.criteria or ["billing", ""]]
        for k, q in form.questions.items()
    }
    answers = {k: make_answer(q, shares[k]) for k, q in form.questions.items()}
    assert form.fill({"answers": answers, "usage": {}}).value.which_team == value


def test_a_marked_field_is_never_passed_over():
    with pytest.raises(InvalidRequest, match="level: d1 cannot write"):
        Form(create_model("Bad", ok=(bool, ...), level=(Annotated[float, Levels("a", "b")], 0)))


def test_a_description_for_no_option_is_refused():
    with pytest.raises(InvalidRequest, match="team: Options describes 'biling'"):
        Form(create_model("Bad", team=(Annotated[Team, Options(biling="Money")], ...)))


def test_replies_and_decisions_are_fastapi_return_types(demo):
    app = FastAPI()

    @app.get("/reply")
    async def reply() -> Reply:
        return await demo.asystem_one(REFUND, QUESTIONS)

    @app.get("/decision")
    async def decision() -> Decision[Case]:
        return await demo.adecide(REFUND, Case)

    client = TestClient(app)
    assert client.get("/reply").json()["answers"]["refund"].keys() == {"type", "noul"}
    found = client.get("/decision").json()
    assert found["value"]["team"] == "billing" and "billing" in found["probabilities"]["teams"]
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["NoulAnswer"]["properties"].keys() == {"type", "noul", "x_fit"}
