"""The kinds of question, a checked request, and their limits."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from .values import unique_keys

MAX_PATH_TOKENS = 32_768
MAX_REQUEST_TOKENS = 262_144
MAX_OPTIONS = 1_000
MAX_LEVELS = 10
MAX_IMAGES = 64

_SIDES = {"true": "true", "yes": "true", "false": "false", "no": "false"}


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
    if any(level is None for level in criteria):
        raise ValueError("a level is null, which the model would read as the word None")
    return criteria


class BaseQuestion:
    """What a type checker infers for the values of a dict that mixes kinds of question."""


@dataclass(frozen=True)
class Noul(BaseQuestion):
    """A yes/no question. `criteria` may describe the sides, under "true" and "false"."""

    instructions: Any = None
    criteria: Annotated[
        Mapping[Literal["true", "false"], Any] | None, BeforeValidator(_name_sides)
    ] = None
    type: Literal["noul"] = "noul"


_Options = Annotated[
    Mapping[str, Any],
    Field(min_length=1, max_length=MAX_OPTIONS, validate_default=True),
    BeforeValidator(_describe_nothing),
]
_GivenOptions = Mapping[str, Any] | Sequence[str]  # a list becomes a map when it is checked


@dataclass(frozen=True)
class Choice(BaseQuestion):
    """One of several options. `criteria` maps each label to a description or None."""

    instructions: Any = None
    criteria: _Options = field(default_factory=dict)
    type: Literal["choice"] = "choice"

    if TYPE_CHECKING:

        def __init__(self, instructions: Any = None, criteria: _GivenOptions = ...) -> None: ...


@dataclass(frozen=True)
class Multi(BaseQuestion):
    """Any number of several options. Each is asked as a noul, with the id `question.label`."""

    instructions: Any = None
    criteria: _Options = field(default_factory=dict)
    type: Literal["multi"] = "multi"

    if TYPE_CHECKING:

        def __init__(self, instructions: Any = None, criteria: _GivenOptions = ...) -> None: ...


@dataclass(frozen=True)
class Score(BaseQuestion):
    """A level on an ordered scale. `criteria` lists the levels, lowest first."""

    instructions: Any = None
    criteria: Annotated[
        Sequence[Any],
        Field(min_length=2, max_length=MAX_LEVELS, validate_default=True),
        BeforeValidator(_ordered_levels),
    ] = field(default_factory=list)
    type: Literal["score"] = "score"


@dataclass(frozen=True, kw_only=True)
class OptionNoul(Noul):
    """Whether the option `label` of the multi question `group` applies."""

    group: str
    label: str


Question = Noul | Choice | Score
Questions = Mapping[str, BaseQuestion | Mapping[str, Any]]


@dataclass(frozen=True)
class Request:
    """A checked request. `state` is the text that the model reads, or None for no state."""

    state: str | None
    questions: dict[str, Question]
    images: tuple[Any, ...] = ()


def option_labels(question: Question) -> list[str]:
    """The names of a question's options, in the order of its probabilities."""
    if isinstance(question, Noul):
        return ["yes", "no"]
    if isinstance(question, Choice):
        return list(question.criteria)
    return [str(level) for level in range(len(question.criteria))]


def option_text(label: str, description: Any) -> str:
    """What the model reads of an option."""
    return str(description or label.replace("_", " "))


def rotated(question: Choice, shift: int) -> Choice:
    options = list(question.criteria.items())
    return Choice(question.instructions, dict(options[shift:] + options[:shift]))


def option_names(question: Question) -> list[str]:
    """The same options as a person would name them: a level by its own text."""
    if isinstance(question, Score):
        return [str(level) for level in question.criteria]
    return option_labels(question)


def wording_key(question: Question) -> str:
    """Equal for questions that the model reads alike and that have the same options."""
    described = question.criteria or ()
    if isinstance(described, Mapping):
        described = [(label, str(text or "")) for label, text in described.items()]
    shown = ascii([question.type, str(question.instructions or ""), *map(str, described)])
    return hashlib.sha256(shown.encode()).hexdigest()[:32]


def option_groups(questions: Mapping[str, Question]) -> dict[str, dict[str, str]]:
    """For each multi question, the id of each option's noul, by the option's label."""
    groups: dict[str, dict[str, str]] = {}
    for name, question in questions.items():
        if isinstance(question, OptionNoul):
            groups.setdefault(question.group, {})[question.label] = name
    return groups
