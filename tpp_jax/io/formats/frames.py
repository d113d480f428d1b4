"""Data frames, with the columns that DuckDB would refuse or guess at made plain."""

from typing import Any

import numpy as np

_OF_ONE_TYPE = ("string", "integer", "floating", "boolean", "decimal", "date", "time", "bytes", "empty")


def plain_pandas(frame: Any) -> Any:
    """A named index becomes a column, a period the instant at which it starts, and a mixture text."""
    if any(name not in (None, *frame.columns) for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.copy(deep=False)
    for position in range(frame.shape[1]):
        column = frame.iloc[:, position]
        if (plain := _plain_column(column)) is not column:
            frame.isetitem(position, plain.array)
    return frame


def cell_text(value: Any) -> str:
    """A value as a typed column of its own kind would be read."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value)


def _plain_column(column: Any) -> Any:
    import pandas as pd

    kind = column.dtype
    if isinstance(kind, pd.PeriodDtype):
        return column.dt.start_time
    if isinstance(kind, pd.SparseDtype):
        return _plain_column(column.sparse.to_dense())
    if isinstance(kind, pd.CategoricalDtype):
        values = kind.categories.to_series()
        plain = _plain_column(values)
        return column if plain is values else pd.Series(plain.array.take(column.array.codes, allow_fill=True))
    if isinstance(kind, pd.IntervalDtype) or kind.kind == "c" or (kind == "object" and _is_mixed(column)):
        return column.astype(object).map(cell_text, na_action="ignore").astype("string")
    return column


def _is_mixed(column: Any) -> bool:
    import pandas as pd

    if pd.api.types.infer_dtype(column) in _OF_ONE_TYPE:
        return False
    return not all(isinstance(cell, list | tuple | np.ndarray) for cell in column.dropna())
