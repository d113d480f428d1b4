"""The forecast of arrivals, from counts whose true rate is known."""

import numpy as np
import pytest

from tpp_jax.inference.arrivals import Past, Spans, forecast_arrivals

BINS, AHEAD = 50, 12
TIME = (np.arange(-BINS, AHEAD) + 0.5) / BINS
SEASON = 0.5 * np.sin(2 * np.pi * TIME * 1.5)
OLD_USERS = 900 * (1 + (TIME + 1.1) / 0.2) ** -3
RATES = {
    "steady": np.full(len(TIME), 200.0),
    "linear": 300 + 200 * TIME,
    "exponential": 300 * np.exp(0.9 * TIME),
    "steady beside old users": 200 + OLD_USERS,
}


def forecast(counts, log_season=0 * TIME):
    spans = Spans(TIME, np.full(len(TIME), 1 / BINS), log_season)
    past, future = (Spans(*(field[part] for field in spans)) for part in (np.s_[:BINS], np.s_[BINS:]))
    return forecast_arrivals(Past(past, counts[:BINS].astype(float), log_start=-1.1, usual_gap=0.1), future)


@pytest.mark.parametrize("name", RATES)
def test_a_trend_goes_on_and_old_users_run_out(name):
    counts = np.random.default_rng(0).poisson(RATES[name])
    found, truth = forecast(counts), RATES[name][BINS:].sum()
    assert found.expected.sum() == pytest.approx(truth, rel=0.05)
    assert abs(found.expected.sum() / truth - 1) < 3 * found.error < 0.25
    assert (abs(AHEAD * counts[:BINS].mean() / truth - 1) > 0.1) == (name != "steady")


@pytest.mark.parametrize("follows", [True, False])
def test_arrivals_follow_the_shared_season_only_if_they_did(follows):
    rates = 200 * np.exp(SEASON * follows)
    found = forecast(np.random.default_rng(0).poisson(rates), SEASON)
    np.testing.assert_allclose(found.expected, rates[BINS:], rtol=0.07)


def test_arrivals_that_have_stopped_stay_stopped():
    assert forecast(np.where(TIME < -0.6, 500, 0)).expected.sum() < 0.02 * 500 * AHEAD
