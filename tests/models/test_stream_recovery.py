"""Simulate, then recover: a weekly pattern, users who leave, and a sparse Poisson log."""

import functools

import numpy as np
import pandas as pd
import pytest
from weekly import (
    DAYS,
    LEAVES,
    SIZES,
    START,
    TRAINING,
    ZONE,
    is_open,
    shop_data,
    shop_log,
    shop_run,
    with_the_shop,
)

import tpp_jax
from tpp_jax import InputError, ModelConfig, tables
from tpp_jax.evaluation.report.page import write_comparison
from tpp_jax.runs.preparing import untrained

FITTED = ("gamma_shape", "leaving", "step_factors")  # by an optimiser, which stops a little short
END = START + pd.Timedelta(days=DAYS)


@pytest.mark.slow
@with_the_shop
def test_simulated_visits_keep_the_opening_hours_and_their_marks():
    events = tables.sample(shop_run(), shop_log(), "21d", now=START + pd.Timedelta("45D"))
    assert str(events["time"].dt.tz) == ZONE and len(events) > 10_000
    assert is_open(events["time"]).mean() > 0.95
    assert is_open(events["time"] + pd.Timedelta("1h")).mean() < 0.8
    coffee = (events["mark"] == "coffee").groupby(events["time"].dt.hour < 12).mean()
    np.testing.assert_allclose(coffee, [0.1, 0.9], atol=0.04)


@with_the_shop
@pytest.mark.slow
def test_the_report_sets_observed_against_expected_hours(tmp_path):
    run, data = shop_run(), shop_data()
    metrics = tpp_jax.evaluate(run, data, tasks="fit", effort=0.1)
    week = metrics["fit"]["week"]
    test_users = {data.user_ids[user] for user in data.user[data.indices("test")]}
    log = shop_log()[shop_log()["user"].isin(test_users)]
    later = log["time"][log.duplicated("user")].dt
    assert week["observed"] == np.bincount(24 * later.day_of_week + later.hour, minlength=168).tolist()
    assert sum(week["expected"]) == pytest.approx(sum(week["observed"]), rel=0.1)
    assert np.corrcoef(week["observed"], week["expected"])[0, 1] > 0.95
    assert (
        metrics["fit"]["rescaling"]["ks"] < 0.05 < metrics["fit"]["rescaling"]["baselines"]["poisson"]["ks"]
    )
    assert "Hours of the week" in write_comparison(tmp_path, {"shop": (metrics, run)}, data).read_text()


@pytest.mark.slow
@with_the_shop
def test_a_long_silence_after_many_visits_means_that_a_user_has_left():
    log = shop_log()
    table = tables.predict(shop_run(), log, "14d", now=END).set_index("user")
    times = log.groupby("user")["time"].agg(["size", "min", "max"])
    age, silence = ((times["max"] - times["min"]).dt.days + 1, (END - times["max"]) / pd.Timedelta("1D"))
    # The simulation is BG/NBD with a known chance of leaving, so the truth is in closed form.
    shape, time = 4 + times["size"], 8 + age
    alive = 1 / (1 + LEAVES / (1 - LEAVES) * ((time + silence) / time) ** shape)
    if_alive = 1 - ((time + silence) / (time + silence + 14)) ** shape
    assert (table["event_prob"] - alive * if_alive).abs().mean() < 0.08
    assert (table["event_prob"] - if_alive).abs().mean() > 0.3

    gone = alive.index[alive < 0.01]
    far = tables.predict(shop_run(), log[log["user"].isin(gone)], "14d", now=END + pd.Timedelta("2000D"))
    # Only the small chance of a comeback remains.
    assert len(gone) > 100 and far["event_prob"].max() < 0.002 < table["event_prob"][gone].mean() < 0.02


WINDOWED = {"decoder": "hawkes", "encoder": "pooled", "encoder_size": 3}
RATE, SPAN = 0.012, 100.0


@functools.cache
def sparse_log():
    """Most users have one or two events."""
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(8000), rng.poisson(RATE * SPAN, 8000))
    return pd.DataFrame({"user": user, "time": rng.uniform(0, SPAN, len(user))})


@pytest.mark.parametrize(
    ("model", "entry"),
    [({}, "first_event"), (WINDOWED, "first_event"), (WINDOWED, "window")],
)
@pytest.mark.slow
def test_on_a_sparse_poisson_log_only_the_released_entry_beats_the_truth(model, entry):
    data = tpp_jax.load_events(sparse_log(), window=20, start=0, end=SPAN, entry=entry)
    run = tpp_jax.fit(data, model=SIZES | model, train=TRAINING | {"epochs": 4})
    found = tpp_jax.evaluate(run, data)["likelihood"]
    log = sparse_log()[
        sparse_log()["user"].isin([int(data.user_ids[n]) for n in data.user[data.indices("test")]])
    ]
    first = log.groupby("user")["time"].min()
    events, watched = (
        (len(log), SPAN - first // 20 * 20) if entry == "window" else (len(log) - len(first), SPAN - first)
    )
    assert found["events"] == events
    excess = found["ll_per_event"] - (np.log(RATE) - RATE * watched.sum() / events)
    assert excess > 0.2 if entry == "window" else -0.03 < excess < 0.01


def settled(data, **model):
    return untrained(data, tpp_jax.Config(data.config, ModelConfig(**model))).run.model


@pytest.mark.slow
def test_auto_is_stream_for_flat_logs_and_the_released_pairing_elsewhere():
    lines = pd.DataFrame({"user": range(9), "T": 3.0, "times": [[1.0, 2.0]] * 9})
    for data, model, pairing in [
        (shop_data(), {}, ("stream", "none")),
        (shop_data(), {"encoder": "none"}, ("hazard", "none")),
        (shop_data(), {"decoder": "hawkes"}, ("hawkes", "pooled")),
        (tpp_jax.load_events(lines), {}, ("hazard", "pooled")),
    ]:
        config = settled(data, **model).config
        assert (config.decoder, config.encoder) == pairing
    with pytest.raises(InputError, match="leave the encoder out"):
        settled(data, decoder="stream", encoder="pooled")


def test_the_calendar_is_as_fine_as_the_log_s_clock():
    log = shop_log()

    def calendar(frame, **model):  # with a time law that needs no fit
        return settled(tpp_jax.load_events(frame, timezone=ZONE), time_law="hazard", **model).calendar

    assert (calendar(log).timezone, calendar(log).bins_a_day) == (ZONE, 48)
    assert calendar(log.assign(time=log["time"].dt.strftime("%Y-%m-%d"))).bins_a_day == 1
    assert calendar(log, calendar=False) is None
    assert calendar(log[log["time"] < START + pd.Timedelta("5D")]) is None
    assert calendar(log.assign(time=(log["time"] - START).dt.total_seconds())) is None


@pytest.mark.slow
def test_the_window_does_not_reach_what_a_stream_starts_from():
    short, long = (
        settled(tpp_jax.load_events(shop_log(), window=window, timezone=ZONE)) for window in ("2d", "50d")
    )
    for name in vars(short.scales).keys() - {"smoothing", "busiest", "population"}:
        tolerance = 1e-2 if name in FITTED else 1e-5
        assert getattr(short.scales, name) == pytest.approx(getattr(long.scales, name), rel=tolerance)
    for name, value in vars(short.scales.population).items():
        assert value == pytest.approx(getattr(long.scales.population, name), rel=0.05, abs=0.01)
