"""Computes only the part of a matrix product that is read."""

import ctypes

from .tensor import Tensor

_WEIGHTS, _INPUTS = 0, 1


class Narrowed:
    """Until `restore`, the node is the product of some rows of its inputs and of its weights."""

    def __init__(self, node: Tensor, rows: range, columns: int) -> None:
        self._node, self._whole = node, Tensor.from_buffer_copy(node)
        self._rows, self._columns = rows, columns
        # Copies, since other nodes read the same tensors.
        self._sources = [Tensor.from_buffer_copy(node.src[i].contents) for i in (_WEIGHTS, _INPUTS)]
        for index, kept in ((_WEIGHTS, range(columns)), (_INPUTS, rows)):
            self._sources[index].keep_rows(kept)
            node.src[index] = ctypes.pointer(self._sources[index])
        node.ne[0], node.nb[1] = columns, columns * node.nb[0]
        node.keep_rows(range(len(rows)))

    def restore(self) -> None:
        part = self._node.array(2).copy()
        ctypes.pointer(self._node)[0] = self._whole
        result = self._node.array(2)
        result[:] = 0  # stale memory could hold any bits
        result[self._rows.start : self._rows.stop, : self._columns] = part
