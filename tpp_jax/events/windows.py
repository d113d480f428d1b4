"""Cutting a flat log into windows."""

from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events import hashing, limits
from tpp_jax.events.baskets import join_baskets
from tpp_jax.events.dataset import EventData, assemble
from tpp_jax.events.details import rows_of
from tpp_jax.events.endings import drop_events_after_the_end, without_windows_after_the_end
from tpp_jax.events.grid import Grid, lay_grid, too_short
from tpp_jax.events.rows import Rows
from tpp_jax.events.sequences import Sequences, ranges
from tpp_jax.events.ticks import tick_lengths
from tpp_jax.events.ties import order_after_spreading, rank_in_run, run_starts
from tpp_jax.events.vocabulary import among


def cut_into_windows(log: Rows) -> EventData:
    """Cut a log on the grid that its settings give. Its arrays are reused, to save memory."""
    if log.config.baskets:
        join_baskets(log)
    grid = lay_grid(log)
    if not log.config.final_marks:
        return assemble(cut_on_grid(log, grid))
    drop_events_after_the_end(log)
    return assemble(without_windows_after_the_end(cut_on_grid(log, grid)))


def cut_on_grid(log: Rows, grid: Grid, first_stamps: Float[np.ndarray, " users"] | None = None) -> EventData:
    """Each user's windows, from that of their first event. Stamps are in the grid's steps.

    Args:
        first_stamps: Of each user's first event ever, where the log holds only their later ones. Such a
            log need not lie on the tick's lattice, so its events keep the order of their stamps.
    """
    # A stream is one user's events in one file.
    firsts = np.flatnonzero(run_starts(log.user, log.file))
    bounds = np.append(firsts, len(log.stamp))
    file = log.file[firsts]
    observed = int((grid.windows[file] - grid.locate(log.stamp[firsts], file)[0]).sum())
    if observed > limits.MAX_SEQUENCES and not log.config.min_events:
        raise too_short(log, f"{observed:,} sequences, above the limit of {limits.MAX_SEQUENCES:,}")
    user_keys = hashing.hash_texts(log.user_ids, log.config.seed, "user")
    mark_keys = hashing.hash_texts(log.labels, log.config.seed, "mark")
    gaps, rows = np.empty(len(log.stamp)), np.arange(len(log.details or ()))
    chunks = [
        _cut_streams(log, grid, events, user_keys, mark_keys, first_stamps, gaps, rows[events])
        for events in _whole_streams(bounds) or [slice(0)]
    ]
    user, file, origin, lengths, tail = map(np.concatenate, zip(*chunks, strict=True))
    log.report.drop("quiet windows, by data.min_events", observed - len(lengths))
    log.stamp /= grid.scale
    sequences = Sequences(
        offsets=np.concatenate([[0], np.cumsum(lengths)]),
        gaps=gaps,
        marks=log.mark,
        tail=tail,
        given=np.zeros(len(tail), np.int32),
        wait=np.zeros(len(tail)),
        labels=log.labels,
        origin=origin if log.clock.dated else None,
        details=rows_of(log.details, rows),
        final_marks=log.config.final_marks,
    )
    return EventData(
        sequences=sequences,
        user=user,
        user_ids=log.user_ids,
        file=file,
        origin=origin,
        stamps=log.stamp,
        end=float(grid.end.max() / grid.scale),
        kind="log",
        window=grid.window / grid.scale,
        clock=log.clock,
        config=log.config,
        report=log.report,
    )


def _whole_streams(bounds: Int[np.ndarray, " bounds"]) -> list[slice]:
    cuts = bounds[np.searchsorted(bounds, np.arange(0, bounds[-1], limits.CHUNK))]
    return [slice(first, last) for first, last in pairwise(np.unique(np.append(cuts, bounds[-1])))]


def _cut_streams(
    log: Rows,
    grid: Grid,
    events: slice,
    user_keys: np.ndarray,
    mark_keys: np.ndarray,
    first_stamps: Float[np.ndarray, " users"] | None,
    gaps: Float[np.ndarray, " events"],
    rows: Int[np.ndarray, " details"],
) -> tuple[np.ndarray, ...]:
    """Fill in the gaps of some whole streams, and give their windows' user, file, origin, events and tail.

    Stamps, marks and the `rows` of their details, if there are any, are put in the order of the gaps.
    """

    user, file = log.user[events], log.file[events]
    window, time = spread(log, grid, events, user_keys, mark_keys, first_stamps, rows)
    new_stream = run_starts(user, file)
    firsts, stream = np.flatnonzero(new_stream), np.cumsum(new_stream) - 1
    new_window = new_stream | run_starts(window)
    gaps[events] = np.where(new_window, time, np.diff(time, prepend=0.0)) / grid.scale

    heads = np.flatnonzero(new_window)
    counts = np.diff(heads, append=len(time))
    if log.config.min_events:  # Quiet windows would be dropped, so they are never made.
        owner, index, lengths, last = heads, window[heads], counts, time[heads + counts - 1]
    else:
        spans = grid.windows[file[firsts]].astype(np.int64) - window[firsts]
        owner, index = np.repeat(firsts, spans), ranges(window[firsts], spans)
        occupied = (np.cumsum(spans) - spans - window[firsts])[stream[heads]] + window[heads]
        lengths, last = np.zeros(len(index), np.int64), np.zeros(len(index))
        lengths[occupied], last[occupied] = counts, time[heads + counts - 1]
    origin = (grid.start[file[owner]] + index * grid.window) / grid.scale
    tail = np.maximum(grid.length(index, file[owner]) - last, 0) / grid.scale
    return user[owner], file[owner], origin, lengths, tail


def _draw_offsets(
    keys: tuple[np.ndarray, ...], mark_keys: np.ndarray, new_stamp: Bool[np.ndarray, " n"], file_order: bool
) -> Float[np.ndarray, " n"]:
    if file_order:
        return hashing.uniform(*keys, rank_in_run(new_stamp).view(np.uint64))
    occurrence = rank_in_run(new_stamp | run_starts(mark_keys))
    return hashing.uniform(*keys, mark_keys, occurrence.view(np.uint64))


def spread(
    log: Rows,
    grid: Grid,
    events: slice,
    user_keys: np.ndarray,
    mark_keys: np.ndarray,
    first_stamps: Float[np.ndarray, " users"] | None,
    rows: Int[np.ndarray, " details"],
) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """Each event's window and its spread time there. The events are put in the order of those times."""

    def reorder(order: Int[np.ndarray, " n"]) -> None:
        stamp[:], mark[:], rows[:] = stamp[order], mark[order], rows[order[: len(rows)]]

    user, file, stamp, mark = log.user[events], log.file[events], log.stamp[events], log.mark[events]
    new_stream = run_starts(user, file)
    firsts, stream = np.flatnonzero(new_stream), np.cumsum(new_stream) - 1
    window, time = grid.locate(stamp, file)
    new_window, new_stamp = new_stream | run_starts(window), new_stream | run_starts(stamp)
    log.report.ties += int((~new_stamp).sum())

    room = np.maximum(grid.length(window, file) - time, 0)
    if grid.tick and len(stamp):
        # Ticks since the user's first event stand for the time, whatever the file's unit and zero.
        zero = stamp[firsts][stream] if first_stamps is None else first_stamps[user]
        ticks = np.abs(np.rint((stamp - zero) / grid.tick)).view(np.uint64)
        keys = (user_keys[user], ticks)
        draw = _draw_offsets(keys, mark_keys[mark], new_stamp, log.config.ties == "file_order")
        length = tick_lengths(stamp, grid.tick, log.clock)
        if grid.lead:  # a month may begin before its window
            length -= np.maximum(grid.start[file] + window * grid.window - stamp, 0)
        time += draw * np.minimum(length, room)
        order = order_after_spreading(time, new_window)
        # Where ticks overlap, events that keep their order take the spread times in turn.
        if log.config.ties == "spread":
            reorder(order if first_stamps is None else order_after_spreading(time, new_stamp))
        time = time[order]
    if log.config.final_marks:
        reorder(np.lexsort((among(log.labels, log.config.final_marks)[mark], stream)))
    return window, time
