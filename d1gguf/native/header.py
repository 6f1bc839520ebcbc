"""A GGUF file's metadata, checked before any weights load."""

import ctypes
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_float, c_int, c_int64, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import ModelError
from .library import bind

_UINT32, _INT32, _FLOAT32, _STRING, _ARRAY = 4, 5, 6, 8, 9
_ALL_F32 = 0


@dataclass(frozen=True)
class Shape:
    """What the engine needs to know of a d1 model."""

    width: int
    feed_forward: int
    convolutions: int
    conv_lookback: int
    """How many tokens back a convolution looks."""
    last_attention_layer: int
    tail: int
    """How many closing positions an answer depends on above the last attention layer."""
    is_float32: bool
    """Float32 weights, which get float32 keys and values too."""
    token_bytes: int

    @property
    def sequence_bytes(self) -> int:
        return self.convolutions * self.conv_lookback * self.width * 4


@dataclass(frozen=True)
class StoredTensor:
    name: str
    kind: str
    size: int


@dataclass(frozen=True)
class Contents:
    title: str | None
    tensors: list[StoredTensor]


class _Settings(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("ctx", c_void_p))


class _Header:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def _at(self, function: str, result: Any, index: int) -> Any:
        return bind(f"gguf_get_{function}", result, c_void_p, c_int64)(self._handle, index)

    def get(self, key: str) -> Any:
        """A string, number or list of integers; None if absent or of another type."""
        index = bind("gguf_find_key", c_int64, c_void_p, c_char_p)(self._handle, key.encode())
        kind = self._at("kv_type", c_int, index) if index >= 0 else None
        if kind == _STRING:
            return self._at("val_str", c_char_p, index).decode(errors="replace")
        if kind == _UINT32:
            return self._at("val_u32", c_uint32, index)
        if kind == _FLOAT32:
            return self._at("val_f32", c_float, index)
        if kind == _ARRAY and self._at("arr_type", c_int, index) in (_UINT32, _INT32):
            values = self._at("arr_data", ctypes.POINTER(c_uint32), index)
            return values[: self._at("arr_n", c_size_t, index)]
        return None

    def elements(self, tensor: str) -> int:
        """How many values a float32 tensor has; 0 if there is none."""
        find = bind("gguf_find_tensor", c_int64, c_void_p, c_char_p)
        index = find(self._handle, tensor.encode())
        return int(self._at("tensor_size", c_size_t, index)) // 4 if index >= 0 else 0

    def tensors(self) -> Iterator[StoredTensor]:
        type_name = bind("ggml_type_name", c_char_p, c_int)
        for index in range(bind("gguf_get_n_tensors", c_int64, c_void_p)(self._handle)):
            name = self._at("tensor_name", c_char_p, index).decode(errors="replace")
            kind = type_name(self._at("tensor_type", c_int, index)).decode().upper()
            yield StoredTensor(name, kind, self._at("tensor_size", c_size_t, index))

    def file_size(self) -> int:
        last = bind("gguf_get_n_tensors", c_int64, c_void_p)(self._handle) - 1
        size: int = bind("gguf_get_data_offset", c_size_t, c_void_p)(self._handle)
        if last >= 0:
            size += sum(self._at(f"tensor_{part}", c_size_t, last) for part in ("offset", "size"))
        return size


@contextmanager
def _opened(path: Path) -> Iterator[_Header]:
    read = bind("gguf_init_from_file", c_void_p, c_char_p, _Settings)
    handle = read(os.fsencode(path), _Settings(True, None))
    if not handle:
        raise ModelError(f"{path} is not a readable GGUF file")
    try:
        header = _Header(handle)
        if (size := path.stat().st_size) < header.file_size():
            raise ModelError(f"{path} is cut off: {size:,} of {header.file_size():,} bytes")
        yield header
    finally:
        bind("gguf_free", None, c_void_p)(handle)


def read_contents(path: Path) -> Contents:
    with _opened(path) as header:
        return Contents(header.get("general.name"), list(header.tensors()))


def read_shape(path: Path) -> Shape:
    with _opened(path) as header:
        kind = header.get("lfm2.decision.type")
        if kind == "d1":
            raise ModelError(f"{path} is a withdrawn file of type 'd1', made from older weights")
        if kind != "lfm2-d1":
            architecture = header.get("general.architecture")
            found = header.get(f"{architecture}.decision.type") or architecture
            hint = "; pass a projector with --mmproj" if architecture == "clip" else ""
            raise ModelError(f"{path} is a {found!r} file, not an 'lfm2-d1' model{hint}")
        keys = ("embedding_length", "feed_forward_length", "attention.head_count")
        sizes = [header.get(f"lfm2.{key}") for key in (*keys, "shortconv.l_cache")]
        kv_heads = header.get("lfm2.attention.head_count_kv")
        is_float32 = header.get("general.file_type") == _ALL_F32
    whole = all(isinstance(size, int) and size > 0 for size in sizes)
    if not (whole and isinstance(kv_heads, list) and any(kv_heads)):
        raise ModelError(f"{path} does not describe its layers as an 'lfm2-d1' model does")
    width, feed_forward, heads, taps = sizes
    last_attention = max(layer for layer, count in enumerate(kv_heads) if count)
    return Shape(
        width=width,
        feed_forward=feed_forward,
        convolutions=kv_heads.count(0),
        conv_lookback=taps - 1,
        last_attention_layer=last_attention,
        tail=1 + (taps - 1) * (len(kv_heads) - 1 - last_attention),
        is_float32=is_float32,
        token_bytes=2 * sum(kv_heads) * (width // heads) * (4 if is_float32 else 2),
    )


def check_projector(path: Path, shape: Shape) -> None:
    with _opened(path) as header:
        if header.get("clip.projector_type") != "lfm2":
            found = header.get("clip.projector_type") or header.get("general.architecture")
            raise ModelError(f"{path} is not an LFM2-VL projector (found {found!r})")
        if (width := header.get("clip.vision.projection_dim")) != shape.width:
            raise ModelError(f"{path} fits a model of width {width}, not this one's {shape.width}")
        for key, allowed in _projector_ranges(header).items():
            value = header.get(f"clip.vision.{key}")
            if value not in allowed:
                raise ModelError(f"{path} is damaged: its {key} is {value!r}")
        tolerance = header.get("clip.vision.preproc_max_pixels_tolerance")
        if tolerance is not None and not (isinstance(tolerance, float) and 1 <= tolerance <= 16):
            raise ModelError(f"{path} is damaged: its pixel tolerance is {tolerance!r}")


def _projector_ranges(header: _Header) -> dict[str, Collection[int | None]]:
    """The values that fit the file's own tensors. mtmd aborts on others, at the first picture."""
    width = header.elements("v.post_ln.weight")
    layers = next(n for n in count() if not header.elements(f"v.blk.{n}.ln1.weight"))
    most_tiles = header.get("clip.vision.preproc_max_tiles")
    most_tiles = most_tiles if most_tiles in range(1, 33) else 10  # mtmd's default
    return {
        "embedding_length": [width],
        "block_count": [layers],
        "attention.head_count": [n for n in range(1, width // 8 + 1) if width % (4 * n) == 0],
        "patch_size": [16],
        "image_size": range(16, 4097, 16),
        "projector.scale_factor": [None, 2],
        "preproc_tile_size": [None, *range(32, 1025, 32)],
        "preproc_max_tiles": [None, *range(1, 33)],
        "preproc_min_tiles": [None, *range(1, most_tiles + 1)],
    }
