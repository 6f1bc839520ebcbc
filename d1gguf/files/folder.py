"""The files below a folder, in the order that a person would list them."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import InvalidRequest

_LITTER = ("thumbs.db", "desktop.ini", "__macosx")

Entry = tuple[Path, InvalidRequest | None]
"""A path, and why it cannot be read if it cannot."""


def list_folder(
    folder: Path, skipped: Collection[Path], above: Collection[Path] = ()
) -> Iterator[Entry]:
    """Each folder's files, then its subfolders'. Links are followed, and hidden files left out."""
    real = folder.resolve()
    if real in above:
        yield folder, InvalidRequest("it is a link back to a folder above it")
        return
    try:
        paths = sorted(folder.iterdir(), key=lambda path: (_natural(path.name), path.name))
    except OSError as error:
        yield folder, InvalidRequest(f"cannot list it: {error.strerror}")
        return
    subfolders = []
    for path in paths:
        if path.name[0] == "." or path.name.lower() in _LITTER or real / path.name in skipped:
            continue
        if path.is_dir():
            subfolders.append(path)
        elif not _is_manifest(path):
            yield (
                path,
                None if path.is_file() else InvalidRequest("it is a broken link, or no file"),
            )
    for path in subfolders:
        yield from list_folder(path, skipped, [*above, real])


def _is_manifest(path: Path) -> bool:
    """What an earlier batch left beside its output."""
    if path.name.endswith(".job.json") and path.is_file():
        with suppress(OSError), path.open("rb") as stream:
            return b"d1gguf-batch" in stream.read(64)
    return False


def _natural(name: str) -> list[str | int]:
    """Puts 2 before 10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
