"""How a new file is read for a run."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from known_forecast import date, days, known_run, log_of, on_numbers

import tpp_jax
from tpp_jax import InputError, tables
from tpp_jax.events.views import windows_of
from tpp_jax.runs import reading

LOG = log_of({"007": [13, 14, 27.5], "7": [24]})


def trained_with(**settings):
    run = known_run()
    return replace(run, config=replace(run.config, data=replace(run.config.data, **settings)))


def read(run, source, settings, now=None):
    """The windows that a table sees."""
    return windows_of(reading.read(run, source, settings, now))


def assert_same_windows(data, other):
    for name, array in data.arrays().items():
        np.testing.assert_array_equal(array, other.arrays()[name], name)


def starts(data):
    return days(pd.to_datetime(data.clock.output(data.origin))).tolist()


def test_windows_lie_on_the_training_grid_before_its_start_too():
    assert starts(read(known_run(), LOG, {})) == [10, 20, 20]
    assert starts(read(known_run(), log_of({"u": [-10, 3]}), {})) == [-10, 0]


def test_a_stated_start_lays_another_grid():
    assert starts(read(known_run(), LOG, {"start": date(12)})) == [12, 22, 22]


def test_an_event_on_a_boundary_of_a_decimal_grid_opens_its_window():
    run = on_numbers(known_run())
    run = replace(run, origin=-2.1, model=replace(run.model, window=0.7))
    data = read(run, pd.DataFrame({"user": "u", "time": [0.0, 0.7, 1.0], "mark": "a"}), {})
    assert data.origin.tolist() == [0, 0.7] and np.diff(data.sequences.offsets).tolist() == [1, 2]


def test_the_training_files_filters_and_splits_do_not_apply():
    run = trained_with(
        start="2024-01-15", end="2024-01-16", min_events=5, test_path="gone.csv", references="other"
    )
    events = reading.read(run, LOG, {})
    assert len(events.stamp) == 4 and not events.report.dropped
    assert tables.score(run, LOG)["events"].tolist() == [2, 1, 1]


def test_the_training_log_gives_its_training_sequences_whatever_else_is_in_the_file():
    rng = np.random.default_rng(0)
    log = log_of({user: rng.integers(0, 40, 30) for user in "uvw"})
    trained = tpp_jax.load_events(log, window="10d")
    run = replace(trained_with(tick=trained.config.tick), origin=trained.report.start)
    assert_same_windows(read(run, log, {}), trained)
    alone = read(run, log[log["user"] == "w"], {}, now=date(40))
    np.testing.assert_array_equal(alone.sequences.gaps, trained.sequences.gaps[-30:])


def test_a_path_a_frame_and_prepared_data_agree(tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    prepared = tpp_jax.load_events(LOG, window="3d")
    found = [read(known_run(), source, {}, date(33)) for source in (LOG, tmp_path / "log.csv", prepared)]
    for data in found[1:]:
        assert_same_windows(data, found[0])
    assert prepared.window == 3 and not prepared.report.dropped


def test_events_from_now_on_change_nothing():
    run = trained_with(tick="1d")
    later = pd.concat([LOG, log_of({"007": [28, 29], "late": [28.5]}, mark="b")])
    for table in (tables.predict, tables.sample, tables.score, tables.embed):
        pd.testing.assert_frame_equal(table(run, later, now=date(28)), table(run, LOG, now=date(28)))


def test_now_is_by_default_one_tick_after_the_last_event():
    assert set(tables.predict(trained_with(tick="1h"), LOG)["start"]) == {date(27.5) + pd.Timedelta(hours=1)}


@pytest.mark.parametrize(("now", "left"), [(28, 2), (30, 0), (30.5, 9.5)])
def test_the_current_window_ends_on_the_training_grid(now, left):
    assert reading.read(known_run(), LOG, {}, date(now)).time_left_in_window == left


def test_one_user_with_one_event_is_enough():
    for table in (tables.score, tables.predict, tables.forecast, tables.embed):
        frame = table(known_run(), log_of({"only": [3]}, mark="unseen"))
        assert frame["user"].tolist() == ["only"] and frame.notna().all(axis=None)


def test_unix_times_come_back_as_unix_times():
    log = LOG.assign(time=LOG["time"].map(pd.Timestamp.timestamp))
    now = date(30).timestamp()
    table = tables.predict(known_run(), log, 3600, now, epoch_unit="s")
    assert set(table["end"]) == {now + 3600} and table["mean_time"].between(now, now + 3600).all()


def test_prepared_data_gives_the_events_that_min_events_kept_from_training():
    prepared = tpp_jax.load_events(LOG, window="10d", min_events=2)
    assert len(prepared.stamps) == 2
    assert_same_windows(read(known_run(), prepared, {}), read(known_run(), LOG, {}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": LOG.assign(time=[1, 2, 3, 4])}, "plain numbers for times.*epoch_unit"),
        ({"data": LOG.drop(columns="mark")}, "mark"),
        ({"data": pd.DataFrame({"user": "u", "T": [3.0], "times": [[1.0]]}), "now": 2}, "share no clock"),
        ({"data": tpp_jax.load_events(LOG), "separator": ";"}, "already read"),
        ({"now": date(13)}, "first event is at 2024-01-14"),
        ({"now": "soon"}, "write a date"),
        ({"now": date(30), "end": date(20)}, "nothing is known after data.end"),
        ({"window": "3d"}, "belongs to the run"),
        ({"seperator": ";"}, "did you mean 'separator'"),
        ({"horizon": 0}, "above 0"),
        ({"horizon": "-1d"}, "positive number"),
        ({"horizon": "9999999d"}, "shorter one"),
        ({"samples": 0}, "whole number from 1"),
        ({"interval": 90}, "between 0 and 1"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        tables.forecast(known_run(), **({"data": LOG} | arguments))


def test_runs_that_cannot_answer_say_so():
    with pytest.raises(InputError, match="trained on plain numbers"):
        tables.predict(on_numbers(known_run()), LOG)
    with pytest.raises(InputError, match="no encoder"):
        tables.embed(known_run("none"), LOG)
    with pytest.raises(InputError, match="must be a run"):
        tables.score("runs/orders", LOG)


def test_a_log_of_events_at_nine_is_predicted_and_sampled_at_nine():
    run, log = trained_with(tick="1d"), log_of({"007": [13.375, 14.375, 27.375], "7": [24.375]})
    predicted, sampled = (table(run, log, now=date(28)) for table in (tables.predict, tables.sample))
    times = np.concatenate(
        [*(days(predicted[c]) for c in predicted.filter(like="time")), days(sampled["time"])]
    )
    assert set(times % 1) == {0.375} and 28 < times.min() < times.max() < 38
    assert set(predicted["start"]) == {date(28)}
