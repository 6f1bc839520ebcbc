import itertools
from enum import Enum, IntEnum
from typing import Annotated, Literal

import pandas
import pytest
from pydantic import BaseModel, Field, create_model

from d1gguf import InvalidRequest, Levels

from .helpers import REFUND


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


@pytest.mark.parametrize("kind", [str, int, bool | None, list[Team]])
def test_a_field_that_needs_generated_text_is_refused(demo, kind):
    with pytest.raises(InvalidRequest, match="summary: d1 cannot write"):
        demo.decide("x", create_model("Bad", summary=(kind, ...)))
