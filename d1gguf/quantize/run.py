"""A whole run: search on some cases, judge the choice on the others, and leave its file."""

import filecmp
import glob
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import __version__, models
from ..api import Device
from ..errors import InvalidRequest
from ..files import stored
from ..files.record import Record, key_of
from ..parity import metrics
from ..parity.analysis import Comparison
from ..parity.cases import Case, Cases, as_cases
from ..parity.record import ReferenceRecord
from ..parity.references import GgufReference
from ..parity.report import make_report, refuse_foreign_report, write_report
from ..parity.results import Result
from ..parity.verdict import Limits, assess
from . import estimate, recipes
from .recipes import Recipe
from .source import open_source
from .workshop import Workshop

WORK_FOLDER = "d1gguf-work"
MOST_SEARCH_CASES = 1000


def run_quantize(
    source: models.NameOrPath,
    cases: Cases | models.NameOrPath,
    out: models.NameOrPath,
    *,
    mmproj: models.NameOrPath | None = None,
    max_drift: float | None = None,
    min_agreement: float | None = None,
    max_size: int | None = None,
    overwrite: bool = False,
    device: Device = "auto",
    threads: int | None = None,
    kernel: str = "auto",
) -> dict[str, Any]:
    """Write the chosen file, its projector and a parity report into `out`; return the report.

    Its `passed` says whether a file was left, and `output` and `projector` name the files.
    """
    given, folder = Limits(max_drift, min_agreement), Path(out)
    limits = given if max_size else given.with_defaults()
    search, final = _split(loaded := as_cases(cases))
    if limits and (held_out := _distinct(final)) < (fewest := limits.fewest_cases()):
        verdict = (
            f"Nothing can be shown to be within the limits, {limits}: that takes {fewest:,} "
            f"held-out cases even if no answer moves, and there are {held_out:,}. Bring at least "
            f"{-(-3 * fewest // 2):,} distinct cases, widen the limits, or pass --max-size alone."
        )
        return {"passed": False, "verdict": verdict, "output": None, "projector": None}
    refuse_foreign_report(folder)
    origin = open_source(source, mmproj)
    if max_size and not recipes.could_fit(recipes.LADDER[0], origin.weights, max_size):
        raise _too_small(origin.weights)
    for earlier in () if overwrite else folder.glob(f"{glob.escape(origin.name)}-Q*.gguf"):
        stored.refuse_existing(earlier)
    # Other inputs get another folder, so that nothing is ever taken up wrongly.
    inputs = [__version__, origin.sha256, device, kernel, [c.sha256 for c in (*search, *final)]]
    work = folder / WORK_FOLDER / key_of(*inputs)[:16]
    with stored.locked(folder / "report.json"):
        with Record(work / "results.jsonl") as results, Record(work / "reference.jsonl") as record:
            estimate.check_disk(work, origin.weights, origin.bytes_to_write)
            unquantized, projector = origin.unquantized(work)
            settings = {"mmproj": projector, "device": device, "threads": threads, "kernel": kernel}
            reference = ReferenceRecord(
                record, [*search, *final], GgufReference(unquantized, settings)
            )
            estimate.announce_time(unquantized, origin.weights, search, final, settings)
            reference.finish()
            workshop = Workshop(results, unquantized, origin.name, search, settings)
            searcher = _Searcher(workshop, search, reference.results[: len(search)])
            ranked = searcher.rank(limits, _distinct(final), origin.weights, max_size)
            expected, runs, chosen = reference.results[len(search) :], [], None
            for recipe in ranked:
                runs.append(workshop.run(recipe, final))
                if (
                    not limits
                    or assess(Comparison(final, expected, runs[-1][1]), limits).status == "within"
                ):
                    chosen = workshop.file(recipe)
                    break
        source_name = f"{loaded.path.name} that the search never saw"
        report = make_report(source_name, final, reference.header, expected, runs, given)
        report |= {
            "search": searcher.tried(),
            "passed": bool(chosen),
            "output": None,
            "projector": None,
        }
        if chosen and max_size:
            report["verdict"] = (
                f"{chosen.stem} is the closest file that fits the size. {report['verdict']}"
            )
        if chosen:
            report["gate"]["missed"] = []  # a smaller candidate may have missed them
            report |= _deliver(chosen, projector, folder, overwrite)
        write_report(report, final, folder)
        if chosen:
            shutil.rmtree(work)
            with suppress(OSError):  # it may hold the work of other inputs
                work.parent.rmdir()
    return report


def _too_small(weights: int) -> InvalidRequest:
    least = recipes.LADDER[0].bits / 8 * weights / 1e6
    return InvalidRequest(f"nothing fits --max-size; the smallest file is about {least:,.1f} MB")


def _split(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """A third of the states for the matrix and the search, by hash, and the rest to be held out."""
    subjects = sorted({case.subject for case in cases})
    if len(subjects) < 3:
        raise InvalidRequest(f"there are {len(subjects)} distinct cases, and a search needs 3")
    searched = set(subjects[: min(len(subjects) // 3, MOST_SEARCH_CASES)])
    search = sorted((c for c in cases if c.subject in searched), key=lambda case: case.sha256)
    return search, [case for case in cases if case.subject not in searched]


def _distinct(cases: Sequence[Case]) -> int:
    return len({case.subject for case in cases})


class _Searcher:
    def __init__(
        self, workshop: Workshop, cases: Sequence[Case], expected: Sequence[Result]
    ) -> None:
        self._workshop, self._cases, self._expected = workshop, cases, expected
        self._tried: dict[Recipe, tuple[dict[str, Any], Comparison]] = {}

    def rank(
        self, limits: Limits, held_out: int, weights: int, max_size: int | None
    ) -> Sequence[Recipe]:
        def keeps(recipe: Recipe) -> bool:
            """Whether it would be within the limits, if the held-out cases are like these."""
            comparison = self._compared(recipe)
            measures = limits.measures(comparison.pairs)
            within = all(m.rates.upper(cases=held_out) <= m.limit for m in measures)
            return within and assess(comparison, limits).status != "outside"

        def drift(recipe: Recipe) -> float:
            return metrics.case_rates(self._compared(recipe).pairs, metrics.total_variation).mean

        if not max_size:
            return recipes.smallest_that_keeps(keeps, self._workshop.size)
        if not (ranked := recipes.closest_that_fits(weights, max_size, self._workshop.size, drift)):
            raise _too_small(weights)
        return ranked

    def tried(self) -> list[dict[str, Any]]:
        return [
            {"name": facts["name"], "bytes": facts["bytes"], "drift": metrics.drift(compared.pairs)}
            for facts, compared in self._tried.values()
        ]

    def _compared(self, recipe: Recipe) -> Comparison:
        if recipe not in self._tried:
            facts, results = self._workshop.run(recipe, self._cases)
            self._tried[recipe] = facts, Comparison(self._cases, self._expected, results)
        return self._tried[recipe][1]


def _deliver(model: Path, projector: Path | None, folder: Path, overwrite: bool) -> dict[str, Any]:
    target = projector and folder / projector.name
    if projector and target and not (target.exists() and filecmp.cmp(projector, target, False)):
        if not overwrite:
            stored.refuse_existing(target)
        with stored.replacing(target) as draft:
            shutil.copyfile(projector, draft)
    return {"output": str(model.replace(folder / model.name)), "projector": target and str(target)}
