"""The `users` table."""

from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError, require_whole
from tpp_jax.inference.presence import has_departures, presence
from tpp_jax.inference.trained import Trained
from tpp_jax.models.season import DAYS_PER_YEAR
from tpp_jax.runs.forecasting import Cells
from tpp_jax.runs.futures import Simulation, default_samples, next_events
from tpp_jax.runs.side_tables import require_run
from tpp_jax.runs.snapshots import Snapshot, Users
from tpp_jax.runs.states import snapshot_at
from tpp_jax.tables.definition import Duration, LogOrStates, Marks, Rows, Time, table, text_column
from tpp_jax.tables.predict_table import excluded, likeliest
from tpp_jax.tables.reasons import Facts, reasons

BLOCK_USERS = 2**14  # at most, in one part of the table

PerUser = Float[np.ndarray, " users"]


@table
def users(
    run: Trained,
    data: LogOrStates,
    horizon: Duration = None,
    now: Time = None,
    discount: float = 0.0,
    *,
    top: int = 3,
    exclude: Marks = None,
    samples: int | None = None,
    seed: int = 0,
    **reading: Any,
) -> Rows:
    """One row for each user: whether they are still active, what they are worth, and why.

    Args:
        run: From `fit` or `load`.
        data: A path, a frame, the result of `load_events`, or states from `run.track`.
        horizon: How far to look ahead, as a duration such as `"90d"`. By default a year, or one window if
            the times are plain numbers.
        now: Events from this time on are ignored. By default the end of the log.
        discount: A yearly rate, such as 0.1. What comes in t years is divided by (1 + discount)ᵗ.
        top: How many of the likeliest next marks to give.
        exclude: A list of marks that are never given, such as postage.
        samples: Simulated futures for each user. By default as many as `forecast` takes.
        seed: Seeds the random draws.
        **reading: Settings such as `separator=";"`, where the file differs from the training one.

    Returns:
        DataFrame: A row for each user. `value` is the discounted sum of their amounts within the horizon,
        or of their events if the run has no amounts.

    Examples:
        >>> found = tables.users(run, states, horizon="3d", discount=0.1)
        >>> bool((found["value"] < found["expected_count"]).all())
        True
    """
    require_whole("top", top, 0)
    require_run(run)
    decay = _decay_a_day(run, discount)
    snapshot = snapshot_at(run, data, now, reading)
    if snapshot.now is None:
        raise InputError(
            "Ready-made sequences do not tell a user's silence: give a flat log, or use `forecast`."
        )
    is_excluded = excluded(run.vocabulary, exclude, np.arange(run.vocabulary.reserved))
    if horizon is None and snapshot.clock.dated:
        horizon = "365d"
    samples = default_samples(snapshot, horizon) if samples is None else samples
    simulation = Simulation(snapshot, horizon, samples, seed)
    tallies, log = snapshot.tallies, snapshot.log

    def part(chosen: Users) -> pa.Table:
        is_open = np.isinf(log.last_stamp[chosen])
        active_prob, visits = _presence(snapshot, chosen)
        visits = np.where(np.isnan(visits), tallies.events[chosen], visits.round())
        latest = tallies.latest[chosen]
        usual_gap = (latest - log.first_stamp[chosen]) / np.where(visits > 1, visits - 1, np.nan)
        counts, values = np.zeros((2, len(chosen)))
        counts[is_open], values[is_open] = _expected(simulation, chosen[is_open], decay)
        columns = {
            "user": text_column(snapshot.user_ids, chosen),
            "events": pa.array(tallies.events[chosen], pa.int64(), from_pandas=True),
            "last_time": snapshot.clock.column(latest),
            "usual_gap": usual_gap,
            "active_prob": active_prob * is_open,
            "expected_count": counts,
            "value": values,
        }
        place = pa.array(np.cumsum(is_open) - 1, mask=~is_open)
        for rank, marks in enumerate(_likeliest_marks(simulation, chosen[is_open], top, is_excluded), 1):
            columns[f"mark_{rank}"] = text_column(run.vocabulary.labels, marks).take(place)
        facts = Facts(tallies.events[chosen], visits, usual_gap, log.now - latest, is_open)
        return pa.table(columns | {"reason": pa.array(reasons(snapshot, chosen, facts), pa.string())})

    everyone = np.arange(len(snapshot.user_ids))
    return Rows(snapshot, map(part, np.split(everyone, everyone[BLOCK_USERS::BLOCK_USERS])))


def _decay_a_day(run: Trained, discount: Any) -> float:
    if not (isinstance(discount, Real) and 0 <= float(discount) < np.inf):
        raise InputError(f"`discount` is {discount!r}: give a yearly rate of 0 or more, such as 0.1 for 10%.")
    if discount and not run.clock.dated:
        raise InputError(
            "`discount` is a yearly rate, but the times are plain numbers: leave it out, or train with "
            "data.epoch_unit if they are Unix time."
        )
    return float(np.log1p(float(discount)) / DAYS_PER_YEAR)


def _presence(snapshot: Snapshot, chosen: Users) -> tuple[PerUser, PerUser]:
    """The chance that each user is active, and their visits. Both are NaN if the model cannot tell."""
    if not has_departures(snapshot.run.model):
        return np.full(len(chosen), np.nan), np.full(len(chosen), np.nan)
    found = presence(snapshot.run, snapshot.block(chosen).histories)
    return np.asarray(found.active_prob, float), np.asarray(found.visits, float)


def _expected(simulation: Simulation, chosen: Users, decay: float) -> Float[np.ndarray, "2 users"]:
    """Each user's count, and their value."""
    whole_horizon = np.array([0, simulation.snapshot.duration(simulation.horizon)])
    valued = "amount" if simulation.snapshot.run.model.has_amounts else "count"
    parts = [np.zeros((2, 0))]
    for futures in simulation.futures_for_means(chosen):
        cells = Cells(simulation, futures, whole_horizon)
        discounted = cells.estimate(valued, factors=np.exp(-decay * cells.events.wait))
        parts.append(np.array([cells.estimate("count").mean, discounted.mean]))
    return np.hstack(parts)


def _likeliest_marks(
    simulation: Simulation, chosen: Users, top: int, is_excluded: Bool[np.ndarray, " marks"]
) -> Int[np.ndarray, "ranks users"]:
    """Those of `predict`."""
    ranks = min(top, int((~is_excluded).sum()))
    parts = [np.zeros((ranks, 0), int)]
    if ranks:
        for _, event in next_events(simulation.snapshot, chosen, simulation.horizon, simulation.seed):
            probs = np.where(is_excluded, -1, event.mark_probs[:, : len(is_excluded)])
            parts.append(np.array(list(likeliest(probs, ranks))))
    return np.hstack(parts)
