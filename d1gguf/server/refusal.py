"""Errors in the shapes that the protocol's clients read."""

from fastapi.responses import JSONResponse

from ..errors import InvalidRequest, RequestTooLarge


class Refusal(Exception):
    def __init__(self, status: int, kind: str, message: str) -> None:
        self.status, self.kind, self.message = status, kind, message

    def response(self) -> JSONResponse:
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(self.status)
        detail = {"error_type": self.kind, "message": self.message}
        return JSONResponse({"detail": detail}, self.status, headers)


def too_large(message: str) -> Refusal:
    return Refusal(413, "request_too_large", message)


def invalid_response(error: InvalidRequest) -> JSONResponse:
    if isinstance(error, RequestTooLarge):
        return Refusal(400, "max_tokens_exceeded", _encodable(str(error))).response()
    location = [_encodable(part) if isinstance(part, str) else part for part in error.location]
    problem = {"loc": ["body", *location], "msg": _encodable(error.reason), "type": "value_error"}
    return JSONResponse({"detail": [problem]}, 422)


def _encodable(text: str) -> str:
    return text[:500].encode(errors="backslashreplace").decode()
