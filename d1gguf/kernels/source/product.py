"""A matrix product: round the inputs once, then take the weights a panel of 64 rows at a time.

Each block of a panel is unpacked into the first-level cache, where it meets every token.
"""

from typing import Any

from numba import float32

from ..jobs import BLOCK_BYTES, PANEL_ROWS, SHARED_HEADER_BYTES, Product
from .common import (
    INPUTS_DONE,
    LOG2_E,
    NEXT_INPUT,
    NEXT_TASK,
    SMALL_TILE_SCALARS,
    TILE_SCALARS,
    exp2,
    leave,
    take,
    wait_until,
)
from .tiles import input_rounder, tile_multiplier
from .unpack import STEP_BYTES, UNPACKED_BYTES, WeightType
from .vectors import LANES, function, inlined, load, prefetch, read_job, splat, store

LINE_BYTES = 64


def product_kernel(weight_type: WeightType) -> Any:
    codes, unpack, source_bytes = weight_type.codes, weight_type.unpack, weight_type.source_bytes
    round_block = input_rounder(codes)
    multiply = tile_multiplier(codes, TILE_SCALARS)
    multiply_few = tile_multiplier(codes, SMALL_TILE_SCALARS)
    block_columns, note_bytes = BLOCK_BYTES // codes.element_bytes, 8 * codes.groups

    @inlined
    def places(job: Product, block: int, token: int) -> tuple[int, int]:
        """Of rounded inputs and of their notes. Both are laid out as (blocks, tokens)."""
        blocks, tokens = -(-job.columns // block_columns), job.tokens + job.tokens % 2
        index, integers = block * tokens + token, job.shared + SHARED_HEADER_BYTES
        notes = integers + blocks * tokens * BLOCK_BYTES
        return integers + index * BLOCK_BYTES, notes + index * note_bytes

    @inlined
    def round_inputs(job: Product) -> None:
        tasks = -(-job.tokens // 8)
        task = take(job.shared, NEXT_INPUT)
        while task < tasks:
            # Tiles take tokens in pairs, so an odd last one is rounded twice.
            for token in range(8 * task, min(8 * task + 8, job.tokens + job.tokens % 2)):
                row = job.inputs + min(token, job.tokens - 1) * job.input_stride
                for column in range(0, job.columns, block_columns):
                    integers, notes = places(job, column // block_columns, token)
                    round_block(row + 4 * column, job.columns - column, integers, notes)
            take(job.shared, INPUTS_DONE)
            task = take(job.shared, NEXT_INPUT)
        wait_until(job.shared, INPUTS_DONE, tasks)

    @inlined
    def multiply_block(
        job: Product, unpacked: int, block: int, tokens: Any, sums: int, upcoming: int
    ) -> None:
        """Between tiles it fetches the `upcoming` block, so memory and multiplier work together."""
        first, stop = tokens
        rows_a_tile = -(-PANEL_ROWS * TILE_SCALARS // (stop - first))
        token, row = first, 0
        while token < stop:
            for ahead in range(row, min(row + rows_a_tile, PANEL_ROWS)):
                for line in range(0, source_bytes + LINE_BYTES - 16, LINE_BYTES):
                    prefetch(upcoming + ahead * job.weight_stride + line)
            row += rows_a_tile
            integers, notes = places(job, block, token)
            at = sums + (token - first) * STEP_BYTES
            if stop - token >= TILE_SCALARS:
                multiply(unpacked, integers, notes, at)
                token += TILE_SCALARS
            else:
                multiply_few(unpacked, integers, notes, at)
                token += SMALL_TILE_SCALARS

    @function
    def kernel(address: int, thread: int, threads: int) -> None:
        job = read_job(address, Product)
        unpacked = job.private + thread * job.private_stride
        even_tokens, parts = job.tokens + job.tokens % 2, job.token_parts
        part_tokens = -(-even_tokens // (parts * TILE_SCALARS)) * TILE_SCALARS
        blocks, matrices = -(-job.columns // block_columns), 2 if job.gate else 1
        panel_bytes = PANEL_ROWS * job.weight_stride
        round_inputs(job)
        task = take(job.shared, NEXT_TASK)
        while task // parts * PANEL_ROWS < job.rows:
            first_row, panel = task // parts * PANEL_ROWS, task // parts * panel_bytes
            first = task % parts * part_tokens
            tokens = first, min(first + part_tokens, even_tokens)
            rows = min(PANEL_ROWS, job.rows - first_row)
            for matrix in range(matrices):
                source = (job.gate if matrix else job.weights) + panel
                sums = unpacked + UNPACKED_BYTES + matrix * even_tokens * STEP_BYTES
                _clear(sums, tokens[1] - first)
                for block in range(blocks):
                    start = source + block * source_bytes
                    upcoming = start + source_bytes
                    if block == blocks - 1 and matrix < matrices - 1:
                        upcoming = job.gate + panel
                    elif block == blocks - 1:
                        task = take(job.shared, NEXT_TASK)
                        upcoming = job.weights + task // parts * panel_bytes
                    for row in range(0, rows, LANES):
                        left = job.columns - block * block_columns
                        unpack(
                            start + row * job.weight_stride,
                            job.weight_stride,
                            unpacked + 4 * row,
                            left,
                        )
                    if tokens[1] > first:
                        multiply_block(job, unpacked, block, tokens, sums, upcoming)
            _write(job, unpacked + UNPACKED_BYTES, first_row, rows, tokens)
        leave(job.shared, threads)

    return kernel


@function
def _clear(sums: int, tokens: int) -> None:
    for at in range(sums, sums + tokens * STEP_BYTES, 4 * LANES):
        store(at, splat(0, float32))


@function
def _write(job: Product, sums: int, first_row: int, rows: int, tokens: Any) -> None:
    gates = (job.tokens + job.tokens % 2) * STEP_BYTES
    for token in range(tokens[0], min(tokens[1], job.tokens)):
        for row in range(0, rows, LANES):
            at = sums + (token - tokens[0]) * STEP_BYTES + 4 * row
            value = load(at, float32)
            if job.gate:
                gate = load(at + gates, float32)
                value = value * gate / (exp2(gate * -LOG2_E) + 1)
            store(job.out + token * job.out_stride + 4 * (first_row + row), value)
