"""A stepped weekly rate against the same rate summed minute by minute in float64."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tpp_jax.process.step_rate import WEEK, Daily, Phase, StepRate, Weekly, with_changes

pytestmark = pytest.mark.xdist_group("step rate")

RNG = np.random.default_rng(0)
EDGES = np.array([0.0, 3, 50, 700, 4000, 15_000])  # in minutes
LEVELS, VALUES = RNG.lognormal(-7, 1, 6), RNG.lognormal(0, 1.5, 336)
MINUTE, CHANGE, SHIFT, LONGEST = WEEK - 47, 900.0, 60, 40_000


def rate_of(levels=LEVELS):
    phase = Phase(jnp.full(6, MINUTE), jnp.zeros(()), jnp.ones(()))
    weekly = Weekly(jnp.array(VALUES), jnp.array(np.cumsum(VALUES) - VALUES), phase)
    rate = StepRate(jnp.array(EDGES), jnp.array(levels), weekly)
    return jax.jit(with_changes)(rate, jnp.array([CHANGE]), jnp.array([(MINUTE + SHIFT) % WEEK]))


rates_at = jax.jit(jax.vmap(StepRate.at, (None, 0)))


def by_minute(shift=SHIFT):
    minutes = np.arange(LONGEST)
    local = MINUTE + minutes + shift * (minutes >= CHANGE)
    return LEVELS[np.searchsorted(EDGES, minutes, "right") - 1] * VALUES[local % WEEK // 30]


def integral_to(times, shift=SHIFT):
    return np.interp(times, np.arange(LONGEST + 1), np.append(0, np.cumsum(by_minute(shift))))


def test_the_rate_follows_the_local_week_and_a_bin_opens_on_the_stroke():
    minutes = np.arange(0, LONGEST, 1.0)
    np.testing.assert_allclose(rates_at(rate_of(), minutes), by_minute(), rtol=1e-5)


def test_integrals_are_exact_across_bins_weeks_and_a_change_of_clocks():
    lower, upper = np.sort(np.expm1(RNG.uniform(0, np.log(LONGEST), (2, 500))).astype(np.float32), 0)
    found = jax.jit(jax.vmap(rate_of().integral))(lower, upper)
    np.testing.assert_allclose(found, integral_to(upper) - integral_to(lower), rtol=5e-4, atol=2e-5)
    assert not np.allclose(found, integral_to(upper, 0) - integral_to(lower, 0), rtol=1e-2)


@pytest.mark.parametrize("lower", [0.0, 16.9, 16.999])
def test_a_short_gap_late_in_the_week_keeps_its_digits(lower):
    lower, upper = np.float32([lower, lower + 0.002])
    found = jax.jit(StepRate.integral)(rate_of(), lower, upper)
    # A bin opens 30 ms early, so that rounding cannot put an event before its stroke.
    early = np.array([lower, upper], float) + 5e-4 + 1e-6 * lower
    assert found == pytest.approx(np.diff(integral_to(early))[0], rel=2e-3)


def test_inversion_undoes_the_integral():
    targets = np.geomspace(1e-6, integral_to(LONGEST - 1), 300)
    times = jax.jit(jax.vmap(rate_of().invert))(np.zeros(len(targets)), targets)
    np.testing.assert_allclose(integral_to(times), targets, rtol=5e-4)


@pytest.mark.parametrize("times", [(0, 3), (10, 20), (50, 700), (60, 60), (5000, 20_000)])
def test_two_changes_may_share_a_piece_or_fall_on_edges(times):
    plain = replace(rate_of(), edges=jnp.array(EDGES), levels=jnp.array(LEVELS))
    rate = jax.jit(with_changes)(plain, jnp.array(times, float), MINUTE + jnp.array([SHIFT, -2 * SHIFT]))
    minutes = np.arange(LONGEST)
    shift = np.select([minutes >= times[1], minutes >= times[0]], [-2 * SHIFT, SHIFT])
    wanted = (
        LEVELS[np.searchsorted(EDGES, minutes, "right") - 1] * VALUES[(MINUTE + minutes + shift) % WEEK // 30]
    )
    np.testing.assert_allclose(rates_at(rate, 1.0 * minutes), wanted, rtol=1e-5)
    assert jax.jit(StepRate.integral)(rate, 0.0, 1.0 * LONGEST) == pytest.approx(wanted.sum(), rel=1e-4)


def test_the_bound_holds_and_is_tight_within_a_bin():
    edges = np.array([0, 1, 2, 16, 20, 800, 1000, 1001, 9000, LONGEST - 1])
    highest = np.maximum.reduceat(by_minute()[:-1], edges[:-1])
    found = jax.jit(rate_of().bound)(1.0 * edges)
    assert (found >= highest * (1 - 1e-6)).all()
    np.testing.assert_allclose(found[:2], highest[:2], rtol=1e-6)


def test_a_factor_for_each_date_scales_the_rate_its_integral_its_inverse_and_its_bound():
    factors = np.pad(np.random.default_rng(1).lognormal(0, 1, 24), 1, constant_values=1)
    rate = rate_of()
    phase = rate.weekly.phase._replace(minute=MINUTE + (rate.weekly.phase.minute - MINUTE) % WEEK)
    rate = replace(
        rate, weekly=rate.weekly._replace(phase=phase, daily=Daily.of(jnp.array(factors), jnp.array(-7)))
    )
    minutes = np.arange(LONGEST)
    day = (MINUTE + minutes + SHIFT * (minutes >= CHANGE)) // 1440
    wanted = by_minute() * factors[(day - 7).clip(0, 25)]
    reached = np.append(0, np.cumsum(wanted))
    np.testing.assert_allclose(rates_at(rate, 1.0 * minutes), wanted, rtol=1e-5)

    lower, upper = np.sort(np.random.default_rng(2).integers(LONGEST, size=(2, 300)), 0)
    found = jax.jit(jax.vmap(rate.integral))(1.0 * lower, 1.0 * upper)
    np.testing.assert_allclose(found, reached[upper] - reached[lower], rtol=1e-3, atol=1e-3)
    targets = np.linspace(1e-3, reached[-2], 300)
    times = jax.jit(jax.vmap(rate.invert))(np.zeros(len(targets)), targets)
    np.testing.assert_allclose(np.interp(times, np.arange(LONGEST + 1), reached), targets, rtol=1e-3)
    edges = np.arange(0, LONGEST + 1, 500)
    assert (jax.jit(rate.bound)(1.0 * edges) >= np.maximum.reduceat(wanted, edges[:-1]) * (1 - 1e-5)).all()
