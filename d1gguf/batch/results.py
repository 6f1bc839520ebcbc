"""A row's result: one JSON line, which tabular output flattens into columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import InvalidRequest
from ..files.record import Record
from ..files.rows import Row
from ..request.reply import distribution, top_option
from ..request.schema import Question, Score, option_labels

if TYPE_CHECKING:
    from ..api import D1

RowResult = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    model: dict[str, Any]
    """Keywords for `D1.load`."""
    min_probability: float | None = None
    ray_address: str | None = None
    ray_workers: int | None = None


def decide_rows(model: "D1", rows: Iterable[Row]) -> Iterator[tuple[str, RowResult]]:
    """Each row's key, and what is recorded under it."""
    for row, result in model.stream(rows, Row.checked_request):
        found = {"error": str(result)} if isinstance(result, InvalidRequest) else result
        yield row.key, {"id": row.id, **found}


def result_of(row: Row, record: Record) -> RowResult | None:
    if isinstance(row.request, InvalidRequest):
        return {"id": row.id, "error": str(row.request)}
    found = record.get(row.key)
    return found and {**found, "id": row.id}


def to_review(result: RowResult, questions: Iterable[str], min_probability: float) -> list[str]:
    """The doubtful answers, or every question of a row that has none."""
    if "error" in result:
        return list(questions)
    return [name for name, a in result["answers"].items() if top_option(a)[1] < min_probability]


def answer_columns(name: str, question: Question, review: bool) -> dict[str, type]:
    columns: dict[str, type] = {"answer": str, "probability": float}
    columns |= {"review": bool} if review else {}
    columns |= {"score": float, "level": str} if isinstance(question, Score) else {}
    columns |= {f"p.{label}": float for label in option_labels(question)}
    return {f"{name}.{part}": kind for part, kind in columns.items()}


def flatten(result: RowResult) -> dict[str, Any]:
    """Values for the columns that `answer_columns` names; the writer picks those it has."""
    cells: dict[str, Any] = {}
    for name, answer in result.get("answers", {}).items():
        label, probability = top_option(answer)
        parts = {
            "answer": label,
            "probability": probability,
            "review": False,
            "score": answer.get("score"),
            "level": answer.get("legend", {}).get(label),
            **{f"p.{option}": share for option, share in distribution(answer).items()},
        }
        cells |= {f"{name}.{part}": value for part, value in parts.items()}
    return cells | {f"{name}.review": True for name in result.get("review", ())}
