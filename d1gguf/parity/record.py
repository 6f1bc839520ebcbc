"""Reference results on disk: a header line, then one line a case, written as they come."""

import gc
import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from .. import models
from ..display.notices import track
from ..errors import D1Error, InvalidRequest, ModelError, require_extra
from ..files import stored
from ..files.record import Line, Record
from ..request.schema import option_labels
from ..request.values import validated
from .cases import Case
from .results import Result

_RESULT = TypeAdapter(Result)


@dataclass(frozen=True)
class ReferenceWeights:
    """Where reference weights come from: a folder, or with None the locked snapshot."""

    folder: Path | None = None

    def sha256(self) -> str:
        if self.folder is None:
            return models.locked_files("pytorch")["model.safetensors"].sha256
        hashes = [models.sha256_of(path) for path in sorted(self.folder.glob("*.safetensors"))]
        if not hashes:
            raise ModelError(f"{self.folder} is not a folder with .safetensors weights")
        return hashlib.sha256("".join(hashes).encode()).hexdigest() if hashes[1:] else hashes[0]

    def fetch(self) -> Path:
        paths = map(models.fetch, models.locked_files("pytorch").values())
        return self.folder or [path.parent for path in paths][-1]


class ReferenceRecord:
    def __init__(
        self,
        record: Record,
        cases: Sequence[Case],
        weights: str | None,
        dtype: str,
        remote_code: bool,
    ) -> None:
        """Read what the record holds already. With `weights` None, any weights' record is taken."""
        self._record, self._cases = record, cases
        self._results: dict[str, Result] = {}
        digest = hashlib.sha256("".join(case.sha256 for case in cases).encode()).hexdigest()
        wanted = {"cases": digest, "weights": weights, "dtype": dtype, "remote_code": remote_code}
        self.header: dict[str, Any] = {**stored.stamp("reference"), **wanted}
        if not record.path.exists():
            return
        self.header, *unsealed = [*record.unsealed()] or [{}]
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
            if result := _checked(record.get(case.sha256) or older.get(case.id), case):
                self._results[case.sha256] = result

    @property
    def results(self) -> list[Result]:
        return [self._results[case.sha256] for case in self._cases]

    def _missing(self) -> list[Case]:
        return [*{c.sha256: c for c in self._cases if c.sha256 not in self._results}.values()]

    def require_torch(self) -> None:
        if missing := self._missing():
            try:
                require_extra("parity", "torch", "torchvision", "transformers")
            except D1Error as error:
                lack = f"{self._record.path} has no sound result for {len(missing):,} case(s)"
                raise D1Error(f"{lack}, and {error}") from None

    def finish(self, weights: ReferenceWeights, device: str) -> None:
        if not (missing := self._missing()):
            return
        from .reference import Reference

        header, path = self.header, self._record.path
        if header["weights"] not in (None, weights.sha256()):
            raise InvalidRequest(f"{path} is unfinished; name its weights with --reference")
        reference = Reference(weights.fetch(), header["dtype"], device, header["remote_code"])
        if not path.exists():
            header |= {"weights": weights.sha256(), "device": reference.device}
            header |= reference.versions
            stored.write_whole(path, json.dumps(header) + "\n")
        for case in track(missing, "references"):
            line = {"id": case.id, **asdict(reference.answer(case.request))}
            if not (result := _checked(line, case)):
                raise ModelError(f"the reference gave no probabilities for line {case.line}")
            self._results[case.sha256] = result
            self._record.add(case.sha256, line)
        del reference
        gc.collect()  # its modules refer to each other, and the next model needs the room


def _version_1_lines(lines: list[Line], cases: Sequence[Case]) -> dict[str, Line]:
    """By case id. If cases have been renamed since, only the lines' order is left to go by."""
    by_id = {str(line.get("id")): line for line in lines}
    ids = [case.id for case in cases]
    if len(lines) == len(ids) and not by_id.keys() <= set(ids):
        return dict(zip(ids, lines, strict=True))
    return by_id


def _checked(line: Line | None, case: Case) -> Result | None:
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
