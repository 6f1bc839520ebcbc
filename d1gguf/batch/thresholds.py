"""Which answers a person should look at."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ..errors import InvalidRequest
from ..request.reply import top_option
from ..request.schema import Question, option_groups, option_labels
from ..request.values import unique_keys


class Thresholds:
    """Each is `P` for every question, `QUESTION=P`, or `QUESTION.OPTION=P` for one answer."""

    def __init__(self, given: Iterable[str]) -> None:
        self._least = unique_keys(map(_parsed, given))

    @property
    def as_json(self) -> Any:
        return self._least[""] if self._least.keys() == {""} else self._least

    @property
    def names(self) -> set[str]:
        return self._least.keys() - {""}

    def check_names(self, known: Collection[str]) -> None:
        if unknown := self.names.difference(known):
            raise InvalidRequest(f"--min-probability names {min(unknown)!r}, which is not asked")

    def to_review(self, result: Mapping[str, Any], questions: Mapping[str, Question]) -> list[str]:
        """The doubtful answers, or every question of a row that has none."""
        if "error" in result:
            return list(questions)
        tops = ((name, *top_option(answer)) for name, answer in result["answers"].items())
        return [
            name for name, label, share in tops if share < self._for(name, questions[name], label)
        ]

    def _for(self, name: str, question: Question, label: str) -> float:
        keys = f"{name}.{label}", name, getattr(question, "group", ""), ""
        return next((self._least[key] for key in keys if key in self._least), 0)


def targets(questions: Mapping[str, Question]) -> set[str]:
    """What a threshold can be for."""
    answers = (f"{name}.{label}" for name, q in questions.items() for label in option_labels(q))
    return {*questions, *option_groups(questions), *answers}


def _parsed(given: str) -> tuple[str, float]:
    name, _, number = given.rpartition("=")
    with suppress(ValueError):
        if 0 <= (least := float(number)) <= 1:
            return name.strip(), least
    raise InvalidRequest(f"--min-probability takes P or QUESTION=P, from 0 to 1, not {given!r}")
