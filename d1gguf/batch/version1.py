"""Takes up a run of format version 1, whose lines have ids and no keys."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..files.record import Record
from ..files.rows import Row, RowSource, with_plain_line_ends
from ..request.schema import Request


def input_hash(source: RowSource) -> str:
    """What that version's manifest has for this input."""
    rows: Iterable[Row] = source.rows()
    if source.format == "folder":
        rows = sorted(rows, key=lambda row: (PurePosixPath(row.id).parent.parts, row.id))
    digest, last_questions = hashlib.sha256(), None
    for row in rows:
        cells = row.cells
        if source.format in ("csv", "tsv", "xlsx", "xlsm"):
            cells = {name: with_plain_line_ends(cell) for name, cell in cells.items()}
        digest.update(ascii([row.id, cells]).encode())
        if isinstance(request := row.request, Request):
            digest.update(ascii(request.state).encode())
            for image in request.images:
                with suppress(OSError, ValueError):
                    digest.update(image.read_bytes() if isinstance(image, Path) else image)
            if (questions := ascii(request.questions)) != last_questions:
                digest.update((last_questions := questions).encode())
    return digest.hexdigest()


def seal_lines(source: RowSource, record: Record) -> None:
    """Keep each answer whose id belongs to one request. Errors may have passed, so they go."""
    keys: dict[str, str] = {}
    for row in source.rows():
        if keys.setdefault(ascii(row.id), row.key) != row.key:
            keys[ascii(row.id)] = ""
    for line in record.keyless_lines():
        if "answers" in line and (key := keys.get(ascii(line.get("id")))):
            record.add(key, line)
