"""Splits, and the vocabulary that is fitted on the training one."""

import numpy as np
import pandas
import pytest

from tpp_jax.errors import InputError
from tpp_jax.io.loading import load_events


def log(users, times, mark="x"):
    return pandas.DataFrame([(u, t, mark) for u in users for t in times], columns=["user", "time", "mark"])


def users_of(data, split):
    return {data.user_ids[user] for user in data.user[data.indices(split)]}


def origins_of(data, split):
    return sorted(set(data.origin[data.indices(split)]))


def test_users_are_held_out_whole_whatever_the_row_order():
    frame = log(range(50), range(20))
    data, shuffled = load_events(frame, window=5), load_events(frame.sample(frac=1, random_state=0), window=5)
    groups = [users_of(data, split) for split in ("train", "validation", "test")]
    assert list(map(len, groups)) == [35, 5, 10] and len(set.union(*groups)) == 50
    np.testing.assert_array_equal(data.split, shuffled.split)
    assert users_of(load_events(frame, window=5, seed=1), "test") != groups[2]


def test_too_few_users_or_windows_fail_only_when_a_split_is_needed():
    data = load_events(log("ab", range(25)), window=10)
    assert data.summary()["users"] == 2
    with pytest.raises(InputError, match=r"2 user\(s\), too few.*data.split to time"):
        data.indices("train")
    with pytest.raises(InputError, match=r"2 whole window.*shorter data.window"):
        load_events(log("ab", range(25)), window=10, split="time").indices("train")
    assert sorted(set(load_events(log("abc", range(25)), window=10).split)) == [0, 1, 2]


@pytest.mark.parametrize(("length", "test"), [(100, [80, 90]), (104, [80, 90, 100])])
def test_time_holds_out_the_last_whole_windows(length, test):
    frame = log("ab", range(length))
    for data in (load_events(frame, window=10, split="time"), load_events(frame[["time"]], window=10)):
        assert origins_of(data, "train") == list(range(0, 70, 10))
        assert (origins_of(data, "validation"), origins_of(data, "test")) == ([70], test)


def test_time_holds_out_each_users_last_ready_made_sequences():
    frame = pandas.DataFrame(dict(user=list("abaaa"), T=9.0, times=[[n] for n in range(5)]))
    data = load_events(frame, split="time")
    assert (data.stamps.tolist(), data.split.tolist()) == ([0, 2, 3, 4, 1], [0, 0, 1, 2, 0])


def test_a_later_test_file_continues_its_users_and_validation_is_carved():
    data = load_events(log("abcd", range(20)), test_path=log("az", range(20, 30)), window=10)
    assert users_of(data, "test") == {"a", "z"} and len(users_of(data, "validation")) == 1
    assert data.origin[data.user == 0].tolist() == [0, 10, 20] and data.split[data.user == 0][-1] == 2
    # Nobody seems to fall silent while the other file runs.
    assert (np.diff(data.sequences.offsets) == 10).all()


def test_files_that_overlap_in_time_share_one_grid():
    data = load_events(
        log("ab", range(30)), validation_path=log("c", [13]), test_path=log("d", [4, 5]), window=10
    )
    assert (origins_of(data, "validation"), origins_of(data, "test")) == ([10, 20], [0, 10, 20])


def test_the_vocabulary_sees_only_training_data():
    train = pandas.concat([log("a", range(5), "often"), log("a", [1], "rare"), log("a", [2, 3], "at times")])
    held_out = dict(validation_path=log("b", range(9), "rare"), test_path=log("c", range(9), "new"))
    data = load_events(train, **held_out)
    assert data.sequences.labels == ("at times", "new", "often", "rare")
    assert data.vocabulary.labels[:-1] == ("at times", "often", "rare")
    assert load_events(train, max_marks=2, **held_out).vocabulary.labels[:-1] == ("at times", "often")
