"""/v1/decisions, OpenAI's API: its body as a request document, and a reply in its shape."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from ..errors import InvalidRequest
from ..request.attachments import mention, refuse_media
from ..request.document import read_request
from ..request.reply import Answer
from ..request.schema import Request
from ..request.values import MAX_DOCUMENT_CHARACTERS, check_content, validated
from . import decisions_schema as schema
from .dialect import Answered, Render, check_count

PATH = "/v1/decisions"
_BODY = TypeAdapter(schema.DecisionRequest)
_TAGS = {"message", "predicate", "choice", "score", "input_text", "input_image", "input_json"}


def parse(document: Any, parts: dict[str, bytes]) -> tuple[Request, Render]:
    if parts or not isinstance(document, dict):
        raise InvalidRequest("expected a JSON object with `input` and `questions`")
    check_content(document, (), MAX_DOCUMENT_CHARACTERS)
    refuse_media(
        {k: v for k, v in document.items() if k not in ("input", "questions")}, (), "`input`"
    )
    try:
        body = validated(_BODY, document)
        check_count(len(body.questions))
        state, images = _state(body.input)
        questions = {str(n): _question(n, asked) for n, asked in enumerate(body.questions)}
        request = read_request({"state": state, "questions": questions, "images": images})
    except InvalidRequest as error:
        raise type(error)(error.reason, _as_the_client_names_it(error.location, document)) from None
    return request, partial(_render, body.questions)


def _as_the_client_names_it(location: Sequence[str | int], document: Any) -> list[str | int]:
    named = [int(part) if str(part).isdigit() else part for part in location if part not in _TAGS]
    if "criteria" in named:
        is_score = document["questions"][named[1]]["type"] == "score"
        return [*named[:2], "levels" if is_score else "choices"]
    return named


def parameter(location: Sequence[str | int]) -> str:
    """As OpenAI names a field. The state and its pictures all came from `input`."""
    if location and location[0] in ("state", "images"):
        return "input"
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)[1:]


def _state(items: Sequence[schema.Item]) -> tuple[Any, list[str]]:
    """One user message is read as its content alone, and anything more as a transcript."""
    images: list[str] = []

    def content(parts: Sequence[schema.Part], marked: bool = True) -> Any:
        values = []
        for part in parts:
            if isinstance(part, schema.ImagePart):
                images.append(part.image_url)
                values += [mention(len(images))] * marked
            else:
                values.append(_value(part))
        return _joined(values)

    first = items[0]
    if len(items) == 1 and isinstance(first, schema.Message) and first.role == "user":
        count = sum(isinstance(part, schema.ImagePart) for part in first.content)
        return content(first.content, marked=1 < count < len(first.content)), images
    transcript = []
    for item in items:
        if isinstance(item, schema.Message):
            transcript.append({"role": item.role, "content": content(item.content)})
        elif isinstance(item, schema.ToolOutput):
            transcript.append({**vars(item), "output": content(item.output)})
        else:
            transcript.append(vars(item))
    return transcript, images


def _value(part: schema.TextPart | schema.RefusalPart | schema.JsonPart) -> Any:
    if isinstance(part, schema.JsonPart):
        return part.data
    return part.text if isinstance(part, schema.TextPart) else part.refusal


def _joined(values: list[Any]) -> Any:
    if len(values) > 1:
        return "\n".join(map(_as_text, values))
    return values[0] if values else None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _question(index: int, asked: schema.Asked) -> dict[str, Any]:
    texts = [_as_text(_value(p)) for p in asked.instructions if not isinstance(p, schema.ImagePart)]
    if len(texts) < len(asked.instructions):
        reason = "d1 sees pictures in `input` only, where every question shares them"
        raise InvalidRequest(reason, ["questions", index, "instructions"])
    question = {"type": asked.type, "instructions": "\n".join(texts)}
    if isinstance(asked, schema.PredicateQuestion):
        return {**question, "type": "noul"}
    if isinstance(asked, schema.ScoreQuestion):
        levels = [
            ": ".join(filter(None, [level.label, level.description])) for level in asked.levels
        ]
        return {**question, "criteria": levels}
    labels = [_as_text(choice.value) for choice in asked.choices]
    if len(set(labels)) < len(labels):  # true and "true" are two choices
        labels = [json.dumps(choice.value, ensure_ascii=False) for choice in asked.choices]
    if len(set(labels)) < len(labels):
        raise InvalidRequest("a value is given twice", ["questions", index, "choices"])
    descriptions = (choice.description for choice in asked.choices)
    return {**question, "criteria": dict(zip(labels, descriptions, strict=True))}


def _render(questions: Sequence[schema.Asked], answered: Answered) -> dict[str, Any]:
    tokens, outcome = answered.reply["usage"]["input_tokens"], answered.outcome
    cache = {"cached_tokens": outcome.reused_tokens, "cache_write_tokens": outcome.saved_tokens}
    return {
        "model": answered.model,
        "answers": list(map(_answer, questions, answered.reply["answers"].values())),
        "usage": {
            "input_tokens": tokens,
            "input_tokens_details": cache,
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens,
        },
    }


def _answer(asked: schema.Asked, answer: Answer) -> dict[str, Any]:
    found: dict[str, Any] = {"type": asked.type, "name": asked.name}
    if isinstance(asked, schema.PredicateQuestion):
        return {**found, "probability": answer["noul"]}
    options: list[dict[str, Any]]
    if isinstance(asked, schema.ScoreQuestion):
        options = [{"value": n, "label": level.label} for n, level in enumerate(asked.levels)]
        found["score"] = answer["score"]
    else:
        options = [{"value": choice.value} for choice in asked.choices]
        found["choice"] = options[list(answer["probabilities"]).index(answer["choice"])]["value"]
    for option, share in zip(options, answer["probabilities"].values(), strict=True):
        option["probability"] = share
    return {**found, "confidence": answer["confidence"], "probabilities": options}
