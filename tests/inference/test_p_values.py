"""The p-value of a run of steps is uniform however the run's length depends on the steps."""

import numpy as np
import pytest
from scipy import stats

from tpp_jax.inference import p_values as module

RUNS = 6000


def p_values(exposure, rate=1.0, rarity=1.0, runs=RUNS):
    """Of Poisson windows. Each event lengthens its window a little, as if it excited more."""
    rng = np.random.default_rng(0)
    waits = rng.exponential(size=(runs, int(4 * exposure * rate) + 40)) / rate
    left = exposure + 0.3 * np.arange(waits.shape[1]) / max(rate, 1) - (np.cumsum(waits, 1) - waits)
    count, position = (waits > left).argmax(1)[:, None], np.arange(waits.shape[1])
    waits = np.where(position == count, left + rng.exponential(size=(runs, 1)), waits)
    steps = np.dstack([waits, rarity * rng.exponential(size=waits.shape)])
    kept = np.dstack([position <= count, position < count])
    is_mark, first = kept * [False, True], kept * (position == 0)[:, None] * [True, False]
    return module.p_values(steps[kept], is_mark[kept], first[kept], rng.random(runs))


@pytest.mark.parametrize("exposure", [0.05, 2.0, 15.0])
def test_they_are_uniform_for_quiet_and_busy_users_alike(exposure):
    found = p_values(exposure)
    assert stats.kstest(found, "uniform").pvalue > 0.01
    assert stats.binomtest((found < 0.01).sum(), RUNS, 0.01).pvalue > 0.01


def test_without_the_peak_within_each_step_they_are_not(monkeypatch):
    monkeypatch.setattr(module, "_log_peaks", lambda value, theta, weights: np.logaddexp.reduce(weights, 1))
    assert stats.kstest(p_values(2.0), "uniform").pvalue < 1e-6


@pytest.mark.parametrize("odd", [{"rate": 4.0}, {"rate": 0.02}, {"rarity": 4.0}])
def test_a_rush_a_silence_and_rare_marks_each_get_a_small_one(odd):
    assert np.median(p_values(15.0, runs=200, **odd)) < 1e-3


@pytest.mark.filterwarnings("error")
def test_a_wait_of_zero_after_a_long_rush_is_beyond_doubt():
    steps = np.append(np.full(1000, 1e-4), 0.0)
    assert module.p_values(steps, steps < 0, np.arange(len(steps)) == 0, np.array([0.5])) == 0
