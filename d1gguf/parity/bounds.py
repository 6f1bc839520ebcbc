"""Confidence bounds on the mean of values between 0 and 1, one value for each independent case.

This is Gaffke's bound: the mean under Dirichlet weights, with one more case of the worst kind
added. For values that are all 0 or 1 it is Clopper and Pearson's. It narrows when values vary
little, yet allows for a rare bad case that the sample missed. The quantile comes from the first
three moments, so nothing is random.
"""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cache

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
MOST_CASES = 1_000_000


class Rates:
    def __init__(self, values: Iterable[float]) -> None:
        self._values = np.fromiter(values, float)
        self.cases, self.mean = len(self._values), float(self._values.mean())

    def upper(self, confidence: float = CONFIDENCE, cases: int | None = None) -> float:
        """With `cases`, what it would be if that many looked as these do."""
        cases = cases or self.cases
        with_no_fault: float = 1 - (1 - confidence) ** (1 / cases)  # known exactly
        return max(self._quantile(1, confidence, cases), with_no_fault)

    def lower(self, confidence: float = CONFIDENCE, cases: int | None = None) -> float:
        return self._quantile(0, 1 - confidence, cases or self.cases)

    def cases_to_settle(self, limit: float) -> int | None:
        """How many like these, in all, would put the limit beyond a bound. None if too many."""

        def settled(cases: int) -> bool:
            return self.upper(cases=cases) <= limit or self.lower(cases=cases) > limit

        needed = bisect_left(range(MOST_CASES), True, self.cases, key=settled)
        return needed if needed < MOST_CASES else None

    def _quantile(self, added: float, level: float, cases: int) -> float:
        mean = (cases * self.mean + added) / (cases + 1)
        second, third = (
            (cases * np.mean((self._values - mean) ** power) + (added - mean) ** power)
            / (cases + 1)
            for power in (2, 3)
        )
        if not (spread := np.sqrt(second / (cases + 2))):
            return mean
        skew = 2 * third / ((cases + 2) * (cases + 3)) / spread**3
        return float(np.clip(stats.pearson3.ppf(level, skew, mean, spread), 0, 1))


@cache
def fewest_cases(limit: float) -> int:
    """How many it takes to be within the limit, even with nothing wrong in any."""
    return Rates([0]).cases_to_settle(limit) or MOST_CASES
