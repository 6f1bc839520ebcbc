"""Reference results on disk: a header line, then one line a case, written as they come."""

import gc
import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from ..display.notices import track
from ..errors import D1Error, InvalidRequest, ModelError, naming
from ..files import stored
from ..files.record import Line, Record
from ..request.schema import option_labels
from ..request.values import validated
from .cases import Case
from .references import Reference
from .results import Result

_RESULT = TypeAdapter(Result)


class ReferenceRecord:
    def __init__(
        self, record: Record, cases: Sequence[Case], reference: Reference, vouched: bool = True
    ) -> None:
        """Read what the record holds already. Unless `vouched`, any weights' record is taken."""
        self._record, self._cases, self._reference = record, cases, reference
        self._results: dict[str, Result] = {}
        digest = hashlib.sha256("".join(case.sha256 for case in cases).encode()).hexdigest()
        wanted = {
            "cases": digest,
            "weights": reference.sha256() if vouched else None,
            "dtype": reference.dtype,
            "remote_code": reference.remote_code,
        }
        self.header: dict[str, Any] = {**stored.stamp("reference"), **wanted}
        if not record.path.exists():
            return
        self.header, *unsealed = [*record.keyless_lines()] or [{}]
        stored.check_stamp(self.header, "reference", record.path)
        for what, value in wanted.items():
            if value is not None and self.header.get(what) != value:
                raise InvalidRequest(
                    f"{record.path} was recorded with other {what} "
                    f"({str(self.header.get(what))[:12]}, not {str(value)[:12]}); "
                    "name another file with --record"
                )
        older = _version_1_lines(unsealed, cases) if self.header["version"] == 1 else {}
        for case in cases:
            if result := checked_result(record.get(case.sha256) or older.get(case.id), case):
                self._results[case.sha256] = result

    @property
    def results(self) -> list[Result]:
        return [self._results[case.sha256] for case in self._cases]

    def _missing(self) -> list[Case]:
        return [*{c.sha256: c for c in self._cases if c.sha256 not in self._results}.values()]

    def require_installed(self) -> None:
        if missing := self._missing():
            try:
                self._reference.require_installed()
            except D1Error as error:
                lack = f"{self._record.path} has no sound result for {len(missing):,} case(s)"
                raise D1Error(f"{lack}, and {error}") from None

    def finish(self) -> None:
        if missing := self._missing():
            self._record_results(missing)
            gc.collect()  # PyTorch's modules refer to each other, and the next model needs the room

    def _record_results(self, missing: list[Case]) -> None:
        path, weights = self._record.path, self._reference.sha256()
        if self.header["weights"] not in (None, weights):
            raise InvalidRequest(f"{path} is unfinished; name its weights with --reference")
        with self._reference.opened() as (answer, facts):
            if not path.exists():
                self.header |= {"weights": weights, **facts}
                stored.write_whole(path, json.dumps(self.header) + "\n")
            for case in track(missing, "references"):
                with naming(f"the case on {case.place}"):
                    line = {"id": case.id, **asdict(answer(case.request))}
                if not (result := checked_result(line, case)):
                    raise ModelError(f"the reference gave no probabilities for {case.place}")
                self._results[case.sha256] = result
                self._record.add(case.sha256, line)


def _version_1_lines(lines: list[Line], cases: Sequence[Case]) -> dict[str, Line]:
    """By case id. If cases have been renamed since, only the lines' order is left to go by."""
    by_id = {str(line.get("id")): line for line in lines}
    ids = [case.id for case in cases]
    if len(lines) == len(ids) and not by_id.keys() <= set(ids):
        return dict(zip(ids, lines, strict=True))
    return by_id


def checked_result(line: Line | None, case: Case) -> Result | None:
    """The line's result, if it has a distribution for each of the case's questions."""
    try:
        result = validated(_RESULT, line)
    except InvalidRequest:
        return None
    for name, question in case.request.questions.items():
        shares = result.probabilities.get(name, [])
        whole = len(shares) == len(option_labels(question)) and name in result.tokens
        if not (whole and min(shares) >= 0 and abs(sum(shares) - 1) < 0.02):
            return None
    return result if math.isfinite(result.seconds) else None
