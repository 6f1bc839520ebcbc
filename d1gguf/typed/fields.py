"""The question that each field of a class asks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from types import NoneType
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ..request.schema import BaseQuestion, Choice, Multi, Noul, Score, option_text
from ..request.values import unique_keys
from .options import (
    YES_NO,
    Levels,
    Option,
    Options,
    Unanswerable,
    is_subclass,
    marked,
    options_of,
    union_members,
)

_COLLECTIONS: dict[Any, type] = {Sequence: list, **{c: c for c in (list, set, frozenset, tuple)}}


@dataclass(frozen=True)
class FieldQuestion:
    """A field's question. A nested class has one only if it may be None."""

    question: BaseQuestion | None
    options: Sequence[Option] = ()
    fields: Mapping[str, "FieldQuestion"] | None = None
    collection: type = list


@dataclass(frozen=True)
class Place:
    """Where a class stands within the one that is being filled."""

    path: tuple[str, ...] = ()
    classes: tuple[type, ...] = ()
    about: str = ""
    """What the fields around it say, which tells two uses of one class apart."""


def ask_fields(schema: type[BaseModel], place: Place) -> dict[str, FieldQuestion]:
    fields = {}
    for name, info in schema.model_fields.items():
        try:
            fields[name] = _ask(
                info, Place((*place.path, name), (*place.classes, schema), place.about)
            )
        except Unanswerable:
            if info.is_required() or any(isinstance(m, Levels | Options) for m in info.metadata):
                raise
    if not fields:
        raise Unanswerable(f"{schema.__name__} has no field that d1 can answer", place.path)
    return fields


def _ask(info: FieldInfo, place: Place) -> FieldQuestion:
    members = list(union_members(info.annotation, info.metadata))
    (kind, marks), *others = [m for m in members if m[0] is not NoneType] or members
    optional = len(members) > len(others) + 1
    inner = None if others else marked(marks, FieldInfo)
    name = place.path[-1].replace("_", " ").capitalize()
    description = info.description or (inner and inner.description)
    text = place.about + (description or name + "?")
    if is_subclass(kind, BaseModel) and kind not in place.classes and not others:
        within = replace(place, about=f"{place.about}About: {description or name}\n")
        return FieldQuestion(Noul(text) if optional else None, YES_NO, ask_fields(kind, within))
    if (collection := _COLLECTIONS.get(get_origin(kind))) and not others:
        item, *more = get_args(kind) or [Any]
        if more == [...] or collection is not tuple:
            options = options_of(list(union_members(item, marks)), place.path)
            return FieldQuestion(Multi(text, _criteria(options)), options, collection=collection)
    options = options_of(members, place.path)
    if len(members) == 1 and kind is bool:
        sides: Any = {option.label: option.description or option.label for option in options}
        return FieldQuestion(Noul(text, sides if marked(marks, Options) else None), options)
    if len(members) == 1 and (marked(marks, Levels) or is_subclass(kind, IntEnum)):
        levels = [option_text(option.label, option.description) for option in options]
        return FieldQuestion(Score(text, levels), options)
    return FieldQuestion(Choice(text, _criteria(options)), options)


def _criteria(options: Sequence[Option]) -> dict[str, str | None]:
    return unique_keys((option.label, option.description) for option in options)
