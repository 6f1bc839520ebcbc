"""One quick pass over the input before any model loads: its size, columns and fingerprint."""

import hashlib
from dataclasses import dataclass
from itertools import count

from ..errors import InvalidRequest
from ..files.rows import Row, RowSource
from ..files.tables.header import column_key
from ..request.schema import Request
from .results import answer_columns

MAX_COLUMNS = 16_384  # Excel's own limit
ERROR_COLUMN = "d1.error"


@dataclass(frozen=True)
class Survey:
    rows: int
    sha256: str
    input_columns: list[str]
    added_columns: dict[str, type]
    error_column: str


def fingerprint(row: Row) -> bytes:
    return ascii([row.id, row.cells, row.key]).encode()


def survey(source: RowSource, tabular: bool, review: bool) -> Survey:
    digest = hashlib.sha256()
    kept: dict[str, None] = {}
    added: dict[str, type] = {}
    rows, last_questions, first_error = 0, None, None
    for row in source.rows():
        rows += 1
        digest.update(fingerprint(row))
        if not isinstance(row.request, Request):
            first_error = first_error or row.request
        elif row.request.questions is not last_questions:
            last_questions = row.request.questions
            for name, question in last_questions.items() if tabular else ():
                added |= answer_columns(name, question, review)
        if tabular:
            kept |= dict.fromkeys(row.cells)
            if len(kept) + len(added) > MAX_COLUMNS:
                raise InvalidRequest(
                    f"that makes over {MAX_COLUMNS:,} columns; write .jsonl instead"
                )
    if not rows:
        raise InvalidRequest(f"{source.path} has no rows")
    if last_questions is None:
        hint = "; if it is not JSON lines, pass --format" if source.format == "jsonl" else ""
        raise InvalidRequest(f"no row can be used{hint}. The first says: {first_error}")
    if taken := [name for name in kept if name in added]:
        raise InvalidRequest(f"the input already has a column {taken[0]!r}; rename or remove it")
    names = (ERROR_COLUMN + f".{n}" * (n > 1) for n in count(1))  # an earlier run's column stays
    error_column = next(name for name in names if name not in kept)
    added[error_column] = str
    if "id" not in map(column_key, kept):
        added = {"id": str, **added}
    return Survey(rows, digest.hexdigest(), list(kept), added, error_column)
