"""CSV and TSV files, whichever separator they use."""

import csv
import re
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from ...errors import InvalidRequest
from ...request.values import MAX_DOCUMENT_CHARACTERS
from ..text import open_text
from .header import SAMPLE_ROWS, Cells, Layout, PlacedCells, TableRows, find_header, row_naming

SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


def read_delimited(path: Path, wanted: Sequence[str], usual: str, layout: Layout) -> TableRows:
    quoted = layout.quotes is not False

    def fit(separator: str) -> tuple[bool, float]:
        """Whether a row names the wanted columns, and the share of rows that split alike."""
        sample: list[Cells] = []
        with (
            closing(_delimited_rows(path, layout, separator, quoted)) as rows,
            suppress(InvalidRequest),
        ):
            sample.extend(islice(rows, SAMPLE_ROWS))
        named = row_naming(sample, wanted)
        widths = [len(row) for row in sample[named:]]
        [(width, count)] = Counter(widths[::-1]).most_common(1) or [(1, 0)]
        if widths and widths[0] > 1:
            width = max(width, 2)  # a header that splits is a table, however ragged its rows
        elif widths:  # a title over a table, or the header of one column of text
            table = list(dropwhile(lambda cells: cells != width, widths))
            width = width if named is None and count >= 0.8 * len(table) else 1
        return named is not None, count / len(widths) if width > 1 else 0

    # Of equal fits the first wins, so a file that nothing splits evenly is one column.
    separator = layout.delimiter or max(_NO_SEPARATOR + usual + SEPARATORS, key=fit)
    if separator == "\t" and layout.quotes is None:
        quoted = not _is_unquoted_tsv(path, layout)
    return find_header(path, _delimited_rows(path, layout, separator, quoted), wanted, layout)


def _is_unquoted_tsv(path: Path, layout: Layout) -> bool:
    """Many programs write TSV with no quoting. It shows in quotes that fail or swallow rows."""
    lines: list[list[str]] = []
    try:
        for row in _delimited_rows(path, layout, "\t", quoted=True):
            split = [line.split("\t") for line in "\t".join(row).splitlines()]
            if not lines and len(split) > 1 < len(row) and all(len(s) == len(row) for s in split):
                lines = split
    except InvalidRequest:
        return len(set(map(len, _delimited_rows(path, layout, "\t", quoted=False)))) == 1
    if not lines or layout.delimiter:
        return False
    # One row splits into several that would fit the table. Real ones have ids of one shape.
    shapes = [
        {re.sub(r"\d+", "0", cell) for cell in column} for column in zip(*lines, strict=False)
    ]
    if any(len(column) == 1 for column in shapes):
        return True
    if "0" in shapes[0] | shapes[-1]:
        return False
    raise InvalidRequest(
        f"{path}: {lines[0][-1][:40]!r} begins either one quoted cell or several rows; "
        "pass --quotes for the first, or --no-quotes for the second"
    )


def _delimited_rows(
    path: Path, layout: Layout, separator: str, quoted: bool
) -> Generator[Cells, None, None]:
    csv.field_size_limit(MAX_DOCUMENT_CHARACTERS)
    skipped = (layout.header_row or 1) - 1
    with open_text(path, layout.encoding, newline="") as stream:
        first = next(islice(stream, skipped, None), "")
        hinted = re.fullmatch(r"sep=.\s*", first)  # Excel's hint, which is not a row
        spaced = first.count(separator + " ") == first.count(separator) > 0  # as in "id, text"
        lines = chain([""] if hinted else [first], stream)
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=True
        )
        line = 1
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    yield PlacedCells(row, skipped + line)
                line = reader.line_num + 1
        except csv.Error as error:
            advice = "check its quotation marks, or pass --no-quotes if they are only text"
            raise InvalidRequest(f"{path} line {skipped + line}: {error}; {advice}") from None
