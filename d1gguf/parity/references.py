"""What files are compared with: a checkpoint in PyTorch, or an unquantized GGUF file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .. import models
from ..api import D1, find_files, read_contents
from ..errors import InvalidRequest, require_extra
from ..request.schema import Request
from .results import Result, engine_result

Opened = tuple[Callable[[Request], Result], dict[str, str]]
"""A function that answers, and the facts to record about what it runs on."""


@dataclass(frozen=True)
class TorchReference:
    folder: Path | None
    """None for the locked snapshot."""
    dtype: str
    remote_code: bool
    device: str

    def sha256(self) -> str:
        if self.folder is None:
            return models.locked_files("pytorch")["model.safetensors"].sha256
        return models.checkpoint_sha256(self.folder)

    def require_installed(self) -> None:
        require_extra("parity", "torch", "torchvision", "transformers")

    @contextmanager
    def opened(self) -> Iterator[Opened]:
        from .pytorch import PyTorchModel

        paths = map(models.fetch, models.locked_files("pytorch").values())
        folder = self.folder or [path.parent for path in paths][-1]
        model = PyTorchModel(folder, self.dtype, self.device, self.remote_code)
        yield model.answer, {"device": model.device, **model.versions}


@dataclass(frozen=True)
class GgufReference:
    model: Path
    settings: dict[str, Any]
    """For `D1.load`."""
    dtype = "gguf"
    remote_code = False

    def __post_init__(self) -> None:
        kinds = {tensor.kind for tensor in read_contents(self.model).tensors}
        if quantized := sorted(kinds - {"F32", "F16", "BF16"}):
            raise InvalidRequest(
                f"{self.model} has {quantized[0]} tensors; give a BF16, F16 or F32 file"
            )

    def sha256(self) -> str:
        return models.sha256_of(self.model)

    def require_installed(self) -> None:
        """It needs nothing more."""

    @contextmanager
    def opened(self) -> Iterator[Opened]:
        with D1.load(self.model, **self.settings) as model:
            facts = {"device": str(model.runtime), "file": self.model.name}
            yield partial(engine_result, model), facts


Reference = TorchReference | GgufReference


def choose_references(
    named: models.NameOrPath | None,
    files: Sequence[models.ModelFiles],
    settings: dict[str, Any],
    float32: bool = False,
    noise_floor: bool = False,
    remote_code: bool = False,
) -> tuple[Sequence[Reference], bool]:
    """The reference, then any for the noise floor; and whether the files are known to be its."""
    if named and not Path(named).is_dir():
        if float32 or noise_floor or remote_code:
            raise InvalidRequest("--float32, --noise-floor and --trust-remote-code are for PyTorch")
        own = find_files(named, settings["mmproj"], settings["device"])
        projector = own.local_projector or files[0].local_projector or settings["mmproj"]
        return [GgufReference(own.model, {**settings, "mmproj": projector})], True
    folder, vouched = (Path(named), True) if named else _origin_of(files)
    dtypes = ["float32", "bfloat16"] if float32 else ["bfloat16", "float32"]
    references = [TorchReference(folder, d, remote_code, settings["device"]) for d in dtypes]
    return references[: 1 + noise_floor], vouched


def _origin_of(files: Sequence[models.ModelFiles]) -> tuple[Path | None, bool]:
    """The reference checkpoint, and whether the files are known to come from it."""
    official = any(models.official_name(item.model) for item in files)
    if any(item.is_demo for item in files):
        if official:
            raise InvalidRequest("the demo and d1-3B have different references; run them apart")
        return models.DEMO_FOLDER / "checkpoint", True
    return None, official
