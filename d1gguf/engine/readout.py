"""Logits to answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..display.notices import say_once
from ..errors import EngineError, InvalidRequest
from ..request.prompt import Body
from ..request.reply import Answer, make_answer
from ..request.schema import Question
from ..request.tokenizing import Job
from .fit import Fit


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


@dataclass(frozen=True)
class RawAnswer:
    """What the model itself says to a question, before a fit or a calibration."""

    scores: list[float]
    hidden: NDArray[np.floating] | None = None


def raw_answers(
    job: Job, scores: list[list[float]], hidden: Mapping[int, NDArray[np.float32]]
) -> dict[str, RawAnswer]:
    """From the option scores and hidden states of a job's branches, with rotations averaged."""
    turns: dict[str, list[list[float]]] = {}
    unrotated: dict[str, int] = {}
    for branch, (asked, row) in enumerate(zip(job.asked, scores, strict=True)):
        turns.setdefault(asked.name, []).append(row[-asked.shift :] + row[: -asked.shift])
        unrotated.setdefault(asked.name, branch)
    return {
        name: RawAnswer(
            _log_mean_probability(rows) if rows[1:] else rows[0], hidden.get(unrotated[name])
        )
        for name, rows in turns.items()
    }


def read_answer(
    name: str,
    question: Question,
    raw: RawAnswer,
    calibration: CalibrationHook | None,
    fit: Fit | None,
) -> Answer:
    """A fit has learnt its own scale, so a question that has one is not calibrated as well."""
    if fit and (correction := fit.correction_for(question)):
        scores = correction.apply(np.array(raw.scores), raw.hidden).tolist()
        answer = make_answer(question, softmax(scores))
        answer["x_fit"] = "applied"
        return answer
    scores = raw.scores if calibration is None else _calibrated(calibration, question, raw.scores)
    answer = make_answer(question, softmax(scores))
    if fit and fit.is_reworded(name, question):
        say_once(f"The question {name!r} is not worded as when it was fitted, so it gets no fit.")
        answer["x_fit"] = "reworded"
    return answer


def _log_mean_probability(rows: list[list[float]]) -> list[float]:
    logs = np.array(rows)
    logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
    return [float(total) - math.log(len(rows)) for total in np.logaddexp.reduce(logs, axis=0)]


def _calibrated(hook: CalibrationHook, question: Question, scores: list[float]) -> list[float]:
    adjusted = [float(score) for score in hook.apply(question, scores)]
    if len(adjusted) != len(scores) or not math.isfinite(sum(softmax(adjusted))):
        raise InvalidRequest(f"the calibration must return {len(scores)} finite scores")
    return adjusted
