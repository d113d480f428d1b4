"""The two ways in which a model reads a log: as one uncut sequence for each user, or cut into windows.

Both give each event the same time, so a model without windows gets the same answer from either.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import rows_of
from tpp_jax.events.entry import from_first_event, require_within_limit
from tpp_jax.events.log import EventLog
from tpp_jax.events.segments import ranges, run_starts
from tpp_jax.events.sequences import Sequences
from tpp_jax.events.ties import SpreadEvents, spread_events


def sequences_of(log: EventLog, since: Float[np.ndarray, " users"] | None = None) -> Sequences:
    """One uncut sequence for each user, which ends at `log.now`. `log.stamp` holds its events' stamps.

    Args:
        since: The instant at which each user's sequence opens. With NaN, which is the default, it opens at
            the user's entry. It is not used where `log.opens_at_first_event`: such a sequence opens at
            that event's spread time, which may have moved, and the event is given and not scored.
    """
    grid, window, time, source = spread_events(log, log.exact_times(), keep_stamp_order=True)
    window_start = grid.start_of(window)
    offsets = np.searchsorted(log.user, np.arange(len(log.user_ids) + 1))
    has_events = np.diff(offsets) > 0
    first = offsets[:-1][has_events]
    last = offsets[1:][has_events] - 1

    opens = grid.start_of(log.first_window) / grid.scale
    if since is not None:
        opens = np.where(np.isnan(since), opens, since)
    # Whole windows and times within them are subtracted separately, so that short gaps keep their digits.
    gaps = (np.diff(window, prepend=0) * grid.window + np.diff(time, prepend=0.0)) / grid.scale
    gaps[first] = window_start[first] / grid.scale - opens[has_events] + time[first] / grid.scale
    given = offsets[:-1][log.opens_at_first_event]
    gaps[given] = 0
    opens[log.opens_at_first_event] = window_start[given] / grid.scale + time[given] / grid.scale
    tail = log.now - opens
    tail[has_events] = (grid.end - window_start[last] - time[last]) / grid.scale
    return Sequences(
        offsets=offsets,
        gaps=gaps.clip(min=0),
        marks=log.mark[source],
        tail=tail.clip(min=0),
        given=log.opens_at_first_event.astype(np.int32),
        wait=np.zeros(len(tail)),
        labels=log.labels,
        origin=opens if log.clock.dated else None,
        details=rows_of(log.details, source),
        final_marks=log.config.final_marks,
    )


def windows_of(log: EventLog) -> EventData:
    """Every user's windows up to `log.now`, quiet ones included, under the log's rule of entry."""
    require_within_limit(int(log.window_counts.sum()), log.config)
    events = spread_events(log, log.exact_times(), keep_stamp_order=True)
    user = np.repeat(np.arange(len(log.user_ids)), log.window_counts)
    number = ranges(log.first_window, log.window_counts)
    data = cut(log, events, user, number)
    data = from_first_event(data, run_starts(data.user) & log.opens_at_first_event[data.user])
    return replace(data, log=log)


def cut(
    log: EventLog, events: SpreadEvents, user: Int[np.ndarray, " n"], number: Int[np.ndarray, " n"]
) -> EventData:
    """Cut a log into the windows with these users and numbers, which are sorted and hold all its events."""
    grid = events.grid
    first = np.flatnonzero(run_starts(log.user, events.window))  # of each window that has events
    counts = np.diff(first, append=len(log.user))
    gaps = np.diff(events.time, prepend=0.0)
    gaps[first] = events.time[first]
    gaps /= grid.scale

    keys = user.astype(np.int64) * grid.num_windows + number  # sorted, and one for each window
    occupied_keys = log.user[first].astype(np.int64) * grid.num_windows + events.window[first]
    occupied = np.searchsorted(keys, occupied_keys)
    lengths = np.zeros(len(user), np.int64)
    lengths[occupied] = counts
    last_time = np.zeros(len(user))
    last_time[occupied] = events.time[first + counts - 1]
    origin = grid.start_of(number) / grid.scale
    # Where spreading reordered nothing, the windows share the log's arrays, which saves their memory.
    in_order = (np.diff(events.source) == 1).all()
    stamps = log.stamp[events.source]
    sequences = Sequences(
        offsets=np.append(0, np.cumsum(lengths)),
        gaps=gaps,
        marks=log.mark if in_order else log.mark[events.source],
        tail=np.maximum(grid.length_of(number) - last_time, 0) / grid.scale,
        given=np.zeros(len(user), np.int32),
        wait=np.zeros(len(user)),
        labels=log.labels,
        origin=origin if log.clock.dated else None,
        details=log.details if in_order else rows_of(log.details, events.source),
        final_marks=log.config.final_marks,
    )
    return EventData(
        sequences=sequences,
        user=user.astype(np.int32),
        user_ids=log.user_ids,
        file=np.zeros(len(user), np.int8),
        origin=origin,
        stamps=log.stamp if np.array_equal(stamps, log.stamp) else stamps,
        end=grid.end / grid.scale,
        kind="log",
        window=grid.window / grid.scale,
        clock=log.clock,
        config=log.config,
        report=log.report,
    )
