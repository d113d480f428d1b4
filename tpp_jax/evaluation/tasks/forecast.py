"""The forecast of everyone's totals from the end of the log, with which the report opens."""

import warnings
from typing import Any

import numpy as np

from tpp_jax.errors import InputError, InputWarning, NumericalError
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.tasks.backtest import INTERVAL_ENDS
from tpp_jax.runs.business import Business
from tpp_jax.runs.futures import Simulation
from tpp_jax.runs.outlook import outlook, round_period
from tpp_jax.runs.snapshots import read_snapshot

SAMPLES = 14  # futures of each user; a total needs few
MOST_PERIODS = 13
MOST_EVENTS = 100_000  # to forecast; in a larger log the horizon is shorter than a quarter of it


def measure(held_out: HeldOut) -> dict[str, Any]:
    """It covers the users of every split."""
    run, data = held_out.run, held_out.data
    if data.end is None:
        return {"refused": "Ready-made sequences share no clock."}
    try:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # loading the data gave them
            whole = read_snapshot(run, data, data.clock.spell_instant(data.end), {})
            log, snapshot = whole.log, whole.compacted()
            share = min(1 / 4, MOST_EVENTS * held_out.effort / len(log.stamp))
            longest = share * (log.now - log.first_stamp.min())
            if data.clock.dated:
                longest = min(longest, MOST_PERIODS * max(7, log.tick))
            period = round_period(snapshot, longest)
            periods = int(np.clip(longest / period, 1, MOST_PERIODS))
            horizon = data.clock.spell_duration(periods * period)
            edges = np.append(snapshot.waits(period, np.arange(periods)), snapshot.duration(horizon))
            business = Business.simulated(Simulation(snapshot, horizon, SAMPLES, held_out.config.seed), edges)
    except (InputError, NumericalError) as reason:  # a finding, which must not lose the other tasks' results
        return {"refused": str(reason)}
    return outlook(snapshot, log, business, edges, period, INTERVAL_ENDS)
