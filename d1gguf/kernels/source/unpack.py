"""GGUF's weight types, each unpacked into the one form that the tile loop reads.

A *block* is 256 bytes of each of a panel's 64 rows. Rows lie across the lanes, so that one
broadcast of four input bytes serves them all:

    codes    (64 steps, 64 rows)  4 bytes or 2 words each
    scales   (groups, 64 rows)    float32
    offsets  (groups, 64 rows)    float32; a weight is scale * (code - zero) + offset

An unpack fills LANES rows of it. `source` is the first row's data, and `block` that row's place.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numba import float32, int16, int32, uint16

from .. import jobs
from ..jobs import BLOCK_BYTES, MOST_GROUPS, PANEL_ROWS
from .vectors import (
    TARGET,
    Lanes,
    function,
    inlined,
    load,
    load_columns,
    low_halves,
    maximum,
    registers,
    rounded,
    splat,
    store,
    to_float,
    view,
)

STEPS = BLOCK_BYTES // 4
STEP_BYTES = 4 * PANEL_ROWS
SCALES = STEPS * STEP_BYTES
OFFSETS = SCALES + MOST_GROUPS * STEP_BYTES
UNPACKED_BYTES = OFFSETS + MOST_GROUPS * STEP_BYTES
WORD_LIMIT = 4095  # 128 products of two of these stay below 2**31
TINY = 1e-30  # keeps the scale of a block of zeros from dividing by zero
# With VNNI, a scale for every 32 weights would take a third of the multiplier's time. So the 4 to
# 6 bits of a K-quant are spread over 8 with one scale a block, which adds little to their error.
# AVX2 does better on the codes as they are: several products of small ones fit in 16 bits.
ONE_SCALE = TARGET.has_vnni


@dataclass(frozen=True)
class Codes:
    """How unpacked weights are to be multiplied."""

    element_bytes: int
    groups: int
    zero: int = 0
    has_offsets: bool = False
    run: int = 1
    """On AVX2, how many steps' products can add up in 16 bits."""
    signed: bool = False


@dataclass(frozen=True)
class WeightType:
    source_bytes: int
    """Of one row of a block."""
    unpack: Callable[..., None]
    codes: Codes


@inlined
def _magnitude(value: Lanes) -> Lanes:
    """As integer bits, by which a NaN is larger than any number."""
    return view(value, int32) & 0x7FFFFFFF


@inlined
def _byte(words: Lanes, index: int) -> Lanes:
    return (words >> (8 * index)) & 0xFF


@inlined
def _store_scales(block: int, scales: Lanes, offsets: Lanes, groups: int, top_code: int) -> None:
    """With ONE_SCALE, it also turns each group's pair into what `_store_codes` needs."""
    if not ONE_SCALE:
        for group in range(groups):
            store(block + SCALES + group * STEP_BYTES, scales[group])
            store(block + OFFSETS + group * STEP_BYTES, offsets[group])
        return
    top = _magnitude(splat(TINY, float32))
    for group in range(groups):
        highest = scales[group] * top_code + offsets[group]
        top = maximum(top, maximum(_magnitude(offsets[group]), _magnitude(highest)))
    store(block + SCALES, view(top, float32) * (1 / 127))
    gain = splat(127 * 256, float32) / view(top, float32)
    for group in range(groups):  # in 8.8 fixed point, in both halves of the lane
        slope = rounded(scales[group] * gain) & 0xFFFF
        base = rounded(offsets[group] * gain + 128.5 * 256)
        scales[group] = view(slope | (slope << 16), float32)
        offsets[group] = view(base | (base << 16), float32)


@inlined
def _store_codes(block: int, step: int, codes: Lanes, scale: Lanes, offset: Lanes) -> None:
    if ONE_SCALE:
        pairs, slope, base = view(codes, uint16), view(scale, uint16), view(offset, uint16)
        even, odd = (pairs & 0xFF) * slope + base, (pairs >> 8) * slope + base
        codes = view((even >> 8) | (odd & 0xFF00), int32)
    store(block + step * STEP_BYTES, codes)


def _q4_or_q5(bits: int) -> Any:
    """d and dmin, 12 bytes of 6-bit scales and minima, 32 of fifth bits if any, 128 of nibbles."""
    has_fifth_bits, nibbles_at = bits == 5, 48 if bits == 5 else 16

    @function
    def unpack(source: int, stride: int, block: int, _: int) -> None:
        factors, first, second, third = load_columns(source, stride)
        step_size, minimum_size = low_halves(factors), low_halves(factors >> 16) * -1
        scales, offsets = registers(float32), registers(float32)
        for i in range(4):
            a, b, c = _byte(first, i), _byte(second, i), _byte(third, i)
            scales[i] = to_float(a & 63) * step_size
            offsets[i] = to_float(b & 63) * minimum_size
            scales[i + 4] = to_float((c & 15) | (a >> 6 << 4)) * step_size
            offsets[i + 4] = to_float((c >> 4) | (b >> 6 << 4)) * minimum_size
        _store_scales(block, scales, offsets, 8, 2**bits - 1)
        for half in range(2):
            if has_fifth_bits:
                fifth = load_columns(source + 16 + 16 * half, stride)
            for pair in range(4):
                nibbles = load_columns(source + nibbles_at + 32 * pair + 16 * half, stride)
                for high in range(2):
                    group = 2 * pair + high
                    for i in range(4):
                        codes = (nibbles[i] >> (4 * high)) & 0x0F0F0F0F
                        if has_fifth_bits:
                            codes = codes | ((fifth[i] >> group) & 0x01010101) << 4
                        step = 8 * group + 4 * half + i
                        _store_codes(block, step, codes, scales[group], offsets[group])

    return unpack


@function
def _q6(source: int, stride: int, block: int, _: int) -> None:
    """128 bytes of low nibbles, 64 of high bit pairs, 16 signed scales, then d."""
    step_size = low_halves(load_columns(source + 194, stride)[3] >> 16)
    packed = load_columns(source + 192, stride)
    scales, offsets = registers(float32), registers(float32)
    for group in range(16):
        scales[group] = to_float(packed[group // 4] << (24 - 8 * (group % 4)) >> 24) * step_size
        offsets[group] = scales[group] * -32
    _store_scales(block, scales, offsets, 16, 63)
    for part in range(4):
        side, half = part // 2, part % 2
        pairs = load_columns(source + 128 + 16 * part, stride)
        for odd in range(2):
            nibbles = load_columns(source + 64 * side + 32 * odd + 16 * half, stride)
            for high in range(2):
                quarter = 2 * high + odd
                group = 8 * side + 2 * quarter + half
                for i in range(4):
                    low_bits = (nibbles[i] >> (4 * high)) & 0x0F0F0F0F
                    codes = low_bits | ((pairs[i] >> (2 * quarter)) & 0x03030303) << 4
                    _store_codes(block, 4 * group + i, codes, scales[group], offsets[group])


@function
def _q8(source: int, stride: int, block: int, _: int) -> None:
    """Eight times d and 32 signed bytes. One scale for them all would double their error."""
    for group in range(8):
        start = source + 34 * group
        store(block + SCALES + group * STEP_BYTES, low_halves(load_columns(start, stride)[0]))
        for half in range(2):
            codes = load_columns(start + 2 + 16 * half, stride)
            for i in range(4):
                at = block + (8 * group + 4 * half + i) * STEP_BYTES
                store(at, codes[i] ^ 0x80808080 if ONE_SCALE else codes[i])


def _floats(to_floats: Any) -> Any:
    """16-bit floats become 13-bit integers, which is finer than BF16 for all but the smallest."""

    @function
    def unpack(source: int, stride: int, block: int, columns_left: int) -> None:
        tops = splat(0, int16)
        for step in range(0, STEPS, 4):
            zeros = splat(0, int32)
            inside = 2 * step < columns_left
            pairs = (
                load_columns(source + 4 * step, stride) if inside else (zeros, zeros, zeros, zeros)
            )
            for i in range(4):
                store(block + (step + i) * STEP_BYTES, pairs[i])
                tops = maximum(tops, view(pairs[i], int16) & 0x7FFF)
        both = view(tops, int32)
        top = maximum(to_floats(maximum(both & 0xFFFF, both >> 16)), TINY)
        store(block + SCALES, top * (1 / WORD_LIMIT))
        gain = splat(WORD_LIMIT, float32) / top
        for at in range(block, block + SCALES, STEP_BYTES):
            pair = load(at, int32)
            even, odd = rounded(to_floats(pair) * gain), rounded(to_floats(pair >> 16) * gain)
            store(at, (even & 0xFFFF) | (odd << 16))

    return unpack


@inlined
def _low_brain_floats(words: Lanes) -> Lanes:
    return view(words << 16, float32)


@inlined
def _low_halves(words: Lanes) -> Lanes:
    return low_halves(words)


def _k_codes(groups: int, bits: int) -> Codes:
    if ONE_SCALE:
        return Codes(1, groups=1, zero=128)
    return Codes(1, groups, has_offsets=True, run=128 >> bits)


WEIGHT_TYPES = {
    jobs.Q4_K: WeightType(144, _q4_or_q5(4), _k_codes(8, 4)),
    jobs.Q5_K: WeightType(176, _q4_or_q5(5), _k_codes(8, 5)),
    jobs.Q6_K: WeightType(210, _q6, _k_codes(16, 6)),
    jobs.Q8_0: WeightType(
        272, _q8, Codes(1, 8, zero=128) if ONE_SCALE else Codes(1, 8, signed=True)
    ),
    jobs.BF16: WeightType(256, _floats(_low_brain_floats), Codes(2, groups=1)),
    jobs.F16: WeightType(256, _floats(_low_halves), Codes(2, groups=1)),
}
