"""What kernels share: handing out tasks among threads, and the exponential."""

import math
from typing import Any

from numba import float32, int64

from .vectors import (
    LANES,
    VECTOR_BYTES,
    Lanes,
    fetch_add,
    inlined,
    load,
    maximum,
    minimum,
    read_after_pause,
    rounded,
    store,
    to_float,
    view,
)

# A tile is what the registers hold: TILE_VECTORS vectors, each times TILE_SCALARS scalars.
TILE_VECTORS = 4 if LANES == 16 else 2
TILE_SCALARS, SMALL_TILE_SCALARS = 6, 2
LOG2_E = math.log2(math.e)
_LN2 = math.log(2)
# Counters, each in a cache line of its own.
NEXT_INPUT, INPUTS_DONE, NEXT_TASK, THREADS_DONE = 0, 128, 256, 384


@inlined
def take(shared: int, counter: int) -> int:
    """The next task's number. A fast core takes more of them than a slow one."""
    return int64(fetch_add(shared + counter, 1))  # type: ignore[no-any-return]


@inlined
def wait_until(shared: int, counter: int, count: int) -> None:
    while read_after_pause(shared + counter) < count:
        pass


@inlined
def leave(shared: int, threads: int) -> None:
    """The last thread out resets the counters for the next job."""
    if take(shared, THREADS_DONE) == threads - 1:
        for counter in (NEXT_INPUT, INPUTS_DONE, NEXT_TASK, THREADS_DONE):
            store(shared + counter, int64(0))


@inlined
def load_tile_row(address: int, element: Any) -> Lanes:
    first, second = load(address, element), load(address + VECTOR_BYTES, element)
    if TILE_VECTORS == 2:
        return first, second
    return (
        first,
        second,
        load(address + 2 * VECTOR_BYTES, element),
        load(address + 3 * VECTOR_BYTES, element),
    )


@inlined
def exp2(power: Lanes) -> Lanes:
    """Within 3e-6, and exactly 0 from -127 down."""
    power = minimum(maximum(power, -127.0), 127.0)
    whole = rounded(power)
    x = (power - to_float(whole)) * _LN2
    series = ((((x * (1 / 120) + 1 / 24) * x + 1 / 6) * x + 1 / 2) * x + 1) * x + 1
    return series * view((whole + 127) << 23, float32)
