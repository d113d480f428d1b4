"""A user's uncut sequence holds the same events, at the same times, as their windows do."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax.events.views import sequences_of, windows_of
from tpp_jax.io.loading import read_events

USERS = 12
TIMES = {
    "days": pd.date_range("2021-01-01", periods=90),
    "local days": pd.date_range("2021-02-01", periods=90, tz="America/New_York"),
    "months": pd.date_range("2021", periods=20, freq="MS"),
    "tenths": np.arange(90) / 10,
}
SETTINGS = {
    "ties": {"amount": "price"},
    "file order": {"ties": "file_order", "features": ["price"]},
    "baskets": {"baskets": True, "amount": "price"},
    "final marks": {"final_marks": ["end"]},
    "no tick": {"tick": 0},
}


def log_of(times, **settings):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "user": rng.zipf(1.4, 400) % USERS,
            "time": times[rng.integers(len(times), size=400)],
            "mark": rng.choice(["a", "b", "end"], 400, p=[0.5, 0.48, 0.02]),
            "price": rng.random(400),
        }
    )
    return read_events(frame, settings)


def assert_same_events(log, sequences, opens):
    """`opens` is where each of the sequences should open."""
    windows = windows_of(log)
    np.testing.assert_array_equal(sequences.marks, windows.sequences.marks)
    np.testing.assert_array_equal(log.stamp, windows.stamps)
    assert sequences.details == windows.sequences.details
    for user in range(len(log.user_ids)):
        own = np.flatnonzero(windows.user == user)
        ends = np.append(windows.origin[own[1:]], log.now)
        starts = ends - windows.sequences.durations(own)
        times = np.concatenate(
            [start + windows.sequences[n].times for start, n in zip(starts, own, strict=True)]
        )
        start = starts[0] if np.isnan(opens[user]) else opens[user]
        np.testing.assert_allclose(start + sequences[user].times, times, rtol=1e-14, atol=1e-13)
        assert start + sequences[user].end == pytest.approx(log.now, rel=1e-14)
        assert sequences.given[user] == windows.sequences.given[own].sum()
        if log.clock.dated:
            assert sequences.origin[user] == pytest.approx(start, rel=1e-14)


@pytest.mark.parametrize("entry", ["first_event", "start", "window"])
@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize("settings", SETTINGS)
def test_a_sequence_opens_at_its_users_entry(entry, times, settings):
    log = log_of(TIMES[times], entry=entry, **SETTINGS[settings])
    assert_same_events(log, sequences_of(log), np.full(USERS, np.nan))


@pytest.mark.parametrize("entry", ["first_event", "start", "window"])
@pytest.mark.parametrize("times", TIMES)
def test_a_sequence_opens_where_it_is_told_unless_it_holds_the_users_first_event(entry, times):
    log = log_of(TIMES[times], entry=entry, amount="price").last_windows(2)
    since = log.now - (3 + np.arange(USERS)) * log.window
    since[0] = np.nan
    assert not log.opens_at_first_event.all()
    assert_same_events(log, sequences_of(log, since), np.where(log.opens_at_first_event, np.nan, since))


def test_users_without_events_get_quiet_sequences():
    log = log_of(TIMES["days"]).pending()
    sequences = sequences_of(log, np.full(USERS, log.now - 2))
    assert not len(sequences.gaps) and sequences.tail.tolist() == [2] * USERS
