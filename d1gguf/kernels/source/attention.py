"""Flash attention in float32, for 64 queries that share their keys, and 64 keys at a time.

Queries lie across the lanes and keys are broadcast, so neither keys nor values need turning, and
the softmax never looks across a vector. A thread's scratch holds rows of 64 floats:

    queries (head size)   results (head size)   scores (64 keys)   peaks (1)   totals (1)
"""

from typing import Any

from numba import float32, int32, uint16

from ..jobs import F16, KEY_BLOCK, QUERY_LANES, Attention
from .common import (
    LOG2_E,
    NEXT_TASK,
    SMALL_TILE_SCALARS,
    TILE_SCALARS,
    TILE_VECTORS,
    exp2,
    leave,
    take,
)
from .vectors import (
    LANES,
    VECTOR_BYTES,
    function,
    inlined,
    largest,
    load,
    load_halves,
    maximum,
    prefetch,
    read,
    read_job,
    registers,
    splat,
    store,
    view,
)

ROW = 4 * QUERY_LANES
HIDDEN = float32("-inf")
ALL_SEEN, SOME_SEEN, NONE_SEEN = 0, 1, 2


def _tile(count: int) -> Any:
    @inlined
    def add(out: int, rows: int, steps: int, scalars: int, strides: Any) -> None:
        sums = registers(float32)
        for lane in range(0, ROW, TILE_VECTORS * VECTOR_BYTES):
            for cell in range(count * TILE_VECTORS):
                sums[cell] = splat(0, float32)
            for step in range(steps):
                for i in range(count):
                    scalar = read(scalars + i * strides[0] + step * strides[1], float32)
                    for vector in range(TILE_VECTORS):
                        row = load(rows + step * ROW + lane + vector * VECTOR_BYTES, float32)
                        sums[i * TILE_VECTORS + vector] = (
                            sums[i * TILE_VECTORS + vector] + row * scalar
                        )
            for cell in range(count * TILE_VECTORS):
                at = out + cell // TILE_VECTORS * ROW + lane + cell % TILE_VECTORS * VECTOR_BYTES
                store(at, load(at, float32) + sums[cell])

    return add


_add_tile, _add_small_tile = _tile(TILE_SCALARS), _tile(SMALL_TILE_SCALARS)


@function
def _add_products(out: int, count: int, rows: int, steps: int, scalars: int, strides: Any) -> None:
    """out[i] += rows[step] * scalars[i, step], for an even count of i."""
    whole = count - count % TILE_SCALARS
    for i in range(0, whole, TILE_SCALARS):
        _add_tile(out + i * ROW, rows, steps, scalars + i * strides[0], strides)
    for i in range(whole, count, SMALL_TILE_SCALARS):
        _add_small_tile(out + i * ROW, rows, steps, scalars + i * strides[0], strides)


@inlined
def _fill(start: int, rows: int, value: float) -> None:
    for at in range(start, start + rows * ROW, VECTOR_BYTES):
        store(at, splat(value, float32))


@inlined
def _visibility(job: Attention, mask: int, first_token: int, last_token: int) -> int:
    """A mask holds zeros and minus infinities, so its bits tell."""
    either, both = splat(0, int32), splat(-1, int32)
    for token in range(first_token, last_token + 1):
        for column in range(0, KEY_BLOCK, 2 * LANES):
            pairs = load(mask + 2 * (token * job.columns + column), int32)
            either, both = either | pairs, both & pairs
    if not largest(either & 0x40004000):
        return ALL_SEEN
    return SOME_SEEN if largest((both & 0x40004000) ^ 0x40004000) else NONE_SEEN


@inlined
def _cell(job: Attention, listed: int, column: int) -> int:
    """A column's offset in the keys and values. One that is only padding gets any real cell's."""
    column = min(column, job.columns - 1)
    return (max(read(listed + 4 * column, int32), 0) if listed else column) * job.cell_stride


@function
def _gather(job: Attention, source: int, listed: int, first_column: int, out: int) -> None:
    """A block of one head's keys or values, as (64, head size) floats."""
    for key in range(KEY_BLOCK):
        row = source + _cell(job, listed, first_column + key)
        upcoming = source + _cell(job, listed, first_column + key + KEY_BLOCK)
        for start in range(0, job.head_size, LANES):
            i = min(start, job.head_size - LANES)
            prefetch(upcoming + (2 if job.cell_kind == F16 else 4) * i)
            value = load_halves(row + 2 * i) if job.cell_kind == F16 else load(row + 4 * i, float32)
            store(out + 4 * (key * job.head_size + i), value)


@inlined
def _softmax_step(scores: int, results: int, head_size: int, peaks: int, totals: int) -> None:
    """Turn scores into weights, and shrink what was summed under a lower peak."""
    for lane in range(0, ROW, VECTOR_BYTES):
        old = peak = load(peaks + lane, float32)
        for at in range(scores + lane, scores + KEY_BLOCK * ROW, ROW):
            peak = maximum(peak, load(at, float32))
        shrink = exp2(old - peak)
        total = load(totals + lane, float32) * shrink
        for at in range(scores + lane, scores + KEY_BLOCK * ROW, ROW):
            weight = exp2(load(at, float32) - peak)
            store(at, weight)
            total = total + weight
        for at in range(results + lane, results + head_size * ROW, ROW):
            store(at, load(at, float32) * shrink)
        store(peaks + lane, peak)
        store(totals + lane, total)


@function
def _attend(job: Attention, scratch: int, piece: int, cell_head: int, first: int) -> None:
    """Lane i is query `first` + i, counting through each token's heads that share `cell_head`."""
    size, sharing = job.head_size, job.heads // job.cell_heads
    lanes = min(QUERY_LANES, job.tokens * sharing - first)
    queries, results, scores = scratch, scratch + size * ROW, scratch + 2 * size * ROW
    peaks = scores + KEY_BLOCK * ROW
    totals, cells = peaks + ROW, peaks + 2 * ROW
    _fill(queries, 2 * size + KEY_BLOCK + 2, 0)
    _fill(peaks, 1, -1e30)
    scale = view(int32(job.scale_bits), float32) * float32(LOG2_E)
    for lane in range(lanes):
        token, head = divmod(first + lane, sharing)
        query = job.queries + piece * job.query_slice_stride + token * job.query_token_stride
        query += (cell_head * sharing + head) * job.query_head_stride
        for i in range(size):
            store(queries + i * ROW + 4 * lane, read(query + 4 * i, float32) * scale)

    listed = job.listed_cells + 4 * piece * job.columns if job.listed_cells else 0
    for column in range(0, job.columns, KEY_BLOCK):
        mask, seen = job.mask + 2 * (piece * job.tokens * job.columns + column), ALL_SEEN
        if job.mask:
            seen = _visibility(job, mask, first // sharing, (first + lanes - 1) // sharing)
        if seen == NONE_SEEN:
            continue
        keys = min(KEY_BLOCK, job.columns - column)
        _fill(scores, keys, 0)
        _fill(scores + keys * ROW, KEY_BLOCK - keys, HIDDEN)
        for lane in range(lanes if seen == SOME_SEEN else 0):
            row = mask + 2 * ((first + lane) // sharing) * job.columns
            for key in range(KEY_BLOCK):
                store(
                    scores + key * ROW + 4 * lane,
                    HIDDEN if read(row + 2 * key, uint16) & 0x4000 else float32(0),
                )
        _gather(job, job.keys + cell_head * job.cell_head_stride, listed, column, cells)
        _add_products(scores, KEY_BLOCK, queries, size, cells, (4 * size, 4))
        _softmax_step(scores, results, size, peaks, totals)
        _gather(job, job.values + cell_head * job.cell_head_stride, listed, column, cells)
        _add_products(results, size, scores, keys, cells, (4, 4 * size))

    for lane in range(lanes):
        token, head = divmod(first + lane, sharing)
        out = job.out + 4 * size * (
            (piece * job.tokens + token) * job.heads + cell_head * sharing + head
        )
        share = float32(1) / read(totals + 4 * lane, float32)
        for i in range(size):
            store(out + 4 * i, read(results + i * ROW + 4 * lane, float32) * share)


@function
def attention_kernel(address: int, thread: int, threads: int) -> None:
    job = read_job(address, Attention)
    tiles = -(-job.tokens * (job.heads // job.cell_heads) // QUERY_LANES)
    task = take(job.shared, NEXT_TASK)
    while task < job.slices * job.cell_heads * tiles:
        piece, cell_head = divmod(task // tiles, job.cell_heads)
        scratch = job.private + thread * job.private_stride
        _attend(job, scratch, piece, cell_head, task % tiles * QUERY_LANES)
        task = take(job.shared, NEXT_TASK)
    leave(job.shared, threads)
