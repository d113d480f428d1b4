"""From when users are observed, within one file and across several."""

import numpy as np
import pandas as pd
import pytest

from tpp_jax import InputError, load_events
from tpp_jax.events.batching import streams
from tpp_jax.events.entry import with_entry_rule

LOG = pd.DataFrame({"user": list("aaab"), "time": [3.0, 4.0, 25.0, 27.0]})


def scored(data):
    """Each window's user, opening on the grid, scored events and scored time."""
    windows = [data.sequences[n] for n in range(len(data.user))]
    return [
        (data.user_ids[user], origin, int((s.times >= s.start).sum()), round(s.end - s.start, 9))
        for user, origin, s in zip(data.user, data.origin, windows, strict=True)
    ]


@pytest.mark.parametrize(
    ("entry", "wanted"),
    [
        ("window", [("a", 0, 2, 10), ("a", 10, 0, 10), ("a", 20, 1, 9), ("b", 20, 1, 9)]),
        ("first_event", [("a", 0, 1, 7), ("a", 10, 0, 10), ("a", 20, 1, 9), ("b", 20, 0, 2)]),
        (
            "start",
            [
                ("a", 0, 2, 10),
                ("a", 10, 0, 10),
                ("a", 20, 1, 9),
                ("b", 0, 0, 10),
                ("b", 10, 0, 10),
                ("b", 20, 1, 9),
            ],
        ),
    ],
)
def test_each_rule_of_entry(entry, wanted):
    data = load_events(LOG, window=10, start=0, end=29, tick=0, entry=entry)
    assert scored(with_entry_rule(data, entry)) == wanted
    assert data.fingerprint == load_events(LOG, window=10, start=0, end=29, tick=0).fingerprint


def test_a_file_that_follows_another_is_watched_from_its_own_start():
    later = pd.DataFrame({"user": list("ac"), "time": [100.0, 112.0]})
    data = load_events(LOG, test_path=later, window=10, tick=0)
    assert [row[:2] for row in scored(with_entry_rule(data, "start")) if row[0] != "a"] == [
        *(("b", 3), ("b", 13), ("b", 23), ("c", 100), ("c", 110))
    ]
    assert sum(row[2] for row in scored(with_entry_rule(data, "first_event"))) == 2


def gaps_read_before_testing(**files):
    data = with_entry_rule(load_events(**files, window=5, tick=0), "first_event")
    found = streams.Streams(data, data.indices("test"))
    slots = found.slots(np.zeros(1, int), np.arange(1), False)
    return slots.gap[slots.event].round(6).tolist(), slots.scored[slots.event].tolist()


def test_a_stream_runs_on_into_a_later_file_and_starts_anew_in_one_that_overlaps():
    def file(*times, user="a"):
        return pd.DataFrame({"user": user, "time": times})

    later = {
        "validation_path": file(50, 76, 77, user=list("baa")),
        "test_path": file(80, 96, 97, user=list("baa")),
    }
    gaps, is_scored = gaps_read_before_testing(source=file(1, 10, 45), **later)
    assert gaps == [0, 9, 35, 31, 1, 19, 1] and is_scored == [False] * 6 + [True]
    overlapping = {"validation_path": file(2, 40), "test_path": file(13, 14)}
    assert gaps_read_before_testing(source=file(1, 10, 45), **overlapping) == ([0, 1], [False, True])


def test_every_split_gets_one_of_the_few_users_who_came_back():
    once = pd.DataFrame({"user": range(200), "time": np.arange(200.0)})
    data = with_entry_rule(
        load_events(pd.concat([once, once[:3].assign(time=300.0)]), window=50), "first_event"
    )
    assert sorted(data.split[np.diff(data.sequences.offsets) > data.sequences.given]) == [0, 1, 2]
    with pytest.raises(InputError, match=r"only if data\.entry is start or window"):
        with_entry_rule(load_events(once, window=50), "first_event").indices("train")


def test_an_unknown_rule_is_refused():
    with pytest.raises(InputError, match=r"data\.entry is 'first'"):
        load_events(LOG, entry="first")
