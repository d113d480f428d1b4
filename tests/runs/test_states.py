"""States that users keep: a log in pieces gives what it gives whole, and bad input loses nothing."""

import errno
import functools
import json
import os
import zipfile
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from tiny_run import refusal, status_of
from weekly import SIZES, START, ZONE, perturbed_run, shop_data, shop_log, shop_run, with_the_shop

import tpp_jax
from tpp_jax import EventSequence, InputError, tables
from tpp_jax.runs import states_file, stored_states

pytestmark = [with_the_shop, pytest.mark.filterwarnings("ignore:.*marks are new to the run")]

GRID = pd.Timestamp(shop_log()["time"].min())
# Within a window, on a boundary, after one quiet second, across the change of clocks, and within a tick.
CUTS = [START + pd.Timedelta("10D 9h"), GRID + pd.Timedelta("14D"), GRID + pd.Timedelta("14D 1s")]
CUTS += [START + pd.Timedelta("58D 8h 30min 20s"), START + pd.Timedelta("80D")]


@functools.cache
def log():
    """Forty users, with ties, marks that the run has not seen, and an event whose minute a cut falls in."""
    found = shop_log()[shop_log()["user"].astype(int) < 40]
    found = pd.concat([found, found[::9].assign(mark="tea"), found[:1].assign(time=CUTS[3].floor("min"))])
    return found[found["time"] < CUTS[-1]]


def between(start, stop, frame=None):
    frame = log() if frame is None else frame
    return frame[(frame["time"] >= start) & (frame["time"] < stop)]


def with_data(run, **settings):
    return replace(run, config=replace(run.config, data=replace(run.config.data, **settings)))


@functools.cache
def windowed_run():
    model = tpp_jax.ModelConfig(decoder="hazard", encoder_size=4, **SIZES)
    run = tpp_jax.Run.untrained(model, data=shop_data())
    rng = np.random.default_rng(0)
    params = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in run.model.shapes.items()}
    return with_data(replace(run, params=params), max_references=3)


def assert_alike(found, wanted):
    def numbers(frame):
        dates = frame.select_dtypes("datetimetz")
        return frame.assign(**{name: (dates[name] - START) / pd.Timedelta("1D") for name in dates})

    # The calendar's factor over nearly closed hours is a small difference of two large float32 sums.
    pd.testing.assert_frame_equal(numbers(found), numbers(wanted), rtol=0, atol=5e-3)


def contents(path):
    """A states file's header, and its arrays."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("states.json")), arrays


def sparse_arrays(path):
    return {name for name in contents(path)[1] if name.startswith("state.") and name.endswith("_indptr")}


def days(duration):
    return np.asarray(duration / pd.Timedelta("1D"))


def test_the_public_class_shows_only_its_documented_members():
    states = shop_run().track(log())
    assert type(states) is tpp_jax.States
    assert {name for name in dir(states) if name[0] != "_"} == {"users", "now", "update", "select", "save"}


@pytest.mark.parametrize("sparse", [False, True])
def test_saved_states_hold_no_events_and_predict_as_whole_sequences_do(sparse, tmp_path, monkeypatch):
    """`run.predict` reads every event of a sequence, so it is a check that uses no stored state."""
    if sparse:
        monkeypatch.setattr(stored_states, "MAX_ALWAYS_DENSE", 0)
        monkeypatch.setattr(stored_states, "MAX_SPARSE_FILL", 1)
    run, path = with_data(perturbed_run(), tick=0), tmp_path / "users.states"
    events = log().drop_duplicates(["user", "time"]).sort_values("time")
    run.track(events, CUTS[1]).save(path)
    run.load_states(path).update(between(CUTS[1], CUTS[-1], events), CUTS[-1]).save(path)
    states = run.load_states(path)

    lives = [events[events["user"] == user] for user in states.users]
    header, arrays = contents(path)
    assert len(arrays["stamp"]) == 0
    assert len(sparse_arrays(path)) == (len(header["state"]) if sparse else 0)
    silences = [days(CUTS[-1] - life["time"].max()) for life in lives]
    np.testing.assert_allclose(header["now"] - arrays["made"], silences, atol=1e-6)

    sequences = [
        EventSequence(days(life["time"] - first), life["mark"], days(CUTS[-1] - first), 1e-9, first)
        for life in lives
        for first in [life["time"].min()]
    ]
    wanted = run.predict(sequences, horizon="5d")
    found = tables.predict(run, states, "5d", top=1)
    assert found["event_prob"].std() > 0.05  # the users' pasts matter
    np.testing.assert_allclose(found["event_prob"], 1 - wanted.no_event_prob, atol=1e-4)
    np.testing.assert_allclose(found["mark_1_prob"], wanted.mark_probs[:, :-1].max(1), atol=1e-4)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (perturbed_run, {}),
        (perturbed_run, {"entry": "window", "tick": "3d", "ties": "file_order"}),
        (perturbed_run, {"entry": "start", "tick": "1d"}),
        pytest.param(windowed_run, {"entry": "start", "tick": "1d"}, marks=pytest.mark.slow),
    ],
)
def test_a_log_in_pieces_with_saves_between_gives_what_it_gives_whole(make, settings, tmp_path):
    run, path = with_data(make(), **settings), tmp_path / "users.states"
    first = between(START, CUTS[0])
    windows = [tables.score(run, first, now=CUTS[0])]
    states = run.track(first, CUTS[0])
    assert len(states) < 20
    for start, stop in pairwise(CUTS):
        states.save(path)
        states, new = run.load_states(path), between(start, stop)
        windows.append(tables.score(run, new, states=states, now=stop))
        events = tables.score(run, log(), by="event", now=stop)
        assert_alike(
            tables.score(run, new, states=states, by="event", now=stop),
            events[events["time"] >= start].reset_index(drop=True),
        )
        states = states.update(new, stop)
    assert states.now == CUTS[-1] and states.users == sorted(set(log()["user"]), key=int)
    assert_alike(tables.predict(run, states, "5d"), tables.predict(run, log(), "5d", CUTS[-1]))
    assert_alike(tables.embed(run, states), tables.embed(run, log(), now=CUTS[-1]))

    sums = {"start": "min", "end": "max", "events": "sum", "expected_events": "sum", "log_likelihood": "sum"}
    joined = pd.concat(windows).groupby(["user", "window"]).agg(sums)
    assert_alike(joined, tables.score(run, log(), now=CUTS[-1]).groupby(["user", "window"]).agg(sums))


def test_score_gives_rows_to_new_and_late_events_and_none_to_repeated_ones():
    run, now = perturbed_run(), CUTS[3].floor("min")
    whole = log().drop_duplicates(["user", "time"], ignore_index=True)
    export = between(now - pd.Timedelta("5D"), CUTS[-1], whole)
    late = export[export["time"] < now][::3]
    states = run.track(whole.drop(late.index), now, lateness="5d")
    new = pd.concat([late, between(now, CUTS[-1], whole)])
    wanted = tables.score(run, whole, by="event").merge(new[["user", "time"]])
    assert len(late) > 5 and len(wanted) == len(new)
    assert_alike(tables.score(run, export, states=states, by="event"), wanted)
    windows = tables.score(run, export, states=states)
    assert windows["events"].sum() == wanted["surprise"][wanted["time"] >= now].count()


def test_arrays_turn_sparse_and_dense_by_their_size_and_content(tmp_path, monkeypatch):
    run, path = perturbed_run(), tmp_path / "users.states"
    wine = between(START, CUTS[3]).query("mark == 'wine'")
    early, late = between(START, CUTS[0], wine), between(CUTS[0], CUTS[3], wine)
    every_mark = pd.DataFrame(
        [(user, CUTS[3], mark) for user in set(wine["user"]) for mark in ("coffee", "tea")],
        columns=log().columns,
    )
    wanted = tables.predict(run, pd.concat([wine, every_mark]), now=CUTS[-1])

    # A user has 9 counts for each of 3 marks, so with wine alone they are a third full.
    states = run.track(early, CUTS[0])
    monkeypatch.setattr(stored_states, "MAX_ALWAYS_DENSE", 9 * 3 * len(states))  # too few until others join
    states.update(None).save(path)
    assert not sparse_arrays(path)
    run.load_states(path).update(late, CUTS[3]).save(path)
    [counts] = sparse_arrays(path)
    assert set(contents(path)[1][counts.replace("_indptr", "_indices")] % 3) == {run.marks.index("wine")}
    run.load_states(path).update(every_mark, CUTS[-1]).save(path)
    assert not sparse_arrays(path)
    assert_alike(tables.predict(run, path), wanted)


def test_saved_states_keep_the_log_s_time_of_day(tmp_path):
    run = with_data(perturbed_run(), tick="1d")
    at_nine = pd.DataFrame(
        {"user": "u", "time": pd.date_range("2024-02-06 09:00", periods=9), "mark": "wine"}
    )
    run.track(at_nine, "2024-02-20").save(tmp_path / "u.states")
    times = tables.sample(run, tmp_path / "u.states", "20d", samples=100)["time"]
    assert set(times.dt.strftime("%H:%M")) == {"09:00"}


def test_an_update_leaves_the_old_states_and_a_selection_answers_alike():
    run, old = perturbed_run(), perturbed_run().track(between(START, CUTS[1]), CUTS[1])
    before = tables.predict(run, old)
    new = old.update(between(CUTS[1], CUTS[-1]))
    pd.testing.assert_frame_equal(tables.predict(run, old), before)
    assert new.now == log()["time"].max() + pd.Timedelta("1min") and len(new) > len(old)
    chosen = tables.predict(run, old.select([int(old.users[5]), old.users[2]]))
    assert_alike(chosen, before.iloc[[2, 5]].reset_index(drop=True))


def test_a_later_now_is_a_silence_and_forecasts_start_from_states():
    run, seen = perturbed_run(), between(START, CUTS[1])
    states = run.track(seen)
    assert_alike(tables.predict(run, states, now=CUTS[3]), tables.predict(run, seen, now=CUTS[3]))
    assert states.update(seen[:0]).now == states.now
    assert_alike(tables.forecast(run, states, "3d"), tables.forecast(run, seen, "3d"))


def test_a_night_of_23_hours_scores_as_in_the_whole_log_and_keeps_the_zone_of_its_states():
    run, zone = with_data(perturbed_run(), tick="1d"), "America/New_York"
    dates = pd.date_range("2024-03-07", "2024-03-12").strftime("%Y-%m-%d")
    whole = pd.DataFrame({"user": "u", "time": dates.repeat(3), "mark": "wine"})
    states = run.track(whole[:9], timezone=zone)
    night = tables.score(run, whole[9:12], states=states, by="event")
    assert_alike(night, tables.score(run, whole, by="event", timezone=zone)[9:12].reset_index(drop=True))
    assert states.update(whole[9:12]).now == pd.Timestamp("2024-03-11", tz=zone)


def test_events_that_were_loaded_in_no_zone_get_a_warning_unless_they_name_their_own():
    assert shop_run().track(tpp_jax.load_events(log())).now.tz.key == ZONE
    with pytest.warns(UserWarning, match="loaded as UTC, but the run's are in Europe/Berlin"):
        shop_run().track(tpp_jax.load_events(log().assign(time=log()["time"].dt.tz_localize(None))))


def test_watched_from_the_start_a_user_s_state_does_not_depend_on_who_else_is_in_the_file():
    run, last = with_data(perturbed_run(), entry="start"), log().groupby("user")["time"].min().idxmax()
    alone = tables.embed(run, log()[log()["user"] == last], now=CUTS[-1])
    assert_alike(alone, tables.embed(run, run.track(log(), CUTS[-1]).select(np.int64(last))))


@pytest.fixture
def saved(tmp_path):
    shop_run().track(between(START, CUTS[1]), CUTS[1]).save(tmp_path / "users.states")
    return tmp_path / "users.states"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda states: states.update(log()), r"event\(s\) older than the states' now"),
        (lambda states: tables.score(shop_run(), log(), states=states), "older than the states' now"),
        (lambda states: states.update(None, now=CUTS[0]), "cannot go back"),
        (lambda states: tables.predict(shop_run(), states, now=CUTS[0]), "cannot go back"),
        (lambda states: states.update(log()[:0], tick="1d"), "tick was fixed"),
        (
            lambda states: states.update(pd.DataFrame({"user": "u", "time": [1], "mark": "a"})),
            "plain numbers",
        ),
        (lambda states: states.select(["nobody"]), "no user 'nobody'"),
        (lambda states: tables.predict(perturbed_run(), states), "from another run"),
        (lambda states: tables.predict(shop_run(), states, separator=";"), "already read"),
        (lambda states: tables.score(shop_run(), states), "in place of events"),
        (lambda states: tables.backtest(shop_run(), states), "give the log"),
        (lambda states: shop_run().load_states("gone.states"), "no such file"),
        (
            lambda states: (
                shop_run().track(pd.DataFrame({"user": "u", "T": [2.0], "times": [[1.0]]})).save("x")
            ),
            "share no clock",
        ),
    ],
)
def test_bad_input_is_refused(call, message, saved):
    with pytest.raises(InputError, match=message):
        call(shop_run().load_states(saved))


def test_a_file_has_a_format_and_no_pickle_and_belongs_to_its_run(saved, monkeypatch):
    with np.load(saved, allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive if name != "states.json")
        assert json.loads(archive["states.json"])["format"] == states_file.FORMAT == 2
    with pytest.raises(InputError, match="from another run"):
        perturbed_run().load_states(saved)
    monkeypatch.setattr(states_file, "FORMAT", 0)
    with pytest.raises(InputError, match="upgrade tpp-jax"):
        shop_run().load_states(saved)


@pytest.mark.parametrize("change", ["renamed", "resized"])
def test_arrays_that_do_not_match_the_model_s_state_are_refused_by_name(change, saved):
    header, arrays = contents(saved)
    name, shape = header["state"].popitem()
    header["state"] |= {f"{name}_2": shape} if change == "renamed" else {name: [*shape, 2]}
    with saved.open("wb") as file:
        np.savez(file, **arrays)
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("states.json", json.dumps(header))
    with pytest.raises(InputError, match=f"does not match this model's state: the array '{name}'"):
        shop_run().load_states(saved)


def test_damage_anywhere_in_the_content_is_noticed(saved):
    whole = saved.read_bytes()
    with zipfile.ZipFile(saved) as archive:
        places = [member.header_offset + 60 + member.compress_size // 2 for member in archive.infolist()]
    flipped = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places]
    for content in (b"", b"user,time\n", whole[:-30], *flipped):
        saved.write_bytes(content)
        with pytest.raises(InputError, match=r"users\.states is damaged"):
            shop_run().load_states(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    states, before = shop_run().load_states(saved), saved.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "writestr", full_disk)
    with pytest.raises(OSError, match="free some space"):
        states.update(None, CUTS[3]).save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_nightly_job_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run, local = shop_run(), log().assign(time=log()["time"].dt.tz_localize(None))
    for name, rows in {
        "old": log()["time"] < CUTS[3],
        "new": log()["time"] >= CUTS[3],
        "quiet": slice(0),
    }.items():
        local[rows].to_csv(f"{name}.csv", index=False)
    folder, last = run.folder, ["--states", "u.states", "--out", "u.states"]
    assert status_of(["track", folder, "old.csv", "--out", "u.states"]) == 0
    assert (
        status_of(["score", folder, "new.csv", "--states", "u.states", "--by", "event", "--out", "s.parquet"])
        == 0
    )
    assert status_of(["track", folder, "new.csv", *last]) == 0
    assert status_of(["track", folder, "quiet.csv", "--now", CUTS[-1].isoformat(), *last]) == 0
    assert status_of(["predict", folder, "u.states", "--out", "p.parquet"]) == 0
    assert_alike(pd.read_parquet("p.parquet"), tables.predict(run, log(), now=CUTS[-1]))
    assert len(pd.read_parquet("s.parquet")) == (log()["time"] >= CUTS[3]).sum()
    assert str(pd.read_parquet("p.parquet")["start"].dt.tz) == ZONE

    before = (tmp_path / "u.states").read_bytes()
    assert "older than the states' now" in refusal(["track", folder, "new.csv", *last], capsys)
    assert "not a states file" in refusal(["track", folder, "new.csv", "--out", "old.csv"], capsys)
    assert (tmp_path / "u.states").read_bytes() == before
