"""A few mistyped amounts move nothing, and real large amounts and refunds still count."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from tpp_jax import InputWarning
from tpp_jax.config import ModelConfig
from tpp_jax.events import amount_scale
from tpp_jax.events.amount_scale import AmountScale
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.slots import Details
from tpp_jax.models.amount_laws.mixture import WIDEST, LogNormalAmounts
from tpp_jax.models.backbones.details import KeptDetails
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.scales import Scales
from tpp_jax.models.summary import Summary

ORDERS = np.random.default_rng(0).lognormal(np.log(40), 0.4, 1000)
MISTYPED = np.append(ORDERS, [80_000, -80_000, 80_000, -80_000, 0.01])


def scale_of(amounts):
    everyone = np.zeros(len(amounts), int)
    return AmountScale.of(np.asarray(amounts, float), everyone, everyone, "paid")


def law_for(amounts):
    codebook = Codebook(amount=scale_of(amounts))
    blueprint = Blueprint(ModelConfig(hidden_size=2), Scales(), jnp.ones(1), codebook=codebook)
    return LogNormalAmounts(blueprint, nnx.Rngs(0))


def distribution_of(law, usual_amount=0.0):
    zero = jnp.zeros(())
    summary = Summary(jnp.zeros(2), jnp.zeros(2), zero, zero, jnp.zeros(1), jnp.asarray(usual_amount))
    return law.distribution(summary, jnp.array(0))


def trained_mean(amounts):
    """The mean of a law that is trained on these amounts alone."""
    structure, start = nnx.split(law_for(amounts))
    adam = optax.adam(0.02)

    def loss(params):
        return -jax.vmap(distribution_of(nnx.merge(structure, params)).log_prob)(jnp.asarray(amounts)).mean()

    def step(_, carry):
        params, moments = carry
        updates, moments = adam.update(jax.grad(loss)(params), moments)
        return optax.apply_updates(params, updates), moments

    @jax.jit
    def train(params):
        params, _ = jax.lax.fori_loop(0, 400, step, (params, adam.init(params)))
        return distribution_of(nnx.merge(structure, params)).mean()

    return float(train(start))


def test_mistyped_orders_do_not_move_the_mean_as_they_do_without_limits(monkeypatch):
    with pytest.warns(InputWarning, match="'paid', 4 of the training amounts .* up to 80,000.00"):
        assert trained_mean(MISTYPED) == pytest.approx(ORDERS.mean(), rel=0.02)
    monkeypatch.setattr(amount_scale, "MOST_OUTLYING", 0)
    assert trained_mean(MISTYPED) != pytest.approx(ORDERS.mean(), rel=0.5)


def test_bulk_orders_and_refunds_that_recur_count_in_full():
    place = np.arange(len(ORDERS))
    amounts = ORDERS * np.where(place % 40 == 0, 50, 1) * np.where(place % 5 == 1, -1, 1)
    assert trained_mean(amounts) == pytest.approx(amounts.mean(), rel=0.1)


def test_three_large_amounts_of_one_user_or_one_mark_are_not_outliers():
    amounts = np.append([900, 80_000, 800], ORDERS)
    apart = np.arange(len(amounts))
    together = np.maximum(apart, 2)
    for user, mark in ((together, apart), (apart, together)):
        with pytest.warns(InputWarning, match="1 of the training amounts"):
            assert np.exp(AmountScale.of(amounts, user, mark, "paid").limits[1]) == pytest.approx(900)


@pytest.mark.parametrize("amounts", [[5], [5, 5], [0, -5, np.nan], [-5, 5, 5, 5]])
def test_a_log_with_hardly_any_amounts_has_limits(amounts):
    assert np.exp(scale_of(amounts).limits) == pytest.approx([5, 5])


def test_the_network_reads_a_huge_amount_as_the_limit_and_shrinks_the_user_s_level():
    scale = scale_of(ORDERS)
    details = KeptDetails(Codebook(amount=scale), 2, nnx.Rngs(0))

    @jax.jit
    def after(amounts):
        def step(kept, amount):
            kept = details.step(kept, Details(amount=amount), jnp.array(False))
            return kept, (details.read(kept), details.usual_amount(kept))

        return jax.lax.scan(step, details.init(), amounts)[1]

    limit, count = np.sort(ORDERS)[-9], np.arange(1, 21)
    inputs, usual_amounts = after(jnp.full(20, 1e30))
    np.testing.assert_allclose(inputs, after(jnp.full(20, limit, jnp.float32))[0], rtol=1e-4)
    standardised_limit = (np.log(limit) - scale.centre) / scale.spread
    np.testing.assert_allclose(usual_amounts, standardised_limit * count / (count + 1), rtol=1e-4)


def test_no_history_raises_the_mean_without_limit():
    law = law_for(ORDERS)
    mean = jax.jit(lambda usual_amount: distribution_of(law, usual_amount).mean())(1e6)
    assert mean <= np.sort(ORDERS)[-9] * np.exp(WIDEST**2 / 2)
