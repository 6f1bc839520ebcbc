"""A whole batch job: survey the input, decide the rows not yet done, write the output."""

import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from .. import models
from ..display.notices import track
from ..errors import D1Error, InvalidRequest
from ..files.rows import Row, RowSource
from .journal import Journal
from .results import RowResult, Settings, decide_rows
from .survey import survey
from .writers import is_tabular, write_output


def run_batch(
    source: RowSource, output: Path, settings: Settings, resume: bool, overwrite: bool
) -> dict[str, int]:
    """Returns the counts of rows, of errors and of rows to review."""
    tabular = is_tabular(output)
    if output.exists() and output.samefile(source.path):
        raise InvalidRequest("the output cannot be the input")
    journal = Journal(output)
    with journal.locked():
        if not overwrite:
            journal.refuse_to_overwrite(resume)
        before = source.path.stat()
        found = survey(source, tabular, settings.min_probability is not None)
        identity = {
            "questions": hashlib.sha256(ascii(source.questions).encode()).hexdigest(),
            "input": found.sha256,
            **_model_identity(settings.model),
            "--min-probability": settings.min_probability,
        }
        done = journal.begin(identity, resume)
        if journal.summary is None:
            try:
                if done < found.rows:
                    records = _decide(islice(source.rows(), done, found.rows), settings)
                    journal.append(track(records, "rows", found.rows, done))
                if source.format != "folder" and source.path.stat().st_mtime != before.st_mtime:
                    raise InvalidRequest(f"{source.path} was saved during the run; try --resume")
                with journal.finishing():
                    write_output(output, journal.lines, source, found)
            except OSError as error:
                raise D1Error(f"{error}. Finished rows are kept; go on with --resume") from error
            finally:
                journal.forget_if_empty()
    assert journal.summary is not None
    return journal.summary


def _model_identity(arguments: dict[str, Any]) -> dict[str, Any]:
    files = models.resolve(arguments["model"], arguments["mmproj"])
    paths = {"model": files.model, "projector": files.projector}
    paths["calibration"] = arguments["calibration"]
    hashes = {what: path and models.sha256_of(path) for what, path in paths.items()}
    return {**hashes, "--rotations": arguments["rotations"]}


def _decide(rows: Iterator[Row], settings: Settings) -> Iterator[RowResult]:
    if settings.ray_address:
        from .cluster import decide_on_ray

        yield from decide_on_ray(rows, settings)
        return
    from ..api import D1

    with D1.load(**settings.model) as model:
        yield from decide_rows(model, rows, settings)
