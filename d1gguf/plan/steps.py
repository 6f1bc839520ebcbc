"""The steps of a plan: plain data that the planner writes and the executor carries out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..request.tokens import Tokens

MAX_PASS_TOKENS = 512
MAX_SEQUENCES = 64
MAX_OUTPUTS = 64  # llama.cpp wants no fewer than sequences

Reader = tuple[int, int]
"""Who reads an output: the index of a job, and of a branch in it."""


def first_free(taken: Collection[int]) -> int:
    return min(set(range(len(taken) + 1)).difference(taken))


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
class SequenceSlice:
    """One sequence's share of a pass."""

    sequence: int
    start: int
    tokens: Tokens
    trunk: Tokens = ()
    """The trunk that these tokens continue, if the slice's end is worth saving after a stop."""
    outputs: Mapping[int, tuple[Reader, ...]] = field(default_factory=dict)
    """Who reads the logits at each index, in ascending order."""
    parents: tuple[int, ...] = ()
    """In a packed slice, the index of the token that each follows; -1 is the sequence's end."""


@dataclass(frozen=True)
class Evaluate:
    """One pass over the weights, with equally long slices."""

    slices: tuple[SequenceSlice, ...]
    top_layer_rows: range | None = None
    """The only rows, counted through all slices, that need the layers above the last attention."""

    @property
    def size(self) -> int:
        return len(self.slices) * len(self.slices[0].tokens)


@dataclass(frozen=True)
class Rewind:
    """Cut a sequence back to `length`. Its last slice must end with an echo of that point."""

    sequence: int
    length: int


@dataclass(frozen=True)
class Save:
    sequence: int
    tokens: Tokens


@dataclass(frozen=True)
class Drop:
    sequence: int


Step = Restore | Fork | Evaluate | Rewind | Save | Drop


@dataclass(frozen=True)
class Plan:
    steps: list[Step]

    @property
    def passes(self) -> list[Evaluate]:
        return [step for step in self.steps if isinstance(step, Evaluate)]

    @property
    def cells(self) -> int:
        """The most token positions that are held at once. Forks share the runs that they hold."""
        held: dict[int, dict[tuple[int, int], int]] = {}
        most = 0
        for index, step in enumerate(self.steps):
            if isinstance(step, Restore):
                held[step.sequence] = {(index, step.sequence): len(step.checkpoint.tokens)}
            elif isinstance(step, Fork):
                held[step.target] = held[step.source].copy()
            elif isinstance(step, Rewind):
                runs = held[step.sequence]
                runs[next(reversed(runs))] -= sum(runs.values()) - step.length
            elif isinstance(step, Drop):
                del held[step.sequence]
            elif isinstance(step, Evaluate):
                for piece in step.slices:
                    held.setdefault(piece.sequence, {})[index, piece.sequence] = len(piece.tokens)
                distinct = {run: size for runs in held.values() for run, size in runs.items()}
                most = max(most, sum(distinct.values()))
        return most
