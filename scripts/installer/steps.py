"""Runs commands with one line of progress each, and shows their output only if they fail."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

_COMPILED = re.compile(r"\s*\[(\d+)/(\d+)\]")
_FETCHED = re.compile(r"\s*(Collecting|Downloading|Building wheel for) (\S{1,40})")
_SHOWN_LINES = 25


class StepFailed(Exception):
    pass


class Steps:
    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run

    def run(
        self,
        title: str,
        command: Sequence[str | Path],
        settings: Mapping[str, str] | None = None,
        quiet: bool = False,
    ) -> None:
        settings = settings or {}
        if self.dry_run:
            words = [
                *(f"{k}={shlex.quote(v)}" for k, v in settings.items()),
                shlex.join(map(str, command)),
            ]
            print(f"+ {' '.join(words)}\n", end="")  # one write, as two steps may run at once
            return
        # SOURCE_DATE_EPOCH would turn off AVX2 and all tuning for this processor.
        inherited = {k: v for k, v in os.environ.items() if k != "SOURCE_DATE_EPOCH"}
        progress, output = None if quiet else _Progress(title), []
        with subprocess.Popen(
            command,
            env={**inherited, **settings},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                output.append(line)
                if progress:
                    progress.note(line)
        if progress:
            progress.end("failed" if process.returncode else "done")
        if process.returncode:
            raise StepFailed(_failure(title, output))


def _failure(title: str, output: list[str]) -> str:
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="d1gguf-", suffix=".log", delete=False
    ) as log:
        log.writelines(output)
    # pip ends with pages about itself; the cause is at the first error.
    marked = (n for n, line in enumerate(output) if re.search(r"(?i)\berror\b[: ]", line[:300]))
    start = next(marked, max(0, len(output) - _SHOWN_LINES))
    shown = "".join(line[:300].rstrip() + "\n" for line in output[start : start + _SHOWN_LINES])
    return f"this step failed: {title}\n{shown}The whole output is in {log.name}"


class _Progress:
    """Rewrites one line on a terminal, and adds one every half minute to a log."""

    def __init__(self, title: str) -> None:
        print(title, flush=True)
        self._started = self._shown = time.monotonic()
        self._rewrites = sys.stdout.isatty()

    def note(self, line: str) -> None:
        if found := _COMPILED.match(line):
            status = f"{found[1]} of {found[2]} files"
        elif found := _FETCHED.match(line):
            status = f"{found[1].lower()} {found[2]}"
        if found and (self._rewrites or time.monotonic() - self._shown > 30):
            self._show(status, "\r" if self._rewrites else "\n")

    def end(self, status: str) -> None:
        self._show(status, "\n")

    def _show(self, status: str, end: str) -> None:
        self._shown = time.monotonic()
        minutes, seconds = divmod(round(self._shown - self._started), 60)
        print(f"  {minutes}:{seconds:02}  {status}".ljust(72 * self._rewrites), end=end, flush=True)
