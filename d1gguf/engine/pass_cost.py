"""What one more pass costs on a GPU, in tokens: measured by `d1gguf bench`, and kept for later."""

import statistics
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..files.record import key_of
from ..files.stored import write_whole
from ..machine import hardware
from ..native import library
from ..native.context import Context
from ..native.model import Model
from ..plan.steps import MAX_PASS_TOKENS, Evaluate, SequenceSlice

LEAST, MOST = 8, MAX_PASS_TOKENS
_SIZES = 32, 96, 256, MAX_PASS_TOKENS
_ROUNDS = 5


def measure(model: Model) -> int:
    """A line through the times of passes of several sizes: its height at 0, over its slope."""
    context = Context(model, MAX_PASS_TOKENS)
    try:
        # A device compiles what each shape needs at its first use, so the first round is dropped.
        _, *rounds = ([_seconds(context, size) for size in _SIZES] for _ in range(1 + _ROUNDS))
    finally:
        context.close()
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    each_token, each_pass = statistics.linear_regression(_SIZES, medians)
    return MOST if each_token <= 0 else _within_bounds(round(each_pass / each_token))


def _seconds(context: Context, size: int) -> float:
    step = Evaluate((SequenceSlice(0, 0, tuple(range(size)), outputs={size - 1: ()}),))
    started = time.perf_counter()
    context.evaluate(step, lambda _: np.empty(0, np.float32), 1)
    seconds = time.perf_counter() - started
    context.drop(0)
    return seconds


def stored(device: str, model: Path) -> int | None:
    with suppress(OSError, ValueError):
        return _within_bounds(int(_path(device, model).read_text()))
    return None


def store(device: str, model: Path, tokens: int) -> None:
    (path := _path(device, model)).parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, str(tokens))


def _within_bounds(tokens: int) -> int:
    return max(LEAST, min(MOST, tokens))


def _path(device: str, model: Path) -> Path:
    name = key_of(device, library.VERSION, model.stat().st_size)  # a fine-tune costs the same
    return hardware.cache_folder("pass-costs") / name
