"""Writing a table a part at a time, as CSV or Parquet."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tpp_jax.errors import InputError
from tpp_jax.io.files import replacing
from tpp_jax.io.local_output import with_dates_as_text

CSV_SUFFIXES = (".csv", ".csv.gz")
PARQUET_SUFFIXES = (".parquet", ".pq")


def require_table_name(path: Path) -> None:
    is_other_folder = path.is_dir() and not any(path.glob("part-*.parquet"))
    if not path.name.lower().endswith(CSV_SUFFIXES + PARQUET_SUFFIXES) or is_other_folder:
        raise InputError(f"--out is {path}: give a file whose name ends in .csv, .csv.gz or .parquet.")


def write_table(path: Path, parts: Iterable[pa.Table]) -> int:
    """Write the parts, and return the number of rows. `path` changes only once all of them are written."""
    parts = map(_with_empty_cells, parts)
    if path.name.lower().endswith(CSV_SUFFIXES):
        from pyarrow.csv import CSVWriter as Writer

        parts = map(with_dates_as_text, map(_without_formulas, parts))
    else:
        from pyarrow.parquet import ParquetWriter as Writer

    parts = iter(parts)
    first = next(parts)
    rows = 0
    path.parent.mkdir(parents=True, exist_ok=True)
    compression = "gzip" if path.suffix.lower() == ".gz" else None
    with (
        replacing(path) as scratch,
        pa.output_stream(scratch, compression) as stream,
        Writer(stream, first.schema) as writer,
    ):
        for part in itertools.chain([first], parts):
            writer.write_table(part)
            rows += len(part)
    return rows


def _with_empty_cells(table: pa.Table) -> pa.Table:
    """A number that is unknown is written as nothing, since a spreadsheet would take `nan` for text."""
    columns = [
        pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def _without_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before any text that a spreadsheet would run. Negative numbers are harmless.

    Text that already has apostrophes there gains another, so that `=1` and `'=1` stay apart.
    """

    def escaped(column: pa.ChunkedArray) -> pa.ChunkedArray:
        is_number = pc.match_substring_regex(column, r"^-\d+(\.\d+)?$")
        return pc.if_else(
            is_number, column, pc.replace_substring_regex(column, r"^('*(\s*[-=+@]|[\t\r]))", r"'\1")
        )

    columns = [escaped(column) if column.type == pa.string() else column for column in table.columns]
    return pa.table(columns, table.column_names)
