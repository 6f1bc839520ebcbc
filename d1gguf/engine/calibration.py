"""Temperatures that make a model's probabilities match how often it is right."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from ..errors import InvalidRequest, ModelError, naming
from ..files import stored
from ..files.text import read_document
from ..models import sha256_of
from ..request.schema import Question
from ..request.values import validated

Temperature = Annotated[float, Field(ge=1e-3, le=1e3)]


@dataclass(frozen=True)
class Calibration:
    model: str
    model_sha256: str
    rotations: int
    temperatures: dict[Literal["noul", "choice", "score"], Temperature]

    def apply(self, question: Question, scores: list[float]) -> list[float]:
        temperature = self.temperatures.get(question.type, 1.0)
        return [score / temperature for score in scores]

    def write(self, path: Path) -> None:
        document = {**stored.stamp("calibration"), **asdict(self)}
        stored.write_whole(path, json.dumps(document, indent=2) + "\n")

    @classmethod
    def read(cls, source: Any, model: Path, rotations: int) -> "Calibration":
        """The calibration in a file, if it was fitted to this model and number of rotations."""
        try:
            path = Path(source)
        except TypeError:
            raise InvalidRequest("a calibration is a path or has apply(question, scores)") from None
        document = read_document(path)
        stored.check_stamp(document, "calibration", path)
        with naming(path):
            calibration = validated(TypeAdapter(cls), document)
        if calibration.model_sha256 != sha256_of(model):
            raise ModelError(
                f"{path} was fitted to another model ({calibration.model}, sha256 "
                f"{calibration.model_sha256[:12]}), not to {model.name}"
            )
        if calibration.rotations != rotations:
            raise ModelError(f"{path} was fitted with --rotations {calibration.rotations}")
        return calibration
