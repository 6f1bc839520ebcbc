"""What a request gets back."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import Never, NotRequired, TypedDict  # pydantic needs these before 3.12

from .schema import Choice, Noul, Question, option_labels

# Each kind of answer declares the others' keys as absent. A caller who knows what was asked can
# then write reply["answers"]["team"]["choice"], and get a str, with no narrowing.
if TYPE_CHECKING:
    _Absent = Never
else:
    _Absent = SkipJsonSchema[None]


class _AnyAnswer(TypedDict):
    x_fit: NotRequired[Literal["applied", "reworded"]]


class NoulAnswer(_AnyAnswer):
    type: Literal["noul"]
    noul: float
    choice: NotRequired[_Absent]
    score: NotRequired[_Absent]
    confidence: NotRequired[_Absent]
    probabilities: NotRequired[_Absent]
    legend: NotRequired[_Absent]


class ChoiceAnswer(_AnyAnswer):
    type: Literal["choice"]
    choice: str
    confidence: float
    probabilities: dict[str, float]
    noul: NotRequired[_Absent]
    score: NotRequired[_Absent]
    legend: NotRequired[_Absent]


class ScoreAnswer(_AnyAnswer):
    type: Literal["score"]
    score: float
    confidence: float
    probabilities: dict[str, float]
    legend: dict[str, str | dict[str, Any] | list[Any]]
    noul: NotRequired[_Absent]
    choice: NotRequired[_Absent]


Answer = Annotated[NoulAnswer | ChoiceAnswer | ScoreAnswer, Field(discriminator="type")]


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int


class Reply(TypedDict):
    answers: dict[str, Answer]
    usage: Usage


def make_answer(question: Question, probabilities: list[float]) -> Answer:
    if isinstance(question, Noul):
        return {"type": "noul", "noul": probabilities[0]}
    labels = option_labels(question)
    top, shares = max(probabilities), dict(zip(labels, probabilities, strict=True))
    if isinstance(question, Choice):
        choice = labels[probabilities.index(top)]
        return {"type": "choice", "choice": choice, "confidence": top, "probabilities": shares}
    return {
        "type": "score",
        "score": sum(level * probability for level, probability in enumerate(probabilities)),
        "confidence": top,
        "probabilities": shares,
        "legend": dict(zip(labels, map(_as_sent, question.criteria), strict=True)),
    }


def _as_sent(level: Any) -> Any:
    """Clients expect a JSON object or list back as it was, and any other level as text."""
    with suppress(TypeError, ValueError):
        if isinstance(level, dict | list):
            return json.loads(json.dumps(level, allow_nan=False))
    return str(level)


def distribution(answer: Answer) -> dict[str, float]:
    """An answer of any type as probabilities by option label."""
    if answer["type"] == "noul":
        return {"yes": answer["noul"], "no": 1 - answer["noul"]}
    return dict(answer["probabilities"])


def top_option(answer: Answer) -> tuple[str, float]:
    return max(distribution(answer).items(), key=lambda option: option[1])
