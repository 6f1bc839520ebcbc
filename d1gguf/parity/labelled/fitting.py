"""`fit`: a correction for each question, kept only where held-out cases show a gain."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special, stats

from ... import models
from ...api import Fit, FittedQuestion, RawAnswer
from ...display.notices import track
from ...errors import InvalidRequest
from ...files import stored
from ...files.record import Record
from ..bounds import CONFIDENCE
from ..cases import Case, Cases, as_cases
from ..metrics import MIN_CASES, Array
from ..record import ReferenceRecord
from ..references import choose_references
from .answers import Item, ask_model, items_of, load_model
from .learner import Examples, held_out_scores, learn
from .scoring import paired_change

MOST_CASES = 10_000  # of one question: more would take long, and add little
_LEAST_GAIN = 1e-4  # in drift: reports show no less


def run_fit(
    cases: Cases | models.NameOrPath,
    output: models.NameOrPath,
    model: models.NameOrPath = models.DEFAULT_MODEL,
    *,
    to_reference: bool = False,
    reference: models.NameOrPath | None = None,
    reference_record: models.NameOrPath | None = None,
    record: models.NameOrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write a fit file and return each question's held-out figures. `options` go to `D1.load`."""
    loaded = as_cases(cases)
    inputs = *loaded.files, model, options.get("mmproj"), record, reference, reference_record
    stored.check_output(Path(output), overwrite, *inputs)
    if (reference or reference_record) and not to_reference:
        raise InvalidRequest("a reference is used only with --to-reference")
    groups = group_by_wording(items_of(loaded, labelled=not to_reference))
    enough = {wording: own for wording, own in groups.items() if len(own) >= MIN_CASES}
    if not enough:
        most, kind = max(map(len, groups.values()), default=0), "" if to_reference else "labelled "
        raise InvalidRequest(
            f"a question needs {MIN_CASES} distinct {kind}cases; {loaded.path} has {most}"
        )
    items = [item for own in enough.values() for item in own]
    with load_model(model, record, True, **options | {"calibration": None, "fit": None}) as engine:
        raw = dict(zip(map(id, items), ask_model(engine, items, record, hidden=True), strict=True))
    expected = None
    if to_reference:
        settings = {name: options.get(name) for name in ("mmproj", "threads")}
        settings |= {name: options.get(name, "auto") for name in ("device", "kernel")}
        expected = _reference_results(loaded, engine.files, reference, reference_record, settings)
    fitted, figures = {}, []
    for wording, own in track(groups.items(), "questions"):
        found: dict[str, Any] = {"question": own[0].name, "cases": len(own), "applied": False}
        correction = None
        if wording in enough:
            examples = _examples(own, [raw[id(item)] for item in own], expected)
            found |= (_drift_gain if to_reference else _accuracy_gain)(examples, len(enough))
            correction = learn(examples) if found["applied"] else None
        fitted[wording] = FittedQuestion.of(
            (i.name for i in own), correction, (i.case.subject for i in own)
        )
        figures.append(found)
    digest = models.sha256_of(engine.files.model)
    Fit(engine.files.name, digest, engine.rotations, fitted).write(Path(output))
    return {"model": engine.files.name, "to_reference": to_reference, "questions": figures}


def group_by_wording(items: Sequence[Item]) -> dict[str, list[Item]]:
    """Each state once, and at most MOST_CASES of them, picked by their hash."""
    groups: dict[str, dict[str, Item]] = {}
    for item in items:
        groups.setdefault(item.wording, {}).setdefault(item.case.subject, item)
    return {wording: [own[s] for s in sorted(own)[:MOST_CASES]] for wording, own in groups.items()}


def _reference_results(
    cases: Sequence[Case],
    files: models.ModelFiles,
    named: models.NameOrPath | None,
    path: models.NameOrPath | None,
    settings: dict[str, Any],
) -> dict[str, dict[str, list[float]]]:
    [reference], vouched = choose_references(named, [files], settings)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Record(Path(path or Path(scratch, "record"))) as record,
    ):
        recorded = ReferenceRecord(record, cases, reference, vouched or not path)
        recorded.require_installed()
        recorded.finish()
    return {c.sha256: r.probabilities for c, r in zip(cases, recorded.results, strict=True)}


def _examples(
    items: Sequence[Item],
    raw: Sequence[RawAnswer],
    expected: dict[str, dict[str, list[float]]] | None,
) -> Examples:
    def centred(rows: Any) -> Array:
        return np.asarray(rows - np.mean(rows, axis=1, keepdims=True))

    scores, hidden = centred([a.scores for a in raw]), np.array([a.hidden for a in raw], np.float32)
    if expected:
        shares = [expected[item.case.sha256][item.name] for item in items]
        targets = centred(np.log(np.maximum(shares, 1e-15)))
    else:
        targets = np.eye(scores.shape[1])[[item.label or 0 for item in items]]
    return Examples(scores, hidden, targets, bool(expected))


def _accuracy_gain(examples: Examples, questions: int) -> dict[str, Any]:
    """It must also beat always giving the commonest label, which even shuffled labels teach."""
    labels = examples.targets.argmax(axis=1)
    after = held_out_scores(examples).argmax(axis=1) == labels
    change = paired_change(examples.scores.argmax(axis=1) == labels, after)
    guessing = paired_change(labels == np.bincount(labels).argmax(), after)
    shown = max(change["chance"], guessing["chance"]) < (1 - CONFIDENCE) / questions
    return {**change, "commonest": guessing["before"], "applied": shown}


def _drift_gain(examples: Examples, questions: int) -> dict[str, Any]:
    expected, both = (
        special.softmax(examples.targets, axis=1),
        (examples.scores, held_out_scores(examples)),
    )
    before, after = (np.abs(special.softmax(s, axis=1) - expected).sum(axis=1) / 2 for s in both)
    agreed = paired_change(*(s.argmax(axis=1) == expected.argmax(axis=1) for s in both))
    change, error = (after - before).mean(), stats.sem(after - before)
    margin = stats.t.ppf(1 - (1 - CONFIDENCE) / questions, len(after) - 1) * error
    return {
        "before": float(before.mean()),
        "after": float(after.mean()),
        "interval": [float(change - 1.96 * error), float(change + 1.96 * error)],
        "agreement": agreed,
        "applied": bool(change + margin < -_LEAST_GAIN and agreed["interval"][1] >= 0),
    }
