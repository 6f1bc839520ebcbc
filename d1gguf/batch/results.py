"""A row's result: one JSON line, which tabular output flattens into columns."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..api import D1
from ..errors import InvalidRequest
from ..files.output import Share
from ..files.record import Record
from ..files.rows import Row, RowSource
from ..request.reply import Reply, distribution, top_option
from ..request.schema import Question, Score, option_labels
from .thresholds import Thresholds

RowResult = dict[str, Any]
PARTS = ("answer", "probability", "review", "score", "level", "fit", "p")


@dataclass(frozen=True)
class Settings:
    model: dict[str, Any]
    """Keywords for `D1.load`."""
    thresholds: Thresholds | None = None
    ray_address: str | None = None
    ray_workers: int | None = None
    chosen_parts: Collection[str] = PARTS

    @property
    def parts(self) -> set[str]:
        """Which of a question's columns tabular output has."""
        unused = {"review": self.thresholds, "fit": self.model["fit"]}
        return {part for part in self.chosen_parts if unused.get(part, True)}


def decide_rows(model: D1, rows: Iterable[Row]) -> Iterator[tuple[str, RowResult]]:
    """Each row's key, and what is recorded under it."""
    for row, result in model.stream(rows, Row.checked_request, model.reply):
        yield row.key, row_result(row, result)


def row_result(row: Row, result: Reply | InvalidRequest) -> RowResult:
    found = {"error": str(result)} if isinstance(result, InvalidRequest) else result
    return {"id": row.id, **found}


def tally(row: Row, result: RowResult, source: RowSource, settings: Settings) -> Counter[str]:
    """Marks the answers to review, and returns what the row adds to a run's counts."""
    if settings.thresholds:
        questions = getattr(row.request, "questions", source.questions) or {}
        result["review"] = settings.thresholds.to_review(result, questions)
    return Counter(rows=1, errors="error" in result, review=bool(result.get("review")))


def result_of(row: Row, record: Record) -> RowResult | None:
    if isinstance(row.request, InvalidRequest):
        return row_result(row, row.request)
    found = record.get(row.key)
    return found and {**found, "id": row.id}


def answer_columns(name: str, question: Question, parts: Collection[str]) -> dict[str, type]:
    columns: dict[str, type] = {"answer": str, "probability": Share, "review": bool}
    columns |= {"score": float, "level": str} if isinstance(question, Score) else {}
    columns |= {"fit": str} | {f"p.{label}": Share for label in option_labels(question)}
    return {f"{name}.{part}": kind for part, kind in columns.items() if part.split(".")[0] in parts}


def flatten(result: RowResult) -> dict[str, Any]:
    """Values for the columns that `answer_columns` names; the writer picks those it has."""
    cells: dict[str, Any] = {"id": result["id"]}
    for name, answer in result.get("answers", {}).items():
        label, probability = top_option(answer)
        parts = {
            "answer": label,
            "probability": probability,
            "review": False,
            "score": answer.get("score"),
            "level": answer.get("legend", {}).get(label),
            "fit": answer.get("x_fit"),
            **{f"p.{option}": share for option, share in distribution(answer).items()},
        }
        cells |= {f"{name}.{part}": value for part, value in parts.items()}
    return cells | {f"{name}.review": True for name in result.get("review", ())}
