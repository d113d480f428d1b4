"""Forecasts of the split's users over one window, from a few cutoffs, compared with the classical methods."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Float

from tpp_jax.errors import InputWarning, NumericalError, warn
from tpp_jax.evaluation.estimates import comparison
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.events.clock import Clock
from tpp_jax.events.log import EventLog
from tpp_jax.runs.backtesting import DEFAULT_CUTOFFS, Backtest, backtest, ends_within
from tpp_jax.runs.observed import SLACK
from tpp_jax.runs.snapshots import Snapshot, read_snapshot

SAMPLES = 100  # futures of each user
INTERVAL_ENDS = (0.05, 0.95)


def measure(held_out: HeldOut) -> dict[str, Any]:
    data = held_out.data
    if data.kind != "log":
        return {"cutoffs": []}
    try:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # loading the data gave them
            snapshot, cutoffs = users_and_cutoffs(held_out, held_out.cap(1000, 2**19))
            results = [
                backtest(snapshot, cutoff, None, INTERVAL_ENDS, SAMPLES, held_out.config.seed)
                for cutoff in cutoffs[-DEFAULT_CUTOFFS:]
            ]
    except NumericalError as error:  # a finding about the model, which must not lose the other tasks' results
        warn(f"The model's forecast was refused in the backtest. {error}")
        return {"cutoffs": [], "refused": str(error)}
    was_trained_on = np.isin(data.user[held_out.index], data.user[data.indices("train")]).any()
    return {
        "horizon": snapshot.clock.spell_duration(held_out.run.model.window),
        "unseen_users": not was_trained_on,
        "cutoffs": [as_figures(result, snapshot.clock) for result in results],
        "pooled": pooled(results),
    }


def pooled(results: list[Backtest], samples: int = SAMPLES) -> dict[str, Any] | None:
    """The model against the classical method with the smallest error, over all the cutoffs together."""
    if not any(len(result.users) for result in results):
        return None
    users = np.concatenate([result.users for result in results])
    errors = {
        method: np.concatenate([result.outcomes[method].errors for result in results])
        for method in results[0].outcomes
    }
    rmse = {method: float(np.sqrt(np.mean(values**2))) for method, values in errors.items()}
    rival = min((method for method in rmse if method != "model"), key=rmse.__getitem__)
    return {
        "users": len(np.unique(users)),
        "rmse": rmse["model"],
        "rival": rival,
        "rival_rmse": rmse[rival],
        "comparison": comparison(users, errors["model"], errors[rival], samples),
    }


def users_and_cutoffs(held_out: HeldOut, most_users: int) -> tuple[Snapshot, Float[np.ndarray, " cutoffs"]]:
    """A sample of the split's users with all their events, and the starts of the split's whole windows.

    Under a split by time, no cutoff comes before the split.
    """
    data, run = held_out.data, held_out.run
    users = np.unique(data.user[held_out.index])
    chosen = held_out.rng("backtest").permutation(users)[:most_users]
    index = held_out.index[np.isin(data.user[held_out.index], chosen)]
    stream = data.earliest(np.arange(len(data.user)))
    their_data = data.take(np.flatnonzero(np.isin(stream, stream[index])))
    start = data.origin[index].min()
    end = (data.origin[index] + data.sequences.durations(index)).max()

    snapshot = read_snapshot(run, their_data, data.clock.spell_instant(data.end or 0.0), {})
    log, window = snapshot.log, run.model.window
    grid = log.start + window * np.arange(int((end - log.start) / window + SLACK))
    grid = grid[grid > start - SLACK * window]
    cutoffs = np.maximum(_on_local_clock(grid, log, run.origin), grid[:1])
    is_whole = np.array([ends_within(log, cutoff, window) for cutoff in cutoffs], bool)
    return snapshot, cutoffs[is_whole & (cutoffs > log.first_stamp.min())]


def _on_local_clock(
    grid: Float[np.ndarray, " cutoffs"], log: EventLog, origin: float | None
) -> Float[np.ndarray, " cutoffs"]:
    """Windows are equally long, so a change of clocks shifts their starts. This takes that shift back."""
    if not log.clock.dated or log.window % 1 or log.clock.lattice_zone == "UTC":
        return grid
    first = log.start if origin is None else origin
    if log.tick >= 1 and log.anchor is not None:
        # The grid of a log of whole days may open an hour before the first of them. See `grid_start`.
        first = log.clock.later(log.anchor, 1, round(first - log.anchor))
    counts = np.rint((grid - first) / log.window).astype(int)
    return np.array([log.clock.later(first, log.window, count) for count in counts])


def as_figures(result: Backtest, clock: Clock) -> dict[str, Any]:
    baselines = {name: outcome.figures() for name, outcome in result.outcomes.items() if name != "model"}
    return {
        "cutoff": clock.spell_instant(result.cutoff),
        "local_cutoff": clock.spell_local(result.cutoff),
        "in_sample": result.in_sample,
        **result.outcomes["model"].figures(),
        "baselines": baselines,
        "curves": {name: curve._asdict() for name, curve in result.curves.items()},
    }
