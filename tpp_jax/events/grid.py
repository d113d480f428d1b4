"""The grid of windows on which a flat log is cut.

Times here are in steps: microseconds, or a decimal fraction of the file's unit. They are whole
numbers wherever the file allows, so that no rounding moves an event across a boundary.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.clock import DAY, Clock
from tpp_jax.events.report import with_remedy
from tpp_jax.events.rows import Rows
from tpp_jax.events.ticks import (
    anchor_among,
    grid_start,
    in_months,
    point_before,
    tick_after,
    tick_of_dates,
    tick_of_numbers,
)
from tpp_jax.events.ties import decimal_scale, run_starts

_EVENTS_IN_WINDOW, _FEWEST_WINDOWS = 16, 8
_ROUND_WINDOWS = ("1ms", "1s", "10s", "1min", "10min", "1h", "6h", "1d", "7d", "28d", "91d", "364d")
_ROUND_MONTHS = ("1mo", "3mo", "6mo", "12mo")


@dataclass(frozen=True)
class Grid:
    scale: float  # steps in the model's unit
    tick: float
    window: float
    start: Float[np.ndarray, " 3"]  # for the training, validation and test file
    end: Float[np.ndarray, " 3"]
    clock: Clock

    @property
    def lead(self) -> float:
        """Months do not keep step with windows, so each belongs to the window that holds its middle."""
        return min(self.tick, self.window) / 2 if in_months(self.tick, self.clock) else 0.0

    @property
    def windows(self) -> Float[np.ndarray, " 3"]:
        """How many windows cover each file. The last may be short, but is more than a rounding error."""
        return np.maximum(np.ceil((self.end - self.start) / self.window * (1 - 1e-15)), 1)

    def locate(
        self, stamp: Float[np.ndarray, " n"], file: Int[np.ndarray, " n"]
    ) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
        """Each stamp's window, and its time within that window."""
        elapsed = stamp - self.start[file]
        window = np.minimum(np.floor((elapsed + self.lead) / self.window), self.windows[file] - 1)
        return window.astype(np.int64), np.maximum(elapsed - window * self.window, 0)

    def length(self, window: Int[np.ndarray, " n"], file: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        return np.minimum(self.window, (self.end - self.start)[file] - window * self.window)


@dataclass(frozen=True)
class Steps:
    """The steps in which some stamps are whole numbers, if there are any."""

    decimals: float | None  # the power of ten that makes plain numbers whole
    spare: float  # a further one, for settings that are finer than the stamps
    dated: bool

    @classmethod
    def of(cls, stamps: Float[np.ndarray, " events"], clock: Clock) -> "Steps":
        decimals = None if clock.dated else decimal_scale(stamps)
        if not decimals:
            return cls(None, 1.0, clock.dated)
        largest = max(np.rint(np.abs(stamps).max() * decimals), 1)
        return cls(decimals, float(10.0 ** np.clip(np.floor(np.log10(2**51 / largest)), 0, 6)), False)

    @property
    def whole(self) -> bool:
        return self.dated or self.decimals is not None

    @property
    def scale(self) -> float:
        return float(DAY) if self.dated else (self.decimals or 1.0) * self.spare

    def of_stamps(self, stamps: Float[np.ndarray, " events"]) -> Float[np.ndarray, " events"]:
        """From microseconds or plain numbers."""
        return np.rint(stamps * self.decimals) * self.spare if self.decimals else stamps

    def __call__(self, amount: float) -> float:
        """From the model's unit."""
        nearest = np.rint(amount * self.scale)
        close = abs(amount * self.scale - nearest) <= 4 * np.spacing(abs(nearest))
        return float(nearest if self.whole and close else amount * self.scale)


def lay_grid(log: Rows) -> Grid:
    """Put the stamps in steps, drop those outside `data.start` and `data.end`, and fill in the settings."""
    config, clock = log.config, log.clock
    steps = Steps.of(log.stamp, clock)
    log.stamp, scale = steps.of_stamps(log.stamp), steps.scale
    start = -np.inf if config.start is None else steps(clock.instant(config.start, "data.start"))
    end = np.inf if config.end is None else steps(clock.instant(config.end, "data.end"))
    inferred = config.tick is None
    _keep_between(log, start, end, scale)
    if inferred:
        tick = _infer_tick(log, steps)
        config, clock = log.config, log.clock
    else:
        tick = steps(clock.duration(config.tick, "data.tick"))
    if np.isinf(start):
        start = _start_on_lattice(log, tick)
    starts, ends = _spans(log, start, end, tick)

    firsts = np.flatnonzero(run_starts(log.user, log.file))
    watched = (ends[log.file[firsts]] - log.stamp[firsts]).sum()
    suggested = _suggest_window(log, watched / scale, (ends[0] - starts[0]) / scale, tick / scale)
    coarse = clock.dated and tick > DAY
    if coarse and inferred:
        suggested = np.floor(suggested * scale / tick + 1e-9) * tick / scale
    log.report.start, log.report.suggested_window = float(starts.min() / scale), suggested
    setting = clock.spell_duration(suggested) if config.window is None else config.window
    if config.window is None:
        log.report.notes.append(f"data.window is not set, so the suggested {setting} is used.")
    log.config = replace(
        config,
        window=setting,
        tick=clock.spell_duration(tick / scale) if config.tick is None else config.tick,
    )
    grid = Grid(scale, tick, steps(clock.duration(setting, "data.window")), starts, ends, clock)
    if coarse and grid.window % tick:
        log.report.notes.append(
            f"Windows of {setting} cut ticks of {log.config.tick}, and no event is spread past its window's "
            "end: make data.window a multiple of the tick."
        )
    if grid.windows.max() > limits.MAX_WINDOWS:
        raise too_short(log, f"{grid.windows.max():,.0f} windows, above the limit of {limits.MAX_WINDOWS:,}")
    return grid


def _keep_between(log: Rows, start: float, end: float, scale: float) -> None:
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
    log.keep(kept)


def _spans(
    log: Rows, start: float, end: float, tick: float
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
        starts[where] = grid_start(own_start if before.any() or np.isinf(start) else start, tick, log.clock)
        ends[where] = tick_after(own_last, tick, log.clock) if after.any() or np.isinf(end) else end
    return starts, ends


def _suggest_window(log: Rows, watched: float, span: float, tick: float) -> float:
    """A round length that holds a dozen or so of a user's events, and leaves several windows in the log."""
    ideal = max(
        min(_EVENTS_IN_WINDOW * watched / len(log.stamp), span / _FEWEST_WINDOWS),
        2 * span / limits.MAX_WINDOWS,
    )
    if log.clock.form == "numbers":
        power = int(np.floor(np.log10(ideal)))
        choices = [float(f"{digit}e{exponent}") for exponent in (power - 1, power) for digit in (1, 2, 5)]
    else:
        monthly = in_months(round(tick * DAY), log.clock)
        choices = [log.clock.duration(window) for window in (_ROUND_MONTHS if monthly else _ROUND_WINDOWS)]
    least = next((choice for choice in choices if span <= choice * limits.MAX_WINDOWS), choices[0])
    return max(tick, least, *(choice for choice in choices if choice <= ideal))


def too_short(log: Rows, outcome: str) -> InputError:
    if log.report.strays:
        return InputError(with_remedy(log.report.strays))
    suggested = log.clock.spell_duration(log.report.suggested_window or 0.0)
    return InputError(
        f"{log.report.files[0]}: a data.window of {log.config.window} makes {outcome}. Use a longer one, "
        f"such as {suggested}, or cut off stray times with data.start and data.end."
    )


def _infer_tick(log: Rows, steps: Steps) -> float:
    """The step of the lattice that holds nearly all stamps. Its zone joins the settings."""
    if log.clock.dated:
        tick, zone, held = tick_of_dates(log.stamp, log.clock)
        if tick >= DAY and zone != log.clock.lattice_zone:
            log.clock, log.config = replace(log.clock, tick_zone=zone), replace(log.config, tick_zone=zone)
            log.report.notes.append(
                f"The times keep to the clocks of {zone}, and so does the tick. If the log is from there, or "
                "from a zone like it, set data.timezone."
            )
    else:
        tick, held = tick_of_numbers(log.stamp / steps.spare, steps.whole)
        tick *= steps.spare
    if len(off := np.flatnonzero(~held)):
        clock = log.clock
        examples = "; ".join(
            f"user {log.user_ids[log.user[row]]!r} at {clock.spell_instant(log.stamp[row] / steps.scale)}"
            for row in off[:3]
        )
        log.report.notes.append(
            f"{len(off):,} row(s) lie off the lattice of {clock.spell_duration(tick / steps.scale)} that "
            f"holds the rest: {examples}. They keep their times. If the clock is that fine, set data.tick."
        )
    return tick


def _start_on_lattice(log: Rows, tick: float) -> float:
    """The point before a first stamp that is off the lattice: windows from there would cut every tick."""
    first, anchor = log.stamp.min(keepdims=True), anchor_among(log.stamp, tick, log.clock, 0.98)
    if anchor is None or first[0] - (point := point_before(first, anchor, tick, log.clock)[0]) <= 1e-6 * tick:
        return -np.inf
    return float(point)


def boundary_before(time: float, anchor: float, window: float, clock: Clock) -> float:
    """The last point at or before `time` of the grid through `anchor`, in exact arithmetic."""

    def exact(value: float) -> Fraction:
        return Fraction(round(value * DAY), DAY) if clock.dated else Fraction(str(value))

    windows = math.floor((exact(time) - exact(anchor)) / exact(window))
    return float(exact(anchor) + windows * exact(window))
