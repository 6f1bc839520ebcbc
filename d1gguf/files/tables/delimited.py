"""CSV and TSV files, whichever separator they use."""

import csv
import re
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from ...errors import InvalidRequest
from ..text import MAX_DOCUMENT_CHARACTERS, open_text
from .header import SAMPLE_ROWS, Cells, TableRows, find_header, row_naming

SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


def read_delimited(path: Path, wanted: Sequence[str], usual: str, encoding: str) -> TableRows:
    def quoted(separator: str) -> bool:
        return separator != "\t" or not plain_tabs

    def fit(separator: str) -> tuple[bool, float]:
        """Whether a row names the wanted columns, and the share of rows that split alike."""
        sample: list[Cells] = []
        with (
            closing(_delimited_rows(path, encoding, separator, quoted(separator))) as rows,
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

    plain_tabs = usual == "\t" and _is_unquoted_tsv(path, encoding)
    # Of equal fits the first wins, so a file that nothing splits evenly is one column.
    separator = max(_NO_SEPARATOR + usual + SEPARATORS, key=fit)
    return find_header(path, _delimited_rows(path, encoding, separator, quoted(separator)), wanted)


def _is_unquoted_tsv(path: Path, encoding: str) -> bool:
    """Many programs write TSV with no quoting. It shows in quotes that fail and rows that agree."""
    with suppress(InvalidRequest):
        deque(_delimited_rows(path, encoding, "\t", quoted=True), maxlen=0)
        return False
    return len(set(map(len, _delimited_rows(path, encoding, "\t", quoted=False)))) == 1


def _delimited_rows(path: Path, encoding: str, separator: str, quoted: bool) -> Any:
    csv.field_size_limit(MAX_DOCUMENT_CHARACTERS)
    with open_text(path, encoding) as stream:
        first = stream.readline()
        hinted = re.fullmatch(r"sep=.\n", first)  # Excel's hint, which is not a row
        spaced = first.count(separator + " ") == first.count(separator) > 0  # as in "id, text"
        lines = chain([""] if hinted else [first], stream)
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=True
        )
        line = 1
        try:
            for row in reader:
                if separator == "\t" and any(_holds_rows(cell, len(row)) for cell in row):
                    raise csv.Error("a quoted cell has swallowed the rows after it")
                if any(map(str.strip, row)):
                    yield row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InvalidRequest(
                f"{path} line {line}: {error}; check its quotation marks"
            ) from None


def _holds_rows(cell: str, width: int) -> bool:
    return cell.count("\t") == cell.count("\n") * (width - 1) > 0
