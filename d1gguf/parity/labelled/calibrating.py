"""`calibrate`: a temperature for each question and each type, kept only where it helps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, special

from ... import models
from ...api import Calibration
from ...errors import InvalidRequest
from ...files import stored
from ..cases import Cases, as_cases
from ..metrics import MIN_CASES, Array, Labelled, Prediction
from .answers import ask_model, items_of, load_model, predictions
from .fitting import group_by_wording
from .learner import folds

_LOG_BOUNDS = np.log([0.05, 20])


def run_calibration(
    cases: Cases | models.NameOrPath,
    output: models.NameOrPath,
    model: models.NameOrPath = models.DEFAULT_MODEL,
    *,
    record: models.NameOrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write a calibration file and return its held-out scores. `options` go to `D1.load`."""
    loaded = as_cases(cases)
    stored.check_output(
        Path(output), overwrite, *loaded.files, model, options.get("mmproj"), record
    )
    items = [item for own in group_by_wording(items_of(loaded)).values() for item in own]
    groups: dict[str, list[int]] = {}  # by type, and then by wording
    for keys in ([item.question.type for item in items], [item.wording for item in items]):
        for index, key in enumerate(keys):
            groups.setdefault(key, []).append(index)
    counts = {key: len({items[i].case.subject for i in own}) for key, own in groups.items()}
    if (most := max(counts.values(), default=0)) < MIN_CASES:
        raise InvalidRequest(
            f"a question type needs {MIN_CASES} labelled cases; {loaded.path} has {most}"
        )
    with load_model(model, record, False, **options | {"calibration": None, "fit": None}) as engine:
        before = predictions(engine, items, ask_model(engine, items, record))
    after, kinds = list(before), {prediction.kind for prediction in before}
    temperatures, figures = {}, []
    for key, own in groups.items():
        if counts[key] < MIN_CASES:
            continue
        raw = [before[index] for index in own]
        scored = held_out(raw)
        change = Labelled(scored).change_from(Labelled(raw))
        effect = _effect(change["intervals"])
        temperatures[key] = fit_temperature(raw) if effect == "helps" else 1.0
        for index, prediction in zip(own, scored if effect == "helps" else raw, strict=True):
            after[index] = prediction
        name = f"any other {key}" if key in kinds else items[own[0]].name
        found = {"cases": counts[key], "temperature": temperatures[key], "change": change}
        figures.append({"question": name, "effect": effect, **found})
    of_types: Any = {kind: temperatures.pop(kind) for kind in sorted(kinds & temperatures.keys())}
    digest = models.sha256_of(engine.files.model)
    Calibration(engine.files.name, digest, engine.rotations, of_types, temperatures).write(
        Path(output)
    )
    return {
        "model": engine.files.name,
        "temperatures": of_types,
        "questions": figures,
        "too_few_cases": sorted(kinds - of_types.keys()),
        "before": Labelled(before).summary(),
        "held_out": Labelled(after).summary(),
        "change": Labelled(after).change_from(Labelled(before)),
    }


def _effect(intervals: dict[str, list[float]]) -> str:
    if any(intervals[score][0] > 0 for score in ("log_loss", "brier", "ece")):
        return "hurts"
    return "helps" if intervals["log_loss"][1] < 0 else "no clear gain"


def held_out(decisions: Sequence[Prediction]) -> list[Prediction]:
    """Each decision at the temperature that was fitted to the other folds' cases."""
    temperatures = np.ones(len(decisions))
    for fold in folds(np.array([decision.case for decision in decisions])):
        temperatures[fold] = fit_temperature(
            [d for d, out in zip(decisions, fold, strict=True) if not out]
        )
    weights = (
        (d.probabilities / d.probabilities.max()) ** (1 / t)
        for d, t in zip(decisions, temperatures, strict=True)
    )
    return [replace(d, probabilities=w / w.sum()) for d, w in zip(decisions, weights, strict=True)]


def fit_temperature(decisions: Sequence[Prediction]) -> float:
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
