"""A batch as a filter: a JSON line for each row, as it comes, with nothing kept on disk."""

from collections import Counter
from typing import IO

from ..api import D1
from ..display.notices import say_once
from ..errors import InvalidRequest
from ..files.output import json_line
from ..files.rows import Row, RowSource
from ..files.text import is_pipe
from ..request.schema import Request
from .results import Settings, row_result, tally
from .thresholds import targets


def run_piped(source: RowSource, output: IO[bytes], settings: Settings) -> Counter[str]:
    thresholds, named = settings.thresholds, targets(source.questions or {})
    if thresholds and source.questions:
        thresholds.check_names(named)
    counts: Counter[str] = Counter()
    with D1.load(**settings.model) as model:
        replies = model.stream(
            source.rows(), Row.checked_request, model.reply, is_pipe(source.path)
        )
        for row, reply in replies:
            if thresholds and not source.questions and isinstance(row.request, Request):
                named |= thresholds.names & targets(row.request.questions)
            if not counts and source.format == "jsonl" and isinstance(row.original, str):
                say_once("The first line is not JSON. If this is not JSON lines, pass --format.")
            result = row_result(row, reply)
            counts.update(tally(row, result, source, settings))
            output.write(json_line(result))
            output.flush()
    if not (counts or is_pipe(source.path)):
        raise InvalidRequest(f"{source.path} has no rows")
    if thresholds and counts:
        thresholds.check_names(named)
    return counts
