"""Questions as users write them, checked."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import TypeAdapter

from ..errors import InvalidRequest
from .attachments import refuse_media
from .schema import Choice, Noul, Question, Score
from .values import Location, check_content, fold_keys, texts_in, validated

_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    kind.type: TypeAdapter(kind) for kind in (Noul, Choice, Score)
}
_ID = re.compile(r"[\w.:/-]*", re.ASCII)  # any other text could be the question
_OTHER_NAMES = {
    "type": ("kind",),
    "instructions": ("question", "prompt", "query", "text", "description"),
    "criteria": ("options", "choices", "levels", "rubric", "true", "false", "yes", "no"),
}


class CheckedQuestions(dict[str, Question]):
    """Questions that need no second check when they are asked of many states."""


def parse_questions(questions: Any) -> CheckedQuestions:
    if isinstance(questions, CheckedQuestions):
        return questions
    if not isinstance(questions, Mapping) or not questions:
        raise InvalidRequest("expected a map from an id to each question", ["questions"])
    return CheckedQuestions((name, _parse_question(name, raw)) for name, raw in questions.items())


def _parse_question(name: Any, raw: Any) -> Question:
    check_content(name, ["questions"])
    if not isinstance(name, str) or not name:
        raise InvalidRequest(f"the id {name!r} is not a non-empty string", ["questions"])
    where = ["questions", name]
    if isinstance(raw, Question):
        raw = vars(raw)
    if not isinstance(raw, Mapping):
        raise InvalidRequest("expected an object with type, instructions and criteria", where)
    check_content(raw, where)
    refuse_media(raw, where)
    fields = fold_keys(raw)
    _refuse_misnamed(fields, where)
    kind = fields["type"] = str(fields.get("type", "choice")).strip().lower()
    if kind not in _ADAPTERS:
        raise InvalidRequest(f"{kind!r} is not noul, choice or score", [*where, "type"])
    question: Question = validated(_ADAPTERS[kind], fields, where)
    if question.instructions in (None, "") and not question.criteria:
        raise InvalidRequest("a noul needs instructions or criteria", where)
    return question


def _refuse_misnamed(fields: Mapping[str, Any], where: Location) -> None:
    """Clients may keep fields of their own, but none that seems meant for a missing one."""
    unknown = [name for name in fields if name not in _OTHER_NAMES]
    for wanted, others in _OTHER_NAMES.items():
        if not unknown or fields.get(wanted) not in (None, ""):
            continue
        suspects = get_close_matches(wanted, unknown, cutoff=0.75)
        suspects += [name for name in unknown if name in others]
        if wanted == "instructions":
            suspects += [n for n in unknown if not all(map(_ID.fullmatch, texts_in(fields[n])))]
        if suspects:
            raise InvalidRequest(f"unknown field; did you mean `{wanted}`?", [*where, suspects[0]])
