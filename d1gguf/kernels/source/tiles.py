"""The two sides of the inner loop: rounding the inputs, and multiplying a tile.

One token's block of inputs is 256 bytes of integers. Its *notes* hold two 32-bit values a group:
the scale, and what the weights' zero or offset adds to the product.
"""

from functools import cache
from typing import Any

from numba import float32, int8, int16, int32

from ..jobs import BLOCK_BYTES, PANEL_ROWS
from .common import TILE_VECTORS, load_tile_row
from .unpack import OFFSETS, SCALES, STEP_BYTES, STEPS, TINY, WORD_LIMIT, Codes
from .vectors import (
    LANES,
    TARGET,
    VECTOR_BYTES,
    Lanes,
    add_byte_dots,
    add_word_dots,
    byte_pair_dots,
    function,
    in_order,
    inlined,
    largest,
    load,
    maximum,
    read,
    registers,
    rounded,
    splat,
    store,
    store_narrowed,
    to_float,
    total,
    view,
    with_signs_of,
    word_dots,
)


@cache
def input_rounder(codes: Codes) -> Any:
    size, groups, zero, has_offsets = (
        codes.element_bytes,
        codes.groups,
        codes.zero,
        codes.has_offsets,
    )
    element, limit = (int8, 127) if size == 1 else (int16, WORD_LIMIT)
    group_size = BLOCK_BYTES // size // groups

    @inlined
    def values(source: int, column: int, columns_left: int) -> Lanes:
        inside = size == 1 or column < columns_left  # only float weights can end within a block
        return load(source + 4 * column, float32) if inside else splat(0, float32)

    @function
    def round_block(source: int, columns_left: int, integers: int, notes: int) -> None:
        for group in range(groups):
            first = group * group_size
            tops = view(splat(TINY, float32), int32)  # compared as bits, a NaN is the largest
            for column in range(first, first + group_size, LANES):
                tops = maximum(tops, view(values(source, column, columns_left), int32) & 0x7FFFFFFF)
            top = view(largest(tops), float32)
            sums = splat(0, int32)
            for column in range(first, first + group_size, LANES):
                whole = rounded(values(source, column, columns_left) * (float32(limit) / top))
                store_narrowed(integers + size * column, whole, element)
                sums = sums + whole
            scale = top * float32(1 / limit)
            store(notes + 8 * group, scale)
            if has_offsets:
                store(notes + 8 * group + 4, float32(total(sums)))
            else:
                store(notes + 8 * group + 4, int32(-zero * total(sums)))

    return round_block


def _dot_products(codes: Codes) -> tuple[Any, Any, int]:
    """How to add a step's products to partial sums, how to finish those, and after how many."""
    steps = STEPS // codes.groups

    @inlined
    def as_they_are(sums: Lanes) -> Lanes:
        return sums

    @inlined
    def widened(sums: Lanes) -> Lanes:
        return word_dots(sums, splat(1, int16))

    @inlined
    def add_words(sums: Lanes, weights: Lanes, inputs: Lanes) -> Lanes:
        return in_order(sums + word_dots(weights, inputs))

    @inlined
    def add_small_bytes(sums: Lanes, weights: Lanes, inputs: Lanes) -> Lanes:
        return view(in_order(view(sums, int16) + byte_pair_dots(weights, inputs)), int32)

    @inlined
    def add_signed_bytes(sums: Lanes, weights: Lanes, inputs: Lanes) -> Lanes:
        # Magnitudes are at most 128, so two products cannot saturate.
        dots = byte_pair_dots(with_signs_of(weights, weights), with_signs_of(inputs, weights))
        return in_order(sums + widened(dots))

    if TARGET.has_vnni:
        return add_byte_dots if codes.element_bytes == 1 else add_word_dots, as_they_are, steps
    if codes.element_bytes == 2 or codes.signed:
        return add_signed_bytes if codes.signed else add_words, as_they_are, steps
    return add_small_bytes, widened, codes.run


@cache
def tile_multiplier(codes: Codes, tokens: int) -> Any:
    """Adds an unpacked block's products with a few tokens to their sums, (tokens, 64 rows).

                   rows, across the lanes of TILE_VECTORS vectors
                 +--------+--------+--------+--------+
    step's codes |  load  |  load  |  load  |  load  |
                 +--------+--------+--------+--------+
    token 0  -->    dot      dot      dot      dot       each token's four bytes are
    token 1  -->    dot      dot      dot      dot       broadcast, and every partial
    ...                                                  sum stays in its register
    """
    add_dots, finished, run = _dot_products(codes)
    groups, steps, has_offsets = codes.groups, STEPS // codes.groups, codes.has_offsets
    cells = tokens * TILE_VECTORS

    @inlined
    def dot_group(totals: Lanes, weights: int, inputs: int) -> None:
        partial = registers(int32)
        for cell in range(cells):
            totals[cell] = splat(0, int32)
        for first in range(0, steps, run):
            for cell in range(cells):
                partial[cell] = splat(0, int32)
            for step in range(first, first + run):
                step_codes = load_tile_row(weights + step * STEP_BYTES, int32)
                for token in range(tokens):
                    four = splat(read(inputs + token * BLOCK_BYTES + 4 * step, int32), int32)
                    for vector in range(TILE_VECTORS):
                        cell = token * TILE_VECTORS + vector
                        partial[cell] = add_dots(partial[cell], step_codes[vector], four)
            for cell in range(cells):
                totals[cell] = totals[cell] + finished(partial[cell])

    @inlined
    def add_scaled(totals: Lanes, factors: int, notes: int, sums: int) -> None:
        for token in range(tokens):
            note = notes + 8 * groups * token
            scale, extra = read(note, float32), read(note + 4, int32)
            for vector in range(TILE_VECTORS):
                row = vector * VECTOR_BYTES
                dots, at = totals[token * TILE_VECTORS + vector], sums + token * STEP_BYTES + row
                if has_offsets:
                    value = load(factors + OFFSETS + row, float32) * view(extra, float32)
                    value = value + to_float(dots) * load(factors + SCALES + row, float32)
                else:
                    value = to_float(dots + extra) * load(factors + SCALES + row, float32)
                store(at, load(at, float32) + value * scale)

    @function
    def multiply(block: int, inputs: int, notes: int, sums: int) -> None:
        totals = registers(int32)
        for row in range(0, 4 * PANEL_ROWS, TILE_VECTORS * VECTOR_BYTES):
            for group in range(groups):
                dot_group(
                    totals, block + row + group * steps * STEP_BYTES, inputs + 4 * group * steps
                )
                add_scaled(totals, block + row + group * STEP_BYTES, notes + 8 * group, sums + row)

    return multiply
