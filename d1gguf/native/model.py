"""Loaded weights and their tokenizer."""

import ctypes
import os
from pathlib import Path
from typing import TYPE_CHECKING

import llama_cpp

from ..errors import ModelError
from . import library
from .compatibility import foreign_build
from .graph.importance import Importance
from .graph.substitution import Substitution
from .header import Shape

if TYPE_CHECKING:
    from ..kernels.loader import Kernels


class Model:
    def __init__(
        self, path: Path, shape: Shape, on_gpu: bool, threads: int, kernels: "Kernels | None"
    ) -> None:
        # One serves every context and the projector, since only one graph runs at a time.
        self.substitution = Substitution(kernels, threads) if kernels else None
        self.shape, self.on_gpu, self.threads = shape, on_gpu, threads
        self.is_edited = not (on_gpu or foreign_build())
        """Whether passes are steered from Python. On a GPU, no edit repays the callback."""
        self.importance: Importance | None = None
        """While it is set, passes on the CPU add to it."""
        self.keeps_hidden = False
        """Whether passes give each output's last hidden state. Set it before the first."""
        self.stop = library.StopFlag()
        settings = llama_cpp.llama_model_default_params()
        settings.use_extra_bufts = not (kernels or library.has_tiled_kernel())
        settings.n_gpu_layers = -1 if on_gpu else 0
        self._no_devices = ctypes.c_void_p()
        if not on_gpu:
            settings.devices = ctypes.addressof(self._no_devices)
        elif any(gpu.is_metal for gpu in library.gpus()):
            # Metal copies the keys and values for each sequence: 128 KiB a token for d1-3B.
            os.environ["LLAMA_KV_ROWS_DISABLE"] = "1"
        with library.LoggedErrors() as errors:
            handle = llama_cpp.llama_model_load_from_file(os.fsencode(path), settings)
        if not handle:
            raise ModelError(f"{path} failed to load: {errors}")
        self.handle = handle
        vocabulary = llama_cpp.llama_model_get_vocab(handle)
        assert vocabulary
        self._vocabulary = vocabulary
        self.vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(vocabulary)

    def tokenize(self, text: str, control: bool = False) -> tuple[int, ...]:
        """Token ids, with no BOS. Only with `control` does `<|im_end|>` become a control token."""
        data = text.encode()
        room = len(data) + 1
        ids = (llama_cpp.llama_token * room)()
        count = llama_cpp.llama_tokenize(
            self._vocabulary, data, len(data), ids, room, False, control
        )
        return tuple(ids[:count])

    def spell(self, token: int) -> str:
        text = ctypes.create_string_buffer(1024)
        size = llama_cpp.llama_token_to_piece(self._vocabulary, token, text, len(text), 0, True)
        return text.raw[: max(size, 0)].decode(errors="replace")

    def close(self) -> None:
        llama_cpp.llama_model_free(self.handle)
