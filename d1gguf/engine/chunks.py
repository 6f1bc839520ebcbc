"""A stream of prepared requests, cut into the chunks that are planned together.

If the source raises, what it gave before is still a chunk, and the error comes after it.
"""

import contextvars
import gc
import inspect
import sqlite3
import threading
from collections.abc import Iterator
from typing import Generic, TypeVar

from ..errors import InvalidRequest
from ..request.tokenizing import Job

CHUNK_TOKENS = 4096

T = TypeVar("T")
Entry = tuple[T, Job | InvalidRequest]


class _Chunk(Generic[T]):
    def __init__(self) -> None:
        self._entries: list[Entry[T]] = []
        self.tokens = 0

    def add(self, entry: Entry[T]) -> None:
        self._entries.append(entry)
        _, job = entry
        # Pixels take memory too.
        self.tokens += job.size + 512 * len(job.pictures) if isinstance(job, Job) else 64

    def take(self) -> list[Entry[T]]:
        entries, self._entries, self.tokens = self._entries, [], 0
        return entries


def full_chunks(entries: Iterator[Entry[T]]) -> Iterator[list[Entry[T]]]:
    """For a source that never waits. The same input always gives the same chunks."""
    chunk: _Chunk[T] = _Chunk()
    try:
        for entry in entries:
            chunk.add(entry)
            if chunk.tokens >= CHUNK_TOKENS:
                yield chunk.take()
    except Exception:
        yield chunk.take()
        raise
    yield chunk.take()


def ready_chunks(entries: Iterator[Entry[T]], source: object) -> Iterator[list[Entry[T]]]:
    """Whatever has arrived when a chunk is asked for. `source` is what `entries` come from."""
    if (first := next(entries, None)) is None:
        return
    yield [first]
    if _reads_sqlite(source):  # now that a generator has opened what it reads
        yield from full_chunks(entries)
    else:
        yield from _ReadAhead(entries).chunks()


class _ReadAhead(Generic[T]):
    """Only another thread can wait for the next item while those before it are answered."""

    def __init__(self, entries: Iterator[Entry[T]]) -> None:
        self._entries = entries
        self._chunk: _Chunk[T] = _Chunk()
        self._changed = threading.Condition()
        self._ended = False
        self._error: BaseException | None = None

    def chunks(self) -> Iterator[list[Entry[T]]]:
        run = contextvars.copy_context().run
        # A daemon, since the source may never give another item.
        threading.Thread(target=run, args=[self._read], name="d1gguf source", daemon=True).start()
        try:
            while chunk := self._take():
                yield chunk
        finally:
            self._end()
        if isinstance(self._error, sqlite3.ProgrammingError) and "thread" in str(self._error):
            reason = "this source must stay on its own thread, so pass live=False"
            raise InvalidRequest(reason) from self._error
        if self._error:
            raise self._error

    def _take(self) -> list[Entry[T]]:
        with self._changed:
            self._changed.wait_for(lambda: self._chunk.tokens or self._ended)
            self._changed.notify()
            return self._chunk.take()

    def _read(self) -> None:
        try:
            for entry in self._entries:
                with self._changed:
                    self._chunk.add(entry)
                    self._changed.notify()
                    self._changed.wait_for(lambda: self._chunk.tokens < CHUNK_TOKENS or self._ended)
                    if self._ended:
                        break
        except BaseException as error:
            self._error = error
        self._end()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()


def _reads_sqlite(source: object) -> bool:
    """SQLite refuses any thread but the one that opened it, and its rows never wait."""
    held = [source]
    for _ in range(8):  # generators within generators
        if any(isinstance(item, sqlite3.Cursor | sqlite3.Connection) for item in held):
            return True
        links = (item for item in held if isinstance(item, Iterator) or inspect.isframe(item))
        held = gc.get_referents(*links)
    return False
