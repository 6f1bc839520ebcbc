"""Parquet files, whose cells keep their types."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InvalidRequest, require_extra
from .header import Cells, PlacedCells, TableRows, checked_header

BATCH_ROWS, BATCH_BYTES = 256, 4 << 20


class ArrowRow(NamedTuple):
    batch: Any
    place: int


def read_parquet(path: Path) -> TableRows:
    rows = _parquet_rows(path)
    return TableRows(checked_header(path, next(rows)), rows)


def _parquet_rows(path: Path) -> Iterator[Cells]:
    require_extra("tables", "pyarrow")
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file.schema_arrow.names
            numbers = itertools.count(1)
            for group in range(file.num_row_groups):
                size = file.metadata.row_group(group)
                count = BATCH_BYTES * size.num_rows // max(1, size.total_byte_size)
                for batch in file.iter_batches(max(1, min(BATCH_ROWS, count)), [group]):
                    for index, cells in enumerate(zip(*map(_values, batch.columns), strict=True)):
                        yield PlacedCells(cells, next(numbers), ArrowRow(batch, index))
    except (pyarrow.ArrowException, ValueError) as error:
        raise InvalidRequest(f"cannot read {path} as Parquet: {error}") from None


def _values(column: Any) -> list[Any]:
    """A column's cells, as Arrow writes them out where Python has no exact value."""
    if "time64[ns]" not in str(column.type):  # its nanoseconds would be dropped in silence
        with suppress(OverflowError, ValueError):
            return list(column.to_pylist())
    if len(column) > 1:
        return [value for index in range(len(column)) for value in _values(column.slice(index, 1))]
    if column.null_count:
        return [None]
    return [column.to_string(skip_new_lines=True, window=1 << 30)[1:-1]]
