"""From a reader's rows to an `EventLog`, and on to the windows that training and evaluation use."""

import copy
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.dataset import EventData, assemble
from tpp_jax.events.details import renumbered
from tpp_jax.events.grid import ExactTimes, Grid
from tpp_jax.events.layout import lay_grids
from tpp_jax.events.log import EventLog
from tpp_jax.events.report import USERS_AFTER_END, with_remedy
from tpp_jax.events.rows import Rows
from tpp_jax.events.segments import ranges, run_starts
from tpp_jax.events.ties import spread_events
from tpp_jax.events.views import cut
from tpp_jax.events.vocabulary import among


def build_log(rows: Rows) -> EventLog:
    """The log of some rows. They are changed in place."""
    return _log_of(rows, _apply_settings(rows))


def build_data(rows: Rows) -> EventData:
    """The log of some rows, with its windows. The rows are changed in place.

    Each user has whole windows, from the one that holds their first event. The rule of entry is applied
    later, by `entry.watched`, so that the fingerprint and the cache do not depend on it.
    """
    grids = _apply_settings(rows)
    _require_few_enough_windows(rows, grids)
    log = _log_of(rows, grids)
    data = _windows_of_file(rows, log, grids[0]) if len(grids) == 1 else _windows_of_files(rows, grids)
    rows.report.ties = int((~run_starts(rows.user, rows.file, rows.stamp)).sum())
    return replace(assemble(replace(data, end=log.now, report=rows.report)), log=log)


def _apply_settings(rows: Rows) -> dict[int, Grid]:
    """Turn the rows into events, with their stamps in fixed point, and give the grid of each file."""
    rows.event_id = None  # An event may be several rows, and the ids take much memory.
    if rows.config.baskets:
        rows.join_baskets()
    grids = lay_grids(rows)
    if rows.config.final_marks:
        rows.drop_after_final_marks()
    users_read = len(rows.user_ids)
    rows.user, rows.user_ids = renumbered(rows.user, rows.user_ids)
    rows.mark, rows.labels = renumbered(rows.mark, rows.labels, rows.details)
    reason = (
        USERS_AFTER_END if rows.config.start is None else "users with no event from data.start to data.end"
    )
    rows.report.drop(reason, users_read - len(rows.user_ids))
    return grids


def _log_of(rows: Rows, grids: dict[int, Grid]) -> EventLog:
    """The rows of the files with these grids as one log, which spans them all."""
    if len(grids) > 1:
        by_mark = [rows.mark] if rows.config.ties == "spread" else []
        rows = copy.copy(rows)
        rows.keep(np.lexsort([*by_mark, rows.stamp, rows.user]))
    grid = next(iter(grids.values()))
    stamp = rows.stamp / grid.scale
    is_final = among(rows.labels, rows.config.final_marks)[rows.mark]
    last_stamp = np.full(len(rows.user_ids), np.inf)
    last_stamp[rows.user[is_final]] = stamp[is_final]
    return EventLog(
        user_ids=rows.user_ids,
        labels=rows.labels,
        user=rows.user,
        stamp=stamp,
        mark=rows.mark,
        details=rows.details,
        first_stamp=_first_stamps(rows) / grid.scale,
        last_stamp=last_stamp,
        oldest=np.zeros(len(rows.user_ids), int),
        start=min(grid.start for grid in grids.values()) / grid.scale,
        now=max(grid.end for grid in grids.values()) / grid.scale,
        window=grid.window / grid.scale,
        tick=grid.tick / grid.scale,
        clock=rows.clock,
        config=rows.config,
        report=copy.deepcopy(rows.report),  # What the windows go on to drop is not dropped from the log.
    )


def _first_stamps(rows: Rows) -> Float[np.ndarray, " users"]:
    """The stamp of each user's first row, or infinity for a user who has none among these."""
    first = np.flatnonzero(run_starts(rows.user))
    stamps = np.full(len(rows.user_ids), np.inf)
    stamps[rows.user[first]] = rows.stamp[first]
    return stamps


def _windows_of_files(rows: Rows, grids: dict[int, Grid]) -> EventData:
    """Cut each file on its own grid, and put each user's windows in the order of the files."""
    parts = []
    for file, grid in grids.items():
        own_rows = copy.copy(rows)
        own_rows.keep(rows.file == file)
        part = _windows_of_file(own_rows, _log_of(own_rows, {file: grid}), grid)
        parts.append(replace(part, file=np.full_like(part.file, file)))
    return EventData.merged(parts)


def _windows_of_file(rows: Rows, log: EventLog, grid: Grid) -> EventData:
    """Each user's windows, from that of their first event to the last one, or to that of their final mark."""
    times = ExactTimes(grid, rows.stamp, _first_stamps(rows))
    events = spread_events(log, times, keep_stamp_order=False)
    is_first = run_starts(log.user)
    users = log.user[is_first]
    first_window = events.window[is_first]
    if log.config.min_events:  # Quiet windows would only be dropped again, so they are never made.
        occupied = run_starts(log.user, events.window)
        quiet = (grid.num_windows - first_window).sum() - occupied.sum()
        rows.report.drop("windows without events, since data.min_events is set", quiet)
        return cut(log, events, log.user[occupied], events.window[occupied])
    is_last = np.roll(is_first, -1)
    last_window = np.where(np.isfinite(log.last_stamp[users]), events.window[is_last], grid.num_windows - 1)
    counts = last_window + 1 - first_window
    return cut(log, events, np.repeat(users, counts), ranges(first_window, counts))


def _require_few_enough_windows(rows: Rows, grids: dict[int, Grid]) -> None:
    """Refuse a window so short, or a span so long, that memory would run out."""
    longest = max(grid.num_windows for grid in grids.values())
    if longest > limits.MAX_WINDOWS:
        raise _too_many(rows, f"{longest:,} windows, above the limit of {limits.MAX_WINDOWS:,}")
    first = np.flatnonzero(run_starts(rows.user, rows.file))
    total = sum(
        int((grid.num_windows - grid.window_of(rows.stamp[first[rows.file[first] == file]])).sum())
        for file, grid in grids.items()
    )
    if total > limits.MAX_SEQUENCES and not rows.config.min_events:
        raise _too_many(rows, f"{total:,} sequences, above the limit of {limits.MAX_SEQUENCES:,}")


def _too_many(rows: Rows, outcome: str) -> InputError:
    if rows.report.strays:  # They are the likelier cause.
        return InputError(with_remedy(rows.report.strays))
    suggested = rows.clock.spell_duration(rows.report.suggested_window or 0.0)
    return InputError(
        f"{rows.report.files[0]}: a data.window of {rows.config.window} makes {outcome}. Use a longer one, "
        f"such as {suggested}, or cut off stray times with data.start and data.end."
    )
