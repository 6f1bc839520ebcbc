"""Which of a row's columns make its state, and what their cells stand for."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from ..errors import InvalidRequest
from .tables.header import column_key

_LABEL_WORDS = {"expected", "label", "labels", "gold", "truth", "gt"}
_QUALIFIERS = {"answer", "true", "correct", "actual", "target", "ground", "human"}
_FILLERS = {"text", "name", "id", "y"}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|NAME\?)")


def require_column(name: str, keys: Iterable[str], where: object) -> str:
    if column_key(name) not in keys:
        raise InvalidRequest(f"{where} has no column {name!r}, only: {', '.join(keys)[:500]}")
    return column_key(name)


@lru_cache(1024)
def holds_labels(column: str, questions: tuple[str, ...]) -> bool:
    """Whether a column's name says that it holds answers, a person's or an earlier run's."""
    key, words = column_key(column), _words(column)
    marked = words & _LABEL_WORDS or (len(words) > 1 and words & {"true", "correct"})
    rest = words - _QUALIFIERS - _LABEL_WORDS - (_FILLERS if marked else set())
    return bool(key.startswith("d1.") or (marked and not rest)) or any(
        key == column_key(name)
        or key.startswith(column_key(name) + ".")
        or (rest and rest == _words(name))
        for name in questions
    )


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_blank(cell: Any) -> bool:
    """A spreadsheet's #N/A says no more than an empty cell."""
    if isinstance(cell, str):
        return not cell.strip() or bool(_SPREADSHEET_ERROR.fullmatch(cell.strip()))
    if isinstance(cell, dict | list):
        return all(map(is_blank, cell.values() if isinstance(cell, dict) else cell))
    return cell is None


def id_of(record: Mapping[str, Any], column: str, number: int) -> Any:
    given = next((plain(v) for name, v in record.items() if column_key(name) == column), None)
    return number if given in (None, "") else given


def plain(value: Any) -> Any:
    """A Parquet cell as a JSON value: dates and decimals become text, and NaN is missing."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str) else json.loads(json.dumps(value, default=str))
