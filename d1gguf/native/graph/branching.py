"""Makes each token of a packed slice follow its parent, and not the token before it.

Tokens meet in three places only: positions, the attention mask and the short convolutions.
"""

from collections.abc import Sequence

import numpy as np

from ...plan.steps import SequenceSlice
from .tensor import Tensor


class Branching:
    def __init__(self, slices: Sequence[SequenceSlice], conv_lookback: int) -> None:
        self._starts = np.array([[piece.start] for piece in slices])
        width = len(slices[0].tokens)
        parents = np.array([piece.parents or range(-1, width - 1) for piece in slices])
        self._sees = np.zeros((len(slices), width, width), bool)
        for sees, own in zip(self._sees, parents.tolist(), strict=True):
            for row, parent in enumerate(own):
                if parent >= 0:
                    sees[row] = sees[parent]
                sees[row, row] = True

        # A convolution's input has `conv_lookback` columns of state before the slice's own.
        state = np.broadcast_to(np.arange(conv_lookback) - 1, (len(slices), conv_lookback))
        before = np.hstack([state, parents + conv_lookback])
        taps = [np.broadcast_to(np.arange(width) + conv_lookback, parents.shape)]
        for _ in range(conv_lookback):
            taps.insert(0, np.take_along_axis(before, taps[0], axis=1))
        self._slices, self._rows = np.nonzero(taps[0] != taps[-1] - conv_lookback)
        self._taps = np.stack(taps, axis=-1)[self._slices, self._rows]

    def set_positions(self, positions: Tensor) -> None:
        positions.array(1)[:] = (self._starts + self._sees.sum(axis=2) - 1).ravel()

    def set_mask(self, attention: Tensor, cells: Tensor) -> None:
        """Hide from each token the pass's earlier tokens that are not its ancestors."""
        count, width, _ = self._sees.shape
        masks = attention.src[3].contents.array(4).reshape(count, width, -1)
        listed = attention.src[5].contents.array(2) if attention.src[5] else None
        for piece, columns in enumerate(cells.array(1).reshape(count, width)):
            if listed is not None:  # the mask has a column for each cell in this ascending list
                columns = np.searchsorted(listed[piece][listed[piece] >= 0], columns)
            masks[piece][:, columns] = np.where(self._sees[piece], 0, -np.inf)

    def recompute_seams(self, convolution: Tensor) -> None:
        """Compute again the few rows whose window held another branch's tokens."""
        inputs, weights = convolution.src[0].contents.array(3), convolution.src[1].contents.array(2)
        windows = inputs[self._slices[:, None], :, self._taps]
        convolution.array(3)[self._slices, self._rows] = np.einsum("rtc,ct->rc", windows, weights)
