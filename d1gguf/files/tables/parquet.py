"""Parquet files, whose cells keep their types."""

from collections.abc import Iterator
from pathlib import Path

from ...errors import InvalidRequest, require_extra
from .header import Cells, TableRows, checked_header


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
            for batch in file.iter_batches(256):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
    except (pyarrow.ArrowException, ValueError) as error:
        raise InvalidRequest(f"cannot read {path} as Parquet: {error}") from None
