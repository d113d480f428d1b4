"""The two ways in which a model reads a log: one uncut sequence for each user, or windows."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from tpp_jax.events import hashing
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import rows_of
from tpp_jax.events.log import EventLog
from tpp_jax.events.rows import Rows
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.windows import spread


def windows_of(log: EventLog) -> EventData:
    """Every user's windows up to now, under the rule of entry."""
    return log.windows()


def sequences_of(log: EventLog, since: Float[np.ndarray, " users"] | None = None) -> Sequences:
    """One uncut sequence for each user, which ends at `log.now`.

    Events have the same times and order as in `windows_of`, and `log.stamp` holds their stamps in that order.

    Args:
        since: The instant at which each user's sequence opens. With NaN, which is the default, it opens at
            the user's entry. A user who is `log.opens_at_first_event` opens at their first event whatever this says,
            because that event's spread time may have moved. The event is given, not scored.
    """
    grid, users = log._grid, len(log.user_ids)
    events = log.user, np.zeros(len(log.user), np.int8), log._in_steps(log.stamp), log.mark.copy()
    rows = Rows(*events, log.user_ids, log.labels, log.clock, log.config, replace(log.report))
    order = np.arange(len(log.details or ()))
    user_keys = hashing.hash_texts(log.user_ids, log.config.seed, "user")
    mark_keys = hashing.hash_texts(log.labels, log.config.seed, "mark")
    window, time = spread(
        rows, grid, slice(None), user_keys, mark_keys, log._in_steps(log.first_stamp), order
    )

    offsets = np.searchsorted(log.user, np.arange(users + 1))
    has_events = np.diff(offsets) > 0
    first = offsets[:-1][has_events]
    last = offsets[1:][has_events] - 1
    window_start = grid.start[0] + window * grid.window

    opens = (grid.start[0] + np.maximum(log.entry_window, log.oldest) * grid.window) / grid.scale
    if since is not None:
        opens = np.where(np.isnan(since), opens, since)
    gaps = (np.diff(window, prepend=0) * grid.window + np.diff(time, prepend=0.0)) / grid.scale
    gaps[first] = window_start[first] / grid.scale - opens[has_events] + time[first] / grid.scale
    first_ever = offsets[:-1][log.opens_at_first_event]
    opens[log.opens_at_first_event] = window_start[first_ever] / grid.scale + time[first_ever] / grid.scale
    gaps[first_ever] = 0
    tail = log.now - opens
    tail[has_events] = (grid.end[0] - window_start[last] - time[last]) / grid.scale
    return Sequences(
        offsets=offsets,
        gaps=gaps.clip(min=0),
        marks=rows.mark,
        tail=tail.clip(min=0),
        given=log.opens_at_first_event.astype(np.int32),
        wait=np.zeros(users),
        labels=log.labels,
        origin=opens if log.clock.dated else None,
        details=rows_of(log.details, order),
        final_marks=log.config.final_marks,
    )
