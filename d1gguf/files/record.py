"""The one resumable record: JSON lines that are appended as work finishes, and found by key.

A key is a hash of what was asked, so an answer can only ever meet its own question. Each line ends
with its key and a checksum. One that fails the checksum is passed over, and its work is done again.
"""

import hashlib
import json
import os
import re
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, Any

from ..errors import InvalidRequest
from . import stored

Line = dict[str, Any]
_SEAL = re.compile(rb'"key": "(\w+)", "check": "([0-9a-f]{8})"\}\r?\n')
_CHECK = b', "check": '
_SYNC_SECONDS = 5


class Record:
    """Use it in a `with` block, which keeps other runs out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stream: IO[bytes] | None = None
        self._synced = time.monotonic()

    def __enter__(self) -> "Record":
        with ExitStack() as stack:
            # A finished record may lie in a folder that nobody can write to.
            if not self.path.exists() or os.access(self.path.parent, os.W_OK):
                stack.enter_context(stored.locked(self.path))
            # A temporary database spills to disk, so memory stays level however many lines come.
            self._index = stack.enter_context(closing(sqlite3.connect("")))
            self._index.execute("CREATE TABLE lines (key PRIMARY KEY, offset) WITHOUT ROWID")
            for offset, line in self._lines():
                if key := _checked_key(line):
                    self._remember(key, offset)
            stack.callback(self._close_stream)
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def __contains__(self, key: str) -> bool:
        return self._offset(key) is not None

    def get(self, key: str) -> Line | None:
        if (offset := self._offset(key)) is None:
            return None
        stream = self._stream = self._stream or self.path.open("rb")
        stream.seek(offset)
        found, value = unsealed_line(stream.readline()) or (None, {})
        if found != key:
            raise InvalidRequest(f"{self.path} was changed while it was in use")
        return value

    def add(self, key: str, value: Line) -> None:
        stream = self._appending()
        offset = stream.seek(0, os.SEEK_END)
        stream.write(sealed_line(key, value))
        stream.flush()
        self._remember(key, offset)
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            os.fsync(stream.fileno())
            self._synced = time.monotonic()

    def keyless_lines(self) -> Iterator[Line]:
        """The whole lines that have no key: a header, and those of format version 1."""
        for _, line in self._lines():
            with suppress(ValueError, RecursionError):
                value = json.loads(line)
                if isinstance(value, dict) and "check" not in value:
                    yield value

    def remove(self) -> None:
        self._close_stream()
        self._index.execute("DELETE FROM lines")
        self.path.unlink(missing_ok=True)

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        with suppress(FileNotFoundError), self.path.open("rb") as stream:
            offset = 0
            for line in stream:
                yield offset, line
                offset += len(line)

    def _appending(self) -> IO[bytes]:
        if not (self._stream and self._stream.writable()):
            self._close_stream()
            self._stream = self.path.open("a+b")
            # A run may have been stopped within a line.
            self._stream.truncate(sum(len(line) for _, line in self._lines() if line[-1:] == b"\n"))
        return self._stream

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            with suppress(OSError):  # what a full disk refused has been reported already
                stream.close()

    def _remember(self, key: str, offset: int) -> None:
        self._index.execute("REPLACE INTO lines VALUES (?, ?)", (key, offset))

    def _offset(self, key: str) -> int | None:
        found = self._index.execute("SELECT offset FROM lines WHERE key = ?", (key,)).fetchone()
        return found[0] if found else None


def key_of(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def sealed_line(key: str, value: Line) -> bytes:
    text = json.dumps({**value, "key": key}, ensure_ascii=False)
    body = text.encode(errors="backslashreplace")[:-1]
    return body + _CHECK + b'"%08x"}\n' % zlib.crc32(body)


def unsealed_line(line: bytes) -> tuple[str, Line] | None:
    """Its key and value, or None if it is damaged."""
    if not _checked_key(line):
        return None
    value = json.loads(line)
    del value["check"]
    return value.pop("key"), value


def _checked_key(line: bytes) -> str | None:
    seal = _SEAL.fullmatch(line, max(0, line.rfind(b'"key": "')))
    if seal and int(seal[2], 16) == zlib.crc32(line[: line.rindex(_CHECK)]):
        return seal[1].decode()
    return None
