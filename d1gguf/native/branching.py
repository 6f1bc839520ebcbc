"""Makes each token of a packed lane follow its parent, and not the token before it.

Tokens meet in three places only: positions, the attention mask and the short convolutions.
"""

from collections.abc import Sequence

import numpy as np

from ..steps import Lane
from .tensor import Tensor


class Branching:
    def __init__(self, lanes: Sequence[Lane], reach: int) -> None:
        self._starts = np.array([[lane.start] for lane in lanes])
        width = len(lanes[0].tokens)
        parents = np.array([lane.parents or range(-1, width - 1) for lane in lanes])
        self._sees = np.zeros((len(lanes), width, width), bool)
        for sees, own in zip(self._sees, parents.tolist(), strict=True):
            for row, parent in enumerate(own):
                if parent >= 0:
                    sees[row] = sees[parent]
                sees[row, row] = True

        # A convolution's input has `reach` columns of state before the lane's own.
        state = np.broadcast_to(np.arange(reach) - 1, (len(lanes), reach))
        before = np.hstack([state, parents + reach])
        taps = [np.broadcast_to(np.arange(width) + reach, parents.shape)]
        for _ in range(reach):
            taps.insert(0, np.take_along_axis(before, taps[0], axis=1))
        self._lanes, self._rows = np.nonzero(taps[0] != taps[-1] - reach)
        self._taps = np.stack(taps, axis=-1)[self._lanes, self._rows]

    def set_positions(self, positions: Tensor) -> None:
        positions.array(1)[:] = (self._starts + self._sees.sum(axis=2) - 1).ravel()

    def set_mask(self, attention: Tensor, cells: Tensor) -> None:
        """Hide from each token the pass's earlier tokens that are not its ancestors."""
        count, width, _ = self._sees.shape
        masks = attention.src[3].contents.array(4).reshape(count, width, -1)
        listed = attention.src[5].contents.array(2) if attention.src[5] else None
        for lane, columns in enumerate(cells.array(1).reshape(count, width)):
            if listed is not None:  # the mask has a column for each cell in this ascending list
                columns = np.searchsorted(listed[lane][listed[lane] >= 0], columns)
            masks[lane][:, columns] = np.where(self._sees[lane], 0, -np.inf)

    def mend(self, convolution: Tensor) -> None:
        """Compute again the few rows whose window held another branch's tokens."""
        inputs, weights = convolution.src[0].contents.array(3), convolution.src[1].contents.array(2)
        windows = inputs[self._lanes[:, None], :, self._taps]
        convolution.array(3)[self._lanes, self._rows] = np.einsum("rtc,ct->rc", windows, weights)
