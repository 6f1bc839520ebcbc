"""Time the same short requests through each interface, one at a time and all at once.

Run: python -m scripts.bench.fronts demo|twin ROWS
"""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from mcp import Client, StdioServerParameters
from openai import AsyncOpenAI

from d1gguf import D1
from d1gguf.diagnostics.workloads import Workloads

from ..servers import D1GGUF_SERVE, serving
from .twin import make_twin

QUESTION = "Is the customer asking for a refund?"
QUESTIONS = {"q": {"type": "noul", "instructions": QUESTION}}
ALONE_REPEATS, MOST_IN_FLIGHT = 15, 48  # the second is within the server's queue

Send = Callable[[str], Awaitable[Any]]


@asynccontextmanager
async def _in_python(model: str) -> AsyncIterator[Send]:
    with D1.load(model) as engine:
        yield lambda state: engine.asystem_one(state, QUESTIONS)


@asynccontextmanager
async def _as_openai(model: str) -> AsyncIterator[Send]:
    asked: Any = [{"type": "predicate", "instructions": QUESTION}]
    with serving(D1GGUF_SERVE, "-m", model) as server:
        async with AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            yield lambda state: client.decisions.create(model="d1", input=state, questions=asked)


@asynccontextmanager
async def _over_mcp(model: str) -> AsyncIterator[Send]:
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "d1gguf", "mcp", "-m", model]
    )
    async with Client(command) as client:
        yield lambda state: client.call_tool("decide", {"state": state, "questions": QUESTIONS})


@asynccontextmanager
async def _through_a_pipe(model: str) -> AsyncIterator[Send]:
    command = [sys.executable, "-m", "d1gguf", "batch", "-", "-o", "-", "-m", model]
    job = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    reading = asyncio.Lock()

    async def send(state: str) -> bytes:
        assert job.stdin and job.stdout
        job.stdin.write(json.dumps({"state": state, "questions": QUESTIONS}).encode() + b"\n")
        async with reading:
            return await job.stdout.readline()

    yield send
    await job.communicate(b"")


async def _time(send: Send, states: Callable[[int], list[str]], rows: int) -> tuple[float, float]:
    alone = []
    for state in states(1 + ALONE_REPEATS):
        started = time.perf_counter()
        await send(state)
        alone.append(time.perf_counter() - started)
    waiting = iter(states(rows))

    async def client() -> None:
        for state in waiting:
            await send(state)

    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(MOST_IN_FLIGHT)))
    return statistics.median(alone[1:]), time.perf_counter() - started


def _frame_seconds(model: str, projector: Any, max_pixels: int | None) -> float:
    times = []
    with D1.load(model, mmproj=projector, max_pixels=max_pixels) as engine:
        for _ in range(4):
            frame = np.random.default_rng().integers(0, 256, (720, 1280, 3), np.uint8)
            started = time.perf_counter()
            engine.system_one(None, QUESTIONS, frame)
            times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


async def main(name: str, rows: int) -> None:
    path, projector = make_twin() if name == "twin" else (name, None)
    with D1.load(model := str(path)) as engine:
        workloads = Workloads(lambda text: len(engine.tokenize(text)), random.randrange(10**6))

        def states(count: int) -> list[str]:
            return [workloads.text(25) for _ in range(count)]

        engine.system_one(states(1)[0], QUESTIONS)
        for way, source in (("a list", list), ("a generator", iter)):
            requests: Any = source([(state, QUESTIONS) for state in states(rows)])
            started = time.perf_counter()
            list(engine.system_one_iter(requests))
            print(f"system_one_iter on {way}: {time.perf_counter() - started:.2f} s", flush=True)
    for front in (_in_python, _through_a_pipe, _as_openai, _over_mcp):
        async with front(model) as send:
            alone, together = await _time(send, states, rows)
        print(f"{front.__name__}: {alone * 1000:.1f} ms alone, {together:.2f} s", flush=True)
    for max_pixels in (None, 256 * 256):
        print(f"a 720p frame, {max_pixels=}: {_frame_seconds(model, projector, max_pixels):.2f} s")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
