"""An importance matrix: the mean square of each input of each weight matrix."""

import numpy as np
from numpy.typing import NDArray

from .tensor import Tensor


class Importance:
    def __init__(self) -> None:
        self._sums: dict[str, NDArray[np.float64]] = {}
        self._rows: dict[str, int] = {}

    def add(self, product: Tensor) -> None:
        """Call it when a product has just been computed, while its inputs are still there."""
        name = product.src[0].contents.name.decode()
        if name.startswith("blk."):  # not the head, whose weights are also the embeddings
            inputs = product.src[1].contents.array(3)
            self._sums[name] = self._sums.get(name, 0) + np.einsum(
                "str,str->r", inputs, inputs
            ).astype(float)
            self._rows[name] = self._rows.get(name, 0) + inputs.shape[0] * inputs.shape[1]

    def means(self) -> dict[str, NDArray[np.float32]]:
        return {
            name: (total / self._rows[name]).astype(np.float32)
            for name, total in self._sums.items()
            if self._rows[name]
        }
