"""The steps of a plan: plain data that the scheduler writes and the executor carries out."""

from dataclasses import dataclass
from typing import Any

MAX_PASS_TOKENS = 512
MAX_SEQUENCES = 64

Tokens = tuple[int, ...]
Reader = tuple[int, int]
"""Who reads an output: the index of a job, and of a branch in it."""


@dataclass(frozen=True)
class Checkpoint:
    """A sequence saved at the end of `tokens`: the only point where it can be continued."""

    tokens: Tokens
    state: Any


@dataclass(frozen=True)
class Restore:
    sequence: int
    checkpoint: Checkpoint


@dataclass(frozen=True)
class Fork:
    source: int
    target: int


@dataclass(frozen=True)
class Lane:
    """One sequence's share of a pass. Anything after the token at index `output` is padding."""

    sequence: int
    start: int
    tokens: Tokens
    trunk: Tokens
    output: int | None = None
    readers: tuple[Reader, ...] = ()


@dataclass(frozen=True)
class Evaluate:
    """One pass over the weights, with equally long lanes.

    A shallow pass may skip the layers above the last attention layer, as no answer reads them.
    """

    lanes: tuple[Lane, ...]
    shallow: bool

    @property
    def size(self) -> int:
        return len(self.lanes) * len(self.lanes[0].tokens)


@dataclass(frozen=True)
class Save:
    sequence: int
    tokens: Tokens


@dataclass(frozen=True)
class Drop:
    sequence: int


Step = Restore | Fork | Evaluate | Save | Drop


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    cells: int
    """The most token positions that are held at once."""

    @property
    def passes(self) -> list[Evaluate]:
        return [step for step in self.steps if isinstance(step, Evaluate)]
