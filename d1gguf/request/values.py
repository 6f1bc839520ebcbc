"""Checks on plain values from users, whatever they stand for."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from ..errors import InvalidRequest, RequestTooLarge

MAX_CHARACTERS = 2_000_000
MAX_DOCUMENT_CHARACTERS = 64 << 20  # pictures included
MAX_DEPTH = 64

Location = Sequence[str | int]
T = TypeVar("T")


def validated(adapter: TypeAdapter[T], value: Any, where: Location = ()) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        problem = error.errors()[-1]
        reason = problem["msg"].removeprefix("Value error, ")
        raise InvalidRequest(reason, [*where, *problem["loc"]]) from None


def check_content(value: Any, where: Location, limit: int = MAX_CHARACTERS) -> None:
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
        else:
            size += len(_as_text(item, where))
        if size > limit:
            raise RequestTooLarge(f"more than {limit:,} characters", where)


def _as_text(scalar: Any, where: Location) -> str:
    try:
        return str(scalar)
    except ValueError:
        raise InvalidRequest("a number has too many digits to be written out", where) from None
    except RecursionError:
        raise InvalidRequest(f"nested more than {MAX_DEPTH} levels deep", where) from None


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


def texts_in(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, Mapping | list | tuple):
            pending += item.values() if isinstance(item, Mapping) else item
