"""The references of a sequence: the neighbouring sequences of the same user, which an encoder reads."""

import numpy as np
from jaxtyping import Int

from tpp_jax.events.dataset import EventData

Index = Int[np.ndarray, " chosen"]


def reference_ranges(data: EventData, index: Index) -> tuple[Index, Index]:
    """For each sequence, `low` and `high`: its references are the others in `range(low, high)`."""
    limit = data.config.max_references
    user = data.user[index]
    low = np.maximum(np.searchsorted(data.user, user), index - limit)
    high = index + 1
    if data.config.references == "other":
        # Later sequences fill the places that are left, up to the first that belongs to a later split.
        places_left = limit - (index - low)
        stop = np.minimum(np.searchsorted(data.user, user, side="right"), high + places_left)
        for _ in range(limit):
            usable = (high < stop) & (data.split[np.minimum(high, stop - 1)] <= data.split[index])
            high = np.where(usable, high + 1, high)
    return low, high


def reference_table(
    low: Index, own_low: Index, own_high: Index, high: Index
) -> Int[np.ndarray, "chosen width"]:
    """`range(low, high)` without `range(own_low, own_high)` in each row, padded in front with -1."""
    earlier = (own_low - low)[:, None]
    count = earlier + (high - own_high)[:, None]
    width = count.max(initial=1)
    rank = np.arange(-width, 0) + count  # among the row's references, and negative in its padding
    table = np.where(rank < earlier, low[:, None] + rank, own_high[:, None] + rank - earlier)
    return np.where(rank < 0, -1, table)


def references_of(data: EventData, index: Index) -> Int[np.ndarray, "chosen width"]:
    """The references of each sequence, newest last, padded in front with -1."""
    low, high = reference_ranges(data, index)
    return reference_table(low, index, index + 1, high)
