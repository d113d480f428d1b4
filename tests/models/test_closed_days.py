"""Closures are found, and days that the calendar, chance or habit leave empty are not taken for them."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax import load_events
from tpp_jax.models.calendar import Calendar, Dates
from tpp_jax.models.closed_days import closed_days, closed_days_note, closures_ahead_note
from tpp_jax.models.season import Season

DATES = pd.date_range("2024-01-01", periods=400)  # from a Monday
DAY = np.arange(len(DATES))
FIRST = 19723  # in days since 1970


def closed_in(users_a_day, burst=1, timezone="UTC", **settings):
    """The closed days, counted from the first date, of a log with about so many active users on each day."""
    rng = np.random.default_rng(0)
    day = np.repeat(DAY, rng.poisson(users_a_day, len(DAY)))
    times = DATES[day] + pd.to_timedelta(rng.integers(4 * 3600, 86400, len(day)), "s")
    log = pd.DataFrame({"user": rng.integers(500, size=len(day)), "time": times})
    log = log.loc[log.index.repeat(burst)]
    data = load_events(log, window="28d", timezone=timezone, **{"end": "2025-02-04"} | settings)
    table = data.side_tables.get("calendar_path")
    dates = None if table is None else Dates.of(table, (FIRST, FIRST + len(DAY)))
    return [day - FIRST for day in closed_days(data, Calendar(timezone, dates=dates))]


@pytest.mark.parametrize("timezone", ["UTC", "America/Los_Angeles"])
def test_closures_are_found_without_the_saturdays_at_their_edges(timezone):
    closed = [30, 102, *range(200, 214)]  # a Wednesday, a Friday and a fortnight
    is_open = (DATES.day_of_week != 5) & ~np.isin(DAY, closed)
    assert closed_in(40 * is_open, timezone=timezone) == closed


def test_a_late_end_is_found_up_to_its_last_whole_day_even_in_a_thin_log():
    assert closed_in(4 * (DAY < 150), end="2024-12-01T12:00") == list(range(150, 335))


@pytest.mark.parametrize(
    "users_a_day",
    [
        pytest.param(0.3, id="sparse"),
        pytest.param(40 * (DATES.day < 29), id="never late in the month"),
        pytest.param(np.where(DATES.day_of_week == 6, 0.5, 40), id="quiet Sundays"),
        pytest.param(50 * np.exp(-DAY / 30), id="fading slowly"),
        pytest.param(50 * np.exp(-(DAY - 100).clip(0) / 4), id="fading fast"),
        pytest.param(40 * (np.random.default_rng(1).random(len(DAY)) < 0.6), id="open on random days"),
        pytest.param(40 * (DAY % 10 == 0), id="every tenth day"),
        pytest.param(np.random.default_rng(1).lognormal(3, 1.3, len(DAY)), id="erratic"),
    ],
)
def test_empty_days_with_another_explanation_are_not_closed(users_a_day):
    assert closed_in(users_a_day) == []


def test_a_burst_counts_as_one_user():
    assert closed_in(2, burst=30) == []


def test_days_that_the_calendar_table_explains_are_not_closed():
    is_holiday = np.isin(DAY, [50, 51, 120, 300])
    users_a_day = 40 * (~is_holiday & (DAY != 220))
    table = pd.DataFrame({"date": DATES, "holiday": is_holiday})
    assert closed_in(users_a_day) == [50, 51, 120, 220, 300]
    assert closed_in(users_a_day, calendar_path=table) == [220]


def test_the_note_joins_ranges_and_counts_what_it_does_not_name():
    assert closed_days_note([FIRST]).startswith(
        "Nobody has an event on 2024-01-01, though many were expected, so that day does not count as silence."
    )
    note = closed_days_note([FIRST + day for day in (0, 1, 2, 4, 6, 8, 10, 12, 13)])
    assert "on 2024-01-01 to 2024-01-03, 2024-01-05, " in note
    assert "2024-01-11 and 2 more days, though many were expected, so those 9 days do not" in note


def test_a_horizon_is_warned_of_dates_that_were_closed_in_an_earlier_year():
    christmas = FIRST + 359  # of 2024
    season = Season(FIRST, FIRST + 500, closed=(christmas - 1, christmas))
    calendar, again = Calendar("America/New_York", season=season), christmas + 365
    assert "as usual on 2025-12-24 to 2025-12-25, but" in closures_ahead_note(
        calendar, again - 30, again + 30
    )
    local_midnight = again + 5 / 24
    assert "as usual on 2025-12-24, but" in closures_ahead_note(calendar, again - 30, local_midnight)
    assert not closures_ahead_note(calendar, again - 30, again - 2)
    assert not closures_ahead_note(calendar, christmas - 5, christmas + 5)  # which the model knows of
