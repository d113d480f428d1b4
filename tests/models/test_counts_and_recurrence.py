"""The scans of the stream decoder against plain float64 loops."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads

from tpp_jax.events.slots import Slots
from tpp_jax.models.layers.linear_scan import accumulate
from tpp_jax.models.mark_laws.counts import scan_counts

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
