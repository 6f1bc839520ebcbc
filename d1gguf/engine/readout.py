"""Logits to answers."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import EngineError, InvalidRequest
from ..request.prompt import Body
from ..request.reply import Reply, make_answer
from ..request.schema import Question
from ..request.tokenizing import Job


class CalibrationHook(Protocol):
    def apply(self, question: Question, scores: list[float]) -> Sequence[float]:
        """Adjust the options' log-probabilities before their softmax."""


def option_scores(logits: NDArray[np.float32], body: Body, normalise: bool) -> list[float]:
    """Each option's best logit; with `normalise`, as a log-probability over the vocabulary."""
    scores = [float(max(logits[token] for token in forms.values())) for forms in body.forms]
    if not all(map(math.isfinite, scores)):
        raise EngineError("the model gave logits that are not numbers; run `d1gguf doctor`")
    if normalise:
        top = float(logits.max())
        total = top + math.log(float(np.exp(logits - top).sum()))
        scores = [score - total for score in scores]
    return scores


def softmax(scores: Sequence[float]) -> list[float]:
    top = max(scores)
    weights = [math.exp(score - top) for score in scores]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def read_reply(job: Job, scores: list[list[float]], calibration: CalibrationHook | None) -> Reply:
    """The reply to a job, from the option scores of each of its branches."""
    turns: dict[str, list[list[float]]] = {}
    for asked, row in zip(job.asked, scores, strict=True):
        turns.setdefault(asked.name, []).append(row[-asked.shift :] + row[: -asked.shift])
    answers = {}
    for name, question in job.request.questions.items():
        row = turns[name][0] if len(turns[name]) == 1 else _log_mean_probability(turns[name])
        if calibration is not None:
            row = _calibrated(calibration, question, row)
        answers[name] = make_answer(question, softmax(row))
    return {"answers": answers, "usage": {"input_tokens": job.size, "output_tokens": 0}}


def _log_mean_probability(rows: list[list[float]]) -> list[float]:
    logs = np.array(rows)
    logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
    return [float(total) - math.log(len(rows)) for total in np.logaddexp.reduce(logs, axis=0)]


def _calibrated(hook: CalibrationHook, question: Question, scores: list[float]) -> list[float]:
    adjusted = [float(score) for score in hook.apply(question, scores)]
    if len(adjusted) != len(scores) or not math.isfinite(sum(softmax(adjusted))):
        raise InvalidRequest(f"the calibration must return {len(scores)} finite scores")
    return adjusted
