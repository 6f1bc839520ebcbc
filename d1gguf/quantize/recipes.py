"""The candidates, and the order in which to try few of them. It touches no file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# Everything but the feed-forward layers: a fifth of d1-3B's weights.
_MIXING_LAYERS = r"blk\.\d+\.(attn_(q|k|v|output)|shortconv\.(in|out)_proj)\.weight"
MOST_TRIED = 5


@dataclass(frozen=True)
class Recipe:
    name: str
    mix: str
    bits: float
    """About how many a weight takes, on average."""
    overrides: dict[str, str] = field(default_factory=dict, hash=False)

    def with_finer_mixing_layers(self) -> "Recipe":
        kind, bits = ("Q8_0", 8.5) if self.mix == "Q6_K" else ("Q6_K", 6.56)
        average = 0.83 * self.bits + 0.17 * bits
        return Recipe(f"{self.name}-mixed", self.mix, average, {_MIXING_LAYERS: kind})


LADDER = [
    Recipe(mix, mix, bits)
    for mix, bits in {
        "Q3_K_S": 3.74,
        "Q3_K_M": 4.1,
        "Q4_K_S": 4.75,
        "Q4_K_M": 4.94,
        "Q5_K_M": 5.73,
        "Q6_K": 6.56,
        "Q8_0": 8.5,
    }.items()
]


def smallest_that_keeps(
    keeps: Callable[[Recipe], bool], size: Callable[[Recipe], int]
) -> list[Recipe]:
    """The choice, then the one to fall back on if the held-out cases do not bear it out.

    It halves the ladder, and then tries whether the rung below does with finer mixing layers.
    """
    low, high = 0, len(LADDER)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if keeps(LADDER[middle]) else (middle + 1, high)
    ranked = LADDER[min(low, len(LADDER) - 1) :]
    if 0 < low < len(LADDER):
        mixed = LADDER[low - 1].with_finer_mixing_layers()
        if mixed.bits < ranked[0].bits and keeps(mixed) and size(mixed) < size(ranked[0]):
            ranked = [mixed, *ranked]
    return ranked[:2]


def closest_that_fits(
    weights: int, most_bytes: int, size: Callable[[Recipe], int], drift: Callable[[Recipe], float]
) -> Sequence[Recipe]:
    """Of the two largest recipes that fit, the one that drifts less. None if nothing fits."""
    recipes = LADDER + [recipe.with_finer_mixing_layers() for recipe in LADDER[:-1]]
    fitting: list[Recipe] = []
    for recipe in sorted(recipes, key=lambda recipe: -recipe.bits):
        if (
            len(fitting) < 2
            and could_fit(recipe, weights, most_bytes)
            and size(recipe) <= most_bytes
        ):
            fitting.append(recipe)
    return sorted(fitting, key=drift)[:1]


def could_fit(recipe: Recipe, weights: int, most_bytes: int) -> bool:
    """By an estimate, which only spares making what is clearly too large."""
    return 0.97 * recipe.bits / 8 * weights <= most_bytes
