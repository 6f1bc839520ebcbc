"""The one reader of requests: for files, HTTP bodies, batch rows, cases and the Python API."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SkipValidation, TypeAdapter, WithJsonSchema

from ..errors import InvalidRequest
from .attachments import decode_picture, is_media, lift_pictures, refuse_media
from .objects import as_json_value
from .pictures import SUFFIXES, held_picture
from .placeholders import Placeholders
from .questions import parse_questions
from .schema import MAX_IMAGES, Multi, Question, Request
from .values import MAX_DOCUMENT_CHARACTERS, Location, check_content, fold_keys, texts_in, validated


def _listed(pictures: Any) -> Any:
    if pictures is None or (isinstance(pictures, str) and not pictures):
        return []
    return pictures if isinstance(pictures, list | tuple) else [pictures]


_Picture = Annotated[Any, WithJsonSchema({"type": "string", "description": "Data URL or base64."})]
_AssetName = Annotated[str, Field(min_length=1, max_length=256)]
_Pictures = Annotated[list[_Picture], Field(max_length=MAX_IMAGES), BeforeValidator(_listed)]


@dataclass(frozen=True)
class Asset:
    """A picture whose name stands in the text. Its bytes are here, or in a multipart body."""

    type: Literal["image"]
    part: str | None = None
    data_base64: str | None = None


@dataclass(frozen=True)
class RequestDocument:
    """A state, questions about it, and any pictures. Other fields are ignored."""

    state: Annotated[Any, Field(description="Text, any JSON value, or null for none.")]
    questions: SkipValidation[dict[str, Question | Multi]]
    images: _Pictures = field(default_factory=list)
    files: _Pictures = field(default_factory=list)
    assets: Annotated[dict[_AssetName, Asset], Field(max_length=MAX_IMAGES)] | None = None


_DOCUMENT = TypeAdapter(RequestDocument)
FIELDS = frozenset(RequestDocument.__dataclass_fields__)
PICTURE_FIELDS = ("images", "files", "assets")


def read_request(
    document: Any,
    *,
    folder: Path | None = None,
    parts: Mapping[str, bytes] | None = None,
    questions: Any = None,
) -> Request:
    """The request that a parsed document makes.

    Pictures may be paths from `folder`; with no folder, no path is ever opened. `parts` are the
    other parts of a multipart body. `questions` are asked if the document has none.
    """
    if not isinstance(document, Mapping):
        raise InvalidRequest("expected an object with `state` and `questions`")
    fields = fold_keys(document)
    refuse_media({name: value for name, value in fields.items() if name not in FIELDS}, [])
    if not (fields.get("assets") or _listed(fields.get("images")) or _listed(fields.get("files"))):
        if "state" not in fields:
            raise InvalidRequest("is missing; write null if there is none", ["state"])
        _refuse_named_pictures(fields)
    asked = questions if fields.get("questions") is None else fields["questions"]
    given = validated(_DOCUMENT, {"state": None, **fields, "questions": asked})
    state, assets = given.state, _asset_bytes(given.assets or {}, parts or {})
    images: list[Any] = []
    if assets:
        state, asked = _json_state(state), parse_questions(asked)
        placeholders = Placeholders(assets, state, asked)
        state, asked = placeholders.state(state), placeholders.questions(asked)
        images = [assets[name] for name in placeholders.in_order]
    for name, listed in (("images", given.images), ("files", given.files)):
        images += [picture_source(item, folder, [name, i]) for i, item in enumerate(listed)]
    return parse_request(state, asked, images)


def parse_request(state: Any, questions: Any, images: Any = None) -> Request:
    """The request that these values make. `images` are anything that `pictures` can open."""
    listed = [
        (decode_picture if _is_encoded(item) else held_picture)(item, ["images", index])
        for index, item in enumerate(_listed(images))
    ]
    state, lifted = lift_pictures(_json_state(state), len(listed))
    if (count := len(listed) + len(lifted)) > MAX_IMAGES:
        raise InvalidRequest(f"{count} pictures; the limit is {MAX_IMAGES}", ["images"])
    return Request(state_text(state), parse_questions(questions), (*listed, *lifted))


def _json_state(state: Any) -> Any:
    if not isinstance(state, str):
        check_content(state, ["state"], MAX_DOCUMENT_CHARACTERS)
        state = as_json_value(state)
    check_content(state, ["state"], MAX_DOCUMENT_CHARACTERS)  # an object may hold any amount
    return state


def state_text(state: Any) -> str | None:
    check_content(state, ["state"])
    if state is None or isinstance(state, str):
        return state
    if isinstance(state, float) and math.isnan(state):
        raise InvalidRequest("is NaN, as an empty cell is; pass None for no state", ["state"])
    return json.dumps(state, ensure_ascii=False, indent=2)


def picture_source(item: Any, folder: Path | None, where: Location) -> bytes | Path:
    if isinstance(item, bytes):
        return item
    if folder is None or _is_encoded(item):
        return decode_picture(item, where)
    if not isinstance(item, str | os.PathLike):
        raise InvalidRequest("expected a path, a data URL or base64", where)
    return folder / item


def _is_encoded(item: Any) -> bool:
    """Bare base64 of any kind is too long for a file's name, and has no extension."""
    if not isinstance(item, str):
        return False
    return item.startswith("data:") or is_media(item) or (len(item) > 255 and "." not in item)


def _refuse_named_pictures(fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        suspect = any(word in name for word in ("file", "image", "picture", "photo", "attachment"))
        if suspect and any(text.lower().endswith(SUFFIXES) for text in texts_in(value)):
            raise InvalidRequest("pictures go in a list named `images`", [name])


def _asset_bytes(assets: Mapping[str, Asset], parts: Mapping[str, bytes]) -> dict[str, bytes]:
    if unused := parts.keys() - {asset.part for asset in assets.values()}:
        raise InvalidRequest(f"no asset names the part {min(unused)!r}", ["assets"])
    found = {}
    for name, asset in assets.items():
        if asset.part is None:
            found[name] = decode_picture(asset.data_base64, ["assets", name, "data_base64"])
        elif asset.part in parts:
            found[name] = parts[asset.part]
        else:
            raise InvalidRequest("the body has no such part", ["assets", name, "part"])
    return found
