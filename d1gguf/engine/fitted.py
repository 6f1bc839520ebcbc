"""What calibration and fit files share: each is good for one model only."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import TypeAdapter
from typing_extensions import Self

from ..errors import InvalidRequest, ModelError, naming
from ..files import stored
from ..files.text import read_document
from ..models import sha256_of
from ..request.values import validated


@dataclass(frozen=True)
class FittedFile:
    FORMAT: ClassVar[str]
    model: str
    model_sha256: str
    rotations: int

    def write(self, path: Path) -> None:
        fields = TypeAdapter(type(self)).dump_python(self, mode="json")
        stored.write_whole(path, json.dumps(stored.stamp(self.FORMAT) | fields, indent=2) + "\n")

    @classmethod
    def read(cls, source: Any, model: Path, rotations: int) -> Self:
        """What a file holds, if it was fitted to this model and number of rotations."""
        try:
            path = Path(source)
        except TypeError:
            raise InvalidRequest(f"a {cls.FORMAT} is a file's path, not {type(source)}") from None
        document = read_document(path)
        stored.check_stamp(document, cls.FORMAT, path)
        with naming(path):
            found = validated(TypeAdapter(cls), document)
        if found.model_sha256 != sha256_of(model):
            raise ModelError(
                f"{path} was fitted to another model ({found.model}, sha256 "
                f"{found.model_sha256[:12]}), not to {model.name}"
            )
        if found.rotations != rotations:
            raise ModelError(f"{path} was fitted with --rotations {found.rotations}")
        return found
