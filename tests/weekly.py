"""A simulated shop in Berlin whose log spans a change of clocks, and a small stream model trained on it.

Customers come on weekday mornings and weekend evenings, for coffee before noon and wine after. Each has
their own rate, and may leave for good after any visit.
"""

import atexit
import functools
import shutil
import tempfile
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import tpp_jax

ZONE = "Europe/Berlin"
START, DAYS = pd.Timestamp("2024-02-05", tz=ZONE), 112
CHANGE = pd.Timestamp("2024-03-31T01:00Z")  # the clocks go forward
LEAVES = 0.04  # after each visit
SIZES = {"hidden_size": 16, "mark_size": 4, "time_size": 6, "latent_size": 3, "knots": 24}
TRAINING = {"epochs": 14, "learning_rate": 0.01, "warmup_steps": 10, "shards": 1, "progress": False}

with_the_shop = pytest.mark.xdist_group("weekly")


def is_open(times):
    local = pd.DatetimeIndex(times).tz_convert(ZONE)
    hour = np.asarray(local.hour)
    return np.where(local.day_of_week < 5, (hour >= 8) & (hour < 12), (hour >= 18) & (hour < 22))


@functools.cache
def shop_log():
    rng, frames = np.random.default_rng(0), []
    for user in range(600):
        joins, rate = rng.uniform(0, DAYS / 2), rng.gamma(4) / 8
        days = np.sort(rng.uniform(joins, DAYS, rng.poisson(6 * rate * (DAYS - joins))))
        times = (START + pd.to_timedelta(days, unit="D")).floor("min")
        times = times[is_open(times) | (rng.random(len(times)) < 0.002)][: rng.geometric(LEAVES)]
        mark = np.where((times.hour < 12) ^ (rng.random(len(times)) < 0.1), "coffee", "wine")
        frames.append(pd.DataFrame({"user": str(user), "time": times, "mark": mark}))
    return pd.concat(frames, ignore_index=True)


@functools.cache
def shop_data():
    return tpp_jax.load_events(shop_log(), window="7d", timezone=ZONE)


@functools.cache
def shop_run():
    """The run as it loads from its folder."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    tpp_jax.fit(shop_data(), out=folder, model=SIZES, train=TRAINING)
    return tpp_jax.load(folder)


@functools.cache
def perturbed_run():
    """With noise on every parameter, so that all of the history matters."""
    run, rng = shop_run(), np.random.default_rng(1)
    params = {
        name: value + 0.1 * rng.normal(size=value.shape).astype(np.float32)
        for name, value in run.params.items()
    }
    return replace(run, params=jax.device_put(params), folder=None)
