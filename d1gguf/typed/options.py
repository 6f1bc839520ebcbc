"""The values that a type can take, with the marks that describe them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from ..errors import InvalidRequest
from ..request.values import Location


class Levels:
    """Makes an `int` field a score: `Annotated[int, Levels("low", "medium", "high")]`."""

    def __init__(self, *descriptions: str) -> None:
        self.descriptions = descriptions


class Options:
    """Describes a field's options: `Annotated[Team, Options(billing="Charges and refunds")]`."""

    def __init__(self, descriptions: Mapping[Any, str] | None = None, /, **named: str) -> None:
        self.descriptions = {**(descriptions or {}), **named}


@dataclass(frozen=True)
class Option:
    value: Any
    label: str
    description: str | None = None


class Unanswerable(InvalidRequest):
    """A field that needs generated text."""


YES_NO = Option(True, "yes"), Option(False, "no")
_NONE = Option(None, "none_of_these")


def union_members(kind: Any, marks: Sequence[Any]) -> Iterator[tuple[Any, Sequence[Any]]]:
    """Each type of a union, with the marks that `Annotated` puts on it or around it."""
    if get_origin(kind) is Annotated:
        inner, *own = get_args(kind)
        yield from union_members(inner, [*own, *marks])
    elif get_origin(kind) in (Union, UnionType):
        for member in get_args(kind):
            yield from union_members(member, marks)
    elif hasattr(kind, "__value__"):  # what `type Team = ...` makes
        yield from union_members(kind.__value__, marks)
    else:
        yield kind, marks


def options_of(members: Sequence[tuple[Any, Sequence[Any]]], path: Location) -> list[Option]:
    options = []
    described: set[Any] = set()
    used: set[Any] = set()
    for kind, marks in members:
        texts = mark.descriptions if (mark := marked(marks, Options)) else {}
        described |= texts.keys()
        plain = _plain_options(kind, marks, path)
        info = marked(marks, FieldInfo) if len(plain) == 1 else None
        for option in plain:
            keys = [key for key in (option.value, option.label) if key in texts]
            used |= set(keys)
            text = texts[keys[0]] if keys else info and info.description
            options.append(Option(option.value, option.label, text or option.description))
    if unknown := described - used:
        raise InvalidRequest(f"Options describes {unknown.pop()!r}, which is not an option", path)
    return options


def _plain_options(kind: Any, marks: Sequence[Any], path: Location) -> Sequence[Option]:
    if kind is bool:
        return YES_NO
    if kind is NoneType:
        return [_NONE]
    if kind is int and (levels := marked(marks, Levels)):
        return [Option(n, str(n), text) for n, text in enumerate(levels.descriptions)]
    if kind is str and (described := marked(marks, Options)):
        return [Option(key, key) for key in described.descriptions if key is not None]
    if get_origin(kind) is Literal:
        return [Option(value, str(value)) for value in get_args(kind)]
    if is_subclass(kind, Enum):
        members = sorted(kind) if issubclass(kind, IntEnum) else kind
        return [Option(m, m.value if isinstance(m.value, str) else m.name.lower()) for m in members]
    advice = "use bool, Literal, an Enum or an int with Levels, or give the field a default"
    raise Unanswerable(f"d1 cannot write a {kind}; {advice}", path)


def marked(marks: Sequence[Any], kind: type) -> Any:
    return next((mark for mark in marks if isinstance(mark, kind)), None)


def is_subclass(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and not get_origin(kind) and issubclass(kind, base)
