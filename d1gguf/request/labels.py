"""An answer as people type it, turned into the index of an option."""

import re
from collections.abc import Callable
from itertools import product
from typing import Any

from .schema import Choice, Noul, Question, Score, option_labels, option_names

_NUMBER = re.compile(r"\s*[+-]?[0-9]+([.,][0-9]+)?\s*")
_SIDES = {"true": 0, "yes": 0, "y": 0, "1": 0, "false": 1, "no": 1, "n": 1, "0": 1}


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
