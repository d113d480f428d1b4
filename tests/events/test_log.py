"""The uncut log: what reading gives, what loaded data holds, and how a log is kept up to date."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax import load_events
from tpp_jax.events.views import sequences_of
from tpp_jax.io.loading import read_events

ROWS = [("b", 7, "y"), ("a", 25, "x"), ("a", 3, "y"), ("a", 3, "x"), ("c", 31, "z"), ("b", 8, "x")]
FRAME = pd.DataFrame(ROWS, columns=["user", "time", "mark"])


def events_of(log):
    return [
        (log.user_ids[user], stamp, log.labels[mark])
        for user, stamp, mark in zip(log.user, log.stamp, log.mark, strict=True)
    ]


def test_a_file_is_read_into_sorted_events_and_their_span():
    log = read_events(FRAME, {})
    assert events_of(log) == sorted(ROWS)
    assert (log.start, log.now, log.tick, log.first_stamp.tolist()) == (3, 32, 1, [3, 7, 31])


def test_reading_a_log_makes_no_windows():
    assert len(read_events(FRAME, {"window": 1e-9}).stamp) == len(ROWS)


@pytest.mark.parametrize(
    ("settings", "dropped"),
    [
        (
            {"end": 30},
            {"events at or after data.end": 1, "users whose first event is at or after data.end": 1},
        ),
        ({"start": 9}, {"events before data.start": 4, "users with no event from data.start to data.end": 1}),
        ({"final_marks": ["y"]}, {"events after a final mark": 2}),
    ],
)
def test_what_is_dropped_is_counted_with_its_reason(settings, dropped):
    assert read_events(FRAME, settings).report.dropped == dropped
    assert load_events(FRAME, **settings).summary()["dropped"] == dropped


def test_loaded_data_holds_its_whole_log():
    short = load_events(FRAME, window=10, min_events=2)
    assert len(short.stamps) == 4 and events_of(short.log) == sorted(ROWS) and not short.log.report.dropped
    overlapping = load_events(FRAME[:3], test_path=FRAME[3:], window=10)
    assert events_of(overlapping.log) == sorted(ROWS) and overlapping.log.now == overlapping.end


def test_windows_share_the_arrays_of_their_log():
    data = load_events(FRAME.drop_duplicates(["user", "time"]), window=10)
    assert data.stamps is data.log.stamp and data.sequences.marks is data.log.mark


def test_a_part_of_the_data_keeps_the_log_of_its_users():
    data = load_events(FRAME, window=10)
    assert events_of(data.take(np.flatnonzero(data.user == 1)).log) == [("b", 7, "y"), ("b", 8, "x")]


@pytest.mark.parametrize("now", [4, 8, 26])
def test_a_log_in_two_pieces_is_the_whole_log(now):
    whole = read_events(FRAME, {})
    old = whole.before(now)
    joined, positions = old.followed_by(read_events(FRAME[FRAME["time"] >= now], {"tick": 1}))
    assert events_of(joined) == events_of(whole)
    assert [joined.user_ids[position] for position in positions] == list(old.user_ids)
    np.testing.assert_array_equal(sequences_of(joined).gaps, sequences_of(whole).gaps)


def test_only_events_whose_tick_may_still_matter_are_pending():
    log = read_events(FRAME, {"tick": 2, "window": 100})
    assert events_of(log.before(9).pending()) == [("b", 7, "y"), ("b", 8, "x")]
    assert events_of(log.before(10).pending()) == []
