"""Arithmetic with ticks.

A log writes its times at some resolution, such as whole days, and that resolution is its *tick*. A stamp
stands for the whole tick that follows it. The *lattice* is the set of all instants that the log could write:
one every tick, counted from an *anchor*, which is any one of them.

Ticks need not be equally long. One of days follows the clocks of a time zone, and one of months follows the
calendar. Times here are in fixed point (see `grid`), which for dates means microseconds since 1970.
"""

import numpy as np
from jaxtyping import Float, Int, Shaped

from tpp_jax.events import zones
from tpp_jax.events.clock import DAY, MONTH, Clock

Times = Float[np.ndarray, " n"]
LocalTimes = Int[np.ndarray, " n"]  # microseconds since 1970 on a zone's clocks
Months = Int[np.ndarray, " n"]  # since January 1970

ON_LATTICE = 1e-6  # a stamp within this share of a tick from a point of the lattice lies on it
_SAMPLE_SIZE = 10_000
_ANCHORS_TRIED = 7


def in_months(tick: float, clock: Clock) -> bool:
    """Whether the tick is a number of calendar months."""
    return clock.dated and tick > 0 and tick % MONTH == 0


def _in_local_days(tick: float, clock: Clock) -> bool:
    """Whether the tick is a number of days in a zone whose clocks may change."""
    return clock.dated and clock.lattice_zone != "UTC" and tick >= DAY and not in_months(tick, clock)


def tick_lengths(stamps: Times, tick: float, clock: Clock) -> Times | float:
    """The length of each stamp's tick. A local day may have 23 or 25 hours, and a month 28 to 31 days."""
    zone = clock.lattice_zone
    if in_months(tick, clock):
        return _to_utc(_months_later(to_local(stamps, zone), round(tick / MONTH)), zone) - stamps
    if _in_local_days(tick, clock):
        return _to_utc(zones.place_in_calendar(stamps, zone).astype(np.int64) + int(tick), zone) - stamps
    return tick


def tick_after(stamp: float, tick: float, clock: Clock) -> float:
    """Where a log ends whose last event has this stamp. That is later than the stamp even without a tick."""
    length = np.max(tick_lengths(np.array([stamp]), tick, clock))
    return max(stamp + length, np.nextafter(stamp, np.inf))


def grid_start(start: float, tick: float, clock: Clock) -> float:
    """Where the first window opens, for a log that starts at `start`.

    Windows are of equal length, so they cannot all open at a local midnight. They open at the midnight of
    summer time, which is 23:00 in winter. A boundary at 01:00 would squeeze its day's events into one hour.
    """
    if not _in_local_days(tick, clock):
        return start
    offsets_in_a_year = _utc_offset(start + DAY * np.arange(0.0, 366, 15), clock.lattice_zone)
    return float(start - (offsets_in_a_year.max() - offsets_in_a_year[0]))


def point_before(times: Times, anchor: float, tick: float, clock: Clock) -> Times:
    """The last point of the lattice at or before each time."""
    if not (_in_local_days(tick, clock) or in_months(tick, clock)):
        return anchor + np.floor((times - anchor) / tick + 1e-9) * tick
    zone = clock.lattice_zone
    local = to_local(times, zone)
    local_anchor = to_local(np.array([anchor]), zone)
    if _in_local_days(tick, clock):
        return _to_utc(local - (local - local_anchor) % int(tick), zone)
    months_per_tick = round(tick / MONTH)
    months = (month_of(local) - month_of(local_anchor)) // months_per_tick * months_per_tick
    # The point in a time's own month may come after it.
    months = np.where(_months_later(local_anchor, months) > local, months - months_per_tick, months)
    return _to_utc(_months_later(local_anchor, months), zone)


def find_anchor(stamps: Times, tick: float, clock: Clock, share: float) -> float | None:
    """A stamp whose lattice holds more than `share` of the stamps, if there is one."""
    if not len(stamps) or not tick:
        return None
    stamps = np.sort(sample_of(stamps))
    candidates = np.unique(stamps[np.linspace(0, len(stamps) - 1, _ANCHORS_TRIED).astype(int)])
    shares = [
        np.mean(np.abs(point_before(stamps, anchor, tick, clock) - stamps) <= ON_LATTICE * tick)
        for anchor in candidates
    ]
    return float(candidates[np.argmax(shares)]) if max(shares) > share else None


def sample_of(stamps: Shaped[np.ndarray, " n"]) -> Shaped[np.ndarray, " fewer"]:
    """Evenly spaced entries, few enough that many lattices can be tried on them."""
    return stamps[:: 1 + len(stamps) // _SAMPLE_SIZE]


def to_local(stamps: Times, zone: str) -> LocalTimes:
    return zones.to_local(stamps, zone).astype(np.int64)


def _to_utc(local: LocalTimes, zone: str) -> Times:
    return zones.to_utc(local, zone).astype(np.float64)


def _utc_offset(stamps: Times, zone: str) -> Times:
    return zones.to_local(stamps, zone) - stamps


def month_of(local: LocalTimes) -> Months:
    return local.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def month_start(month: Months) -> LocalTimes:
    return month.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


def _months_later(local: LocalTimes, months: Months | int) -> LocalTimes:
    """The same day and time of a later month. The last day of a month goes to the last day of that one."""
    month = month_of(local)
    last_day = month_start(month + months + 1) - DAY + local % DAY
    same_day = np.minimum(local - month_start(month) + month_start(month + months), last_day)
    is_last_day = month_start(month + 1) - local <= DAY
    return np.where(is_last_day, last_day, same_day)
