"""Cases: the rows of any file that `batch` reads, with their labels, checked whole."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..display.notices import say_once
from ..errors import InvalidRequest, MemoryShort
from ..files.columns import id_of
from ..files.opening import open_rows
from ..files.record import key_of
from ..files.rows import FORMATS, LINE_FORMATS, NothingToDecide, Row, RowSource
from ..files.tables.header import column_key
from ..models import NameOrPath
from ..request.document import FIELDS
from ..request.labels import option_index
from ..request.pictures import load_pictures
from ..request.schema import Request, option_names
from .labels import given_labels

BUILT_IN = Path(__file__).with_name("builtin.jsonl")
_SHOWN = 20


@dataclass(frozen=True)
class Case:
    id: str
    place: str
    """Such as "line 3"."""
    row: Row
    labels: dict[str, int]
    """The index of the right option, for the questions that have one."""
    pictures: list[int]
    """Their keys."""

    @property
    def request(self) -> Request:
        return self.row.checked_request()

    @cached_property
    def sha256(self) -> str:
        """Of what the model sees: relabelling a case does not change it."""
        questions = self.request.questions
        asked = [[q.type, q.instructions, q.criteria] for q in questions.values()]
        seen = ascii([self.request.state, list(questions), asked, self.pictures])
        return hashlib.sha256(seen.encode()).hexdigest()

    @cached_property
    def subject(self) -> str:
        """Equal for cases about the same state and pictures."""
        if self.request.state is None and not self.pictures:
            return self.sha256
        return key_of(self.request.state, self.pictures)


class Cases(list[Case]):
    def __init__(self, path: Path, questions_file: Any) -> None:
        self.path, self.questions_file = path, questions_file

    @property
    def files(self) -> list[Path]:
        """What they were read from, which no output may replace."""
        named = isinstance(self.questions_file, str | Path)
        return [self.path, *([Path(self.questions_file)] if named else [])]


def as_cases(cases: Cases | NameOrPath) -> Cases:
    return cases if isinstance(cases, Cases) else read_cases(cases)


def read_cases(path: NameOrPath, label: Mapping[str, str] | None = None, **options: Any) -> Cases:
    """`label` maps a question's id to its column. `options` are the flags of `d1gguf batch`."""
    cases, label = Cases(Path(path), options.get("questions")), label or {}
    if cases.path.suffix[1:].lower() not in FORMATS and not options.get("input_format"):
        options["input_format"] = "jsonl"
    with open_rows(cases.path, label_columns=list(label.values()), **options) as source:
        if source.questions and (unknown := label.keys() - source.question_ids):
            known = ", ".join(source.question_ids)
            raise InvalidRequest(f"--label names {min(unknown)!r}; the questions are: {known}")
        reader = _Reader(source, label)
        cases.extend(filter(None, map(reader.case, source.rows())))
    reader.report(cases.path)
    if not cases:
        raise InvalidRequest(f"{path} has no cases")
    return cases


class _Reader:
    """Gathers every problem, so that the user can mend them all at once."""

    def __init__(self, source: RowSource, label: Mapping[str, str]) -> None:
        self._source, self._label = source, label
        self._unit = "line" if source.format in (*LINE_FORMATS, "csv", "tsv") else "row"
        used = [source.id_key, *source.state_columns, *source.image_columns]
        self._taken = {*map(column_key, used), *(FIELDS if "json" in source.format else ())}
        self._places: dict[str, str] = {}
        self._problems: list[str] = []
        self._blank: list[int] = []
        self._unknown: dict[tuple[str, str, str], list[int]] = {}

    def case(self, row: Row) -> Case | None:
        place = f"{self._unit} {row.number}"
        if isinstance(row.request, NothingToDecide):
            self._blank.append(row.number)
        elif not (isinstance(row.original, str) and row.original.lstrip().startswith("#")):
            try:
                labels = self._labels(row)
                pictures = [picture.key for picture in load_pictures(row.checked_request().images)]
                return Case(self._id(row, place), place, row, labels, pictures)
            except MemoryShort:
                raise
            except InvalidRequest as error:
                self._problems.append(f"{place}: {str(error).removeprefix(place + ': ')}")
        return None

    def _id(self, row: Row, place: str) -> str:
        name = str(id_of(row.cells, self._source.id_key, row.number) if row.cells else row.id)
        first = self._places.setdefault(name, place)
        if first != place and "json" in self._source.format:
            raise InvalidRequest(f"the id {name!r} is also on {first}")
        return name if first == place else f"{name} ({place})"  # a sheet may repeat a ticket

    def _labels(self, row: Row) -> dict[str, int]:
        labels = {}
        for name, label in given_labels(row, self._label, self._taken).items():
            question = row.checked_request().questions[name]
            if (index := option_index(question, label)) is not None:
                labels[name] = index
            else:
                options = ", ".join(option_names(question))[:200]
                self._unknown.setdefault((name, str(label)[:80], options), []).append(row.number)
        return labels

    def report(self, path: Path) -> None:
        unknown = sorted(self._unknown.items(), key=lambda item: -len(item[1]))
        problems = [
            f"{name}: the label {label!r} is not one of {options} ({self._listed(numbers)})"
            for (name, label, options), numbers in unknown
        ] + self._problems
        if problems:
            shown = "\n".join(problems[:_SHOWN] + ["..."] * (len(problems) > _SHOWN))
            raise InvalidRequest(f"{path} has {len(problems):,} problem(s):\n{shown}")
        if self._blank:
            say_once(f"Left out, with no text and no picture: {self._listed(self._blank)}")

    def _listed(self, numbers: list[int]) -> str:
        first = ", ".join(map(str, numbers[:8])) + ", ..." * (len(numbers) > 8)
        return f"{len(numbers):,} {self._unit}{'s' * (len(numbers) > 1)}: {first}"
