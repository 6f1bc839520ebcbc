"""A parity run: each GGUF file and the reference over the same cases."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .. import models
from ..api import D1, Device, Fit, find_files
from ..display.notices import say_once
from ..errors import InvalidRequest
from ..files import stored
from ..files.record import Record
from ..request.schema import wording_key
from . import metrics
from .analysis import Comparison
from .cases import BUILT_IN, Cases, as_cases
from .record import ReferenceRecord
from .references import choose_references
from .report import describe_file, make_report, refuse_foreign_report, write_report
from .results import run_engine
from .verdict import Limits


def run_parity(
    cases: Cases | models.NameOrPath | None,
    out: models.NameOrPath,
    model: models.NameOrPath | Sequence[models.NameOrPath] = models.DEFAULT_MODEL,
    *,
    mmproj: models.NameOrPath | None = None,
    device: Device = "auto",
    threads: int | None = None,
    kernel: str = "auto",
    fit: models.NameOrPath | None = None,
    reference: models.NameOrPath | None = None,
    record: models.NameOrPath | None = None,
    float32: bool = False,
    noise_floor: bool = False,
    trust_remote_code: bool = False,
    max_drift: float | None = None,
    min_agreement: float | None = None,
) -> dict[str, Any]:
    """Write report.html, report.md and report.json into `out`, and return the last one's data."""
    limits, folder = Limits(max_drift, min_agreement), Path(out)
    loaded = as_cases(cases or BUILT_IN)
    refuse_foreign_report(folder)
    names = [model] if isinstance(model, str) or not isinstance(model, Sequence) else list(model)
    files = [find_files(name, mmproj, device) for name in names]
    if fit:
        loaded = _unseen_by(Fit.read(fit, files[0].model, rotations=1), loaded)
    settings: dict[str, Any] = {"device": device, "threads": threads, "kernel": kernel}
    references, vouched = choose_references(
        reference, files, {**settings, "mmproj": mmproj}, float32, noise_floor, trust_remote_code
    )
    dtype = references[0].dtype
    main = Path(record or folder / f"reference-{dtype}.jsonl")
    stem = main.stem.removesuffix(f"-{dtype}")
    paths = [main, *(main.with_name(f"{stem}-{other.dtype}.jsonl") for other in references[1:])]
    with ExitStack() as stack:
        stack.enter_context(stored.locked(folder / "report.json"))
        # A record that the user names stands for its own weights, unless we know which are right.
        records = [
            ReferenceRecord(stack.enter_context(Record(place)), loaded, own, vouched or not record)
            for own, place in zip(references, paths, strict=True)
        ]
        for item in records:
            item.require_installed()
        runs = []
        for name in names:  # before the slow reference, so that a case past a limit fails early
            with D1.load(name, mmproj=mmproj, fit=fit, **settings) as engine:
                runs.append((describe_file(engine), run_engine(engine, loaded)))
        for item in records:
            item.finish()
        expected = records[0].results
        source = loaded.path.name if cases else "the built-in set"
        report = make_report(source, loaded, records[0].header, expected, runs, limits)
        if noise_floor:
            report["noise_floor"] = metrics.drift(
                Comparison(loaded, expected, records[1].results).pairs
            )
        write_report(report, loaded, folder)
    return report


def _unseen_by(fit: Fit, cases: Cases) -> Cases:
    """The cases that made a fit cannot test it."""
    unseen = Cases(cases.path, cases.questions_file)
    for case in cases:
        wordings = map(wording_key, case.request.questions.values())
        if not any(fit.has_seen(wording, case.subject) for wording in wordings):
            unseen.append(case)
    if not unseen:
        raise InvalidRequest(f"every case in {cases.path} made this fit; test it on others")
    if seen := len(cases) - len(unseen):
        say_once(f"{seen:,} cases made the fit, so they cannot test it and are left out.")
    return unseen
