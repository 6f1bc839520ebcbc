"""Files that users keep. Each names its format and version, and is never left half written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest

VERSIONS = {"calibration": 1, "reference": 1, "batch": 1, "report": 1, "eval": 1}


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"d1gguf-{kind}", "version": VERSIONS[kind]}


def check_stamp(document: Any, kind: str, path: object) -> None:
    if not isinstance(document, dict) or document.get("format") != f"d1gguf-{kind}":
        raise InvalidRequest(f"{path} is not a d1gguf {kind} file")
    if document.get("version") != VERSIONS[kind]:
        raise InvalidRequest(
            f"{path} has format version {document.get('version')!r}, and this release reads "
            f"version {VERSIONS[kind]}; upgrade d1gguf"
        )


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InvalidRequest(f"{path} exists; choose another name, or pass --overwrite")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        with draft.open("r+b") as stream:
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "backslashreplace")


def drop_torn_line(path: Path) -> int:
    """Cut an appended file back to its last whole line, and count the lines that remain."""
    count = size = 0
    with path.open("r+b") as stream:
        for line in stream:
            if line.endswith(b"\n"):
                count, size = count + 1, size + len(line)
        stream.truncate(size)
    return count
