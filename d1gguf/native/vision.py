"""The projector: how a picture is laid out in the prompt, and its embedding rows."""

import ctypes
import itertools
import os
import threading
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
        self._path, self._model = path, model
        self._lock = threading.RLock()  # layouts are asked for from any thread
        self._handle: Any = None
        self._nodes = itertools.count(1)
        self._watcher = llama_cpp.ggml_backend_sched_eval_callback(self._watch)
        self._opened()

    def _opened(self) -> Any:
        with self._lock:
            self._handle = self._handle or self._load()
            return self._handle

    def _load(self) -> Any:
        settings, model = mtmd.mtmd_context_params_default(), self._model
        settings.use_gpu, settings.n_threads = model.on_gpu, model.threads
        settings.warmup = settings.print_timings = False
        if not model.on_gpu:
            settings.cb_eval = self._watcher
        with library.LoggedErrors() as errors:
            handle = mtmd.mtmd_init_from_file(os.fsencode(self._path), model.handle, settings)
        if not handle:
            raise ModelError(f"{self._path} failed to load: {errors}")
        return handle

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
        with self._lock, self._chunks(size, None) as chunks:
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
                tiles.append(self._encode_tile(chunk))
        return np.concatenate(tiles)

    def _encode_tile(self, chunk: Any) -> Floats:
        with library.LoggedErrors() as errors:
            status = mtmd.mtmd_encode_chunk(self._handle, chunk)
        if self._model.substitution:
            self._model.substitution.restore()
        if errors:  # a Metal backend that has failed once stays failed
            self.close()
        if status or errors or self._model.stop:
            raise EngineError(f"could not encode a picture: {errors}")
        rows: Any = mtmd.mtmd_get_output_embd(self._handle)
        shape = mtmd.mtmd_input_chunk_get_n_tokens(chunk), self._model.shape.width
        return np.ctypeslib.as_array(rows, shape).copy()

    @contextmanager
    def _chunks(self, size: tuple[int, int], pixels: Any) -> Iterator[list[Any]]:
        bitmap: Any = mtmd.mtmd_bitmap_init(*size, pixels)
        chunks: Any = mtmd.mtmd_input_chunks_init()
        try:
            parts: Any = ctypes.pointer(ctypes.pointer(mtmd.mtmd_input_part(None, bitmap)))
            handle = self._opened()
            with library.LoggedErrors() as errors:
                if mtmd.mtmd_tokenize_from_parts(handle, chunks, parts, 1, False):
                    raise EngineError(f"could not lay out a picture: {errors}")
            count = mtmd.mtmd_input_chunks_size(chunks)
            yield [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(count)]
        finally:
            mtmd.mtmd_input_chunks_free(chunks)
            mtmd.mtmd_bitmap_free(bitmap)

    def close(self) -> None:
        """It loads again if it is used after this."""
        with self._lock:
            if self._handle:
                mtmd.mtmd_free(self._handle)
            self._handle = None


def _is_text(chunk: Any) -> bool:
    return bool(mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT)
