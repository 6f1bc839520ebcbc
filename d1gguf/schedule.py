"""Requests to steps, at the least cost in passes and tokens. Pure: it touches no model.

llama.cpp takes equally many tokens from each sequence in a pass, and forks a sequence only at
its end. So lengths are evened out where that is cheaper than another pass: leaves are padded,
and shared nodes are cut short, which leaves the rest of their tokens to each child.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from .steps import MAX_PASS_TOKENS, Drop, Evaluate, Fork, Lane, Plan, Restore, Save, Step
from .tree import Node, Prompts, build_forest

# With the ancestors held for later waves, at most log2(leaves), this stays below MAX_SEQUENCES.
WAVE_LEAVES = 40
# Every position held slows attention a little, so a wave adds about this many at most.
WAVE_TOKENS = 2560
TILE = 16  # the CPU kernel works on this many tokens at a time


@dataclass(frozen=True)
class Costs:
    """Costs in units of one token's evaluation."""

    pass_cost: int
    shallow_saving: float = 0.0
    """The share of a token's cost that a shallow pass skips; 0 turns shallow passes off."""
    tail: int = 1
    """How many closing tokens of a prompt need every layer."""


CPU_PASS_COST = 16
GPU_PASS_COST = 64


def schedule(requests: Sequence[Prompts], costs: Costs) -> Plan:
    planner = _Planner(costs)
    for wave in _waves(build_forest(requests, costs.pass_cost)):
        planner.add_wave(wave)
    return Plan(planner.steps, planner.cells)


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


class _Planner:
    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self.steps: list[Step] = []
        self.cells = 0
        self._held = 0
        self._sequences: dict[Node, int] = {}
        self._started: Counter[Node] = Counter()

    def add_wave(self, nodes: list[Node]) -> None:
        # What earlier waves left is a chain of ancestors, which share their positions.
        self._held = max((node.end for node in self._sequences), default=0)
        levels: dict[int, list[Node]] = {}
        depth: dict[Node | None, int] = {}
        for node in nodes:
            if node.resume:
                self.steps.append(Restore(self._take_sequence(node), node.resume))
                self._held += node.end
            elif node.parent and not node.readers:
                depth[node] = depth.get(node.parent, 0) + 1
                levels.setdefault(depth[node], []).append(node)
        for level in sorted(levels):
            self._add_shared(levels[level])
        self._add_leaves([node for node in nodes if node.readers])
        self.cells = max(self.cells, self._held)

    def _add_shared(self, nodes: list[Node]) -> None:
        # Each further child repeats a token that is cut, and a checkpoint loses some worth.
        weights = [len(node.children) - 1 + 0.25 * node.marked for node in nodes]
        lengths = _round_up([node.start - node.end for node in nodes], weights, self.costs)
        for node, length in zip(nodes, lengths, strict=True):
            node.end = node.start - length
        self._add_passes({node: node.end - node.start for node in nodes}, deep=0)
        self.steps += [Save(self._sequences[n], n.trunk[: n.end]) for n in nodes if n.marked]

    def _add_leaves(self, nodes: list[Node]) -> None:
        lengths = [node.end - node.start for node in nodes]
        padded = _round_up(lengths, [1.0] * len(nodes), self.costs)
        padding = max(wide - length for wide, length in zip(padded, lengths, strict=True))
        self._add_passes(dict(zip(nodes, padded, strict=True)), deep=padding + self.costs.tail)
        self.steps += [Drop(self._sequences.pop(node)) for node in nodes]

    def _add_passes(self, widths: dict[Node, int], deep: int) -> None:
        """Evaluate the nodes so that all finish together; the last `deep` columns get every layer.

        Columns count down to 0 at that common end, and a node joins at its width.
        """
        for node in widths:
            self._start(node)
        self._held += sum(widths.values())
        edges = {0, *widths.values()}
        last = min(widths.values())
        if len(widths) * (last - deep) * self.costs.shallow_saving > self.costs.pass_cost:
            edges.add(min(last, _whole_tiles(deep, len(widths))))
        for left, right in pairwise(sorted(edges, reverse=True)):
            active = [node for node, width in widths.items() if width >= left]
            step = _even_width(left - right, len(active))
            for column in range(left, right, -step):
                size = min(step, column - right)
                lanes = tuple(self._lane(node, widths[node] - column, size) for node in active)
                shallow = self.costs.shallow_saving > 0 and column - size >= deep
                self.steps.append(Evaluate(lanes, shallow))

    def _lane(self, node: Node, offset: int, size: int) -> Lane:
        start = node.start + offset
        tokens = node.tokens(start, min(start + size, node.end))
        output = len(tokens) - 1 if node.readers and start < node.end <= start + size else None
        tokens += node.branch[-1:] * (size - len(tokens))
        return Lane(self._sequences[node], start, tokens, node.trunk, output, node.readers)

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
        taken = set(self._sequences.values())
        self._sequences[node] = min(set(range(len(taken) + 1)) - taken)
        return self._sequences[node]


def _round_up(values: list[int], weights: list[float], costs: Costs) -> list[int]:
    """Raise values to a few common ones, at the least weighted rise plus a pass for each kept."""
    totals: dict[int, float] = dict.fromkeys(sorted(values), 0.0)
    for value, weight in zip(values, weights, strict=True):
        totals[value] += weight
    distinct = list(totals)
    mass = [0.0, *accumulate(totals.values())]
    moment = [0.0, *accumulate(value * weight for value, weight in totals.items())]
    best = [(0.0, 0)]  # for the first n values: the cost, and where their last group starts
    for n, top in enumerate(distinct, 1):
        rises = (top * (mass[n] - mass[i]) - moment[n] + moment[i] for i in range(n))
        best.append(min((best[i][0] + rise + costs.pass_cost, i) for i, rise in enumerate(rises)))
    raised: dict[int, int] = {}
    n = len(distinct)
    while n:
        raised |= dict.fromkeys(distinct[best[n][1] : n], distinct[n - 1])
        n = best[n][1]
    return [raised[value] for value in values]


def _whole_tiles(width: int, lanes: int) -> int:
    unit = TILE // math.gcd(TILE, lanes)
    return math.ceil(width / unit) * unit


def _even_width(columns: int, lanes: int) -> int:
    """A pass width that covers the columns in the fewest passes, none of them a scrap."""
    widest = MAX_PASS_TOKENS // lanes
    even = math.ceil(columns / math.ceil(columns / widest))
    return min(widest, _whole_tiles(even, lanes))
