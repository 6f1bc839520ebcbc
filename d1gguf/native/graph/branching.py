"""Makes each token of a packed slice follow its parent, and not the token before it.

Tokens meet in three places only: positions, the attention mask and the short convolutions. Take a
stem `a b` with the branches `c d` and `e f`, in a sequence that already holds ten tokens:

    row                  0    1    2    3    4    5
    token                a    b    c    d    e    f
    parent              -1    0    1    2    1    4
    llama.cpp's position 10   11   12   13   14   15
    ours                 10   11   12   13   12   13     set_positions
    sees, of these rows  a    ab   abc  abcd abe  abef   set_mask hides c and d from e and f
    llama.cpp's window   ..a  .ab  abc  bcd  cde  def
    ours                                     abe  bef    recompute_seams

Below, S is the pass's slices, W their width, C the model's width, and L its `conv_lookback`.
"""

from collections.abc import Sequence

import numpy as np

from ...plan.steps import SequenceSlice
from .tensor import Tensor


class Branching:
    def __init__(self, slices: Sequence[SequenceSlice], conv_lookback: int) -> None:
        self._starts = np.array([[piece.start] for piece in slices])  # (S, 1)
        width = len(slices[0].tokens)
        parents = np.array([piece.parents or range(-1, width - 1) for piece in slices])  # (S, W)
        self._sees = np.zeros((len(slices), width, width), bool)  # a row's ancestors and itself
        for sees, own in zip(self._sees, parents.tolist(), strict=True):
            for row, parent in enumerate(own):
                if parent >= 0:
                    sees[row] = sees[parent]
                sees[row, row] = True

        # A convolution's input has L columns of state first, so row r is column r + L.
        state = np.broadcast_to(np.arange(conv_lookback) - 1, (len(slices), conv_lookback))
        column_before = np.hstack([state, parents + conv_lookback])  # (S, L + W)
        taps = [np.broadcast_to(np.arange(width) + conv_lookback, parents.shape)]
        for _ in range(conv_lookback):
            taps.insert(0, np.take_along_axis(column_before, taps[0], axis=1))
        # A seam is a row whose window is not L + 1 adjacent columns: rows 4 and 5 above.
        self._seam_slices, self._seam_rows = np.nonzero(taps[0] != taps[-1] - conv_lookback)
        # (seams, L + 1); above, [2, 3, 6] and [3, 6, 7]
        self._seam_columns = np.stack(taps, axis=-1)[self._seam_slices, self._seam_rows]

    def set_positions(self, positions: Tensor) -> None:
        """`positions` is (S * W,). A token's is the number of tokens that it follows."""
        positions.array(1)[:] = (self._starts + self._sees.sum(axis=2) - 1).ravel()

    def set_mask(self, attention: Tensor, cells: Tensor) -> None:
        """Hide from each token the pass's earlier tokens that are not its ancestors.

        `cells`, (S * W,), says where in the cache each row's key is. The mask is (S, W, columns).
        It has a column for every cell, or for each that an ascending list, (S, columns), names.
        """
        count, width, _ = self._sees.shape
        masks = attention.src[3].contents.array(4).reshape(count, width, -1)
        listed = attention.src[5].contents.array(2) if attention.src[5] else None
        for index, columns in enumerate(cells.array(1).reshape(count, width)):
            if listed is not None:
                columns = np.searchsorted(listed[index][listed[index] >= 0], columns)
            masks[index][:, columns] = np.where(self._sees[index], 0, -np.inf)

    def recompute_seams(self, convolution: Tensor) -> None:
        """Compute again the few rows whose window held another branch's tokens."""
        inputs = convolution.src[0].contents.array(3)  # (S, C, L + W)
        weights = convolution.src[1].contents.array(2)  # (C, L + 1)
        windows = inputs[self._seam_slices[:, None], :, self._seam_columns]  # (seams, L + 1, C)
        seams = np.einsum("stc,ct->sc", windows, weights)
        convolution.array(3)[self._seam_slices, self._seam_rows] = seams  # of (S, W, C)
