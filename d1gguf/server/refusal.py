"""Errors in the shapes that each API's clients read."""

from collections.abc import Sequence

from fastapi.responses import JSONResponse
from typing_extensions import TypedDict

from ..errors import InvalidRequest, MemoryShort, RequestTooLarge
from . import decisions

_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}
_OPENAI_NAMES = {
    "authentication_error": ("invalid_request_error", "invalid_api_key"),
    "max_tokens_exceeded": ("invalid_request_error", "context_length_exceeded"),
}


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


class OpenAiCause(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAiBody(TypedDict):
    error: OpenAiCause


class Refusal(Exception):
    def __init__(
        self, status: int, kind: str, message: str, location: Sequence[str | int] = ()
    ) -> None:
        self.status, self.kind, self.message = status, kind, _encodable(message)
        self.location = [part if isinstance(part, int) else _encodable(part) for part in location]

    def response(self, path: str) -> JSONResponse:
        status, headers = self.status, _HEADERS.get(self.status)
        if path == decisions.PATH:
            return JSONResponse(self._as_openai(), 400 if status == 422 else status, headers)
        if status == 422:
            problem = Problem(loc=["body", *self.location], msg=self.message, type="value_error")
            return JSONResponse(InvalidBody(detail=[problem]), status)
        cause = Cause(error_type=self.kind, message=self.message)
        return JSONResponse(RefusalBody(detail=cause), status, headers)

    def _as_openai(self) -> OpenAiBody:
        param = decisions.parameter(self.location)
        kind, code = _OPENAI_NAMES.get(self.kind, (self.kind, None))
        message = f"{param}: {self.message}" if param else self.message
        return {"error": {"message": message, "type": kind, "param": param or None, "code": code}}


def too_large(message: str) -> Refusal:
    return Refusal(413, "request_too_large", message)


def invalid(error: InvalidRequest) -> Refusal:
    if isinstance(error, MemoryShort):
        return Refusal(503, "overloaded_error", str(error))
    if isinstance(error, RequestTooLarge):
        return Refusal(400, "max_tokens_exceeded", str(error))
    return Refusal(422, "invalid_request_error", error.reason, error.location)


def _encodable(text: str) -> str:
    return text[:500].encode(errors="backslashreplace").decode()
