"""Totals with new users, the table of users, recommendations and rankings, mostly against closed forms."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import weekly
from club import DAYS, club_log, club_run, with_the_club
from club import date as club_date
from known_forecast import SHARES, UNIT, Known, date, known_run, log_of
from test_forecast_noise import run_of

import tpp_jax
from tpp_jax import InputError, InputWarning, tables
from tpp_jax.cli import main
from tpp_jax.evaluation.report import answer
from tpp_jax.events.first_events import FirstEvents
from tpp_jax.runs.forecast_errors import auc, top_share

pytestmark = pytest.mark.xdist_group("business")

RATE, OLD_USERS, ARRIVALS, SPAN = 0.1, 300, 6.0, 200
NOW = date(SPAN)


class Steady(Known):
    """Every user is a Poisson process."""

    def total_intensity(self, state, elapsed):
        return UNIT * RATE + 0 * elapsed

    def integral(self, state, lower, upper):
        return UNIT * RATE * (upper - lower)

    def invert(self, state, lower, integral):
        return lower + integral / (UNIT * RATE)


@functools.cache
def shop():
    """Some users were there from the start, and others arrive steadily. A newcomer's first mark is b."""
    rng = np.random.default_rng(0)
    joins = np.append(np.zeros(OLD_USERS), (np.arange(ARRIVALS * SPAN) + 0.5) / ARRIVALS)
    user = np.repeat(np.arange(len(joins)), rng.poisson(RATE * (SPAN - joins)))
    later = pd.DataFrame({"user": user, "time": date(rng.uniform(joins[user], SPAN)), "mark": "a"})
    first = pd.DataFrame({"user": range(len(joins)), "time": date(joins), "mark": "b"})[OLD_USERS:]
    log = pd.concat([first, later]).assign(time=lambda log: log["time"].dt.floor("s"))
    data = tpp_jax.load_events(log, window="10d", end=NOW, tick=0)
    run = run_of(Steady)
    # One long window, so that its events can be forced.
    run = replace(
        run,
        model=replace(run.model, window=1000.0),
        config=run.config.with_settings({"data.window": "1000d"}),
    )
    return replace(run, first_events=FirstEvents.of(data)), log, data


@pytest.mark.filterwarnings("ignore:This run has no measure")
def test_the_overall_total_adds_the_newcomers_and_their_later_events():
    run, log, _ = shop()
    table = tables.forecast(run, log, "40d", NOW, every="10d", total=True, samples=14)
    middles = np.arange(4) * 10 + 5
    np.testing.assert_allclose(table["expected_count"], log["user"].nunique() * RATE * 10, rtol=0.03)
    np.testing.assert_allclose(table["new_users"], ARRIVALS * 10, rtol=0.04)
    of_newcomers = table["overall_count"] - table["expected_count"]
    np.testing.assert_allclose(of_newcomers, table["new_users"] * (1 + RATE * middles), rtol=0.03)

    # Everyone's count is Poisson, but for the doubt about the arrivals and their coming in clusters.
    deviations = (table["overall_count_high"] - table["overall_count_low"]) / 2 / 1.645
    assert (deviations / np.sqrt(table["overall_count"])).between(0.85, 1.4).all()
    assert table["overall_count"].between(table["overall_count_low"], table["overall_count_high"]).all()

    by_mark = tables.forecast(run, log, "40d", NOW, total=True, by_mark=True, samples=14).set_index("mark")
    of_newcomers = by_mark["overall_count"] - by_mark["expected_count"]
    later = ARRIVALS * RATE * 40**2 / 2
    np.testing.assert_allclose(of_newcomers[["a", "b"]], later * SHARES[:2] + [0, ARRIVALS * 40], rtol=0.06)


@pytest.mark.filterwarnings("ignore:This run has no measure")
@pytest.mark.parametrize(
    ("days", "keeps", "reason"), [(30, True, "too short"), (SPAN, False, "train.init_from")]
)
def test_without_grounds_the_new_columns_are_empty_and_a_note_says_why(days, keeps, reason):
    run, log, _ = shop()
    with pytest.warns(InputWarning, match=reason):
        table = tables.forecast(
            run if keeps else replace(run, first_events=None), log, "10d", date(days), total=True
        )
    assert table.filter(regex="^new|^overall").isna().all(axis=None) and table["expected_count"][0] > 0


@pytest.mark.filterwarnings("ignore:This run has no measure")
def test_a_fixed_set_of_users_gets_no_newcomers():
    run, log, _ = shop()
    early = log[log.groupby("user")["time"].transform("min") < date(5)]
    [row] = tables.forecast(run, early, "10d", NOW, total=True, samples=14).itertuples()
    assert (row.new_users, row.overall_count, row.overall_count_high) == (
        0,
        row.expected_count,
        row.count_high,
    )


def test_a_discounted_value_is_that_of_a_poisson_process():
    run, log, _ = shop()
    table = tables.users(run, log[log["user"] < 40], "730d", NOW, discount=0.3, samples=56)
    decay = np.log(1.3) / 365.25
    assert table["value"].mean() == pytest.approx(RATE * -np.expm1(-decay * 730) / decay, rel=0.005)
    assert table["expected_count"].mean() == pytest.approx(RATE * 730, rel=0.005)
    assert table["active_prob"].isna().all()
    with pytest.raises(InputError, match="give a yearly rate of 0 or more"):
        tables.users(run, log, discount=-0.1)


def test_recommendations_leave_out_what_is_excluded_or_was_had_long_ago(tmp_path):
    log = pd.concat([log_of({"had a": [1], "had both": [2]}), log_of({"had b": [3], "had both": [4]}, "b")])
    run, now = known_run(), date(95)
    run.track(log, now=now, allow_silence=True).save(tmp_path / "users.states")  # which hold no event

    def marks(**options):
        table = tables.predict(run, tmp_path / "users.states", **options)
        return table.filter(regex=r"^mark_\d$").fillna("").to_numpy().tolist(), table

    assert marks(unseen=True)[0] == [["b", ""], ["a", ""], ["", ""]]
    found, table = marks(exclude=["a"])
    assert found == [["b"]] * 3 and table["mark_1_prob"].to_numpy() == pytest.approx(SHARES[1], abs=1e-3)
    with pytest.raises(InputError, match=r"`exclude` names 'aa'.*Did you mean 'a'"):
        marks(exclude=["aa"])


def test_rankings_are_those_of_counting_pairs_and_of_breaking_ties_at_random():
    rng = np.random.default_rng(0)
    scores = rng.integers(5, size=50).astype(float)
    brought = rng.poisson(scores / 2).astype(float)
    differences = scores[brought > 0, None] - scores[brought == 0]
    assert auc(scores, brought > 0) == pytest.approx(np.mean((np.sign(differences) + 1) / 2))
    tops = np.argsort(-scores + rng.random((20_000, 50)) / 2)[:, :5]
    assert top_share(scores, brought) == pytest.approx(brought[tops].sum(1).mean() / brought.sum(), rel=0.01)
    assert np.isnan(auc(scores, scores < 0))


@pytest.mark.filterwarnings("ignore::tpp_jax.InputWarning")
def test_the_rows_of_a_backtest_by_user_give_its_figures():
    run, log, _ = shop()
    options = {"horizon": "10d", "cutoffs": date(150), "samples": 14}
    figures = tables.backtest(run, log, **options).set_index("method")
    rows = tables.backtest(run, log, by="user", **options)
    came = log[log["time"].between(date(150), date(160))]["user"].astype(str).value_counts()
    for method, own in rows.groupby("method"):
        assert own["actual"].tolist() == came.reindex(own["user"], fill_value=0).tolist()
        assert figures.loc[method, "rmse"] == pytest.approx(
            np.sqrt(np.mean((own["forecast"] - own["actual"]) ** 2))
        )
        assert figures.loc[method, "auc"] == auc(own["forecast"].to_numpy(), own["actual"].to_numpy() > 0)


@pytest.mark.filterwarnings("ignore::tpp_jax.InputWarning")
def test_the_command_draws_totals_by_period_whatever_its_table_holds(tmp_path, monkeypatch):
    run, log, _ = shop()
    monkeypatch.chdir(tmp_path)
    run.save("run")
    log.to_csv("log.csv", index=False)
    main(["forecast", "run", "log.csv", "--horizon=8w", "--samples=14", "--out=t.csv", "--plot=t.svg"])
    picture = Path("t.svg").read_text("utf-8")
    assert (
        "Events per week" in picture and "in the next 8 weeks" in picture and "known and new users" in picture
    )
    assert len(pd.read_csv("t.csv")) == log["user"].nunique()


def test_the_report_s_first_sentences_hold_the_totals():
    run, _, data = shop()
    outlook = tpp_jax.evaluate(run, data, tasks="forecast")["forecast"]
    counts = outlook["quantities"]["count"]
    assert outlook["edges"][0] == "2024-07-19T00:00" and outlook["past_edges"][-2] == "2024-07-12T00:00"
    assert counts["past"][-1] == np.count_nonzero(data.stamps >= data.end - 7)
    expected, of_newcomers = answer.what_is_expected(outlook)
    assert f"the model expects {round(counts['overall']['total'], -1):,.0f} events" in expected
    assert f"About {outlook['new_users']:.0f} new users" in of_newcomers


@with_the_club
@pytest.mark.slow
def test_a_member_s_row_agrees_with_the_log_and_the_other_tables(tmp_path):
    run, log, now = club_run(), club_log().query("user < 60"), club_date(DAYS)
    early = run.track(log, now=club_date(50))
    early.update(log[log["time"] >= club_date(50)], now=now).save(tmp_path / "users.states")
    table = tables.users(run, tmp_path / "users.states", "14d").set_index("user")
    by_user = log.groupby(log["user"].astype(str))
    assert table["events"].to_dict() == by_user.size().to_dict()
    assert table["last_time"].to_dict() == by_user["time"].max().to_dict()

    forecast, predicted = (
        table(run, log, "14d", now).set_index("user") for table in (tables.forecast, tables.predict)
    )
    members, gone = table.loc[forecast.index], table.drop(forecast.index)
    np.testing.assert_allclose(members["value"], forecast["expected_amount"], rtol=0.02)
    assert (members["mark_1"] == predicted["mark_1"]).all()
    assert len(gone) > 5 and not gone[["active_prob", "value"]].any(axis=None) and gone["mark_1"].isna().all()

    user = members["events"].idxmax()
    times = by_user.get_group(user)["time"]
    assert members["usual_gap"][user] == pytest.approx(times.diff().mean() / pd.Timedelta("1D"), rel=0.1)
    assert members["reason"][user].startswith(f"{len(times)} events, about every ")


@weekly.with_the_shop
@pytest.mark.slow
def test_the_chance_of_being_active_is_that_of_the_simulation():
    log, now = weekly.shop_log(), weekly.START + pd.Timedelta(days=weekly.DAYS)
    log = log[log["user"].astype(int) < 200]
    table = tables.users(weekly.shop_run(), log, "1d", now, top=0, samples=14).set_index("user")
    times = log.groupby("user")["time"].agg(["size", "min", "max"])
    age, silence = (times["max"] - times["min"]).dt.days + 1, (now - times["max"]) / pd.Timedelta("1D")
    alive = 1 / (1 + weekly.LEAVES / (1 - weekly.LEAVES) * (1 + silence / (8 + age)) ** (4 + times["size"]))
    assert (table["active_prob"] - alive).abs().mean() < 0.06 < 0.3 < (alive.mean() - alive).abs().mean()


@weekly.with_the_shop
@pytest.mark.slow
def test_newcomers_keep_the_opening_hours():
    log, now = weekly.shop_log(), weekly.START + pd.Timedelta(days=49)
    table = tables.forecast(weekly.shop_run(), log, "7d", now, every="2h", total=True, samples=14)
    is_open = weekly.is_open(table["start"] + pd.Timedelta("1h"))
    later_events = table["overall_count"] - table["expected_count"] - table["new_users"]
    assert table["new_users"].sum() == pytest.approx(7 * 600 / (weekly.DAYS / 2), rel=0.25)
    for column in (table["new_users"], later_events):
        assert column[is_open].sum() > 0.9 * column.sum() > 30
