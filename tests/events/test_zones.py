"""`data.timezone`."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax import DataConfig, InputError, load_events
from tpp_jax.events import zones
from tpp_jax.events.clock import Clock
from tpp_jax.events.zones import local_minutes, minute_of_week
from tpp_jax.io.side_tables import read_calendar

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


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "../etc", "America", "localtime", "posix/UTC"])
def test_an_unknown_zone_is_refused(name):
    with pytest.raises(InputError, match="IANA name"):
        load_events(pd.DataFrame({"time": [1]}), timezone=name)


VANCOUVER = "America/Vancouver"  # It has kept summer time since 2026, which older rules do not know.


@pytest.mark.parametrize(
    ("pattern", "settings"),
    [
        ("%Y-%m-%d", {"timezone": VANCOUVER}),
        ("%d/%m/%Y %H:%M", {"timezone": VANCOUVER}),
        (f"%Y-%m-%d %H:%M:%S {VANCOUVER}", {"end": "2026-12-20T07:00Z"}),
        (
            "%d.%m.%Y %H:%M america/vancouver",
            {"end": "2026-12-20T07:00Z", "time_format": "%d.%m.%Y %H:%M %Z"},
        ),
    ],
)
def test_files_and_settings_follow_the_same_recent_rules(pattern, settings):
    days = pd.date_range("2026-12-17", "2026-12-20").strftime(pattern)
    summary = load_events(pd.DataFrame({"time": days}), **{"end": "2026-12-20"} | settings).summary()
    assert (summary["start"], summary["end"]) == ("2026-12-17T07:00:00Z", "2026-12-20T07:00:00Z")
    assert (summary["events"], summary["tick"]) == (3, "1d")


def test_every_reader_converts_by_the_one_table(monkeypatch):
    """No database of zones has these rules, so a reader that asked DuckDB or the system would differ."""
    five_hours_ahead = zones.ClockChanges(np.zeros(0, np.int32), np.array([300], np.int32))
    monkeypatch.setattr(zones, "clock_changes", lambda _: five_hours_ahead)
    wanted = ["2024-01-30T19:00:00Z"]
    assert read(["2024-01-31"]) == read(["31.01.2024"]) == read(["2024-01-31 00:00:00 Asia/Tokyo"]) == wanted
    assert read([45322], time_format="spreadsheet") == wanted
    calendar = pd.DataFrame({"date": ["2024-01-31", "2024-02-01T08:00Z"], "sale": 1})
    dates = read_calendar(calendar, DataConfig(timezone=ZONE))["date"].to_pylist()
    assert list(map(str, dates)) == ["2024-01-31", "2024-02-02"]


@pytest.mark.parametrize("zone", [ZONE, "America/Santiago", "America/Havana", "Australia/Lord_Howe"])
def test_local_times_around_each_change_are_read_as_zoneinfo_reads_them(zone):
    minutes, offsets = zones.clock_changes(zone)
    local = ((minutes + offsets[1:])[-200:, None] + np.array([-61, -60, -1, 0, 29, 59, 60])).ravel()
    rules = zones.zone_named(zone)
    moments = local.astype("datetime64[m]").tolist()
    wanted = [max(at.replace(tzinfo=rules, fold=fold).timestamp() for fold in (0, 1)) for at in moments]
    np.testing.assert_array_equal(zones.to_utc(local * zones.MINUTE, zone) / 1e6, wanted)
