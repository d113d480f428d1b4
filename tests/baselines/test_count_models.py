"""The classical forecasts, against closed forms and simulated customers."""

import numpy as np
import pytest
from scipy import special

from tpp_jax.baselines.lifetimes import BetaGeometricNBD, GammaPoisson, Pasts

TRUE, HORIZON, ENDS = BetaGeometricNBD(0.6, 5.0, 1.3, 4.0), 30.0, (0.05, 0.95)


def customers(leaving=True, count=8000):
    """Their pasts, and their counts over the horizon."""
    rng = np.random.default_rng(0)
    age, rate = rng.uniform(20, 60, count), rng.gamma(TRUE.r, 1 / TRUE.alpha, count)
    times = np.cumsum(rng.exponential(size=(count, 200)), 1) / rate[:, None]
    if leaving:
        times[np.arange(200) >= rng.geometric(rng.beta(TRUE.a, TRUE.b, count))[:, None]] = np.inf
    past = times < age[:, None]
    future = (times < age[:, None] + HORIZON) & ~past
    return Pasts(1.0 * past.sum(1), np.where(past, times, 0).max(1), age), future.sum(1)


def test_bg_nbd_recovers_its_parameters_and_forecasts_what_follows():
    pasts, future = customers()
    fitted = BetaGeometricNBD.fit(pasts)
    assert vars(fitted) == pytest.approx(vars(TRUE), rel=0.15)
    forecast = fitted.forecast(pasts, HORIZON, ENDS)
    assert forecast.mean.sum() == pytest.approx(future.sum(), rel=0.05)
    assert 0.9 < np.mean((forecast.low <= future) & (future <= forecast.high)) < 0.99
    assert GammaPoisson.fit(pasts).forecast(pasts, HORIZON, ENDS).mean.sum() > 1.5 * future.sum()


def test_the_mean_is_the_hypergeometric_closed_form():
    (r, alpha, a, b), pasts = vars(TRUE).values(), customers(count=200)[0]
    x, last, age = pasts
    series = special.hyp2f1(r + x, b + x, a + b + x - 1, HORIZON / (alpha + age + HORIZON))
    if_alive = (a + b + x - 1) / (a - 1) * (1 - (1 + HORIZON / (alpha + age)) ** -(r + x) * series)
    odds = (x > 0) * a / (b + x - 1) * ((alpha + age) / (alpha + last)) ** (r + x)
    np.testing.assert_allclose(TRUE.forecast(pasts, HORIZON, ENDS).mean, if_alive / (1 + odds), rtol=1e-3)


def test_where_nobody_leaves_both_find_the_gamma_prior():
    pasts, _ = customers(leaving=False)
    plain = GammaPoisson.fit(pasts)
    assert (plain.r, plain.alpha) == pytest.approx((TRUE.r, TRUE.alpha), rel=0.06)
    means = [
        model.forecast(pasts, HORIZON, ENDS).mean.sum() for model in (plain, BetaGeometricNBD.fit(pasts))
    ]
    assert means[0] == pytest.approx(means[1], rel=0.02)
