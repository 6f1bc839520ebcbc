"""POST /v1/systemone: admit a request, prepare it off the event loop, and wait for the engine."""

import asyncio
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from ..api import D1
from ..engine.executor import Outcome
from ..request.tokenizing import Job
from . import body, wire
from .metrics import Metrics
from .refusal import Refusal

MAX_HELD_BYTES = 256 << 20
BODY_SECONDS = 60


class Endpoint:
    def __init__(self, model: D1, max_queue: int) -> None:
        self._model, self._max_queue = model, max_queue
        self._held: dict[object, int] = {}  # the bytes that each admitted request keeps alive
        self._preparer = ThreadPoolExecutor(2)  # also bounds how many bodies are decoded at once
        self.metrics = Metrics(self._held.__len__, lambda: model.executor.cache.used)

    async def answer(self, request: Request) -> JSONResponse:
        started = time.perf_counter()
        ticket = object()
        try:
            self._hold(ticket, 0)
            job = await self._prepare(request, ticket)
            self._hold(ticket, sum(len(picture.rgb) for picture in job.pictures) + 64 * job.size)
            outcome = await self._evaluate(request, job)
        finally:
            self._held.pop(ticket, None)
        reply = wire.with_protocol_confidence(self._model.reply(job, outcome))
        seconds = time.perf_counter() - started
        self.metrics.seconds.observe(seconds)
        self.metrics.decisions.inc(len(reply["answers"]))
        self.metrics.input_tokens.inc(job.size)
        self.metrics.reused_tokens.inc(outcome.reused_tokens)
        extras = {"x_reused_tokens": outcome.reused_tokens, "x_milliseconds": seconds * 1000}
        return JSONResponse({"model": self._model.files.name, **reply, **extras})

    def _hold(self, ticket: object, size: int) -> None:
        self._held[ticket] = size
        crowded = len(self._held) > 1 and sum(self._held.values()) > MAX_HELD_BYTES
        if crowded or len(self._held) > self._max_queue:
            raise Refusal(429, "rate_limit_error", "the queue is full; retry shortly")

    async def _prepare(self, request: Request, ticket: object) -> Job:
        body.check_size(int(request.headers.get("content-length", 0)))
        try:
            received = await asyncio.wait_for(self._receive(request, ticket), BODY_SECONDS)
        except asyncio.TimeoutError:
            raise Refusal(408, "timeout_error", f"the body took over {BODY_SECONDS} s") from None
        return await asyncio.wrap_future(
            self._preparer.submit(self._job, received, request.headers)
        )

    async def _receive(self, request: Request, ticket: object) -> bytes:
        received = bytearray()
        async for chunk in request.stream():
            received += chunk
            body.check_size(len(received))
            self._hold(ticket, len(received))
        return bytes(received)

    def _job(self, received: bytes, headers: Mapping[str, str]) -> Job:
        document, parts = body.split(body.decompress(received, headers), headers)
        return self._model.prepare(wire.parse(document, parts))

    async def _evaluate(self, request: Request, job: Job) -> Outcome:
        work = asyncio.wrap_future(self._model.submit([job]))
        gone: asyncio.Future[Any] = asyncio.ensure_future(
            request.receive()
        )  # only a hang-up is left
        try:
            await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise ClientDisconnect
            return work.result()[0]
        finally:
            work.cancel()
            gone.cancel()
