"""The body of /v1/decisions, as the `openai` package types it. Other fields are ignored."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictStr


@dataclass(frozen=True)
class TextPart:
    type: Literal["input_text", "output_text"]
    text: str


@dataclass(frozen=True)
class RefusalPart:
    type: Literal["refusal"]
    refusal: str


@dataclass(frozen=True)
class JsonPart:
    type: Literal["input_json"]
    data: Any


@dataclass(frozen=True)
class ImagePart:
    type: Literal["input_image"]
    image_url: str


def _as_parts(value: Any) -> Any:
    return [{"type": "input_text", "text": value}] if isinstance(value, str) else value


Part = TextPart | RefusalPart | JsonPart | ImagePart
_Parts = list[Annotated[Part, Field(discriminator="type")]]
Content = Annotated[_Parts, BeforeValidator(_as_parts, json_schema_input_type=str | _Parts)]


@dataclass(frozen=True)
class Message:
    role: Literal["user", "developer", "system", "assistant"]
    content: Content
    type: Literal["message"] = "message"


@dataclass(frozen=True)
class FunctionCall:
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class CustomToolCall:
    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    input: str


@dataclass(frozen=True)
class ToolOutput:
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Content


def _as_items(value: Any) -> Any:
    items = [{"role": "user", "content": value}] if isinstance(value, str) else value
    if not isinstance(items, list):
        raise ValueError("expected text or a list of messages; JSON goes in an input_json part")
    return [{"type": "message", **item} if isinstance(item, dict) else item for item in items]


Item = Message | FunctionCall | CustomToolCall | ToolOutput
_Items = Annotated[list[Annotated[Item, Field(discriminator="type")]], Field(min_length=1)]


@dataclass(frozen=True)
class PredicateQuestion:
    type: Literal["predicate"]
    instructions: Content
    name: str | None = None


@dataclass(frozen=True)
class ChoiceValue:
    value: StrictStr | StrictBool
    description: str | None = None


@dataclass(frozen=True)
class ChoiceQuestion:
    type: Literal["choice"]
    instructions: Content
    choices: list[ChoiceValue]
    name: str | None = None


@dataclass(frozen=True)
class ScoreLevel:
    label: str
    description: str | None = None


@dataclass(frozen=True)
class ScoreQuestion:
    type: Literal["score"]
    instructions: Content
    levels: list[ScoreLevel]
    name: str | None = None


Asked = PredicateQuestion | ChoiceQuestion | ScoreQuestion


@dataclass(frozen=True)
class DecisionRequest:
    input: Annotated[_Items, BeforeValidator(_as_items, json_schema_input_type=str | _Items)]
    questions: Annotated[list[Annotated[Asked, Field(discriminator="type")]], Field(min_length=1)]
