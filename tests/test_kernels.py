"""Each kernel against NumPy, on every instruction set that this processor can run."""

import ctypes
import hashlib
import mmap
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Kind
from hypothesis import given, settings
from hypothesis import strategies as st

from d1gguf.machine import platforms

if not platforms.has_kernels():
    pytest.skip("the kernels are for x86", allow_module_level=True)

from d1gguf.kernels import jobs, loader
from d1gguf.kernels.workspace import Workspace

from .helpers import ROOT

KINDS = [Kind(kind) for kind in jobs.COLUMN_MULTIPLES]
SCALE_PLACES = {Kind.Q4_K: [0, 2], Kind.Q5_K: [0, 2], Kind.Q6_K: [208], Kind.Q8_0: [0]}
FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
seeds = st.integers(0, 2**32).map(np.random.default_rng)


@pytest.fixture(scope="module", params=loader.runnable_targets(), ids=lambda target: target.name)
def run_job(request):
    kernels = loader.load_kernels(request.param)

    def run(name, job, threads=1):
        job = Workspace(threads).fitted(job)
        shared, private = job.scratch_bytes()
        scratch = fenced(np.zeros(jobs.SHARED_HEADER_BYTES + shared, np.uint8))
        own = fenced(np.full(threads * private, 0xFF, np.uint8))
        fields = np.array(job._replace(shared=at(scratch), private=at(own), private_stride=private))
        call = FUNCTION(kernels.address(name))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda thread: call(0, thread, threads, at(fields)), range(threads)))
        assert not scratch[: jobs.SHARED_HEADER_BYTES].any()  # ready for the next job

    return run


def at(array):
    return array.ctypes.data


def fenced(array):
    """A copy that ends where memory does, so that reading or writing past it is a crash."""
    if os.name == "nt":
        return array.copy()
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(at(memory) + size), mmap.PAGESIZE, 0)
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


def random_weights(rng, kind, rows, columns, scale=0.01, fill=None):
    """Any bytes are a valid block, given finite scales. `fill` makes them all alike."""
    if kind not in SCALE_PLACES:
        values = (
            rng.uniform(-1, 1, (rows, columns)) if fill is None else np.full((rows, columns), -1)
        )
        return gguf.quantize(np.float32(values * scale), kind).view(np.uint8)
    size, size_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (rows, columns // size, size_bytes), np.uint8)
    if fill is not None:
        blocks[:] = fill
    for place in SCALE_PLACES[kind]:
        scales = rng.choice([-1, 0, 0.5, 1, 1], (*blocks.shape[:2], 1)) * scale
        blocks[..., place : place + 2] = np.float16(scales).view(np.uint8)
    return blocks.reshape(rows, -1)


def multiply(run_job, kind, weights, inputs, gate=None, threads=1):
    weights, inputs, gate = (a if a is None else fenced(a) for a in (weights, inputs, gate))
    (tokens, columns), rows = inputs.shape, len(weights)
    out = fenced(np.full((tokens, rows + 16), 7, np.float32))
    job = jobs.Product(
        kind, at(weights), 0 if gate is None else at(gate), weights.strides[0], rows, columns,
        at(inputs), 4 * columns, tokens, at(out) + 64, out.strides[0],
    )  # fmt: skip
    run_job(f"product_{int(kind)}", job, threads)
    assert (out[:, :16] == 7).all()
    return out[:, 16:]


def assert_product(found, kind, weights, inputs):
    """Within six deviations of what rounding both sides to their blocks' largest can do."""
    dense, inputs = np.float64(gguf.dequantize(weights, kind)), np.float64(inputs)

    def steps(values):
        starts = np.arange(0, values.shape[1], 256)
        tops = np.maximum.reduceat(abs(values), starts, axis=1)
        return tops.repeat(256, axis=1)[:, : values.shape[1]] / (
            127 if kind in SCALE_PLACES else 4095
        )

    variance = steps(inputs) ** 2 @ dense.T**2 + inputs**2 @ steps(dense).T ** 2
    assert (abs(found - inputs @ dense.T) <= 6 * np.sqrt(variance / 12) + 1e-25).all()


@every_kind
def test_every_token_count(run_job, kind):
    rng = np.random.default_rng(0)
    weights = random_weights(rng, kind, 80, 512 if kind in SCALE_PLACES else 304)
    for tokens in [*range(1, 21), 193, 300]:
        inputs = rng.standard_normal((tokens, 512 if kind in SCALE_PLACES else 304), np.float32)
        found = multiply(run_job, kind, weights, inputs)
        assert_product(found, kind, weights, inputs)
        assert np.array_equal(multiply(run_job, kind, weights, inputs, threads=5), found)


@every_kind
@settings(max_examples=25)
@given(
    rng=seeds,
    shape=st.tuples(st.integers(1, 14), st.integers(1, 9), st.integers(1, 3)),
    scale=st.sampled_from([0, 6e-8, 1e-3, 60_000]),
    spread=st.sampled_from([0, 1e-20, 1, 1e20]),
    outlier=st.sampled_from([1, 1e4]),
)
def test_extreme_scales_zero_blocks_and_outliers(run_job, kind, rng, shape, scale, spread, outlier):
    tokens, rows, columns = shape[0], 16 * shape[1], jobs.COLUMN_MULTIPLES[kind] * shape[2]
    weights = random_weights(rng, kind, rows, columns, scale)
    inputs = np.float32(rng.standard_normal((tokens, columns)) * spread)
    inputs[0, :256] = 0
    inputs[:, rng.integers(columns)] *= outlier
    assert_product(multiply(run_job, kind, weights, inputs, threads=2), kind, weights, inputs)


@every_kind
@pytest.mark.parametrize("fill", [0x00, 0x7F, 0x80, 0xFF])
def test_nothing_saturates_at_the_largest_codes(run_job, kind, fill):
    weights = random_weights(np.random.default_rng(0), kind, 16, 512, fill=fill)
    inputs = np.float32([[1] * 512, [-1] * 512])
    dense = gguf.dequantize(weights, kind)
    error = multiply(run_job, kind, weights, inputs) - inputs @ dense.T
    assert (abs(error) <= 0.01 * 512 * abs(dense).max(axis=1)).all()


@every_kind
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_a_number_stays_so(run_job, kind, bad):
    rng = np.random.default_rng(0)
    weights, inputs = random_weights(rng, kind, 16, 256), np.ones((3, 256), np.float32)
    inputs[1, 77] = bad
    place = SCALE_PLACES.get(kind, [6])[0]
    half = gguf.quantize(np.float32([bad]), Kind.BF16 if kind == Kind.BF16 else Kind.F16)
    weights[5, place : place + 2] = half.view(np.uint8)
    expected = np.zeros((3, 16), bool)
    expected[1] = expected[:, 5] = True
    assert np.array_equal(~np.isfinite(multiply(run_job, kind, weights, inputs)), expected)


@every_kind
def test_a_gated_product(run_job, kind):
    rng = np.random.default_rng(0)
    up, gate = (random_weights(rng, kind, 144, 256, scale) for scale in (0.01, 0.002))
    inputs = np.float32(rng.standard_normal((200, 256)) * np.geomspace(1e-3, 1e4, 200)[:, None])
    ups, gates = (np.float64(multiply(run_job, kind, weights, inputs)) for weights in (up, gate))
    expected = ups * gates * np.exp(-np.logaddexp(0, -gates))
    found = multiply(run_job, kind, up, inputs, gate, threads=3)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-15)


@settings(max_examples=60)
@given(
    rng=seeds,
    sizes=st.tuples(
        st.integers(1, 3), st.integers(1, 70), st.integers(1, 2), st.sampled_from([1, 3, 4])
    ),
    size=st.sampled_from([16, 64, 72]),
    columns=st.integers(1, 200),
    cell=st.sampled_from([np.float16, np.float32]),
    masked=st.booleans(),
    sharpness=st.sampled_from([0.1, 30]),
)
def test_attention(run_job, rng, sizes, size, columns, cell, masked, sharpness):
    slices, tokens, cell_heads, sharing = sizes
    heads, columns = cell_heads * sharing, -(-columns // 64) * 64 if masked else columns
    queries = fenced(rng.standard_normal((slices, tokens, heads, size), np.float32))
    keys, values = (fenced(cell(rng.standard_normal((columns, cell_heads, size)))) for _ in "kv")
    listed = fenced(np.int32([rng.permutation(columns) if masked else range(columns)] * slices))
    seen = np.ones((slices, tokens, columns), bool)
    if masked:  # all of the first columns, some of the next, and none of the padding
        whole, used = sorted(rng.integers(1, columns + 1, 2))
        seen[..., whole:] = rng.random((slices, tokens, columns - whole)) < 0.5
        seen[..., used:], listed[:, used:] = False, -1
        seen[:, 0], seen[:, 0, used - 1] = False, True
    mask, out = fenced(np.float16(np.where(seen, 0, -np.inf))), fenced(np.zeros_like(queries))
    job = jobs.Attention(
        at(queries), *np.take(queries.strides, [1, 2, 0]), at(keys), at(values),
        jobs.F16 if cell == np.float16 else jobs.F32, *keys.strides[:2],
        at(mask) * masked, at(listed) * masked, at(out),
        slices, tokens, heads, cell_heads, size, columns, np.float32(sharpness).view(np.int32),
    )  # fmt: skip
    run_job("attention", job, threads=3)
    keys, values = (np.float64(cells[listed]).repeat(sharing, axis=2) for cells in (keys, values))
    scores = np.einsum("sthd,schd->shtc", queries, keys) * sharpness + mask[:, None]
    weights = np.exp(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True))
    np.testing.assert_allclose(
        out, np.einsum("shtc,schd->sthd", weights, values), atol=1e-3 * sharpness / 3
    )


@given(seeds, st.integers(1, 600), st.integers(1, 9), st.sampled_from([0, 1, 1e6]))
def test_the_norm(run_job, rng, rows, sixteens, spread):
    inputs = fenced(np.float32(rng.standard_normal((rows, 16 * sixteens)) * spread))
    weights = fenced(rng.standard_normal(16 * sixteens, np.float32))
    expected = inputs / np.sqrt(np.mean(inputs**2, axis=1, keepdims=True) + 1e-5) * weights
    epsilon = np.float32(1e-5).view(np.int32)
    run_job("norm", jobs.Norm(at(inputs), at(weights), at(inputs), *inputs.shape, epsilon), 2)
    np.testing.assert_allclose(inputs, expected, rtol=1e-5)


@given(seeds, st.integers(1, 3), st.integers(1, 12), st.integers(2, 9))
def test_the_convolution(run_job, rng, slices, sixteens, tokens):
    inputs = fenced(rng.standard_normal((slices, 16 * sixteens, tokens + 2), np.float32))
    weights = fenced(rng.standard_normal((16 * sixteens, 3), np.float32))
    out = fenced(np.zeros((slices, tokens, 16 * sixteens), np.float32))
    job = jobs.Convolution(at(inputs), at(weights), at(out), slices, 16 * sixteens, tokens)
    run_job("convolution", job, threads=2)
    windows = np.lib.stride_tricks.sliding_window_view(inputs, 3, axis=2)
    np.testing.assert_allclose(out, np.einsum("sctk,ck->stc", windows, weights), atol=1e-5)


def test_a_damaged_object_is_not_loaded(tmp_path):
    code = b"machine code"
    (path := tmp_path / "object").write_bytes(hashlib.sha256(code).digest() + code)
    assert loader.read_object(path) == code
    path.write_bytes(path.read_bytes()[:-1])
    assert loader.read_object(path) is None


def test_answering_imports_no_numba():
    command = [sys.executable, "-X", "importtime", "-m", "d1gguf", "ask", "-m", "demo"]
    result = subprocess.run([*command, ROOT / "docs/examples/request.json"], capture_output=True)
    assert b"Numba " in result.stdout and b"llvmlite" in result.stderr
    assert b" numba" not in result.stderr


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs binutils")
def test_the_object_loads_wherever_its_sections_land(tmp_path):
    target = loader.runnable_targets()[0]
    (tmp_path / "kernels.o").write_bytes(loader.object_code(target))
    listed = subprocess.check_output(["readelf", "-rW", tmp_path / "kernels.o"], text=True)
    assert "R_X86_64_64" in listed and not re.search(r"R_X86_64_\w*32", listed)
