"""Joining one user's rows at one time into one event, which is called a basket."""

import numpy as np

from tpp_jax.events import hashing
from tpp_jax.events.details import AMOUNT, BASKET
from tpp_jax.events.rows import Rows
from tpp_jax.events.segments import run_starts
from tpp_jax.events.vocabulary import among


def join_baskets(rows: Rows) -> None:
    """Leave one row for each basket, with its set of marks, the sum of its amounts and its first features.

    Where an event must have a single mark, one of the basket's marks stands for it. That is its final mark
    if it has one, and otherwise one drawn at random.
    """
    import pyarrow as pa

    opens_basket = run_starts(rows.user, rows.file, rows.stamp)
    first_rows = np.flatnonzero(opens_basket)
    rows.report.notes.append(f"{len(opens_basket):,} rows make {len(first_rows):,} baskets.")
    columns = {}
    if rows.details is not None:
        columns = {name: rows.details[name].take(first_rows) for name in rows.details.column_names}
        if AMOUNT in columns:
            columns[AMOUNT] = np.add.reduceat(rows.details[AMOUNT].to_numpy(), first_rows)

    # The items are the distinct pairs of a basket and a mark, sorted by basket.
    basket_of_row = np.cumsum(opens_basket) - 1
    items = np.unique(basket_of_row * len(rows.labels) + rows.mark)
    basket, mark = np.divmod(items, len(rows.labels))
    first_items = np.flatnonzero(run_starts(basket))
    if rows.config.mark is not None:
        offsets = np.append(first_items, len(items)).astype(np.int32)
        columns[BASKET] = pa.ListArray.from_arrays(offsets, pa.array(rows.labels, pa.string()).take(mark))

    rows.user = rows.user[first_rows]
    rows.file = rows.file[first_rows]
    rows.stamp = rows.stamp[first_rows]
    rows.details = pa.table(columns) if columns else None

    user_keys = hashing.hash_texts(rows.user_ids, rows.config.seed, "basket")[rows.user]
    mark_keys = hashing.hash_texts(rows.labels, rows.config.seed, "mark")
    draws = hashing.uniform(user_keys[basket], rows.stamp.view(np.uint64)[basket], mark_keys[mark])
    is_final = among(rows.labels, rows.config.final_marks)[mark]
    preferred_first = np.lexsort((draws, ~is_final, basket))
    rows.mark = mark[preferred_first[first_items]].astype(np.int32)
