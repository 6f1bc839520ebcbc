"""Steers a pass on the CPU through llama.cpp's callback on each node of the graph.

llama.cpp asks about the nodes in order until one is wanted, computes up to there, and then shows
that node. So an input can be changed when it is asked about, and a result when it is shown.
Wanting a node and then refusing it when shown ends the graph.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...errors import EngineError
from ...plan.steps import Evaluate
from ..header import Shape
from .branching import Branching
from .importance import Importance
from .narrowing import Narrowed
from .substitution import Substitution
from .tensor import Tensor, operation


class GraphEditor:
    def __init__(self, shape: Shape, substitution: Substitution | None, keeps_hidden: bool) -> None:
        self._keeps_hidden = keeps_hidden
        self._shape, self._substitution = shape, substitution
        self._last_values = f"cache_v_l{shape.last_attention_layer} ".encode()

    def begin(self, step: Evaluate, logits: int, importance: Importance | None) -> None:
        self.ended_early, self._importance = False, importance
        self._size, self._top_layer_rows, self._logits = step.size, step.top_layer_rows, logits
        if importance:  # the tails alone are five tokens, too few to say what matters
            self._top_layer_rows = None
        self.hidden: list[NDArray[np.float32]] = []
        """The last hidden state of each output, if they are kept."""
        self._error: Exception | None = None
        self._when_shown: list[Callable[[], None]] = []
        self._handlers: dict[bytes, Callable[[Tensor], bool]] = {b"SET_ROWS": self._store}
        self._edits_left = 0
        if any(piece.parents for piece in step.slices):
            self._branching = Branching(step.slices, self._shape.conv_lookback)
            self._handlers |= {
                b"ROPE": self._rotation,
                b"FLASH_ATTN_EXT": self._attention,
                b"SSM_CONV": self._convolution,
            }
            self._edits_left = 2 + self._shape.convolutions

    def end(self) -> None:
        if self._substitution:
            self._substitution.restore()

    def check(self) -> None:
        """A packed pass that was not steered all the way would give wrong answers."""
        if self._error or self._edits_left:
            reason = self._error or "its graph is not the one that d1gguf knows"
            raise EngineError(f"could not steer a pass of llama.cpp: {reason}") from self._error

    def __call__(self, address: int, asking: bool, _: object) -> bool:
        # Stopping ends one backend's share of the graph, so any later share is stopped too.
        if self.ended_early or self._error:
            return asking
        try:
            if not asking:
                if self._substitution:
                    self._substitution.computed()
                while self._when_shown:
                    self._when_shown.pop()()
                return True
            handler = self._handlers.get(kind := operation(address))
            wanted = handler is not None and handler(Tensor.from_address(address))
            if kind == b"MUL_MAT" and (self._importance or self._keeps_hidden):
                wanted |= self._observe(Tensor.from_address(address))
            if self._substitution:
                self._substitution.offer(kind, address)
            return wanted
        except Exception as error:  # ctypes would print it and go on
            self._error = error
            return asking

    def _observe(self, product: Tensor) -> bool:
        if self._keeps_hidden and product.name == b"result_output" and product.ne[1]:
            self._when_shown.append(
                lambda: self.hidden.extend(product.src[1].contents.fetched_rows())
            )
        if self._importance:
            self._when_shown.append(partial(self._importance.add, product))
        return bool(self._when_shown)

    def _rotation(self, node: Tensor) -> bool:
        self._branching.set_positions(node.src[1].contents)
        return self._edited_input(b"ROPE")

    def _attention(self, node: Tensor) -> bool:
        self._branching.set_mask(node, self._cells)
        return self._edited_input(b"FLASH_ATTN_EXT")

    def _edited_input(self, kind: bytes) -> bool:
        del self._handlers[kind]  # every layer reads the same input
        self._edits_left -= 1
        return False

    def _convolution(self, node: Tensor) -> bool:
        self._when_shown.append(partial(self._branching.recompute_seams, node))
        self._edits_left -= 1
        return True

    def _store(self, node: Tensor) -> bool:
        """Once the last attention layer has stored its values, only the tails matter."""
        if node.name.startswith(b"cache_k_"):
            self._cells = node.src[1].contents
        elif node.name.startswith(self._last_values) and self._top_layer_rows is not None:
            self.ended_early = not self._top_layer_rows
            self._handlers[b"MUL_MAT"] = partial(self._product, self._top_layer_rows)
        return self.ended_early

    def _product(self, top_layer_rows: range, node: Tensor) -> bool:
        columns, rows = node.ne[:2]
        if node.name == b"result_output" and not node.src[0].contents.extra:  # not repacked
            narrowed = Narrowed(node, range(rows), self._logits)
        elif rows == self._size:  # at the very end, llama.cpp keeps only the outputs itself
            narrowed = Narrowed(node, top_layer_rows, columns)
        else:
            return False
        self._when_shown.append(narrowed.restore)
        return True
