"""The protocol's request and reply, where they differ from the Python API's."""

from typing import Any

from ..errors import InvalidRequest
from ..request.document import read_request
from ..request.reply import Reply
from ..request.schema import Request
from ..request.values import fold_keys

MAX_QUESTIONS = 1024


class ServerReply(Reply):
    model: str
    x_reused_tokens: int
    x_milliseconds: float


def parse(document: Any, parts: dict[str, bytes]) -> Request:
    questions = fold_keys(document).get("questions") if isinstance(document, dict) else None
    if isinstance(questions, dict):
        if (count := len(questions)) > MAX_QUESTIONS:
            raise InvalidRequest(f"{count} given; the limit is {MAX_QUESTIONS}", ["questions"])
        for name, question in questions.items():  # the protocol has no default type
            if isinstance(question, dict) and "type" not in fold_keys(question):
                raise InvalidRequest("is required", ["questions", name, "type"])
    return read_request(document, parts=parts)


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
