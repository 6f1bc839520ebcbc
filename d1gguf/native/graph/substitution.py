"""Has nodes of a graph computed by our kernels, as custom operations in ggml's own threads."""

import struct
from array import array
from collections import deque
from ctypes import addressof, c_char_p, c_int
from itertools import count
from typing import TYPE_CHECKING

from ...kernels import jobs
from ...kernels.jobs import Attention, Convolution, Job, Norm, Product
from ...kernels.workspace import Workspace
from .. import library
from .tensor import Tensor

if TYPE_CHECKING:
    from ...kernels.loader import Kernels

_operation_name = library.bind("ggml_op_name", c_char_p, c_int)
_NONE, _CUSTOM = 0, next(op for op in count() if _operation_name(op) == b"CUSTOM")
_CUSTOM_SETTINGS = struct.Struct("PiP")  # function, tasks, user data
_EVERY_THREAD = -1


class Substitution:
    """Offer it each node before that is computed, and call `restore` when the graph is done.

    A node whose type or shape has no kernel is left to llama.cpp.
    """

    def __init__(self, kernels: "Kernels", threads: int) -> None:
        self._kernels, self._workspace = kernels, Workspace(threads)
        self._originals: list[tuple[Tensor, int, bytes]] = []
        self._jobs: list[array[int]] = []
        self._waiting: deque[tuple[bytes, int]] = deque(maxlen=2)
        """The last nodes that were offered and are not yet computed, which can still be fused."""
        self._products: dict[int, Product] = {}
        self._handlers = {
            b"MUL_MAT": self._product,
            b"SWIGLU": self._gated_product,
            b"FLASH_ATTN_EXT": self._attention,
            b"MUL": self._weighted_norm,
            b"SSM_CONV": self._convolution,
        }

    def offer(self, operation: bytes, address: int) -> None:
        if handler := self._handlers.get(operation):
            handler(Tensor.from_address(address))
        self._waiting.append((operation, address))

    def computed(self) -> None:
        """The nodes offered so far can no longer be changed."""
        self._waiting.clear()

    def restore(self) -> None:
        """llama.cpp may use the same graph again."""
        for node, operation, settings in self._originals:
            node.op = operation
            memoryview(node.op_params).cast("B")[:] = settings
        for held in (self._originals, self._jobs, self._products):
            held.clear()
        self._workspace.release()
        self.computed()

    def _product(self, node: Tensor) -> None:
        weights, inputs = node.src[0].contents, node.src[1].contents
        columns, rows, *batches = weights.ne
        multiple = jobs.COLUMN_MULTIPLES.get(weights.type)
        whole_tiles = multiple and not (columns % multiple or rows % jobs.ROW_MULTIPLE)
        plain = batches == [1, 1] and weights.nb[0] <= weights.nb[1] and not weights.extra
        if not (whole_tiles and plain and (tokens := inputs.evenly_spaced_floats())):
            return
        job = Product(
            weights.type, weights.data, 0, weights.nb[1], rows, columns,
            inputs.data, inputs.nb[1], tokens, node.data, node.nb[1],
        )  # fmt: skip
        self._replace(node, f"product_{job.kind}", job)
        self._products[addressof(node)] = job

    def _gated_product(self, node: Tensor) -> None:
        """The gate and up products just before it become part of it, and are never stored."""
        sources = [addressof(source.contents) for source in node.src[:2] if source]
        products = [self._products.get(address) for _, address in self._waiting]
        if sources != [address for _, address in self._waiting] or len(sources) < 2:
            return
        gate, up = products
        if gate and up and gate._replace(weights=up.weights, out=up.out) == up:
            node.src[0].contents.op = node.src[1].contents.op = _NONE
            job = up._replace(gate=gate.weights, out=node.data, out_stride=node.nb[1])
            self._replace(node, f"product_{job.kind}", job)

    def _weighted_norm(self, node: Tensor) -> None:
        """Only where the product overwrites the norm, which shows that nothing else reads it."""
        norm, weights = node.src[0].contents, node.src[1].contents
        if not self._waiting or self._waiting[-1] != (b"RMS_NORM", addressof(norm)):
            return
        inputs, columns = norm.src[0].contents, node.ne[0]
        plain = weights.evenly_spaced_floats() == 1 and weights.ne[0] == columns
        fits = node.data == norm.data and inputs.nb[1] == 4 * columns and columns % 16 == 0
        if plain and fits and (rows := inputs.evenly_spaced_floats()):
            # It runs in the norm's place, since the inputs may be freed after that.
            job = Norm(inputs.data, weights.data, node.data, rows, columns, norm.op_params[0])
            self._replace(norm, "norm", job)
            self._skip(node)

    def _convolution(self, node: Tensor) -> None:
        inputs, weights = node.src[0].contents, node.src[1].contents
        channels, tokens, slices, _ = node.ne
        dense = inputs.evenly_spaced_floats() and inputs.nb[1] == 4 * (tokens + 2)
        if (
            dense
            and (weights.type, weights.nb[1]) == (jobs.F32, 12)
            and tokens > 1
            and channels % 16 == 0
        ):
            job = Convolution(inputs.data, weights.data, node.data, slices, channels, tokens)
            self._replace(node, "convolution", job)

    def _attention(self, node: Tensor) -> None:
        queries, keys, values, mask, sinks, listed = (
            s.contents if s else None for s in node.src[:6]
        )
        assert queries and keys and values
        scale_bits, bias, softcap = node.op_params[:3]
        size, tokens, heads, slices = queries.ne
        columns = listed.ne[0] if listed else keys.ne[1]
        plain = not (sinks or bias or softcap) and queries.type == jobs.F32 and size % 2 == 0
        alike = (keys.type, keys.ne[:], keys.nb[1:3]) == (values.type, values.ne[:], values.nb[1:3])
        cells_fit = keys.type in (jobs.F16, jobs.F32) and keys.ne[3] == 1 and size >= 16
        mask_fits = not mask or (
            mask.type == jobs.F16
            and mask.ne[:] == [columns, tokens, 1, slices]
            and columns % jobs.KEY_BLOCK == 0
        )
        if plain and alike and cells_fit and mask_fits:
            job = Attention(
                queries.data, queries.nb[1], queries.nb[2], queries.nb[3],
                keys.data, values.data, keys.type, keys.nb[1], keys.nb[2],
                mask.data if mask else 0, listed.data if listed else 0, node.data,
                slices, tokens, heads, keys.ne[2], size, columns, scale_bits,
            )  # fmt: skip
            self._replace(node, "attention", job)

    def _replace(self, node: Tensor, kernel: str, job: Job) -> None:
        self._skip(node)
        self._jobs.append(fields := array("q", self._workspace.fitted(job)))
        node.op, function = _CUSTOM, self._kernels.address(kernel)
        _CUSTOM_SETTINGS.pack_into(
            node.op_params, 0, function, _EVERY_THREAD, fields.buffer_info()[0]
        )

    def _skip(self, node: Tensor) -> None:
        self._originals.append((node, node.op, bytes(node.op_params)))
        node.op = _NONE
