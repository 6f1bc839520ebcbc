"""A Hugging Face checkpoint folder: its settings and its tensors, read without PyTorch."""

import json
import math
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ModelError
from ..files.text import read_document

_ELEMENTS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MOST_HEADER_BYTES = 100 << 20  # safetensors' own limit
_MERGE = (
    "import sys, peft, transformers as t; base, adapter, out = sys.argv[1:]; "
    "model = t.Lfm2VlForConditionalGeneration.from_pretrained(base); "
    "peft.PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(out); "
    "t.Lfm2VlProcessor.from_pretrained(base).save_pretrained(out)"
)


@dataclass(frozen=True)
class Weight:
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def floats(self) -> NDArray[np.float32]:
        values = np.fromfile(
            self.path, _ELEMENTS[self.dtype], math.prod(self.shape), offset=self.offset
        )
        if self.dtype == "BF16":
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(self.shape)


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        if (path / "adapter_config.json").exists():
            self._refuse_adapter(
                self.document("adapter_config.json").get("base_model_name_or_path")
            )
        self.config = self.document("config.json")
        if (kind := self.config.get("model_type")) != "lfm2_vl":
            raise ModelError(f"{path} holds a model of type {kind!r}, and d1-3B's is 'lfm2_vl'")
        self.weights = {
            n: w for file in sorted(path.glob("*.safetensors")) for n, w in _index(file).items()
        }
        if not self.weights:
            raise ModelError(f"{path} is not a folder with .safetensors weights")
        if any("lora_" in name for name in self.weights):
            raise ModelError(f"{path} has LoRA weights; save what merge_and_unload() returns")

    def document(self, *names: str) -> dict[str, Any]:
        """The first of these files that it has."""
        for path in (self.path / name for name in names):
            if path.exists() and isinstance(found := read_document(path), dict):
                return found
        raise ModelError(f"{self.path} has no {names[0]}; copy it from the model that was tuned")

    def _refuse_adapter(self, base: Any) -> None:
        merged = os.fspath(self.path.absolute()) + "-merged"
        arguments = [_MERGE, str(base or "LiquidAI/d1-3B"), str(self.path), merged]
        raise ModelError(
            f"{self.path} is a LoRA adapter. With the `parity` extra and peft installed, merge it "
            f"and quantize the result:\n  python -c {shlex.join(arguments)}"
        )


def _index(path: Path) -> dict[str, Weight]:
    """A safetensors file is the length of a JSON header, that header, and the data."""
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = stream.read(min(length, _MOST_HEADER_BYTES))
    weights, size = {}, path.stat().st_size
    try:
        for name, entry in json.loads(header).items():
            if name == "__metadata__":
                continue
            if entry["dtype"] not in _ELEMENTS:
                raise ModelError(f"{path} has {entry['dtype']} weights; give BF16, F16 or F32")
            start, end = (8 + length + offset for offset in entry["data_offsets"])
            if end > size:
                raise ModelError(f"{path} is cut off: {size:,} of at least {end:,} bytes")
            weights[name] = Weight(path, start, entry["dtype"], tuple(entry["shape"]))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ModelError(f"{path} is not a readable safetensors file") from None
    return weights
