"""Has nodes of a graph computed by our kernels, as custom operations in ggml's own threads."""

import struct
from array import array
from ctypes import addressof, c_char_p, c_int
from itertools import count
from typing import TYPE_CHECKING

from ...kernels import jobs
from ...kernels.jobs import Attention, Product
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
    """Offer it each node before that is computed, and call `restore` when the graph is done."""

    def __init__(self, kernels: "Kernels", threads: int) -> None:
        self._kernels, self._workspace = kernels, Workspace(threads)
        self._originals: list[tuple[Tensor, int, bytes, array[int]]] = []
        self._last_products: list[tuple[Tensor, Product]] = []
        self._handlers = {
            b"MUL_MAT": self._product,
            b"SWIGLU": self._gated_product,
            b"FLASH_ATTN_EXT": self._attention,
        }

    def offer(self, operation: bytes, address: int) -> None:
        if handler := self._handlers.get(operation):
            handler(Tensor.from_address(address))
        if operation != b"MUL_MAT":
            self.computed()

    def computed(self) -> None:
        """The nodes offered so far can no longer be changed."""
        self._last_products.clear()

    def restore(self) -> None:
        """llama.cpp may use the same graph again."""
        for node, operation, settings, _ in self._originals:
            node.op = operation
            memoryview(node.op_params).cast("B")[:] = settings
        self._originals.clear()
        self._workspace.release()
        self.computed()

    def _product(self, node: Tensor) -> None:
        weights, inputs = node.src[0].contents, node.src[1].contents
        columns, rows, *batches = weights.ne
        multiple = jobs.COLUMN_MULTIPLES.get(weights.type)
        whole_tiles = multiple and not (columns % multiple or rows % jobs.ROW_MULTIPLE)
        plain = batches == [1, 1] and weights.nb[0] <= weights.nb[1] and not weights.extra
        if not (whole_tiles and plain and (tokens := inputs.evenly_spaced_floats())):
            self.computed()
            return
        job = Product(
            weights.type, weights.data, 0, weights.nb[1], rows, columns,
            inputs.data, inputs.nb[1], tokens, node.data, node.nb[1],
        )  # fmt: skip
        self._replace(node, f"product_{job.kind}", job)
        self._last_products.append((node, job))

    def _gated_product(self, node: Tensor) -> None:
        """The gate and up products just before it become part of it, and are never stored."""
        sources = [addressof(source.contents) for source in node.src[:2] if source]
        if len(sources) < 2 or [addressof(n) for n, _ in self._last_products[-2:]] != sources:
            return
        (gate_node, gate), (up_node, up) = self._last_products[-2:]
        if gate._replace(weights=up.weights, out=up.out) == up:
            gate_node.op = up_node.op = _NONE
            job = up._replace(gate=gate.weights, out=node.data, out_stride=node.nb[1])
            self._replace(node, f"product_{job.kind}", job)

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
                queries.data, *queries.nb[1:], keys.data, values.data, keys.type, *keys.nb[1:3],
                mask.data if mask else 0, listed.data if listed else 0, node.data,
                slices, tokens, heads, keys.ne[2], size, columns, scale_bits,
            )  # fmt: skip
            self._replace(node, "attention", job)

    def _replace(self, node: Tensor, kernel: str, job: Product | Attention) -> None:
        fields = array("q", self._workspace.fitted(job))  # type: ignore[type-var]
        self._originals.append((node, node.op, bytes(node.op_params), fields))
        function = self._kernels.address(kernel)
        node.op = _CUSTOM
        _CUSTOM_SETTINGS.pack_into(
            node.op_params, 0, function, _EVERY_THREAD, fields.buffer_info()[0]
        )
