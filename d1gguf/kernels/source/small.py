"""The norm and the short convolution, which ggml computes one number at a time."""

from numba import float32, int32

from ..jobs import Convolution, Norm
from .common import NEXT_TASK, leave, take
from .vectors import (
    LANES,
    VECTOR_BYTES,
    function,
    load,
    load_columns,
    read,
    read_job,
    splat,
    square_root,
    store,
    view,
)

VALUES_A_TASK = 16_384
CHANNELS_A_TASK = 128


@function
def norm_kernel(address: int, thread: int, threads: int) -> None:
    job = read_job(address, Norm)
    row_bytes, rows_a_task = 4 * job.columns, 1 + VALUES_A_TASK // job.columns
    lanes = job.private + thread * job.private_stride
    first = take(job.shared, NEXT_TASK) * rows_a_task
    while first < job.rows:
        for row in range(first, min(first + rows_a_task, job.rows)):
            source, out = job.inputs + row * row_bytes, job.out + row * row_bytes
            squares = splat(0, float32)
            for at in range(source, source + row_bytes, VECTOR_BYTES):
                squares = squares + load(at, float32) * load(at, float32)
            store(lanes, squares)
            total = 0.0
            for lane in range(LANES):
                total += read(lanes + 4 * lane, float32)
            mean_square = float32(total / job.columns) + view(int32(job.epsilon_bits), float32)
            gain = float32(1) / square_root(mean_square)
            for at in range(0, row_bytes, VECTOR_BYTES):
                store(out + at, load(source + at, float32) * gain * load(job.weights + at, float32))
        first = take(job.shared, NEXT_TASK) * rows_a_task
    leave(job.shared, threads)


@function
def _convolve(job: Convolution, piece: int, channel: int, taps: int) -> None:
    """LANES channels. Four columns of input, turned across the lanes, give two tokens."""
    for i in range(3 * LANES):
        weight = read(job.weights + 4 * (3 * channel + i), float32)
        store(taps + i % 3 * VECTOR_BYTES + i // 3 * 4, weight)
    stride = 4 * (job.tokens + 2)
    source = job.inputs + (piece * job.channels + channel) * stride
    for start in range(0, job.tokens, 2):
        token = min(start, job.tokens - 2)
        window = load_columns(source + 4 * token, stride)
        for i in range(2):
            value = splat(0, float32)
            for tap in range(3):
                value = value + view(window[i + tap], float32) * load(
                    taps + tap * VECTOR_BYTES, float32
                )
            store(job.out + 4 * ((piece * job.tokens + token + i) * job.channels + channel), value)


@function
def convolution_kernel(address: int, thread: int, threads: int) -> None:
    job = read_job(address, Convolution)
    taps, channels = job.private + thread * job.private_stride, job.slices * job.channels
    first = take(job.shared, NEXT_TASK) * CHANNELS_A_TASK
    while first < channels:
        for index in range(first, min(first + CHANNELS_A_TASK, channels), LANES):
            _convolve(job, index // job.channels, index % job.channels, taps)
        first = take(job.shared, NEXT_TASK) * CHANNELS_A_TASK
    leave(job.shared, threads)
