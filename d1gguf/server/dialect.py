"""What the server's two APIs share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..api import Outcome
from ..errors import InvalidRequest
from ..request.reply import Reply
from ..request.schema import Request

MAX_QUESTIONS = 1024


@dataclass(frozen=True)
class Answered:
    model: str
    reply: Reply
    outcome: Outcome
    seconds: float


Render = Callable[[Answered], Any]
Dialect = Callable[[Any, dict[str, bytes]], tuple[Request, Render]]
"""From a body's JSON and its other parts, to the request and the way to write its reply."""


def check_count(questions: int) -> None:
    if questions > MAX_QUESTIONS:
        raise InvalidRequest(f"{questions} asked; the limit is {MAX_QUESTIONS}", ["questions"])


def with_protocol_confidence(reply: Reply) -> Reply:
    """Liquid's `confidence` is the top probability; the protocol's is distance from a guess."""
    for answer in reply["answers"].values():
        if answer["type"] == "noul":
            continue
        probabilities = list(answer["probabilities"].values())
        count, top = len(probabilities), max(probabilities)
        if answer["type"] == "choice":
            confidence = (top - 1 / count) / (1 - 1 / count) if count > 1 else 1.0
        else:
            spread = sum(
                p * abs(level - probabilities.index(top)) for level, p in enumerate(probabilities)
            )
            confidence = 1 - spread * count / sum(abs(i - (count - 1) / 2) for i in range(count))
        answer["confidence"] = min(1.0, max(0.0, confidence))
    return reply
