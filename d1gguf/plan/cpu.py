"""The CPU's plan: every subtree that fits a pass is packed into one slice, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..request.tokens import CLOSING_TOKENS, Tokens
from .pack import Pack
from .steps import (
    MAX_OUTPUTS,
    MAX_PASS_TOKENS,
    MAX_SEQUENCES,
    Drop,
    Evaluate,
    Fork,
    Plan,
    Restore,
    Rewind,
    Save,
    SequenceSlice,
    Step,
)
from .tree import Node, Prompts, build_forest

TOP_LAYERS_SHARE = 0.07  # of a token's cost; rows between two slices' tails cannot skip them
LEAVES_A_PACK = 12  # typically
# Short packs wait for others to share a pass with. Their sequences, and the ancestors held for
# later (at most log2 of the leaves), stay below MAX_SEQUENCES.
WAITING_PACKS = 32
WAITING_TOKENS = 4096


@dataclass(frozen=True)
class CpuPlanner:
    conv_lookback: int
    """How many tokens back a convolution looks."""
    tail: int
    """How many closing tokens of a prompt need the layers above the last attention layer."""
    pass_cost: int = 17
    """What one more pass costs, in tokens."""
    trunk_pass_tokens: int = 256
    """How many tokens llama.cpp's tiled kernel takes for one reading of the weights."""

    def plan(self, requests: Sequence[Prompts]) -> Plan:
        planner = _PlanWriter(self)
        for root in build_forest(requests, self.pass_cost):
            planner.add_tree(root)
        planner.flush()
        return Plan(planner.steps)


@dataclass(frozen=True)
class _Placed:
    pack: Pack
    sequence: int
    start: int
    checkpoint: Tokens = ()
    """The trunk up to the stem's end, if that is to be saved."""


class _PlanWriter:
    def __init__(self, settings: CpuPlanner) -> None:
        self.steps: list[Step] = []
        self._settings = settings
        self._tail = min(settings.tail, CLOSING_TOKENS)
        self._skips = settings.tail <= CLOSING_TOKENS  # a longer tail could span a fork
        self._free = list(range(MAX_SEQUENCES))[::-1]
        self._waiting: list[_Placed] = []

    def add_tree(self, root: Node) -> None:
        sequence = self._free.pop()
        if root.resume:
            self.steps.append(Restore(sequence, root.resume))
        pending = [(root, sequence, root.end, True)]
        while pending:
            node, source, start, last = pending.pop()
            sequence = source if last else self._copy_sequence(source, start)
            # The largest subtree goes last, when its parent need no longer be held.
            deferred = sorted(
                self._add_node(node, sequence, start), key=lambda below: -below.leaves
            )
            pending += [(below, sequence, node.end, below is deferred[0]) for below in deferred]

    def _add_node(self, node: Node, sequence: int, start: int) -> list[Node]:
        """Evaluate the node and the subtrees that fit a pass. Returns the other subtrees."""
        conv_lookback = self._settings.conv_lookback
        stride = min(self._settings.trunk_pass_tokens, MAX_PASS_TOKENS - 2 * conv_lookback)
        stem_end = node.end - self._tail if node.readers else node.end
        while stem_end - start > stride + conv_lookback:
            start = self._advance(node, sequence, start, start + stride)
        if 0 < stem_end - start < conv_lookback:  # too short to echo
            start = self._advance(node, sequence, start, stem_end)
        packs, deferred = self._fill(node, node.tokens(start, stem_end), stem_end)
        checkpoint = node.trunk[:stem_end] if node.saved else ()

        if packs and packs[0].stem:
            first = _Placed(packs.pop(0), sequence, start, checkpoint)
            if not (packs or deferred):
                if not checkpoint:
                    first.pack.echo = 0  # nothing returns to the stem
                self._finish(first)
                return []
            self._evaluate([first])
        else:
            self._advance(node, sequence, start, stem_end)
            self.steps += [Save(sequence, checkpoint)] if checkpoint else []
        for pack in packs:
            last = pack is packs[-1] and not deferred  # it needs no copy
            self._finish(
                _Placed(
                    pack, sequence if last else self._copy_sequence(sequence, stem_end), stem_end
                )
            )
        return deferred

    def _fill(self, node: Node, stem: Tokens, stem_end: int) -> tuple[list[Pack], list[Node]]:
        """Packs of the node's small subtrees, the first with the stem if there is room for it."""
        packs, deferred = [Pack(stem, self._tail, self._settings.conv_lookback if stem else 0)], []
        pending = [node] if node.readers else node.children[::-1]
        while pending:
            tokens, leaves = _small_subtree(child := pending.pop(), stem_end)
            if not leaves:
                # A few shared tokens cost less repeated in each pack than in a pass of their own.
                repeated = (child.end - stem_end) * (1 + child.leaves // LEAVES_A_PACK)
                if child.saved or child.readers or repeated >= self._settings.pass_cost:
                    deferred.append(child)
                else:
                    pending += child.children[::-1]
                continue
            if not packs[-1].has_room(tokens, len(leaves)):
                packs.append(Pack((), self._tail, 0))
            for leaf in leaves:
                packs[-1].add(leaf.tokens(stem_end, leaf.end), leaf.readers)
        return [pack for pack in packs if pack.tails], deferred

    def _advance(self, node: Node, sequence: int, start: int, stop: int) -> int:
        if start < stop:
            piece = SequenceSlice(sequence, start, node.tokens(start, stop), node.trunk)
            self.steps.append(Evaluate((piece,), range(0) if self._skips else None))
        return stop

    def _copy_sequence(self, source: int, length: int) -> int:
        target = self._free.pop()
        self.steps += [Fork(source, target)] if length else []
        return target

    def _finish(self, placed: _Placed) -> None:
        """Evaluate a pack whose sequence is needed no further, now or together with others."""
        if 2 * placed.pack.size > MAX_PASS_TOKENS:
            self._evaluate_and_drop([placed])
            return
        self._waiting.append(placed)
        held = sum(other.start + other.pack.size for other in self._waiting)
        if len(self._waiting) == WAITING_PACKS or held > WAITING_TOKENS:
            self.flush()

    def flush(self) -> None:
        """Waiting packs share a pass where padding them to one width costs less than another."""
        waiting = sorted(self._waiting, key=lambda placed: placed.pack.size)
        self._waiting = []
        while waiting:
            group = [waiting.pop()]
            width = group[0].pack.size
            while (
                waiting
                and width * (1 + TOP_LAYERS_SHARE) - waiting[-1].pack.size
                < self._settings.pass_cost
                and width * (len(group) + 1) <= MAX_PASS_TOKENS
                and sum(len(placed.pack.tails) for placed in (*group, waiting[-1])) <= MAX_OUTPUTS
            ):
                group.append(waiting.pop())
            self._evaluate_and_drop(group)

    def _evaluate_and_drop(self, group: list[_Placed]) -> None:
        self._evaluate(group)
        self.steps += [Drop(placed.sequence) for placed in group]
        self._free += [placed.sequence for placed in group]

    def _evaluate(self, group: list[_Placed]) -> None:
        first, last = group[0].pack, group[-1].pack
        width = first.size
        slices = tuple(
            placed.pack.as_slice(placed.sequence, placed.start, width) for placed in group
        )
        top_layer_rows = range(
            first.tail_rows.start, width * (len(group) - 1) + last.tail_rows.stop
        )
        self.steps.append(Evaluate(slices, top_layer_rows if self._skips else None))
        for placed in group:
            if placed.pack.echo:
                self.steps.append(Rewind(placed.sequence, placed.start + len(placed.pack.stem)))
            if placed.checkpoint:
                self.steps.append(Save(placed.sequence, placed.checkpoint))


def _small_subtree(top: Node, start: int) -> tuple[int, list[Node]]:
    """Its tokens from `start` on, and its leaves: none if it needs a pass or a checkpoint apart."""
    tokens, leaves, pending = top.start - start, [], [top]
    while pending:
        node = pending.pop()
        tokens += node.end - node.start
        if node.saved or tokens > MAX_PASS_TOKENS or node.leaves > MAX_OUTPUTS:
            return tokens, []
        leaves += [node] if node.readers else []
        pending += node.children
    return tokens, leaves
