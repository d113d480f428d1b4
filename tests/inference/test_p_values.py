"""The p-value of a run of steps is uniform however the run's length depends on the steps."""

import numpy as np
import pytest
from scipy import stats

from tpp_jax.inference import p_values as module

RUNS = 6000


def windows(rng, exposure, rate=1.0, rarity=1.0, runs=RUNS, completed=True):
    """The steps of Poisson windows. Each event lengthens its window a little, as if it excited more."""
    waits = rng.exponential(size=(runs, int(4 * exposure * rate) + 40)) / rate
    left = exposure + 0.3 * np.arange(waits.shape[1]) / max(rate, 1) - (np.cumsum(waits, 1) - waits)
    count, position = (waits > left).argmax(1)[:, None], np.arange(waits.shape[1])
    waits = np.where(position == count, left + completed * rng.exponential(size=(runs, 1)), waits)
    steps = np.dstack([waits, rarity * rng.exponential(size=waits.shape)])
    kept = np.dstack([position <= count, position < count])
    is_mark, first = kept * [False, True], kept * (position == 0)[:, None] * [True, False]
    return steps[kept], is_mark[kept], first[kept]


def p_values(exposure, runs=RUNS, **odd):
    rng = np.random.default_rng(0)
    return module.p_values(*windows(rng, exposure, runs=runs, **odd), rng.random(runs))


def evidence(exposure, **odd):
    return module.evidence(*windows(np.random.default_rng(0), exposure, completed=False, **odd))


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
    assert np.median(evidence(15.0, runs=200, **odd)) > 7


@pytest.mark.filterwarnings("error")
def test_a_wait_of_zero_after_a_long_rush_is_beyond_doubt():
    steps = np.append(np.full(1000, 1e-4), 0.0)
    assert module.p_values(steps, steps < 0, np.arange(len(steps)) == 0, np.array([0.5])) == 0


@pytest.mark.parametrize("exposure", [0.0, 0.17, 30.0])
def test_the_evidence_of_a_silence_is_the_mixture_of_its_survival_ratios(exposure):
    ratio = 0.4 + 0.6 * np.mean([np.exp((1 - rate) * exposure) for rate in (0.1, 0.4, 2.5, 10, 300, 1, 1, 4)])
    found = module.evidence(np.array([exposure]), np.array([False]), np.array([True]))
    assert found == pytest.approx(np.log(ratio), abs=1e-12)


@pytest.mark.parametrize("exposure", [0.17, 2.0, 15.0])
def test_the_evidence_seldom_accuses_an_ordinary_window(exposure):
    found = evidence(exposure)
    assert (found > np.log(20)).mean() < 1 / 20 and (found > np.log(200)).mean() < 1 / 200
    assert (evidence(exposure, rate=10.0, runs=500) > np.log(20)).mean() > 1 / 20
