"""Where a row keeps its labels."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from ..errors import InvalidRequest
from ..files.columns import is_blank, plain
from ..files.rows import Row
from ..files.tables.header import column_key
from ..request.labels import option_index
from ..request.schema import Choice, option_groups
from ..request.values import fold_keys

_SEPARATOR = re.compile(r"[,;|\n]")


def given_labels(row: Row, columns: Mapping[str, str], taken: Collection[str]) -> dict[str, Any]:
    """A row's labels by question id, as they are written. A blank one is no label.

    A question with none has the column of its own name, unless that is `taken` for another use.
    """
    questions = row.checked_request().questions
    groups = option_groups(questions)
    ids = [*questions, *groups]
    cells = {column_key(name): cell for name, cell in row.cells.items()}
    found = {name: cells.get(key) for name in ids if (key := column_key(name)) not in taken}
    if isinstance(row.original, dict) and not columns:
        found |= _in_a_document(row.original)
    found |= {name: cells.get(column_key(c)) for name, c in columns.items() if name in ids}
    if unknown := found.keys() - ids:
        raise InvalidRequest("there is no such question", ["expected", min(unknown)])
    labels: dict[str, Any] = {}
    for name, label in ((name, plain(label)) for name, label in found.items()):
        if name in groups and (label == [] or not is_blank(label)):
            labels = _each_option(groups[name], label) | labels
        elif not is_blank(label):
            labels[name] = label
    return labels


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


def _each_option(options: Mapping[str, str], given: Any) -> dict[str, bool]:
    """A multi question's label is a list, or text such as "billing; late" or "none"."""
    choice = Choice(None, dict.fromkeys(options))
    if not isinstance(given, list):
        whole = option_index(choice, given) is not None
        given = [given] if whole else _SEPARATOR.split(str(given).strip("[] "))
    ids, applying = list(options.values()), set()
    for label in (str(part).strip("'\" ") for part in given):
        if (index := option_index(choice, label)) is not None:
            applying.add(ids[index])
        elif label.lower() not in ("", "-", "none"):
            known = ", ".join(options)[:200]
            raise InvalidRequest(f"the label {label[:80]!r} is not one of {known}, or none")
    return {name: name in applying for name in ids}
