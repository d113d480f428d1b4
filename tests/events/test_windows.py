"""Windows and ties in a flat log."""

from collections import Counter
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tpp_jax.errors import InputError
from tpp_jax.events import limits
from tpp_jax.events.clock import Clock
from tpp_jax.io.loading import load_events


def load(rows, **keys):
    return load_events(pyarrow.table(list(zip(*rows, strict=True)), ["user", "time", "mark"]), **keys)


def random_rows(count=300):
    rng = np.random.default_rng(0)
    columns = (rng.integers(5, size=count), rng.integers(100, size=count), rng.integers(3, size=count))
    return list(zip(*(column.tolist() for column in columns), strict=True))


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(-20, 40), st.sampled_from("xyz")),
        min_size=1,
        max_size=40,
    ),
    window=st.integers(1, 25),
    tick=st.sampled_from([0, 1, 4]),
    ties=st.sampled_from(["spread", "file_order"]),
    chunk=st.sampled_from([3, 1000]),
)
def test_every_event_comes_out_once_in_its_window(rows, window, tick, ties, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "CHUNK", chunk)
        in_tenths = [(user, time / 10, mark) for user, time, mark in rows]
        data = load(in_tenths, window=window / 10, tick=tick / 10, ties=ties, end=4.1)
        counts = data.mark_counts(np.ones(len(data.user), bool))
    assert dict(zip(data.sequences.labels, counts, strict=True)) == Counter(mark for *_, mark in rows)

    start, expected = min(time for _, time, _ in rows), []
    for user in sorted({user for user, *_ in rows}):
        own = [(time, mark) for name, time, mark in rows if name == user]
        for origin in range(start + (min(own)[0] - start) // window * window, 41, window):
            inside = sorted(event for event in own if origin <= event[0] < origin + window)
            expected.append((user, origin, min(window, 41 - origin), inside))
    assert len(data.sequences) == len(expected)
    for n, (user, origin, length, inside) in enumerate(expected):
        sequence = data.sequences[n]
        stamps = np.rint(10 * data.stamps[data.sequences.event_index(np.array([n]))])
        assert (data.user_ids[data.user[n]], data.origin[n]) == (user, origin / 10)
        assert sequence.end == pytest.approx(length / 10)
        assert sorted(zip(stamps, sequence.marks, strict=True)) == inside
        delay = origin + 10 * sequence.times - stamps
        assert ((delay > -1e-9) & (delay < tick + 1e-9)).all()
        assert tick == 0 or (np.diff(sequence.times) > 0).all()


def test_ties_are_spread_within_the_resolution_and_the_log_ends_a_tick_later():
    data = load([("a", time, "x") for time in (1, 1, 1, 2)], window=10)
    sequence = data.sequences[0]
    assert (data.config.tick, data.end, data.summary()["ties"]) == (1, 3, 2)
    assert np.floor(sequence.times).tolist() == [0, 0, 0, 1] and len(set(sequence.times)) == 4
    assert sequence.end == pytest.approx(2)


def test_spreading_is_uniform_and_favours_no_mark():
    sequence = load([("a", 5, mark) for mark in "xy" * 1000], window=1).sequences[0]
    for mark in "xy":
        assert stats.kstest(sequence.times[np.array(sequence.marks) == mark], "uniform").pvalue > 0.01


def test_file_order_keeps_ties_as_written():
    marks = list("qwertyuiop")
    assert load([("a", 5, mark) for mark in marks], window=1, ties="file_order").sequences[0].marks == marks


def test_row_order_does_not_matter_and_the_seed_does():
    rows = random_rows()
    assert load(rows).fingerprint == load(rows[::-1]).fingerprint != load(rows, seed=1).fingerprint


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (0.125, 1.7e9), (1 / 3600, 0)])
def test_the_unit_and_the_zero_of_time_do_not_matter(factor, shift):
    rows = random_rows()
    plain = load(rows, window=10.5).sequences
    moved = load(
        [(user, time * factor + shift, mark) for user, time, mark in rows], window=10.5 * factor
    ).sequences
    np.testing.assert_array_equal(moved.marks, plain.marks)
    np.testing.assert_allclose(moved.gaps, plain.gaps * factor, rtol=1e-8)
    np.testing.assert_allclose(moved.tail, plain.tail * factor, rtol=1e-8)


@pytest.mark.parametrize("factor", [1, 0.01, 1 / 3600])
def test_the_filled_config_gives_the_same_data(factor):
    rows = [(user, time * factor, mark) for user, time, mark in random_rows()]
    data = load(rows)
    assert load(rows, window=data.config.window, tick=data.config.tick).fingerprint == data.fingerprint


def test_continuous_times_without_ties_are_left_alone():
    times = np.sort(np.random.default_rng(0).uniform(0, 100, 50))
    data = load([("a", time, "x") for time in times], start=0, window=200)
    np.testing.assert_allclose(data.sequences[0].times, times, rtol=1e-14)


def test_min_events_drops_windows_and_says_so():
    data = load([("a", 0, "x"), ("a", 1, "x"), ("a", 25, "y"), ("b", 29, "z")], window=10, min_events=2)
    summary = data.summary()
    assert (data.user_ids, data.sequences.labels, data.stamps.tolist()) == (("a",), ("x",), [0, 1])
    assert list(summary["dropped"].values()) == [1, 2, 2, 1]


@pytest.mark.parametrize(
    ("limit", "remedy"),
    [("MAX_SEQUENCES", "longer"), ("MAX_EVENTS_IN_SEQUENCE", "shorter"), ("MAX_MARKS", "data.max_marks")],
)
def test_limits_refuse(limit, remedy, monkeypatch):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match=f"above the limit of 2.*{remedy}"):
        len(load(random_rows(), window=10).vocabulary)


def test_the_clock_gives_back_every_microsecond():
    clock = Clock("dates")
    moments = np.random.default_rng(0).integers(-(10**15), 2_500 * 10**12, 500).astype("datetime64[us]")
    np.testing.assert_array_equal(clock.output(np.array([clock.instant(m) for m in moments])), moments)
    same = ("1970-01-03", "1970-01-03T02:00+02:00", date(1970, 1, 3), datetime(1970, 1, 3))
    assert {clock.instant(moment) for moment in same} == {2}
    assert np.isnat(clock.output(np.array([np.inf, np.nan]))).all()


def test_bare_numbers_are_in_the_files_unit():
    unix = Clock("epoch", "s")
    assert (
        unix.duration("12h") == unix.duration(43_200) == unix.instant(43_200) == Clock("dates").duration(0.5)
    )
    assert Clock("numbers").duration("2.5") == 2.5


def fixed_frame(times):
    n = np.arange(120)
    return pd.DataFrame({"user": n % 7, "time": times[n * n % 37], "mark": n % 11 // 2, "price": n / 4})


DAYS = pd.date_range("2021-03-01", periods=37, tz="Europe/Berlin")
RELEASED = [
    (DAYS, {"amount": "price"}, "2fc4a4e89d58b4be12f002cf95e7eb6b"),
    (DAYS, {"baskets": True, "final_marks": ["5"], "window": "7d"}, "c37c8b01fc209489207c78b1d4e9c874"),
    (DAYS, {"ties": "file_order", "tick": "3d", "min_events": 2}, "c82db33f0eeb6e4dcdb6f1de19334ee6"),
    (np.arange(37) / 10, {"start": 0.25, "end": 3.05, "tick": 0.25}, "3fba7c2eb0ea9d29499303ef3797cdf3"),
    (
        np.arange(37) / 3,
        {"test_path": fixed_frame(np.arange(37) + 20), "tick": 0},
        "cf5c8d0783f529c7e0576b77ac71bf2f",
    ),
]


@pytest.mark.parametrize(("times", "settings", "fingerprint"), RELEASED)
def test_fingerprints_are_those_that_stored_runs_hold(times, settings, fingerprint):
    assert load_events(fixed_frame(times), **settings).fingerprint == fingerprint
