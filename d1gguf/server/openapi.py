"""The endpoint's OpenAPI description, from the definitions that read and write its bodies."""

from typing import Any

from pydantic import TypeAdapter

from ..request.document import RequestDocument
from .refusal import InvalidBody, RefusalBody
from .wire import ServerReply

_EXAMPLE = {
    "state": "I was charged twice, please refund one of them.",
    "questions": {"refund": {"type": "noul", "instructions": "Is this a refund request?"}},
}
_MULTIPART = {
    "type": "object",
    "required": ["request"],
    "properties": {
        "request": {"type": "string", "description": "The JSON. Other parts are assets."}
    },
}
RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": ServerReply, "description": "The answers."},
    422: {"model": InvalidBody, "description": "Invalid."},
    "4XX": {"model": RefusalBody, "description": "Refused; see `error_type`."},
    503: {"model": RefusalBody, "description": "Memory is short, or the model's file changed."},
}


def describe_request(description: dict[str, Any], path: str) -> None:
    """Add the body, which FastAPI cannot infer since it is decompressed and read by hand."""
    schema = TypeAdapter(RequestDocument).json_schema(ref_template="#/components/schemas/{model}")
    for name, definition in schema.pop("$defs").items():
        required = dict.fromkeys(["type", *definition.get("required", ())])
        description["components"]["schemas"][name] = {**definition, "required": list(required)}
    description["paths"][path]["post"]["requestBody"] = {
        "required": True,
        "content": {
            "application/json": {"schema": schema, "example": _EXAMPLE},
            "multipart/form-data": {"schema": _MULTIPART},
        },
    }
