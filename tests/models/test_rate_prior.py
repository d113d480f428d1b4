"""The closed-form process from which a stream starts, against quadrature and simulated users."""

import numpy as np
import pytest
from scipy import integrate, optimize

from tpp_jax.events.statistics import Gaps
from tpp_jax.models.rate_prior import RatePrior
from tpp_jax.process.base import take

TRUE, SPAN = RatePrior(shape=1.5, mean_gap=2.0, a=0.8, b=6.0), 60.0


def simulated_gaps(users):
    """Each user begins with an event, and may leave after any."""
    rng, rows = np.random.default_rng(0), []
    rates = rng.gamma(TRUE.shape, 1 / (TRUE.shape * TRUE.mean_gap), users)
    for rate, events in zip(rates, rng.geometric(rng.beta(TRUE.a, TRUE.b, users)), strict=True):
        times = np.cumsum(rng.exponential(1 / rate, min(events - 1, 500)))
        opens = np.append(0, times[times < SPAN])
        number = np.arange(len(opens))
        rows.append((np.diff(opens, append=SPAN), number < number[-1], 1.0 * number, opens, opens, number))
    return Gaps(*map(np.concatenate, zip(*rows, strict=True)))


def rate(wait, repeats, age):
    """From Bayes' rule: the user stayed and was silent, or had left."""
    count, time = TRUE.shape + repeats, TRUE.shape * TRUE.mean_gap + age
    silent = (TRUE.b + repeats) * (time / (time + wait)) ** count
    return count / (time + wait) * silent / (silent + TRUE.a)


def test_the_fit_recovers_the_process_of_simulated_users():
    assert RatePrior.fit(simulated_gaps(4000), mean_gap=7.0) == pytest.approx(TRUE, rel=0.15)


def test_the_loss_and_the_expected_events_are_those_of_quadrature():
    gaps, knots = take(simulated_gaps(10), slice(60)), np.array([0, 0.3, 2, 9, SPAN])
    past = gaps.repeats, gaps.age
    until_knots = [
        sum(
            integrate.quad(rate, 0, *each)[0]
            for each in zip(gaps.length.clip(max=knot), zip(*past, strict=True), strict=True)
        )
        for knot in knots
    ]
    np.testing.assert_allclose(TRUE.expected(gaps, knots), np.diff(until_knots), rtol=1e-7)
    log_likelihood = np.log(rate(gaps.length, *past))[gaps.ended].sum() - until_knots[-1]
    assert TRUE.loss(gaps)[0] == pytest.approx(-log_likelihood / len(gaps.length))


def test_the_gradient_is_the_slope_of_the_loss():
    gaps, logs = simulated_gaps(50), np.log([0.7, 3.0, 2.0, 1.5])

    def loss(logs):
        return RatePrior(*np.exp(logs)).loss(gaps)

    np.testing.assert_allclose(loss(logs)[1], optimize.approx_fprime(logs, lambda x: loss(x)[0]), rtol=1e-4)
