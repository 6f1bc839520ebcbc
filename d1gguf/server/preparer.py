"""Turns bodies into jobs off the event loop, so that no short request waits behind a heavy one."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from ..api import D1
from ..request.schema import option_groups
from ..request.tokenizing import Job
from . import body
from .dialect import Dialect, Render

LIGHT_BYTES = 16 << 10  # a few milliseconds of parsing and tokenizing

Prepared = tuple[Job, Render]


class Preparer:
    def __init__(self, model: D1) -> None:
        self._model = model
        # One heavy request at a time also bounds the memory that decoding takes.
        self._light, self._heavy = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def prepare(
        self, received: bytes, headers: Mapping[str, str], dialect: Dialect
    ) -> Prepared:
        """Cancelling this stops the work, at the next picture or piece of text."""
        cancelled = Event()

        def if_light() -> Prepared | None:
            decoded = body.decompress(received, headers, LIGHT_BYTES)
            if len(decoded) * self._model.rotations > LIGHT_BYTES:
                return None
            request, render = dialect(*body.split(decoded, headers))
            # A few bytes can hold millions of pixels, or repeat a long question for each option.
            if request.images or option_groups(request.questions):
                return None
            return self._model.prepare(request), render

        def in_full() -> Prepared:
            request, render = dialect(*body.split(body.decompress(received, headers), headers))
            return self._model.prepare(request, cancelled), render

        run = asyncio.get_running_loop().run_in_executor
        try:
            return await run(self._light, if_light) or await run(self._heavy, in_full)
        finally:
            cancelled.set()
