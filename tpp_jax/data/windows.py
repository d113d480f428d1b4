"""Cutting a flat log into windows.

Times here are in steps: microseconds, or a decimal fraction of the file's unit. They are whole
numbers wherever the file allows, so that no rounding moves an event across a boundary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.data import hashing, limits
from tpp_jax.data.clock import DAY
from tpp_jax.data.events import EventData, assemble
from tpp_jax.data.reading.logs import Log
from tpp_jax.data.sequences import Sequences, ranges
from tpp_jax.data.ties import decimal_scale, order_after_spreading, rank_in_run, resolution, run_starts
from tpp_jax.errors import InputError

_EVENTS_IN_WINDOW, _FEWEST_WINDOWS = 16, 8
_ROUND_WINDOWS = ("1ms", "1s", "10s", "1min", "10min", "1h", "6h", "1d", "7d", "28d", "91d", "364d")


@dataclass(frozen=True)
class Grid:
    scale: float  # steps in the model's unit
    tick: float
    window: float
    start: Float[np.ndarray, " 3"]  # for the training, validation and test file
    end: Float[np.ndarray, " 3"]

    @property
    def windows(self) -> Float[np.ndarray, " 3"]:
        """How many windows cover each file. The last may be short, but is more than a rounding error."""
        return np.maximum(np.ceil((self.end - self.start) / self.window * (1 - 1e-15)), 1)


def cut_into_windows(log: Log) -> EventData:
    """Consumes the log: its arrays are reused, to save memory."""
    grid = _lay_grid(log)
    # A stream is one user's events in one file.
    firsts = np.flatnonzero(run_starts(log.user, log.file))
    bounds = np.append(firsts, len(log.stamp))
    file = log.file[firsts]
    observed = int((grid.windows[file] - _locate(grid, log.stamp[firsts], file)[0]).sum())
    if observed > limits.MAX_SEQUENCES and not log.config.min_events:
        raise _too_short(log, f"{observed:,} sequences, above the limit of {limits.MAX_SEQUENCES:,}")
    user_keys = hashing.hash_texts(log.user_ids, log.config.seed, "user")
    mark_keys = hashing.hash_texts(log.labels, log.config.seed, "mark")
    gaps = np.empty(len(log.stamp))
    chunks = [
        _cut_streams(log, grid, events, user_keys, mark_keys, gaps) for events in _whole_streams(bounds)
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
    )
    return assemble(
        EventData(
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
    )


def _lay_grid(log: Log) -> Grid:
    """Put the stamps in steps, drop those outside `data.start` and `data.end`, and fill in the settings."""
    config, clock = log.config, log.clock
    dated = clock.form != "numbers"
    decimals = None if dated else decimal_scale(log.stamp)
    whole = dated or decimals is not None
    if decimals:
        log.stamp = np.rint(log.stamp * decimals)
    tick = resolution(log.stamp, whole, dated) if config.tick is None else 0.0
    scale = float(DAY) if dated else decimals or 1.0
    if decimals:
        # Spare decimal places, for settings that are finer than the stamps.
        spare = 10.0 ** np.clip(np.floor(np.log10(2**51 / max(np.abs(log.stamp).max(), 1))), 0, 6)
        log.stamp, tick, scale = log.stamp * spare, float(tick * spare), float(scale * spare)

    def steps(amount: float) -> float:
        nearest = np.rint(amount * scale)
        close = abs(amount * scale - nearest) <= 4 * np.spacing(abs(nearest))
        return float(nearest if whole and close else amount * scale)

    if config.tick is not None:
        tick = steps(clock.duration(config.tick, "data.tick"))
    start = -np.inf if config.start is None else steps(clock.instant(config.start, "data.start"))
    end = np.inf if config.end is None else steps(clock.instant(config.end, "data.end"))
    _keep_between(log, start, end, scale)
    starts, ends = _spans(log, start, end, tick)

    firsts = np.flatnonzero(run_starts(log.user, log.file))
    watched = (ends[log.file[firsts]] - log.stamp[firsts]).sum()
    suggested = _suggest_window(log, watched / scale, (ends[0] - starts[0]) / scale, tick / scale)
    log.report.start, log.report.suggested_window = float(starts.min() / scale), suggested
    setting = clock.spell_duration(suggested) if config.window is None else config.window
    if config.window is None:
        log.report.notes.append(f"data.window is not set, so the suggested {setting} is used.")
    log.config = replace(
        config,
        window=setting,
        tick=clock.spell_duration(tick / scale) if config.tick is None else config.tick,
    )
    grid = Grid(scale, tick, steps(clock.duration(setting, "data.window")), starts, ends)
    if grid.windows.max() > limits.MAX_WINDOWS:
        raise _too_short(log, f"{grid.windows.max():,.0f} windows, above the limit of {limits.MAX_WINDOWS:,}")
    return grid


def _keep_between(log: Log, start: float, end: float, scale: float) -> None:
    early, late = log.stamp < start, log.stamp >= end
    kept = ~(early | late)
    if kept.all():
        return
    if not np.array_equal(
        np.bincount(log.file[kept], minlength=3) > 0, np.bincount(log.file, minlength=3) > 0
    ):
        first, last = (log.clock.spell_instant(stamp / scale) for stamp in (log.stamp.min(), log.stamp.max()))
        raise InputError(
            f"{', '.join(log.report.files[:3])}: data.start and data.end leave a file with no events. "
            f"The times run from {first} to {last}: move the two apart."
        )
    log.report.drop("events before data.start", early.sum())
    log.report.drop("events at or after data.end", late.sum())
    log.user, log.file, log.stamp, log.mark = log.user[kept], log.file[kept], log.stamp[kept], log.mark[kept]


def _spans(
    log: Log, start: float, end: float, tick: float
) -> tuple[Float[np.ndarray, " 3"], Float[np.ndarray, " 3"]]:
    """When each file's observation starts and ends.

    Files that overlap in time share a span. One that follows another has its own: otherwise the earlier
    file's users would seem to fall silent.
    """
    present = np.flatnonzero(np.bincount(log.file))
    firsts = np.array([log.stamp.min(where=log.file == file, initial=np.inf) for file in present])
    lasts = np.array([log.stamp.max(where=log.file == file, initial=-np.inf) for file in present])
    starts, ends = np.empty(3), np.empty(3)
    for file, first, last in zip(present, firsts, lasts, strict=True):
        before, after = lasts <= first, firsts >= last
        before, after = before & ~after, after & ~before
        overlapping = ~(before | after)
        own_start, own_last = firsts[overlapping].min(), lasts[overlapping].max()
        where = slice(None) if file == 0 else file  # an absent file takes the training file's span
        starts[where] = own_start if before.any() or np.isinf(start) else start
        ends[where] = (
            max(own_last + tick, np.nextafter(own_last, np.inf)) if after.any() or np.isinf(end) else end
        )
    return starts, ends


def _suggest_window(log: Log, watched: float, span: float, tick: float) -> float:
    """A round length that holds a dozen or so of a user's events, and leaves several windows in the log."""
    ideal = max(
        min(_EVENTS_IN_WINDOW * watched / len(log.stamp), span / _FEWEST_WINDOWS),
        2 * span / limits.MAX_WINDOWS,
    )
    if log.clock.form == "numbers":
        power = int(np.floor(np.log10(ideal)))
        choices = [float(f"{digit}e{exponent}") for exponent in (power - 1, power) for digit in (1, 2, 5)]
    else:
        choices = [log.clock.duration(window) for window in _ROUND_WINDOWS]
    return max(tick, choices[0], *(choice for choice in choices if choice <= ideal))


def _too_short(log: Log, outcome: str) -> InputError:
    suggested = log.clock.spell_duration(log.report.suggested_window or 0.0)
    return InputError(
        f"{log.report.files[0]}: a data.window of {log.config.window} makes {outcome}. Use a longer one, "
        f"such as {suggested}, or cut off stray times with data.start and data.end."
    )


def _whole_streams(bounds: Int[np.ndarray, " bounds"]) -> Iterator[slice]:
    cuts = bounds[np.searchsorted(bounds, np.arange(0, bounds[-1], limits.CHUNK))]
    return (slice(first, last) for first, last in pairwise(np.unique(np.append(cuts, bounds[-1]))))


def _locate(
    grid: Grid, stamp: Float[np.ndarray, " n"], file: Int[np.ndarray, " n"]
) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """Each stamp's window, and its time within that window."""
    elapsed = stamp - grid.start[file]
    window = np.minimum(np.floor(elapsed / grid.window), grid.windows[file] - 1)
    return window.astype(np.int64), np.maximum(elapsed - window * grid.window, 0)


def _window_length(
    grid: Grid, window: Int[np.ndarray, " n"], file: Int[np.ndarray, " n"]
) -> Float[np.ndarray, " n"]:
    return np.minimum(grid.window, (grid.end - grid.start)[file] - window * grid.window)


def _cut_streams(
    log: Log,
    grid: Grid,
    events: slice,
    user_keys: np.ndarray,
    mark_keys: np.ndarray,
    gaps: Float[np.ndarray, " events"],
) -> tuple[np.ndarray, ...]:
    """Fill in the gaps of some whole streams, and give their windows' user, file, origin, events and tail."""
    user, file, stamp, mark = log.user[events], log.file[events], log.stamp[events], log.mark[events]
    new_stream = run_starts(user, file)
    firsts, stream = np.flatnonzero(new_stream), np.cumsum(new_stream) - 1
    window, time = _locate(grid, stamp, file)
    new_window, new_stamp = new_stream | run_starts(window), new_stream | run_starts(stamp)
    log.report.ties += int((~new_stamp).sum())

    room = np.maximum(_window_length(grid, window, file) - time, 0)
    if grid.tick:
        # Ticks since the user's first event stand for the time, whatever the file's unit and zero.
        ticks = np.rint((stamp - stamp[firsts][stream]) / grid.tick).view(np.uint64)
        keys = (user_keys[user], ticks)
        draw = _draw_offsets(keys, mark_keys[mark], new_stamp, log.config.ties == "file_order")
        time += draw * np.minimum(grid.tick, room)
        if log.config.ties == "file_order":
            # Where ticks overlap, the events take the spread times in the order that they came in.
            time = time[order_after_spreading(time, new_window)]
        else:
            order = order_after_spreading(time, new_window)
            time, stamp[:], mark[:] = time[order], stamp[order], mark[order]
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
    tail = np.maximum(_window_length(grid, index, file[owner]) - last, 0) / grid.scale
    return user[owner], file[owner], origin, lengths, tail


def _draw_offsets(
    keys: tuple[np.ndarray, ...], mark_keys: np.ndarray, new_stamp: Bool[np.ndarray, " n"], file_order: bool
) -> Float[np.ndarray, " n"]:
    if file_order:
        return hashing.uniform(*keys, rank_in_run(new_stamp).view(np.uint64))
    occurrence = rank_in_run(new_stamp | run_starts(mark_keys))
    return hashing.uniform(*keys, mark_keys, occurrence.view(np.uint64))
