"""Which sequences each sequence refers to. They are always its neighbours among its user's."""

import numpy as np
from jaxtyping import Int

from tpp_jax.events.dataset import EventData

Index = Int[np.ndarray, " chosen"]


def reference_ranges(data: EventData, index: Index) -> tuple[Index, Index]:
    """For each sequence, `low` and `high`: its references are the others in `range(low, high)`."""
    limit, user = data.config.max_references, data.user[index]
    low = np.maximum(np.searchsorted(data.user, user), index - limit)
    high = index + 1
    if data.config.references == "other":
        stop = np.minimum(np.searchsorted(data.user, user, side="right"), high + limit - (index - low))
        for _ in range(limit):
            high = high + ((high < stop) & (data.split[np.minimum(high, stop - 1)] <= data.split[index]))
    return low, high


def reference_table(
    low: Index, own_low: Index, own_high: Index, high: Index
) -> Int[np.ndarray, "chosen width"]:
    """`range(low, high)` without `range(own_low, own_high)` in each row, padded in front with -1."""
    before, after = own_low - low, high - own_high
    width = max(1, (before + after).max(initial=0))
    rank = np.arange(-width, 0) + (before + after)[:, None]
    table = np.where(rank < before[:, None], low[:, None] + rank, (own_high - before)[:, None] + rank)
    return np.where(rank < 0, -1, table)


def references_of(data: EventData, index: Index) -> Int[np.ndarray, "chosen width"]:
    """The references of each sequence, newest last, padded in front with -1."""
    low, high = reference_ranges(data, index)
    return reference_table(low, index, index + 1, high)
