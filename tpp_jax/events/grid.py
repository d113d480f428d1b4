"""The grid of windows that covers a flat log, in exact arithmetic.

A window of 0.1 does not divide 0.3 in floating point, so rounding could move an event across a boundary.
All arithmetic on the grid is therefore in fixed point: times are scaled until they are whole numbers, which
float64 adds and subtracts exactly.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.events.clock import DAY, Clock
from tpp_jax.events.ticks import Times, in_months

WindowNumbers = Int[np.ndarray, " n"]

_LARGEST_EXACT = 2**51  # whole numbers below this keep their last digit through a few operations
_MOST_EXTRA_DIGITS = 6


@dataclass(frozen=True)
class FixedPoint:
    """The scaling that makes a log's times whole numbers.

    Dates are counted in microseconds, and plain numbers in a decimal fraction of their unit. Numbers with
    too many digits for that stay as they are.
    """

    stamp_scale: float | None = None  # the factor that makes the stamps whole, if there is one
    extra_scale: float = 1.0  # a further power of ten, for a window or a tick that is finer than the stamps

    @classmethod
    def fitting(cls, stamps: Times, clock: Clock) -> "FixedPoint":
        """The scaling for a log with these stamps."""
        if clock.dated:
            return cls(float(DAY))
        largest = np.abs(stamps).max()
        for scale in 10.0 ** np.arange(16):
            if scale > 1 and largest * scale >= _LARGEST_EXACT:
                break
            # The first few stamps rule out most scales cheaply.
            if all((np.rint(part * scale) / scale == part).all() for part in (stamps[:1000], stamps)):
                spare_digits = np.floor(np.log10(_LARGEST_EXACT / max(np.rint(largest * scale), 1)))
                return cls(float(scale), float(10.0 ** np.clip(spare_digits, 0, _MOST_EXTRA_DIGITS)))
        return cls()

    @property
    def is_whole(self) -> bool:
        """Whether the stamps do become whole numbers."""
        return self.stamp_scale is not None

    @property
    def scale(self) -> float:
        """The factor from the model's unit to fixed point."""
        return (self.stamp_scale or 1.0) * self.extra_scale

    def of_stamps(self, stamps: Times) -> Times:
        """Convert the log's stamps from the model's unit."""
        return np.rint(stamps * self.stamp_scale) * self.extra_scale if self.stamp_scale else stamps

    def of(self, time: float) -> float:
        """Convert any instant or duration from the model's unit. Only a rounding error is rounded away."""
        scaled = time * self.scale
        nearest = np.rint(scaled)
        is_close = abs(scaled - nearest) <= 4 * np.spacing(abs(nearest))
        return float(nearest if self.is_whole and is_close else scaled)


@dataclass(frozen=True)
class Grid:
    """Windows of one length, numbered from 0 at `start`. The last is cut short at `end`.

    All its times, and those that its methods take and give, are in fixed point.
    """

    scale: float  # the factor from the model's unit to fixed point
    tick: float
    window: float
    start: float
    end: float
    clock: Clock

    @property
    def lead(self) -> float:
        """How long before its window a stamp may lie.

        Months do not keep step with windows of equal length. A stamp that stands for a month therefore
        belongs to the window that holds the middle of that month.
        """
        return min(self.tick, self.window) / 2 if in_months(self.tick, self.clock) else 0.0

    @property
    def num_windows(self) -> int:
        """How many windows there are. A rounding error at the end does not make one more."""
        count = np.ceil(np.divide(self.end - self.start, self.window) * (1 - 1e-15))
        return int(np.clip(count, 1, 2**62))

    def window_of(self, stamps: Times) -> WindowNumbers:
        """The number of each stamp's window."""
        number = np.floor((stamps - self.start + self.lead) / self.window)
        return number.clip(0, self.num_windows - 1).astype(np.int64)

    def start_of(self, window: WindowNumbers) -> Times:
        return self.start + window * self.window

    def length_of(self, window: WindowNumbers) -> Times:
        return np.minimum(self.window, self.end - self.start - window * self.window)


class ExactTimes(NamedTuple):
    """A log's grid, and the log's stamps in the fixed point of that grid."""

    grid: Grid
    stamp: Float[np.ndarray, " events"]
    first_stamp: Float[np.ndarray, " users"]


def boundary_before(time: float, boundary: float, window: float, clock: Clock) -> float:
    """The last boundary at or before `time`, of the grid that has the given one. All in the model's unit."""

    def exact(value: float) -> Fraction:
        return Fraction(round(value * DAY), DAY) if clock.dated else Fraction(str(value))

    windows = math.floor((exact(time) - exact(boundary)) / exact(window))
    return float(exact(boundary) + windows * exact(window))
