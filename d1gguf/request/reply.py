"""What a request gets back."""

import json
from contextlib import suppress
from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict  # pydantic reads only these before 3.12

from .schema import Choice, Noul, Question, option_labels


class Answer(TypedDict):
    """A noul has `noul`. A choice has `choice`, and a score `score` and `legend`, with the rest."""

    type: Literal["noul", "choice", "score"]
    noul: NotRequired[float]
    choice: NotRequired[str]
    score: NotRequired[float]
    confidence: NotRequired[float]
    probabilities: NotRequired[dict[str, float]]
    legend: NotRequired[dict[str, str | dict[str, Any] | list[Any]]]
    x_fit: NotRequired[Literal["applied", "reworded"]]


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
