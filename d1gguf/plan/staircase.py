"""The cheapest way to even out the lengths of a pass's slices.

Slices that end together form a staircase, with a pass for each length. Costs are in tokens.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate


def round_lengths_up(lengths: Sequence[int], pass_cost: int) -> list[int]:
    """Each length raised to a step of the cheapest staircase."""
    ordered = sorted(lengths)

    def cost(low: int, high: int) -> float:
        return pass_cost + (len(ordered) - bisect_right(ordered, low)) * (high - low)

    steps = _cheapest_path([0, *sorted(set(lengths))], cost)
    return [steps[bisect_left(steps, length)] for length in lengths]


def round_lengths_down(
    lengths: Sequence[int], penalties: Sequence[float], pass_cost: int
) -> list[int]:
    """Each length lowered to a step of the cheapest staircase, at its penalty a token."""
    ordered, weights = zip(*sorted(zip(lengths, penalties, strict=True)), strict=True)
    mass = [0.0, *accumulate(weights)]
    moment = [0.0, *accumulate(n * weight for n, weight in zip(ordered, weights, strict=True))]

    def cost(low: int, high: int) -> float:
        first, reaching = bisect_left(ordered, low), bisect_left(ordered, high)
        if low == 0 and reaching:  # no slice may be cut to nothing
            return float("inf")
        lost = moment[reaching] - moment[first] - low * (mass[reaching] - mass[first])
        tokens = (len(ordered) - reaching) * (high - low)
        return lost + (pass_cost + tokens if tokens else 0)

    steps = _cheapest_path(sorted({0, *lengths, ordered[-1] + 1}), cost)
    return [steps[bisect_right(steps, length) - 1] for length in lengths]


def _cheapest_path(points: list[int], cost: Callable[[int, int], float]) -> list[int]:
    """The points to stop at, from the first to the last, for the least total cost."""
    best = [(0.0, points[:1])]
    for point in points[1:]:
        total, path = min((total + cost(path[-1], point), path) for total, path in best)
        best.append((total, [*path, point]))
    return best[-1][1]
