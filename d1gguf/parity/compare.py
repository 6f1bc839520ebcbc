"""A parity run: each GGUF file and the PyTorch reference over the same cases."""

import json
import platform
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from statistics import median
from typing import Any

import gguf

from .. import __version__, models
from ..api import D1, Device
from ..errors import InvalidRequest
from ..files import stored
from ..files.record import Record
from .analysis import analyse, noise_floor_of
from .cases import BUILT_IN, read_cases
from .record import ReferenceRecord, ReferenceWeights
from .render import write_report
from .results import run_engine
from .verdict import judge

_DEMO_CHECKPOINT = ReferenceWeights(models.DEMO_FOLDER / "checkpoint")


def run_parity(
    cases: models.NameOrPath | None,
    out: models.NameOrPath,
    model: models.NameOrPath | Sequence[models.NameOrPath] = models.DEFAULT_MODEL,
    *,
    mmproj: models.NameOrPath | None = None,
    device: Device = "auto",
    threads: int | None = None,
    kernel: str = "auto",
    reference: models.NameOrPath | None = None,
    record: models.NameOrPath | None = None,
    float32: bool = False,
    noise_floor: bool = False,
    trust_remote_code: bool = False,
    max_drift: float | None = None,
    min_agreement: float | None = None,
) -> dict[str, Any]:
    """Write report.html, report.md and report.json into `out`, and return the last one's data."""
    path, folder = Path(cases or BUILT_IN), Path(out)
    loaded = read_cases(path)
    _refuse_foreign_report(folder)
    names = [model] if isinstance(model, str) or not isinstance(model, Sequence) else list(model)
    checkpoint, vouched = _choose_checkpoint(names, mmproj, reference)
    dtype, other_dtype = ("float32", "bfloat16") if float32 else ("bfloat16", "float32")
    main_path = Path(record or folder / f"reference-{dtype}.jsonl")
    paths = {dtype: main_path}
    if noise_floor:
        paths[other_dtype] = main_path.with_name(
            f"{main_path.stem.removesuffix('-' + dtype)}-{other_dtype}.jsonl"
        )
    # A record that the user names stands for its own weights, unless we know which are right.
    weights = checkpoint.sha256() if vouched or not record else None
    with ExitStack() as stack:
        stack.enter_context(stored.locked(folder / "report.json"))
        records = [
            ReferenceRecord(
                stack.enter_context(Record(p)), loaded, weights, kind, trust_remote_code
            )
            for kind, p in paths.items()
        ]
        for item in records:
            item.require_torch()
        runs = []
        for name in names:  # before the slow reference, so that a case past a limit fails early
            with D1.load(
                name, mmproj=mmproj, device=device, threads=threads, kernel=kernel
            ) as engine:
                runs.append((_describe(engine), run_engine(engine, loaded)))
        for item in records:
            item.finish(checkpoint, device)
    expected = records[0].results
    seconds = median(result.seconds for result in expected)
    report = {
        **stored.stamp("report"),
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "versions": {"d1gguf": __version__, "python": platform.python_version()},
        "system": f"{platform.system()} {platform.machine()}",
        "cases": {"file": path.name if cases else "the built-in set", "count": len(loaded)},
        "reference": {**records[0].header, "median_seconds": seconds},
        "noise_floor": noise_floor_of(loaded, expected, records[1].results)
        if noise_floor
        else None,
        "files": [{**facts, **analyse(loaded, expected, results)} for facts, results in runs],
    }
    _number_namesakes(report["files"])
    report |= judge(report["files"], max_drift, min_agreement)
    stored.write_whole(folder / "report.json", json.dumps(report, indent=2) + "\n")
    write_report(report, folder)
    return report


def _refuse_foreign_report(folder: Path) -> None:
    """An earlier parity report is replaced, but no other file that shares its names."""
    for suffix in ("json", "md", "html"):
        path = folder / f"report.{suffix}"
        if path.exists() and b"d1gguf" not in path.read_bytes()[:200]:
            raise InvalidRequest(f"{path} exists and is not a parity report; choose another --out")


def _choose_checkpoint(
    names: Sequence[models.NameOrPath],
    mmproj: models.NameOrPath | None,
    folder: models.NameOrPath | None,
) -> tuple[ReferenceWeights, bool]:
    """The reference weights, and whether they are known to be the files' origin."""
    if folder:
        return ReferenceWeights(Path(folder)), True
    files = [models.resolve(name, mmproj) for name in names]
    official = any(models.is_official(item.model) for item in files)
    if any(item.name == models.DEMO for item in files):
        if official:
            raise InvalidRequest("the demo and d1-3B have different references; run them apart")
        return _DEMO_CHECKPOINT, True
    return ReferenceWeights(), official


def _describe(model: D1) -> dict[str, Any]:
    files = model.files
    tensors = gguf.GGUFReader(files.model).tensors
    return {
        "name": files.name,
        "file": files.model.name,
        "bytes": files.model.stat().st_size,
        "sha256": models.sha256_of(files.model),
        "projector_sha256": files.projector_sha256(),
        "tensor_types": dict(Counter(tensor.tensor_type.name for tensor in tensors)),
        "runtime": asdict(model.runtime),
    }


def _number_namesakes(files: Any) -> None:
    counts = Counter(file["name"] for file in files)
    for number, file in enumerate(files, 1):
        if counts[file["name"]] > 1:
            file["name"] += f" ({number})"
