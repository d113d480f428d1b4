"""Forecasts of the split's users over one window, from a few cutoffs, beside the classical methods."""

import warnings
from typing import Any

import numpy as np

from tpp_jax.errors import InputWarning
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.events.clock import Clock
from tpp_jax.runs.backtesting import DEFAULT_CUTOFFS, SLACK, Backtest, backtest
from tpp_jax.runs.states import States

SAMPLES, ENDS = 100, (0.05, 0.95)


def measure(held_out: HeldOut) -> dict[str, Any]:
    data, run, index = held_out.data, held_out.run, held_out.index
    if data.kind != "log":
        return {"cutoffs": []}
    users = np.unique(data.user[index])
    chosen = held_out.rng("backtest").permutation(users)[: held_out.cap(1000, 2**19)]
    index = index[np.isin(data.user[index], chosen)]
    every = np.arange(len(data.user))
    theirs = data.take(every[np.isin(data.earliest(every), data.earliest(index))])
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the report says it elsewhere
        unread = States.unread(run, theirs, {}, data.clock.spell_instant(data.end or 0.0))

    log, window = unread.log, run.model.window
    start, end = data.origin[index].min(), (data.origin[index] + data.sequences.durations(index)).max()
    # On the grid of windows, so that under a split by time none comes before the split.
    grid = log.start + window * np.arange(int((end - log.start) / window + SLACK))
    usable = (grid > log.first_stamp.min()) & (grid > start - SLACK * window)
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        found = [
            backtest(unread, at, None, ENDS, SAMPLES, held_out.config.seed)
            for at in grid[usable][-DEFAULT_CUTOFFS:]
        ]
    return {
        "horizon": log.clock.spell_duration(window),
        "unseen_users": held_out.split != "train"
        and not np.isin(users, data.user[data.indices("train")]).any(),
        "cutoffs": [as_figures(trial, log.clock) for trial in found],
    }


def as_figures(trial: Backtest, clock: Clock) -> dict[str, Any]:
    baselines = {name: figures for name, figures in trial.figures.items() if name != "model"}
    return {
        "cutoff": clock.spell_instant(trial.cutoff),
        "in_sample": trial.in_sample,
        **trial.figures["model"],
        "baselines": baselines,
        "curves": {name: curve._asdict() for name, curve in trial.curves.items()},
    }
