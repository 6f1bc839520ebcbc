"""A run's progress on disk, from which it resumes after any kind of stop.

OUT.job.json says what the run was asked; OUT.partial has one whole line for each finished row.
OUT itself appears only when it is complete.
"""

import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InvalidRequest
from ..files import stored
from ..files.text import read_document
from .results import RowResult

_SYNC_SECONDS = 5


class Journal:
    def __init__(self, output: Path) -> None:
        self.output = output
        self.lines = output.with_name(output.name + ".partial")
        self.summary: dict[str, int] | None = None
        """Set once the output is complete."""
        self._manifest = output.with_name(output.name + ".job.json")
        self._job: dict[str, Any] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        path = self.output.with_name(self.output.name + ".lock")
        try:
            held = FileLock(path).acquire(timeout=0)
        except Timeout:
            raise InvalidRequest(f"another run is writing {self.output}") from None
        try:
            with held:
                yield
        finally:
            with suppress(OSError):
                path.unlink()

    def refuse_to_overwrite(self, resume: bool) -> None:
        if resume and self._manifest.exists():
            return
        if self.lines.exists():
            advice = "pass --resume to finish it, or --overwrite to start again"
            raise InvalidRequest(f"{self.lines} holds an unfinished run; {advice}")
        stored.refuse_existing(self.output)

    def begin(self, identity: dict[str, Any], resume: bool) -> int:
        """Start or take up the run. Returns how many rows are done already."""
        if not (resume and self._manifest.exists()):
            self.lines.unlink(missing_ok=True)
            self._job = {**stored.stamp("batch"), "identity": identity, "replaces": self._stamp()}
            self._save()
        else:
            self._job = read_document(self._manifest)
            stored.check_stamp(self._job, "batch", self._manifest)
            for what, value in identity.items():
                if self._job.get("identity", {}).get(what) != value:
                    raise InvalidRequest(f"cannot resume: the {what} changed since the run began")
            if "summary" in self._job and self.output.exists() and not self.lines.exists():
                self.summary = self._job["summary"]
                return 0
        self.lines.touch()
        return stored.drop_torn_line(self.lines)

    def append(self, records: Iterable[RowResult]) -> None:
        synced = time.monotonic()
        with self.lines.open("ab") as stream:
            for record in records:
                text = json.dumps(record, ensure_ascii=False)
                stream.write(text.encode(errors="backslashreplace") + b"\n")
                stream.flush()
                if time.monotonic() - synced > _SYNC_SECONDS:
                    os.fsync(stream.fileno())
                    synced = time.monotonic()

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Wraps the writing of the output, so that a stop at any point can be resumed."""
        if "summary" not in self._job and self._stamp() != self._job["replaces"]:
            stored.refuse_existing(self.output)  # it appeared or changed during the run
        counts = Counter({"rows": 0, "errors": 0, "review": 0})
        with self.lines.open("rb") as lines:
            for record in map(json.loads, lines):
                counts.update(rows=1, errors="error" in record, review=bool(record.get("review")))
        self._job["summary"] = dict(counts)
        self._save()
        yield
        self.lines.unlink()
        self.summary = dict(counts)

    def forget_if_empty(self) -> None:
        """A run that failed before its first row should not stand in the way of the next."""
        if self.lines.exists() and not self.lines.stat().st_size:
            self.lines.unlink()
            self._manifest.unlink()

    def _stamp(self) -> int | None:
        return self.output.stat().st_mtime_ns if self.output.exists() else None

    def _save(self) -> None:
        stored.write_whole(self._manifest, json.dumps(self._job, indent=2) + "\n")
