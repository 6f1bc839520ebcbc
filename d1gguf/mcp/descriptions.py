"""The tools, as an assistant reads them. Inputs are flat, since some hosts follow no $ref."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mcp.types import Tool, ToolAnnotations
from pydantic import TypeAdapter

from ..request.reply import Reply
from ..request.schema import MAX_IMAGES, MAX_LEVELS, Question

_READS_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_STATE = {
    "description": "What to decide about: text, a JSON value, or null with images alone.",
    "anyOf": [{"type": kind} for kind in ("string", "object", "null")]
    + [{"type": "array", "items": {}}],
}
_QUESTIONS = {
    "type": "object",
    "description": (
        "Each question under an id of your choice, such as "
        '{"late": {"type": "noul", "instructions": "Is the parcel late?"}}.'
    ),
    "additionalProperties": {
        "type": "object",
        "required": ["type", "instructions"],
        "properties": {
            "type": {
                "enum": ["noul", "choice", "multi", "score"],
                "description": "Yes or no; one option; any options that apply; a level on a scale.",
            },
            "instructions": {"type": "string", "description": "The question."},
            "criteria": {
                "description": (
                    "For choice and multi, a list of labels or a map from label to description. "
                    f"For score, 2 to {MAX_LEVELS} levels, lowest first."
                ),
                "anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "object"}],
            },
        },
    },
}
_ANSWERS = (
    " A noul's answer is the probability of yes. A choice or a score gives each option's "
    "probability, and a multi gives a noul for each option."
)


def tools(questions: Mapping[str, Question] | None, folders: Sequence[Path]) -> list[Tool]:
    paths = f", or paths within {', '.join(map(str, folders))}" if folders else ""
    images = {
        "type": "array",
        "items": {"type": "string"},
        "maxItems": MAX_IMAGES,
        "description": f"Pictures, as data URLs or base64{paths}.",
    }
    found = [
        _asking(
            "decide",
            "Ask a local decision model typed questions about one state. It writes no text. "
            "Ask all questions about a state in one call.",
            {"state": _STATE, "questions": _QUESTIONS, "images": images},
        ),
        Tool(
            name="model_info",
            description="Which model answers, on what device, and its limits.",
            input_schema={"type": "object", "properties": {}},
            annotations=_READS_ONLY,
        ),
    ]
    if questions:
        listed = "; ".join(f"{name} ({q.instructions or q.type})" for name, q in questions.items())
        about = f"Ask a local decision model these questions about one state: {listed[:1500]}."
        found.append(_asking("ask_questions", about, {"state": _STATE, "images": images}))
    return found


def _asking(name: str, description: str, arguments: dict[str, Any]) -> Tool:
    required = [argument for argument in arguments if argument != "images"]
    return Tool(
        name=name,
        description=description + _ANSWERS,
        input_schema={"type": "object", "properties": arguments, "required": required},
        output_schema=TypeAdapter(Reply).json_schema(),
        annotations=_READS_ONLY,
    )
