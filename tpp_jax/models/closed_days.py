"""Days on which nobody has an event, although many were expected: an outage, a holiday, or a late `data.end`.

Such a day says nothing about any one user, so it must not count as their silence. A *gap* here is a run of
consecutive days without events. It is a closure if neither the calendar, nor chance, nor the habits of the
log explain it. Days are local, and numbered from 1970.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from tpp_jax.events.dataset import EventData
from tpp_jax.events.segments import run_starts
from tpp_jax.events.zones import MINUTES_A_DAY, local_minutes
from tpp_jax.models.calendar import Calendar

WEEK, MONTH = 7, 28  # days, over which the level beside a gap is measured
DAYS_JUDGED = 14  # of a gap; further into it, the level beside it says too little about what to expect
FALSE_ALARMS = 1e-3  # about the chance of finding a closure in a log that has none
HABIT = 0.1  # gaps of about one length that fill this share of the log are its habit, and will come again
QUIET = 0.1  # a day of which the calendar expects less than this share of a busy day is shut anyway
RANGES_NAMED = 5

PerDay = Float[np.ndarray, " days"]


def closed_days(data: EventData, calendar: Calendar) -> tuple[int, ...]:
    """The days of each closure, among the whole days from the first event to `data.fitted_until`.

    A day that is always shut, such as a Saturday, is included only if it has closed days on both sides.
    """
    days, active = _active_users(data, calendar.timezone)
    if not active.any():
        return ()
    pattern = _regular_pattern(days, active, calendar)
    shape = _gamma_shape(active, pattern)

    closures = []
    exposure = pattern.copy()
    gaps = [gap for (gap,) in ndimage.find_objects(ndimage.label(active == 0)[0])]
    # The longest come first and lose their exposure, so that a closure does not hide a shorter one beside it.
    for gap in sorted(gaps, key=lambda gap: -pattern[gap].sum()):
        sides = [slice(gap.start - 1, None, -1), slice(gap.stop, None)]
        level = min(_level_beside(active[side], exposure[side]) for side in sides if active[side].any())
        expected = level * pattern[gap][:DAYS_JUDGED]
        log_chance_of_nobody = -shape * np.log1p(expected / shape).sum()  # under a negative binomial
        if log_chance_of_nobody < np.log(FALSE_ALARMS / len(days)):
            exposure[gap] = 0
            usually_open = days[gap][pattern[gap] >= QUIET * pattern[gap].max()]
            closures.append(range(usually_open[0], usually_open[-1] + 1))
    lengths = np.array([len(closure) for closure in closures])
    exceptions = [closure for closure in closures if not _is_habit(len(closure), lengths, len(days))]
    return tuple(sorted(day for closure in exceptions for day in closure))


def closed_days_note(days: Sequence[int]) -> str:
    """Sentences that name some closed days, which are in order. There must be at least one."""
    subject = "that day does" if len(days) == 1 else f"those {len(days):,} days do"
    return (
        f"Nobody has an event on {_listed(days)}, though many were expected, so {subject} not count as "
        "silence. Forecasts assume no closures, unless data.calendar_path lists the past and future ones."
    )


def closures_ahead_note(calendar: Calendar | None, start: float, end: float) -> str:
    """Sentences on the days of a horizon whose date was closed in an earlier year. Empty if none was."""
    if calendar is None or calendar.season is None:
        return ""
    # A horizon that ends at midnight does not touch the next day.
    ends = np.array([start, end - 0.5 / MINUTES_A_DAY])
    first, last = (local_minutes(ends, calendar.timezone) // MINUTES_A_DAY).astype(int)
    ahead = np.arange(max(first, calendar.season.last + 1), last + 1)
    closed = np.array(calendar.season.closed, int)
    closed_before = ahead[np.isin(_month_and_day(ahead), _month_and_day(closed[closed < first]))]
    if not len(closed_before):
        return ""
    return (
        f"The forecast has business as usual on {_listed(closed_before.tolist())}, but nobody had an event "
        "then in an earlier year. If you will close again, it is too high: list the past and future closures "
        "in a calendar table, and train again with it as data.calendar_path."
    )


def _month_and_day(days: Int[np.ndarray, " days"]) -> list[str]:
    return [date[-5:] for date in np.datetime_as_string(days.astype("datetime64[D]"))]


def _listed(days: Sequence[int]) -> str:
    dates = np.array(days).astype("datetime64[D]")
    ranges = np.split(dates, np.flatnonzero(np.diff(days) > 1) + 1)
    names = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in ranges[:RANGES_NAMED]]
    if unnamed := sum(map(len, ranges[RANGES_NAMED:])):
        names.append(f"{unnamed:,} more day{'s' * (unnamed > 1)}")
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _active_users(data: EventData, timezone: str) -> tuple[Int[np.ndarray, " days"], PerDay]:
    """The days, and how many users of any split have an event on each. A burst thus counts only once."""
    log = data.log
    assert log is not None
    day_of_event = local_minutes(log.stamp, timezone) // MINUTES_A_DAY
    first = day_of_event.min()
    days = np.arange(first, local_minutes(np.array(data.fitted_until), timezone) // MINUTES_A_DAY)
    day_of_visit = day_of_event[run_starts(log.user, day_of_event)]
    return days, np.bincount(day_of_visit - first, minlength=len(days))[: len(days)].astype(float)


def _regular_pattern(days: Int[np.ndarray, " days"], active: PerDay, calendar: Calendar) -> PerDay:
    """The factor by which the weekday, the calendar's features and the day of the month scale each day."""
    level = _sum_nearby(active) / _sum_nearby(np.ones(len(days)))
    dates = days.astype("datetime64[D]")
    day_of_month = np.eye(31)[(dates - dates.astype("datetime64[M]")).astype(int)]
    is_repeated = day_of_month[level > 0].sum(0) > 1  # or a single empty day would explain itself

    pattern = np.ones(len(days))
    for column in np.hstack([calendar.design(days), day_of_month[:, is_repeated]]).T:
        ratio = (column @ active + 1) / (column @ (level * pattern) + 1)
        pattern *= ratio**column
    return pattern


def _gamma_shape(active: PerDay, pattern: PerDay) -> float:
    """One over the relative variance of a day's rate. The more the open days vary, the smaller it is."""
    is_open = active > 0
    expected = (pattern * _sum_nearby(active))[is_open] / _sum_nearby(pattern * is_open)[is_open]
    beyond_poisson = ((active[is_open] - expected) ** 2 - expected).sum() / (expected**2).sum()
    return float(1 / max(beyond_poisson, 1e-3))


def _level_beside(active: PerDay, exposure: PerDay) -> float:
    """The users a day to expect in a gap, from the days on one side of it, the nearest first."""
    week, month = (active[:days].sum() / exposure[:days].sum() for days in (WEEK, MONTH))
    # If the log is fading towards the gap, expect it to go on fading.
    return float(min(month, week * week / month))


def _is_habit(length: int, lengths: Int[np.ndarray, " closures"], days: int) -> bool:
    """Whether the other closures of about this length are common, as between a market's days."""
    is_alike = (length <= 3 * lengths) & (lengths <= 3 * length)
    return bool(lengths[is_alike].sum() - length > HABIT * days)


def _sum_nearby(values: PerDay) -> PerDay:
    return ndimage.convolve1d(values, np.ones(MONTH), mode="constant")
