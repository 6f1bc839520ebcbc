"""Learns a correction to one question's option scores. It knows nothing of models or files."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special
from threadpoolctl import threadpool_limits

from ...api import Correction
from ..metrics import Array

FOLDS = 5
PENALTIES = (30.0, 3.0, 0.3, 0.03, 0.003)  # on the weights, against the examples' summed loss
_MOST_STEPS = 100


@dataclass(frozen=True)
class Examples:
    scores: Array
    """(examples, options), less each row's mean."""
    hidden: Array
    targets: Array
    """Labels as rows of one 1 among zeros, or a reference's scores less each row's mean."""
    are_scores: bool

    def subset(self, chosen: Array) -> "Examples":
        return Examples(
            self.scores[chosen], self.hidden[chosen], self.targets[chosen], self.are_scores
        )

    def loss(self, scores: Array) -> tuple[float, Array]:
        """Summed, with its gradient."""
        if self.are_scores:
            return float(np.square(scores - self.targets).sum() / 2), scores - self.targets
        logs = special.log_softmax(scores, axis=1)
        return -float((logs * self.targets).sum()), np.exp(logs) - self.targets


def folds(cases: Array, count: int = FOLDS) -> Iterator[Array]:
    """Which examples each fold holds out. Those of one case stay together."""
    for fold in np.array_split(np.random.default_rng(0).permutation(np.unique(cases)), count):
        yield np.isin(cases, fold)


def held_out_scores(examples: Examples) -> Array:
    """Each example's scores under a correction that neither saw it nor was tuned on it."""
    scores = np.empty_like(examples.scores)
    for fold in folds(np.arange(len(examples.scores))):
        correction = learn(examples.subset(~fold))
        scores[fold] = correction.apply(examples.scores[fold], examples.hidden[fold])
    return scores


def learn(examples: Examples) -> Correction:
    # NumPy and SciPy each have a pool of threads, and one spins while the other works.
    with threadpool_limits(1, "blas"):
        return _Problem(examples).solve(_best_penalty(examples))


def _best_penalty(examples: Examples) -> float:
    """It is lowered for as long as that helps on a quarter that is set aside."""
    aside = next(folds(np.arange(len(examples.scores)), 4))
    trial, check = _Problem(examples.subset(~aside)), examples.subset(aside)
    best, chosen = np.inf, PENALTIES[0]
    for penalty in PENALTIES:
        loss, _ = check.loss(trial.solve(penalty).apply(check.scores, check.hidden))
        if loss >= best:
            break
        best, chosen = loss, penalty
    return chosen


class _Problem:
    """All zeros is the model's own answer, and the penalties pull towards that."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._mean, spread = examples.hidden.mean(axis=0), examples.hidden.std(axis=0)
        # Rows get a length near 1, and a feature that hardly varies is not blown up.
        self._scale = (spread + 0.1 * spread.mean() + 1e-6) * np.sqrt(len(spread))
        self._features = ((examples.hidden - self._mean) / self._scale).astype(np.float32)
        self._unit = float(examples.scores.std()) + 1e-6
        self._options = examples.scores.shape[1]
        self._values = np.zeros(1 + self._options * (1 + len(spread)))

    def solve(self, penalty: float) -> Correction:
        """It starts from the last solution."""
        settings = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": _MOST_STEPS}}
        self._values = optimize.minimize(self._objective, self._values, (penalty,), **settings).x
        stretch, bias, weights = self._parts(self._values)
        weights = weights / self._scale
        shifted = bias - weights @ self._mean
        return Correction(
            1 + stretch / self._unit, shifted.tolist(), weights.astype(np.float32).ravel()
        )

    def _parts(self, values: Array) -> tuple[float, Array, Array]:
        bias, weights = np.split(values[1:], [self._options])
        return float(values[0]), bias, weights.reshape(self._options, -1)

    def _objective(self, values: Array, penalty: float) -> tuple[float, Any]:
        stretch, bias, weights = self._parts(values)
        own = self._examples.scores
        scores = (
            own * (1 + stretch / self._unit) + bias + self._features @ weights.T.astype(np.float32)
        )
        loss, slope = self._examples.loss(scores)
        pull = np.concatenate([values[: 1 + self._options], penalty * weights.ravel()])
        by_weight = slope.T.astype(np.float32) @ self._features
        gradient = np.concatenate(
            [[(slope * own).sum() / self._unit], slope.sum(axis=0), by_weight.ravel()]
        )
        return loss + float(pull @ values) / 2, gradient + pull
