"""The endpoints' OpenAPI description, from the definitions that read and write their bodies."""

from typing import Any

from pydantic import TypeAdapter

from ..request.document import RequestDocument
from . import decisions, systemone
from .decisions_schema import DecisionRequest
from .refusal import InvalidBody, OpenAiBody, RefusalBody

_EXAMPLE = {
    "state": "I was charged twice, please refund one of them.",
    "questions": {"refund": {"type": "noul", "instructions": "Is this a refund request?"}},
}
_OPENAI_EXAMPLE = {
    "input": _EXAMPLE["state"],
    "questions": [{"type": "predicate", "instructions": "Is this a refund request?"}],
}
_MULTIPART = {
    "type": "object",
    "required": ["request"],
    "properties": {
        "request": {"type": "string", "description": "The JSON. Other parts are assets."}
    },
}
RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": systemone.ServerReply, "description": "The answers."},
    422: {"model": InvalidBody, "description": "Invalid."},
    "4XX": {"model": RefusalBody, "description": "Refused; see `error_type`."},
    503: {"model": RefusalBody, "description": "Memory is short, or the model's file changed."},
}
OPENAI_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": dict[str, Any], "description": "A `Decision`, as the openai package types it."},
    "default": {"model": OpenAiBody, "description": "Refused."},
}


def describe_requests(description: dict[str, Any]) -> None:
    """Add the bodies, which FastAPI cannot infer since they are decompressed and read by hand."""

    def as_json(body: type, example: Any) -> dict[str, Any]:
        schema = TypeAdapter(body).json_schema(ref_template="#/components/schemas/{model}")
        for name, definition in schema.pop("$defs").items():
            tag = ["type"] * ("type" in definition["properties"])
            required = dict.fromkeys([*tag, *definition.get("required", ())])
            description["components"]["schemas"][name] = {**definition, "required": list(required)}
        return {"application/json": {"schema": schema, "example": example}}

    multipart = {"multipart/form-data": {"schema": _MULTIPART}}
    for path, content in (
        (systemone.PATH, as_json(RequestDocument, _EXAMPLE) | multipart),
        (decisions.PATH, as_json(DecisionRequest, _OPENAI_EXAMPLE)),
    ):
        description["paths"][path]["post"]["requestBody"] = {"required": True, "content": content}
