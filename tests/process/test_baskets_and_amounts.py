"""The laws of a basket and of an amount, against enumeration, quadrature and their own samples."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tpp_jax.models.amount_laws.mixture import AmountMixture
from tpp_jax.models.amount_laws.outliers import WithOutliers
from tpp_jax.process.baskets import BasketDistribution

RNG = np.random.default_rng(0)
CHANCES, LEVELS = np.array([0.6, 0.25, 0.1, 0.05]), 2.0 ** np.arange(-5, 5)
WEIGHTS = RNG.dirichlet(np.ones(len(LEVELS)))
SETS = np.array(list(itertools.product([False, True], repeat=4)))[1:]
DRAWS = 20_000


def basket_law(chances=CHANCES):
    return BasketDistribution(jnp.log(chances), LEVELS, jnp.log(WEIGHTS))


def enumerated():
    held = 1 - np.exp(-LEVELS[:, None, None] * CHANCES)
    return WEIGHTS / (1 - np.exp(-LEVELS)) @ np.where(SETS, held, 1 - held).prod(-1)


def test_the_chances_of_all_baskets_are_the_formula_s():
    law, wanted = basket_law(), enumerated()
    assert wanted.sum() == pytest.approx(1)
    np.testing.assert_allclose(np.exp(jax.jit(jax.vmap(law.log_prob))(SETS)), wanted, rtol=1e-4)
    np.testing.assert_allclose(law.chance_of_any(jnp.array(CHANCES)), wanted @ SETS, rtol=1e-5)
    rarest = np.where(SETS, CHANCES, 1).min(1)
    ranks = [[wanted[rarest < own].sum(), wanted[rarest <= own].sum()] for own in rarest]
    np.testing.assert_allclose(jax.jit(jax.vmap(law.rank))(SETS), ranks, atol=1e-5)


def test_a_mark_that_is_nearly_impossible_keeps_a_finite_gradient():
    def log_prob(log_chances):
        return basket_law()._replace(log_chances=log_chances).log_prob(jnp.ones(2, bool))

    value, gradient = jax.jit(jax.value_and_grad(log_prob))(jnp.array([0.0, -200.0]))
    assert -205 < value < -195 and gradient[1] == pytest.approx(1)


def test_sampled_baskets_follow_the_law():
    complete, keys = jax.jit(jax.vmap(basket_law().complete)), jax.random.split(jax.random.key(0), DRAWS)

    def p_value(first):
        counts = np.bincount(np.asarray(complete(first, keys)) @ [8, 4, 2, 1], minlength=16)
        return stats.chisquare(counts[1:], DRAWS * enumerated()).pvalue

    assert p_value(RNG.choice(4, DRAWS, p=CHANCES)) > 0.01 > p_value(RNG.choice(4, DRAWS))


@pytest.mark.parametrize("with_outliers", [False, True])
def test_amounts_have_a_density_a_mean_and_samples_that_agree(with_outliers):
    rng = np.random.default_rng(0)
    law = AmountMixture(
        *map(jnp.array, (np.log(rng.dirichlet(np.ones(9))), rng.normal(2, 1, 8), rng.uniform(0.2, 1, 8)))
    )
    if with_outliers:
        law = WithOutliers(law, limits=(0.5025, 3.0025), share=0.3)  # midway between points of the grid
    logs = np.linspace(-8, 12, 4001)
    amounts = np.concatenate([-np.exp(logs[::-1]), [0], np.exp(logs)])
    masses = np.exp(jax.jit(jax.vmap(law.log_prob))(amounts), dtype=float)
    masses *= np.where(amounts == 0, 1, np.abs(amounts) * (logs[1] - logs[0]))
    assert (masses.sum(), masses @ amounts) == pytest.approx((1, float(law.mean())), rel=1e-4)

    drawn = np.asarray(jax.jit(jax.vmap(law.sample))(jax.random.split(jax.random.key(0), DRAWS)))
    assert (drawn == 0).mean() == pytest.approx(masses[4001], abs=0.01)
    shares = np.cumsum(masses * (amounts != 0)) / (1 - masses[4001])
    right, wrong = (
        stats.kstest(np.interp(x * drawn[drawn != 0], amounts, shares), "uniform") for x in (1, 1.1)
    )
    assert right.pvalue > 0.01 > wrong.pvalue
