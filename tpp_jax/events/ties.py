"""Spreading events over their tick.

Events at the same instant make a likelihood unbounded. So each event is moved forward from its stamp by a
uniformly drawn part of its tick, though never past the end of its window. A draw is a hash of the user, the
time and the mark, so it depends neither on the order of the rows nor on what else the log holds.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events import hashing, limits
from tpp_jax.events.details import rows_of
from tpp_jax.events.grid import ExactTimes, Grid
from tpp_jax.events.log import EventLog
from tpp_jax.events.segments import order_within_runs, rank_in_run, run_starts
from tpp_jax.events.ticks import tick_lengths
from tpp_jax.events.vocabulary import among


class SpreadEvents(NamedTuple):
    """A log's events after spreading, sorted by user and then by spread time."""

    grid: Grid
    window: Int[np.ndarray, " events"]  # the number of each event's window
    time: Float[np.ndarray, " events"]  # since the start of that window, in fixed point
    source: Int[np.ndarray, " events"]  # each event's position in the log


def spread_events(log: EventLog, times: ExactTimes, *, keep_stamp_order: bool) -> SpreadEvents:
    """Spread the events of a log. A final mark comes after the other events with its stamp.

    Args:
        keep_stamp_order: What to do where stamps are closer than a tick, so that their ticks overlap. If
            true, the events keep the order of their stamps and take the sorted spread times in turn. If
            false, each keeps its own spread time, and may overtake another.
    """
    grid = times.grid
    window = grid.window_of(times.stamp)
    time = np.maximum(times.stamp - grid.start - window * grid.window, 0)  # within the window
    source = np.arange(len(window))
    for part, draws in _draws(log, times):
        stamp = times.stamp[part]
        length = tick_lengths(stamp, grid.tick, log.clock)
        if grid.lead:  # Of a month that begins before its window, only the part inside the window is used.
            length -= np.maximum(grid.start_of(window[part]) - stamp, 0)
        rest_of_window = np.maximum(grid.length_of(window[part]) - time[part], 0)
        spread = time[part] + draws * np.minimum(length, rest_of_window)
        order = order_within_runs(spread, run_starts(log.user[part], window[part]))
        time[part] = spread[order]
        if log.config.ties == "spread":
            if keep_stamp_order:
                order = order_within_runs(spread, run_starts(log.user[part], stamp))
            source[part] = part.start + order
    if log.config.final_marks:
        is_final = among(log.labels, log.config.final_marks)[log.mark[source]]
        source = source[np.lexsort((is_final, log.user))]
    return SpreadEvents(grid, window, time, source)


def with_twins_sorted(log: EventLog) -> EventLog:
    """Sort by their details the events that agree in user, stamp and mark.

    Spreading puts them in a random order, which then does not depend on the order in which they arrived.
    """
    import pyarrow.compute as pc

    if log.details is None or log.config.ties == "file_order":
        return log
    opens_group = run_starts(log.user, log.stamp, log.mark)
    twins = np.flatnonzero(~(opens_group & np.roll(opens_group, -1)))
    if not len(twins):
        return log
    table = log.details.take(twins).append_column("group", [np.cumsum(opens_group)[twins]])
    keys = [("group", "ascending"), *((name, "descending") for name in log.details.column_names)]
    source = np.arange(len(log.stamp))
    source[twins] = twins[pc.sort_indices(table, keys).to_numpy()]
    return replace(log, details=rows_of(log.details, source))


def _draws(log: EventLog, times: ExactTimes) -> Iterator[tuple[slice, Float[np.ndarray, " part"]]]:
    """A uniform draw for each event, in parts of whole users to bound the memory. Without a tick, none."""
    if not times.grid.tick:
        return
    user_keys = hashing.hash_texts(log.user_ids, log.config.seed, "user")
    mark_keys = hashing.hash_texts(log.labels, log.config.seed, "mark")
    part_starts = np.unique(np.searchsorted(log.user, log.user[:: limits.CHUNK]))
    for start, stop in pairwise([*part_starts, len(log.user)]):
        part = slice(start, stop)
        user = log.user[part]
        stamp = times.stamp[part]
        # The time is hashed as ticks since the user's first event, so its unit and its zero do not matter.
        ticks = np.abs(np.rint((stamp - times.first_stamp[user]) / times.grid.tick))
        keys = [user_keys[user], ticks.view(np.uint64)]
        if log.config.ties == "spread":
            keys.append(mark_keys[log.mark[part]])
            occurrence = rank_in_run(run_starts(user, stamp, log.mark[part]))
        else:
            occurrence = rank_in_run(run_starts(user, stamp))
        yield part, hashing.uniform(*keys, occurrence.view(np.uint64))
