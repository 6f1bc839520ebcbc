"""Gets every row's answers into the record, asking the model only what is not there yet."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from ..api import D1
from ..display.notices import progress_bar
from ..files.record import Line, Record, key_of, sealed_line
from ..files.rows import Row, RowSource
from ..request.schema import wording_key
from .results import RowResult, Settings, decide_rows


def question_keys(row: Row, settings: Settings) -> dict[str, str]:
    """An answer depends on its question's id only in whether a fit takes it for reworded."""
    questions = row.checked_request().questions.items()
    return {
        name: key_of(row.subject, wording_key(question), settings.model["fit"] and name)
        for name, question in questions
    }


def line_to_keep(row: Row, result: RowResult, settings: Settings) -> bytes:
    kept = {"answers": result["answers"], "usage": result["usage"]}
    return sealed_line(row.key, {**kept, "keys": question_keys(row, settings)})


def take_up(record: Record, kept: Iterable[tuple[str, Line]]) -> None:
    """An earlier run's lines, for whole rows and for each of their questions."""
    for key, line in kept:
        for name, own in line.pop("keys").items():
            record.add(own, line["answers"][name])
        record.add(key, {"id": None, **line})


def decide_missing(
    source: RowSource, rows: int, record: Record, settings: Settings, update: bool
) -> int:
    """Returns how many rows the model was asked about."""
    waiting: dict[str, dict[str, Any]] = {}  # each row's answers so far, with None for the rest

    def missing() -> Iterator[Row]:
        for row in source.rows():
            if row.key and row.key not in waiting and row.key not in record:
                request = row.checked_request()
                known = dict.fromkeys(request.questions)
                if update:
                    known = {
                        name: record.get(key) for name, key in question_keys(row, settings).items()
                    }
                if asked := {n: q for n, q in request.questions.items() if known[n] is None}:
                    waiting[row.key] = known
                    yield replace(row, request=replace(request, questions=asked))
                    continue
                usage = {"input_tokens": 0, "output_tokens": 0}
                record.add(row.key, {"id": row.id, "answers": known, "usage": usage})
            bar.total -= 1

    decided = 0
    with progress_bar("rows", rows) as bar:
        pending = missing()
        if first := next(pending, None):  # else no model need load
            for key, result in _decide(chain([first], pending), settings):
                known = waiting.pop(key)
                if "answers" in result:
                    result["answers"] = known | result["answers"]
                record.add(key, result)
                decided += 1
                bar.update()
    return decided


def _decide(rows: Iterator[Row], settings: Settings) -> Iterator[tuple[str, RowResult]]:
    if settings.ray_address:
        from .cluster import decide_on_ray

        yield from decide_on_ray(rows, settings)
        return
    with D1.load(**settings.model) as model:
        yield from decide_rows(model, rows)
