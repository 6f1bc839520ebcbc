"""Pictures that travel inside a document's text and JSON, where they must not be read as text."""

import re
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import InvalidRequest
from .values import Location

_PICTURE_NAMES = {"image", "picture", "photo", "asset", "image_url", "input_image"}
_OTHER_MEDIA_NAMES = {"audio", "video", "input_audio", "input_video", "audio_url", "video_url"}
# Outside a message, a record may well have "type": "image" and hold only a description.
_ALWAYS_PARTS = {name for name in _PICTURE_NAMES | _OTHER_MEDIA_NAMES if "_" in name}
_MESSAGE_PARTS = {"image", "audio", "video", "file", "input_file", "document"}
_MESSAGE_KEYS = ("content", "parts")

_DATA_URL = r"data:(?:(?:image|audio|video)/[\w.+-]{1,40}|application/pdf)[\w;=-]{0,80};base64,"
# How PNG, JPEG, GIF, RIFF (WebP, WAV), TIFF, BMP, AVIF or MP4, and PDF begin in base64.
_SIGNATURES = r"iVBORw0KGg|/9j/|R0lGOD|UklGR|SUkqA|TU0AK|Qk[\w+/]{5}AAAAA|AAAA\w{2}Z0eXB|JVBERi0"
_ALL_MEDIA = re.compile(
    rf"\s*(?:{_DATA_URL}|(?=[\w+/]{{48}})(?:{_SIGNATURES}))[A-Za-z0-9+/\r\n]+={{0,2}}\s?", re.A
)
# In prose, one that is shorter than any picture is only being talked about.
_MEDIA_IN_PROSE = re.compile(rf"{_DATA_URL}[A-Za-z0-9+/]{{88,}}={{0,2}}", re.A)
_WORD = r"(?![b-df-hj-np-tv-z]{4})(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12})\d{0,2}|\d{1,4}"
_WORDS = re.compile(rf"(?:(?:{_WORD})(?:[ ._-]|$))+")


def names_media(field: str) -> bool:
    return field.lower().removesuffix("s") in _PICTURE_NAMES | _OTHER_MEDIA_NAMES


def is_media(text: str) -> bool:
    """Whether all of the text is a file in base64, bare or as a data URL."""
    return bool(_ALL_MEDIA.fullmatch(text))


def decode_picture(text: Any, where: Location) -> bytes:
    """The bytes of a data URL or of bare base64."""
    try:
        header, _, data = text.strip().rpartition(";base64,")
        picture = b64decode("".join(data.split()), validate=True)
    except (AttributeError, TypeError, ValueError):
        raise InvalidRequest("expected a picture as base64 or a base64 data URL", where) from None
    if header.startswith(("data:audio", "data:video", "data:application/pdf")):
        raise InvalidRequest(f"d1 reads text and pictures, not {header[5:45]}", where)
    return picture


def refuse_media(fields: Mapping[Any, Any], where: Location) -> None:
    """For fields that have no place for a picture: one there would never be seen."""
    for name, value in fields.items():
        named = names_media(str(name)) and value not in (None, "", [], {}, False)
        if named or any(is_media(t) or _MEDIA_IN_PROSE.search(t) for t in _texts(value)):
            reason = "d1 reads text and pictures only, and pictures go in a list named `images`"
            raise InvalidRequest(reason, [*where, name])


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, Mapping | list | tuple):
            pending += item.values() if isinstance(item, Mapping) else item


def lift_pictures(state: Any, earlier: int) -> tuple[Any, list[bytes]]:
    """The state without its pictures, and the pictures, which `earlier` others precede.

    A message's picture part leaves its list. Anywhere else, `[picture n]` takes its place.
    """
    pictures: list[bytes] = []

    def take(text: str) -> str:
        pictures.append(decode_picture(text, ["state"]))
        return _mention(earlier + len(pictures))

    def lifted(value: Any, key: Any = None) -> Any:
        if isinstance(value, str):
            return take(value) if is_media(value) else _MEDIA_IN_PROSE.sub(take_match, value)
        if isinstance(value, Mapping):
            if _is_media_part(value, key):
                return take(_part_data(value))
            return {name: lifted(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            items = ((item, lifted(item, key)) for item in value)
            return [after for before, after in items if not _is_media_part(before, key)]
        return value

    def take_match(found: re.Match[str]) -> str:
        return take(found[0])

    rest = lifted(state)
    if not pictures:
        return state, []
    return None if rest in (_mention(earlier + 1), []) else rest, pictures


def _is_media_part(value: Any, key: Any) -> bool:
    if not isinstance(value, Mapping) or not isinstance(kind := value.get("type"), str):
        return False
    if kind in _MESSAGE_PARTS:
        holders = ("source", "url", "data", "file", "file_id", "file_data", "image_url", kind)
        return key in _MESSAGE_KEYS and any(holder in value for holder in holders)
    return kind in _ALWAYS_PARTS and len(value) > 1


def _part_data(part: Mapping[str, Any]) -> str:
    if part["type"] in _OTHER_MEDIA_NAMES:
        raise InvalidRequest(f"d1 cannot read {part['type']} parts", ["state"])
    found = [text for text in _texts(part) if is_media(text) or text.startswith("data:")]
    if len(found) != 1:
        reason = f"a part of type {part['type']} must hold one picture as base64 or a data URL"
        raise InvalidRequest(reason + "; no link is fetched", ["state"])
    return found[0]


def _mention(number: int) -> str:
    return f"[picture {number}]"


def place_assets(state: Any, questions: Any, names: Sequence[str]) -> tuple[Any, Any, list[str]]:
    """The state and questions without opaque placeholders, and the names in order of mention.

    Pictures precede the text, where a random name would only be noise. A name that reads as
    words, such as `front`, stays.
    """
    longest_first = sorted(filter(None, names), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
    order: dict[str, int] = {}

    def renamed(found: re.Match[str]) -> str:
        number = order.setdefault(name := found[0], len(order) + 1)
        return name if _WORDS.fullmatch(name) else _mention(number)

    def rewritten(value: Any, keys: bool = False) -> Any:
        if isinstance(value, str):
            return pattern.sub(renamed, value)
        if isinstance(value, Mapping):
            return {rewritten(k) if keys else k: rewritten(v, keys) for k, v in value.items()}
        return [rewritten(item, keys) for item in value] if isinstance(value, list) else value

    pieces = state if isinstance(state, list) else [state]
    only_pictures = pieces and all(
        isinstance(piece, str) and pattern.search(piece) and not pattern.sub("", piece).strip()
        for piece in pieces
    )
    state, questions = rewritten(state, keys=True), rewritten(questions)
    return None if only_pictures else state, questions, [*dict.fromkeys([*order, *names])]
