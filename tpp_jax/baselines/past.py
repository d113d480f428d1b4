"""What a baseline knows of a user: counts of their events before each gap, or before some moments."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.batching.pieces import flat_slots, sum_before
from tpp_jax.events.batching.references import references_of
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Slots
from tpp_jax.process.gap_scores import Values

Index = Int[np.ndarray, " chosen"]  # positions among the data's sequences
Positions = Int[np.ndarray, " slots"]

NO_MARK = -1


class Past(NamedTuple):
    """For each slot, totals over its sequence's references and over the earlier slots of that sequence."""

    slots: Slots
    same_mark: Values  # the number of events with the slot's own mark
    events: Values
    time: Values
    previous: Int[np.ndarray, " slots"]  # the mark of the last event, or `NO_MARK`


class Tally(NamedTuple):
    """The events of each mark that came before some moments, and the time in which they came."""

    counts: Float[np.ndarray, "moments marks"]
    time: Float[np.ndarray, " moments"]
    previous: Int[np.ndarray, " moments"]  # the mark of the last event, or `NO_MARK`


def count_past(
    data: EventData, columns: Int[np.ndarray, " labels"], index: Index, personalised: bool = True
) -> Past:
    """The past of every slot of some sequences. Unless `personalised`, it leaves out their references."""
    slots = flat_slots(data.sequences, columns, index)
    references = references_of(data, index) if personalised else np.full((len(index), 1), -1)

    # Lay the sequences and their references end to end. A sequence's references are its neighbours, so its
    # past is two ranges of this pool: `low` to `here`, and `stop` to `high` if it refers to later sequences.
    members = np.union1d(index, references[references >= 0])
    pool = flat_slots(data.sequences, columns, members)
    size = len(pool.gap)
    bounds = np.append(np.flatnonzero(pool.first), size)
    member = np.searchsorted(members, index)
    earlier = ((references >= 0) & (references < index[:, None])).sum(1)
    later = (references > index[:, None]).sum(1)
    low = bounds[member - earlier][slots.sequence]
    here = bounds[member][slots.sequence] + sum_before(np.ones(len(slots.gap)), slots.first).astype(int)
    stop = bounds[member + 1][slots.sequence]
    high = bounds[member + 1 + later][slots.sequence]

    # With the events sorted by mark and then by position, a search counts those of one mark.
    sorted_keys = np.sort((pool.mark.astype(int) * (size + 1) + np.arange(size))[pool.event])
    key_of_mark = slots.mark.astype(int) * (size + 1)
    events_before = np.append(0, np.cumsum(pool.event))
    time_before = np.append(0, np.cumsum(pool.gap))

    def totals_before(at: Positions) -> Float[np.ndarray, "3 slots"]:
        return np.stack([np.searchsorted(sorted_keys, key_of_mark + at), events_before[at], time_before[at]])

    totals = totals_before(here) - totals_before(low) + totals_before(high) - totals_before(stop)
    same_mark, events, time = totals

    event_positions = np.where(pool.event, np.arange(size), -1)
    last_event = np.maximum.accumulate(np.append(-1, event_positions))[here]
    previous = np.where(last_event >= low, pool.mark[last_event], NO_MARK)
    return Past(slots, same_mark, events, time, previous)
