"""The text that d1 was trained on, and the tokens that its answers are read from.

A prompt is OPEN + USER + pictures + state_block + question_block + CLOSE. One wrong byte is a
wrong answer, so nothing else in the package writes prompt text.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from string import ascii_lowercase, ascii_uppercase

from ..errors import InvalidRequest
from .schema import Choice, Noul, Question, option_text

OPEN = "<|startoftext|><|im_start|>"
USER = "user\n"
IMAGE = "<image>"
STATE_END = "\n\n\n"
QUESTION = "QUESTION:\n"
CLOSE = "<|im_end|>\n<|im_start|>assistant\n"

SingleToken = Callable[[str], int | None]
"""The id of a text that is exactly one token, else None."""


@dataclass(frozen=True)
class Body:
    text: str
    forms: tuple[dict[str, int], ...]
    """For each option, the spellings that count as that answer, with their token ids."""


def whole_prompt(state: str | None, body: Body, n_images: int = 0) -> str:
    return OPEN + USER + IMAGE * n_images + user_text(state, body) + CLOSE


def user_text(state: str | None, body: Body) -> str:
    return body.text if state is None else state + STATE_END + QUESTION + body.text


def render_body(question: Question, single_token: SingleToken) -> Body:
    text = "" if question.instructions is None else str(question.instructions)
    if isinstance(question, Noul):
        if sides := question.criteria:
            text += f"\nYes: {sides.get('true')!s}\nNo: {sides.get('false')!s}"
        text += "\n\nReply with yes or no only."
        spellings = [["yes", "Yes", "YES"], ["no", "No", "NO"]]
    elif isinstance(question, Choice):
        codes = option_codes(list(question.criteria), single_token)
        lines = (
            f"{code} {option_text(label, description)}"
            for code, (label, description) in zip(codes, question.criteria.items(), strict=True)
        )
        text += "\n\nOptions:\n" + "\n".join(lines) + "\n\nReply with the option code only."
        spellings = [[code, " " + code] for code in codes]
    else:
        top = len(question.criteria) - 1
        text += "\n\n" + "\n".join(f"{i} {level!s}" for i, level in enumerate(question.criteria))
        text += f"\n\nReply with a single digit 0-{top} only."
        spellings = [[str(level)] for level in range(top + 1)]
    forms = tuple(
        {form: token for form in option if (token := single_token(form)) is not None}
        for option in spellings
    )
    return Body(text, forms)


def option_codes(labels: list[str], single_token: SingleToken) -> list[str]:
    wanted = [label.strip() for label in labels]
    if not all(len(label) == 1 and label.isalpha() for label in wanted):
        count = len(labels)
        wanted = [*ascii_uppercase[:count]] if count <= 26 else [f"{i:02}" for i in range(count)]
    codes: dict[int, str] = {}
    spares = _spare_codes()
    for code in wanted:
        while (token := single_token(code)) is None or token in codes:
            if not (code := next(spares, "")):
                raise InvalidRequest(f"this model has codes for only {len(codes)} options")
        codes[token] = code
    return list(codes.values())


def _spare_codes() -> Iterator[str]:
    yield from ascii_uppercase
    yield from (f"{i:02}" for i in range(100))
    yield from ascii_lowercase
    yield from (f"#{i}" for i in range(200))
    yield from map("".join, product(ascii_uppercase, repeat=2))
