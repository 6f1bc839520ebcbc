"""Temperatures that make a model's probabilities match how often it is right."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from ..request.schema import Question, wording_key
from .fitted import FittedFile

Temperature = Annotated[float, Field(ge=1e-3, le=1e3)]


@dataclass(frozen=True)
class Calibration(FittedFile):
    FORMAT = "calibration"
    temperatures: dict[Literal["noul", "choice", "score"], Temperature]
    """For a question that has none of its own."""
    questions: dict[str, Temperature] = field(default_factory=dict)
    """By wording."""

    def apply(self, question: Question, scores: list[float]) -> list[float]:
        of_type = self.temperatures.get(question.type, 1.0)
        temperature = self.questions.get(wording_key(question), of_type)
        return [score / temperature for score in scores]
