import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid

from tpp_jax.process.base import PointProcess
from tpp_jax.process.next_event import mix, next_event, next_event_from_samples

pytestmark = pytest.mark.xdist_group("integrators")

QUANTILES = (0.05, 0.5, 0.95)


class Exponentials(PointProcess):
    """log λₖ(s) = levelₖ + slopeₖ s."""

    num_marks = 2

    def log_intensities(self, state, elapsed):
        return jnp.minimum(state[0] + state[1] * elapsed, 40)

    def time_scale(self, state):
        return 1 / (jnp.abs(state[1]).max() + 1e-3)


# Levels, slopes, the time elapsed and the horizon.
CASES = {
    "constant": ([0.0, 1.0], [0.0, 0.0], 0.0, 5.0),
    "spike, then a long quiet": ([6.0, -4.0], [-1e3, 0.0], 0.0, 1e3),
    "part of a spike has passed": ([6.0, -4.0], [-1e3, 0.0], 1e-3, 1e3),
    "may never fire": ([-1.0, -1.0], [-1.0, -2.0], 0.0, 1e4),
    "rises steeply": ([-12.0, -5.0], [3.0, 0.1], 0.0, 1e4),
    "fires at once": ([12.0, 11.0], [0.0, 0.0], 0.0, 1e3),
    "hardly ever fires": ([-15.0, -16.0], [0.0, 0.0], 2.0, 1.0),
}


def dense(levels, slopes, elapsed, horizon):
    """The waits, and each mark's density there, in float64."""
    waits = np.append(0, np.geomspace(1e-12, horizon, 400_000))
    rates = np.exp(np.minimum(np.add(levels, np.outer(elapsed + waits, slopes)), 40))
    return waits, rates * np.exp(-cumulative_trapezoid(rates.sum(1), waits, initial=0))[:, None]


@functools.partial(jax.jit, static_argnums=0)
def predicted(samples, states, log_weights, elapsed, horizon):
    from_samples = functools.partial(next_event_from_samples, key=jax.random.key(0), samples=samples)
    method = functools.partial(from_samples if samples else next_event, Exponentials())
    found = mix(jax.vmap(method, (0, None, None))(states, elapsed, horizon), log_weights)
    quantiles = jax.vmap(found.quantile)(jnp.array(QUANTILES))
    return found.mean_time, quantiles, found.mark_probs, found.no_event_prob, found.cdf(quantiles[1])


def check(samples, states, weights, elapsed, horizon, tolerance):
    waits = dense(*states[0], elapsed, horizon)[0]
    density = sum(w * dense(*state, elapsed, horizon)[1] for state, w in zip(states, weights, strict=True))
    cdf = cumulative_trapezoid(density.sum(1), waits, initial=0)
    mean, quantiles, marks, none, half = predicted(
        samples, np.array(states), np.log(weights), elapsed, horizon
    )
    assert mean == pytest.approx(np.trapezoid(waits * density.sum(1), waits) / cdf[-1], rel=tolerance)
    np.testing.assert_allclose(quantiles, np.interp(QUANTILES, cdf / cdf[-1], waits), rtol=tolerance)
    np.testing.assert_allclose(marks, np.trapezoid(density, waits, axis=0) / cdf[-1], rtol=tolerance)
    assert none == pytest.approx(1 - cdf[-1], rel=tolerance, abs=1e-6)
    assert half == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_quadrature_is_within_a_thousandth_of_a_dense_integral(case):
    levels, slopes, elapsed, horizon = CASES[case]
    check(None, [(levels, slopes)] * 2, [0.5, 0.5], elapsed, horizon, 1e-3)


def test_a_mixture_weighs_each_draw_by_its_chance_of_an_event():
    check(None, [CASES["constant"][:2], CASES["may never fire"][:2]], [0.2, 0.8], 0.5, 20.0, 1e-3)


def test_the_paper_s_estimate_from_shared_samples_agrees_roughly():
    check(10_000, [CASES["may never fire"][:2]], [1.0], 0.0, 2.0, 0.1)
