"""Laying the grid of windows over a reader's rows: its span, its tick and the length of its windows.

What the settings leave open is inferred here, and written back into `rows.config`.
"""

from dataclasses import replace

import numpy as np

from tpp_jax.events import limits
from tpp_jax.events.clock import DAY
from tpp_jax.events.grid import FixedPoint, Grid
from tpp_jax.events.rows import Rows
from tpp_jax.events.segments import run_starts
from tpp_jax.events.tick_inference import lattice_of_dates, lattice_of_numbers
from tpp_jax.events.ticks import ON_LATTICE, find_anchor, grid_start, in_months, point_before, tick_after

Span = tuple[float, float]  # a start and an end

_EVENTS_PER_WINDOW = 16  # that a suggested window holds at most, for the average user
_FEWEST_WINDOWS = 8  # that the suggested length leaves in the log
_ROUND_WINDOWS = ("1ms", "1s", "10s", "1min", "10min", "1h", "6h", "1d", "7d", "28d", "91d", "364d")
_ROUND_MONTHS = ("1mo", "3mo", "6mo", "12mo")


def lay_grids(rows: Rows) -> dict[int, Grid]:
    """The grid of each file.

    The rows' stamps are converted to fixed point, and those outside `data.start` and `data.end` are dropped.
    """
    config = rows.config
    fixed = FixedPoint.fitting(rows.stamp, rows.clock)
    scale = fixed.scale
    if not rows.clock.dated:  # Dates come in microseconds already.
        rows.stamp = fixed.of_stamps(rows.stamp)
    start = -np.inf if config.start is None else fixed.of(rows.clock.instant(config.start, "data.start"))
    end = np.inf if config.end is None else fixed.of(rows.clock.instant(config.end, "data.end"))
    rows.keep_between(start, end, scale)

    if config.tick is None:
        tick = _infer_tick(rows, fixed)
        rows.config = replace(rows.config, tick=rows.clock.spell_duration(tick / scale))
    else:
        tick = fixed.of(rows.clock.duration(config.tick, "data.tick"))
    if config.start is None:
        start = _start_on_lattice(rows, tick)
    spans = _spans(rows, start, end, tick)
    rows.report.start = float(min(start for start, _ in spans.values()) / scale)

    suggested = _suggest_window(rows, spans, tick, scale)
    tick_exceeds_a_day = rows.clock.dated and tick > DAY
    if tick_exceeds_a_day and config.tick is None:
        suggested = np.floor(suggested * scale / tick + 1e-9) * tick / scale  # a whole number of ticks
    rows.report.suggested_window = suggested
    if config.window is None:
        rows.config = replace(rows.config, window=rows.clock.spell_duration(suggested))
        rows.report.notes.append(f"data.window is not set, so the suggested {rows.config.window} is used.")
    window = fixed.of(rows.clock.duration(rows.config.window, "data.window"))
    if tick_exceeds_a_day and window % tick:
        rows.report.notes.append(
            f"Windows of {rows.config.window} cut ticks of {rows.config.tick}, and no event is spread past "
            "its window's end: make data.window a multiple of the tick."
        )
    return {file: Grid(scale, tick, window, *span, rows.clock) for file, span in spans.items()}


def _infer_tick(rows: Rows, fixed: FixedPoint) -> float:
    """The tick of the rows' stamps. If it follows the clocks of another zone, that becomes `tick_zone`."""
    if rows.clock.dated:
        tick, holds, zone = lattice_of_dates(rows.stamp, rows.clock)
        if tick >= DAY and zone != rows.clock.lattice_zone:
            rows.clock = replace(rows.clock, tick_zone=zone)
            rows.config = replace(rows.config, tick_zone=zone)
            rows.report.notes.append(
                f"The times follow the clocks of {zone}, and so does the tick. If the log is from there, or "
                "from a zone like it, set data.timezone."
            )
    else:
        tick, holds, _ = lattice_of_numbers(rows.stamp / fixed.extra_scale, fixed.is_whole)
        tick *= fixed.extra_scale
    if len(off := np.flatnonzero(~holds)):
        clock = rows.clock
        examples = "; ".join(
            f"user {rows.user_ids[rows.user[row]]!r} at {clock.spell_instant(rows.stamp[row] / fixed.scale)}"
            for row in off[:3]
        )
        rows.report.notes.append(
            f"{len(off):,} row(s) lie off the grid of {clock.spell_duration(tick / fixed.scale)} that "
            f"holds the rest: {examples}. They keep their times. If the clock is that fine, set data.tick."
        )
    return tick


def _start_on_lattice(rows: Rows, tick: float) -> float:
    """The point of the lattice before a first stamp that lies off it, or else minus infinity.

    Windows that opened at such a stamp would each cut a tick in two.
    """
    anchor = find_anchor(rows.stamp, tick, rows.clock, share=0.98)
    if anchor is None:
        return -np.inf
    first = rows.stamp.min()
    (point,) = point_before(np.array([first]), anchor, tick, rows.clock)
    return float(point) if first - point > ON_LATTICE * tick else -np.inf


def _spans(rows: Rows, start: float, end: float, tick: float) -> dict[int, Span]:
    """When the observation of each file starts and ends. An infinite `start` or `end` is left to the stamps.

    Files that overlap in time share a span. A file that follows another has its own, since otherwise the
    earlier file's users would seem to fall silent.
    """
    files = np.flatnonzero(np.bincount(rows.file)).tolist()
    firsts = np.array([rows.stamp.min(where=rows.file == file, initial=np.inf) for file in files])
    lasts = np.array([rows.stamp.max(where=rows.file == file, initial=-np.inf) for file in files])
    spans = {}
    for file, first, last in zip(files, firsts, lasts, strict=True):
        earlier = (lasts <= first) & (firsts < last)
        later = (firsts >= last) & (lasts > first)
        overlapping = ~(earlier | later)
        own_start = firsts[overlapping].min() if earlier.any() or np.isinf(start) else start
        own_end = (
            tick_after(lasts[overlapping].max(), tick, rows.clock) if later.any() or np.isinf(end) else end
        )
        spans[file] = (float(grid_start(own_start, tick, rows.clock)), float(own_end))
    return spans


def _suggest_window(rows: Rows, spans: dict[int, Span], tick: float, scale: float) -> float:
    """A round length, in the model's unit, that holds about a dozen of a user's events."""
    first = np.flatnonzero(run_starts(rows.user, rows.file))
    ends = np.select([rows.file[first] == file for file in spans], [end for _, end in spans.values()])
    time_observed = (ends - rows.stamp[first]).sum() / scale
    start, end = spans[0]
    span = (end - start) / scale

    ideal = min(_EVENTS_PER_WINDOW * time_observed / len(rows.stamp), span / _FEWEST_WINDOWS)
    ideal = max(ideal, 2 * span / limits.MAX_WINDOWS)
    if rows.clock.dated:
        monthly = in_months(round(tick), rows.clock)
        choices = [rows.clock.duration(length) for length in (_ROUND_MONTHS if monthly else _ROUND_WINDOWS)]
    else:
        power = int(np.floor(np.log10(ideal)))
        choices = [float(f"{digit}e{exponent}") for exponent in (power - 1, power) for digit in (1, 2, 5)]
    shortest_allowed = next((choice for choice in choices if span <= choice * limits.MAX_WINDOWS), choices[0])
    return max(tick / scale, shortest_allowed, *(choice for choice in choices if choice <= ideal))
