"""Data frames of pandas, polars and Arrow.

They are told apart by their methods, so that no library is imported for the sake of another's frame.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tpp_jax.errors import InputError
from tpp_jax.io.formats.base import InputFile, Source, column_texts, duckdb_errors, register_view, scan_source

# What pandas calls a column of Python objects whose values are all of one type
_UNIFORM = ("string", "integer", "floating", "boolean", "decimal", "date", "time", "bytes", "empty")


def open_frame(file: InputFile, frame: Any) -> Source:
    """A column of a type that DuckDB lacks is left out, so it is an error only if it is needed."""
    if hasattr(frame, "iterrows"):
        frame = _plain_pandas(file, frame)
    elif not hasattr(frame, "collect_schema") and not hasattr(frame, "schema"):
        kind = type(frame).__name__
        raise InputError(
            f"Cannot read events from a {kind}: give a path, or a pandas, polars or Arrow frame."
        )
    if view := _try_view(file, frame):
        return scan_source(file, view)
    frame, unreadable = _drop_unreadable(file, frame)
    with duckdb_errors(file.path, "Give a table of plain columns"):
        view = register_view(file.connection, frame)
    return replace(scan_source(file, view), unreadable_columns=list(map(str, unreadable)))


def _try_view(file: InputFile, frame: Any) -> str | None:
    import duckdb

    try:
        return register_view(file.connection, frame)
    except duckdb.Error:
        return None


def _drop_unreadable(file: InputFile, frame: Any) -> tuple[Any, list[Any]]:
    """The frame without the columns that DuckDB refuses, and the names of those."""
    if hasattr(frame, "iterrows"):
        unreadable = [column for column in frame.columns if not _try_view(file, frame[[column]])]
        return frame.drop(columns=unreadable), unreadable
    if not hasattr(frame, "select"):  # The columns of an Arrow stream cannot be tried one by one.
        return frame, []
    columns = frame.collect_schema() if hasattr(frame, "collect_schema") else frame.column_names
    unreadable = [column for column in columns if not _try_view(file, frame.select([column]))]
    return frame.select([column for column in columns if column not in unreadable]), unreadable


def _plain_pandas(file: InputFile, frame: Any) -> Any:
    """A shallow copy in which a named index is a column, and every column is plain."""
    if any(name not in (None, *frame.columns) for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.copy(deep=False)
    for position in range(frame.shape[1]):
        column = frame.iloc[:, position]
        if (plain := _plain_column(file, column)) is not column:
            frame.isetitem(position, plain.array)
    return frame


def _plain_column(file: InputFile, column: Any) -> Any:
    """A period becomes the instant at which it starts, and values that DuckDB would guess at become text."""
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.start_time
    if isinstance(dtype, pd.SparseDtype):
        return _plain_column(file, column.sparse.to_dense())
    if isinstance(dtype, pd.CategoricalDtype):
        categories = dtype.categories.to_series(name=column.name)
        plain = _plain_column(file, categories)
        if plain is categories:
            return column
        return pd.Series(plain.array.take(column.array.codes, allow_fill=True))
    is_complex = dtype.kind == "c"
    is_mixed = dtype == "object" and pd.api.types.infer_dtype(column) not in _UNIFORM
    if is_mixed and all(isinstance(cell, list | tuple | np.ndarray) for cell in column.dropna()):
        return column  # Ready-made sequences have columns of lists.
    if is_mixed or is_complex or isinstance(dtype, pd.IntervalDtype):
        texts = pd.Series(column_texts(file, column.name, column), dtype="string")
        return texts.mask(column.isna().to_numpy())
    return column
