"""Cases files: JSON lines of {id, state, questions, images?, expected?}, checked whole."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest, MemoryShort
from ..files.text import numbered_lines, parse_json
from ..request.document import read_request
from ..request.pictures import load_pictures
from ..request.schema import Noul, Question, Request, Score, option_labels, option_names
from ..request.values import fold_keys

BUILT_IN = Path(__file__).with_name("builtin.jsonl")
_PROBLEMS_SHOWN = 20
_NUMBER = re.compile(r"\s*[+-]?[0-9]+([.,][0-9]+)?\s*")
_SIDES = {"true": 0, "yes": 0, "1": 0, "false": 1, "no": 1, "0": 1}


@dataclass(frozen=True)
class Case:
    id: str
    line: int
    request: Request
    labels: dict[str, int]
    """The index of the right option, for the questions that have one."""
    sha256: str
    """Of what the model sees: relabelling a case does not change it."""
    pictures: list[int]
    """Their keys."""

    @cached_property
    def subject(self) -> str:
        """Equal for cases about the same state and pictures."""
        if self.request.state is None and not self.pictures:
            return self.sha256
        return hashlib.sha256(ascii([self.request.state, self.pictures]).encode()).hexdigest()


def read_cases(path: Path) -> list[Case]:
    cases: dict[str, Case] = {}
    problems = []
    for number, line in numbered_lines(path):
        if line.lstrip().startswith("#"):
            continue
        try:
            case = _parse_case(parse_json(line), number, path.parent)
            if (first := cases.setdefault(case.id, case)) is not case:
                raise InvalidRequest(f"the id {case.id!r} is also on line {first.line}")
        except MemoryShort:
            raise
        except InvalidRequest as error:
            problems.append(f"line {number}: {error}")
    if problems:
        shown = "\n".join(problems[:_PROBLEMS_SHOWN])
        raise InvalidRequest(f"{path} has {len(problems)} malformed case(s), one a line:\n{shown}")
    if not cases:
        raise InvalidRequest(f"{path} has no cases")
    return list(cases.values())


def _parse_case(document: Any, line: int, folder: Path) -> Case:
    request, fields = read_request(document, folder=folder), fold_keys(document)
    inline = {name: fold_keys(q).get("label") for name, q in fields["questions"].items()}
    expected = fields.get("expected") or fields.get("labels") or {}
    if not expected and any(label is not None for label in inline.values()):
        expected = inline
    if not expected and (near := sorted(fields.keys() & {"expect", "expects", "label", "answers"})):
        raise InvalidRequest("labels go in a map named `expected`", near[:1])
    if not isinstance(expected, dict):
        raise InvalidRequest("expected a map from question id to answer", ["expected"])
    labels = {}
    for name, answer in expected.items():
        if name not in request.questions:
            raise InvalidRequest("there is no such question", ["expected", name])
        if answer is not None:
            labels[name] = _option_index(request.questions[name], answer, name)
    asked = [[q.type, q.instructions, q.criteria] for q in request.questions.values()]
    pictures = [picture.key for picture in load_pictures(request.images)]
    seen = ascii([request.state, list(request.questions), asked, pictures])
    name = str(line if fields.get("id") is None else fields["id"])
    return Case(name, line, request, labels, hashlib.sha256(seen.encode()).hexdigest(), pictures)


def _option_index(question: Question, answer: Any, name: str) -> int:
    text = str(answer)
    if isinstance(question, Noul) and _spelling(text) in _SIDES:
        return _SIDES[_spelling(text)]
    namings = [option_names(question)]
    # On a scale of "1" to "5", the label 4 means the level that reads so, not the fifth.
    if isinstance(question, Score) and not any(map(_NUMBER.fullmatch, namings[0])):
        namings.append(option_labels(question))
    spellings: list[Callable[[str], str]] = [str, _spelling]
    for names, spell in product(namings, spellings):
        found = [index for index, other in enumerate(names) if spell(other) == spell(text)]
        if len(found) == 1:
            return found[0]
    options = ", ".join(namings[0])[:200]
    raise InvalidRequest(f"{answer!r} is not one of {options}", ["expected", name])


def _spelling(label: str) -> str:
    """The same for any letter case and spacing, and for 2, +2 and 2.0."""
    if _NUMBER.fullmatch(label):
        return f"{float(label.replace(',', '.')) + 0:.15g}"
    return " ".join(label.casefold().split())
