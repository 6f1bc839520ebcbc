"""One quick pass over the input before any model loads: its size, columns and fingerprint."""

import hashlib
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ..errors import InvalidRequest
from ..files.output import Columns, as_text, is_tabular
from ..files.rows import Row, RowSource
from ..files.tables.header import column_key
from ..request.schema import Request
from .results import Settings, answer_columns
from .thresholds import targets

MAX_COLUMNS, EXCEL_ROWS, EXCEL_CHARACTERS = 16_384, 1_048_575, 32_767  # Excel's own limits
ERROR_COLUMN = "d1.error"


@dataclass(frozen=True)
class Survey:
    rows: int
    sha256: str
    columns: Columns
    error_column: str


def fingerprint(row: Row) -> bytes:
    return ascii([row.id, row.cells, row.key]).encode()


def survey(source: RowSource, output: Path, settings: Settings) -> Survey:
    tabular, is_workbook, parts = (
        is_tabular(output),
        output.suffix.lower() == ".xlsx",
        settings.parts,
    )
    digest, is_ascii = hashlib.sha256(), True
    own: dict[str, None] = {}
    added: dict[str, type] = {}
    named: set[str] = set()
    rows, last_questions, first_error = 0, None, None
    for rows, row in enumerate(source.rows(), 1):
        digest.update(fingerprint(row))
        is_ascii = is_ascii and str([row.id, row.cells]).isascii()
        if not isinstance(row.request, Request):
            first_error = first_error or row.request
        elif row.request.questions is not last_questions:
            last_questions = row.request.questions
            is_ascii = is_ascii and str(last_questions).isascii()
            for name, question in last_questions.items():
                added |= answer_columns(name, question, parts) if tabular else {}
            if settings.thresholds:
                named |= targets(last_questions)
        if tabular:
            own |= dict.fromkeys(row.cells)
            if len(own) + len(added) > MAX_COLUMNS:
                raise InvalidRequest(
                    f"that makes over {MAX_COLUMNS:,} columns; write .jsonl instead"
                )
        if is_workbook:
            _check_fits_excel(row, rows)
    if not rows:
        raise InvalidRequest(f"{source.path} has no rows")
    if last_questions is None:
        hint = "; if it is not JSON lines, pass --format" if source.format == "jsonl" else ""
        raise InvalidRequest(f"no row can be used{hint}. The first says: {first_error}")
    if taken := [name for name in own if name in added]:
        raise InvalidRequest(f"the input already has a column {taken[0]!r}; rename or remove it")
    if settings.thresholds:
        settings.thresholds.check_names(named)
    names = (ERROR_COLUMN + f".{n}" * (n > 1) for n in count(1))  # an earlier run's column stays
    added[error_column := next(name for name in names if name not in own)] = str
    if not {"id", source.id_key} & set(map(column_key, own)):
        added = {"id": str, **added}
    return Survey(rows, digest.hexdigest(), Columns(list(own), added, is_ascii), error_column)


def _check_fits_excel(row: Row, count: int) -> None:
    longest = max((len(as_text(cell) or "") for cell in row.cells.values()), default=0)
    if count > EXCEL_ROWS or longest > EXCEL_CHARACTERS:
        raise InvalidRequest(
            f"row {row.number:,} is past Excel's {EXCEL_ROWS:,} rows or {EXCEL_CHARACTERS:,} "
            "characters a cell; write .csv or .parquet instead"
        )
