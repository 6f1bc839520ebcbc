"""Requests to steps, at the least cost in passes and tokens. Pure: it touches no model.

Lengths are evened out where that is cheaper than another pass. Leaves are padded. A shared node
cannot be, since a sequence forks only at its end, so it is cut and leaves the rest to each child.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from .costs import Costs, cut, padded
from .steps import Drop, Evaluate, Fork, Lane, Plan, Restore, Save, Step
from .tree import Node, Prompts, build_forest

# With the ancestors held for later waves, at most log2(leaves), this stays below MAX_SEQUENCES.
WAVE_LEAVES = 40
# Every position held slows attention a little, so a wave adds about this many at most.
WAVE_TOKENS = 2560


def schedule(requests: Sequence[Prompts], costs: Costs) -> Plan:
    planner = _Planner(costs)
    for wave in _waves(build_forest(requests, costs.extra_pass)):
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
        # Every child evaluates a token that is cut, and a checkpoint loses some of its worth.
        penalties = [len(node.children) + 4.0 * node.marked for node in nodes]
        lengths = cut([node.end - node.start for node in nodes], penalties, self.costs)
        for node, length in zip(nodes, lengths, strict=True):
            node.end = node.start + length
        self._add_passes({node: node.end - node.start for node in nodes}, deep=0)
        self.steps += [Save(self._sequences[n], n.trunk[: n.end]) for n in nodes if n.marked]

    def _add_leaves(self, nodes: list[Node]) -> None:
        lengths = [node.end - node.start for node in nodes]
        widths = padded(lengths, self.costs)
        padding = max(width - length for width, length in zip(widths, lengths, strict=True))
        self._add_passes(dict(zip(nodes, widths, strict=True)), deep=padding + self.costs.tail)
        self.steps += [Drop(self._sequences.pop(node)) for node in nodes]

    def _add_passes(self, widths: dict[Node, int], deep: int) -> None:
        """Evaluate the nodes so that all finish together; the last `deep` columns get every layer.

        Columns count down to 0 at that common end, and a node joins at its width.
        """
        for node in widths:
            self._start(node)
        self._held += sum(widths.values())
        edges = {0, *widths.values()}
        count, last = len(widths), min(widths.values())
        closing = self.costs.whole_tiles(deep, count)
        if deep and count * (last - closing) * self.costs.shallow_saving > self.costs.overhead:
            edges.add(closing)  # the columns before it can then be shallow
        for left, right in pairwise(sorted(edges, reverse=True)):
            active = [node for node, width in widths.items() if width >= left]
            step = _pass_width(left - right, len(active), self.costs)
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


def _pass_width(columns: int, lanes: int, costs: Costs) -> int:
    """The width at which to cover the columns most cheaply; of equals, the most even."""
    widest = min(columns, costs.largest_pass // lanes)

    def cost(width: int) -> int:
        whole, rest = divmod(columns, width)
        return whole * costs.of_pass(lanes * width) + (costs.of_pass(lanes * rest) if rest else 0)

    return widest if widest == columns else min(range(widest // 2 + 1, widest + 1), key=cost)
