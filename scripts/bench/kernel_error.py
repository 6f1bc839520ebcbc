"""The error of the demo's option logits against float32, with each kernel and weight type.

Run: python -m scripts.bench.kernel_error [CASES]
"""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from d1gguf import D1
from d1gguf.api import quantize_file
from d1gguf.kernels.loader import runnable_targets
from d1gguf.request.document import read_request

from ..demo.cases import generated
from ..demo.export import DEMO, convert

MIXES = ("Q4_K_S", "Q5_K_S", "Q6_K", "Q8_0", "BF16")


def option_logits(path: Path, projector: Path, kernel: str, cases: Iterable[Any]) -> np.ndarray:
    """Less each question's mean, which no probability depends on."""
    with D1.load(path, mmproj=projector, kernel=kernel, device="cpu", cache_bytes=0) as model:
        outcomes = model.submit([model.prepare(read_request(case)) for case in cases]).result()
    rows = (np.array(row) for outcome in outcomes for row in outcome.scores)
    return np.concatenate([row - row.mean() for row in rows])


def main(count: str = "1000") -> None:
    cases = list(generated(int(count)))
    kernels = ["llama.cpp", *(target.name for target in runnable_targets())]
    with tempfile.TemporaryDirectory() as folder:
        exact, exact_projector, mixed = (Path(folder, f"{n}.gguf") for n in ("a", "mmproj", "b"))
        convert(DEMO / "checkpoint", exact, exact_projector, "f32")
        expected = option_logits(exact, exact_projector, "llama.cpp", cases)
        for mix in MIXES:
            quantize_file(exact, mixed, mix)
            found = (
                option_logits(mixed, DEMO / "mmproj-demo-BF16.gguf", k, cases) for k in kernels
            )
            errors = [np.sqrt(np.mean((logits - expected) ** 2)) for logits in found]
            print(
                mix,
                *(
                    f"{k} {e:.4f} ({e / errors[0]:.2f})"
                    for k, e in zip(kernels, errors, strict=True)
                ),
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
