"""Anything a user calls a picture, turned into the capped, upright RGB that the model sees."""

import hashlib
import io
import math
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InvalidRequest, MemoryShort, RequestTooLarge
from ..machine import hardware
from .values import Location

if TYPE_CHECKING:
    from PIL import Image

CAP_PIXELS = 1_048_576
MIN_PIXELS = 4096  # a smaller cap was surely meant as the length of a side
MAX_PIXELS = 89_000_000  # just under the size at which Pillow starts to warn
MAX_ASPECT = 200
MAX_STREAM_BYTES = 512 << 20
# Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif")
_DECODING = threading.Lock()  # a caller's image decodes lazily, and threads may share it
_ROW_BITS = 16
_OVERSHOOT, _DARKEST = 0.2, 0.04  # as shares of white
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


def held_picture(source: Any, where: Location) -> Any:
    """A source that can be opened twice: a file object's bytes, and a copy of an array."""
    if isinstance(source, np.ndarray):
        return _from_array(source, where)
    if not hasattr(source, "read"):
        return source
    if isinstance(source, io.TextIOBase) or getattr(source, "closed", False):
        raise InvalidRequest("a picture's file must be open, and in binary mode", where)
    if getattr(source, "seekable", bool)():
        source.seek(0)  # as Pillow does: a buffer that was just written stands at its end
    if len(data := source.read(MAX_STREAM_BYTES + 1)) > MAX_STREAM_BYTES:
        raise RequestTooLarge(f"the picture is over {MAX_STREAM_BYTES >> 20} MiB", where)
    return data


def _from_array(array: Any, where: Location) -> "Image.Image":
    from PIL import Image

    if not array.size or array.ndim < 2 or array.shape[2:] not in [(), (1,), (3,), (4,)]:
        reason = "expected an array of height, width and grey, RGB or RGBA channels"
        raise InvalidRequest(f"{reason}, not one of shape {array.shape}", where)
    try:
        if array.dtype != np.uint8:
            # Eight-bit values in a 16-bit array would be all but black.
            white = 255 if array.dtype == np.uint16 and array.max() <= 255 else _white(array)
            scaled = array.astype(np.float32) * (255 / white)
            array = scaled.round().clip(0, 255).astype(np.uint8)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"the array cannot be read as a picture: {error}", where) from None
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array).copy()


def load_pictures(sources: Iterable[Any], cap: int = CAP_PIXELS) -> Iterator[Picture]:
    for index, source in enumerate(sources):
        with _opened(source, index) as image:
            picture = _flatten(image, cap)
        yield picture


def picture_sizes(sources: Iterable[Any], cap: int = CAP_PIXELS) -> list[tuple[int, int]]:
    """The sizes that the model will see, from headers alone and before any turning."""
    sizes = []
    for index, source in enumerate(sources):
        with _opened(source, index) as image:
            sizes.append(_capped(*image.size, cap))
    return sizes


@contextmanager
def _opened(source: Any, index: int) -> Iterator["Image.Image"]:
    """A PIL image, a path or a file's bytes, not yet decoded. Errors name the path or the index."""
    from PIL import Image, UnidentifiedImageError  # a text request need not pay for this import

    is_path = isinstance(source, str | os.PathLike)
    name = f"{str(source)[:300]} " if is_path else ""
    if not (is_path or isinstance(source, Image.Image | bytes | bytearray | memoryview)):
        reason = "expected a path, bytes, a file object, an array or a PIL image"
        raise InvalidRequest(f"{reason}, not {type(source).__name__}", ["images", index])
    try:
        if isinstance(source, Image.Image):
            with _DECODING:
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
        reason = getattr(error, "strerror", None) or str(error) or "it is closed or damaged"
    raise InvalidRequest(f"the picture {name}cannot be read: {reason}", ["images", index])


def _capped(width: int, height: int, cap: int) -> tuple[int, int]:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it is {width}x{height}; the limit is {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ValueError(f"it is {width}x{height}; the limit of its sides' ratio is {MAX_ASPECT}")
    scale = min(1, math.sqrt(cap / (width * height)))
    return max(1, int(width * scale)), max(1, int(height * scale))


def _flatten(image: "Image.Image", cap: int) -> Picture:
    from PIL import ExifTags, Image, ImageOps

    if image.width * image.height > CAP_PIXELS:
        purpose = f"decoding a {image.width}x{image.height} picture"
        hardware.require_memory(image.width * image.height * _PEAK_BYTES, purpose)
    image.load()  # a TIFF turns itself upright here
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # or it would be copied for nothing
        image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        scale = 255 / _white(np.asarray(image))
        image = (image if image.mode == "F" else image.convert("I")).point(lambda v: v * scale)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    if image.mode != "RGB":
        image = image.convert("RGB")
    image = image.resize(_capped(*image.size, cap), Image.Resampling.BICUBIC)
    return Picture(image.size, image.tobytes())


def _white(values: Any) -> int:
    """Pillow would clip wide values to 0 to 255, which leaves black, white or two grey levels."""
    low, high = float(values.min()), float(values.max())
    whites = {"f": (1, 255, 65_535), "b": (1,)}.get(values.dtype.kind, (255, 65_535))
    if (values.dtype.kind, values.itemsize) == ("u", 2):
        whites = (65_535,)
    # Resampling overshoots a little. Just past one scale, the next would make it all black.
    fitting = (w for w in whites if low >= -_OVERSHOOT * w and high <= w + _OVERSHOOT * w)
    white = next((w for w in fitting if w == whites[0] or high >= _DARKEST * w), None)
    if white is None:
        raise ValueError(f"its values run from {low:g} to {high:g}; scale it to 8 or 16 bits")
    return white
