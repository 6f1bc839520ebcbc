"""The GPU's plan: a sequence for each branch, and as few passes as that allows.

Lengths are evened out where that is cheaper than another pass. Leaves are padded. A shared node
cannot be, since a sequence forks only at its end, so it is cut and leaves the rest to each child.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .staircase import round_lengths_down, round_lengths_up
from .steps import (
    MAX_PASS_TOKENS,
    Drop,
    Evaluate,
    Fork,
    Plan,
    Restore,
    Save,
    SequenceSlice,
    Step,
    first_free,
)
from .tree import Node, Prompts, build_forest

# With the ancestors held for later waves, at most log2(leaves), this stays below MAX_SEQUENCES.
WAVE_LEAVES = 40
# Every position held slows attention a little, so a wave adds about this many at most.
WAVE_TOKENS = 2560


@dataclass(frozen=True)
class GpuPlanner:
    pass_cost: int = 64
    """What one more pass costs, in tokens."""

    def plan(self, requests: Sequence[Prompts]) -> Plan:
        planner = _PlanWriter(self.pass_cost)
        for wave in _waves(build_forest(requests, self.pass_cost)):
            planner.add_wave(wave)
        return Plan(planner.steps)


def _waves(roots: list[Node]) -> Iterator[list[Node]]:
    """The nodes in depth-first order, cut after leaves into runs that fit a context together."""
    wave: list[Node] = []
    path: list[Node] = []  # the nodes that the next leaf adds
    leaves = tokens = 0
    pending = roots[::-1]
    while pending:
        path.append(node := pending.pop())
        # The largest subtree goes last, when its parent need no longer be held.
        pending += sorted(node.children, key=lambda child: child.leaves)[::-1]
        if not node.readers:
            continue
        added = node.end - path[0].start
        if wave and (leaves == WAVE_LEAVES or tokens + added > WAVE_TOKENS):
            yield wave
            wave, leaves, tokens = [], 0, 0
        # A wave holds at least one whole prompt, so only what comes on top of that counts.
        tokens += added if wave or added < WAVE_TOKENS / 2 else WAVE_TOKENS // 2
        wave, path, leaves = wave + path, [], leaves + 1
    if wave:
        yield wave


class _PlanWriter:
    def __init__(self, pass_cost: int) -> None:
        self.steps: list[Step] = []
        self._pass_cost = pass_cost
        self._sequences: dict[Node, int] = {}
        self._started: Counter[Node] = Counter()

    def add_wave(self, nodes: list[Node]) -> None:
        levels: dict[int, list[Node]] = {}
        depth: dict[Node | None, int] = {}
        for node in nodes:
            if node.resume:
                self.steps.append(Restore(self._take_sequence(node), node.resume))
            elif node.parent and not node.readers:
                depth[node] = depth.get(node.parent, 0) + 1
                levels.setdefault(depth[node], []).append(node)
        for level in sorted(levels):
            self._add_shared(levels[level])
        self._add_leaves([node for node in nodes if node.readers])

    def _add_shared(self, nodes: list[Node]) -> None:
        # Every child evaluates a token that is cut, and a checkpoint loses some of its worth.
        penalties = [len(node.children) + 4.0 * node.saved for node in nodes]
        lengths = round_lengths_down(
            [node.end - node.start for node in nodes], penalties, self._pass_cost
        )
        for node, length in zip(nodes, lengths, strict=True):
            node.end = node.start + length
        self._add_passes({node: node.end - node.start for node in nodes})
        self.steps += [Save(self._sequences[n], n.trunk[: n.end]) for n in nodes if n.saved]

    def _add_leaves(self, nodes: list[Node]) -> None:
        widths = round_lengths_up([node.end - node.start for node in nodes], self._pass_cost)
        self._add_passes(dict(zip(nodes, widths, strict=True)))
        self.steps += [Drop(self._sequences.pop(node)) for node in nodes]

    def _add_passes(self, widths: dict[Node, int]) -> None:
        """Columns count down to 0, where all nodes finish together; a node joins at its width."""
        for node in widths:
            self._start(node)
        for left, right in pairwise(sorted({0, *widths.values()}, reverse=True)):
            active = [node for node, width in widths.items() if width >= left]
            step = MAX_PASS_TOKENS // len(active)
            for column in range(left, right, -step):
                size = min(step, column - right)
                slices = tuple(self._slice(node, widths[node] - column, size) for node in active)
                self.steps.append(Evaluate(slices))

    def _slice(self, node: Node, offset: int, size: int) -> SequenceSlice:
        start = node.start + offset
        tokens = node.tokens(start, min(start + size, node.end))
        read = node.readers and start < node.end <= start + size
        outputs = {len(tokens) - 1: node.readers} if read else {}
        tokens += node.branch[-1:] * (size - len(tokens))
        return SequenceSlice(self._sequences[node], start, tokens, node.trunk, outputs)

    def _start(self, node: Node) -> None:
        parent = node.parent
        if parent is None or parent.end == 0:
            self._take_sequence(node)
            return
        self._started[parent] += 1
        if self._started[parent] == len(parent.children):  # the last child needs no copy
            self._sequences[node] = self._sequences.pop(parent)
        else:
            self.steps.append(Fork(self._sequences[parent], self._take_sequence(node)))

    def _take_sequence(self, node: Node) -> int:
        self._sequences[node] = first_free(self._sequences.values())
        return self._sequences[node]
