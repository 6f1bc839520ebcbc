"""Anything a user calls a picture, turned into the capped, upright RGB that the model sees."""

import hashlib
import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InvalidRequest, MemoryShort, RequestTooLarge
from ..machine import hardware

if TYPE_CHECKING:
    from PIL import Image

CAP_PIXELS = 1_048_576
MAX_PIXELS = 89_000_000  # just under the size at which Pillow starts to warn
MAX_ASPECT = 200
# Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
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

    def thumbnail(self) -> bytes:
        """As a JPEG for people to look at."""
        from PIL import Image

        image = Image.frombytes("RGB", self.size, self.rgb)
        image.thumbnail((512, 512))
        image.save(file := io.BytesIO(), "JPEG", quality=85)
        return file.getvalue()

    def token(self, row: int) -> int:
        """A negative stand-in id for an embedding row, equal only where the pixels are equal."""
        return ~(self.key << _ROW_BITS | row)


def key_and_row(token: int) -> tuple[int, int]:
    return divmod(~token, 1 << _ROW_BITS)


def load_pictures(sources: Iterable[Any]) -> Iterator[Picture]:
    for index, source in enumerate(sources):
        with _opened(source, index) as image:
            picture = _flatten(image)
        yield picture


def picture_sizes(sources: Iterable[Any]) -> list[tuple[int, int]]:
    """The sizes that the model will see, from headers alone and before any turning."""
    sizes = []
    for index, source in enumerate(sources):
        with _opened(source, index) as image:
            sizes.append(_capped(*image.size))
    return sizes


@contextmanager
def _opened(source: Any, index: int) -> Iterator["Image.Image"]:
    """A PIL image, a path or a file's bytes, not yet decoded. Errors name the path or the index."""
    from PIL import Image, UnidentifiedImageError  # a text request need not pay for this import

    is_path = isinstance(source, str | os.PathLike)
    name = f"{str(source)[:300]} " if is_path else ""
    if not (is_path or isinstance(source, Image.Image | bytes | bytearray | memoryview)):
        kind = type(source).__name__
        raise InvalidRequest(f"expected a path, bytes or PIL image, not {kind}", ["images", index])
    try:
        if isinstance(source, Image.Image):
            yield source
        else:
            with Image.open(source if is_path else io.BytesIO(source), formats=FORMATS) as image:
                yield image
        return
    except RequestTooLarge:
        raise
    except MemoryError:
        raise MemoryShort("too little memory is free to decode a picture") from None
    except UnidentifiedImageError:
        reason = f"it is none of {', '.join(FORMATS)}"
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        reason = getattr(error, "strerror", None) or str(error)
    raise InvalidRequest(f"the picture {name}cannot be read: {reason}", ["images", index])


def _capped(width: int, height: int) -> tuple[int, int]:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it is {width}x{height}; the limit is {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ValueError(f"it is {width}x{height}; the limit of its sides' ratio is {MAX_ASPECT}")
    scale = min(1, math.sqrt(CAP_PIXELS / (width * height)))
    return max(1, int(width * scale)), max(1, int(height * scale))


def _flatten(image: "Image.Image") -> Picture:
    from PIL import ExifTags, Image, ImageOps

    if _capped(*image.size) != image.size:
        purpose = f"decoding a {image.width}x{image.height} picture"
        hardware.require_memory(image.width * image.height * _PEAK_BYTES, purpose)
    image.load()  # a TIFF turns itself upright here
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # or it would be copied for nothing
        image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        image = _in_eight_bits(image)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    image = image.resize(_capped(*image.size), Image.Resampling.BICUBIC)
    return Picture(image.size, image.tobytes())


def _in_eight_bits(image: "Image.Image") -> "Image.Image":
    """Pillow would clip these to 0 to 255, which leaves black, white or two grey levels."""
    values = np.asarray(image)
    low, high = values.min(), values.max()
    whites = {"F": (1, 255, 65_535), "I": (255, 65_535)}.get(image.mode, (65_535,))
    white = next((white for white in whites if low >= 0 and high <= white), None)
    if white is None:
        raise ValueError(f"its values run from {low:g} to {high:g}; scale it to 8 or 16 bits")
    wide = image if image.mode == "F" else image.convert("I")
    return wide.point(lambda value: value * (255 / white))
