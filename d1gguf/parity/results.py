"""What one side said about one case, and how the engine's side is obtained."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..display.notices import track
from ..errors import naming
from ..request.prompt import IMAGE, Body
from ..request.reply import distribution
from ..request.schema import Request
from .cases import Case
from .metrics import Prediction

if TYPE_CHECKING:
    from ..api import D1


@dataclass(frozen=True)
class Result:
    probabilities: dict[str, list[float]]
    tokens: dict[str, str]
    """For each question, a hash of its prompt's token ids and of the ids that are read."""
    seconds: float
    state_tokens: int | None = None
    input_tokens: int | None = None
    """The count in the reply, where the side gives one."""


def hash_tokens(ids: Iterable[int], body: Body) -> str:
    read = [token for forms in body.forms for token in (*forms.values(), -1)]
    return hashlib.sha256(np.array([*ids, -1, *read], "<i4").tobytes()).hexdigest()[:24]


def run_engine(model: "D1", cases: Sequence[Case]) -> list[Result]:
    """One case at a time, as an application would ask."""
    return [case_result(model, case) for case in track(cases, "cases")]


def case_result(model: "D1", case: Case) -> Result:
    with naming(f"the case on {case.place}"):
        return engine_result(model, case.request)


def engine_result(model: "D1", request: Request) -> Result:
    started = time.perf_counter()
    job = model.prepare(request)
    [reply] = model.evaluate([job])
    seconds = time.perf_counter() - started
    placeholder = model.tokenize(IMAGE, control=True)[0]
    trunk = [token if token >= 0 else placeholder for token in job.trunk]
    tokens = {
        asked.name: hash_tokens([*trunk, *branch], asked.body)
        for asked, branch in zip(job.asked, job.branches, strict=True)
    }
    shares = {name: list(distribution(a).values()) for name, a in reply["answers"].items()}
    return Result(shares, tokens, seconds, len(job.trunk), job.size)


def decisions_of(cases: Sequence[Case], results: Sequence[Result]) -> list[Prediction]:
    return [
        Prediction(index, name, q.type, np.array(result.probabilities[name]), case.labels.get(name))
        for index, (case, result) in enumerate(zip(cases, results, strict=True))
        for name, q in case.request.questions.items()
    ]
