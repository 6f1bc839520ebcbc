"""The endpoint's OpenAPI description. Its body is read by hand, so FastAPI cannot infer one."""

from typing import Any

from pydantic import TypeAdapter

from ..request.schema import MAX_IMAGES, Choice, Noul, Score
from .wire import MAX_QUESTIONS


def _object(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": required, "properties": properties}


def _map(values: Any, **more: Any) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": values, **more}


def _json(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


_TEXT, _NUMBER, _COUNT = {"type": "string"}, {"type": "number"}, {"type": "integer"}
_PICTURES = {
    "type": "array",
    "maxItems": MAX_IMAGES,
    "items": {**_TEXT, "description": "A data URL, or bare base64."},
}
_QUESTIONS = [
    {**TypeAdapter(kind).json_schema(), "required": ["type"], "additionalProperties": True}
    for kind in (Noul, Choice, Score)
]
_REQUEST = _object(
    ["state", "questions"],
    model={**_TEXT, "description": "Ignored: the server has one model."},
    state={"description": "Text, any JSON value, or null for pictures alone."},
    questions=_map({"oneOf": _QUESTIONS}, minProperties=1, maxProperties=MAX_QUESTIONS),
    images=_PICTURES,
    files=_PICTURES,
    assets=_map(_object(["type"], type={"const": "image"}, part=_TEXT, data_base64=_TEXT)),
)
_ANSWER = _object(
    ["type"],
    type={"enum": ["noul", "choice", "score"]},
    choice=_TEXT,
    probabilities=_map(_NUMBER),
    legend=_map(_TEXT),
    **dict.fromkeys(["noul", "score", "confidence"], _NUMBER),
)
_REPLY = _object(
    ["model", "answers", "usage"],
    model=_TEXT,
    answers=_map(_ANSWER),
    usage=_object(["input_tokens", "output_tokens"], input_tokens=_COUNT, output_tokens=_COUNT),
    x_reused_tokens=_COUNT,
    x_milliseconds=_NUMBER,
)
_PROBLEM = _object(["loc", "msg", "type"], loc={"type": "array"}, msg=_TEXT, type=_TEXT)
_REFUSAL = _object(["error_type", "message"], error_type=_TEXT, message=_TEXT)
_EXAMPLE = {
    "state": "I was charged twice, please refund one of them.",
    "questions": {"refund": {"type": "noul", "instructions": "Is this a refund request?"}},
}

SYSTEM_ONE = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": _REQUEST, "example": _EXAMPLE},
            "multipart/form-data": {"schema": _object(["request"], request=_TEXT)},
        },
    },
    "responses": {
        "200": _json("The answers.", _REPLY),
        "422": _json("Invalid.", _object(["detail"], detail={"type": "array", "items": _PROBLEM})),
        "4XX": _json("Refused; see `error_type`.", _object(["detail"], detail=_REFUSAL)),
    },
}
