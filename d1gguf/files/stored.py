"""Files that users keep. Each names its format and version, and is never left half written."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest

VERSIONS = {
    "calibration": 2,
    "fit": 1,
    "answers": 1,
    "reference": 2,
    "batch": 2,
    "report": 1,
    "eval": 1,
}


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"d1gguf-{kind}", "version": VERSIONS[kind]}


def check_stamp(document: Any, kind: str, path: object) -> None:
    if not isinstance(document, dict) or document.get("format") != f"d1gguf-{kind}":
        raise InvalidRequest(f"{path} is not a d1gguf {kind} file")
    if document.get("version") not in range(1, VERSIONS[kind] + 1):
        raise InvalidRequest(
            f"{path} has format version {document.get('version')!r}, and this release reads "
            f"up to version {VERSIONS[kind]}; upgrade d1gguf"
        )


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InvalidRequest(f"{path} exists; choose another name, or pass --overwrite")


def refuse_input_as_output(output: Path, *inputs: str | os.PathLike[str] | None) -> None:
    for path in filter(None, inputs):
        both_exist = output.exists() and Path(path).exists()
        if output.samefile(path) if both_exist else output.resolve() == Path(path).resolve():
            raise InvalidRequest(f"the output cannot be the input {path}")


def check_output(output: Path, overwrite: bool, *inputs: str | os.PathLike[str] | None) -> None:
    refuse_input_as_output(output, *inputs)
    if not overwrite:
        refuse_existing(output)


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


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "backslashreplace")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other runs from writing `path`, and refuses at once if one is."""
    from filelock import FileLock, Timeout  # slow to import, and `ask` never locks

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(path.name + ".lock"))
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        raise InvalidRequest(f"another run is writing {path}") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release
                Path(lock.lock_file).unlink()
