"""Cases files: JSON lines of {id, state, questions, images?, expected?}, checked whole."""

import hashlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import InvalidRequest, MemoryShort
from ..files.text import numbered_lines, parse_json
from ..request.document import read_request
from ..request.pictures import load_pictures
from ..request.schema import Noul, Question, Request, Score, option_labels
from ..request.values import fold_keys

BUILT_IN = Path(__file__).with_name("builtin.jsonl")
_PROBLEMS_SHOWN = 20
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


def read_cases(path: Path) -> list[Case]:
    cases: dict[str, Case] = {}
    problems = []
    for number, line in numbered_lines(path):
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
    expected = fields.get("expected") or fields.get("labels") or {}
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
    return Case(name, line, request, labels, hashlib.sha256(seen.encode()).hexdigest())


def _option_index(question: Question, answer: Any, name: str) -> int:
    text = f"{answer:g}" if isinstance(answer, float) else str(answer)
    if isinstance(question, Noul) and text.strip().lower() in _SIDES:
        return _SIDES[text.strip().lower()]
    namings = [option_labels(question)]
    if isinstance(question, Score):
        levels = [str(level) for level in question.criteria]
        # On a scale of "1" to "5", the label 4 means the level that reads so, not the fifth.
        namings = [levels] if any(map(str.isdigit, levels)) else [levels, *namings]
    for names, spell in product(namings, (str, lambda name: name.strip().lower())):
        found = [index for index, other in enumerate(names) if spell(other) == spell(text)]
        if len(found) == 1:
            return found[0]
    options = ", ".join(namings[0])[:200]
    raise InvalidRequest(f"{answer!r} is not one of {options}", ["expected", name])
