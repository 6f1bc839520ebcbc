"""Several prompts' ends, laid one after another in a single slice."""

from ..request.tokens import Tokens
from .steps import MAX_OUTPUTS, MAX_PASS_TOKENS, Reader, SequenceSlice


class Pack:
    """A stem, then the branches that follow it, then the branches' tails.

    Branches that begin alike share those rows. The tails stand together because only they need
    the top layers. An `echo` repeats the stem's last tokens at the very end, which leaves the
    convolution state as it was after the stem, so that the sequence can be rewound to there.
    """

    def __init__(self, stem: Tokens, tail: int, echo: int) -> None:
        self.stem, self.echo = stem, echo
        self.tails: list[tuple[int, Tokens, tuple[Reader, ...]]] = []
        self._tail = tail
        self._rows = {(row - 1, token): row for row, token in enumerate(stem)}

    @property
    def size(self) -> int:
        return self.tail_rows.stop + self.echo

    @property
    def tail_rows(self) -> range:
        return range(len(self._rows), len(self._rows) + self._tail * len(self.tails))

    def has_room(self, tokens: int, branches: int) -> bool:
        return self.size + tokens <= MAX_PASS_TOKENS and len(self.tails) + branches <= MAX_OUTPUTS

    def add(self, branch: Tokens, readers: tuple[Reader, ...]) -> None:
        row = len(self.stem) - 1
        for token in branch[: -self._tail]:
            row = self._rows.setdefault((row, token), len(self._rows))
        self.tails.append((row, branch[-self._tail :], readers))

    def as_slice(self, sequence: int, start: int, width: int) -> SequenceSlice:
        rows, outputs = list(self._rows), {}

        def append(parent: int, tokens: Tokens) -> None:
            for token in tokens:
                rows.append((parent, token))
                parent = len(rows) - 1

        for parent, tail, readers in self.tails:
            append(parent, tail)
            outputs[len(rows) - 1] = readers
        append(len(rows) - 1, (rows[-1][1],) * (width - self.size))
        echoed = len(self.stem) - self.echo
        append(echoed - 1, self.stem[echoed:])
        parents, tokens = zip(*rows, strict=True)
        straight = parents == tuple(range(-1, width - 1))
        return SequenceSlice(
            sequence, start, tokens, outputs=outputs, parents=() if straight else parents
        )
