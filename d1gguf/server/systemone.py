"""/v1/systemone: its request and reply, where they differ from the Python API's."""

from typing import Any

from ..errors import InvalidRequest
from ..request.document import read_request
from ..request.reply import Reply
from ..request.schema import Request
from ..request.values import fold_keys
from .dialect import Answered, Render, check_count

PATH = "/v1/systemone"


class ServerReply(Reply):
    model: str
    x_reused_tokens: int
    x_milliseconds: float


def parse(document: Any, parts: dict[str, bytes]) -> tuple[Request, Render]:
    questions = fold_keys(document).get("questions") if isinstance(document, dict) else None
    if isinstance(questions, dict):
        check_count(len(questions))
        for name, question in questions.items():  # the protocol has no default type
            if isinstance(question, dict) and "type" not in fold_keys(question):
                raise InvalidRequest("is required", ["questions", name, "type"])
    request = read_request(document, parts=parts)
    check_count(len(request.questions))  # a multi question is one for each option
    return request, _render


def _render(answered: Answered) -> ServerReply:
    return ServerReply(
        model=answered.model,
        **answered.reply,
        x_reused_tokens=answered.outcome.reused_tokens,
        x_milliseconds=answered.seconds * 1000,
    )
