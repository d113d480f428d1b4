"""Files with one sequence a line, and EasyTPP's."""

import json
import os
import pickle

import numpy as np
import pandas
import pytest

from tpp_jax.errors import InputError
from tpp_jax.io.loading import load_events

LINE = dict(user="b", T=5, times=[0, 1.5, 1.5], marks=[10, 9, "NA"])
# The stored gaps differ from the differences of the times, as they do in Taobao.
EASY = dict(
    time_since_start=[151000.0, 151001.0, 151003.0],
    time_since_last_event=[7.0, 0.5, 2.0],
    type_event=[1, 0, 1],
)


@pytest.fixture
def save(tmp_path):
    def save(*lines, name="lines.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return tmp_path / name

    return save


def test_lines_are_grouped_by_user_and_keep_their_order_and_ties(save):
    lines = (LINE, dict(user="007", T=2, times=[], marks=[]), dict(user="b", T=3, times=[3], marks=[9]))
    data = load_events(save(*lines))
    read = [
        (data.user_ids[u], s.times.tolist(), s.marks, s.end)
        for u, s in zip(data.user, data.sequences, strict=True)
    ]
    assert read == [("007", [], [], 2), ("b", [0, 1.5, 1.5], ["10", "9", "NA"], 5), ("b", [3], ["9"], 3)]
    assert (data.kind, data.window, data.end, data.summary()["ties"]) == ("sequences", 3, None, 1)
    frame = pandas.DataFrame([line | dict(marks=list(map(str, line["marks"]))) for line in lines])
    assert load_events(frame).fingerprint == data.fingerprint


def test_easytpp_follows_the_stored_gaps_and_conditions_on_the_first_event(save):
    data = load_events(
        save(EASY, EASY), validation_path=save(EASY, name="dev.json"), test_path=save(EASY, name="t.json")
    )
    sequences = data.sequences
    np.testing.assert_array_equal(sequences.gaps, [0, 0.5, 2] * 4)
    assert (sequences.given == 1).all() and not sequences.wait.any() and not sequences.tail.any()
    assert data.user_ids == ("train-0", "train-1", "validation-0", "test-0")
    assert (data.kind, data.window, data.split.tolist()) == ("easytpp", 2.5, [0, 0, 1, 2])


def test_a_pickle_equals_its_json_and_gives_the_split_it_is_named_for(save, tmp_path):
    events = [dict(zip(EASY, event, strict=True)) for event in zip(*EASY.values(), strict=True)]
    path = tmp_path / "data.pkl"
    path.write_bytes(pickle.dumps(dict(dim_process=2, train=[], dev=[events])))
    assert load_events(path).fingerprint == load_events(save(EASY)).fingerprint
    path.write_bytes(pickle.dumps(dict(train=[events] * 3, dev=[events], test=[events] * 2)))
    assert np.bincount(load_events(path, validation_path=path, test_path=path).split).tolist() == [3, 1, 2]
    assert "dev and test" in load_events(path).summary()["notes"][0]


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "data.pkl").write_bytes(pickle.dumps(dict(train=[MakesFolder()])))
    with pytest.raises(InputError, match="only plain data"):
        load_events(tmp_path / "data.pkl")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("content", [pickle.dumps([1]), pickle.dumps(dict(train=[[{}]])), b"\x80\x04"])
def test_other_pickles_are_refused(content, tmp_path):
    (tmp_path / "data.pkl").write_bytes(content)
    with pytest.raises(InputError, match=r"data\.pkl"):
        load_events(tmp_path / "data.pkl")


@pytest.mark.parametrize(
    ("good", "change", "message"),
    [
        (LINE, dict(marks=[1]), "3 times but 1 marks"),
        (LINE, dict(T=1), r"event 2: the time 1.5 is outside the window \[0, 1.0\]"),
        (LINE, dict(times=[2, 1, 3]), "event 2: .*Sort"),
        (LINE, dict(times=[1, "soon", 3]), "event 2: the time is missing or not"),
        (LINE, dict(times=None), "'times' is missing"),
        (LINE, dict(marks=[1, None, 2]), "a mark is missing"),
        (LINE, dict(T="long"), "T is missing"),
        (LINE, dict(user=None), "the user is missing"),
        (EASY, dict(time_since_last_event=[0, -1, 1]), "event 2: the gap -1.0 is negative"),
        (EASY, dict(time_since_start=[0]), "3 gaps but 1"),
        (EASY, dict.fromkeys(EASY, ()), "no events"),
    ],
)
def test_a_bad_sequence_is_named(good, change, message, save):
    with pytest.raises(InputError, match=rf"lines\.jsonl, sequence 2.*{message}"):
        load_events(save(good, good | change))


def test_files_must_be_of_one_kind(save):
    with pytest.raises(InputError, match="of one kind"):
        load_events(save(LINE), test_path=save(EASY, name="test.jsonl"))
