"""A progress bar on stderr, with rate and time left."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def track(items: Iterable[T], unit: str, total: int | None = None, done: int = 0) -> Iterator[T]:
    # Results arrive in bursts, so only the overall average makes a steady rate.
    bar = tqdm(
        items, total=total, initial=done, unit=f" {unit}", smoothing=0, delay=1, mininterval=1
    )
    yield from bar
