"""The model's own answer to each question of some cases: asked once, and kept if so wished."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ... import models
from ...api import D1, RawAnswer
from ...display.notices import progress_bar
from ...errors import InvalidRequest
from ...files import stored
from ...files.record import Line, Record, key_of
from ...request.pictures import CAP_PIXELS
from ...request.reply import distribution
from ...request.schema import Question, Request, wording_key
from ..cases import Case
from ..metrics import Prediction


@dataclass(frozen=True)
class Item:
    """One question about one state."""

    case: Case
    name: str
    wording: str

    @property
    def question(self) -> Question:
        return self.case.request.questions[self.name]

    @property
    def label(self) -> int | None:
        return self.case.labels.get(self.name)


def items_of(cases: Sequence[Case], labelled: bool = True) -> list[Item]:
    return [
        Item(case, name, wording_key(question))
        for case in cases
        for name, question in case.request.questions.items()
        if name in case.labels or not labelled
    ]


def distinct(items: Sequence[Item]) -> list[int]:
    """The indexes of those that are no repeat of an earlier one."""
    firsts: dict[tuple[str, str, str, int | None], int] = {}
    for index, item in enumerate(items):
        firsts.setdefault((item.case.subject, item.name, item.wording, item.label), index)
    return list(firsts.values())


def predictions(model: D1, items: Sequence[Item], raw: Sequence[RawAnswer]) -> list[Prediction]:
    """With the model's fit or calibration. Items about the same state share a case number."""
    numbers: dict[str, int] = {}
    return [
        Prediction(
            numbers.setdefault(item.case.subject, len(numbers)),
            item.name,
            item.question.type,
            np.array([*distribution(model.answer(item.name, item.question, own)).values()]),
            item.label,
        )
        for item, own in zip(items, raw, strict=True)
    ]


def load_model(model: models.NameOrPath, record: object, hidden: bool, **options: object) -> D1:
    """A record gets hidden states too, so that `fit` can use it later."""
    return D1.load(model, **options, hidden_states=hidden or bool(record))  # type: ignore[arg-type]


def ask_model(
    model: D1, items: Sequence[Item], record: models.NameOrPath | None, hidden: bool = False
) -> list[RawAnswer]:
    files, hidden = model.files, hidden or model.fit is not None
    asker = key_of(
        models.sha256_of(files.model),
        files.projector_sha256(),
        model.rotations,
        model.normalises_scores,
        *[model.max_pixels] * (model.max_pixels != CAP_PIXELS),  # stored keys lack the default
    )
    keys = [key_of(asker, item.case.subject, item.wording) for item in items]
    found: dict[str, RawAnswer] = {}
    missing: dict[str, tuple[Case, dict[str, Question]]] = {}
    with _opened(record) as kept:
        for key, item in zip(keys, items, strict=True):
            if kept and key not in found and (line := kept.get(key)):
                found[key] = _from_line(line, hidden)
            elif key not in found:
                missing.setdefault(item.case.subject, (item.case, {}))[1][key] = item.question
        answers = model.stream(missing.values(), _request, model.raw_answers)
        for (case, _), result in progress_bar("cases", len(missing), answers):
            if isinstance(result, InvalidRequest):
                raise type(result)(f"the case on {case.place}: {result}")
            for key, raw in result.items():
                halves = None if raw.hidden is None else raw.hidden.astype("<f2")
                found[key] = RawAnswer(raw.scores, halves if hidden else None)
                if kept and halves is not None:
                    kept.add(
                        key, {"scores": raw.scores, "hidden": b64encode(halves.tobytes()).decode()}
                    )
    return [found[key] for key in keys]


def _request(missing: tuple[Case, dict[str, Question]]) -> Request:
    return replace(missing[0].request, questions=missing[1])


def _from_line(line: Line, hidden: bool) -> RawAnswer:
    return RawAnswer(
        line["scores"], np.frombuffer(b64decode(line["hidden"]), "<f2") if hidden else None
    )


@contextmanager
def _opened(path: models.NameOrPath | None) -> Iterator[Record | None]:
    if path is None:
        yield None
        return
    with Record(Path(path)) as record:
        if record.path.exists():
            stored.check_stamp(next(record.keyless_lines(), None), "answers", path)
        else:
            stored.write_whole(record.path, json.dumps(stored.stamp("answers")) + "\n")
        yield record
