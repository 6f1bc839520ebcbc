"""Reference results on disk: a header line, then one line a case, written as they come."""

import gc
import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from .. import models
from ..display.notices import track
from ..errors import InvalidRequest, ModelError, require_extra
from ..files import stored
from ..files import text as reading
from ..request.schema import validated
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
        self, path: Path, cases: Sequence[Case], weights: str | None, dtype: str, remote_code: bool
    ) -> None:
        """Read what `path` holds already. With `weights` None, any weights' record is taken."""
        self.path, self._cases = path, cases
        self.results: list[Result] = []
        digest = hashlib.sha256("".join(case.sha256 for case in cases).encode()).hexdigest()
        wanted = {"cases": digest, "weights": weights, "dtype": dtype, "remote_code": remote_code}
        self.header: dict[str, Any] = {**stored.stamp("reference"), **wanted}
        if not path.exists():
            return
        lines = list(reading.numbered_lines(path))
        with reading.naming(path):
            self.header = reading.parse_json(lines[0][1] if lines else "null")
        stored.check_stamp(self.header, "reference", path)
        for what, value in wanted.items():
            if value is not None and self.header.get(what) != value:
                raise InvalidRequest(
                    f"{path} was recorded with other {what} ({str(self.header.get(what))[:12]}, "
                    f"not {str(value)[:12]}); name another file with --record"
                )
        for number, line in lines[1 : 1 + len(cases)]:
            if line.endswith("\n"):  # else the run was stopped while writing it
                with reading.naming(f"{path} line {number}"):
                    self.results.append(validated(_RESULT, reading.parse_json(line)))

    @property
    def complete(self) -> bool:
        return len(self.results) == len(self._cases)

    def require_torch(self) -> None:
        if not self.complete:
            require_extra("parity", "torch", "torchvision", "transformers")

    def finish(self, checkpoint: ReferenceWeights, device: str) -> None:
        if self.complete:
            return
        from .reference import Reference

        if self.header["weights"] not in (None, checkpoint.sha256()):
            raise InvalidRequest(f"{self.path} is unfinished; name its weights with --reference")
        header = self.header
        reference = Reference(checkpoint.fetch(), header["dtype"], device, header["remote_code"])
        if not self.path.exists():
            header |= {"weights": checkpoint.sha256(), "device": reference.device}
            header |= reference.versions
            stored.write_whole(self.path, json.dumps(header) + "\n")
        stored.drop_torn_line(self.path)
        done = len(self.results)
        with self.path.open("a", encoding="utf-8") as stream:
            for case in track(self._cases[done:], "references", len(self._cases), done):
                self.results.append(reference.answer(case.request))
                print(
                    json.dumps({"id": case.id, **asdict(self.results[-1])}), file=stream, flush=True
                )
        del reference
        gc.collect()  # its modules refer to each other, and the next model needs the room
