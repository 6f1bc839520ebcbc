"""Assets' names in a request's text. Pictures precede the text, where a name is only noise."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from .attachments import mention
from .questions import CheckedQuestions
from .schema import Choice, Question
from .values import texts_in

_WORD = r"(?![b-df-hj-np-tv-z]{4})(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12})\d{0,2}|\d{1,9}"
_WORDS = re.compile(rf"(?:(?:{_WORD})(?:[ ._-]|$))*")


class Placeholders:
    """An opaque name becomes `[picture n]`. One that reads as words, such as `front`, stays."""

    def __init__(self, names: Collection[str], state: Any, questions: CheckedQuestions) -> None:
        text = str([state, questions])
        self.in_order = sorted(names, key=lambda name: text.find(name) % (len(text) + 1))
        self._longest_first = sorted(names, key=len, reverse=True)
        self._mentions = {
            name: mention(self.in_order.index(name) + 1)
            for name in self._longest_first
            if not _WORDS.fullmatch(name)
        }

    def state(self, state: Any) -> Any:
        """One that is only names is no state."""
        pieces = state if isinstance(state, list) else [state]
        if all(isinstance(piece, str) for piece in pieces):
            rest = text = " ".join(texts_in(pieces))
            for name in self._longest_first:
                rest = rest.replace(name, "")
            if text.strip() and not rest.strip():
                return None
        return self._renamed(state)

    def questions(self, questions: CheckedQuestions) -> CheckedQuestions:
        return CheckedQuestions((name, self._question(q)) for name, q in questions.items())

    def _question(self, question: Question) -> Question:
        criteria = self._renamed(question.criteria)
        if isinstance(question, Choice):  # the answer must have the client's own labels
            criteria = {
                label: self._renamed(text or (label if self._renamed(label) != label else text))
                for label, text in question.criteria.items()
            }
        return replace(
            question, instructions=self._renamed(question.instructions), criteria=criteria
        )

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, str):
            for name, shown in self._mentions.items():
                value = value.replace(name, shown)
        elif isinstance(value, Mapping):
            return {self._renamed(key): self._renamed(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            return [self._renamed(item) for item in value]
        return value
