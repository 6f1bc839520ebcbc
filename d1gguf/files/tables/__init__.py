"""CSV, TSV, Excel and Parquet files, as a header and rows of cells."""
