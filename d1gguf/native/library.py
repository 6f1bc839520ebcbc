"""The loaded llama.cpp build: its log, its devices and the ggml functions we bind ourselves."""

import ctypes
import inspect
import logging
import re
import threading
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any, ClassVar

import llama_cpp
from llama_cpp import mtmd_cpp
from llama_cpp._ctypes_extensions import load_shared_library
from llama_cpp.llama_cpp import _base_path

VERSION = llama_cpp.__version__
_LOG_ERROR = 4
_DEDICATED_GPU, _INTEGRATED_GPU = 1, 2
_log = logging.getLogger("d1gguf.llama")
# A wheel may hold these as copies of llama.cpp's own, so bind nothing that changes global state.
_libraries = {n: load_shared_library(n, _base_path) for n in ("ggml-base", "ggml", "llama")}


def bind(name: str, result: Any, *arguments: Any, library: str = "ggml-base") -> Any:
    """A ggml function that llama_cpp does not expose. It keeps the GIL, so it must be quick."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, _libraries[library]))


class LoggedErrors:
    """The errors that llama.cpp logs during a `with` block. Some failures show nowhere else."""

    _watching: ClassVar[dict[int, list[str]]] = {}

    def __enter__(self) -> "LoggedErrors":
        self._lines = self._watching[threading.get_ident()] = []
        return self

    def __exit__(self, *_: object) -> None:
        del self._watching[threading.get_ident()]

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __str__(self) -> str:
        return "; ".join(self._lines[-4:]) or "llama.cpp gave no reason"

    @classmethod
    def note(cls, line: str, for_anyone: bool) -> None:
        for thread, lines in list(cls._watching.items()):
            if for_anyone or thread == threading.get_ident():
                lines.append(line)


def _record(level: int, text: bytes, _: object) -> None:
    if level == _LOG_ERROR:
        # With no Python caller this is a backend's own thread, which may work for any of ours.
        in_backend = not getattr(inspect.currentframe(), "f_back", None)
        LoggedErrors.note(text.decode(errors="replace").strip(), in_backend)
    if _log.isEnabledFor(logging.DEBUG):
        _log.debug("%s", text.decode(errors="replace").rstrip())


_log_callback = llama_cpp.llama_log_callback(_record)
llama_cpp.llama_log_set(_log_callback, c_void_p())
mtmd_cpp.mtmd_log_set(_log_callback, c_void_p())
llama_cpp.llama_backend_init()


@dataclass(frozen=True)
class Gpu:
    name: str
    description: str
    free_bytes: int | None
    """None where the GPU shares the host's memory, whose own figure is the one to trust."""

    @property
    def is_metal(self) -> bool:
        return self.name.startswith("MTL")


def gpus() -> list[Gpu]:
    found = []
    for index in range(bind("ggml_backend_dev_count", c_size_t, library="ggml")()):
        device = bind("ggml_backend_dev_get", c_void_p, c_size_t, library="ggml")(index)
        kind = bind("ggml_backend_dev_type", c_int, c_void_p)(device)
        if kind in (_DEDICATED_GPU, _INTEGRATED_GPU):
            name, description = (
                bind(f"ggml_backend_dev_{field}", c_char_p, c_void_p)(device).decode()
                for field in ("name", "description")
            )
            free, total = c_size_t(), c_size_t()
            size_p = POINTER(c_size_t)
            bind("ggml_backend_dev_memory", None, c_void_p, size_p, size_p)(device, free, total)
            found.append(Gpu(name, description, free.value if kind == _DEDICATED_GPU else None))
    return found


def cpu_features() -> list[str]:
    """What the CPU backend was compiled for, which may be less than the processor offers."""
    info = llama_cpp.llama_print_system_info().decode()
    return re.findall(r"(\w+) = 1", info.partition("CPU :")[2])


def has_tiled_kernel() -> bool:
    """Whether K-quants have the tiled x86 kernel, which repacking the weights would shut out."""
    return "AVX" in cpu_features()


class _GgmlSettings(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", ctypes.c_bool))


class StopFlag:
    """A flag that llama.cpp polls after every graph node without entering Python.

    A Python callback would wait for the GIL a thousand times a pass. The getter of an empty
    ggml context's one boolean has exactly the signature of an abort callback.
    """

    _get = bind("ggml_get_no_alloc", ctypes.c_bool, c_void_p)
    _set = bind("ggml_set_no_alloc", None, c_void_p, ctypes.c_bool)
    callback = ctypes.cast(_get, llama_cpp.ggml_abort_callback)

    def __init__(self) -> None:
        self._memory = ctypes.create_string_buffer(1024)
        settings = _GgmlSettings(1024, ctypes.addressof(self._memory), False)
        self.address = bind("ggml_init", c_void_p, _GgmlSettings)(settings)
        self._free = bind("ggml_free", None, c_void_p)

    def __bool__(self) -> bool:
        return bool(self._get(self.address))

    def set(self, value: bool) -> None:
        self._set(self.address, value)

    def __del__(self) -> None:
        self._free(self.address)
