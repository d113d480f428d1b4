"""Poisson and Hawkes processes, once against the contract and once in plain float64 NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from tpp_jax.process.base import PointProcess

BACKGROUND = np.array([0.35, 0.15])
OFFSPRING = np.array([[0.45, 0.15], [0.05, 0.5]])
DECAY = 6.0
SIGNIFICANCE = 1e-3


class Poisson(PointProcess):
    """The state is the rate of each of three marks."""

    num_marks = 3

    def update(self, state, gap, mark):
        return state

    def log_intensities(self, state, elapsed):
        return jnp.log(state)

    def integral(self, state, lower, upper):
        return state.sum() * (upper - lower)

    def bound(self, state, edges):
        return jnp.full(len(edges) - 1, 1.5 * state.sum())

    def sample_gap(self, state, elapsed, key):
        return elapsed + jax.random.exponential(key) / state.sum()


class Hawkes(PointProcess):
    """The state is the excitation of each of two marks."""

    num_marks = 2

    def update(self, state, gap, mark):
        return state * jnp.exp(-DECAY * gap) + DECAY * jnp.asarray(OFFSPRING)[mark]

    def log_intensities(self, state, elapsed):
        return jnp.log(BACKGROUND + state * jnp.exp(-DECAY * elapsed))

    def time_scale(self, state):
        return jnp.asarray(1 / DECAY)

    def bound(self, state, edges):
        return jax.vmap(self.total_intensity, (None, 0))(state, edges[:-1])

    def sample_gap(self, state, elapsed, key):
        # The earlier of the next immigrant and the next child, who may never come.
        immigrant, child = jax.random.exponential(key, (2,))
        unborn = state.sum() * jnp.exp(-DECAY * elapsed) / DECAY
        to_child = jnp.where(child < unborn, -jnp.log1p(-child / unborn) / DECAY, jnp.inf)
        return elapsed + jnp.minimum(immigrant / BACKGROUND.sum(), to_child)


def hawkes_terms(times, marks, end, excitation=(0.0, 0.0)):
    """The intensities at each event, and the integral over each gap, the open last one included."""
    lags = np.append(times, end)[:, None] - np.append(0, times)
    earlier = np.tri(len(lags), dtype=bool)
    sizes = np.vstack([np.divide(excitation, DECAY), OFFSPRING[marks]])
    faded = np.exp(-DECAY * np.where(earlier, lags, 0))
    integrals = BACKGROUND.sum() * lags[:, 0] + (earlier * (1 - faded)) @ sizes.sum(1)
    return (BACKGROUND + DECAY * (earlier * faded) @ sizes)[:-1], np.diff(integrals, prepend=0)


def hawkes_log_likelihood(times, marks, end):
    intensities, integrals = hawkes_terms(times, marks, end)
    return np.log(intensities[np.arange(len(marks)), marks]).sum() - integrals.sum()


def simulate_hawkes(rng, events):
    """The first events of one path, by Ogata's thinning."""
    times, marks, now, excitation = [], [], 0.0, np.zeros(2)
    while len(times) < events:
        ceiling = (BACKGROUND + excitation).sum()
        wait = rng.exponential(1 / ceiling)
        now, excitation = now + wait, excitation * np.exp(-DECAY * wait)
        mark = np.searchsorted(np.cumsum(BACKGROUND + excitation), rng.uniform(0, ceiling))
        if mark < 2:
            times.append(now)
            marks.append(int(mark))
            excitation += DECAY * OFFSPRING[mark]
    return np.array(times), np.array(marks)


def rescaling_p_value(integrals, ends_in_event):
    """A KS test of rescaled gaps. Paths lie end to end, so that a horizon censors nothing."""
    return stats.kstest(np.diff(np.cumsum(integrals)[ends_in_event], prepend=0), "expon").pvalue


def marks_p_value(intensities, marks):
    """Whether marks 0 and 1, and likely marks, come as often as their intensities say."""
    shares, p_values = intensities / intensities.sum(1, keepdims=True), []
    for value in 0 * shares + np.eye(shares.shape[1])[0], 0 * shares + np.eye(shares.shape[1])[1], shares:
        centred = value - (shares * value).sum(1, keepdims=True)
        score = centred[np.arange(len(marks)), marks].sum() / np.sqrt((shares * centred**2).sum())
        p_values.append(2 * stats.norm.sf(abs(score)))
    return 3 * min(p_values)
