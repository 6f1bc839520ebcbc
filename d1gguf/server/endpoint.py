"""A request to either API: receive it, admit it, and work on it until its client hangs up."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from ..api import D1
from . import body
from .admission import Admission, Ticket
from .dialect import Answered, Dialect, with_protocol_confidence
from .metrics import Metrics
from .preparer import Prepared, Preparer
from .refusal import Refusal

BODY_SECONDS = 60
_TOKEN_BYTES = 64

T = TypeVar("T")


class Endpoint:
    def __init__(self, model: D1, max_queue: int) -> None:
        self._model, self._admission, self._preparer = model, Admission(max_queue), Preparer(model)
        self.metrics = Metrics(self._admission.queued, lambda: model.cache_used)

    async def answer(self, request: Request, dialect: Dialect) -> JSONResponse:
        started = time.perf_counter()
        with self._admission.ticket() as ticket:
            job, render = await self._prepare(request, dialect, ticket)
            work = asyncio.wrap_future(self._model.submit([job]))
            [outcome] = await _unless_hung_up(request, work)
        reply = with_protocol_confidence(self._model.reply(job, outcome))
        seconds = time.perf_counter() - started
        self.metrics.seconds.observe(seconds)
        self.metrics.decisions.inc(len(reply["answers"]))
        self.metrics.input_tokens.inc(job.size)
        self.metrics.reused_tokens.inc(outcome.reused_tokens)
        return JSONResponse(render(Answered(self._model.files.name, reply, outcome, seconds)))

    async def _prepare(self, request: Request, dialect: Dialect, ticket: Ticket) -> Prepared:
        body.check_size(int(request.headers.get("content-length", 0)))
        try:
            received = await asyncio.wait_for(self._receive(request, ticket), BODY_SECONDS)
        except asyncio.TimeoutError:
            raise Refusal(408, "timeout_error", f"the body took over {BODY_SECONDS} s") from None
        self._admission.enqueue(ticket)
        preparing = self._preparer.prepare(received, request.headers, dialect)
        job, render = await _unless_hung_up(request, preparing)
        pixels = sum(len(picture.rgb) for picture in job.pictures)
        self._admission.hold(ticket, pixels + _TOKEN_BYTES * job.size)
        return job, render

    async def _receive(self, request: Request, ticket: Ticket) -> bytes:
        received = bytearray()
        async for chunk in request.stream():
            received += chunk
            body.check_size(len(received))
            self._admission.hold(ticket, len(received))
        return bytes(received)


async def _unless_hung_up(request: Request, awaited: Awaitable[T]) -> T:
    work = asyncio.ensure_future(awaited)
    gone = asyncio.ensure_future(request.receive())  # after the body, only a hang-up can come
    try:
        await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        work.cancel()
        gone.cancel()
