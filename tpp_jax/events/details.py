"""What a log says of each event beside its user, time and mark: an Arrow table with a row for each event.

Features stay text here, since only the training split decides which of them are numbers.
"""

from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from jaxtyping import Int

if TYPE_CHECKING:
    from pyarrow import Table
else:
    Table = Any  # Arrow is imported where it is used, so that `import tpp_jax` does not load it.

AMOUNT = "amount"  # the column of amounts
BASKET = "basket"  # the column that lists each basket's labels
FEATURE = "feature "  # with a feature's name, the column of that feature
USER_FEATURE = "user feature "  # likewise for a feature of the event's user
NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-")  # spellings of a missing number, in lower case

Codes = Int[np.ndarray, " n"]


def rows_of(details: Table | None, index: np.ndarray) -> Table | None:
    """The rows at some positions, or where a mask is set."""
    if details is None:
        return None
    return details.take(np.flatnonzero(index) if index.dtype == bool else index)


def stacked(*parts: Table | None) -> Table | None:
    """The rows of the parts in turn. A part may be `None` only if it has no events, or if all are."""
    import pyarrow as pa

    present = [part for part in parts if part is not None]
    return pa.concat_tables(present).combine_chunks() if present else None


def has(details: Table | None, column: str) -> TypeGuard[Table]:
    return details is not None and details.schema.get_field_index(column) >= 0


def amount_summary(details: Table | None) -> dict[str, float | None]:
    """The sum and range of the events' known amounts, and how many are unknown. Without any, `None`."""
    amounts = details[AMOUNT].to_numpy() if has(details, AMOUNT) else np.zeros(0)
    known = amounts[~np.isnan(amounts)]
    statistics: dict[str, Any] = {"total": np.sum, "min": np.min, "median": np.median, "max": np.max}
    # Fifteen digits are exact, and any further ones show only the rounding of the sum.
    summary = {
        f"amount_{name}": float(f"{statistic(known):.15g}") if len(known) else None
        for name, statistic in statistics.items()
    }
    return summary | {"unknown_amounts": len(amounts) - len(known) if len(amounts) else None}


def codes_among(texts: Any, names: tuple[str, ...]) -> Codes:
    """The position of each text among the names, or -1."""
    import pyarrow as pa
    import pyarrow.compute as pc

    return np.asarray(pc.index_in(texts, pa.array(names, pa.string())).fill_null(-1))


def renumbered(
    codes: Codes, names: tuple[str, ...], details: Table | None = None
) -> tuple[Codes, tuple[str, ...]]:
    """Drop the names that neither a code nor a basket of `details` uses, and renumber the codes to match."""
    used = np.zeros(len(names), bool)
    used[codes] = True
    if has(details, BASKET):
        used[codes_among(details[BASKET].combine_chunks().flatten(), names)] = True
    if used.all():
        return codes, names
    new_code = np.cumsum(used, dtype=np.int32) - 1
    return new_code[codes], tuple(names[code] for code in np.flatnonzero(used))
