"""A request's bytes, decompressed and split into its JSON and any attached parts."""

import gzip
import io
import sys
import zlib
from collections.abc import Mapping
from typing import Any

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from ..errors import InvalidRequest
from ..files.text import parse_json
from ..request.schema import MAX_IMAGES
from ..request.values import MAX_CHARACTERS
from .refusal import Refusal, too_large

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY_BYTES = 32 << 20
_DECODERS: dict[str, Any] = {"gzip": gzip.open, "zstd": zstd.open}


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise too_large(f"the body is over {MAX_BODY_BYTES >> 20} MiB, as sent or once decoded")


def decompress(body: bytes, headers: Mapping[str, str], most: int = MAX_BODY_BYTES) -> bytes:
    """The decoded body, or its first `most` + 1 bytes."""
    encoding = headers.get("content-encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in _DECODERS:
        raise Refusal(415, "unsupported_media_type", "Content-Encoding must be gzip or zstd")
    try:
        with _DECODERS[encoding](io.BytesIO(body)) as stream:
            decoded: bytes = stream.read(most + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise InvalidRequest(f"the body is not valid {encoding}") from None
    check_size(len(decoded))
    return decoded


def split(body: bytes, headers: Mapping[str, str]) -> tuple[Any, dict[str, bytes]]:
    """The parsed JSON, and the other parts by name. Any type but multipart is read as JSON."""
    kind, parameters = parse_options_header(headers.get("content-type"))
    parts = {"request": body}
    if kind.lower() == b"multipart/form-data":
        parts = _parts(body, parameters.get(b"boundary"))
    if (text := parts.pop("request", None)) is None:
        raise InvalidRequest("a multipart body needs a part named `request`")
    # Parsed values take many times the room of their text, so count them first.
    if sum(map(text.count, (b",", b"[", b"{"))) > MAX_CHARACTERS // 4:
        raise too_large(f"the JSON has more than {MAX_CHARACTERS // 4:,} values")
    return parse_json(text), parts


def _parts(body: bytes, boundary: bytes | None) -> dict[str, bytes]:
    parts: dict[str, bytes] = {}
    ended = []

    def keep(part: Any) -> None:
        name = (part.field_name or b"").decode(errors="replace")
        if name in parts or len(parts) > MAX_IMAGES:
            raise InvalidRequest(f"expected at most {MAX_IMAGES + 1} parts, each named once")
        parts[name] = part.file_object.getvalue() if hasattr(part, "file_object") else part.value

    in_memory: Any = {"MAX_MEMORY_FILE_SIZE": MAX_BODY_BYTES}
    try:
        parser = FormParser(
            "multipart/form-data",
            keep,
            keep,
            lambda: ended.append(True),
            boundary,
            config=in_memory,
        )
        parser.write(body)
    except FormParserError:
        ended.clear()
    if not ended:  # else a picture that was cut off would go unnoticed
        raise InvalidRequest("the multipart body is malformed or cut off")
    return parts
