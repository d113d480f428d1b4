"""Which silences of all users are implausible, and which are part of an ordinary log."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tpp_jax.events.silences import Visits, implausible_silences
from tpp_jax.io.loading import read_events

ZONE = "Europe/Berlin"
HOURS = pd.date_range("2023-01-02", "2024-06-30", freq="h", tz=ZONE)
OFFICE = HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour < 17)]


def without(times, *spans):
    for first, last in spans:
        times = times[(times < first) | (times > f"{last} 23:59")]
    return times


def silences_in(times, each=10, users=500, **settings):
    frame = pd.DataFrame({"time": pd.Index(times).repeat(each)})
    frame["user"] = np.arange(len(frame)) % users
    log = replace(read_events(frame, settings), window=7.0)
    return implausible_silences(Visits.of(log), log)


def fading(days):
    """Ever fewer events, as when the last cases of a log are closed."""
    waits = np.random.default_rng(0).exponential(days / 10, 20_000)
    return HOURS[0] + pd.to_timedelta(np.sort(waits), unit="D")


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (OFFICE, {"each": 60}),  # nights, weekends and changes of clocks, read as UTC
        (HOURS[HOURS.hour == 0], {"each": 100, "timezone": ZONE}),
        (pd.date_range("2020-01-01", periods=40, freq="MS"), {"each": 200}),
        (pd.date_range("2020-01-01", periods=40, freq="14D"), {"each": 200}),
        (fading(300), {"each": 1}),
        (OFFICE[:400].append(OFFICE[-1:]), {"each": 1, "users": 1}),  # One person may well stay away.
        (OFFICE[:30].append(OFFICE[-1:]), {"each": 1}),
    ],
)
def test_an_ordinary_log_has_none(times, options):
    assert silences_in(times, **options) == []


def test_weekends_in_plain_numbers_soon_become_a_habit():
    days = (OFFICE - OFFICE[0]) / pd.Timedelta("1D")
    assert all(silence.end < 3 * 7 for silence in silences_in(days))


@pytest.mark.parametrize(("times", "each"), [(OFFICE, 10), (OFFICE.normalize().unique(), 80)])
def test_one_missing_day_is_found(times, each):
    [silence] = silences_in(without(times, ("2023-06-14",) * 2), each, timezone=ZONE)
    assert silence.expected == 80 and not silence.has_precedent and not silence.ends_in_strays
    assert str(np.datetime64(round(silence.end), "D")) == "2023-06-15"


def test_only_a_few_rows_after_a_silence_are_strays():
    [silence] = silences_in(OFFICE[:500].append(OFFICE[-1:]))
    assert silence.ends_in_strays and silence.visits_after == 10


def test_holidays_have_a_precedent_once_the_log_has_had_their_like():
    easters = [("2023-04-07", "2023-04-10"), ("2024-03-29", "2024-04-01")]
    single_days = [(date, date) for date in ("2023-05-18", "2023-10-03", "2023-11-01")]
    lost_week = ("2023-08-07", "2023-08-11")
    found = silences_in(without(OFFICE, *easters, *single_days, lost_week), timezone=ZONE)
    assert [silence.has_precedent for silence in found] == [False, False, False, False, True, True]
