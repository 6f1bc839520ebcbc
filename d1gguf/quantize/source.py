"""What is quantized: an official or unquantized GGUF file, or a checkpoint folder."""

import hashlib
import math
from pathlib import Path

from .. import models
from ..api import read_contents
from ..display.notices import say_once
from ..errors import InvalidRequest
from .checkpoint import CheckpointFolder
from .convert import convert_model, convert_projector


class GgufSource:
    def __init__(self, source: models.NameOrPath, mmproj: models.NameOrPath | None) -> None:
        files = models.resolve(source, mmproj)
        self._files = files.model, files.projector()
        self.name = files.name.removesuffix("-BF16").removesuffix("-F16").removesuffix("-F32")
        self.sha256 = f"{models.sha256_of(files.model)} {files.projector_sha256()}"
        tensors = read_contents(files.model).tensors
        self.weights = sum(tensor.size // (4 if tensor.kind == "F32" else 2) for tensor in tensors)
        self.bytes_to_write = self._files[1].stat().st_size if self._files[1] else 0

    def unquantized(self, work: Path) -> tuple[Path, Path | None]:
        return self._files


class FolderSource:
    def __init__(self, path: Path) -> None:
        self._checkpoint, self.name = CheckpointFolder(path), path.resolve().name
        weights = models.checkpoint_sha256(path)
        is_demo = weights == models.checkpoint_sha256(models.DEMO_FOLDER / "checkpoint")
        self._title = models.DEMO_TITLE if is_demo else self.name
        settings = b"".join(file.read_bytes() for file in sorted(path.glob("*.json")))
        self.sha256 = f"{weights} {hashlib.sha256(settings).hexdigest()}"
        sizes = {name: math.prod(w.shape) for name, w in self._checkpoint.weights.items()}
        self.weights = sum(size for name, size in sizes.items() if ".language_model." in name)
        self.bytes_to_write = 2 * sum(sizes.values())

    def unquantized(self, work: Path) -> tuple[Path, Path | None]:
        paths = work / f"{self.name}-BF16.gguf", work / f"mmproj-{self.name}-BF16.gguf"
        for convert, path in zip((convert_model, convert_projector), paths, strict=True):
            if not path.exists():
                say_once(f"Converting to {path.name}")
                convert(self._checkpoint, path, self._title)
        return paths


def open_source(
    source: models.NameOrPath, mmproj: models.NameOrPath | None
) -> GgufSource | FolderSource:
    if not Path(source).is_dir():
        return GgufSource(source, mmproj)
    if mmproj:
        raise InvalidRequest("a checkpoint holds its own projector, so leave out --mmproj")
    return FolderSource(Path(source))
