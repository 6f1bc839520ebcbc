"""A class's questions, and the instance that their answers make."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from ..errors import InvalidRequest
from ..request.questions import parse_questions
from ..request.reply import Reply, Usage, distribution
from ..request.schema import BaseQuestion, Multi
from .fields import FieldQuestion, Place, ask_fields
from .options import is_subclass

M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Decision(Generic[M]):
    value: M
    """Each field holds its most probable option, and a list those more likely than not."""
    probabilities: dict[str, dict[Any, float]]
    """For each field, such as `order.late`, the probability of each value that it could take."""
    usage: Usage


class Form(Generic[M]):
    def __init__(self, schema: type[M]) -> None:
        if not is_subclass(schema, BaseModel) or is_subclass(schema, RootModel):
            raise InvalidRequest(
                f"expected a pydantic model class with named fields, not {schema!r}"
            )
        self._schema, self._fields = schema, ask_fields(schema, Place())
        self.questions = parse_questions(dict(_questions(self._fields, "")))

    def fill(self, reply: Reply) -> Decision[M]:
        probabilities: dict[str, dict[Any, float]] = {}

        def values(fields: Mapping[str, FieldQuestion], prefix: str) -> dict[str, Any]:
            return {name: value(asked, prefix + name) for name, asked in fields.items()}

        def value(asked: FieldQuestion, name: str) -> Any:
            if asked.question:
                shares = probabilities[name] = _shares(asked, name, reply)
            if asked.fields:
                inner = values(asked.fields, name + ".")
                return None if asked.question and shares[False] > shares[True] else inner
            if isinstance(asked.question, Multi):
                return asked.collection(option for option, share in shares.items() if share >= 0.5)
            return max(shares, key=shares.__getitem__)

        best = values(self._fields, "")
        try:
            filled = self._schema.model_validate(best, by_alias=False, by_name=True)
        except ValidationError as error:
            raise InvalidRequest(f"the answers {best} fail your class's checks: {error}") from error
        return Decision(filled, probabilities, reply["usage"])


def _shares(asked: FieldQuestion, name: str, reply: Reply) -> dict[Any, float]:
    if isinstance(asked.question, Multi):
        return {o.value: reply["answers"][f"{name}.{o.label}"]["noul"] for o in asked.options}
    found = distribution(reply["answers"][name]).values()
    return {option.value: share for option, share in zip(asked.options, found, strict=True)}


def _questions(
    fields: Mapping[str, FieldQuestion], prefix: str
) -> Iterator[tuple[str, BaseQuestion]]:
    for name, asked in fields.items():
        if asked.question:
            yield prefix + name, asked.question
        yield from _questions(asked.fields or {}, f"{prefix}{name}.")
