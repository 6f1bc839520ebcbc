"""One file's results against the reference's, as the figures that a report holds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median
from typing import Any

from ..request.schema import option_labels, option_names
from . import metrics
from .cases import Case
from .metrics import Labelled, Pairs, Prediction
from .results import Result, decisions_of

WORST_SHOWN = 5
_OPTION_BANDS = {2: "1-2", 5: "3-5", 26: "6-26", 1 << 30: "27 or more"}
_LENGTH_BANDS = {128: "up to 128", 1024: "129-1,024", 8192: "1,025-8,192", 1 << 30: "over 8,192"}

Pair = tuple[Prediction, Prediction]


class Comparison:
    """A question that is asked again of the same state counts once.

    In `pairs`, lines that share a state are one case, since they are not independent.
    """

    def __init__(
        self, cases: Sequence[Case], expected: Sequence[Result], results: Sequence[Result]
    ) -> None:
        self._cases, self._results = cases, results
        self.mismatched: list[dict[str, str]] = []
        distinct: dict[tuple[str, str], Pair] = {}
        for pair in zip(decisions_of(cases, expected), decisions_of(cases, results), strict=True):
            index, name = pair[0].case, pair[0].question
            theirs, ours, case = expected[index], results[index], cases[index]
            counts_agree = theirs.input_tokens in (None, ours.input_tokens)
            if counts_agree and theirs.tokens[name] == ours.tokens[name]:
                distinct.setdefault((case.subject, ours.tokens[name]), pair)
            else:
                self.mismatched.append({"id": case.id, "question": name})
        self._by_line = list(distinct.values())
        numbers: dict[str, int] = {}
        self.pairs: list[Pair] = []
        self.by_question: dict[str, list[Pair]] = {}
        for (subject, _), (a, b) in distinct.items():
            number = numbers.setdefault(subject, len(numbers))
            self.pairs.append((replace(a, case=number), replace(b, case=number)))
            self.by_question.setdefault(a.question, []).append(self.pairs[-1])

    @cached_property
    def labelled(self) -> dict[str, Any] | None:
        if all(reference.label is None for reference, _ in self.pairs):
            return None
        theirs, ours = (Labelled(side) for side in zip(*self.pairs, strict=True))
        change = ours.change_from(theirs)
        return {"reference": theirs.summary(), "model": ours.summary(), "change": change}

    def figures(self) -> dict[str, Any]:
        pairs = self.pairs
        moved = sorted(self._by_line, key=lambda pair: -metrics.total_variation(*pair))
        return {
            "median_seconds": median(result.seconds for result in self._results),
            "token_mismatches": self.mismatched,
            "cases_compared": len({reference.case for reference, _ in pairs}),
            "drift": _with_bounds(pairs) if pairs else None,
            "safe_margin": metrics.safe_margin(pairs) if pairs else None,
            "questions": {name: _with_bounds(own) for name, own in self.by_question.items()},
            "splits": self._splits(),
            "labelled": self.labelled,
            "changed": [self._in_full(*pair) for pair in moved if metrics.changed(*pair)],
            "worst": [self._in_full(*pair) for pair in moved[:WORST_SHOWN]],
            "top_probabilities": [
                [a.probabilities.max(), b.probabilities[a.probabilities.argmax()]] for a, b in pairs
            ],
        }

    def _splits(self) -> dict[str, Any]:
        def band(value: int, bands: dict[int, str]) -> tuple[int, str]:
            return next(item for item in bands.items() if value <= item[0])

        groups: dict[str, dict[tuple[int, str], list[Any]]] = {}
        for pair in self._by_line:
            decision = pair[0]
            keys = {
                "question type": (0, decision.kind),
                "options": band(len(decision.probabilities), _OPTION_BANDS),
                "state tokens": band(self._results[decision.case].state_tokens or 0, _LENGTH_BANDS),
                "input": (0, "picture" if self._cases[decision.case].request.images else "text"),
            }
            for split, key in keys.items():
                groups.setdefault(split, {}).setdefault(key, []).append(pair)
        return {
            split: {name: metrics.drift(members[rank, name]) for rank, name in sorted(members)}
            for split, members in groups.items()
        }

    def _in_full(self, reference: Prediction, other: Prediction) -> dict[str, Any]:
        case = self._cases[reference.case]
        question = case.request.questions[reference.question]
        labels, names = option_labels(question), option_names(question)
        return {
            "id": case.id,
            "question": reference.question,
            "changed": metrics.changed(reference, other),
            "reference_answer": names[reference.probabilities.argmax()],
            "model_answer": names[other.probabilities.argmax()],
            "total_variation": metrics.total_variation(reference, other),
            "state": case.request.state,
            "pictures": len(case.pictures),
            "picture_files": [picture_file(key) for key in case.pictures],
            "asked": vars(question),
            "expected": None if reference.label is None else labels[reference.label],
            "options": labels,
            "option_names": names,
            "reference": reference.probabilities.tolist(),
            "model": other.probabilities.tolist(),
        }


def picture_file(key: int) -> str:
    """Where in a report's folder a picture is kept."""
    return f"pictures/{key:064x}"[:25] + ".jpg"


def _with_bounds(pairs: Pairs) -> dict[str, Any]:
    moved, changed = (
        metrics.case_rates(pairs, m) for m in (metrics.total_variation, metrics.changed)
    )
    bounds = {"drift_at_most": moved.upper(), "agreement_at_least": 1 - changed.upper()}
    return {**metrics.drift(pairs), "cases": moved.cases, **bounds}
