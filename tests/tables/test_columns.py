"""Features, amounts, a calendar and final marks, from training to every table."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from club import (
    CALENDAR,
    DAYS,
    SALES,
    SETTINGS,
    USERS,
    ZONE,
    club_data,
    club_log,
    club_run,
    date,
    with_the_club,
)
from scipy import stats

import tpp_jax
from tpp_jax import InputError, InputWarning, functional, tables
from tpp_jax.runs.states import snapshot_with_events

pytestmark = [with_the_club, pytest.mark.slow]


@functools.cache
def some_log():
    """Of enough members for the tables. With so few, most calls share one compilation."""
    return club_log().query("user < 160")


@functools.cache
def club_states():
    return club_run().track(some_log(), now=date(DAYS))


@functools.cache
def event_scores():
    return tables.score(club_run(), some_log(), by="event", now=date(DAYS))


def last_events():
    last = some_log().groupby("user").last().rename(index=str)
    return last[last["mark"] != "quit"]


def test_the_effects_of_a_feature_and_of_a_user_s_feature_are_recovered():
    def rates(log, users):
        chances = tables.predict(club_run(), log, "2d", date(DAYS), users_path=users)["event_prob"]
        return -np.log1p(-chances).sum()

    # Only the last event of each differs.
    log = some_log()
    calm, angry = (
        log.assign(mood=log["mood"].where(log.duplicated("user", keep="last"), m)) for m in ("calm", "angry")
    )
    assert rates(calm, USERS) / rates(angry, USERS) == pytest.approx(3, rel=0.25)
    new = log.groupby("user").head(1).assign(time=date(DAYS - 1), mark="meal")
    assert rates(new, USERS.assign(tier="gold")) / rates(new, USERS.assign(tier="plain")) == pytest.approx(
        2, rel=0.25
    )


def test_the_effect_of_a_sale_is_recovered_and_follows_a_new_calendar():
    def by_day(calendar):
        found = tables.forecast(
            club_run(), club_states(), "14d", every="1d", total=True, samples=20, calendar_path=calendar
        )
        return found["expected_count"].to_numpy()

    sales = SALES[DAYS : DAYS + 14]
    counts = by_day(CALENDAR)
    assert counts[sales].mean() / counts[~sales].mean() == pytest.approx(3, rel=0.2)
    assert by_day(CALENDAR.assign(sale=False))[sales].mean() == pytest.approx(counts[~sales].mean(), rel=0.2)


def test_simulated_futures_average_over_the_features_that_they_lack():
    """A model that took every future visit for a calm one would be a third too high."""
    with pytest.warns(InputWarning, match="inside the training data"):
        table = tables.backtest(club_run(), club_log(), "28d", [date(25)], samples=56).set_index("method")
    assert abs(table.loc["model", "bias"]) < 0.1 and abs(table.loc["model", "amount_bias"]) < 0.1
    # Over 353 members, a share of 0.9 has a standard error of 0.016.
    assert table.loc["model", "coverage"] == pytest.approx(0.9, abs=0.04) and table["in_sample"].all()
    assert table["rmse"].idxmin() == table["amount_mae"].idxmin() == "model"

    log = club_log()
    known = (
        log[log["time"] < date(25)].groupby("user")["mark"].last().loc[lambda marks: marks != "quit"].index
    )
    then, before = (
        log[
            log["user"].isin(known)
            & log["time"].between(date(25) + pd.Timedelta(days=a), date(25) + pd.Timedelta(days=a + 28))
        ]
        for a in (0, -28)
    )
    assert table.loc["last_period", ["users", "actual", "forecast"]].tolist() == [
        len(known),
        len(then),
        len(before),
    ]
    assert table.loc["last_period", "actual_amount"] == pytest.approx(then["paid"].sum())


def test_amounts_follow_the_mark_and_the_user_with_zeros_and_refunds():
    sampled = tables.sample(club_run(), club_states(), "14d", samples=20)

    def described(log):
        meals, drinks = (log.loc[log["mark"] == mark, "amount"] for mark in ("meal", "drink"))
        assert ((meals < 0).mean(), (drinks == 0).mean()) == pytest.approx((0.1, 0.2), abs=0.04)
        return meals[meals > 0].median(), drinks[drinks > 0].median()

    assert described(sampled) == pytest.approx(
        described(some_log().rename(columns={"paid": "amount"})), rel=0.15
    )

    expected = tables.predict(club_run(), club_states(), "14d").set_index("user")["expected_amount"]
    habit = some_log().query("mark == 'meal'").groupby("user")["paid"].median().rename(index=str)
    assert expected.corr(habit) > 0.75
    assert sampled.groupby(["user", "sample"])["amount"].first().mean() == pytest.approx(
        expected.mean(), rel=0.05
    )


def test_forecasts_by_period_by_mark_and_in_total_add_up_to_what_ordinary_samples_give():
    run, states, columns = club_run(), club_states(), ["expected_count", "expected_amount"]
    sampled = tables.sample(run, states, "10d", samples=400)
    sampled["start"] = date(DAYS) + (sampled["time"] - date(DAYS)).dt.floor("4D")
    finest = tables.forecast(run, states, "10d", every="4d", by_mark=True, samples=20)
    for total, by_mark in [(False, False), (True, False), (True, True)]:
        table = tables.forecast(run, states, "10d", every="4d", total=total, by_mark=by_mark, samples=20)
        keys = ["user"] * (not total) + ["start"] + ["mark"] * by_mark
        found = table[table["expected_count"] > 0].set_index(keys).sort_index()
        np.testing.assert_allclose(found[columns], finest.groupby(keys)[columns].sum(), atol=1e-6)
        assert set(table["end"]) == {date(DAYS + days) for days in (4, 8, 10)}
        assert (table["count_low"] <= table["count_high"]).all() and str(table["start"].dt.tz) == ZONE
    counted = sampled.groupby("start")["amount"].agg(["size", "sum"]) / 400
    np.testing.assert_allclose(finest.groupby("start")[columns].sum(), counted, rtol=0.06)


def test_a_total_s_interval_widens_by_what_users_share():
    def width(run):
        row = tables.forecast(run, some_log(), "1d", date(DAYS), total=True).iloc[0]
        return (row["count_high"] - row["count_low"]) / row["expected_count"]

    run = club_run()
    assert (
        max(run.common_factor.passing, run.common_factor.lasting) < 0.1
    )  # the calendar already explains the sales
    assert width(replace(run, common_factor=replace(run.common_factor, passing=0.5))) > 1.5 > 2 * width(run)
    with pytest.warns(InputWarning, match="treats them as independent"):
        width(replace(run, common_factor=None))


def test_nothing_follows_a_final_mark():
    run, states, open_users = club_run(), club_states(), last_events().index.tolist()
    assert 50 < len(open_users) < len(states) - 20
    assert tables.forecast(run, states, samples=20)["user"].tolist() == open_users
    sampled = tables.sample(run, states, "14d", samples=20)
    followed = sampled[sampled.duplicated(["user", "sample"], keep="last")]
    assert "quit" in set(sampled["mark"]) and "quit" not in set(followed["mark"])

    closed = min(set(states.users) - set(open_users))
    nobody = tables.sample(run, states.select(closed), samples=300)
    assert nobody.empty and list(nobody) == list(sampled)
    assert tables.forecast(run, states.select(closed), total=True)["count_high"].tolist() == [0]
    late = some_log().head(1).assign(user=int(closed), time=date(DAYS))
    later = states.update(late)
    assert tables.score(run, late, states=states, by="event").empty
    assert snapshot_with_events(run, late, states, None, {})[0].log.report.dropped == {
        "events after a final mark": 1
    }
    assert tables.predict(run, later)["user"].tolist() == open_users
    windows = tables.score(run, some_log(), now=date(DAYS)).query("user == @closed")
    assert windows["end"].max() - some_log().query(f"user == {closed}")["time"].max() == pd.Timedelta("1s")


def test_until_gives_the_first_of_the_named_marks():
    run, states = club_run(), club_states().select(last_events().index[:12])
    exact = tables.predict(run, states, "3d")
    found = tables.predict(run, states, "3d", until=["meal", "drink", "quit"], samples=1000)
    np.testing.assert_allclose(found["event_prob"], exact["event_prob"], atol=0.05)
    assert (found["median_time"] - exact["median_time"]).abs().mean() < pd.Timedelta("3h")
    assert found["expected_amount"].mean() == pytest.approx(exact["expected_amount"].mean(), rel=0.1)

    meals = tables.predict(run, states, "3d", until="meal", samples=1000)
    counts = tables.forecast(run, states, "3d", by_mark=True, samples=1000).query("mark == 'meal'")
    np.testing.assert_allclose(meals["event_prob"], counts["event_prob"], atol=0.07)
    assert set(meals["mark_1"]) == {"meal"} and "mark_2" not in meals
    with pytest.raises(InputError, match="Did you mean 'quit'"):
        tables.predict(run, states, until=["Quit"])


@pytest.mark.parametrize("column", ["mood", "paid"])
def test_a_detail_informs_only_later_events(column):
    log = some_log()
    position = log.groupby("user").cumcount().to_numpy()
    other = {"mood": log["mood"].map({"calm": "angry", "angry": "calm"}), "paid": 3 * log["paid"] + 1}[column]
    changed = log.assign(**{column: log[column].where(position != 3, other)})
    moved = (
        tables.score(club_run(), changed, by="event", now=date(DAYS))["surprise"] - event_scores()["surprise"]
    ).abs()
    assert moved[position <= 3].max() == 0 and moved[position == 4].median() > 1e-3


def test_a_log_in_pieces_gives_what_it_gives_whole(tmp_path):
    run, log = club_run(), some_log()
    cut = log["time"].sort_values().iloc[len(log) // 2] + pd.Timedelta("0.5s")  # within a tick
    run.track(log, now=cut).save(tmp_path / "old.states")
    old, new = run.load_states(tmp_path / "old.states"), log[log["time"] >= cut]
    with np.load(tmp_path / "old.states") as archive:
        assert len(archive["stamp"]) > 0  # the event whose tick was not over
    close = functools.partial(pd.testing.assert_frame_equal, rtol=1e-3, atol=1e-4)
    found, wanted = (tables.predict(run, states) for states in (old.update(new, date(DAYS)), club_states()))
    close(found.select_dtypes(exclude="datetimetz"), wanted.select_dtypes(exclude="datetimetz"))
    wanted = event_scores()[event_scores()["time"] >= cut].reset_index(drop=True)
    close(tables.score(run, new, states=old, by="event", now=date(DAYS)), wanted)


def test_the_pure_functions_read_the_details_that_the_scan_does():
    run, events = club_run(), some_log().query("user == 1").head(8)
    update = jax.jit(functools.partial(functional.update, run.model, run.params))
    gaps, state = (
        events["time"].diff().dt.total_seconds().fillna(0) / 86400,
        functional.init(run.model, run.params),
    )
    for gap, (_, time, mark, mood, paid) in zip(gaps[:7], events.itertuples(index=False), strict=False):
        features = run.features({"mood": mood, "tier": "gold"})
        state = update(
            state, gap, run.marks.index(mark), clock=run.instant(time), features=features, amount=paid
        )
    rates = jax.jit(functools.partial(functional.intensity, run.model))(run.params, state, gaps.iloc[7])
    wanted = event_scores().query("user == '1'")["mark_surprise"].iloc[7]
    assert -np.log(rates[run.marks.index(events["mark"].iloc[7])] / rates.sum()) == pytest.approx(
        wanted, abs=1e-3
    )


def test_p_values_are_uniform_on_the_model_s_own_samples_and_odd_windows_come_first():
    run, states = club_run(), club_states()
    own = tables.sample(run, states, "28d", samples=1).rename(columns={"amount": "paid"})
    own = own.assign(time=own["time"].dt.floor("s"), mood="never seen")

    def scored(log, by):
        return tables.score(run, log, states=states, by=by, now=date(DAYS + 28))

    windows, events = scored(own, "window"), scored(own, "event")
    for values in (windows["p_value"], events["time_p_value"], events["mark_p_value"]):
        assert stats.kstest(values, "uniform").pvalue > 0.005
    echoed = pd.concat([own, own.iloc[::5].assign(time=own["time"] - pd.Timedelta("5min"), mark="meal")])
    wrong = scored(echoed[echoed["time"] >= date(DAYS)], "window")
    assert stats.kstest(wrong["p_value"], "uniform").pvalue < 1e-4

    odd = sorted(set(windows["user"]) - set(own.query("mark == 'quit'")["user"]))[:3]
    times = date(DAYS + 20) + pd.to_timedelta(np.arange(8) * 20, "min")
    planted = pd.concat([own, *(pd.DataFrame({"user": user, "time": times, "mark": "meal"}) for user in odd)])
    assert sorted(scored(planted, "window").nsmallest(3, "p_value")["user"]) == odd


def test_bad_input_names_the_column_or_the_date():
    run, log = club_run(), some_log()
    for column in ("mood", "paid"):
        with pytest.raises(InputError, match=f"no column '{column}'"):
            tables.predict(run, log.drop(columns=column))
    with pytest.raises(InputError, match=r"features=\['mood'\]"):
        tables.predict(run, tpp_jax.load_events(log, users_path=USERS, **SETTINGS | {"features": []}))
    tables.forecast(run, club_states(), "28d", samples=2)
    with pytest.raises(
        InputError, match="'date' ends at 2024-05-26, but this needs the days up to 2024-05-27"
    ):
        tables.forecast(run, club_states(), "29d")
    with pytest.raises(InputError, match="no column 'sale'"):
        tables.forecast(run, club_states(), calendar_path=CALENDAR.rename(columns={"sale": "offer"}))
    with pytest.raises(InputError, match="hazard decoder reads no features"):
        tpp_jax.fit(club_data(), model={"decoder": "hazard"})
    with pytest.warns(InputWarning, match="1 of 1 marks are new") as caught:
        run.track(log.head(1).assign(mark="snack"))
    assert caught[0].filename == __file__


@with_the_club
def test_batches_for_a_loop_of_ones_own_hold_what_validation_scores():
    run, data = club_run(), club_data()
    [batch] = run.batches(data, 100, split="validation", seed=None)
    score = functools.partial(tpp_jax.functional.log_likelihood, run.model, key=jax.random.key(0))
    found = jax.jit(jax.vmap(score, (None, 0)))(run.params, batch).sum() / batch.slots.scored.sum()
    wanted = tpp_jax.evaluate(run, data, split="validation")["likelihood"]
    assert found == pytest.approx(wanted["ll_per_event"], abs=1e-4)
    counts = [
        [b.slots.scored.sum() for b in run.batches(data, 7, split="validation", seed=s)] for s in (0, 1)
    ]
    assert sum(counts[0]) == sum(counts[1]) == wanted["events"] and counts[0] != counts[1]
