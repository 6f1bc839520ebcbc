"""llama.cpp's quantizer."""

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path

import llama_cpp
import numpy as np

from ..errors import ModelError
from . import library
from .context import Floats


def quantize_file(
    source: Path,
    target: Path,
    mix: str,
    importance: Mapping[str, Floats] | None = None,
    overrides: Mapping[str, str] | None = None,
    threads: int | None = None,
) -> None:
    """`mix` is one of llama.cpp's, such as Q4_K_M. `overrides` maps name patterns to types."""
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype, settings.nthread = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{mix}"), threads or 0
    # Each list ends with an empty entry.
    if importance:
        entry, floats = llama_cpp.llama_model_imatrix_data, ctypes.POINTER(ctypes.c_float)
        rows = {name: np.ascontiguousarray(row, np.float32) for name, row in importance.items()}
        entries = [
            entry(n.encode(), row.ctypes.data_as(floats), row.size) for n, row in rows.items()
        ]
        settings.imatrix = (entry * (len(entries) + 1))(*entries)
    if overrides:
        rule = llama_cpp.llama_model_tensor_override
        rules = [
            rule(p.encode(), getattr(llama_cpp, f"GGML_TYPE_{t}")) for p, t in overrides.items()
        ]
        settings.tt_overrides = (rule * (len(rules) + 1))(*rules)
    paths = os.fsencode(source), os.fsencode(target)
    with library.LoggedErrors() as errors:
        if llama_cpp.llama_model_quantize(*paths, ctypes.pointer(settings)):
            raise ModelError(f"could not quantize {source.name}: {errors}")
