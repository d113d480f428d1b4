"""Forecasts of the split's users over one window, from a few cutoffs, compared with the classical methods."""

import warnings
from typing import Any

import numpy as np

from tpp_jax.errors import InputWarning
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.events.clock import Clock
from tpp_jax.runs.backtesting import DEFAULT_CUTOFFS, SLACK, Backtest, backtest
from tpp_jax.runs.snapshots import read_snapshot

SAMPLES = 100  # futures of each user
INTERVAL_ENDS = (0.05, 0.95)


def measure(held_out: HeldOut) -> dict[str, Any]:
    data, run = held_out.data, held_out.run
    if data.kind != "log":
        return {"cutoffs": []}
    users = np.unique(data.user[held_out.index])
    chosen = held_out.rng("backtest").permutation(users)[: held_out.cap(1000, 2**19)]
    index = held_out.index[np.isin(data.user[held_out.index], chosen)]
    stream = data.earliest(np.arange(len(data.user)))
    their_data = data.take(np.flatnonzero(np.isin(stream, stream[index])))
    start = data.origin[index].min()
    end = (data.origin[index] + data.sequences.durations(index)).max()

    with warnings.catch_warnings(action="ignore", category=InputWarning):  # loading the data gave them
        snapshot = read_snapshot(run, their_data, data.clock.spell_instant(data.end or 0.0), {})
        log, window = snapshot.log, run.model.window
        # Cutoffs lie on the grid of windows, so that under a split by time none comes before the split.
        grid = log.start + window * np.arange(int((end - log.start) / window + SLACK))
        cutoffs = grid[(grid > log.first_stamp.min()) & (grid > start - SLACK * window)][-DEFAULT_CUTOFFS:]
        results = [
            backtest(snapshot, at, None, INTERVAL_ENDS, SAMPLES, held_out.config.seed) for at in cutoffs
        ]
    was_trained_on = held_out.split == "train" or np.isin(users, data.user[data.indices("train")]).any()
    return {
        "horizon": log.clock.spell_duration(window),
        "unseen_users": not was_trained_on,
        "cutoffs": [as_figures(result, log.clock) for result in results],
    }


def as_figures(result: Backtest, clock: Clock) -> dict[str, Any]:
    baselines = {name: figures for name, figures in result.figures.items() if name != "model"}
    return {
        "cutoff": clock.spell_instant(result.cutoff),
        "in_sample": result.in_sample,
        **result.figures["model"],
        "baselines": baselines,
        "curves": {name: curve._asdict() for name, curve in result.curves.items()},
    }
