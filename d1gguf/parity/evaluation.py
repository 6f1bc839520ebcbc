"""One model against labels, with no PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import models
from ..api import D1
from ..display.blocks import Block, Heading, Table
from ..display.figures import percent
from ..errors import InvalidRequest
from ..files import stored
from ..request.schema import Choice
from . import metrics
from .cases import Case, read_cases
from .metrics import Labelled, Prediction
from .results import decisions_of, run_engine
from .sections import SCORE_NAMES, score_cells, too_few


def run_eval(
    cases: models.NameOrPath,
    model: models.NameOrPath = models.DEFAULT_MODEL,
    *,
    reorder: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Accuracy, calibration and coverage. `options` are those of `D1.load`."""
    loaded = read_cases(Path(cases))
    has_labels = any(case.labels for case in loaded)
    if not (has_labels or reorder):
        raise InvalidRequest(f"no case in {cases} has an `expected` answer")
    with D1.load(model, **options) as engine:
        decisions = decisions_of(loaded, run_engine(engine, loaded))
        moved = _reordered(engine, loaded, decisions) if reorder else None
    kinds = sorted({decision.kind for decision in decisions if decision.label is not None})
    return {
        **stored.stamp("eval"),
        "model": engine.files.name,
        "backend": str(engine.runtime),
        "labelled": Labelled(decisions).summary() if has_labels else None,
        "by_type": {k: Labelled([d for d in decisions if d.kind == k]).summary() for k in kinds},
        "reordered": moved,
    }


def _reordered(model: D1, cases: Sequence[Case], decisions: list[Prediction]) -> dict[str, Any]:
    """Drift when each choice's options are shuffled into another order."""
    rng = np.random.default_rng(0)
    shuffled, orders = [], []
    for case in cases:
        choices: dict[str, Any] = {}
        for name, question in case.request.questions.items():
            if isinstance(question, Choice) and len(options := [*question.criteria.items()]) > 1:
                order = rng.permutation(len(options))
                orders.append(order if np.diff(order).min() < 0 else order[::-1])
                choices[name] = Choice(question.instructions, dict(options[i] for i in orders[-1]))
        if choices:
            shuffled.append(replace(case, request=replace(case.request, questions=choices)))
    if not shuffled:
        raise InvalidRequest("there is no choice question whose options could be reordered")
    before = [d for d in decisions if d.kind == "choice" and len(d.probabilities) > 1]
    after = decisions_of(shuffled, run_engine(model, shuffled))
    restored = [
        replace(d, probabilities=d.probabilities[np.argsort(o)])
        for d, o in zip(after, orders, strict=True)
    ]
    return metrics.drift(list(zip(before, restored, strict=True)))


def describe(result: dict[str, Any]) -> list[Block]:
    blocks: list[Block] = [f"{result['model']} on {result['backend']}"]
    if overall := result["labelled"]:
        groups = {"all": overall, **result["by_type"]}
        scores = [[name, f"{s['decisions']:,}", *score_cells(s)] for name, s in groups.items()]
        coverage = [
            [f"{row['threshold']:.2f}", f"{row['share']:.1%}", percent(row["accuracy"])]
            for row in overall["coverage"]
        ]
        blocks += [
            Heading("Against the labels, with 95% intervals"),
            Table(["", "decisions", *SCORE_NAMES], scores),
            *too_few(overall["cases"]),
            Heading("If only answers of at least this probability are used"),
            Table(["probability", "coverage", "accuracy"], coverage),
        ]
    if moved := result["reordered"]:
        blocks += [
            Heading("With each choice's options shuffled"),
            "{changed:,} of {decisions:,} answers changed. Probabilities moved by "
            "{mean_total_variation:.2g} on average and {largest_difference:.2g} at most. "
            "--rotations averages over option orders.".format_map(moved),
        ]
    return blocks
