"""How much disk and time a run will take, said before it starts."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..api import D1
from ..display.notices import say_once
from ..errors import InvalidRequest, naming
from ..parity.cases import Case
from .recipes import LADDER, MOST_TRIED
from .workshop import IMPORTANCE_TOKENS

WEIGHTS_A_CORE_SECOND = 12e6  # llama.cpp's quantizer with an importance matrix, on a fast core
QUANTIZED_SPEED_UP = 1.7


def check_disk(folder: Path, weights: int, converted_bytes: int) -> None:
    candidates = sum(recipe.bits for recipe in LADDER[-MOST_TRIED:]) / 8 * weights
    made = sum(path.stat().st_size for path in folder.glob("*.gguf"))
    needed, free = max(0, candidates + converted_bytes - made), shutil.disk_usage(folder).free
    amounts = f"up to {needed / 1e6:,.0f} MB in {folder}, where {free / 1e6:,.0f} MB is free"
    if needed > free:
        raise InvalidRequest(f"this needs {amounts}")
    say_once(f"This needs {amounts}.")


def announce_time(
    source: Path,
    weights: int,
    search: Sequence[Case],
    final: Sequence[Case],
    settings: dict[str, Any],
) -> None:
    """It also meets any case that is past a limit, before the long work."""
    with D1.load(source, **settings, cache_bytes=0) as model:
        sizes = []
        for case in (*search, *final):
            with naming(f"the case on {case.place}"):
                sizes.append(model.prepare(case.request).size)
        middle = sorted(range(len(sizes)), key=sizes.__getitem__)[len(sizes) // 2]
        job = model.prepare([*search, *final][middle].request)
        for _ in range(2):  # the first reads the weights from disk
            started = time.perf_counter()
            model.evaluate([job])
        a_token = (time.perf_counter() - started) / job.size
    searched, held_out = sum(sizes[: len(search)]), sum(sizes[len(search) :])
    tokens: float = sum(sizes) + min(searched, IMPORTANCE_TOKENS)
    tokens += ((MOST_TRIED - 1) * searched + held_out) / QUANTIZED_SPEED_UP
    quantizing = (MOST_TRIED - 1) * weights / WEIGHTS_A_CORE_SECOND / model.runtime.threads
    say_once(
        f"From the start, it takes about {(tokens * a_token + quantizing) / 60:,.0f} minute(s): "
        f"{len(search):,} cases for the search and {len(final):,} held out. If it is stopped, "
        "the same command goes on."
    )
