"""What is said on stderr while work goes on."""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

from .blocks import printable

T = TypeVar("T")


@cache
def say_once(notice: str) -> None:
    print(printable(notice), file=sys.stderr)


def track(items: Iterable[T], unit: str, total: int | None = None, done: int = 0) -> Iterator[T]:
    """The items, behind a progress bar with rate and time left."""
    from tqdm import tqdm

    # Results arrive in bursts, so only the overall average makes a steady rate.
    pace = {"smoothing": 0, "delay": 1, "mininterval": 1 if sys.stderr.isatty() else 30}
    yield from tqdm(items, total=total, initial=done, unit=f" {unit}", **pace)
