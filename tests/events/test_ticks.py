"""The tick, stray times, and what a run makes of both."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tpp_jax
from tpp_jax import InputError, load_events
from tpp_jax.errors import InputWarning
from tpp_jax.events.views import windows_of
from tpp_jax.io.loading import prepare
from tpp_jax.runs import reading

FORMATS = Path(__file__).parents[1] / "formats"
DAYS = pd.date_range("2021-01-01", periods=300)
NEW_YORK = DAYS.tz_localize("America/New_York")


def log_of(times):
    return pd.DataFrame({"user": np.arange(len(times)) % 5, "time": list(times), "mark": "a"})


def spread(data):
    return np.concatenate(
        [origin + data.sequences[n].times for n, origin in enumerate(data.sequences.origin)]
    )


def run_on(data):
    """A run that can read files. It is never asked for an answer."""
    run = tpp_jax.load(FORMATS / "2" / "hazard")
    model, config = replace(run.model, window=data.window), replace(run.config, data=data.config)
    return replace(run, config=config, model=model, clock=data.clock, origin=data.report.start)


TICKS = {
    "one timed row": ([*DAYS, pd.Timestamp("2021-06-30 14:32:10")], "1d"),
    "a timed row first": ([*DAYS, pd.Timestamp("2020-12-30 14:32:10")], "1d"),
    "many timed rows": ([*DAYS, *(DAYS[:9] + pd.Timedelta("5h"))], "1h"),
    "minutes": (
        [*pd.date_range("2021", periods=300, freq="15min"), pd.Timestamp("2021-01-02 0:0:1")],
        "15min",
    ),
    "local midnights": (NEW_YORK, "1d"),
    "nine in Sydney": ((DAYS + pd.Timedelta("9h")).tz_localize("Australia/Sydney"), "1d"),
    "nine or ten": (DAYS + pd.to_timedelta(9 + np.arange(300) % 2, "h"), "1h"),
    "weeks": (DAYS[::7], "7d"),
    "two dates a week apart": (DAYS[[0, 7]], "1d"),
    "months": (pd.date_range("2021", periods=9, freq="MS", tz="Europe/Berlin"), "1mo"),
    "ends of months": (pd.date_range("2021", periods=9, freq="ME"), "1mo"),
    "quarters": (pd.date_range("2021", periods=9, freq="QS"), "3mo"),
    "whole numbers": ([*range(0, 3000, 10), 12.25], 10),
    "whole numbers and pi": ([*range(300), np.pi], 1),
    "one bulk import": ([0] * 300 + [1, 7], 1),
}


@pytest.mark.parametrize("case", TICKS)
def test_the_tick_holds_nearly_all_times_and_the_filled_config_repeats_it(case):
    times, tick = TICKS[case]
    data = load_events(log_of(times))
    assert data.config.tick == tick
    assert prepare(data.config, log_of(times)).fingerprint == data.fingerprint


def test_rows_off_the_lattice_are_reported_and_do_not_move_the_windows():
    summary = load_events(log_of(TICKS["a timed row first"][0])).summary()
    assert summary["start"] == "2020-12-30T00:00:00Z"
    assert "1 row(s) lie off the grid of 1d" in summary["notes"][0] and "14:32:10" in summary["notes"][0]


@pytest.mark.parametrize(
    ("times", "unit"), [(NEW_YORK, "D"), (pd.date_range("2021", "2024", freq="MS"), "M")]
)
def test_events_are_spread_over_their_own_day_or_month(times, unit):
    data = load_events(pd.DataFrame({"time": times.repeat(60)}))
    found = pd.DatetimeIndex(data.clock.output(spread(data)), tz="UTC").tz_convert(times.tz).tz_localize(None)
    periods = times.tz_localize(None).to_period(unit).repeat(60)
    assert (found.to_period(unit) == periods).all()
    shares = (found - periods.start_time) / (periods.end_time - periods.start_time)
    assert np.ptp(np.reshape(shares, (-1, 60)), 1).min() > 0.7


@pytest.mark.filterwarnings("ignore::tpp_jax.errors.InputWarning")
def test_a_finer_file_keeps_its_order_under_the_run_s_tick():
    times = pd.date_range("2021-02-01", periods=50, freq="min")
    finer = pd.DataFrame({"user": 1, "time": times, "mark": [*"abcde"] * 10})
    data = windows_of(reading.read(run_on(load_events(log_of(DAYS))), finer, {}))
    assert (np.diff(data.stamps) > 0).all() and (spread(data) >= data.stamps).all()
    assert np.ptp(spread(data)) > 0.5


@pytest.mark.parametrize(
    ("times", "now", "waits", "wanted"),
    [
        (
            DAYS + pd.Timedelta("9h"),
            None,
            [0, 0.92, 1.5, 3],
            ["10-28 09", "10-28 09", "10-29 09", "10-30 09"],
        ),
        (DAYS + pd.Timedelta("9h"), "2021-10-28 15:00", [0.1, 2], ["10-29 09", "10-30 09"]),
        (NEW_YORK, "2021-11-06 04:00", [1.1, 2.02, 2.1], ["11-07 04", "11-07 04", "11-08 05"]),
        (DAYS[DAYS.day == 1], "2021-10-31", [0.5, 2], ["11-01 00", "11-01 00"]),
        (DAYS[DAYS.day == 1], "2021-10-10", [1.5], ["10-11 12"]),  # no point lies within the horizon
    ],
)
def test_answers_lie_on_the_lattice_and_never_before_now(times, now, waits, wanted):
    run = run_on(load_events(log_of(times)))
    log = reading.read(run, log_of(times), {}, now).pending().select(np.array([1]))
    stamps = log.rounded_to_ticks(log.now + np.array([*waits, np.nan]), log.now + 3)
    *found, unknown = log.clock.column(stamps).to_pylist()
    assert [f"{at:%m-%d %H:%M:%S.%f}" for at in found] == [f"{at}:00:00.000000" for at in wanted]
    assert unknown is None


@pytest.mark.parametrize(("stray", "key"), [("2099-01-01", "end"), ("1970-01-01", "start")])
def test_stray_rows_are_named_and_stop_training_and_tables(stray, key):
    log, run = log_of([*DAYS[:7], pd.Timestamp(stray), *DAYS[7:30]]), run_on(load_events(log_of(DAYS)))
    with pytest.warns(InputWarning, match=f"row 8, at {stray}.*data.{key}"):
        data = load_events(log)
    with pytest.raises(InputError, match=f"row 8.*data.{key}"):
        tpp_jax.fit(data)
    with pytest.raises(InputError, match="row 8.*" + {"end": "`now`", "start": "data.start"}[key]):
        reading.read(run, log, {})
    remedy = ({}, "2021-02-01") if key == "end" else ({"start": "2021-01-01"}, None)
    assert len(reading.read(run, log, *remedy).stamp) == 30


def test_one_new_row_cannot_move_the_states_by_decades():
    run = run_on(load_events(log_of(DAYS)))
    states = run.track(log_of(DAYS))
    with pytest.raises(InputError, match=r"2099.*`now`"):
        states.update(log_of([pd.Timestamp("2099")]))
    with pytest.raises(InputError, match="Nobody has an event"):
        states.update(log_of([pd.Timestamp("2024")]))
    assert states.update(log_of([pd.Timestamp("2024")]), allow_silence=True).now.year == 2024


@pytest.mark.parametrize(
    ("times", "sides"),
    [
        ([*DAYS, *(DAYS + pd.Timedelta("3000D"))], []),
        ([*DAYS, pd.Timestamp("2023")], []),
        (pd.to_datetime(["1990", "2021", "2022"]), []),
        ([*DAYS[:4], pd.Timestamp("2026")], []),
        ([1, 2, 3, 4, 1000], []),
        ([*pd.date_range("2005", "2009", freq="h"), pd.Timestamp("2013")], ["end"]),
        ([*DAYS, *[pd.Timestamp("1970")] * 30, pd.Timestamp("2099"), pd.Timestamp("2999")], ["start", "end"]),
        ([0, *range(10**9, 10**9 + 200)], ["start"]),
    ],
)
@pytest.mark.filterwarnings("ignore::tpp_jax.errors.InputWarning")
def test_quiet_spells_and_tiny_files_have_no_strays(times, sides):
    assert list(load_events(log_of(times)).report.strays) == sides
