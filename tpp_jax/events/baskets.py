"""Joining one user's rows at one time into one event."""

import numpy as np

from tpp_jax.events import hashing
from tpp_jax.events.details import AMOUNT, BASKET
from tpp_jax.events.rows import Rows
from tpp_jax.events.ties import run_starts
from tpp_jax.events.vocabulary import among


def join_baskets(log: Rows) -> None:
    """A basket has the set of its rows' marks, the sum of their amounts and the features of the first.

    One of its marks, drawn at random, stands for it wherever an event must have just one. A final mark
    always does.
    """
    import pyarrow as pa

    opens = run_starts(log.user, log.file, log.stamp)
    heads, basket = np.flatnonzero(opens), np.cumsum(opens) - 1
    log.report.notes.append(f"{len(basket):,} rows make {len(heads):,} baskets.")
    columns = {}
    if log.details is not None:
        columns = {name: log.details[name].take(heads) for name in log.details.column_names}
        if AMOUNT in columns:
            columns[AMOUNT] = np.add.reduceat(log.details[AMOUNT].to_numpy(), heads)

    basket, mark = np.divmod(np.unique(basket * len(log.labels) + log.mark), len(log.labels))
    bounds = np.append(np.flatnonzero(run_starts(basket)), len(basket))
    if log.config.mark is not None:
        labels = pa.array(log.labels, pa.string())
        columns[BASKET] = pa.ListArray.from_arrays(bounds.astype(np.int32), labels.take(mark))

    user_keys = hashing.hash_texts(log.user_ids, log.config.seed, "basket")[log.user[heads]]
    mark_keys = hashing.hash_texts(log.labels, log.config.seed, "mark")
    draws = hashing.uniform(user_keys[basket], log.stamp[heads].view(np.uint64)[basket], mark_keys[mark])
    is_final = among(log.labels, log.config.final_marks)
    order = np.lexsort((draws, ~is_final[mark], basket))

    log.user, log.file, log.stamp = log.user[heads], log.file[heads], log.stamp[heads]
    log.mark = mark[order[bounds[:-1]]].astype(np.int32)
    log.details = pa.table(columns) if columns else None
