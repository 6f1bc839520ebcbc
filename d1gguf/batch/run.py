"""A whole batch job: survey the input, decide the rows not yet done, write the output."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from .. import models
from ..api import find_files
from ..display.notices import say_once
from ..errors import D1Error, InvalidRequest, MemoryShort
from ..files import stored
from ..files.output import OutputRow, is_tabular, write_rows
from ..files.rows import RowSource
from . import version1
from .deciding import decide_missing, line_to_keep, take_up
from .journal import Journal
from .results import PARTS, Settings, flatten, result_of, tally
from .survey import Survey, fingerprint, survey

_KEPT = "Finished rows are kept; go on with --resume"


def run_batch(
    source: RowSource,
    output: Path,
    settings: Settings,
    *,
    resume: bool,
    update: bool,
    overwrite: bool,
) -> dict[str, int]:
    """Returns the counts of rows, of errors, of rows to review and of rows that were decided."""
    is_tabular(output)  # a wrong name is refused before anything is written
    journal = Journal(output)
    with journal.record as record:
        journal.open(resume or update, overwrite)
        found, model = survey(source, output, settings), _model_identity(settings.model)
        identity = {
            "questions": hashlib.sha256(ascii(source.questions).encode()).hexdigest(),
            "input": found.sha256,
            **model,
            "--min-probability": settings.thresholds and settings.thresholds.as_json,
            "--columns": None if settings.chosen_parts == PARTS else sorted(settings.chosen_parts),
        }
        if update:
            _prepare_update(journal, model, overwrite)
        else:
            _prepare_resume(journal, source, identity)
            if summary := journal.summary:
                return {**summary, "decided": 0}
        try:
            with journal.running(identity):
                decided = decide_missing(source, found.rows, record, settings, update)
                return {**_write(source, found, journal, settings), "decided": decided}
        except (OSError, MemoryShort) as error:
            raise D1Error(f"{error}. {_KEPT}" if record.path.exists() else str(error)) from error


def _prepare_resume(journal: Journal, source: RowSource, identity: dict[str, Any]) -> None:
    if journal.version == 1:
        identity = {**identity, "input": version1.input_hash(source)}
    if what := journal.changed(identity):
        raise InvalidRequest(
            f"cannot resume: the {what} changed since the run began; --update keeps what it can"
        )
    if journal.version == 1:
        version1.seal_lines(source, journal.record)


def _prepare_update(journal: Journal, model: dict[str, Any], overwrite: bool) -> None:
    journal.reopen(overwrite)
    if what := journal.changed(model):
        say_once(f"The {what} changed, so every row is decided again.")
        journal.record.remove()
    else:
        take_up(journal.record, journal.kept_answers())


def _write(
    source: RowSource, found: Survey, journal: Journal, settings: Settings
) -> dict[str, int]:
    counts = Counter({"rows": 0, "errors": 0, "review": 0})
    tabular = is_tabular(journal.output)

    def joined(kept: IO[bytes]) -> Iterator[OutputRow]:
        digest, result = hashlib.sha256(), None
        for row in source.rows():
            if (result := result_of(row, journal.record)) is None:
                break
            counts.update(tally(row, result, source, settings))
            digest.update(fingerprint(row))
            kept.write(b"" if "error" in result else line_to_keep(row, result, settings))
            cells = (
                flatten(result) | {found.error_column: result.get("error")} if tabular else result
            )
            marked = [f"{name}.{part}" for name in result.get("review", ()) for part in PARTS]
            yield OutputRow(row, cells, marked + [found.error_column] * ("error" in result))
        if result is None or digest.hexdigest() != found.sha256:
            journal.accept_any_input()
            raise InvalidRequest(f"{source.path} changed during the run. {_KEPT}")

    with (
        stored.replacing(journal.output) as draft,
        tempfile.TemporaryFile(dir=draft.parent) as kept,
    ):
        write_rows(draft, journal.output.suffix.lower(), found.columns, joined(kept))
        kept.seek(0)
        journal.about_to_finish(dict(counts), draft, kept)
    journal.record.remove()
    return dict(counts)


def _model_identity(arguments: dict[str, Any]) -> dict[str, Any]:
    files = find_files(arguments["model"], arguments["mmproj"], arguments["device"])
    fitted = {name: arguments[name] for name in ("calibration", "fit")}
    return {
        "model": models.sha256_of(files.model),
        "projector": files.projector_sha256(),
        **{name: path and stored.file_sha256(path) for name, path in fitted.items()},
        "--rotations": arguments["rotations"],
        "--max-pixels": arguments["max_pixels"],
    }
