"""A sample of the training streams, laid out for the fit of a `Population`."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from tpp_jax.events.batching.pieces import sum_before
from tpp_jax.events.batching.streams import Streams
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import AnyArray, Slots

LENGTH = 256  # gaps in a row
ROW_COUNTS = (4, 32, 128, 256, 512)  # there are few, so that fits share their compiled program
SETTLING = 32  # where a row starts within a stream, so many gaps only show who the user is


class GapRows(NamedTuple):
    """Streams end to end, cut into rows that run along the first axis. Times are in the network's unit."""

    length: Float[AnyArray, "length rows"]
    ended: Bool[AnyArray, "length rows"]  # in an event
    first: Bool[AnyArray, "length rows"]  # of its stream, or of its row
    scored: Bool[AnyArray, "length rows"]
    opens: Float[AnyArray, "length rows"]  # in days since 1970, or NaN


def sampled_slots(data: EventData) -> Slots:
    """Whole training streams, evenly spaced among them, with about as many gaps as a fit takes or more."""
    streams = Streams(data, data.indices("train"))
    stride = max(streams.sizes.sum() // (LENGTH * ROW_COUNTS[-1]), 1)
    chosen = np.arange(0, len(streams.sizes), stride)
    columns = data.vocabulary.columns(data.sequences.labels)
    return streams.slots(columns, chosen, timed=True)


def median_mean_gap(slots: Slots) -> float:
    """The median over users of the time for which each was watched, for each of their events."""
    time = np.bincount(slots.sequence, slots.gap)
    events = np.bincount(slots.sequence, slots.event)
    return float(np.median(time / np.maximum(events, 1)))


def share_told_by_marks(slots: Slots) -> float:
    """The share of the variance of the log gaps that the last mark explains, beyond what chance would."""
    follows = np.flatnonzero(~slots.first & np.roll(slots.event, 1) & (slots.gap > 0))
    log_gaps = np.log(slots.gap[follows])
    marks, mark, counts = np.unique(slots.mark[follows - 1], return_inverse=True, return_counts=True)
    if len(log_gaps) < 2 * len(marks) + 2 or not log_gaps.var():
        return 0.0
    left_over = log_gaps - (np.bincount(mark, log_gaps) / counts)[mark]
    return max(float(1 - left_over.var(ddof=len(marks)) / log_gaps.var(ddof=1)), 0.0)


def in_rows(slots: Slots, unit: float) -> GapRows:
    count = len(slots.gap)
    needed = -(-count // LENGTH)
    rows = next((size for size in ROW_COUNTS if size >= needed), ROW_COUNTS[-1])
    kept_rows = np.arange(rows) * max(needed, rows) // rows

    position = np.arange(count)
    is_cut = (position % LENGTH == 0) & ~slots.first
    first = slots.first | is_cut
    since_first = sum_before(np.ones(count, int), first).astype(int)
    is_settling = is_cut[position - since_first] & (since_first < SETTLING)
    is_watched = (slots.skip == 0) & (slots.scored | ~slots.event)
    opens = np.full(count, np.nan) if slots.clock is None else slots.clock.days

    def laid_out(values: np.ndarray) -> np.ndarray:
        padded = np.pad(values, (0, max(needed, rows) * LENGTH - count))
        return padded.reshape(-1, LENGTH)[kept_rows].T

    return GapRows(*map(laid_out, (slots.gap / unit, slots.event, first, is_watched & ~is_settling, opens)))
