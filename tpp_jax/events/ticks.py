"""The lattice that a log's times lie on: its step, which is the tick, and its points.

Times here are in the grid's steps, which for dates are microseconds. A tick of days follows the clocks of a
zone, and a tick of months follows the calendar.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.clock import DAY, MICROSECONDS, MONTH, Clock
from tpp_jax.events.ties import resolution
from tpp_jax.events.zones import clock_changes

HELD = 0.99  # the share of the times that the lattice must hold
_ODDS = 500  # against a few dates falling on a lattice of weeks or months by chance
_SAMPLED = 10_000
_HOUR, _WEEK = MICROSECONDS["h"], 7 * DAY
# One zone for each usual rule of summer time, for logs that follow some clocks and do not say whose.
_CHANGING_ZONES = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "Europe/London"),
    *("Europe/Berlin", "Europe/Helsinki", "Europe/Moscow", "Australia/Sydney", "Pacific/Auckland"),
    *("America/Sao_Paulo", "America/Santiago", "America/Mexico_City", "Asia/Jerusalem", "Asia/Tehran"),
    "Africa/Cairo",
)

Stamps = Float[np.ndarray, " n"]
Whole = Int[np.ndarray, " n"]
Held = Bool[np.ndarray, " n"]


def tick_of_dates(stamps: Stamps, clock: Clock) -> tuple[float, str, Held]:
    """The longest tick that holds nearly all the stamps, the zone in which it does, and which it holds."""
    found = [_in_zone(stamps, zone) for zone in dict.fromkeys([clock.lattice_zone, "UTC"])]
    if max(tick for tick, *_ in found) < DAY and _an_hour_apart(stamps):
        # Of zones that change their clocks on the same days, the one in which these are midnights.
        zones = sorted(_CHANGING_ZONES, key=lambda zone: _usual(_local(_sample(stamps), zone) % DAY) != 0)
        fitting = (zone for zone in zones if _in_zone(_sample(stamps), zone)[0] >= DAY)
        found += [_in_zone(stamps, zone) for zone in [next(fitting, None)] if zone]
    return max(found, key=lambda lattice: (lattice[0], lattice[2].sum()))


def tick_of_numbers(stamps: Stamps, whole: bool) -> tuple[float, Held]:
    """The longest tick that holds nearly all the stamps, and which it holds."""
    if whole and np.ptp(stamps) < 2**62:
        held = _on_a_coarser_lattice((stamps - stamps.min()).astype(np.int64), None)
    else:
        middle, steps = np.quantile(stamps, 0.5, method="lower"), np.diff(np.unique(_sample(stamps)))
        held = np.ones(len(stamps), bool)
        for step in [np.median(steps), *10.0 ** -np.arange(4)] if len(steps) else ():
            multiples = (stamps - middle) / step
            if _holds(near := np.abs(multiples - np.rint(multiples)) < 1e-6, stamps):
                held = near
                break
    return resolution(stamps[held], whole, False), held


def in_months(tick: float, clock: Clock) -> bool:
    return clock.dated and tick > 0 and tick % MONTH == 0


def tick_lengths(stamps: Stamps, tick: float, clock: Clock) -> Stamps | float:
    """The tick that follows each stamp. A local day may have 23 or 25 hours, and a month 28 to 31 days."""
    zone = clock.lattice_zone
    if in_months(tick, clock):
        local = _local(stamps, zone)
        return _universal(_months_later(local, round(tick / MONTH)), zone) - stamps
    return tick - (_offset(stamps + tick, zone) - _offset(stamps, zone)) if _in_days(tick, clock) else tick


def tick_after(stamp: float, tick: float, clock: Clock) -> float:
    """Where a log ends whose last event has this stamp."""
    return max(stamp + np.max(tick_lengths(np.array([stamp]), tick, clock)), np.nextafter(stamp, np.inf))


def grid_start(start: float, tick: float, clock: Clock) -> float:
    """Windows are of equal length, so for whole local days they open at the midnight of summer time.

    A boundary at 01:00 would squeeze the events of its day into one hour.
    """
    if not _in_days(tick, clock) or in_months(tick, clock):
        return start
    offsets = _offset(start + DAY * np.arange(0.0, 366, 15), clock.lattice_zone)
    return float(start - (offsets.max() - offsets[0]))


def point_before(times: Stamps, anchor: float, tick: float, clock: Clock) -> Stamps:
    """The last point at or before each time, of the lattice through `anchor`."""
    if not (_in_days(tick, clock) or in_months(tick, clock)):
        return anchor + np.floor((times - anchor) / tick + 1e-9) * tick
    zone = clock.lattice_zone
    local, zero = _local(times, zone), _local(np.array([anchor]), zone)
    if not in_months(tick, clock):
        return _universal(zero + (local - zero) // int(tick) * int(tick), zone)
    step = round(tick / MONTH)
    months = (_month(local) - _month(zero)) // step * step
    return _universal(_months_later(zero, months - step * (_months_later(zero, months) > local)), zone)


def anchor_among(stamps: Stamps, tick: float, clock: Clock, share: float) -> float | None:
    """A stamp whose lattice holds more than a share of them, if there is one."""
    stamps = np.sort(_sample(stamps))
    tried = np.unique(stamps[np.linspace(0, len(stamps) - 1, 7).astype(int)]) if len(stamps) and tick else ()
    shares = [np.mean(np.abs(point_before(stamps, at, tick, clock) - stamps) <= 1e-6 * tick) for at in tried]
    return float(tried[np.argmax(shares)]) if max(shares, default=0) > share else None


def _in_zone(stamps: Stamps, zone: str) -> tuple[float, str, Held]:
    local = _local(stamps, zone)
    held = _on_a_coarser_lattice(local, DAY)
    on = local[held]
    tick = float(np.gcd(np.gcd.reduce(on - on[0]) or on[0], DAY))
    if tick < DAY:
        return tick, zone, held
    chances = len(np.unique(on)) - 1

    def is_plain(multiple: float) -> bool:
        return chances * np.log(multiple) >= np.log(_ODDS)

    month = _month(local)
    for edge in (month, month + 1):  # a day counted from the month's start, or from its end
        phase = local - _start_of(edge)
        if is_plain(30) and _holds(monthly := phase == _usual(phase), local):
            step = np.gcd.reduce(month[monthly] - month[monthly][0])
            return float(MONTH * (step if is_plain(step) else 1)), zone, monthly
    if is_plain(7) and _holds(weekly := local % _WEEK == _usual(local % _WEEK), local):
        step = np.gcd.reduce(local[weekly] - local[weekly][0]) // _WEEK
        return float(_WEEK * (step if is_plain(step) else 1)), zone, weekly
    return tick, zone, held


def _on_a_coarser_lattice(stamps: Whole, dividing: int | None) -> Held:
    """Widen the step that holds them all, a prime at a time, for as long as it holds nearly all."""
    step, sample = int(np.gcd(np.gcd.reduce(stamps - stamps[0]), dividing or 0)), _sample(stamps)
    held = np.ones(len(stamps), bool)
    for prime in (2, 3, 5, 7):
        while 0 < (wider := step * prime) < 2**62 and not (dividing or 0) % wider:
            phase = _usual(sample % wider)
            if np.mean(sample % wider == phase) < 0.9 or not _holds(on := stamps % wider == phase, stamps):
                break
            step, held = wider, on
    return held


def _holds(held: Held, stamps: Stamps | Whole) -> bool:
    """One or two times lie on any lattice, however many rows have them."""
    if held.mean() < HELD:
        return False
    on = stamps[held]
    return bool(((on > on.min()) & (on < on.max())).any())


def _an_hour_apart(stamps: Stamps) -> bool:
    """Whether nearly all fall at one time of day, or an hour from it."""
    sample = _sample(stamps)
    phases, counts = np.unique(sample % DAY, return_counts=True)
    return np.isin((sample - phases[counts.argmax()]) % DAY, (0, _HOUR, DAY - _HOUR)).mean() > 0.9


def _sample(stamps: np.ndarray) -> np.ndarray:
    return stamps[:: 1 + len(stamps) // _SAMPLED]


def _usual(values: Whole) -> int:
    """The value that most have, if most have one."""
    return int(np.partition(values, len(values) // 2)[len(values) // 2])


def _in_days(tick: float, clock: Clock) -> bool:
    return clock.dated and clock.lattice_zone != "UTC" and tick >= DAY


def _offset(stamps: Stamps | Whole, zone: str) -> Stamps:
    minute = float(MICROSECONDS["min"])
    return minute * clock_changes(zone).offset_at(stamps / minute)


def _local(stamps: Stamps, zone: str) -> Whole:
    return (stamps if zone == "UTC" else stamps + _offset(stamps, zone)).astype(np.int64)


def _universal(local: Whole, zone: str) -> Stamps:
    return local - _offset(local - _offset(local, zone), zone)


def _month(local: Whole) -> Whole:
    return local.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def _start_of(month: Whole) -> Whole:
    return month.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


def _months_later(local: Whole, months: Whole | int) -> Whole:
    """The same day and time of a later month. A month's last day stays the last."""
    month = _month(local)
    last_day = _start_of(month + months + 1) - DAY + local % DAY
    same_day = np.minimum(local - _start_of(month) + _start_of(month + months), last_day)
    return np.where(_start_of(month + 1) - local <= DAY, last_day, same_day)
