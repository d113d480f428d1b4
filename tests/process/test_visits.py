"""The process of bursts, returns and departures, against its definition in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tpp_jax.process.visits import GapEvidence, Habits, Leanings, Population

COMEBACK, BURST_SIZE, LEAVES = 0.02, 0.5, 0.1
POPULATION = Population((), (), comeback_rate=COMEBACK, burst_size=BURST_SIZE, leaving_strength=np.inf)
LEANINGS = Leanings(jnp.array(BURST_SIZE), jnp.log(LEAVES / (1 - LEAVES)))
WEIGHTS, SHAPES, EXPOSURES = np.array([0.9, 0.1]), np.array([4.0, 3.0]), np.array([5.0, 1.0])
HABITS = Habits(*map(jnp.array, (np.log(WEIGHTS), SHAPES, EXPOSURES, 3.0, 0.0, 0.0, 0.0)))

EDGES = np.append(0, np.geomspace(1e-6, 3e3, 20))
RETURN_LEVELS = 1 + np.sin(np.arange(20)) / 2
BURST_SHARES = np.array([0.1, 0.2, 0.3, 0.4])
BURST_DENSITIES = BURST_SHARES / np.diff(EDGES[:5])


def return_exposure(gaps):
    return np.interp(gaps, EDGES, np.append(0, np.cumsum(RETURN_LEVELS * np.diff(EDGES))))


def survival(gaps):
    bursts = 1 - np.interp(gaps, EDGES[:5], np.append(0, np.cumsum(BURST_SHARES)))
    returns = (1 + return_exposure(gaps)[:, None] / EXPOSURES) ** -SHAPES @ WEIGHTS
    others = (1 - LEAVES) * returns + LEAVES * np.exp(-COMEBACK * gaps)
    return (BURST_SIZE * bursts + others) / (1 + BURST_SIZE)


def after(gaps, habits=HABITS):
    piece = np.searchsorted(EDGES, gaps) - 1

    def update(*of_gap):
        return POPULATION.update(habits, GapEvidence(LEANINGS, *of_gap, jnp.array(False), jnp.zeros(())))

    columns = gaps, return_exposure(gaps), RETURN_LEVELS[piece], np.pad(BURST_DENSITIES, (0, 16))[piece]
    return jax.device_get(jax.jit(jax.vmap(update))(*map(np.float32, columns)))


def test_the_hazard_s_integrals_give_the_mixture_s_survival_at_every_edge():
    pieces = map(jnp.array, (np.diff(EDGES), RETURN_LEVELS, BURST_DENSITIES))
    integrals = jax.jit(POPULATION.hazard_integrals)(HABITS, LEANINGS, *pieces)
    np.testing.assert_allclose(integrals, -np.diff(np.log(survival(EDGES))), rtol=2e-4)


def test_on_average_a_gap_keeps_the_user_s_class_and_does_not_raise_their_pace():
    grid = np.unique(np.append(EDGES, np.geomspace(1e-7, EDGES[-1], 4000)))
    chances = -np.diff(survival(grid))
    habits, log_density = after((grid[1:] + grid[:-1]) / 2)
    np.testing.assert_allclose(np.exp(log_density) * np.diff(grid), chances, rtol=2e-3, atol=1e-9)

    paces = (np.exp(habits.log_weights) * habits.shapes / habits.exposures).sum(1)
    assert paces.max() > 1.5 * paces.min()
    # Bursts and returns keep the mean exactly, and a comeback lowers it.
    middles = (grid[1:] + grid[:-1]) / 2
    comebacks = -np.diff(np.exp(-COMEBACK * grid)) * LEAVES / (1 + BURST_SIZE)
    after_comebacks = (SHAPES + 1) / (EXPOSURES + return_exposure(middles)[:, None]) @ WEIGHTS
    before = WEIGHTS @ (SHAPES / EXPOSURES)
    assert chances @ paces == pytest.approx(before + comebacks @ (after_comebacks - before), rel=1e-3)
    assert chances @ paces < before
    assert chances @ np.exp(habits.log_weights) == pytest.approx(WEIGHTS, rel=1e-3)


def test_a_burst_raises_no_pace_and_counts_only_once_it_is_over():
    def burst_chance(habits):
        return float(jnp.exp(POPULATION.log_chances(habits, LEANINGS)[0]))

    during, _ = after(np.array([1e-6]))
    during = jax.tree.map(lambda leaf: jnp.array(leaf[0]), during)
    np.testing.assert_allclose(during.shapes / during.exposures, SHAPES / EXPOSURES, rtol=1e-3)
    assert burst_chance(during) == pytest.approx(burst_chance(HABITS), rel=1e-3)

    later, _ = after(np.array([1.0]), during)
    assert burst_chance(jax.tree.map(lambda leaf: leaf[0], later)) > 1.1 * burst_chance(HABITS)
