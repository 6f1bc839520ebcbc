"""`eval`: can this model be used for each question, and where does it fail?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ... import models
from ...api import D1, read_contents
from ...errors import InvalidRequest
from ...files import stored
from ...files.output import Columns, OutputRow, Share, is_tabular, write_rows
from ...request.schema import Choice, option_names, wording_key
from .. import metrics
from ..cases import Cases, as_cases
from ..metrics import Labelled, Prediction
from ..report import refuse_foreign_report, write_pages
from .answers import Item, ask_model, distinct, items_of, load_model, predictions
from .scoring import paired_change, score_question
from .sections import describe_eval

_WRONG_COLUMNS: dict[str, type] = {
    **dict.fromkeys(["d1.id", "d1.place", "d1.question", "d1.label", "d1.answer"], str),
    "d1.probability": Share,
}


def run_eval(
    cases: Cases | models.NameOrPath,
    model: models.NameOrPath = models.DEFAULT_MODEL,
    *,
    wordings: Sequence[Cases] = (),
    reorder: bool = False,
    target_precision: float | None = None,
    min_accuracy: float | None = None,
    wrong: models.NameOrPath | None = None,
    out: models.NameOrPath | None = None,
    record: models.NameOrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """`wordings` are the same rows with other questions. `options` are those of `D1.load`."""
    loaded = as_cases(cases)
    every = labelled = items_of(loaded)
    if not every and (not reorder or min_accuracy is not None):
        raise InvalidRequest(f"no case in {loaded.path} has a label; name its column with --label")
    fitted = [f for f in map(options.get, ("fit", "calibration")) if isinstance(f, str | Path)]
    if options.get("fit") and (wordings or reorder):
        raise InvalidRequest("a fit holds for one wording and order, so others cannot be compared")
    if wrong:
        is_tabular(Path(wrong))
        stored.check_output(Path(wrong), overwrite, *loaded.files, record, model, *fitted)
    if out:
        refuse_foreign_report(Path(out), "eval")
    with load_model(model, record, False, **options) as engine:

        def answered(items: Sequence[Item]) -> list[Prediction]:
            return predictions(engine, items, ask_model(engine, items, record))

        if fit := engine.fit:
            every = [item for item in every if not fit.has_seen(item.wording, item.case.subject)]
        everything = answered(every)
        compared = [
            _compare(every, everything, other, answered(items_of(other))) for other in wordings
        ]
        moved = _reordered(engine, loaded, record) if reorder else None
    firsts = distinct(every)
    items, found = [every[i] for i in firsts], [everything[i] for i in firsts]
    places: dict[str, list[int]] = {}
    for index, item in enumerate(items):
        places.setdefault(item.name, []).append(index)
    questions = {
        name: score_question([items[i] for i in own], [found[i] for i in own], target_precision)
        for name, own in places.items()
    }
    missed = [name for name, q in questions.items() if q["accuracy_at_least"] < (min_accuracy or 0)]
    unmeasured = sorted(
        {name for case in loaded for name in case.request.questions} - places.keys()
    )
    missed += unmeasured if min_accuracy is not None else []
    kinds = sorted({prediction.kind for prediction in found})
    result = {
        **stored.stamp("eval"),
        "model": engine.files.name + " with its fit" * bool(engine.fit),
        "demo": read_contents(engine.files.model).title == models.DEMO_TITLE,
        "backend": str(engine.runtime),
        "repeats": len(every) - len(items),
        "seen_by_the_fit": len(labelled) - len(every),
        "unmeasured": unmeasured,
        "questions": questions,
        "target_precision": target_precision,
        "gate": {"min_accuracy": min_accuracy, "missed": missed},
        "passed": not missed,
        "wordings": compared,
        "labelled": Labelled(found).summary() if found else None,
        "by_type": {k: Labelled([p for p in found if p.kind == k]).summary() for k in kinds},
        "reordered": moved,
    }
    if wrong:
        _write_wrong(Path(wrong), every, everything)
    if out:
        write_pages(result, describe_eval(result, in_full=True), Path(out))
    return result


def _compare(
    items: Sequence[Item], first: Sequence[Prediction], other: Cases, second: Sequence[Prediction]
) -> dict[str, Any]:
    def right(own: Sequence[Item], found: Sequence[Prediction]) -> dict[tuple[str, str], bool]:
        pairs = zip(own, found, strict=True)
        return {(i.name, i.case.subject): p.probabilities.argmax() == p.label for i, p in pairs}

    before, after = right(items, first), right(items_of(other), second)
    paired: dict[str, list[tuple[bool, bool]]] = {}
    for key in filter(after.__contains__, before):
        paired.setdefault(key[0], []).append((before[key], after[key]))
    if not paired:
        raise InvalidRequest(
            f"{other.questions_file} shares no labelled question with the first file"
        )
    changes = {name: paired_change(*np.array(rows).T) for name, rows in paired.items()}
    return {"file": str(other.questions_file), "questions": changes}


def _reordered(model: D1, cases: Cases, record: models.NameOrPath | None) -> dict[str, Any]:
    """Drift when each choice's options are shuffled into another order."""
    rng = np.random.default_rng(0)
    items, shuffled, orders = [], [], []
    for item in items_of(cases, labelled=False):
        if (
            isinstance(item.question, Choice)
            and len(options := [*item.question.criteria.items()]) > 1
        ):
            order = rng.permutation(len(options))
            orders.append(order if np.diff(order).min() < 0 else order[::-1])
            question = Choice(item.question.instructions, dict(options[i] for i in orders[-1]))
            request = replace(item.case.request, questions={"shuffled": question})
            case = replace(item.case, row=replace(item.case.row, request=request))
            items.append(item)
            shuffled.append(Item(case, "shuffled", wording_key(question)))
    if not items:
        raise InvalidRequest("there is no choice question whose options could be reordered")
    before, after = (
        predictions(model, own, ask_model(model, own, record)) for own in (items, shuffled)
    )
    restored = [
        replace(p, probabilities=p.probabilities[np.argsort(o)])
        for p, o in zip(after, orders, strict=True)
    ]
    return metrics.drift(list(zip(before, restored, strict=True)))


def _write_wrong(path: Path, items: Sequence[Item], found: Sequence[Prediction]) -> None:
    """The surest mistakes come first: they are often wrong labels."""
    rows = []
    for item, prediction in zip(items, found, strict=True):
        if (answer := int(prediction.probabilities.argmax())) != item.label:
            names = option_names(item.question)
            cells = (
                item.case.id,
                item.case.place,
                item.name,
                names[item.label or 0],
                names[answer],
            )
            added: dict[str, Any] = dict(zip(_WRONG_COLUMNS, cells, strict=False))
            added["d1.probability"] = float(prediction.probabilities[answer])
            row = item.case.row
            if row.cells.keys() & added:  # the input is itself a file of wrong rows
                own = {name: cell for name, cell in row.cells.items() if name not in added}
                row = replace(row, cells=own, original=None)
            rows.append(OutputRow(row, added))
    rows.sort(key=lambda row: -row.added["d1.probability"])
    kept = list(dict.fromkeys(name for row in rows for name in row.row.cells))
    columns = Columns(kept, _WRONG_COLUMNS, all(str(row.cells).isascii() for row in rows))
    with stored.replacing(path) as draft:
        write_rows(draft, path.suffix.lower(), columns, rows)
