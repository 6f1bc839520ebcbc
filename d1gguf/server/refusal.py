"""Errors in the shapes that the protocol's clients read."""

from fastapi.responses import JSONResponse
from typing_extensions import TypedDict

from ..errors import InvalidRequest, MemoryShort, RequestTooLarge

_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


class Cause(TypedDict):
    error_type: str
    message: str


class RefusalBody(TypedDict):
    detail: Cause


class Problem(TypedDict):
    loc: list[str | int]
    msg: str
    type: str


class InvalidBody(TypedDict):
    detail: list[Problem]


class Refusal(Exception):
    def __init__(self, status: int, kind: str, message: str) -> None:
        self.status, self.kind, self.message = status, kind, message

    def response(self) -> JSONResponse:
        body = RefusalBody(detail=Cause(error_type=self.kind, message=_encodable(self.message)))
        return JSONResponse(body, self.status, _HEADERS.get(self.status))


def too_large(message: str) -> Refusal:
    return Refusal(413, "request_too_large", message)


def invalid_response(error: InvalidRequest) -> JSONResponse:
    if isinstance(error, MemoryShort):
        return Refusal(503, "overloaded_error", str(error)).response()
    if isinstance(error, RequestTooLarge):
        return Refusal(400, "max_tokens_exceeded", str(error)).response()
    location = [part if isinstance(part, int) else _encodable(part) for part in error.location]
    problem = Problem(loc=["body", *location], msg=_encodable(error.reason), type="value_error")
    return JSONResponse(InvalidBody(detail=[problem]), 422)


def _encodable(text: str) -> str:
    return text[:500].encode(errors="backslashreplace").decode()
