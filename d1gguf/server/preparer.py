"""Turns bodies into jobs off the event loop, so that no short request waits behind a heavy one."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from ..api import D1
from ..request.tokenizing import Job
from . import body, wire

LIGHT_BYTES = 16 << 10  # a few milliseconds of parsing and tokenizing


class Preparer:
    def __init__(self, model: D1) -> None:
        self._model = model
        # One heavy request at a time also bounds the memory that decoding takes.
        self._light, self._heavy = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def job(self, received: bytes, headers: Mapping[str, str]) -> Job:
        """Cancelling this stops the work, at the next picture or piece of text."""
        cancelled = Event()
        run = asyncio.get_running_loop().run_in_executor
        try:
            job = await run(self._light, self._job_if_light, received, headers)
            return job or await run(self._heavy, self._job, received, headers, cancelled)
        finally:
            cancelled.set()

    def _job_if_light(self, received: bytes, headers: Mapping[str, str]) -> Job | None:
        decoded = body.decompress(received, headers, LIGHT_BYTES)
        if len(decoded) * self._model.rotations > LIGHT_BYTES:
            return None
        request = wire.parse(*body.split(decoded, headers))
        # A few bytes can hold millions of pixels.
        return None if request.images else self._model.prepare(request)

    def _job(self, received: bytes, headers: Mapping[str, str], cancelled: Event) -> Job:
        request = wire.parse(*body.split(body.decompress(received, headers), headers))
        return self._model.prepare(request, cancelled)
