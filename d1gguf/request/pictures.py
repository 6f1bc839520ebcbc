"""Anything a user calls a picture, turned into the capped, upright RGB that the model sees."""

import hashlib
import io
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..errors import InvalidRequest
from ..machine.hardware import available_memory
from .schema import Request

if TYPE_CHECKING:
    from PIL import Image

CAP_PIXELS = 1_048_576
MAX_PIXELS = 89_000_000  # just under the size at which Pillow starts to warn
MAX_ASPECT = 200
# Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
_ROW_BITS = 16
_PEAK_BYTES = 12  # a pixel, with the copies that turning and flattening make


@dataclass(frozen=True)
class Picture:
    size: tuple[int, int]
    rgb: bytes

    @cached_property
    def key(self) -> int:
        digest = hashlib.sha256(repr(self.size).encode() + self.rgb).digest()
        return int.from_bytes(digest, "big")

    def token(self, row: int) -> int:
        """A negative stand-in id for an embedding row, equal only where the pixels are equal."""
        return ~(self.key << _ROW_BITS | row)


def key_and_row(token: int) -> tuple[int, int]:
    return divmod(~token, 1 << _ROW_BITS)


def load_pictures(sources: Iterable[Any]) -> Iterator[Picture]:
    return (_load(source, index) for index, source in enumerate(sources))


def with_pictures_decoded(request: Request) -> Request:
    return replace(request, images=tuple(load_pictures(request.images)))


def _load(source: Any, index: int) -> Picture:
    """Decode a PIL image, a path or a file's bytes. Errors name the path, or else the index."""
    if isinstance(source, Picture):
        return source
    from PIL import Image, UnidentifiedImageError  # a text request need not pay for this import

    is_path = isinstance(source, str | os.PathLike)
    name = f"{str(source)[:300]} " if is_path else ""
    if not (is_path or isinstance(source, Image.Image | bytes | bytearray | memoryview)):
        kind = type(source).__name__
        raise InvalidRequest(f"expected a path, bytes or PIL image, not {kind}", ["images", index])
    try:
        if isinstance(source, Image.Image):
            return _flatten(source)
        with Image.open(source if is_path else io.BytesIO(source), formats=FORMATS) as image:
            return _flatten(image)
    except UnidentifiedImageError:
        reason = f"it is none of {', '.join(FORMATS)}"
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        reason = getattr(error, "strerror", None) or str(error)
    raise InvalidRequest(f"the picture {name}cannot be read: {reason}", ["images", index])


def _flatten(image: "Image.Image") -> Picture:
    from PIL import ExifTags, Image, ImageOps

    width, height = image.size
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it is {width}x{height}; the limit is {MAX_PIXELS:,} pixels")
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise ValueError(f"it is {width}x{height}; the limit of its sides' ratio is {MAX_ASPECT}")
    if width * height > 16 * CAP_PIXELS and width * height * _PEAK_BYTES > available_memory():
        raise ValueError(f"it is {width}x{height}, and too little memory is free to decode it")
    image.load()  # a TIFF turns itself upright here
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # or it would be copied for nothing
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.getextrema()[1] > 255):  # type: ignore[operator]
        image = image.convert("I").point(lambda value: value / 257)  # else it is clipped to white
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if width * height > CAP_PIXELS:
        scale = math.sqrt(CAP_PIXELS / (width * height))
        size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        image = image.resize(size, Image.Resampling.BICUBIC)
    return Picture(image.size, image.tobytes())
