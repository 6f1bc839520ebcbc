"""Pictures that travel inside a document's text and JSON, where they must not be read as text."""

import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from ..errors import InvalidRequest
from .values import Location, texts_in

_PICTURE_NAMES = {"image", "picture", "photo", "asset", "image_url", "input_image"}
_OTHER_MEDIA_NAMES = {"audio", "video", "input_audio", "input_video", "audio_url", "video_url"}
# Outside a message, a record may well have "type": "image" and hold only a description.
_ALWAYS_PARTS = {name for name in _PICTURE_NAMES | _OTHER_MEDIA_NAMES if "_" in name}
_MESSAGE_PARTS = {"image", "audio", "video", "file", "input_file", "document"}
_MESSAGE_KEYS = ("content", "parts")
_PART_HOLDERS = {"source", "url", "data", "file_id", "file_data", *_ALWAYS_PARTS, *_MESSAGE_PARTS}
_PART_SETTINGS = {
    "type",
    "detail",
    "mediaType",
    "mimeType",
    "mime_type",
    "filename",
    "cache_control",
}
_NO_LINKS = "a picture must be base64 or a data URL; no link is fetched and no path opened"

# How PNG, JPEG, GIF, RIFF (WebP, WAV), TIFF and PDF begin in base64; then BMP, PPM and AVIF or MP4.
_SIGNATURES = r"iVBORw0KGg|/9j/[247]|_9j_[247]|R0lGOD|UklGR|SUkqA|TU0AK|JVBERi0"
_WEAK_SIGNATURES = r"Qk[\w+/]{5}AAAAA|UD[UY][Kg]|AAAA\w{2}Z0eXB"
_START = (
    r"data:(?:image/(?!svg)|audio/|video/)[^,\s]{0,100};base64,"
    rf"|data:[^,\s]{{0,100}};base64,(?:{_SIGNATURES})|{_SIGNATURES}"
)
_DIGIT = r"[\w+/-]"
_ALL_MEDIA = re.compile(
    rf"\s*(?=data:|{_DIGIT}{{48}})(?:{_START}|{_WEAK_SIGNATURES})[\w+/\r\n-]+={{0,2}}\s?", re.A
)
# In prose, one that is shorter than any picture is only being talked about. It may be wrapped.
_LAST_LINE = rf"\r?\n(?:{_DIGIT}{{4}})*(?:{_DIGIT}{{2,3}}(?==))?"
_WRAPPED = rf"{_DIGIT}{{20,}}(?:\r?\n{_DIGIT}{{60,}})+(?:{_LAST_LINE})?"
_MEDIA_IN_PROSE = re.compile(rf"(?:{_START})(?:{_WRAPPED}|{_DIGIT}{{76,}})={{0,2}}", re.A)
_PIECE = 100_000


def names_media(field: str) -> bool:
    return field.lower().removesuffix("s") in _PICTURE_NAMES | _OTHER_MEDIA_NAMES


def is_media(text: str) -> bool:
    """Whether all of the text is a file in base64, bare or as a data URL."""
    return bool(_ALL_MEDIA.fullmatch(text))


def _holds_media(text: str) -> bool:
    """In overlapping pieces, since a search keeps the GIL, and a pass needs it many times."""
    starts = range(0, len(text), _PIECE)
    return any(_MEDIA_IN_PROSE.search(text, start, start + _PIECE + 1000) for start in starts)


def mention(number: int) -> str:
    return f"[picture {number}]"


def decode_picture(text: Any, where: Location) -> bytes:
    """The bytes of a data URL or of bare base64."""
    try:
        header, _, data = text.strip().rpartition(";base64,")
        picture = b64decode("".join(data.split()), "-_", validate=True)
    except (AttributeError, TypeError, ValueError):
        raise InvalidRequest(_NO_LINKS, where) from None
    if header.startswith(("data:audio", "data:video", "data:application/pdf")):
        raise InvalidRequest(f"d1 reads text and pictures, not {header[5:45]}", where)
    return picture


def refuse_media(
    fields: Mapping[Any, Any], where: Location, home: str = "a list named `images`"
) -> None:
    """For fields that have no place for a picture: one there would never be seen."""
    for name, value in fields.items():
        named = names_media(str(name)) and value not in (None, "", [], {}, False)
        if named or any(is_media(t) or _holds_media(t) for t in texts_in(value)):
            reason = f"d1 reads text and pictures only, and pictures go in {home}"
            raise InvalidRequest(reason, [*where, name])


def lift_pictures(state: Any, earlier: int) -> tuple[Any, list[bytes]]:
    """The state without its pictures, and the pictures, which `earlier` others precede.

    A message's picture part leaves its list. Anywhere else, `[picture n]` takes its place.
    """
    pictures: list[bytes] = []

    def take(text: str) -> str:
        pictures.append(decode_picture(text, ["state"]))
        return mention(earlier + len(pictures))

    def lifted(value: Any, key: Any = None) -> Any:
        if isinstance(value, str):
            if is_media(value):
                return take(value)
            return _MEDIA_IN_PROSE.sub(take_match, value) if _holds_media(value) else value
        if isinstance(value, Mapping):
            if _is_media_part(value, key):
                data = _part_data(value)
                if _is_bare_part(value, key):
                    return take(data)
            _refuse_links(value, key)
            return {name: lifted(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            items = ((item, lifted(item, key)) for item in value)
            return [after for before, after in items if not _is_bare_part(before, key)]
        return value

    def take_match(found: re.Match[str]) -> str:
        return take(found[0])

    rest = lifted(state)
    if not pictures:
        return state, []
    return None if rest in (mention(earlier + 1), []) else rest, pictures


def _is_media_part(value: Any, key: Any) -> bool:
    if not isinstance(value, Mapping) or not isinstance(kind := value.get("type"), str):
        return False
    source = value.get("source")
    if kind in _MESSAGE_PARTS and isinstance(source, Mapping) and "type" in source:
        return source["type"] not in ("text", "content")
    in_message = kind in _MESSAGE_PARTS and key in _MESSAGE_KEYS
    return (in_message or kind in _ALWAYS_PARTS) and not _PART_HOLDERS.isdisjoint(value)


def _is_bare_part(value: Any, key: Any) -> bool:
    """One with a caption or the like must stay in the state."""
    return _is_media_part(value, key) and value.keys() <= _PART_HOLDERS | _PART_SETTINGS


def _refuse_links(value: Mapping[Any, Any], key: Any) -> None:
    """Ollama's messages can name picture files, and Gemini's parts can link to them."""
    named = "role" in value and not all(map(is_media, texts_in(value.get("images"))))
    if named or (key == "parts" and value.keys() & {"file_data", "fileData"}):
        raise InvalidRequest(_NO_LINKS, ["state"])


def _part_data(part: Mapping[str, Any]) -> str:
    if part["type"] in _OTHER_MEDIA_NAMES:
        raise InvalidRequest(f"d1 cannot read {part['type']} parts", ["state"])
    held = [text for name in _PART_HOLDERS & part.keys() for text in texts_in(part[name])]
    found = [text for text in held if is_media(text) or text.startswith("data:")]
    if len(found) != 1:
        raise InvalidRequest(f"in a part of type {part['type']}, {_NO_LINKS}", ["state"])
    return found[0]
