"""One quick pass over the input before any model loads: its size, columns and fingerprint."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import InvalidRequest
from ..files.rows import RowSource
from ..files.tables.header import column_key
from ..request.schema import Request
from .results import ERROR_COLUMN, answer_columns

MAX_COLUMNS = 16_384  # Excel's own limit


@dataclass(frozen=True)
class Survey:
    rows: int
    sha256: str
    input_columns: list[str]
    added_columns: dict[str, type]


def survey(source: RowSource, tabular: bool, review: bool) -> Survey:
    digest = hashlib.sha256()
    kept: dict[str, None] = {}
    added: dict[str, type] = {}
    count, last_questions, first_error = 0, None, None
    for row in source.rows():
        count += 1
        digest.update(ascii([row.id, row.cells]).encode())
        if isinstance(request := row.request, Request):
            digest.update(ascii(request.state).encode())
            for image in request.images:
                with suppress(OSError, ValueError):  # the run reports it, as that row's error
                    digest.update(image.read_bytes() if isinstance(image, Path) else image)
            if (questions := ascii(request.questions)) != last_questions:
                digest.update((last_questions := questions).encode())
                for name, question in request.questions.items() if tabular else ():
                    added |= answer_columns(name, question, review)
        else:
            first_error = first_error or request
        if tabular:
            kept |= dict.fromkeys(row.cells)
            if len(kept) + len(added) > MAX_COLUMNS:
                raise InvalidRequest(
                    f"that makes over {MAX_COLUMNS:,} columns; write .jsonl instead"
                )
    if not count:
        raise InvalidRequest(f"{source.path} has no rows")
    if last_questions is None:
        hint = "; if it is not JSON lines, pass --format" if source.format == "jsonl" else ""
        raise InvalidRequest(f"no row can be used{hint}. The first says: {first_error}")
    if taken := [name for name in kept if name in added]:
        raise InvalidRequest(f"the input already has a column {taken[0]!r}; rename or remove it")
    added[ERROR_COLUMN] = str  # an earlier run's is taken over
    if "id" not in map(column_key, kept):
        added = {"id": str, **added}
    return Survey(count, digest.hexdigest(), list(kept), added)
