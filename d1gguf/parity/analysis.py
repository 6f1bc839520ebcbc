"""One file's results against the reference's, as the figures that a report holds."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from ..request.schema import option_labels
from . import metrics
from .cases import Case
from .metrics import Labelled, Pairs, Prediction
from .results import Result, decisions_of

WORST_SHOWN = 5
_OPTION_BANDS = {2: "1-2", 5: "3-5", 26: "6-26", 1 << 30: "27 or more"}
_LENGTH_BANDS = {128: "up to 128", 1024: "129-1,024", 8192: "1,025-8,192", 1 << 30: "over 8,192"}


def analyse(
    cases: Sequence[Case], expected: Sequence[Result], results: Sequence[Result]
) -> dict[str, Any]:
    pairs, mismatched = [], []
    for pair in zip(decisions_of(cases, expected), decisions_of(cases, results), strict=True):
        case, name = pair[0].case, pair[0].question
        theirs, ours = expected[case], results[case]
        counts_agree = theirs.input_tokens in (None, ours.input_tokens)
        if counts_agree and theirs.tokens[name] == ours.tokens[name]:
            pairs.append(pair)
        else:
            mismatched.append({"id": cases[case].id, "question": name})
    worst = sorted(pairs, key=lambda pair: -metrics.total_variation(*pair))[:WORST_SHOWN]
    return {
        "median_seconds": median(result.seconds for result in results),
        "token_mismatches": mismatched,
        "cases_compared": len({reference.case for reference, _ in pairs}),
        "drift": metrics.drift(pairs) if pairs else None,
        "safe_margin": metrics.safe_margin(pairs) if pairs else None,
        "splits": _splits(pairs, cases, results),
        "labelled": _labelled(pairs),
        "worst": [_in_full(cases[pair[0].case], *pair) for pair in worst],
        "top_probabilities": [
            [a.probabilities.max(), b.probabilities[a.probabilities.argmax()]] for a, b in pairs
        ],
    }


def noise_floor_of(
    cases: Sequence[Case], first: Sequence[Result], second: Sequence[Result]
) -> dict[str, Any]:
    pairs = zip(decisions_of(cases, first), decisions_of(cases, second), strict=True)
    return metrics.drift(list(pairs))


def _splits(pairs: Pairs, cases: Sequence[Case], results: Sequence[Result]) -> dict[str, Any]:
    def band(value: int, bands: dict[int, str]) -> tuple[int, str]:
        return next(item for item in bands.items() if value <= item[0])

    groups: dict[str, dict[tuple[int, str], list[Any]]] = {}
    for pair in pairs:
        decision = pair[0]
        keys = {
            "question type": (0, decision.kind),
            "options": band(len(decision.probabilities), _OPTION_BANDS),
            "state tokens": band(results[decision.case].state_tokens or 0, _LENGTH_BANDS),
            "input": (0, "picture" if cases[decision.case].request.images else "text"),
        }
        for split, key in keys.items():
            groups.setdefault(split, {}).setdefault(key, []).append(pair)
    return {
        split: {name: metrics.drift(members[rank, name]) for rank, name in sorted(members)}
        for split, members in groups.items()
    }


def _labelled(pairs: Pairs) -> dict[str, Any] | None:
    if all(reference.label is None for reference, _ in pairs):
        return None
    theirs, ours = (Labelled(side) for side in zip(*pairs, strict=True))
    change = ours.change_from(theirs)
    return {"reference": theirs.summary(), "model": ours.summary(), "change": change}


def _in_full(case: Case, reference: Prediction, other: Prediction) -> dict[str, Any]:
    question = case.request.questions[reference.question]
    labels = option_labels(question)
    return {
        "id": case.id,
        "question": reference.question,
        "total_variation": metrics.total_variation(reference, other),
        "state": case.request.state,
        "pictures": len(case.request.images),
        "asked": vars(question),
        "expected": None if reference.label is None else labels[reference.label],
        "options": labels,
        "reference": reference.probabilities.tolist(),
        "model": other.probabilities.tolist(),
    }
