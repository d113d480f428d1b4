"""Silences of all users together that a log's own history makes implausible.

A stray row dated a year ahead makes one, and so do nights whose events were never applied. A silence is
compared with the same hours of earlier weeks, so nights and weekends expect nobody, and a log that is running
out expects few.

The visits that a silence lacks are those of the same hours last week, or of the second quietest of the last
four weeks if that had fewer. A silence of over a week is compared with periods of its own length. One that is
implausible gets only a note if the log has had two like it, or one at that time of an earlier year.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.events.log import EventLog
from tpp_jax.events.segments import run_starts

HOUR, WEEK, YEAR = 1 / 24, 7.0, 365.25  # in days
BINS_A_DAY = 24  # Where times are plain numbers or windows are short, "a day" below means so many bins.
MOST_BINS = 20_000  # that states keep, which is over two years of hours

SHORTEST = 20  # bins; a night that was never applied leaves at least 23
EARLIER_PERIODS = 4  # with which a silence is compared
FEWEST_VISITS = 50  # that must be missing; far more than chance needs, since visits come in clusters
FEWEST_USERS = 10  # fewer may well all pause at once, so proportionally more visits must be missing
LEAST_SHARE_OF_A_DAY = 1 / 3  # of an average day's visits; to miss fewer is only to open late
STRAY_SHARE = 0.1  # rows after a silence are strays if they make up less than this share of what it lacks

ALIKE = 1.5  # the largest ratio between the lengths of two silences that are alike
HABIT = 0.1  # silences that fill this share of the history are its habit
SAME_SEASON = 36  # days; Easter moves by up to 35

Times = Float[np.ndarray, " n"]


class UsersAndStamps(NamedTuple):
    """Some events, of which each user's lie together and in order."""

    user: Int[np.ndarray, " n"]
    stamp: Times


@dataclass(frozen=True, eq=False)
class Visits:
    """How many users had an event in each bin of time, which is usually an hour. Empty bins are left out.

    A user's events within one bin are one *visit*, so that a burst counts once.
    """

    width: float
    bins: Int[np.ndarray, " bins"]  # sorted; bin n opens at n * width
    counts: Int[np.ndarray, " bins"]

    @classmethod
    def none(cls, log: EventLog) -> "Visits":
        """No visits yet, in bins that suit the log."""
        width = min(HOUR, log.window / BINS_A_DAY) if log.clock.dated else log.window / BINS_A_DAY / WEEK
        return cls(width, np.zeros(0, np.int64), np.zeros(0, np.int64))

    @classmethod
    def of(cls, log: EventLog) -> "Visits":
        return cls.none(log).adding(UsersAndStamps(log.user, log.stamp))

    def adding(self, events: UsersAndStamps) -> "Visits":
        user, stamp = events
        # The margin keeps a stamp that rounding left a little short of its bin from falling into the last.
        bin_of_event = np.floor(stamp / self.width + 1e-6).clip(-(2.0**62), 2.0**62).astype(np.int64)
        new_bins, new_counts = np.unique(bin_of_event[run_starts(user, bin_of_event)], return_counts=True)
        bins, position = np.unique(np.append(self.bins, new_bins), return_inverse=True)
        counts = np.bincount(position, np.append(self.counts, new_counts), len(bins)).astype(np.int64)
        return Visits(self.width, bins, counts)

    def latest(self) -> "Visits":
        """The part that states keep."""
        return Visits(self.width, self.bins[-MOST_BINS:], self.counts[-MOST_BINS:])

    @cached_property
    def times(self) -> Float[np.ndarray, " bins"]:
        return self.bins * self.width

    def between(self, start: Times, end: Times) -> Int[np.ndarray, " n"]:
        """The visits in the bins that open from each start until its end."""
        before = np.append(0, np.cumsum(self.counts))
        visits = before[np.searchsorted(self.times, end)] - before[np.searchsorted(self.times, start)]
        return visits.clip(min=0)


class Silence(NamedTuple):
    """A span without events, in which many were expected."""

    start: float  # where the bin of the last event before it opens
    end: float  # likewise for the first event after it; or else `now`
    expected: int  # visits
    visits_after: int  # until `now`
    has_precedent: bool  # whether the log has had such closures before, as it would on holidays

    @property
    def ends_in_strays(self) -> bool:
        return 0 < self.visits_after < STRAY_SHARE * self.expected


def implausible_silences(visits: Visits, log: EventLog, since: float = -np.inf) -> list[Silence]:
    """The silences from `since` until `log.now` that neither chance nor the log's habits explain, in order.

    Of the log, only the clock and the number of users are read, so it may have forgotten its events.
    """
    if not len(visits.bins):
        return []
    start = visits.times
    end = np.append(start[1:], log.now)
    is_long = end - start >= SHORTEST * visits.width
    start, end = start[is_long], end[is_long]

    expected = _expected_visits(visits, log, start, end)
    needed = FEWEST_VISITS * max(1, FEWEST_USERS / len(log.user_ids))
    needed = np.maximum(needed, LEAST_SHARE_OF_A_DAY * _visits_a_day(visits, start))
    # An earlier silence counts on weaker evidence, or one just under the limit would not excuse the next.
    is_notable = expected >= needed / 4
    # The part of a silence before `since` was accepted earlier, so only the rest is judged.
    start_of_rest = np.maximum(start, since - _margin(visits, log) - visits.width / 2)
    missing = _expected_visits(visits, log, start_of_rest, end)
    visits_after = visits.between(end, np.full(len(end), np.inf))

    silences = []
    length = end - start
    for number in np.flatnonzero((end > since) & (np.minimum(missing, expected) >= needed)):
        as_long = is_notable & (start < start[number]) & (ALIKE * length >= length[number])
        history = start[number] - visits.times[0]
        if as_long.sum() >= 2 and length[as_long].sum() > HABIT * history:
            continue
        is_alike = as_long & (length <= ALIKE * length[number])
        a_year_before = log.clock.dated and _same_season(start[number] - start[as_long]).any()
        silences.append(
            Silence(
                start=float(start[number]),
                end=float(end[number]),
                expected=int(expected[number]),
                visits_after=int(visits_after[number]),
                has_precedent=bool(is_alike.sum() >= 2 or a_year_before),
            )
        )
    return silences


def _margin(visits: Visits, log: EventLog) -> float:
    """How much of each end of a silence is not judged.

    The events on either side recur in earlier periods, a little sooner or later: by a bin, by the hour of a
    change of clocks, or by a part of a tick, such as a month, whose length varies.
    """
    return max(1.5 * visits.width + HOUR * log.clock.dated, log.tick / 2)


def _expected_visits(visits: Visits, log: EventLog, start: Times, end: Times) -> Times:
    """A cautious estimate: the fewer of those in the period before, and in the second quietest of four."""
    # A silence of over a week has every weekday, so it is compared with the periods that lie next to it.
    shift = np.maximum(end - start, WEEK if log.clock.dated else 0)
    margin = _margin(visits, log)
    by_period = []
    for back in range(1, EARLIER_PERIODS + 1):
        earlier_start, earlier_end = start + margin - back * shift, end - margin - back * shift
        is_in_history = earlier_end > visits.times[0]
        by_period.append(np.where(is_in_history, visits.between(earlier_start, earlier_end), np.inf))
    expected = np.minimum(by_period[0], np.sort(by_period, 0)[1])
    return np.where(np.isfinite(expected), expected, 0)


def _visits_a_day(visits: Visits, until: Times) -> Times:
    days = EARLIER_PERIODS * WEEK
    return visits.between(until - days * BINS_A_DAY * visits.width, until) / days


def _same_season(days_earlier: Times) -> Bool[np.ndarray, " n"]:
    years = np.rint(days_earlier / YEAR)
    return (years >= 1) & (np.abs(days_earlier - years * YEAR) <= SAME_SEASON)
