"""What a kernel is told: a row of 64-bit integers. Strides are in bytes.

Every thread calls the kernel with the same job, and takes tasks from it until none is left.
"""

from typing import NamedTuple

# ggml's numbers for them
F32, F16, Q8_0, Q4_K, Q5_K, Q6_K, BF16 = 0, 1, 8, 12, 13, 14, 30

COLUMN_MULTIPLES = {Q4_K: 256, Q5_K: 256, Q6_K: 256, Q8_0: 256, BF16: 16, F16: 16}
"""The weight types that have a kernel, and what a row's length must be a multiple of."""
ROW_MULTIPLE = 16
PANEL_ROWS = 64
BLOCK_BYTES = 256  # of one row, unpacked: 256 bytes, or 128 words
MOST_GROUPS = 16  # scales in a block
QUERY_LANES = 64
KEY_BLOCK = 64
SHARED_HEADER_BYTES = 512  # the counters


class Product(NamedTuple):
    """out[token] = weights @ inputs[token], times silu(gate @ inputs[token]) if there is a gate.

    All inputs are read before any output is written, so the two may overlap.
    """

    kind: int
    weights: int
    gate: int
    weight_stride: int
    rows: int
    columns: int
    inputs: int
    input_stride: int
    tokens: int
    out: int
    out_stride: int
    token_parts: int = 1
    """Into how many tasks each panel's tokens are cut, where there are few panels to a thread."""
    shared: int = 0
    private: int = 0
    private_stride: int = 0

    def scratch_bytes(self) -> tuple[int, int]:
        """What all threads share, and what each has to itself."""
        blocks = -(-self.columns * (2 if self.kind in (F16, BF16) else 1) // BLOCK_BYTES)
        tokens = self.tokens + 1
        shared = blocks * tokens * (BLOCK_BYTES + 8 * MOST_GROUPS)
        return shared, PANEL_ROWS * (BLOCK_BYTES + 8 * MOST_GROUPS + 2 * 4 * tokens)


class Attention(NamedTuple):
    """ggml's flash attention. Several query heads may share each head of keys and values."""

    queries: int
    query_token_stride: int
    query_head_stride: int
    query_slice_stride: int
    keys: int
    values: int
    cell_kind: int
    cell_stride: int
    cell_head_stride: int
    mask: int
    """Half floats, zero where a token sees a column, as (slices, tokens, columns). Or 0."""
    listed_cells: int
    """The cell of each column, as int32 (slices, columns), or 0 if they are the same."""
    out: int
    slices: int
    tokens: int
    heads: int
    cell_heads: int
    head_size: int
    columns: int
    scale_bits: int
    shared: int = 0
    private: int = 0
    private_stride: int = 0

    def scratch_bytes(self) -> tuple[int, int]:
        rows = 2 * self.head_size + KEY_BLOCK + 2
        return 0, 4 * (rows * QUERY_LANES + 2 * KEY_BLOCK * self.head_size)


class Norm(NamedTuple):
    """Each of some contiguous rows over its root mean square, times `weights`. May be in place."""

    inputs: int
    weights: int
    out: int
    rows: int
    columns: int
    epsilon_bits: int
    shared: int = 0
    private: int = 0
    private_stride: int = 0

    def scratch_bytes(self) -> tuple[int, int]:
        return 0, 4 * ROW_MULTIPLE


class Convolution(NamedTuple):
    """(slices, channels, 2 + tokens) with weights (channels, 3), to (slices, tokens, channels)."""

    inputs: int
    weights: int
    out: int
    slices: int
    channels: int
    tokens: int
    shared: int = 0
    private: int = 0
    private_stride: int = 0

    def scratch_bytes(self) -> tuple[int, int]:
        return 0, 3 * 4 * ROW_MULTIPLE


Job = Product | Attention | Norm | Convolution
