"""The protocol's request and reply, where they differ from the Python API's."""

import re
from typing import Any

from ..errors import InvalidRequest
from ..files.text import decode_base64, refuse_stray_pictures
from ..request.reply import Reply
from ..request.schema import MAX_IMAGES, Request, check_content, parse_request

MAX_QUESTIONS = 1024
_QUESTION_FIELDS = ("type", "instructions", "criteria")
_GENERATED_PLACEHOLDER = re.compile(r"<image:[0-9a-f]{32}>")


def parse(document: Any, parts: dict[str, bytes]) -> Request:
    if not isinstance(document, dict):
        raise InvalidRequest("expected a JSON object")
    if "state" not in document:
        raise InvalidRequest("is required; it may be null", ["state"])
    refuse_stray_pictures(document, known=["images", "files", "assets"])
    state, chat_images = _take_chat_images(document["state"])
    questions = _questions(document.get("questions"))
    check_content(state, ["state"])
    assets = _assets(document.get("assets") or {}, parts, repr([state, questions]))
    if assets:
        state, questions = _without_placeholders(state, questions, list(assets))
    images = list(assets.values())
    for field in ("images", "files"):
        listed = document.get(field) or []
        if not isinstance(listed, list):
            raise InvalidRequest("expected a list of pictures", [field])
        images += [decode_base64(text, [field, index]) for index, text in enumerate(listed)]
    return parse_request(state, questions, images + chat_images)


def _questions(questions: Any) -> Any:
    check_content(questions, ["questions"])
    if not isinstance(questions, dict):
        return questions
    if len(questions) > MAX_QUESTIONS:
        raise InvalidRequest(f"{len(questions)} given; the limit is {MAX_QUESTIONS}", ["questions"])
    for name, question in questions.items():
        if not isinstance(question, dict) or "type" not in question:
            raise InvalidRequest("is required", ["questions", name, "type"])
    # Other servers let clients keep fields of their own in a question.
    return {
        name: {field: question[field] for field in _QUESTION_FIELDS if field in question}
        for name, question in questions.items()
    }


def _take_chat_images(state: Any) -> tuple[Any, list[bytes]]:
    """Lift `image_url` parts out of a list of messages, bare or under `messages`."""
    messages = state.get("messages") if isinstance(state, dict) else state
    images = []
    for message in messages if isinstance(messages, list) else []:
        if isinstance(message, dict) and isinstance(message.get("content"), list):
            kept = []
            for part in message["content"]:
                kind = part.get("type") if isinstance(part, dict) else None
                if kind in ("input_audio", "video_url"):
                    raise InvalidRequest(f"d1 cannot read {kind} parts", ["state"])
                if kind == "image_url":
                    url = part.get("image_url")
                    url = url.get("url") if isinstance(url, dict) else url
                    images.append(decode_base64(url, ["state", "image_url"]))
                else:
                    kept.append(part)
            message["content"] = kept
    return state, images


def _assets(assets: Any, parts: dict[str, bytes], text: str) -> dict[str, bytes]:
    """Each asset's bytes by placeholder, in the order that `text` first mentions them."""
    if not isinstance(assets, dict) or len(assets) > MAX_IMAGES:
        raise InvalidRequest(f"expected a map of at most {MAX_IMAGES} pictures", ["assets"])
    found, unused = {}, set(parts)
    for name in sorted(assets, key=lambda name: text.find(name) % (len(text) + 1)):
        asset = assets[name]
        if not isinstance(asset, dict) or asset.get("type") != "image":
            raise InvalidRequest("expected an asset of type `image`", ["assets", name])
        if (part := asset.get("part")) is None:
            found[name] = decode_base64(asset.get("data_base64"), ["assets", name, "data_base64"])
        elif isinstance(part, str) and part in parts:
            found[name] = parts[part]
            unused.discard(part)
        else:
            raise InvalidRequest("the body has no such part", ["assets", name, "part"])
    if unused:
        raise InvalidRequest(f"no asset names the part {min(unused)!r}", ["assets"])
    return found


def _without_placeholders(state: Any, questions: Any, names: list[str]) -> tuple[Any, Any]:
    """Pictures precede the text. The SDK's random placeholders would only be noise in it."""
    numbers = {name: f"[picture {number}]" for number, name in enumerate(names, 1)}

    def rewrite(value: Any) -> Any:
        if isinstance(value, str):
            return _GENERATED_PLACEHOLDER.sub(lambda found: numbers.get(found[0], found[0]), value)
        if isinstance(value, dict):
            return {key: rewrite(item) for key, item in value.items()}
        return [rewrite(item) for item in value] if isinstance(value, list) else value

    only_pictures = state in names or (
        isinstance(state, list) and state and all(item in names for item in state)
    )
    return None if only_pictures else rewrite(state), rewrite(questions)


def with_protocol_confidence(reply: Reply) -> Reply:
    """Liquid's `confidence` is the top probability; the protocol's is distance from a guess."""
    for answer in reply["answers"].values():
        if answer["type"] == "noul":
            continue
        probabilities = list(answer["probabilities"].values())
        count, top = len(probabilities), max(probabilities)
        if answer["type"] == "choice":
            confidence = (top - 1 / count) / (1 - 1 / count) if count > 1 else 1.0
        else:
            spread = sum(
                p * abs(level - probabilities.index(top)) for level, p in enumerate(probabilities)
            )
            confidence = 1 - spread * count / sum(abs(i - (count - 1) / 2) for i in range(count))
        answer["confidence"] = min(1.0, max(0.0, confidence))
    return reply
