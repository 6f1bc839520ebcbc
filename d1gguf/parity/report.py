"""A parity report's data, and its files: report.json, report.md and report.html."""

import json
import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from statistics import median
from typing import Any

from .. import __version__, models
from ..api import D1, read_contents
from ..display.blocks import Block, markdown
from ..display.page import html_page
from ..errors import InvalidRequest
from ..files import stored
from ..request.pictures import load_pictures
from .analysis import Comparison, picture_file
from .cases import Case
from .results import Result
from .sections import Report, details, summary
from .verdict import Limits, judge

Run = tuple[dict[str, Any], Sequence[Result]]
"""What `describe_file` says of a file, and its results."""


def refuse_foreign_report(folder: Path, kind: str = "parity") -> None:
    """An earlier report of ours is replaced, but no other file that shares its names."""
    for suffix in ("json", "md", "html"):
        path = folder / f"report.{suffix}"
        marks = (
            f"d1gguf {kind} report",
            '"d1gguf-report"' if kind == "parity" else f'"d1gguf-{kind}"',
        )
        if path.exists() and not any(mark.encode() in path.read_bytes()[:200] for mark in marks):
            raise InvalidRequest(f"{path} exists and is no {kind} report; choose another --out")


def describe_file(model: D1) -> dict[str, Any]:
    files, contents = model.files, read_contents(model.files.model)
    return {
        "name": files.name + " with its fit" * bool(model.fit),
        "file": files.model.name,
        "demo": contents.title == models.DEMO_TITLE,
        "bytes": files.model.stat().st_size,
        "sha256": models.sha256_of(files.model),
        "projector_sha256": files.projector_sha256(),
        "tensor_types": dict(Counter(tensor.kind for tensor in contents.tensors)),
        "runtime": asdict(model.runtime),
    }


def make_report(
    source: str,
    cases: Sequence[Case],
    reference: dict[str, Any],
    expected: Sequence[Result],
    runs: Sequence[Run],
    limits: Limits,
) -> Report:
    namesakes = Counter(facts["name"] for facts, _ in runs)
    files = []
    for number, (facts, results) in enumerate(runs, 1):
        comparison = Comparison(cases, expected, results)
        name = facts["name"] + f" ({number})" * (namesakes[facts["name"]] > 1)
        files.append(({**facts, "name": name, **comparison.figures()}, comparison))
    distinct = len({case.subject for case in cases})
    return {
        **stored.stamp("report"),
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "versions": {"d1gguf": __version__, "python": platform.python_version()},
        "system": f"{platform.system()} {platform.machine()}",
        "cases": {"file": source, "count": len(cases), "distinct": distinct},
        "reference": {**reference, "median_seconds": median(r.seconds for r in expected)},
        "noise_floor": None,
        **judge(files, limits),
    }


def write_report(report: Report, cases: Sequence[Case], folder: Path) -> None:
    shown = {item["id"] for file in report["files"] for item in file["changed"] + file["worst"]}
    pictures = {
        picture_file(picture.key): picture.thumbnail()
        for case in cases
        if case.id in shown
        for picture in load_pictures(case.request.images)
    }
    for name, jpeg in pictures.items():
        with stored.replacing(folder / name) as draft:
            draft.write_bytes(jpeg)
    write_pages(report, summary(report) + details(report, pictures), folder)


def write_pages(report: Report, blocks: Sequence[Block], folder: Path) -> None:
    stored.write_whole(folder / "report.json", json.dumps(report, indent=2) + "\n")
    stored.write_whole(folder / "report.md", markdown(blocks))
    stored.write_whole(folder / "report.html", html_page(blocks))
