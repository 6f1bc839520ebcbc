"""A row's result: one JSON line, which tabular output flattens into columns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import InvalidRequest
from ..files.rows import Row
from ..request.reply import distribution, top_option
from ..request.schema import Question, Score, option_labels

if TYPE_CHECKING:
    from ..api import D1

RowResult = dict[str, Any]
ERROR_COLUMN = "d1.error"


@dataclass(frozen=True)
class Settings:
    model: dict[str, Any]
    """Keywords for `D1.load`."""
    min_probability: float | None = None
    ray_address: str | None = None
    ray_workers: int | None = None


def decide_rows(model: "D1", rows: Iterable[Row], settings: Settings) -> Iterator[RowResult]:
    min_probability = settings.min_probability
    for row, result in model.stream(rows, Row.checked_request):
        if isinstance(result, InvalidRequest):
            yield {"id": row.id, "error": str(result)}
            continue
        record = {"id": row.id, **result}
        if min_probability is not None:
            answers = result["answers"].items()
            record["review"] = [name for name, a in answers if top_option(a)[1] < min_probability]
        yield record


def answer_columns(name: str, question: Question, review: bool) -> dict[str, type]:
    columns: dict[str, type] = {"answer": str, "probability": float}
    columns |= {"review": bool} if review else {}
    columns |= {"score": float, "level": str} if isinstance(question, Score) else {}
    columns |= {f"p.{label}": float for label in option_labels(question)}
    return {f"{name}.{part}": kind for part, kind in columns.items()}


def flatten(record: Mapping[str, Any]) -> dict[str, Any]:
    """Values for the columns that `answer_columns` names; the writer picks those it has."""
    cells: dict[str, Any] = {}
    for name, answer in record.get("answers", {}).items():
        label, probability = top_option(answer)
        parts = {
            "answer": label,
            "probability": probability,
            "review": name in record.get("review", ()),
            "score": answer.get("score"),
            "level": answer.get("legend", {}).get(label),
            **{f"p.{option}": share for option, share in distribution(answer).items()},
        }
        cells |= {f"{name}.{part}": value for part, value in parts.items()}
    return cells
