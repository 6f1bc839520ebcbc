"""Which of a row's columns make its state, and what their cells stand for."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from ..errors import InvalidRequest
from .tables.header import column_key

_LABEL_WORDS = {"expected", "label", "labels", "gold", "truth"}
_WORDS_BESIDE_A_QUESTION = _LABEL_WORDS | {"answer", "true", "correct", "target", "ground"}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|NAME\?)")


def require_column(name: str, keys: Iterable[str], where: object) -> str:
    if column_key(name) not in keys:
        raise InvalidRequest(f"{where} has no column {name!r}, only: {', '.join(keys)[:500]}")
    return column_key(name)


@lru_cache(1024)
def holds_labels(column: str, questions: tuple[str, ...]) -> bool:
    """Whether a column's name says that it holds answers, a person's or an earlier run's."""
    key, words = column_key(column), _words(column)
    if key.startswith("d1.") or (words and words - {"ground"} <= _LABEL_WORDS and key != "ground"):
        return True
    return any(
        key.startswith(column_key(name) + ".")
        or (words and _words(name) <= words and words - _words(name) <= _WORDS_BESIDE_A_QUESTION)
        for name in questions
        if _words(name)
    )


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))


def is_blank(cell: Any) -> bool:
    """A spreadsheet's #N/A says no more than an empty cell."""
    if isinstance(cell, str):
        return not cell.strip() or bool(_SPREADSHEET_ERROR.fullmatch(cell.strip()))
    return cell is None


def id_of(record: Mapping[str, Any], number: int) -> Any:
    given = next((plain(v) for name, v in record.items() if column_key(name) == "id"), None)
    return number if given in (None, "") else given


def plain(value: Any) -> Any:
    """A Parquet cell as a JSON value: dates and decimals become text, and NaN is missing."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str) else json.loads(json.dumps(value, default=str))
