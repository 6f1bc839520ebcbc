"""Figures over decisions. Each takes probabilities by option, and knows nothing of models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from .bounds import Rates, fewest_cases

MIN_CASES = 30
NEAR_TIE = 0.1
BINS = 10
SAFE_AGREEMENT = 0.99
THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
SCORES = ("accuracy", "brier", "log_loss", "ece")
_MARGINS = (0.9, 0.8, 0.6, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.0)
_FLOOR = 1e-15

Array = NDArray[Any]


@dataclass(frozen=True)
class Prediction:
    case: int
    question: str
    kind: str
    probabilities: Array
    label: int | None = None


Pairs = Sequence[tuple[Prediction, Prediction]]
"""The same decisions by the reference and by the model under test."""


def margin(probabilities: Array) -> float:
    second, first = np.sort(np.append(probabilities, 0))[-2:]
    return float(first - second)


def total_variation(first: Prediction, second: Prediction) -> float:
    return float(np.abs(first.probabilities - second.probabilities).sum() / 2)


def changed(first: Prediction, second: Prediction) -> bool:
    return bool(first.probabilities.argmax() != second.probabilities.argmax())


def drift(pairs: Pairs) -> dict[str, Any]:
    flipped = [reference for reference, other in pairs if changed(reference, other)]
    gaps = [np.abs(a.probabilities - b.probabilities).max() for a, b in pairs]
    divergences = [
        special.rel_entr(a.probabilities, np.maximum(b.probabilities, _FLOOR)).sum()
        for a, b in pairs
    ]
    levels = [
        abs((a.probabilities - b.probabilities) @ range(len(a.probabilities)))
        for a, b in pairs
        if a.kind == "score"
    ]
    return {
        "decisions": len(pairs),
        "agreement": 1 - len(flipped) / len(pairs),
        "changed": len(flipped),
        "changed_near_ties": sum(
            margin(reference.probabilities) < NEAR_TIE for reference in flipped
        ),
        "mean_total_variation": float(np.mean([total_variation(*pair) for pair in pairs])),
        "mean_kl": max(0.0, float(np.mean(divergences))),
        "p95_difference": float(np.percentile(gaps, 95)),
        "largest_difference": float(max(gaps)),
        "mean_score_error": float(np.mean(levels)) if levels else None,
        "largest_score_error": float(max(levels)) if levels else None,
    }


def case_rates(pairs: Pairs, measure: Callable[[Prediction, Prediction], float]) -> Rates:
    """One value a case, the mean over its questions, since those err together."""
    found: dict[int, list[float]] = {}
    for pair in pairs:
        found.setdefault(pair[0].case, []).append(measure(*pair))
    return Rates(sum(values) / len(values) for values in found.values())


def safe_margin(pairs: Pairs) -> dict[str, float] | None:
    """The lowest lead of the model's own top option from which it is shown to agree 99%.

    Margins are tried from the highest down, until one is not shown. That costs no confidence.
    """
    margins = np.array([margin(other.probabilities) for _, other in pairs])
    cases = np.array([reference.case for reference, _ in pairs])
    lowest = None
    for threshold in _MARGINS:
        clear = np.flatnonzero(margins >= threshold)
        if len(set(cases[clear])) < fewest_cases(1 - SAFE_AGREEMENT):
            continue
        if case_rates([pairs[i] for i in clear.tolist()], changed).upper() > 1 - SAFE_AGREEMENT:
            break
        lowest = threshold
    if lowest is None:
        return None
    return {
        "margin": lowest,
        "share_of_decisions": float(np.mean(margins >= lowest)),
        "share_of_cases": 1 - len(set(cases[margins < lowest])) / len(set(cases)),
    }


class Labelled:
    """The labelled ones among some decisions, scored."""

    def __init__(self, decisions: Sequence[Prediction]) -> None:
        rows = [
            (d, np.arange(len(d.probabilities)) == d.label)
            for d in decisions
            if d.label is not None
        ]
        self.count = len(rows)
        names, self.case_of = np.unique([d.case for d, _ in rows], return_inverse=True)
        self.cases = len(names)
        self.top = np.array([d.probabilities.max() for d, _ in rows])
        self.right = np.array([truth[d.probabilities.argmax()] for d, truth in rows], float)
        self._brier = np.array([np.square(d.probabilities - truth).sum() for d, truth in rows])
        self._loss = -np.log(np.maximum([d.probabilities[truth][0] for d, truth in rows], _FLOOR))
        self._bin = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], self.top)

    def scores(self, drawn_cases: Array | None = None) -> Array:
        """The SCORES, over all cases or over a resample of them."""
        weights = np.ones(self.count)
        if drawn_cases is not None:
            weights = np.bincount(drawn_cases, minlength=self.cases)[self.case_of].astype(float)
        ece = np.abs(np.bincount(self._bin, weights * (self.right - self.top))).sum()
        totals = [weights @ self.right, weights @ self._brier, weights @ self._loss, ece]
        scores: Array = np.array(totals) / weights.sum()
        return scores

    def summary(self) -> dict[str, Any]:
        return {
            "cases": self.cases,
            "decisions": self.count,
            **dict(zip(SCORES, self.scores().tolist(), strict=True)),
            "intervals": _intervals(self.cases, self.scores),
            "reliability": [self._subset(self._bin == index) for index in np.unique(self._bin)],
            "coverage": [{"threshold": t, **self._subset(self.top >= t)} for t in THRESHOLDS],
        }

    def change_from(self, other: "Labelled") -> dict[str, Any]:
        """These scores minus the other side's, with both sides resampled alike."""
        change = dict(zip(SCORES, (self.scores() - other.scores()).tolist(), strict=True))
        paired = _intervals(self.cases, lambda drawn: self.scores(drawn) - other.scores(drawn))
        return {**change, "intervals": paired}

    def _subset(self, chosen: Array) -> dict[str, Any]:
        return {
            "decisions": int(chosen.sum()),
            "share": float(chosen.mean()),
            "probability": float(self.top[chosen].mean()) if chosen.any() else None,
            "accuracy": float(self.right[chosen].mean()) if chosen.any() else None,
        }


def _intervals(cases: int, statistic: Any) -> dict[str, list[float]] | None:
    """95% intervals. Whole cases are resampled, since one state's questions err together."""
    if cases < MIN_CASES:
        return None
    found = stats.bootstrap(
        (np.arange(cases),),
        statistic,
        n_resamples=2000,
        batch=100,
        vectorized=False,
        method="percentile",
        random_state=0,
    )
    return dict(zip(SCORES, np.transpose(found.confidence_interval).tolist(), strict=True))
