"""Finding a log's tick: the step of the coarsest lattice that holds nearly all its stamps. See `ticks`."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from tpp_jax.events.clock import DAY, MICROSECONDS, MONTH, Clock
from tpp_jax.events.ticks import ON_LATTICE, LocalTimes, Times, month_of, month_start, sample_of, to_local

Integers = Int[np.ndarray, " n"]
Mask = Bool[np.ndarray, " n"]

_NEARLY_ALL = 0.99  # the share of the stamps that a lattice must hold
_MOST_OF_SAMPLE = 0.9  # the share of a sample that it must hold before all stamps are checked
_ODDS = 500  # against a few dates falling on a lattice of weeks or months by chance
_LARGEST_INTEGER = 2**62  # that int64 holds with room to spare
_HOUR = MICROSECONDS["h"]
_WEEK = 7 * DAY
# One zone for each usual rule of summer time, for logs that follow some zone's clocks and do not say whose.
_SUMMER_TIME_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "Europe/London"),
    *("Europe/Berlin", "Europe/Helsinki", "Europe/Moscow", "Australia/Sydney", "Pacific/Auckland"),
    *("America/Sao_Paulo", "America/Santiago", "America/Mexico_City", "Asia/Jerusalem", "Asia/Tehran"),
    "Africa/Cairo",
)


class Lattice(NamedTuple):
    tick: float
    holds: Mask  # the stamps that lie on it
    zone: str = "UTC"  # whose clocks it follows


def lattice_of_dates(stamps: Times, clock: Clock) -> Lattice:
    """The coarsest lattice in the clock's zone, in UTC, or in a zone whose summer time fits the stamps."""
    found = [_lattice_in_zone(stamps, zone) for zone in dict.fromkeys([clock.lattice_zone, "UTC"])]
    if all(lattice.tick < DAY for lattice in found) and (zone := _summer_time_zone(sample_of(stamps))):
        found.append(_lattice_in_zone(stamps, zone))
    return max(found, key=lambda lattice: (lattice.tick, lattice.holds.sum()))


def _summer_time_zone(stamps: Times) -> str | None:
    """A zone in which the stamps are whole days apart, if they are an hour off that for part of the year."""
    times_of_day, counts = np.unique(stamps % DAY, return_counts=True)
    shifts = (stamps - times_of_day[counts.argmax()]) % DAY
    if np.isin(shifts, (0, _HOUR, DAY - _HOUR)).mean() <= _MOST_OF_SAMPLE:
        return None
    # Several zones change their clocks on the same days. Prefer one in which the stamps are midnights.
    zones = sorted(_SUMMER_TIME_ZONES, key=lambda zone: _majority(to_local(stamps, zone) % DAY) != 0)
    return next((zone for zone in zones if _lattice_in_zone(stamps, zone).tick >= DAY), None)


def _lattice_in_zone(stamps: Times, zone: str) -> Lattice:
    """The coarsest lattice on one zone's clocks: a divisor of a day, or else weeks or months."""
    local = to_local(stamps, zone)
    holds = _on_coarsest_lattice(local, divisor_of=DAY)
    held = local[holds]
    tick = float(np.gcd(_common_step(held) or held[0], DAY))
    if tick < DAY:
        return Lattice(tick, holds, zone)
    other_dates = len(np.unique(held)) - 1

    def beyond_chance(multiple: float) -> bool:
        """Whether there are too many dates for all to be a multiple apart by coincidence."""
        return other_dates * np.log(multiple) >= np.log(_ODDS)

    month = month_of(local)
    # The day of the month may be counted from the month's start, or back from its end.
    for edge in (month_start(month), month_start(month + 1)):
        monthly = _in_majority(local - edge)
        if beyond_chance(30) and _is_nearly_all(monthly, local):
            months = _common_step(month[monthly])
            return Lattice(float(MONTH * (months if beyond_chance(months) else 1)), monthly, zone)
    weekly = _in_majority(local % _WEEK)
    if beyond_chance(7) and _is_nearly_all(weekly, local):
        weeks = _common_step(local[weekly]) // _WEEK
        return Lattice(float(_WEEK * (weeks if beyond_chance(weeks) else 1)), weekly, zone)
    return Lattice(tick, holds, zone)


def lattice_of_numbers(stamps: Times, are_whole: bool) -> Lattice:
    """The coarsest lattice of plain numbers."""
    if are_whole and np.ptp(stamps) < _LARGEST_INTEGER:
        holds = _on_coarsest_lattice((stamps - stamps.min()).astype(np.int64))
    else:
        holds = _on_fractional_lattice(stamps)
    held = stamps[holds]
    if are_whole and np.ptp(held) < _LARGEST_INTEGER:
        return Lattice(float(_common_step((held - held.min()).astype(np.int64)) or 1), holds)
    return Lattice(_smallest_step(held), holds)


def _on_fractional_lattice(stamps: Times) -> Mask:
    """The stamps on a lattice of their median step or of a decimal one. Without such a lattice, all."""
    middle = np.quantile(stamps, 0.5, method="lower")
    steps = np.diff(np.unique(sample_of(stamps)))
    for step in [np.median(steps), *10.0 ** -np.arange(4)] if len(steps) else []:
        multiples = (stamps - middle) / step
        holds = np.abs(multiples - np.rint(multiples)) < ON_LATTICE
        if _is_nearly_all(holds, stamps):
            return holds
    return np.ones(len(stamps), bool)


def _smallest_step(stamps: Times) -> float:
    """The smallest difference between stamps, or 0 if they lie on no lattice and no two are equal."""
    differences = np.diff(np.sort(stamps))
    rounding_error = 4 * np.spacing(np.abs(stamps).max())
    steps = differences[differences > rounding_error]
    if not steps.size:
        return 1.0
    multiples = steps / steps.min()
    on_lattice = len(steps) > 1 and np.abs(multiples - np.rint(multiples)).max() < 1e-3
    has_ties = len(steps) < len(differences)
    return float(steps.min()) if on_lattice or has_ties else 0.0


def _on_coarsest_lattice(stamps: Integers, divisor_of: int = 0) -> Mask:
    """The stamps on the coarsest lattice whose step divides `divisor_of`. Every step divides 0.

    The search begins with the step that holds all stamps, and multiplies it by one prime at a time for as
    long as the lattice still holds nearly all.
    """
    step = int(np.gcd(_common_step(stamps), divisor_of))
    sample = sample_of(stamps)
    holds = np.ones(len(stamps), bool)
    for prime in (2, 3, 5, 7):
        while 0 < (wider := step * prime) < _LARGEST_INTEGER and divisor_of % wider == 0:
            phase = _majority(sample % wider)
            if np.mean(sample % wider == phase) < _MOST_OF_SAMPLE:
                break
            wider_holds = stamps % wider == phase
            if not _is_nearly_all(wider_holds, stamps):
                break
            step = wider
            holds = wider_holds
    return holds


def _is_nearly_all(holds: Mask, stamps: Times | LocalTimes) -> bool:
    """Whether a lattice holds nearly all stamps, and three distinct ones: any two lie on some lattice."""
    if holds.mean() < _NEARLY_ALL:
        return False
    held = stamps[holds]
    return bool(((held > held.min()) & (held < held.max())).any())


def _common_step(values: Integers) -> int:
    """The greatest common divisor of the differences, which is 0 if all values are equal."""
    return int(np.gcd.reduce(values - values[0]))


def _majority(values: Integers) -> int:
    """The value that more than half of the entries have, if there is one. The median is then that value."""
    middle = len(values) // 2
    return int(np.partition(values, middle)[middle])


def _in_majority(values: Integers) -> Mask:
    return values == _majority(values)
