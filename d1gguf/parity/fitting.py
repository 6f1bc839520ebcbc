"""Fitting one temperature for each question type, and its gain on held-out cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, special

from .. import models
from ..api import D1, Calibration
from ..display.blocks import Block, Heading, Table
from ..errors import InvalidRequest
from ..files import stored
from .cases import read_cases
from .metrics import MIN_CASES, Array, Labelled, Prediction
from .results import decisions_of, run_engine
from .sections import SCORE_NAMES, score_cells

FOLDS = 5
_LOG_BOUNDS = np.log([0.05, 20])


def run_calibration(
    cases: models.NameOrPath,
    output: models.NameOrPath,
    model: models.NameOrPath = models.DEFAULT_MODEL,
    *,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write a calibration file and return its held-out scores. `options` go to `D1.load`."""
    stored.refuse_input_as_output(Path(output), cases, model, options.get("mmproj"))
    if not overwrite:
        stored.refuse_existing(Path(output))
    loaded = [case for case in read_cases(Path(cases)) if case.labels]
    kinds = [{case.request.questions[name].type for name in case.labels} for case in loaded]
    counts = {kind: sum(kind in found for found in kinds) for kind in set().union(*kinds)}
    if not (fitted := sorted(kind for kind, count in counts.items() if count >= MIN_CASES)):
        most = max(counts.values(), default=0)
        raise InvalidRequest(
            f"a question type needs {MIN_CASES} labelled cases; {cases} has {most}"
        )
    options.pop("calibration", None)  # the fit starts from the raw probabilities
    with D1.load(model, **options) as engine:
        decisions = decisions_of(loaded, run_engine(engine, loaded))
    decisions = [d for d in decisions if d.label is not None and d.kind in fitted]
    temperatures: Any = fit_temperatures(decisions)
    files = engine.files
    digest = models.sha256_of(files.model)
    Calibration(files.name, digest, engine.rotations, temperatures).write(Path(output))
    before, after = Labelled(decisions), Labelled(held_out(decisions))
    return {
        "model": files.name,
        "temperatures": temperatures,
        "too_few_cases": sorted(counts.keys() - fitted),
        "before": before.summary(),
        "held_out": after.summary(),
        "change": after.change_from(before),
    }


def fit_temperatures(decisions: Sequence[Prediction]) -> dict[str, float]:
    kinds = sorted({decision.kind for decision in decisions})
    return {kind: _fit([d for d in decisions if d.kind == kind]) for kind in kinds}


def held_out(decisions: Sequence[Prediction]) -> list[Prediction]:
    """Each decision at the temperature that was fitted to the other folds' cases."""
    cases = np.unique([decision.case for decision in decisions])
    fitted: dict[int, dict[str, float]] = {}
    for fold in np.array_split(np.random.default_rng(0).permutation(cases), FOLDS):
        left_out = set(fold.tolist())
        temperatures = fit_temperatures([d for d in decisions if d.case not in left_out])
        fitted |= dict.fromkeys(left_out, temperatures)
    return [
        replace(
            d,
            probabilities=special.softmax(_logs(d.probabilities) / fitted[d.case].get(d.kind, 1.0)),
        )
        for d in decisions
    ]


def _fit(decisions: Sequence[Prediction]) -> float:
    # As in Platt scaling, labels are doubted a little, or a set with no mistakes would fit T = 0.
    doubt = 1 / (len(decisions) + 2)
    groups = []
    for options in {len(decision.probabilities) for decision in decisions}:
        members = [d for d in decisions if len(d.probabilities) == options]
        truth = np.eye(options)[np.array([d.label for d in members])]
        targets = truth * (1 - doubt) + (1 - truth) * doubt / max(1, options - 1)
        groups.append((_logs(np.array([d.probabilities for d in members])), targets))

    def loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return -sum(float((special.log_softmax(x * scale, 1) * y).sum()) for x, y in groups)

    return float(np.exp(optimize.minimize_scalar(loss, bounds=_LOG_BOUNDS, method="bounded").x))


def _logs(probabilities: Array) -> Array:
    logs: Array = np.log(np.maximum(probabilities, 1e-300))
    return logs


def describe(result: dict[str, Any]) -> list[Block]:
    low, high = result["change"]["intervals"]["log_loss"]
    verdict = "makes no clear difference"
    if high < 0 or low > 0:
        verdict = "helps" if high < 0 else "hurts"
    rows = [
        ["before", *score_cells(result["before"])],
        ["held out", *score_cells(result["held_out"])],
        ["change", *score_cells(result["change"], signed=True)],
    ]
    fitted = ", ".join(f"{kind} {value:.2f}" for kind, value in result["temperatures"].items())
    return [
        f"Temperatures for {result['model']} (above 1 is less sure): {fitted}",
        *(f"{kind} stays as it is: under {MIN_CASES} cases." for kind in result["too_few_cases"]),
        Heading(f"Calibration {verdict} on held-out cases ({FOLDS} folds, 95% intervals)"),
        Table(["", *SCORE_NAMES], rows),
    ]
