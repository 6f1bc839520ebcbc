"""CSV, TSV, Excel and Parquet files, as a header and rows of cells."""

from collections.abc import Sequence
from pathlib import Path

from .delimited import read_delimited
from .excel import read_excel
from .header import Layout, TableRows
from .parquet import read_parquet

TABLE_FORMATS = ("csv", "tsv", "xlsx", "xlsm", "parquet")


def read_table(path: Path, kind: str, wanted: Sequence[str], layout: Layout) -> TableRows:
    """`wanted` are columns that it is known to have, which helps to find its header."""
    if kind == "parquet":
        return read_parquet(path)
    if kind in ("xlsx", "xlsm"):
        return read_excel(path, wanted, layout)
    return read_delimited(path, wanted, "\t" if kind == "tsv" else ",", layout)
