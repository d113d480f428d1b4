"""The nightly job: overlaps and late rows match the whole log, and nothing is lost in silence."""

import functools
import os
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tiny_run import refusal, status_of

import tpp_jax
from tpp_jax import InputError, InputWarning, tables
from tpp_jax.runs import states_file

pytestmark = [
    pytest.mark.xdist_group("nightly"),
    pytest.mark.filterwarnings("error::tpp_jax.InputWarning", "ignore:This .* model does not use"),
]

FIRST_DAY, DAYS, CLOCKS_GO_BACK = pd.Timestamp("2024-10-01"), 32, 26
USERS = pd.DataFrame({"user": np.arange(40), "tier": np.resize(["plain", "gold"], 40)})
CALENDAR = pd.DataFrame(
    {"date": pd.date_range(FIRST_DAY, periods=500), "event": np.resize(["sale", None, None], 500)}
)
SETTINGS = dict(
    features=["channel"], amount="paid", final_marks=["quit"], timezone="Europe/Berlin", window="7d"
)
SIZES = dict(hidden_size=4, mark_size=2, time_size=2, latent_size=2, knots=8, layers=1, components=2)


def day(number):
    return FIRST_DAY + pd.to_timedelta(number, unit="D")


def orders(seed=0, hours=(0,), rows=900, quitting=0.01):
    """So few different times and values that many rows are equal, though each is an event of its own."""
    rng = np.random.default_rng(seed)
    user = rng.integers(len(USERS), size=rows)
    days = np.maximum(rng.integers(DAYS, size=rows), user - 10)  # Some users join late.
    log = pd.DataFrame(
        {
            "user": user,
            "time": day(days) + pd.to_timedelta(rng.choice(hours, rows), unit="h"),
            "mark": np.where(rng.random(rows) < quitting, "quit", rng.choice(["tea", "cake"], rows)),
            "channel": rng.choice(["web", "shop"], rows, p=[0.8, 0.2]),
            "paid": rng.choice([2.5, 4.0], rows),
        }
    )
    return log.sort_values("time", kind="stable", ignore_index=True)


@functools.cache
def busy():
    """About 35 of the 40 users come each day, and nobody quits."""
    return orders(rows=3000, quitting=0).assign(user=lambda log: np.arange(len(log)) * 7 % 40)


@functools.cache
def shop(baskets=False):
    """Its parameters are random, so that every part of a user's history moves their vector."""
    settings = {"baskets": True, "amount_of": "line"} if baskets else {}
    data = tpp_jax.load_events(orders(), users_path=USERS, calendar_path=CALENDAR, **SETTINGS, **settings)
    run = tpp_jax.Run.untrained(tpp_jax.ModelConfig(time_law="steps", **SIZES), data=data)
    rng = np.random.default_rng(0)
    return run.with_params({name: rng.normal(0, 0.5, shape) for name, shape in run.model.shapes.items()})


def with_data(run, **settings):
    return replace(run, config=replace(run.config, data=replace(run.config.data, **settings)))


def days_of(log, first, stop):
    return log[(log["time"] >= day(first)) & (log["time"] < day(stop))]


def assert_as_whole_log(run, states, log, **reading):
    wanted = tables.embed(run, log, now=states.now, **reading)
    pd.testing.assert_frame_equal(tables.embed(run, states), wanted, rtol=0, atol=1e-4)


# Late and repeated rows.


@pytest.mark.parametrize(
    ("seed", "baskets", "hours", "ids", "settings"),
    [
        (1, False, (0,), False, {}),
        (3, False, (0, 9, 23), True, {"tick": "1h", "ties": "file_order", "entry": "start"}),
        (4, True, (0,), False, {}),
    ],
)
def test_exports_that_overlap_and_come_late_match_the_whole_log(
    seed, baskets, hours, ids, settings, tmp_path
):
    run, path, rng = with_data(shop(baskets), **settings), tmp_path / "u.states", np.random.default_rng(seed)
    log = orders(seed, hours)
    delay = rng.choice(4, len(log), p=[0.7, 0.1, 0.1, 0.1])
    log = log.assign(night=(log["time"] - FIRST_DAY).dt.days + 1 + delay).sort_values("night", kind="stable")
    log = log.assign(row=np.arange(len(log)))
    reading = {"event_id": "row"} if ids else {}

    first_night, last_night = CLOCKS_GO_BACK - 1, CLOCKS_GO_BACK + 3
    run.track(log[log["night"] <= first_night], day(first_night), lateness="3d", **reading).save(path)
    for night in range(first_night + 1, last_night + 1):
        arrived = log[log["night"] <= night]
        is_new = arrived["night"] == night
        if ids:  # Any recent rows may come again.
            again = (arrived["time"] >= day(night - 4)) & (rng.random(len(arrived)) < 0.5)
        else:  # An export of some days has all their rows, and so has each day of a late row.
            again = arrived["time"].isin(arrived["time"][is_new]) | (
                arrived["time"] >= day(night - rng.integers(5))
            )
        run.load_states(path).update(arrived[is_new | again], day(night)).save(path)
    # With baskets or `file_order`, the order of the rows is part of the data. Else it must not matter.
    whole = arrived if baskets or settings else arrived.sort_index()
    assert_as_whole_log(run, run.load_states(path), whole, **reading)
    with np.load(path) as archive:
        assert 0 < len(archive["stamp"]) <= len(days_of(log, last_night - 3, last_night))


def test_late_rows_may_precede_every_event_and_a_repeated_night_changes_nothing():
    run, log = shop(), orders()
    states = run.track(days_of(log, 8, 9), lateness="3d").update(days_of(log, 6, 8))
    assert states.now == day(9).tz_localize(SETTINGS["timezone"])
    assert_as_whole_log(run, states, days_of(log, 6, 9))
    again = states.update(days_of(log, 6, 9)).update(log[:0], day(9)).update(None, day(10))
    assert_as_whole_log(run, again, days_of(log, 6, 9))
    chosen = again.select(again.users[:2])
    assert chosen.update(days_of(log, 8, 9).query("user == @chosen.users[0]")).users == chosen.users


def test_rows_beyond_the_lateness_are_refused_until_it_has_grown_or_they_are_left_out():
    run, log = shop(), orders()
    states = run.track(log, day(20))
    with pytest.raises(InputError, match=r"older than the states' now.*`lateness`"):
        states.update(days_of(log, 19, 21))
    states = states.update(days_of(log, 20, 21), lateness="3d")
    with pytest.raises(InputError, match="older than the states' `lateness` allows, which is 2024-10-20T22"):
        states.update(days_of(log, 19, 22))
    assert_as_whole_log(run, states.update(days_of(log, 10, 22), start=day(20)), log)
    at_noon = run.track(log, day(20.5), lateness="3d")  # A date stands for its whole day.
    assert len(at_noon.update(days_of(log, 17, 22))) > len(at_noon)


def test_loaded_events_serve_for_a_lateness_unless_they_have_lost_their_rows():
    log, loading = orders(), SETTINGS | {"users_path": USERS}
    states = shop().track(tpp_jax.load_events(log, **loading), day(20), lateness="2d")
    assert_as_whole_log(shop(), states.update(days_of(log, 18, 22)), log)
    with pytest.raises(InputError, match="give the file or frame"):
        shop(True).track(tpp_jax.load_events(log, baskets=True, amount_of="line", **loading), lateness="2d")


def test_a_row_that_may_be_a_repeat_or_a_twin_gets_a_note_and_ids_tell_them_apart():
    run, log = shop(), days_of(orders(), 0, 20).reset_index(names="row")
    log.loc[log.index[-1], "paid"] = 7.0  # No other row is like the last.
    twin = log.tail(1).assign(row=-1)
    with pytest.warns(InputWarning, match="1 row.* count once.*data.event_id"):
        once_more = run.track(log, lateness="3d").update(pd.concat([log.tail(1), twin]))
    assert_as_whole_log(run, once_more, pd.concat([log, twin]))
    states = run.track(log, lateness="3d", event_id="row")
    assert_as_whole_log(run, states.update(twin), pd.concat([log, twin]), event_id="row")
    with pytest.warns(InputWarning, match="have the id of a row in the states, but differ"):
        assert_as_whole_log(run, states.update(log.tail(1).assign(paid=9.0)), log)
    with pytest.raises(InputError, match="cannot be set or unset"):
        states.update(twin, event_id=None)


# Silences.


def test_a_row_dated_a_year_ahead_is_named_wherever_it_would_move_now(tmp_path):
    run, path, old = shop(), tmp_path / "orders.csv", days_of(busy(), 0, 30)
    stray = busy().head(1).assign(user=7, time=day(360))
    pd.concat([old[:4], stray, old[4:]]).to_csv(path, index=False)
    named = (
        r"between 2024-10-29T23:00:00Z and 2025-09-25T22:00:00Z.*orders.csv, row 5 \(line 6\), of user '7'"
    )
    for call in (run.track, functools.partial(tables.embed, run)):
        with pytest.raises(InputError, match=named):
            call(path)
    states = run.track(path, now=day(30))
    night = pd.concat([stray, days_of(busy(), 30, 32)])
    for earlier in (states, states.select(states.users), run.track(old, lateness="3d")):
        with pytest.raises(InputError, match="row 1, of user '7'"):
            earlier.update(night)
    with pytest.raises(InputError, match="row 1, of user '7'"):
        tables.score(run, night, states=states)
    assert_as_whole_log(run, states.update(night, now=day(32)), busy())


def test_missing_nights_are_refused_unless_the_closure_was_real():
    run, log = shop(), busy()
    states = run.track(log, day(26))
    with pytest.raises(InputError, match=r"apply them first.*allow_silence"):
        states.update(days_of(log, 29, 30), day(30))
    with pytest.raises(InputError, match="Check the export"):  # Each empty export is too little to judge by.
        states.update(log[:0], day(27)).update(log[:0], day(28)).update(log[:0], day(29))

    reopened = states.update(days_of(log, 29, 30), day(30), allow_silence=True).update(days_of(log, 30, 31))
    assert_as_whole_log(run, reopened, pd.concat([days_of(log, 0, 26), days_of(log, 29, 31)]))
    assert states.update(None, day(29)).update(days_of(log, 29, 30)).now.day == 31


def test_a_now_after_the_data_gets_a_note_and_states_refuse_one_that_is_far():
    run, log = shop(), busy()
    run.track(log, day(DAYS + 1))
    with pytest.warns(InputWarning, match="Nobody has an event"):
        run.track(log, day(DAYS + 4))
    with pytest.raises(InputError, match="Check the export and `now`"):
        run.track(log, day(DAYS + 365))
    with pytest.warns(InputWarning, match="Nobody has an event"):
        tables.embed(run, log, now=day(DAYS + 365))


def test_days_that_the_calendar_closes_are_no_surprise():
    shut = CALENDAR["date"].isin(day([2, 27, 28, 29]))
    calendar = CALENDAR.assign(event=np.where(shut, "sale", None))  # The run knows no other value.
    log = busy()[~busy()["time"].isin(CALENDAR["date"][shut])]
    # With so long a lateness no state reads anything, which saves compiling for this calendar.
    states = shop().track(log, day(27), lateness="99d", calendar_path=calendar)
    assert states.update(days_of(log, 30, 31)).now.day == 1


# The file.


def test_a_file_is_replaced_only_by_states_that_came_from_it(tmp_path):
    run, log, path = shop(), orders(), tmp_path / "u.states"
    first = run.track(log, day(20))
    first.save(path)
    run.track(log, day(20)).save(path)  # Nothing is lost to the very same states.
    loaded = run.load_states(path)
    newer = loaded.update(days_of(log, 20, 21)).update(days_of(log, 21, 22))
    newer.save(path)
    before = path.read_bytes()
    sibling = loaded.update(days_of(log, 20, 23))
    for other in (loaded, sibling, newer.select(newer.users[:3]), run.track(days_of(log, 22, 23))):
        with pytest.raises(InputError, match=f"holds the states of {len(newer)} users.*`overwrite`"):
            other.save(path)
    assert path.read_bytes() == before
    sibling.save(path, overwrite=True)
    assert run.load_states(path).now == sibling.now
    path.write_text("user,time\n")
    with pytest.raises(InputError, match="not a states file"):
        sibling.save(path)


def test_of_two_jobs_that_save_at_once_one_is_refused(tmp_path, monkeypatch):
    run, log, path = shop(), orders(), tmp_path / "u.states"
    run.track(log, day(20)).save(path)
    mine, theirs = (run.load_states(path).update(days_of(log, 20, stop)) for stop in (21, 22))
    refused = []

    def other_job():
        try:
            theirs.save(path)
        except InputError as error:
            refused.append(error)

    def check_and_let_the_other_in(*arguments):
        check(*arguments)
        if threading.current_thread() is not thread:
            thread.start()
            thread.join(0.3)  # Without a lock, it would finish now.

    thread, check = threading.Thread(target=other_job), states_file._require_descent
    monkeypatch.setattr(states_file, "_require_descent", check_and_let_the_other_in)
    mine.save(path)
    thread.join()
    assert len(refused) == 1 and run.load_states(path).now == mine.now and os.listdir(tmp_path) == [path.name]


def test_held_details_may_pass_the_limit_of_a_plain_zip_member(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 500)
    shop().track(orders(), lateness="3d").save(tmp_path / "u.states")
    assert_as_whole_log(shop(), shop().load_states(tmp_path / "u.states"), orders())


def test_the_command_has_a_flag_for_each_keyword(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shop().save("run")
    for name, days in {"old": (0, 25), "overlap": (23, 26), "reopened": (29, 30)}.items():
        days_of(busy(), *days).to_csv(f"{name}.csv", index=False)
    out, both = ["--out", "u.states"], ["--states", "u.states", "--out", "u.states"]
    assert status_of(["track", "run", "old.csv", "--lateness", "3d", *out]) == 0
    assert "--states" in refusal(["track", "run", "overlap.csv", *out], capsys)
    assert status_of(["track", "run", "overlap.csv", *both]) == 0
    assert f"Left out {len(days_of(busy(), 23, 25))} rows that the states" in capsys.readouterr().err
    assert "--allow_silence" in refusal(["track", "run", "reopened.csv", *both], capsys)
    assert status_of(["track", "run", "reopened.csv", "--allow_silence", *both]) == 0
    assert status_of(["track", "run", "old.csv", "--overwrite", *out]) == 0
    assert shop().load_states("u.states").now.day == 26


# Side tables.


def test_a_text_in_a_side_table_is_matched_in_any_letter_case_and_a_new_one_gets_a_note():
    run, log = shop(), orders()
    shouted = {
        "calendar_path": CALENDAR.replace("sale", "Sale"),
        "users_path": USERS.assign(tier=USERS["tier"].str.upper()),
    }
    assert_as_whole_log(run, run.track(log, **shouted), log)
    with pytest.warns(InputWarning, match="'sael' in column 'event' on 2024-10-01.*It knows 'sale'"):
        run.track(log, lateness="99d", calendar_path=CALENDAR.replace("sale", "sael"))


@pytest.mark.parametrize(("key", "table"), [("calendar_path", CALENDAR), ("users_path", USERS)])
def test_a_side_table_that_has_moved_is_refused_until_its_new_place_is_given(key, table, tmp_path):
    run = with_data(shop(), **{key: str(tmp_path / "old.csv")})
    table.to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError, match=f"old.csv, which data.{key} named, is gone"):
        tables.embed(run, orders())
    states = run.track(orders(), day(20), **{key: tmp_path / "new.csv"}).update(days_of(orders(), 20, 22))
    assert_as_whole_log(shop(), states, orders())


def test_a_changed_users_table_is_refused_for_what_states_have_read_and_else_agrees(tmp_path):
    path, log = tmp_path / "users.csv", orders()
    run = with_data(shop(), users_path=str(path))
    USERS.to_csv(path, index=False)
    run.track(log, day(25), lateness="3d").save(tmp_path / "u.states")
    states = run.load_states(tmp_path / "u.states")

    USERS.assign(tier=USERS["tier"].mask(USERS["user"] >= 32, "gold")).to_csv(path, index=False)  # Newcomers
    assert_as_whole_log(run, states, log)
    assert_as_whole_log(run, states.update(days_of(log, 24, 30)), log)

    USERS.assign(tier=USERS["tier"].mask(USERS["user"] == 4, "gold")).to_csv(path, index=False)
    for call in (lambda: tables.embed(run, states), lambda: states.update(days_of(log, 25, 26))):
        with pytest.raises(InputError, match=r"users.csv gives 1 user\(s\) another 'tier'.*such as '4'"):
            call()
    assert_as_whole_log(run, states.update(days_of(log, 25, 26), users_path=USERS), log, users_path=USERS)


def test_a_calendar_may_change_only_on_days_that_no_state_has_read(tmp_path):
    path, log = tmp_path / "calendar.csv", orders()
    run = with_data(shop(), calendar_path=str(path))
    CALENDAR.to_csv(path, index=False)
    run.track(log, day(20)).save(tmp_path / "u.states")
    states = run.load_states(tmp_path / "u.states")

    def with_a_sale_on(number):
        return CALENDAR.assign(event=CALENDAR["event"].mask(CALENDAR["date"] == day(number), "sale"))

    with_a_sale_on(20).to_csv(path, index=False)
    assert_as_whole_log(run, states.update(days_of(log, 20, 22)), log)
    with pytest.warns(InputWarning, match="whole log would give other answers"):
        tables.embed(run, states, calendar_path=with_a_sale_on(4))
    with_a_sale_on(4).to_csv(path, index=False)
    for call in (lambda: tables.embed(run, states), lambda: states.update(days_of(log, 20, 22))):
        with pytest.raises(InputError, match=r"differs on 1 past day.*'event' on 2024-10-05"):
            call()
