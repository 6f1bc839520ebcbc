"""A ggml tensor in host memory, as ggml.h of the pinned llama.cpp lays it out."""

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import library

operation = library.bind("ggml_op_desc", c_char_p, c_void_p)
_byte_count = library.bind("ggml_nbytes", c_size_t, c_void_p)
_fetch = library.bind("ggml_backend_tensor_get", None, c_void_p, c_void_p, c_size_t, c_size_t)
_ELEMENTS = {0: np.float32, 1: np.float16, 26: np.int32, 27: np.int64}


class Tensor(ctypes.Structure):
    def array(self, dimensions: int) -> NDArray[Any]:
        """A writable view of its data, outermost dimension first."""
        memory = (c_char * _byte_count(ctypes.byref(self))).from_address(self.data)
        shape, strides = self.ne[:dimensions][::-1], self.nb[:dimensions][::-1]
        return np.ndarray(shape, _ELEMENTS[self.type], memory, strides=strides)

    def fetched_rows(self) -> NDArray[np.float32]:
        """A copy of a float32 matrix, from whichever device holds it."""
        rows = np.empty((self.ne[1], self.ne[0]), np.float32)
        _fetch(ctypes.byref(self), rows.ctypes.data, 0, rows.nbytes)
        return rows

    def evenly_spaced_floats(self) -> int:
        """How many rows it has in all, or 0 unless they are float32 and one stride apart."""
        _, rows, planes, volumes = self.ne
        even = planes == 1 or self.nb[2] == rows * self.nb[1]
        return rows * planes if even and (self.type, self.nb[0], volumes) == (0, 4, 1) else 0

    def keep_rows(self, rows: range) -> None:
        """Make a matrix stand for some of its rows."""
        self.data += rows.start * self.nb[1]
        self.ne[1] = len(rows)
        self.nb[2] = self.nb[3] = len(rows) * self.nb[1]


Tensor._fields_ = (
    ("type", c_int),
    ("buffer", c_void_p),
    ("ne", c_int64 * 4),
    ("nb", c_size_t * 4),
    ("op", c_int),
    ("op_params", c_int32 * 16),
    ("flags", c_int32),
    ("src", POINTER(Tensor) * 10),
    ("view_src", c_void_p),
    ("view_offs", c_size_t),
    ("data", c_void_p),
    ("name", c_char * 64),
    ("extra", c_void_p),
    ("padding", c_char * 8),
)
