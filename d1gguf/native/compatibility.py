"""Whether the loaded llama.cpp is the pinned one. LLAMA_CPP_LIB_PATH can name any other."""

import ctypes
import os
from typing import Any

import llama_cpp

from ..errors import ModelError
from . import library
from .graph.tensor import Tensor

PINNED_COMMIT = "f5e6915"
_OBJECT_BYTES = 32  # ggml's header before each tensor
# Defaults from both ends of each struct: a field that was added or removed between moves some.
_LANDMARKS: dict[Any, dict[str, int]] = {
    llama_cpp.llama_context_params: {
        "n_batch": 2048,
        "yarn_beta_slow": -1,
        "type_v": llama_cpp.GGML_TYPE_F16,
        "embeddings": False,
        "swa_full": True,
        "kv_unified": False,
    },
    llama_cpp.llama_model_params: {
        "n_gpu_layers": -1,
        "vocab_only": False,
        "check_tensors": False,
        "use_extra_bufts": True,
        "no_host": False,
    },
}


class _Roomy(ctypes.Structure):
    """A larger struct than we expect must not be written past the end of ours."""

    _fields_ = (("words", ctypes.c_uint64 * 512),)


def foreign_build() -> str | None:
    """How it differs, if its graphs are not known to be the ones that we edit."""
    commit = library.bind("ggml_commit", ctypes.c_char_p)().decode()
    built_without_git = commit == "unknown" and "LLAMA_CPP_LIB_PATH" not in os.environ
    if not (commit.startswith(PINNED_COMMIT) or built_without_git):
        return f"llama.cpp is at commit {commit}, not {PINNED_COMMIT}"
    tensor_bytes = library.bind("ggml_tensor_overhead", ctypes.c_size_t)() - _OBJECT_BYTES
    if tensor_bytes != ctypes.sizeof(Tensor):
        return f"llama.cpp's tensors take {tensor_bytes} bytes, not {ctypes.sizeof(Tensor)}"
    return None


def check_settings() -> None:
    """They are passed by value, so with another layout nothing can be run safely."""
    for settings, expected in _LANDMARKS.items():
        name = settings.__name__.replace("_params", "_default_params")
        found = settings.from_buffer(library.bind(name, _Roomy, library="llama")())
        if any(getattr(found, field) != value for field, value in expected.items()):
            raise ModelError(
                f"this llama.cpp lays out {settings.__name__} otherwise than llama-cpp-python "
                f"{library.VERSION} does; unset LLAMA_CPP_LIB_PATH, or build commit {PINNED_COMMIT}"
            )
