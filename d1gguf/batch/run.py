"""A whole batch job: survey the input, decide the rows not yet done, write the output."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from .. import models
from ..display.notices import progress_bar
from ..errors import D1Error, InvalidRequest, MemoryShort
from ..files import stored
from ..files.record import Record
from ..files.rows import Row, RowSource
from . import version1
from .journal import Journal
from .results import RowResult, Settings, decide_rows, result_of, to_review
from .survey import Survey, fingerprint, survey
from .writers import is_tabular, write_output

_KEPT = "Finished rows are kept; go on with --resume"


def run_batch(
    source: RowSource, output: Path, settings: Settings, resume: bool, overwrite: bool
) -> dict[str, int]:
    """Returns the counts of rows, of errors and of rows to review."""
    tabular = is_tabular(output)
    journal = Journal(output)
    with journal.record as record:
        journal.open(resume, overwrite)
        found = survey(source, tabular, settings.min_probability is not None)
        identity = {
            "questions": hashlib.sha256(ascii(source.questions).encode()).hexdigest(),
            "input": found.sha256,
            **_model_identity(settings.model),
            "--min-probability": settings.min_probability,
        }
        if journal.version == 1:
            journal.check({**identity, "input": version1.input_hash(source)})
            version1.seal_lines(source, record)
        else:
            journal.check(identity)
        if summary := journal.summary:
            return summary
        journal.begin(identity)
        try:
            _decide_missing(source, found, record, settings)
            return _write(source, found, journal, settings)
        except (OSError, MemoryShort) as error:
            advice = f". {_KEPT}" if record.path.stat().st_size else ""
            raise D1Error(f"{error}{advice}") from error
        finally:
            journal.forget_if_empty()


def _decide_missing(source: RowSource, found: Survey, record: Record, settings: Settings) -> None:
    def missing() -> Iterator[Row]:
        for row in source.rows():
            if row.key and row.key not in record:
                yield row
            else:
                bar.total -= 1

    with progress_bar("rows", found.rows) as bar:
        rows = missing()
        if first := next(rows, None):  # else no model need load
            for key, result in _decide(chain([first], rows), settings):
                record.add(key, result)
                bar.update()


def _write(
    source: RowSource, found: Survey, journal: Journal, settings: Settings
) -> dict[str, int]:
    counts = Counter({"rows": 0, "errors": 0, "review": 0})

    def joined() -> Iterator[tuple[Row, RowResult]]:
        digest, result = hashlib.sha256(), None
        for row in source.rows():
            if (result := result_of(row, journal.record)) is None:
                break
            if settings.min_probability is not None:
                questions = getattr(row.request, "questions", source.questions) or ()
                result["review"] = to_review(result, questions, settings.min_probability)
            counts.update(rows=1, errors="error" in result, review=bool(result.get("review")))
            digest.update(fingerprint(row))
            yield row, result
        if result is None or digest.hexdigest() != found.sha256:
            journal.accept_any_input()
            raise InvalidRequest(f"{source.path} changed during the run. {_KEPT}")

    with stored.replacing(journal.output) as draft:
        write_output(draft, journal.output.suffix.lower(), joined(), found)
        journal.about_to_finish(dict(counts))
    journal.record.remove()
    return dict(counts)


def _model_identity(arguments: dict[str, Any]) -> dict[str, Any]:
    files = models.resolve(arguments["model"], arguments["mmproj"])
    return {
        "model": models.sha256_of(files.model),
        "projector": files.projector_sha256(),
        "calibration": arguments["calibration"] and models.sha256_of(arguments["calibration"]),
        "--rotations": arguments["rotations"],
    }


def _decide(rows: Iterator[Row], settings: Settings) -> Iterator[tuple[str, RowResult]]:
    if settings.ray_address:
        from .cluster import decide_on_ray

        yield from decide_on_ray(rows, settings)
        return
    from ..api import D1

    with D1.load(**settings.model) as model:
        yield from decide_rows(model, rows)
