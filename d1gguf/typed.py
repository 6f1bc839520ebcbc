"""A pydantic class as questions, and a reply as an instance of that class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from .errors import InvalidRequest
from .request.questions import parse_questions
from .request.reply import Reply, Usage, distribution
from .request.schema import BaseQuestion, Choice, Multi, Noul, Score
from .request.values import unique_keys

M = TypeVar("M", bound=BaseModel)
_Path = tuple[str, ...]


class Levels:
    """Makes an `int` field a score: `Annotated[int, Levels("low", "medium", "high")]`."""

    def __init__(self, *descriptions: str) -> None:
        self.descriptions = descriptions


class Options:
    """Describes a field's options: `Annotated[Team, Options(billing="Charges and refunds")]`."""

    def __init__(self, descriptions: Mapping[Any, str] | None = None, /, **named: str) -> None:
        self.descriptions = {**(descriptions or {}), **named}


@dataclass(frozen=True)
class Decision(Generic[M]):
    value: M
    """Each field holds its most probable option, and a list those more likely than not."""
    probabilities: dict[str, dict[Any, float]]
    """For each field, such as `order.late`, the probability of each value that it could take."""
    usage: Usage


@dataclass(frozen=True)
class _Option:
    value: Any
    label: str
    description: str | None = None


@dataclass(frozen=True)
class _Asked:
    """A field's question. A nested class has one only if it may be None."""

    question: BaseQuestion | None
    options: Sequence[_Option] = ()
    fields: Mapping[str, "_Asked"] | None = None


class _Unanswerable(InvalidRequest):
    """A field that needs generated text."""


_YES_NO = _Option(True, "yes"), _Option(False, "no")
_NONE = _Option(None, "none_of_these")


class Form(Generic[M]):
    def __init__(self, schema: type[M]) -> None:
        if not _is_model(schema):
            raise InvalidRequest(f"expected a pydantic model class, not {schema!r}")
        self._schema, self._fields = schema, _ask_fields(schema, (), ())
        self.questions = parse_questions(dict(_questions(self._fields, "")))

    def fill(self, reply: Reply) -> Decision[M]:
        probabilities: dict[str, dict[Any, float]] = {}

        def values(fields: Mapping[str, _Asked], prefix: str) -> dict[str, Any]:
            return {name: value(asked, prefix + name) for name, asked in fields.items()}

        def value(asked: _Asked, name: str) -> Any:
            if asked.question:
                shares = probabilities[name] = _shares(asked, name, reply)
            if asked.fields:
                inner = values(asked.fields, name + ".")
                return None if asked.question and shares[False] > shares[True] else inner
            if isinstance(asked.question, Multi):
                return [option for option, share in shares.items() if share >= 0.5]
            return max(shares, key=shares.__getitem__)

        best = values(self._fields, "")
        try:
            filled = self._schema.model_validate(best, by_alias=False, by_name=True)
        except ValidationError as error:
            raise InvalidRequest(f"the answers {best} fail your class's checks: {error}") from error
        return Decision(filled, probabilities, reply["usage"])


def _shares(asked: _Asked, name: str, reply: Reply) -> dict[Any, float]:
    if isinstance(asked.question, Multi):
        return {o.value: reply["answers"][f"{name}.{o.label}"]["noul"] for o in asked.options}
    found = distribution(reply["answers"][name]).values()
    return {option.value: share for option, share in zip(asked.options, found, strict=True)}


def _questions(fields: Mapping[str, _Asked], prefix: str) -> Iterator[tuple[str, BaseQuestion]]:
    for name, asked in fields.items():
        if asked.question:
            yield prefix + name, asked.question
        yield from _questions(asked.fields or {}, f"{prefix}{name}.")


def _ask_fields(schema: type[BaseModel], path: _Path, outer: tuple[type, ...]) -> dict[str, _Asked]:
    fields = {}
    for name, info in schema.model_fields.items():
        try:
            fields[name] = _ask(info, (*path, name), (*outer, schema))
        except _Unanswerable:
            if info.is_required():
                raise
    if not fields:
        raise _Unanswerable(f"{schema.__name__} has no field that d1 can answer", path)
    return fields


def _ask(info: FieldInfo, path: _Path, outer: tuple[type, ...]) -> _Asked:
    text = info.description or " ".join(path).replace("_", " ").capitalize() + "?"
    members = list(_members(info.annotation, info.metadata))
    (kind, marks), *others = [m for m in members if m[0] is not NoneType] or members
    optional = len(members) > len(others) + 1
    if _is_model(kind) and kind not in outer and not others:
        return _Asked(Noul(text) if optional else None, _YES_NO, _ask_fields(kind, path, outer))
    if get_origin(kind) in (list, set, frozenset) and not others:
        options = _options(list(_members(get_args(kind)[0], marks)), path)
        return _Asked(Multi(text, _criteria(options)), options)
    options = _options(members, path)
    if len(members) == 1 and kind is bool:
        sides = {o.label: o.description or o.label for o in options}
        return _Asked(Noul(text, sides if _marked(marks, Options) else None), options)  # type: ignore[arg-type]
    if len(members) == 1 and (_marked(marks, Levels) or _is_subclass(kind, IntEnum)):
        levels = [option.description or option.label.replace("_", " ") for option in options]
        return _Asked(Score(text, levels), options)
    return _Asked(Choice(text, _criteria(options)), options)


def _members(kind: Any, marks: Sequence[Any]) -> Iterator[tuple[Any, Sequence[Any]]]:
    """Each type of a union, with the marks that `Annotated` puts on it or around it."""
    if get_origin(kind) is Annotated:
        inner, *own = get_args(kind)
        yield from _members(inner, [*own, *marks])
    elif get_origin(kind) in (Union, UnionType):
        for member in get_args(kind):
            yield from _members(member, marks)
    else:
        yield kind, marks


def _options(members: Sequence[tuple[Any, Sequence[Any]]], path: _Path) -> list[_Option]:
    options = []
    described: set[Any] = set()
    used: set[Any] = set()
    for kind, marks in members:
        texts = mark.descriptions if (mark := _marked(marks, Options)) else {}
        described |= texts.keys()
        plain = _plain_options(kind, marks, path)
        info = _marked(marks, FieldInfo) if len(plain) == 1 else None
        for option in plain:
            keys = [key for key in (option.value, option.label) if key in texts]
            used |= set(keys)
            text = texts[keys[0]] if keys else info and info.description
            options.append(_Option(option.value, option.label, text or option.description))
    if unknown := described - used:
        raise InvalidRequest(f"Options describes {unknown.pop()!r}, which is not an option", path)
    return options


def _plain_options(kind: Any, marks: Sequence[Any], path: _Path) -> Sequence[_Option]:
    if kind is bool:
        return _YES_NO
    if kind is NoneType:
        return [_NONE]
    if kind is int and (levels := _marked(marks, Levels)):
        return [_Option(n, str(n), text) for n, text in enumerate(levels.descriptions)]
    if kind is str and (described := _marked(marks, Options)):
        return [_Option(key, key) for key in described.descriptions if key is not None]
    if get_origin(kind) is Literal:
        return [_Option(value, str(value)) for value in get_args(kind)]
    if _is_subclass(kind, Enum):
        members = sorted(kind) if issubclass(kind, IntEnum) else kind
        return [
            _Option(m, m.value if isinstance(m.value, str) else m.name.lower()) for m in members
        ]
    advice = "use bool, Literal, an Enum or an int with Levels, or give the field a default"
    raise _Unanswerable(f"d1 cannot write a {kind}; {advice}", path)


def _criteria(options: Sequence[_Option]) -> dict[str, str | None]:
    return unique_keys((option.label, option.description) for option in options)


def _marked(marks: Sequence[Any], kind: type) -> Any:
    return next((mark for mark in marks if isinstance(mark, kind)), None)


def _is_subclass(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and not get_origin(kind) and issubclass(kind, base)


def _is_model(kind: Any) -> bool:
    return _is_subclass(kind, BaseModel)
