"""A checked request, turned into the token ids of its trunk and branches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

from ..errors import ModelError, RequestTooLarge
from . import prompt
from .pictures import Picture
from .schema import MAX_PATH_TOKENS, Choice, Question, Request, rotated
from .tokens import CLOSING_TOKENS, Tokens, shared_length


class Vocabulary(Protocol):
    def tokenize(self, text: str, control: bool = False) -> Tokens: ...
    def spell(self, token: int) -> str: ...


@dataclass(frozen=True)
class Asked:
    """One branch's question, with its options rotated left by `shift`."""

    name: str
    shift: int
    body: prompt.Body


@dataclass(frozen=True)
class Job:
    request: Request
    pictures: Sequence[Picture]
    trunk: Tokens
    branches: Sequence[Tokens]
    asked: Sequence[Asked]
    pictures_end: int
    stable_end: int
    """The trunk up to here stays the same when the state grows at its end."""

    @cached_property
    def size(self) -> int:
        return len(self.trunk) + sum(map(len, self.branches))


class JobBuilder:
    def __init__(
        self,
        vocabulary: Vocabulary,
        layout: Callable[[tuple[int, int]], list[int | None]],
        rotations: int,
    ) -> None:
        self._vocabulary, self._layout, self._rotations = vocabulary, layout, rotations
        self._single_token = lru_cache(4096)(self._only_token)
        self._open = vocabulary.tokenize(prompt.OPEN, control=True)
        self._question = vocabulary.tokenize(prompt.QUESTION)
        self.close = vocabulary.tokenize(prompt.CLOSE, control=True)
        answers = ["yes", "no", *"0123456789"]
        framed = len(self._open) == 2 and len(self.close) >= CLOSING_TOKENS
        if not framed or None in map(self._single_token, answers):
            raise ModelError("the model's vocabulary lacks d1's control or answer tokens")

    def _only_token(self, text: str) -> int | None:
        tokens = self._vocabulary.tokenize(text)
        return tokens[0] if len(tokens) == 1 else None

    def build(self, request: Request) -> Job:
        """The ids of each whole prompt: text is split only where no token can span.

        The request's pictures must be decoded already.
        """
        tokenize = self._vocabulary.tokenize
        head, carried, pictures = self._open, prompt.USER, request.images
        for picture in pictures:
            head, carried = head + tokenize(carried) + self._picture_tokens(picture), ""
            _check_length(len(head), 0)
        pictures_end = len(head) if pictures else 0
        if request.state is not None:
            head += tokenize(carried + request.state + prompt.STATE_END)
            carried = prompt.QUESTION
        asked = [
            Asked(name, shift, prompt.render_body(variant, self._single_token))
            for name, question in request.questions.items()
            for shift, variant in self._variants(question)
        ]
        rests = [tokenize(carried + item.body.text) + self.close for item in asked]
        lead = self._question if request.state is not None else tokenize(carried)
        lead = lead[: min(shared_length(lead, rest) for rest in rests)]
        trunk, branches = head + lead, [rest[len(lead) :] for rest in rests]
        _check_length(len(trunk), max(map(len, branches)))
        stable_end = self._last_word_end(head, pictures_end)
        return Job(request, pictures, trunk, branches, asked, pictures_end, stable_end)

    def _picture_tokens(self, picture: Picture) -> Tokens:
        layout = self._layout(picture.size)
        rows = iter(range(len(layout)))
        return tuple(picture.token(next(rows)) if id_ is None else id_ for id_ in layout)

    def _variants(self, question: Question) -> list[tuple[int, Question]]:
        if not isinstance(question, Choice):
            return [(0, question)]
        options = len(question.criteria)
        count = min(self._rotations, options)
        shifts = [turn * options // count for turn in range(count)]
        return [(shift, rotated(question, shift)) for shift in shifts]

    def _last_word_end(self, tokens: Tokens, floor: int) -> int:
        """Closing punctuation, brackets and newlines are tokenized anew when a state grows."""
        end = len(tokens)
        while end > floor and not any(map(str.isalnum, self._vocabulary.spell(tokens[end - 1]))):
            end -= 1
        return end


def _check_length(trunk: int, branch: int) -> None:
    if trunk + branch > MAX_PATH_TOKENS:
        raise RequestTooLarge(
            f"the state and pictures take {trunk:,} tokens and the longest question {branch:,}: "
            f"{trunk + branch:,} in all, over the limit of {MAX_PATH_TOKENS:,}"
        )
