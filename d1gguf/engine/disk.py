"""Trunk checkpoints on disk, so that another process need not evaluate a long state again.

A file is named by its length and by a hash of its tokens and of everything that computed it. It
holds a checksum, then llama.cpp's own state. Anything else about it can go wrong without harm.
"""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..display.notices import say_once
from ..errors import InvalidRequest
from ..plan.steps import Checkpoint
from ..request.tokens import Tokens

LEAST_TOKENS = 128  # a shorter trunk is evaluated in less time than a process takes to start
_FOLDER = "d1gguf-trunks-1"  # the format's version
_NAME = re.compile(r"(\d+)-[0-9a-f]{64}")
_CHECKSUM_BYTES = 32


class DiskCache:
    def __init__(self, parent: Path, budget: int, computed_by: str) -> None:
        self._folder, self._budget = parent.expanduser().absolute() / _FOLDER, budget
        self._digest = hashlib.sha256(computed_by.encode())
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            status = self._folder.lstat()
        except OSError as error:
            raise InvalidRequest(f"cannot keep a cache in {parent}: {error.strerror}") from None
        # A state can be worked out from its keys and values, and a planted file would be believed.
        if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
            raise InvalidRequest(f"{self._folder} must be yours alone: run chmod 700 on it")

    def longest_prefix(self, trunk: Tokens, longer_than: int) -> Checkpoint | None:
        if len(trunk) - longer_than < LEAST_TOKENS:
            return None
        names = {path.name for path in self._files()}
        lengths = {int(found[1]) for name in names if (found := _NAME.fullmatch(name))}
        usable = sorted(n for n in lengths if longer_than < n <= len(trunk))
        for length, name in reversed(list(zip(usable, self._names(trunk, usable), strict=True))):
            if name in names and (state := self._read(name)) is not None:
                return Checkpoint(trunk[:length], state)
        return None

    def wants(self, tokens: Tokens, size: int) -> bool:
        return len(tokens) >= LEAST_TOKENS and size + _CHECKSUM_BYTES <= self._budget

    def put(self, tokens: Tokens, state: NDArray[np.uint8]) -> None:
        [name] = self._names(tokens, [len(tokens)])
        try:
            self._make_room(state.nbytes + _CHECKSUM_BYTES)
            handle, draft = tempfile.mkstemp(dir=self._folder)  # a leftover is evicted in its turn
            with os.fdopen(handle, "wb") as stream:
                stream.writelines([_checksum(name, state), state.data])
            Path(draft).replace(self._folder / name)
        except OSError as error:
            say_once(f"Could not save a trunk in {self._folder}: {error.strerror}")

    def _names(self, tokens: Tokens, ascending_lengths: list[int]) -> list[str]:
        digest, names, start = self._digest.copy(), [], 0
        for length in ascending_lengths:
            digest.update("".join(f"{token:x}," for token in tokens[start:length]).encode())
            names.append(f"{length}-{digest.hexdigest()}")
            start = length
        return names

    def _read(self, name: str) -> NDArray[np.uint8] | None:
        with suppress(OSError):  # another process may have evicted it
            data = np.fromfile(path := self._folder / name, np.uint8)
            if data[:_CHECKSUM_BYTES].tobytes() == _checksum(name, data[_CHECKSUM_BYTES:]):
                with suppress(OSError):
                    os.utime(path)
                return data[_CHECKSUM_BYTES:]
            path.unlink()
        return None

    def _make_room(self, size: int) -> None:
        """The least recently used go first."""
        entries = []
        for path in self._files():
            with suppress(FileNotFoundError):
                entries.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        for _, own, path in sorted(entries, reverse=True):
            if (size := size + own) > self._budget:
                path.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        return list(self._folder.glob("*"))


def _checksum(name: str, state: NDArray[np.uint8]) -> bytes:
    digest = hashlib.sha256(name.encode())
    digest.update(state.data)
    return digest.digest()
