"""A checked request, turned into the token ids of its trunk and branches."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from threading import Event
from typing import Protocol

from ..errors import ModelError, RequestTooLarge
from ..machine import hardware
from . import prompt
from .pictures import Picture, load_pictures, picture_sizes
from .schema import MAX_PATH_TOKENS, MAX_REQUEST_TOKENS, Choice, Question, Request, rotated
from .tokens import CLOSING_TOKENS, Tokens, shared_length

_PIECE_CHARACTERS = 16_384
_TOKENIZER_BYTES = 160  # what llama.cpp allocates for each byte of one unbroken word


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
    trunk: Tokens
    branches: Sequence[Tokens]
    asked: Sequence[Asked]
    pictures_end: int
    stable_end: int
    """The trunk up to here stays the same when the state grows at its end."""

    @property
    def pictures(self) -> Sequence[Picture]:
        return self.request.images

    @cached_property
    def size(self) -> int:
        return len(self.trunk) + sum(map(len, self.branches))


class JobBuilder:
    def __init__(
        self,
        vocabulary: Vocabulary,
        layout: Callable[[tuple[int, int]], list[int | None]],
        rotations: int,
        max_pixels: int,
    ) -> None:
        self._vocabulary, self._layout, self._rotations = vocabulary, layout, rotations
        self._max_pixels = max_pixels
        self._single_token = lru_cache(4096)(self._only_token)
        self._open = vocabulary.tokenize(prompt.OPEN, control=True)
        self.close = vocabulary.tokenize(prompt.CLOSE, control=True)
        answers = ["yes", "no", *"0123456789"]
        framed = len(self._open) == 2 and len(self.close) >= CLOSING_TOKENS
        if not framed or None in map(self._single_token, answers):
            raise ModelError("the model's vocabulary lacks d1's control or answer tokens")

    def _only_token(self, text: str) -> int | None:
        tokens = self._vocabulary.tokenize(text)
        return tokens[0] if len(tokens) == 1 else None

    def build(self, request: Request, cancelled: Event | None = None) -> Job:
        """The ids of each whole prompt: text is split only where no token can span.

        Work is done in order of its cost, and each step is checked against the limits first.
        """
        tokenize = partial(self._tokenize, cancelled=cancelled)
        opening = self._open + (tokenize(prompt.USER) if request.images else ())
        carried = "" if request.images else prompt.USER
        sizes = picture_sizes(request.images, self._max_pixels)
        length = len(opening) + sum(len(self._layout(size)) for size in sizes)
        _check_length(length, 0)
        state: Tokens = ()
        if request.state is not None:
            state, carried = tokenize(carried + request.state + prompt.STATE_END), prompt.QUESTION
        length += len(state)
        asked, rests, total = [], [], length
        lead = tokenize(carried)
        for item in self._asked(request):
            asked.append(item)
            rests.append(tokenize(carried + item.body.text) + self.close)
            lead = lead[: shared_length(lead, rests[-1])]
            _check_length(length + len(lead), len(rests[-1]) - len(lead))
            _check_total(total := total + len(rests[-1]) - len(lead))
        pictures, head = [], opening
        for picture in load_pictures(request.images, self._max_pixels):
            _stop_if(cancelled)
            pictures.append(picture)
            head += self._picture_tokens(picture)
        pictures_end = len(head) if pictures else 0
        trunk, branches = head + state + lead, [rest[len(lead) :] for rest in rests]
        _check_length(len(trunk), max(map(len, branches)))
        stable_end = self._last_word_end(head + state, pictures_end)
        decoded = replace(request, images=tuple(pictures))  # the files' bytes need not be held
        return Job(decoded, trunk, branches, asked, pictures_end, stable_end)

    def _tokenize(self, text: str, cancelled: Event | None) -> Tokens:
        """llama.cpp cannot be stopped within a text, so a long one is first counted in pieces."""
        _stop_if(cancelled)
        if len(text) > _PIECE_CHARACTERS:
            count = 0
            for start in range(0, len(text), _PIECE_CHARACTERS):
                _stop_if(cancelled)
                count += len(self._vocabulary.tokenize(text[start : start + _PIECE_CHARACTERS]))
                if count > 2 * MAX_PATH_TOKENS:  # far more than cutting it up could add
                    raise RequestTooLarge(
                        f"a text of {len(text):,} characters has about {count:,} tokens in its "
                        f"first {start + _PIECE_CHARACTERS:,}; the limit is {MAX_PATH_TOKENS:,}"
                    )
            hardware.require_memory(_TOKENIZER_BYTES * len(text.encode()), "tokenizing this text")
        return self._vocabulary.tokenize(text)

    def _asked(self, request: Request) -> Iterator[Asked]:
        for name, question in request.questions.items():
            for shift, variant in self._variants(question):
                yield Asked(name, shift, prompt.render_body(variant, self._single_token))

    def _picture_tokens(self, picture: Picture) -> Tokens:
        layout = self._layout(picture.size)
        rows = iter(range(len(layout)))
        return tuple(picture.token(next(rows)) if id_ is None else id_ for id_ in layout)

    def _variants(self, question: Question) -> Iterator[tuple[int, Question]]:
        yield 0, question
        if isinstance(question, Choice):
            options = len(question.criteria)
            count = min(self._rotations, options)
            for shift in (turn * options // count for turn in range(1, count)):
                yield shift, rotated(question, shift)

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


def _check_total(tokens: int) -> None:
    if tokens > MAX_REQUEST_TOKENS:
        raise RequestTooLarge(
            f"the state and all questions, with their rotations, take over the limit of "
            f"{MAX_REQUEST_TOKENS:,} tokens; ask them in several requests"
        )


def _stop_if(cancelled: Event | None) -> None:
    if cancelled and cancelled.is_set():
        raise CancelledError
