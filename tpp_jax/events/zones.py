"""Time zones as tables of their changes of clocks, which NumPy and JAX can both search."""

import functools
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.errors import InputError

MINUTES_A_DAY = 1440
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS_SEARCHED = range(-25_567, 47_482, 5)  # from 1900 to 2100; outside them the nearest offset holds


class ClockChanges(NamedTuple):
    """Local time is UTC plus `offsets[n]` minutes, once `n` of the changes have happened."""

    minutes: Int[np.ndarray, " changes"]  # since 1970, in UTC
    offsets: Int[np.ndarray, " changes+1"]

    def offset_at(self, minutes: Float[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """The offset from UTC at each of some instants, which are given in minutes since 1970."""
        return self.offsets[np.searchsorted(self.minutes, minutes, side="right")]


def zone_named(name: str, key: str = "data.timezone") -> ZoneInfo:
    """The zone with an IANA name. `key` is the setting to blame for a wrong one."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{key} is {name!r}: give an IANA name, such as America/New_York or UTC.") from None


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


def minute_of_week(local_minutes: Any) -> Any:
    """Minutes since Monday began, from local minutes since 1970, which began on a Thursday."""
    return (local_minutes + 3 * MINUTES_A_DAY) % (7 * MINUTES_A_DAY)


def local_minutes(days: Float[np.ndarray, "*shape"], zone: str) -> Int[np.ndarray, "*shape"]:
    """Whole minutes since 1970 on a zone's clocks, from days since 1970 in UTC."""
    # The margin keeps a whole minute that rounding left a little short from falling into the one before.
    minutes = np.floor(days * MINUTES_A_DAY + 1e-4)
    return minutes.astype(int) + clock_changes(zone).offset_at(minutes)
