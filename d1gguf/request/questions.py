"""Questions as users write them, checked."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import TypeAdapter

from ..errors import InvalidRequest, RequestTooLarge
from .attachments import refuse_media
from .schema import BaseQuestion, Choice, Multi, Noul, OptionNoul, Question, Score, option_text
from .values import MAX_CHARACTERS, Location, check_content, fold_keys, texts_in, validated

_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    kind.type: TypeAdapter(kind) for kind in (Noul, Choice, Score, Multi)
}
_OPTION_SLOT = "{option}"
_MISSPELLED_SLOT = re.compile(r"\{ ?options? ?\}", re.IGNORECASE)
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
    checked = CheckedQuestions()
    for name, question in _one_by_one(questions):
        if name in checked:
            raise InvalidRequest("is also the id of a multi question's option", ["questions", name])
        checked[name] = question
    return checked


def _one_by_one(questions: Mapping[Any, Any]) -> Iterator[tuple[str, Question]]:
    written = 0  # each option repeats its question, so a small request could make gigabytes
    for name, raw in questions.items():
        if not isinstance(question := _parse_question(name, raw), Multi):
            yield name, question
            continue
        text = "" if question.instructions is None else str(question.instructions)
        text = _MISSPELLED_SLOT.sub(_OPTION_SLOT, text)
        if _OPTION_SLOT not in text:
            text = f"{text}\nDoes this option apply: {_OPTION_SLOT}?".lstrip()
        for label, description in question.criteria.items():
            option = option_text(label, description)
            written += len(name) + len(text) + len(option) * text.count(_OPTION_SLOT)
            if written > MAX_CHARACTERS:
                reason = f"asking about each option takes over {MAX_CHARACTERS:,} characters"
                raise RequestTooLarge(reason, ["questions", name])
            asked = text.replace(_OPTION_SLOT, option)
            yield f"{name}.{label}", OptionNoul(asked, group=name, label=label)


def _parse_question(name: Any, raw: Any) -> Question | Multi:
    check_content(name, ["questions"])
    if not isinstance(name, str) or not name:
        raise InvalidRequest(f"the id {name!r} is not a non-empty string", ["questions"])
    where = ["questions", name]
    if isinstance(raw, OptionNoul):  # it has been checked, and must keep its group
        return raw
    if isinstance(raw, BaseQuestion):
        raw = vars(raw)
    if not isinstance(raw, Mapping):
        raise InvalidRequest("expected an object with type, instructions and criteria", where)
    check_content(raw, where)
    refuse_media(raw, where)
    fields = fold_keys(raw)
    _refuse_misnamed(fields, where)
    kind = fields["type"] = str(fields.get("type", "choice")).strip().lower()
    if kind not in _ADAPTERS:
        raise InvalidRequest(f"{kind!r} is not noul, choice, score or multi", [*where, "type"])
    question: Question | Multi = validated(_ADAPTERS[kind], fields, where)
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
