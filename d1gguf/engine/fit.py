"""Corrections to questions' option scores, learnt from the model's last hidden state."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat, PlainSerializer, PlainValidator
from typing_extensions import Self

from ..errors import ModelError
from ..request.schema import Question, wording_key
from .fitted import FittedFile

STATE_HASH_DIGITS = 12


def _decoded(text: Any) -> NDArray[np.float32]:
    values = np.frombuffer(b64decode(str(text), validate=True), "<f4")
    if not np.isfinite(values).all():
        raise ValueError("a weight is not a number")
    return values


def _encoded(values: NDArray[np.float32]) -> str:
    return b64encode(values.astype("<f4").tobytes()).decode()


@dataclass(frozen=True)
class Correction:
    gain: FiniteFloat
    bias: list[FiniteFloat]
    weights: Annotated[Any, PlainValidator(_decoded), PlainSerializer(_encoded)]
    """(options, width), in a row."""

    def apply(self, scores: NDArray[Any], hidden: Any) -> NDArray[Any]:
        """For one answer, or for a row each."""
        options, width = scores.shape[-1], hidden.shape[-1]
        if (len(self.bias), self.weights.size) != (options, options * width):
            raise ModelError("the fit is damaged: its weights do not match its question")
        corrected: NDArray[Any] = self.gain * scores + self.bias
        return corrected + hidden @ self.weights.reshape(options, width).T  # type: ignore[no-any-return]


@dataclass(frozen=True)
class FittedQuestion:
    ids: list[str]
    correction: Correction | None
    """None where no gain was shown."""
    states: Annotated[frozenset[str], PlainSerializer(sorted)]
    """Short hashes of those that the correction was learnt from, which cannot also test it."""

    @classmethod
    def of(cls, ids: Iterable[str], correction: Correction | None, subjects: Iterable[str]) -> Self:
        states = frozenset(subject[:STATE_HASH_DIGITS] for subject in subjects if correction)
        return cls(sorted(set(ids)), correction, states)


@dataclass(frozen=True)
class Fit(FittedFile):
    FORMAT = "fit"
    questions: dict[str, FittedQuestion]
    """By wording."""

    def correction_for(self, question: Question) -> Correction | None:
        found = self.questions.get(wording_key(question))
        return found.correction if found else None

    def has_seen(self, wording: str, subject: str) -> bool:
        found = self.questions.get(wording)
        return found is not None and subject[:STATE_HASH_DIGITS] in found.states

    def is_reworded(self, name: str, question: Question) -> bool:
        return name in self._corrected_ids and wording_key(question) not in self.questions

    @cached_property
    def _corrected_ids(self) -> set[str]:
        return {name for q in self.questions.values() if q.correction for name in q.ids}
