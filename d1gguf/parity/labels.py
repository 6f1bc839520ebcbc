"""Labels as people type them, turned into the index of an option."""

import re
from collections.abc import Callable, Collection, Mapping
from itertools import product
from typing import Any

from ..errors import InvalidRequest
from ..files.columns import is_blank, plain
from ..files.rows import Row
from ..files.tables.header import column_key
from ..request.schema import Choice, Noul, Question, Score, option_labels, option_names
from ..request.values import fold_keys

_NUMBER = re.compile(r"\s*[+-]?[0-9]+([.,][0-9]+)?\s*")
_SIDES = {"true": 0, "yes": 0, "y": 0, "1": 0, "false": 1, "no": 1, "n": 1, "0": 1}


def given_labels(row: Row, columns: Mapping[str, str], taken: Collection[str]) -> dict[str, Any]:
    """A row's labels by question id, as they are written. A blank one is no label.

    A question with none has the column of its own name, unless that is `taken` for another use.
    """
    questions = row.checked_request().questions
    cells = {column_key(name): cell for name, cell in row.cells.items()}
    found = {name: cells.get(key) for name in questions if (key := column_key(name)) not in taken}
    if isinstance(row.original, dict) and not columns:
        found |= _in_a_document(row.original)
    found |= {name: cells.get(column_key(c)) for name, c in columns.items() if name in questions}
    if unknown := found.keys() - questions.keys():
        raise InvalidRequest("there is no such question", ["expected", min(unknown)])
    return {name: plain(label) for name, label in found.items() if not is_blank(plain(label))}


def _in_a_document(document: Mapping[str, Any]) -> dict[str, Any]:
    fields = fold_keys(document)
    expected, own = fields.get("expected") or fields.get("labels"), fields.get("questions")
    if not expected and isinstance(own, dict):
        inline = ((name, fold_keys(q).get("label")) for name, q in own.items())
        expected = {name: label for name, label in inline if label is not None}
    near = sorted(fields.keys() & {"expect", "expects", "label", "answers"})
    if near and not expected:
        raise InvalidRequest("labels go in a map named `expected`, or pass --label", near[:1])
    if not isinstance(expected or {}, dict):
        raise InvalidRequest("expected a map from question id to answer", ["expected"])
    return expected or {}


def option_index(question: Question, label: Any) -> int | None:
    text = str(label)
    if isinstance(question, Noul):
        return _SIDES.get(_spelling(text))
    namings = [option_names(question)]
    # On a scale of "1" to "5", the label 4 means the level that reads so, not the fifth.
    if isinstance(question, Score) and not any(map(_NUMBER.fullmatch, namings[0])):
        namings.append(option_labels(question))
    if isinstance(question, Choice):
        namings.append([str(description or "") for description in question.criteria.values()])
    spellings: list[Callable[[str], str]] = [str, _spelling]
    for names, spell in product(namings, spellings):
        found = [index for index, other in enumerate(names) if spell(other) == spell(text)]
        if len(found) == 1:
            return found[0]
    return None


def _spelling(label: str) -> str:
    """The same for any letter case and spacing, and for 2, +2 and 2.0."""
    if _NUMBER.fullmatch(label):
        return f"{float(label.replace(',', '.')) + 0:.15g}"
    return " ".join(label.replace("_", " ").casefold().split())
