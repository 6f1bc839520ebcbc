"""The projector: how a picture is laid out in the prompt, and its embedding rows."""

import ctypes
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp as mtmd

from ..errors import EngineError, ModelError
from ..request.pictures import Picture
from . import library
from .context import Floats
from .graph.tensor import operation
from .model import Model

_NODES_BETWEEN_STOP_CHECKS = 32


class Projector:
    def __init__(self, path: Path, model: Model) -> None:
        self._model = model
        self._nodes = itertools.count(1)
        self._watcher = llama_cpp.ggml_backend_sched_eval_callback(self._watch)
        settings = mtmd.mtmd_context_params_default()
        settings.use_gpu, settings.n_threads = model.on_gpu, model.threads
        settings.warmup = settings.print_timings = False
        if not model.on_gpu:
            settings.cb_eval = self._watcher
        handle = mtmd.mtmd_init_from_file(os.fsencode(path), model.handle, settings)
        if not handle:
            raise ModelError(f"{path} failed to load: {library.take_errors()}")
        self._handle = handle

    def _watch(self, address: int, asking: bool, _: object) -> bool:
        """mtmd has no abort callback, but wanting a node lets us end the graph there."""
        if substitution := self._model.substitution:
            if asking:
                substitution.offer(operation(address), address)
            else:
                substitution.computed()
        return (
            next(self._nodes) % _NODES_BETWEEN_STOP_CHECKS == 0 if asking else not self._model.stop
        )

    def layout(self, size: tuple[int, int]) -> list[int | None]:
        """The positions that a picture takes: marker token ids, and None for each embedding."""
        positions: list[int | None] = []
        with self._chunks(size, None) as chunks:
            for chunk in chunks:
                if _is_text(chunk):
                    count = ctypes.c_size_t()
                    ids = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(count))
                    positions += ids[: count.value] if ids else []
                else:
                    positions += [None] * mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        return positions

    def encode(self, picture: Picture) -> Floats:
        width, height = picture.size
        if len(picture.rgb) != 3 * width * height:
            raise EngineError("a picture's pixels do not match its size")
        tiles = []
        pixels = ctypes.cast(picture.rgb, ctypes.POINTER(ctypes.c_uint8))  # type: ignore[arg-type]
        with self._chunks(picture.size, pixels) as chunks:
            for chunk in itertools.filterfalse(_is_text, chunks):
                status = mtmd.mtmd_encode_chunk(self._handle, chunk)
                if self._model.substitution:
                    self._model.substitution.restore()
                if status or self._model.stop:
                    raise EngineError(f"could not encode a picture: {library.take_errors()}")
                rows: Any = mtmd.mtmd_get_output_embd(self._handle)
                shape = mtmd.mtmd_input_chunk_get_n_tokens(chunk), self._model.shape.width
                tiles.append(np.ctypeslib.as_array(rows, shape).copy())
        return np.concatenate(tiles)

    @contextmanager
    def _chunks(self, size: tuple[int, int], pixels: Any) -> Iterator[list[Any]]:
        bitmap: Any = mtmd.mtmd_bitmap_init(*size, pixels)
        chunks: Any = mtmd.mtmd_input_chunks_init()
        try:
            parts: Any = ctypes.pointer(ctypes.pointer(mtmd.mtmd_input_part(None, bitmap)))
            if mtmd.mtmd_tokenize_from_parts(self._handle, chunks, parts, 1, False):
                raise EngineError(f"could not lay out a picture: {library.take_errors()}")
            count = mtmd.mtmd_input_chunks_size(chunks)
            yield [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(count)]
        finally:
            mtmd.mtmd_input_chunks_free(chunks)
            mtmd.mtmd_bitmap_free(bitmap)

    def close(self) -> None:
        mtmd.mtmd_free(self._handle)


def _is_text(chunk: Any) -> bool:
    return bool(mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT)
