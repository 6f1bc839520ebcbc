"""The benchmark's workloads: seeded requests of fixed shapes, with fresh text every time."""

import io
import random
from collections.abc import Callable
from typing import Any

Call = list[tuple[str | None, dict[str, Any], list[bytes]]]
"""Requests that are sent at once, as (state, questions, pictures)."""

SHAPES = {
    "one": "25-token state, 1 question",
    "three": "60-token state, 3 questions of different lengths",
    "long": "3,400-token state, 3 questions",
    "fan": "600-token state, 16 questions",
    "revisit": "two 500-token states in turn, 6 requests, 2 new questions each",
    "grow": "a 400-token transcript that gains 40 tokens before each of 5 requests",
    "rows": "12 different short states at once, the same 3 questions",
    "image": "a new 384 px picture, 3 questions",
}
_WORDS = """
    account address after again amount answer arrived before board broken called cancel card change
    charge check closed customer damaged delivery discount early email error every failed first
    format friend help invoice issue label later letter login market message missing money month
    morning never number office order package page paid password payment phone please price problem
    product question reason receipt record refund repair reply report return screen second sent
    service signal small station still store support system thanks ticket today travel update value
    waiting warning week window without wrong yesterday
""".split()  # noqa: SIM905


class Workloads:
    def __init__(self, count_tokens: Callable[[str], int], seed: int) -> None:
        self._rng = random.Random(seed)
        self._costs = {word: count_tokens(" " + word) for word in _WORDS}

    def calls(self, name: str) -> list[Call]:
        text, questions = self.text, self.questions
        if name == "revisit":
            states = [text(500), text(500)]
            return [[(states[turn % 2], questions(2), [])] for turn in range(6)]
        if name == "grow":
            turns, asked = [text(400), *(text(40) for _ in range(5))], questions(2)
            return [[("\n".join(turns[: count + 2]), asked, [])] for count in range(5)]
        if name == "rows":
            asked = questions(3)
            return [[(text(self._rng.randint(20, 60)), asked, []) for _ in range(12)]]
        if name == "image":
            return [[(None, questions(3), [self._picture()])]]
        tokens, count = {"one": (25, 1), "three": (60, 3), "long": (3400, 3), "fan": (600, 16)}[
            name
        ]
        return [[(text(tokens), questions(count), [])]]

    def text(self, tokens: int, end: str = ".") -> str:
        words: list[str] = []
        tokens -= len(end)
        while tokens > 0:
            words.append(self._rng.choice(_WORDS))
            tokens -= self._costs[words[-1]]
        return " ".join(words) + end

    def questions(self, count: int) -> dict[str, Any]:
        """A noul, a choice and a score in turn, about as long as those on d1's model card."""

        def phrase(low: int, high: int, end: str = "") -> str:
            return self.text(self._rng.randint(low, high), end)

        questions = {}
        for index in range(count):
            kind = ("noul", "choice", "score")[index % 3]
            criteria = {
                "noul": None,
                "choice": {f"option_{n}": phrase(3, 7) for n in range(3)},
                "score": [phrase(1, 4) for _ in range(3)],
            }[kind]
            instructions = phrase(5, 10, "?")
            questions[f"q{index}"] = {
                "type": kind,
                "instructions": instructions,
                "criteria": criteria,
            }
        return questions

    def _picture(self) -> bytes:
        from PIL import Image

        coarse = Image.frombytes("RGB", (24, 24), self._rng.randbytes(24 * 24 * 3))
        file = io.BytesIO()
        coarse.resize((384, 384)).save(file, "JPEG")
        return file.getvalue()
