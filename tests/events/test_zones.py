"""`data.timezone`."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax import InputError, load_events
from tpp_jax.events.clock import Clock
from tpp_jax.events.zones import local_minutes, minute_of_week

ZONE = "America/New_York"


def read(times, **settings):
    data = load_events(pd.DataFrame({"time": times}), timezone=ZONE, tick=0, **settings)
    return [data.clock.spell_instant(stamp) for stamp in data.stamps]


@pytest.mark.parametrize(
    "times",
    [
        ["2013-01-15 09:30", "2013-07-15 09:30"],
        ["15/01/2013 09:30", "15/07/2013 09:30"],
        ["Jan 15, 2013 9:30 AM", "Jul 15, 2013 9:30 AM"],
        ["2013-01-15T14:30Z", "2013-07-15T15:30+02:00"],
        ["15/01/2013 14:30 UTC", "15/07/2013 09:30"],
        ["15/01/2013 15:30 +0100", "15/07/2013 13:30Z"],
        pd.to_datetime(["2013-01-15 09:30", "2013-07-15 09:30"]),
        pd.to_datetime(["2013-01-15 23:30", "2013-07-15 22:30"]).tz_localize("Asia/Tokyo"),
    ],
)
def test_only_times_without_a_zone_are_read_in_the_given_one(times):
    assert read(times) == ["2013-01-15T14:30:00Z", "2013-07-15T13:30:00Z"]


def test_unix_times_have_no_zone_but_settings_do():
    assert read([1357000000, 1357020000], epoch_unit="s", start="2013-01-01") == ["2013-01-01T06:00:00Z"]


@pytest.mark.parametrize(
    ("local", "utc"),
    [("2013-11-03 01:30", "2013-11-03T06:30:00Z"), ("2013-03-10 02:30", "2013-03-10T07:30:00Z")],
)
def test_files_and_settings_read_a_time_at_a_change_of_clocks_alike(local, utc):
    clock = Clock("dates", timezone=ZONE)
    assert read([local]) == [clock.spell_instant(clock.instant(local))] == [utc]


def test_local_days_keep_a_tick_of_a_day_and_end_at_midnight():
    summary = load_events(pd.DataFrame({"time": ["2013-03-08", "2013-03-10"]}), timezone=ZONE).summary()
    assert (summary["tick"], summary["end"]) == ("1d", "2013-03-11T04:00:00Z")
    assert (
        load_events(pd.DataFrame({"time": ["2013-03-08", "2013-03-11"]}), timezone=ZONE).summary()["tick"]
        == "1d"
    )


def test_each_local_day_s_events_are_spread_over_that_day_in_winter_and_summer():
    days = pd.date_range("2013-02-04", "2013-11-20").strftime("%Y-%m-%d").repeat(60)
    data = load_events(pd.DataFrame({"time": days}), timezone=ZONE, window="7d")
    spread = np.concatenate([origin + data.sequences[n].times for n, origin in enumerate(data.origin)])
    day, minute = (part.reshape(-1, 60) for part in np.divmod(local_minutes(spread, ZONE), 1440))
    assert (day == day[0, 0] + np.arange(len(day))[:, None]).all() and np.ptp(minute, 1).min() > 1000


@pytest.mark.parametrize("zone", [ZONE, "Asia/Kathmandu", "Australia/Lord_Howe", "UTC"])
def test_the_table_of_changes_agrees_with_pandas(zone):
    minutes = np.append(np.random.default_rng(0).integers(0, 3 * 10**7, 5000), 22_714_980 + np.arange(-2, 2))
    local = pd.to_datetime(minutes, unit="m", utc=True).tz_convert(zone)
    wanted = 1440 * local.day_of_week + 60 * local.hour + local.minute
    np.testing.assert_array_equal(minute_of_week(local_minutes(minutes / 1440, zone)), wanted)


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "../etc", "America"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(InputError, match="IANA name"):
        load_events(pd.DataFrame({"time": [1]}), timezone=name)
