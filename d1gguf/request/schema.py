"""Questions, requests, replies and limits: the one place that validates a request."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from ..errors import InvalidRequest, RequestTooLarge

MAX_PATH_TOKENS = 32_768
MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 64
MAX_OPTIONS = 1_000
MAX_LEVELS = 10
MAX_IMAGES = 64

_STRICT = ConfigDict(extra="forbid", revalidate_instances="always")
_SIDES = {"true": "true", "yes": "true", "false": "false", "no": "false"}
T = TypeVar("T")


def _name_sides(criteria: Any) -> Any:
    if not isinstance(criteria, Mapping):
        return criteria
    return unique_keys((_SIDES.get(str(k).lower(), k), text) for k, text in criteria.items())


def _describe_nothing(criteria: Any) -> Any:
    if isinstance(criteria, list | tuple):
        if not all(isinstance(label, str) for label in criteria):
            raise ValueError("labels must be strings")
        return unique_keys((label, None) for label in criteria)
    return criteria


def _ordered_levels(criteria: Any) -> Any:
    if not isinstance(criteria, list | tuple):
        raise ValueError("expected a list of levels, lowest first")
    return criteria


@dataclass(frozen=True)
class Noul:
    """A yes/no question. `criteria` may describe the sides, under "true" and "false"."""

    __pydantic_config__ = _STRICT
    instructions: Any = None
    criteria: Annotated[
        Mapping[Literal["true", "false"], Any] | None, BeforeValidator(_name_sides)
    ] = None
    type: Literal["noul"] = "noul"


@dataclass(frozen=True)
class Choice:
    """One of several options. `criteria` maps each label to a description or None."""

    __pydantic_config__ = _STRICT
    instructions: Any = None
    criteria: Annotated[
        Mapping[str, Any],
        Field(min_length=1, max_length=MAX_OPTIONS, validate_default=True),
        BeforeValidator(_describe_nothing),
    ] = field(default_factory=dict)
    type: Literal["choice"] = "choice"


@dataclass(frozen=True)
class Score:
    """A level on an ordered scale. `criteria` lists the levels, lowest first."""

    __pydantic_config__ = _STRICT
    instructions: Any = None
    criteria: Annotated[
        Sequence[Any],
        Field(min_length=2, max_length=MAX_LEVELS, validate_default=True),
        BeforeValidator(_ordered_levels),
    ] = field(default_factory=list)
    type: Literal["score"] = "score"


Question = Noul | Choice | Score
Questions = Mapping[str, Question | Mapping[str, Any]]
_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    kind.type: TypeAdapter(kind) for kind in (Noul, Choice, Score)
}


@dataclass(frozen=True)
class Request:
    """A checked request. `state` is the text that the model reads, or None for no state."""

    state: str | None
    questions: dict[str, Question]
    images: tuple[Any, ...] = ()


def parse_request(state: Any, questions: Any, images: Any = None) -> Request:
    if images is None:
        images = ()
    elif not isinstance(images, list | tuple):
        images = (images,)
    if len(images) > MAX_IMAGES:
        raise InvalidRequest(f"{len(images)} pictures; the limit is {MAX_IMAGES}", ["images"])
    return Request(state_text(state), parse_questions(questions), tuple(images))


def state_text(state: Any) -> str | None:
    check_content(state, ["state"])
    if state is None or isinstance(state, str):
        return state
    if isinstance(state, float) and math.isnan(state):
        raise InvalidRequest("is NaN, as an empty cell is; pass None for no state", ["state"])
    try:
        return json.dumps(state, ensure_ascii=False, indent=2)
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"not text or JSON ({error})", ["state"]) from None


def parse_questions(questions: Any) -> dict[str, Question]:
    if not isinstance(questions, Mapping) or not questions:
        raise InvalidRequest("expected a map from an id to each question", ["questions"])
    return {name: _parse_question(name, question) for name, question in questions.items()}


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
    fields = fold_keys(raw)
    kind = fields["type"] = str(fields.get("type", "choice")).strip().lower()
    if kind not in _ADAPTERS:
        raise InvalidRequest(f"{kind!r} is not noul, choice or score", [*where, "type"])
    question: Question = validated(_ADAPTERS[kind], fields, where)
    if question.instructions in (None, "") and not question.criteria:
        raise InvalidRequest("a noul needs instructions or criteria", where)
    return question


def validated(adapter: TypeAdapter[T], value: Any, where: Sequence[str | int] = ()) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        problem = error.errors()[-1]
        unknown = problem["type"] in ("unexpected_keyword_argument", "extra_forbidden")
        reason = "unknown field" if unknown else problem["msg"].removeprefix("Value error, ")
        raise InvalidRequest(reason, [*where, *problem["loc"]]) from None


def check_content(value: Any, where: Sequence[str | int], limit: int = MAX_CHARACTERS) -> None:
    """Refuse what is too deep, too big or not Unicode, before anything recurses into it."""
    size = 0
    pending = [(value, 0)]
    while pending:
        item, depth = pending.pop()
        if isinstance(item, str):
            size += len(item)
            if size <= limit and not item.isascii():
                try:
                    item.encode()
                except UnicodeEncodeError:
                    raise InvalidRequest("the text has an unpaired surrogate", where) from None
        elif isinstance(item, Mapping | list | tuple):
            if depth >= MAX_DEPTH:
                raise InvalidRequest(f"nested more than {MAX_DEPTH} levels deep", where)
            size += len(item) * (2 * depth + 4)  # what indenting adds at least
            if size <= limit:
                children = [*item, *item.values()] if isinstance(item, Mapping) else item
                pending.extend((child, depth + 1) for child in children)
        if size > limit:
            raise RequestTooLarge(f"more than {limit:,} characters", where)


def unique_keys(pairs: Iterable[tuple[Any, T]]) -> dict[Any, T]:
    """A dict, unless a repeated key would silently replace a value."""
    items = list(pairs)
    mapping = dict(items)
    if len(mapping) < len(items):
        [(repeated, _)] = Counter(key for key, _ in items).most_common(1)
        raise InvalidRequest(f"{repeated!r} is given twice")
    return mapping


def fold_keys(fields: Mapping[Any, T]) -> dict[str, T]:
    """Field names as the schema spells them, whatever their letter case."""
    return unique_keys((str(name).strip().lower(), value) for name, value in fields.items())


def option_labels(question: Question) -> list[str]:
    """The names of a question's options, in the order of its probabilities."""
    if isinstance(question, Noul):
        return ["yes", "no"]
    if isinstance(question, Choice):
        return list(question.criteria)
    return [str(level) for level in range(len(question.criteria))]


def rotated(question: Choice, shift: int) -> Choice:
    options = list(question.criteria.items())
    return Choice(question.instructions, dict(options[shift:] + options[:shift]))
