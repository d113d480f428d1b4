"""Time zones as tables of their changes of clocks, which NumPy and JAX can both search.

Every conversion between local time and UTC goes through these tables, and their rules come from the `tzdata`
package alone. The system, DuckDB and Arrow each have rules of their own, which are of different ages.
"""

import functools
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from importlib import resources
from itertools import pairwise
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from jaxtyping import Float, Int, Real

from tpp_jax.errors import InputError

MINUTES_A_DAY = 1440
MINUTE = 60_000_000  # in microseconds
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS_SEARCHED = range(-25_567, 47_482, 5)  # from 1900 to 2100; outside them the nearest offset holds

Microseconds = Real[np.ndarray, "*shape"]  # since 1970, in UTC or on a zone's clocks


class ClockChanges(NamedTuple):
    """Local time is UTC plus `offsets[n]` minutes, once `n` of the changes have happened."""

    minutes: Int[np.ndarray, " changes"]  # since 1970, in UTC
    offsets: Int[np.ndarray, " changes+1"]

    def offset_at(self, minutes: Real[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """The offset from UTC at each of some instants, which are given in minutes since 1970."""
        return self.offsets[np.searchsorted(self.minutes, minutes, side="right")]


@functools.cache
def zone_names() -> dict[str, str]:
    """All IANA names, such as America/New_York, by their spelling in lower case."""
    names = resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
    return {name.lower(): name for name in names}


def zone_named(name: str, key: str = "data.timezone") -> ZoneInfo:
    """The zone with an IANA name. `key` is the setting to blame for a wrong one."""
    if zone_names().get(name.lower()) != name:
        raise InputError(f"{key} is {name!r}: give an IANA name, such as America/New_York or UTC.")
    # `ZoneInfo(name)` would prefer the system's rules.
    with resources.files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


@functools.cache
def clock_changes(name: str) -> ClockChanges:
    """The changes of a zone. `zoneinfo` does not list them, so they are found by bisection."""
    zone = zone_named(name)

    def offset(minute: int) -> int:
        local = (EPOCH + timedelta(minutes=minute)).astimezone(zone)
        return round((local.utcoffset() or timedelta()).total_seconds() / 60)

    probes = [day * MINUTES_A_DAY for day in _DAYS_SEARCHED]
    minutes = []
    offsets = [offset(probes[0])]
    for before, after in pairwise(probes):
        if offset(after) != offsets[-1]:
            span = range(before, after + 1)
            minutes.append(span[bisect_left(span, True, key=lambda minute: offset(minute) != offsets[-1])])
            offsets.append(offset(after))
    return ClockChanges(np.array(minutes, np.int32), np.array(offsets, np.int32))


def to_local(instants: Microseconds, zone: str) -> Microseconds:
    """What a zone's clocks show at some instants."""
    if zone == "UTC":
        return instants
    return instants + MINUTE * clock_changes(zone).offset_at(instants // MINUTE).astype(np.int64)


def to_utc(local: Microseconds, zone: str) -> Microseconds:
    """The instants at which a zone's clocks show some times.

    A time that occurs twice means its second occurrence, and one that is skipped has the offset from before
    the change. Both follow from taking a new offset to hold from the first time that the clocks show with it.
    """
    if zone == "UTC":
        return local
    minutes, offsets = clock_changes(zone)
    changes_passed = np.searchsorted(minutes + offsets[1:], local // MINUTE, side="right")
    return local - MINUTE * offsets[changes_passed].astype(np.int64)


def place_in_calendar(instants: Microseconds, zone: str) -> Microseconds:
    """The local time from which to count whole days.

    Where the clocks skip midnight, as in Santiago, that day's first instant counts as its midnight.
    """
    local = to_local(instants, zone)
    midnight = local - local % (MINUTES_A_DAY * MINUTE)
    return np.where(to_utc(midnight, zone) == instants, midnight, local)


def minute_of_week(local_minutes: Any) -> Any:
    """Minutes since Monday began, from local minutes since 1970, which began on a Thursday."""
    return (local_minutes + 3 * MINUTES_A_DAY) % (7 * MINUTES_A_DAY)


def local_minutes(days: Float[np.ndarray, "*shape"], zone: str) -> Int[np.ndarray, "*shape"]:
    """Whole minutes since 1970 on a zone's clocks, from days since 1970 in UTC."""
    # The margin keeps a whole minute that rounding left a little short from falling into the one before.
    minutes = np.floor(days * MINUTES_A_DAY + 1e-4)
    return minutes.astype(int) + clock_changes(zone).offset_at(minutes)
