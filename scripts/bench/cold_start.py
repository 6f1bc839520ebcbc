"""Seconds from no process to the answer of one short request, on the twin, with its files cached.

Run: python -m scripts.bench.cold_start
"""

import compileall
import json
import random
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import d1gguf
from d1gguf.diagnostics.workloads import Workloads

from ..llama_source import build_server
from ..servers import LLAMA_SERVER, serving
from .twin import make_twin

RUNS = 11


def _llama_server(flags: list[str], request: dict[str, Any]) -> float:
    started = time.perf_counter()
    with serving(LLAMA_SERVER, *flags) as server:
        server.ask(**request)
        return time.perf_counter() - started


def _ask(flags: list[str], request: dict[str, Any]) -> float:
    command = [sys.executable, "-m", "d1gguf", "ask", "-", *flags]
    started = time.perf_counter()
    subprocess.run(command, input=json.dumps(request).encode(), check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    build_server()
    compileall.compile_dir(Path(d1gguf.__file__).parent, quiet=1)  # as installing it does
    model, projector = make_twin()
    with d1gguf.D1.load(model) as engine:
        tokenize = engine.tokenize
        workloads = Workloads(lambda text: len(tokenize(text)), random.randrange(10**6))
    both = ["-m", str(model), "--mmproj", str(projector)]
    contenders = {
        "d1gguf ask": partial(_ask, both),
        "llama-server": partial(_llama_server, both),
        "llama-server with no projector": partial(_llama_server, both[:2]),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(RUNS):
        [[(state, questions, _)]] = workloads.calls("one")
        for name in random.sample(list(contenders), len(contenders)):
            seconds[name].append(contenders[name]({"state": state, "questions": questions}))
    for name, runs in seconds.items():
        print(f"{name}: median {median(runs):.2f} s, from {min(runs):.2f} to {max(runs):.2f}")


if __name__ == "__main__":
    main()
