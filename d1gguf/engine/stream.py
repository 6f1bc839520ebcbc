"""Many items through the engine, where one item's fault is its result and stops no other."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from ..errors import InvalidRequest, MemoryShort, RequestTooLarge
from ..request.tokenizing import Job
from .chunks import Entry
from .executor import Outcome

T = TypeVar("T")
R = TypeVar("R")


def prepared(items: Iterable[T], prepare: Callable[[T], Job]) -> Iterator[Entry[T]]:
    return ((item, _or_error(prepare, item)) for item in items)


def answered(
    chunk: list[Entry[T]],
    run: Callable[[Sequence[Job]], list[Outcome]],
    read: Callable[[Job, Outcome], R],
) -> Iterator[tuple[T, R | InvalidRequest]]:
    try:
        outcomes = iter(run([job for _, job in chunk if isinstance(job, Job)]))
    except RequestTooLarge as error:
        if len(chunk) > 1:  # memory is short: find out for which of them
            for entry in chunk:
                yield from answered([entry], run, read)
        elif isinstance(error, MemoryShort):
            raise
        else:
            yield chunk[0][0], error
        return
    for item, job in chunk:
        yield item, _or_error(read, job, next(outcomes)) if isinstance(job, Job) else job


def numbered(
    results: Iterator[tuple[Any, R | InvalidRequest]], yield_errors: bool
) -> Iterator[R | InvalidRequest]:
    """The results alone, with each error naming its item's place."""
    for index, (_, result) in enumerate(results):
        if isinstance(result, InvalidRequest):
            result = type(result)(result.reason, ["requests", index, *result.location])
            if not yield_errors:
                raise result
        yield result


def _or_error(work: Callable[..., R], *arguments: Any) -> R | InvalidRequest:
    try:
        return work(*arguments)
    except MemoryShort:
        raise
    except InvalidRequest as error:
        return error
