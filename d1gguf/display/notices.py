"""What is said on stderr while work goes on."""

import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

from .blocks import printable

T = TypeVar("T")


@cache
def say_once(notice: str) -> None:
    print(printable(notice), file=sys.stderr)


def progress_bar(unit: str, total: int | None, items: Iterable[Any] | None = None) -> Any:
    """A tqdm bar with rate and time left."""
    from tqdm import tqdm

    # Results arrive in bursts, so only the overall average makes a steady rate.
    pace = {"smoothing": 0, "delay": 1, "mininterval": 1 if sys.stderr.isatty() else 30}
    return tqdm(items, total=total, unit=f" {unit}", **pace)


def track(items: Collection[T], unit: str) -> Iterator[T]:
    yield from progress_bar(unit, len(items), items)
