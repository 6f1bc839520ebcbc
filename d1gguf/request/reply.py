"""What a request gets back."""

from typing import Any, TypedDict

from .schema import Choice, Noul, Question, option_labels


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int


class Reply(TypedDict):
    answers: dict[str, dict[str, Any]]
    usage: Usage


def make_answer(question: Question, probabilities: list[float]) -> dict[str, Any]:
    if isinstance(question, Noul):
        return {"type": "noul", "noul": probabilities[0]}
    labels = option_labels(question)
    top = max(probabilities)
    spread = {"confidence": top, "probabilities": dict(zip(labels, probabilities, strict=True))}
    if isinstance(question, Choice):
        return {"type": "choice", "choice": labels[probabilities.index(top)], **spread}
    score = sum(level * probability for level, probability in enumerate(probabilities))
    legend = dict(zip(labels, map(str, question.criteria), strict=True))
    return {"type": "score", "score": score, **spread, "legend": legend}


def distribution(answer: dict[str, Any]) -> dict[str, float]:
    """An answer of any type as probabilities by option label."""
    if answer["type"] == "noul":
        return {"yes": answer["noul"], "no": 1 - answer["noul"]}
    return dict(answer["probabilities"])


def top_option(answer: dict[str, Any]) -> tuple[str, float]:
    return max(distribution(answer).items(), key=lambda option: option[1])
