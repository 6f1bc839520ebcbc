"""One question's figures: how often it is right, where it errs, and from which threshold."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from ...request.schema import option_names
from ..bounds import CONFIDENCE
from ..metrics import THRESHOLDS, Array, Prediction
from .answers import Item

_TRIED = (*THRESHOLDS, 0.999)


def least_share(right: int, total: int, confidence: float = CONFIDENCE) -> float:
    """Clopper and Pearson's one-sided lower bound."""
    return float(stats.beta.ppf(1 - confidence, right, total - right + 1)) if right else 0.0


def score_question(
    items: Sequence[Item], predictions: Sequence[Prediction], target: float | None
) -> dict[str, Any]:
    names = [option_names(item.question) for item in items]
    pairs = [
        (own[p.label or 0], own[p.probabilities.argmax()])
        for own, p in zip(names, predictions, strict=True)
    ]
    right = np.array([p.probabilities.argmax() == p.label for p in predictions])
    top = np.array([p.probabilities.max() for p in predictions])
    count, hits = len(pairs), int(right.sum())
    options = list(dict.fromkeys(name for own in names for name in own))
    confusion = Counter(pairs)
    labelled, answered = (Counter(side) for side in zip(*pairs, strict=True))
    figures = {
        "cases": count,
        "accuracy": hits / count,
        "interval": [least_share(hits, count, 0.975), 1 - least_share(count - hits, count, 0.975)],
        "accuracy_at_least": least_share(hits, count),
        "options": {
            name: {
                "labelled": labelled[name],
                "answered": answered[name],
                "precision": confusion[name, name] / answered[name] if answered[name] else None,
                "recall": confusion[name, name] / labelled[name] if labelled[name] else None,
            }
            for name in options
        },
        "confusion": [
            {"label": label, "answer": answer, "count": n}
            for (label, answer), n in confusion.most_common()
        ],
    }
    if target is not None:
        figures["threshold"] = _lowest_threshold(top, right, target, count)
        if all(p.kind == "noul" for p in predictions):
            yes = np.array([answer == "yes" for _, answer in pairs])
            figures["yes_threshold"] = _lowest_threshold(top[yes], right[yes], target, count)
    return figures


def _lowest_threshold(
    top: Array, right: Array, target: float, rows: int
) -> dict[str, float] | None:
    """The confidence is split among the thresholds that are tried, since one is picked."""
    for threshold in _TRIED:
        hits, count = int(right[top >= threshold].sum()), int((top >= threshold).sum())
        least = least_share(hits, count, 1 - (1 - CONFIDENCE) / len(_TRIED))
        if count and least >= target:
            shares = {
                "coverage": count / rows,
                "precision": hits / count,
                "precision_at_least": least,
            }
            return {"threshold": threshold, **shares}
    return None


def paired_change(before: Array, after: Array) -> dict[str, Any]:
    """Of accuracy on the same rows. `chance` is of so large a gain by luck: the sign test."""
    won, lost, count = int((after & ~before).sum()), int((before & ~after).sum()), len(before)
    # Agresti and Min's interval, which holds up when few rows differ.
    centre = (won - lost) / (count + 2)
    spread = 1.96 * (won + lost + 1 - (won - lost) * centre) ** 0.5 / (count + 2)
    return {
        "rows": count,
        "before": float(before.mean()),
        "after": float(after.mean()),
        "interval": [max(-1.0, centre - spread), min(1.0, centre + spread)],
        "chance": float(stats.binom.sf(won - 1, won + lost, 0.5)),
    }
