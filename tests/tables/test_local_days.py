"""Horizons, periods and cutoffs of whole days follow the local clock, and a horizon has a limit."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from known_forecast import known_run, on_numbers

import tpp_jax
from tpp_jax import InputError, tables
from tpp_jax.evaluation.tasks.backtest import _on_local_clock
from tpp_jax.events.clock import Clock
from tpp_jax.runs.snapshots import read_snapshot
from tpp_jax.tables.writing import write_table

BERLIN = "Europe/Berlin"


def run_in(zone):
    run = known_run("none")
    data = replace(run.config.data, timezone=zone, tick="1d")
    clock = Clock("dates", timezone=zone)
    return replace(
        run, config=replace(run.config, data=data), clock=clock, origin=clock.instant("2023-07-01")
    )


def daily(last):
    """One event on each of 40 days."""
    days = pd.date_range(end=last, periods=40).strftime("%Y-%m-%d")
    return pd.DataFrame({"user": "u", "time": days, "mark": "a"})


def local(column):
    return column.dt.strftime("%m-%d %H").tolist()


@pytest.mark.parametrize(
    ("last", "edges"),
    [
        ("2024-10-20", ["10-21 00", "10-28 00", "11-04 00"]),
        ("2024-03-24", ["03-25 00", "04-01 00", "04-08 00"]),
    ],
)
def test_weeks_start_and_end_at_midnight_across_a_change_of_clocks(last, edges):
    table = tables.forecast(run_in(BERLIN), daily(last), "14d", every="7d", samples=20)
    assert (local(table["start"]), local(table["end"])) == (edges[:-1], edges[1:])
    assert pickle.loads(pickle.dumps(table)).equals(table)


def test_frames_and_csv_show_a_midnight_under_the_rules_by_which_it_was_read(tmp_path):
    """Vancouver has kept summer time since 2026, which the rules of an older system do not know."""
    arguments = run_in("America/Vancouver"), daily("2026-12-19"), "1d"
    assert local(tables.forecast(*arguments, samples=20)["start"]) == ["12-20 00"]
    clock = arguments[0].clock
    times = np.array([clock.instant("2026-12-20"), np.nan, clock.instant("2025-12-20")])
    write_table(tmp_path / "t.csv", [pa.table({"n": [1, 2, 3], "time": clock.column(times)})])
    written = pd.read_csv(tmp_path / "t.csv")["time"].fillna("").tolist()
    assert written == ["2026-12-20 00:00:00.000000-0700", "", "2025-12-20 00:00:00.000000-0800"]


def test_parts_of_a_day_are_time_that_passes():
    table = tables.forecast(run_in(BERLIN), daily("2024-10-26"), "1d", every="12h", samples=20)
    assert local(table["end"]) == ["10-27 11", "10-27 23", "10-28 00"]


@pytest.mark.filterwarnings("ignore:This run has no measure")
@pytest.mark.parametrize("last", ["2024-04-09", "2024-11-05"])
def test_each_week_of_a_backtest_holds_seven_whole_days(last):
    rows = tables.backtest.__wrapped__(run_in(BERLIN), daily(last), "7d", samples=20)
    for result in rows.results:
        assert rows.snapshot.clock.column(np.array([result.cutoff]))[0].as_py().hour == 0
        assert result.outcomes["model"].actual.sum() == result.outcomes["last_period"].counts.mean.sum() == 7
        assert result.curves["count"].actual.tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert len(rows.results) == 3


def test_the_cutoffs_of_eval_are_midnights_though_windows_open_an_hour_early_in_winter():
    run = run_in(BERLIN)
    log = read_snapshot(run, daily("2024-04-20"), None, {}).log
    grid = log.start + log.window * np.arange(4)
    assert local(log.clock.column(grid).to_pandas()) == ["03-06 23", "03-16 23", "03-26 23", "04-06 00"]
    cutoffs = log.clock.column(_on_local_clock(grid, log, run.origin)).to_pandas()
    assert local(cutoffs) == ["03-07 00", "03-17 00", "03-27 00", "04-06 00"]


def test_a_day_whose_midnight_is_skipped_does_not_shift_the_days_after_it():
    clock = Clock("dates", timezone="America/Santiago")
    days = [clock.instant(f"2024-09-{day:02}") for day in (7, 8, 9)]
    assert [clock.later(days[1], 1, count) for count in (-1, 0, 1)] == days
    log = pd.DataFrame({"time": ["2024-09-07", "2024-09-08"]})
    assert tpp_jax.load_events(log, timezone=clock.timezone, tick="1d").end == days[2]


@pytest.mark.parametrize("name", ["forecast", "predict", "sample", "backtest"])
def test_a_horizon_past_the_limit_is_refused(name):
    table = getattr(tables, name)
    for horizon in ("36500d", "365000000d"):
        with pytest.raises(InputError, match="limit of 50 years"):
            table(run_in("UTC"), daily("2024-01-31"), horizon)
    with pytest.raises(InputError, match="limit of 100,000 of the run's windows"):
        table(on_numbers(known_run("none")), daily("2024-01-31").assign(time=range(40)), 1e30)
