"""A pydantic class as questions, and a reply as an instance of that class."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from .errors import InvalidRequest
from .request.questions import parse_questions
from .request.reply import Reply, Usage, distribution
from .request.schema import Choice, Noul, Question, Score
from .request.values import unique_keys

M = TypeVar("M", bound=BaseModel)


class Levels:
    """Makes an `int` field a score: `Annotated[int, Levels("low", "medium", "high")]`."""

    def __init__(self, *descriptions: str) -> None:
        self.descriptions = descriptions


@dataclass(frozen=True)
class Decision(Generic[M]):
    value: M
    """Each field holds its most probable option."""
    probabilities: dict[str, dict[Any, float]]
    """For each field, the probability of each value that it could take."""
    usage: Usage


class Form(Generic[M]):
    def __init__(self, schema: type[M]) -> None:
        if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
            raise InvalidRequest(f"expected a pydantic model class, not {schema!r}")
        self._schema = schema
        fields = {name: _ask(name, field) for name, field in schema.model_fields.items()}
        self.questions = parse_questions({name: asked for name, (asked, _) in fields.items()})
        self._values = {name: values for name, (_, values) in fields.items()}

    def fill(self, reply: Reply) -> Decision[M]:
        probabilities = {
            name: dict(zip(self._values[name], distribution(answer).values(), strict=True))
            for name, answer in reply["answers"].items()
        }
        best = {name: max(shares, key=shares.__getitem__) for name, shares in probabilities.items()}
        try:
            value = self._schema.model_validate(best, by_alias=False, by_name=True)
        except ValidationError as error:
            raise InvalidRequest(f"the answers {best} fail your class's checks: {error}") from error
        return Decision(value, probabilities, reply["usage"])


def _ask(name: str, field: FieldInfo) -> tuple[Question, Sequence[Any]]:
    """A field's question, and the value that each of its options stands for."""
    kind = field.annotation
    text = field.description or name.replace("_", " ").capitalize() + "?"
    levels = next((mark for mark in field.metadata if isinstance(mark, Levels)), None)
    if kind is bool:
        return Noul(text), [True, False]
    if kind is int and levels:
        return Score(text, levels.descriptions), range(len(levels.descriptions))
    if get_origin(kind) is Literal:
        values = get_args(kind)
        return Choice(text, unique_keys((str(value), None) for value in values)), values
    if isinstance(kind, type) and issubclass(kind, IntEnum):
        ordered = sorted(kind)
        return Score(text, [level.name.lower().replace("_", " ") for level in ordered]), ordered
    if isinstance(kind, type) and issubclass(kind, Enum):
        labels = (m.value if isinstance(m.value, str) else m.name.lower() for m in kind)
        return Choice(text, unique_keys((label, None) for label in labels)), list(kind)
    raise InvalidRequest(
        f"d1 cannot write a {kind}; use bool, Literal, an Enum, or an int with Levels", [name]
    )
