"""The scans of the stream decoder against plain float64 loops, and the bands that it makes of its counts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.test_util import check_grads

from tpp_jax.config import ModelConfig
from tpp_jax.events.slots import Slots
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.layers.linear_scan import accumulate
from tpp_jax.models.mark_laws.counts import CountMixture, scan_counts
from tpp_jax.models.scales import Scales

LENGTH, ROWS, MARKS, FADES = 300, 4, 5, 3


def test_sorted_counts_equal_a_loop_with_resets_silences_and_carried_counts():
    rng, shape = np.random.default_rng(0), (LENGTH, ROWS)
    mark, owner = rng.integers(MARKS, size=shape), rng.integers(2, size=shape)
    first, counted = rng.random(shape) < [0, 0.01, 0.1, 0.5], rng.random(shape) < 0.8
    for step in range(1, LENGTH):
        owner[step] = np.where(first[step], owner[step], owner[step - 1])
    decay = np.float32(rng.lognormal(0, 3, (*shape, FADES)) * [0, 0.01, 1])
    carry, initial = np.float32(rng.random((ROWS, FADES, MARKS))), np.float32(rng.random((2, FADES, MARKS)))
    slots = Slots(0 * decay[..., 0], 0 * decay[..., 0], mark, counted, counted, first, owner)
    last, own = jax.jit(scan_counts)(carry, initial, slots, mark, decay)

    counts, wanted = carry.astype(float), []
    for step in range(LENGTH):
        counts = np.where(first[step, :, None, None], initial[owner[step]], counts)
        wanted.append(counts[np.arange(ROWS), :, mark[step]])
        after = counts * np.exp(-decay[step, ..., None].astype(float)) + np.eye(MARKS)[mark[step], None]
        counts = np.where(counted[step, :, None, None], after, counts)
    np.testing.assert_allclose(own, wanted, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(last, counts, rtol=1e-5, atol=1e-6)


def test_the_parallel_scan_and_its_gradient_equal_a_loop():
    keep, add = jnp.array(np.random.default_rng(0).random((2, 37, 3)))
    wanted = [np.zeros(3)]
    for step in range(37):
        wanted.append(np.asarray(keep[step], float) * wanted[-1] + np.asarray(add[step], float))
    np.testing.assert_allclose(accumulate(keep, add), wanted[1:], rtol=1e-5)
    check_grads(jax.jit(accumulate), (keep, add), order=1, eps=1e-2, rtol=1e-2)


@pytest.mark.parametrize("longest_gap", [1, 3, 5, 1000])
def test_no_band_of_counts_is_negative_even_if_the_gaps_are_all_alike(longest_gap):
    gaps = np.append(np.ones(200), longest_gap)
    scales = Scales.of(gaps, np.ones(len(gaps), bool), knots=8)
    blueprint = Blueprint(ModelConfig(copy=False), scales, jnp.ones(MARKS) / MARKS, windowed=False)
    mixture = CountMixture(blueprint, blueprint.fades, nnx.Rngs(0))
    count_of_one_event = jnp.exp(-blueprint.fades.decay(jnp.geomspace(0.01, 10, 20)))
    assert (count_of_one_event @ mixture.bands.T >= 0).all()
