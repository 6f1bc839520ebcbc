"""What a pass costs, and the cheapest way to even out the lengths of its lanes.

llama.cpp takes equally many tokens from each sequence in a pass. Lanes that end together thus
form a staircase, with a pass for each distinct length.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import gcd

from .steps import MAX_PASS_TOKENS


@dataclass(frozen=True)
class Costs:
    """In units of one token's evaluation."""

    overhead: int
    """What a pass costs however few tokens it has."""
    tile: int
    """The kernel works on this many tokens at a time."""
    largest_pass: int
    shallow_saving: float = 0.0
    """The share of a token's cost that a shallow pass skips; 0 turns shallow passes off."""
    tail: int = 1
    """How many closing tokens of a prompt need every layer."""

    @property
    def extra_pass(self) -> int:
        """What splitting a pass in two adds, on average."""
        return self.overhead + self.tile // 2

    def of_pass(self, tokens: int) -> int:
        return self.overhead + -(-tokens // self.tile) * self.tile

    def whole_tiles(self, width: int, lanes: int) -> int:
        """The first width from `width` on at which the lanes waste no part of a tile."""
        unit = self.tile // gcd(self.tile, lanes)
        return -(-width // unit) * unit


# Above 256 tokens the tiled kernel halves a pass and rounds each half up, which gains nothing.
CPU = Costs(overhead=9, tile=16, largest_pass=256)
GPU = Costs(overhead=64, tile=1, largest_pass=MAX_PASS_TOKENS)


def padded(lengths: Sequence[int], costs: Costs) -> list[int]:
    """Each length raised to a step of the cheapest staircase."""
    ordered = sorted(lengths)

    def cost(low: int, high: int) -> float:
        return costs.of_pass((len(ordered) - bisect_right(ordered, low)) * (high - low))

    steps = _cheapest_path([0, *sorted(set(lengths))], cost)
    return [steps[bisect_left(steps, length)] for length in lengths]


def cut(lengths: Sequence[int], penalties: Sequence[float], costs: Costs) -> list[int]:
    """Each length lowered to a step of the cheapest staircase, at its penalty a token."""
    ordered, weights = zip(*sorted(zip(lengths, penalties, strict=True)), strict=True)
    mass = [0.0, *accumulate(weights)]
    moment = [0.0, *accumulate(n * weight for n, weight in zip(ordered, weights, strict=True))]

    def cost(low: int, high: int) -> float:
        first, reaching = bisect_left(ordered, low), bisect_left(ordered, high)
        if low == 0 and reaching:  # no lane may be cut to nothing
            return float("inf")
        lost = moment[reaching] - moment[first] - low * (mass[reaching] - mass[first])
        tokens = (len(ordered) - reaching) * (high - low)
        return lost + (costs.of_pass(tokens) if tokens else 0)

    last_whole_tile = ordered[-1] - ordered[-1] % costs.tile
    steps = _cheapest_path(sorted({0, last_whole_tile, *lengths, ordered[-1] + 1}), cost)
    return [steps[bisect_right(steps, length) - 1] for length in lengths]


def _cheapest_path(points: list[int], cost: Callable[[int, int], float]) -> list[int]:
    """The points to stop at, from the first to the last, for the least total cost."""
    best = [(0.0, points[:1])]
    for point in points[1:]:
        total, path = min((total + cost(path[-1], point), path) for total, path in best)
        best.append((total, [*path, point]))
    return best[-1][1]
